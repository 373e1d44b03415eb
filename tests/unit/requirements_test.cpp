#include "planner/requirements.hpp"

#include "tests/unit/support.hpp"

using namespace nvshim;
using planner::Facts;

namespace {

driver::Gpu tesla() { return {.index = 0, .brand = "Tesla", .architecture = "7.5"}; }
driver::Gpu geforce() { return {.index = 1, .brand = "GeForce", .architecture = "8.6"}; }

Facts host_with(std::vector<driver::Gpu> gpus) { return {"550.54.03", {"12.4"}, std::move(gpus)}; }

std::string message_for(const Strings& expressions, const Facts& facts) {
  return error_of([&] { planner::check_requirements(expressions, facts); });
}

std::string verdict(const Strings& expressions, const Facts& facts) {
  const std::string message = message_for(expressions, facts);
  if (message.starts_with("requirement error: unsatisfied condition: ")) return "unmet";
  if (message.starts_with("requirement error: invalid expression")) return "invalid";
  return message == "(no error)" ? "met" : message;
}

}  // namespace

// The grammar and the verdicts follow src/cli/dsl.c of libnvidia-container at commit 5823754b.
TEST_CASE("requirement expressions") {
  struct Case {
    std::string why, verdict;
    Strings expressions;
  };
  const Case cases[] = {
      {"operators",
       "met",
       {"cuda=12.4", "cuda!=12.3", "cuda!=12.5", "cuda<12.5", "cuda<=12.4", "cuda<=13", "cuda>12.3",
        "cuda>=12.4", "cuda>=11"}},
      {"operators",
       "unmet",
       {"cuda=12.3", "cuda=12.5", "cuda!=12.4", "cuda<12.4", "cuda<=12.3", "cuda>12.4",
        "cuda>=12.5"}},
      {"parts are integers", "met", {"cuda<12.10", "driver=550.54.3", "driver>550.9", "arch<10.0"}},
      {"missing parts are 0", "met", {"cuda=12.4.0", "driver>550", "driver<551", "arch>7"}},
      {"missing parts are 0", "unmet", {"driver=550", "driver<=550.54", "cuda=12"}},
      {"brands", "met", {"brand=tesla", "brand!=geforce", "brand!=nonesuch"}},
      {"brands", "unmet", {"brand=geforce", "brand!=tesla", "brand=tes"}},
      {"brands have no order", "invalid", {"brand<tesla", "brand>=tesla", "brand>1"}},
      {"case is ignored", "met", {"CUDA>=12", "Driver>=550", "ARCH=7.5", "BRAND=TESLA"}},
      {"a space is or", "met", {"cuda>=13 arch=7.5", "arch=7.5 cuda>=13", " cuda>=13  arch=7.5 "}},
      {"a space is or", "unmet", {"cuda>=13 arch=8"}},
      {"a comma is and", "met", {"cuda>=12,arch=7.5"}},
      {"a comma is and", "unmet", {"cuda>=12,arch=8", "arch=8,cuda>=12"}},
      {"a comma binds tighter",
       "met",
       {"cuda>=12 arch=8,brand=grid", "arch=8,brand=grid cuda>=12"}},
      {"empty", "met", {"", " "}},
      {"bad terms",
       "invalid",
       {"cuda", "cuda>=", ">=12", "cuda==12.4", "cuda=>12", "cuda>=x", "cuda>=12.", "cuda>=-1",
        "brand=", "cuda >= 12", "memory>=8"}},
      {"a bad term that is not reached",
       "met",
       {"cuda>=12 memory>=8", "cuda>=13,nonsense arch=7.5"}},
      {"a bad term that is not reached", "unmet", {"cuda>=13,nonsense"}},
      {"a bad term that is reached",
       "invalid",
       {"nonsense cuda>=12", "cuda>=12,nonsense", "cuda>=13 nonsense"}},
  };
  for (const Case& c : cases)
    for (const std::string& expression : c.expressions) {
      CAPTURE(c.why);
      CAPTURE(expression);
      CHECK(verdict({expression}, host_with({tesla()})) == c.verdict);
    }
}

