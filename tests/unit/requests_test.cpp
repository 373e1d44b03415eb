#include "tests/unit/containers.hpp"
#include "tests/unit/support.hpp"

using namespace nvshim;
using config::Config;
using planner::Container;

TEST_CASE("requests by mount and by variable") {
  const Config mounts{.accept_volume_mounts = true};
  const Config strict{.accept_envvar_when_unprivileged = false, .accept_volume_mounts = true};
  const Config swarm{.swarm_resource = "A, B"};
  struct Case {
    std::string why;
    Container container;
    std::string ids;
    Config config;
  };
  const Case cases[] = {
      {"unset", {}, ""},
      {"empty", {visible("")}, ""},
      {"trimmed", {visible(" 1 ,,0,")}, "1 0"},
      {"repeated", {visible("0,0")}, "0"},
      {"void anywhere", {visible("all,void")}, ""},
      {"the earlier of all and none", {visible("0,none,all")}, "none"},
      {"keywords in any letter case", {visible("NONE,0")}, "none"},
      {"void in any letter case", {visible("0,Void")}, ""},
      {"a void mount in any letter case", {.env = visible("0"), .mounts = {marker("VOID")}}, ""},
      {"a CDI name keeps its letter case", {visible("a/b=ALL")}, "a/b=ALL"},
      {"legacy image", {{{"CUDA_VERSION", "8.0"}}}, "all"},
      {"legacy image, empty", {{{"CUDA_VERSION", "8.0"}, {"NVIDIA_VISIBLE_DEVICES", ""}}}, ""},
      {"current image", {{{"CUDA_VERSION", "12"}, {"NVIDIA_REQUIRE_CUDA", "cuda>=12"}}}, ""},
      {"swarm", {{{"B", "2"}, {"A", "1"}, {"NVIDIA_VISIBLE_DEVICES", "0"}}}, "1 2", swarm},
      {"swarm unset", {visible("0")}, "0", swarm},
      {"unprivileged", {visible("0")}, "", strict},
      {"privileged", {.env = visible("0"), .privileged = true}, "0", strict},
      {"mounts need no privilege", {.mounts = {marker("1")}}, "1", strict},
      {"mounts beat the variable", {.env = visible("0"), .mounts = {marker("1")}}, "1", mounts},
      {"mounts not accepted", {.env = visible("0"), .mounts = {marker("1")}}, "0"},
      {"void variable, mount", {.env = visible("void"), .mounts = {marker("1")}}, "1", mounts},
      {"void mount", {.env = visible("0"), .mounts = {marker("1"), marker("void")}}, "", mounts},
      {"void mount, not accepted", {.env = visible("0"), .mounts = {marker("void")}}, ""},
      {"CDI names",
       {.mounts = {marker("cdi/a/b/c"), marker("cdi/a/b=d"), marker("cdi/a")}},
       "a/b=c a/b=d cdi/a",
       mounts},
      {"IMEX is no GPU", {.env = visible("0"), .mounts = {marker("imex/1")}}, "0", mounts},
      {"prefix boundary",
       {.mounts = {{.destination = "/var/run/nvidia-container-devices1", .source = "/dev/null"}}},
       "",
       mounts},
      {"dot-dot", {.mounts = {marker("../1")}}, "", mounts},
      {"other source",
       {.mounts = {{.destination = marker("1").destination, .source = "/x"}}},
       "",
       mounts},
  };
  for (const Case& c : cases) {
    CAPTURE(c.why);
    planner::Notes notes;
    CHECK(ids_of(planner::requests_by_mount_or_variable(c.container, c.config, notes)) == c.ids);
  }
}

TEST_CASE("annotations are read in key order, under the configured prefixes") {
  const Container container{.annotations = {{"cdi.k8s.io/z", "a/b=2"},
                                            {"cdi.k8s.io/a", "a/b=1, a/b=2,"},
                                            {"x/y", "a/b=3"}}};
  CHECK(ids_of(planner::requests_by_annotation(container, {})) == "a/b=1 a/b=2");
  CHECK(ids_of(planner::requests_by_annotation(container, {.annotation_prefixes = {"x/"}})) ==
        "a/b=3");
}
