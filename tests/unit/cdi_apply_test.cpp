#include "cdi-lib/apply.hpp"
#include "tests/unit/support.hpp"

using namespace nvshim;

namespace {

std::string after_edits(const cdi::Edits& edits, const std::string& before = "{}") {
  oci::Spec spec{before, "config.json"};
  cdi::apply(edits, spec);
  // Every case doubles as a check of idempotence.
  oci::Spec again{spec.dump(), "config.json"};
  cdi::apply(edits, again);
  CHECK_FALSE(again.modified());
  return spec.dump();
}

}  // namespace

TEST_CASE("a node takes what it lacks from the host, and its owner from the process") {
  const std::string spec =
      after_edits({.device_nodes = {{.path = "/dev/x", .host_path = "/dev/null"}}},
                  R"({"process":{"user":{"uid":7,"gid":0}}})");
  check_has(spec, R"([{"path":"/dev/x","type":"c","major":1,"minor":3,"fileMode":438,"uid":7}])");
  check_has(spec, R"([{"allow":true,"type":"c","major":1,"minor":3,"access":"rwm"}])");
}

TEST_CASE("only a node with a type and a major does without the host's") {
  check_has(
      after_edits(
          {.device_nodes = {{.path = "/absent", .type = "b", .major = 8, .permissions = "r"}}}),
      R"({"allow":true,"type":"b","major":8,"minor":0,"access":"r"})");
  check_has(error_of([] { after_edits({.device_nodes = {{.path = "/absent", .major = 8}}}); }),
            "the host has no device node /absent");
  check_has(error_of([] { after_edits({.device_nodes = {{.path = "/dev/null", .type = "b"}}}); }),
            "has type c, not b");
}

TEST_CASE("no rule is added for a FIFO, for permissions none, or for a replaced node") {
  const oci::Spec spec{
      after_edits(
          {.device_nodes = {{.path = "/p", .type = "p"},
                            {.path = "/n", .type = "c", .major = 9},
                            {.path = "/n", .type = "c", .major = 5, .permissions = "none"}}}),
      "c"};
  CHECK(spec.devices().size() == 2);
  CHECK(spec.device_rules().empty());
}

TEST_CASE("a rule that a later denial overrides is added again") {
  const std::string allow = R"({"allow":true,"type":"c","major":1,"minor":3,"access":"rwm"})";
  const std::string rules = allow + R"(,{"allow":false,"access":"rwm"})";
  check_has(after_edits({.device_nodes = {{.path = "/dev/null"}}},
                        R"({"linux":{"resources":{"devices":[)" + rules + "]}}}"),
            rules + "," + allow);
}

TEST_CASE("mounts replace their destination, and parents come first") {
  const oci::Spec spec{
      after_edits({.mounts = {{"/old", "/usr/lib/x"}, {"/new", "/usr/lib/x"}, {"/usr", "/usr"}}},
                  R"({"mounts":[{"destination":"/dev/pts"},{"destination":"/usr//lib/x/"},
                            {"destination":"/proc"}]})"),
      "c"};
  Strings mounts;
  for (const oci::Mount& mount : spec.mounts())
    mounts.push_back(mount.source + ":" + mount.destination);
  CHECK(join(mounts) == ":/proc, /usr:/usr, :/dev/pts, /new:/usr/lib/x");
}

TEST_CASE("what an engine injected in its own way is left alone") {
  oci::Spec spec{R"({"process":{"env":["A=0","A=1"]},
    "mounts":[{"destination":"/a/b","source":"/s","options":["rbind","ridmap"]},{"destination":"/a"}],
    "hooks":{"createContainer":[{"path":"/h","args":["h"]}]},
    "linux":{"devices":[{"path":"/dev/null","type":"c","major":1,"minor":3,"uid":0}],
      "resources":{"devices":[{"allow":true,"type":"c","major":1,"minor":3,"access":"rwm"}]}}})",
                 "c"};
  cdi::apply({.env = {"A=1"},
              .device_nodes = {{.path = "/dev/null"}},
              .mounts = {{"/s", "/a/b", "", {"rbind"}}},
              .hooks = {{"createContainer", "/h", {"h"}, {"E=1"}}}},
             spec);
  CHECK_FALSE(spec.modified());
}

TEST_CASE("hooks differ by stage, path or args") {
  const oci::Spec spec{after_edits({.hooks = {{"prestart", "/h", {"a"}},
                                              {"prestart", "/h", {"b"}},
                                              {"poststop", "/h", {"a"}},
                                              {"prestart", "/h", {"a"}, {"E=1"}}}}),
                       "c"};
  CHECK(spec.hooks().size() == 3);
}

TEST_CASE("groups, net devices and RDT") {
  const std::string spec = after_edits(
      {.net_devices = {{"eth1", "a"}, {"eth1", "b"}},
       .intel_rdt = {{.clos_id = "gold"}},
       .additional_gids = {0, 5, 44, 44}},
      R"({"process":{"user":{"additionalGids":[5]}},"linux":{"intelRdt":{"memBwSchema":"x"}}})");
  check_has(spec, R"("additionalGids":[5,44])");
  check_has(spec, R"("intelRdt":{"closID":"gold"},"netDevices":{"eth1":{"name":"b"}})");
}