// The rules follow src/cli/configure.c of libnvidia-container at commit 09df17a2. The image's
// expression is a part of NVIDIA_REQUIRE_CUDA in the CUDA 12.8 images.
TEST_CASE("every GPU must meet every expression") {
  const std::string image =
      "cuda>=12.8 brand=grid,driver>=550,driver<551 brand=tesla,driver>=550,driver<551";
  struct Case {
    std::string why;
    Strings expressions;
    std::vector<driver::Gpu> gpus;
    std::string verdict;
  };
  const Case cases[] = {
      {"a CUDA image on a Tesla", {image}, {tesla()}, "met"},
      {"a CUDA image on a GeForce", {image}, {geforce()}, "unmet"},
      {"one of two fails", {"arch<8"}, {tesla(), geforce()}, "unmet"},
      {"each by its own alternative", {"brand=tesla arch>=8"}, {tesla(), geforce()}, "met"},
      {"the second expression fails", {"cuda>=12", "arch>=8"}, {tesla()}, "unmet"},
      {"no GPU: arch and brand hold", {"arch>=99", "brand=grid", "brand!=grid"}, {}, "met"},
      {"no GPU: cuda counts", {"cuda>=13"}, {}, "unmet"},
      {"no GPU: driver counts", {"driver>=560"}, {}, "unmet"},
  };
  for (const Case& c : cases) {
    CAPTURE(c.why);
    CHECK(verdict(c.expressions, host_with(c.gpus)) == c.verdict);
  }
}

TEST_CASE("an unmet requirement names its first alternative, the host's values and the remedy") {
  const Facts facts = host_with({tesla(), geforce()});
  CHECK(message_for({"cuda>=12.8 brand=tesla"}, facts) ==
        "requirement error: unsatisfied condition: cuda>=12.8, please update your driver to a "
        "newer version, or "
        "use an earlier cuda container: the host has cuda=12.4, driver=550.54.03, and GPU 1 has "
        "brand=GeForce, "
        "arch=8.6; NVIDIA_DISABLE_REQUIRE=1 in the container skips this check");
  check_has(message_for({"arch>=9,cuda>=12 cuda>=13"}, facts),
            "condition: arch>=9,cuda>=12: the host");
}

TEST_CASE("NVML is not asked for the CUDA version unless a term needs it") {
  Facts facts = host_with({tesla()});
  facts.cuda_version.fault = Error{"asked"};
  CHECK(verdict({"driver>=550 cuda>=12"}, facts) == "met");
  CHECK(verdict({"cuda>=12"}, facts) == "asked");
}

// This test and the next follow internal/config/image/cuda_image.go of nvidia-container-toolkit
// v1.20.0.
TEST_CASE("a container's requirements") {
  struct Case {
    std::string why;
    oci::StringMap env;
    Strings expressions;
    config::Config config;
  };
  const Case cases[] = {
      {"none", {{"PATH", "/bin"}, {"NVIDIA_REQUIRE_A", ""}}, {}},
      {"any suffix", {{"NVIDIA_REQUIRE_A", "a"}, {"NVIDIA_REQUIRE_CUDA", "b"}}, {"a", "b"}},
      {"JetPack's are not expressions",
       {{"NVIDIA_REQUIRE_JETPACK", "a"}, {"NVIDIA_REQUIRE_JETPACK_HOST_MOUNTS", "b"}},
       {}},
      {"legacy image", {{"CUDA_VERSION", "8.0.61"}}, {"cuda>=8.0"}},
      {"legacy image, major only", {{"CUDA_VERSION", "9"}}, {"cuda>=9.0"}},
      {"current image", {{"CUDA_VERSION", "12.8.0"}, {"NVIDIA_REQUIRE_CUDA", "a"}}, {"a"}},
      {"off in the config", {{"NVIDIA_REQUIRE_A", "a"}}, {}, {.disable_require = true}},
  };
  for (const Case& c : cases) {
    CAPTURE(c.why);
    CHECK(planner::requirements_of({c.env}, c.config) == c.expressions);
  }
}

TEST_CASE("NVIDIA_DISABLE_REQUIRE takes only words for true") {
  const auto disables = [](const std::string& value) {
    return planner::requirements_of(
               {{{"NVIDIA_REQUIRE_A", "a"}, {"NVIDIA_DISABLE_REQUIRE", value}}}, {})
        .empty();
  };
  for (const std::string value : {"1", "t", "T", "true", "True", "TRUE"})
    CHECK_MESSAGE(disables(value), value);
  for (const std::string value : {"", "0", "false", "yes", "2"})
    CHECK_FALSE_MESSAGE(disables(value), value);
}
