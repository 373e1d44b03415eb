#include "oci-spec/command_line.hpp"

#include "tests/unit/support.hpp"

using namespace nvshim;

namespace {
oci::CommandLine parse_words(std::string_view words) {
  return oci::parse_command_line(split_list(words, ' '));
}
}  // namespace

TEST_CASE("only create, run and restore make a container") {
  const std::pair<std::string, bool> cases[] = {
      {"create c1", true},
      {"run c1", true},
      {"restore --image-path i c1", true},
      {"--root /r --log l --log-format json --systemd-cgroup create c1", true},
      {"--cgroup-manager cgroupfs --log-level=debug create c1", true},
      {"--platform systrap create c1", true},
      {"--future-flag create c1", true},
      {"-- create c1", true},
      {"--root create list", false},
      {"--cgroup-m create list", false},
      {"--log create state run", false},
      {"delete create", false},
      {"exec c1 run", false},
      {"help create", false},
      {"create --help", false},
      {"-h create", false},
      {"--root", false},
      {"", false},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first);
    CHECK(parse_words(c.first).creates_container() == c.second);
  }
}

TEST_CASE("the spec is found as runc and crun find it") {
  const std::pair<std::string, std::string> cases[] = {
      {"create c1", "config.json"},
      {"create --bundle B c1", "B/config.json"},
      {"create --bundle=B c1", "B/config.json"},
      {"create -bundle B c1", "B/config.json"},
      {"create -b B c1", "B/config.json"},
      {"create --b=B c1", "B/config.json"},
      {"create -b/B=x c1", "/B=x/config.json"},
      {"run -dbB c1", "B/config.json"},
      {"run -db B c1", "B/config.json"},
      {"create --bun B c1", "B/config.json"},
      {"create -b A -b B c1", "B/config.json"},
      {"create c1 --bundle B", "B/config.json"},
      {"restore -file-locks -b B c1", "B/config.json"},
      {"create -b create c1", "create/config.json"},
      {"create --pid-file -b c1", "config.json"},
      {"create --no-pivot -b B -- -bA", "B/config.json"},
      {"create -b B --config other.json c1", "other.json"},
      {"create -b B -f config.json c1", "B/config.json"},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first);
    CHECK(parse_words(c.first).spec_path() == c.second);
  }
}

TEST_CASE("global options count only before the subcommand") {
  const oci::CommandLine command = parse_words("--debug -log=/l --log-format json create -b B c1");
  CHECK(command.debug);
  CHECK(command.log == "/l");
  CHECK(command.log_format == "json");
  CHECK(command.container_id == "c1");

  CHECK(parse_words("--version").version);
  CHECK_FALSE(parse_words("-v").version);
  CHECK_FALSE(parse_words("--debug=false state c1").debug);
  CHECK_FALSE(parse_words("exec c1 python --version").version);
  CHECK(parse_words("exec c1 app --log /etc/passwd").log.empty());
}
