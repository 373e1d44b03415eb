#include "cdi-lib/parse.hpp"
#include "cdi-lib/write.hpp"
#include "driver/transform.hpp"
#include "tests/unit/support.hpp"

using namespace nvshim;

TEST_CASE("a written spec reads back whole, whatever its text") {
  const Strings awkward{"",     "0",  "010", "1:0", "yes",  "~",          "-",        "a: b",
                        "a #b", "x:", "@x",  "*x",  ".inf", "2001-01-01", "é\n\t\"\\"};
  const cdi::Spec spec{"1.1.0",
                       "a/b",
                       {{"a/b", "1"}},
                       {{"0",
                         {},
                         {.device_nodes = {{"/d", "/h", "c", 1, 2, 0, "rw", 0, 4}},
                          .net_devices = {{"e", "f"}},
                          .intel_rdt = cdi::IntelRdt{}}}},
                       {.env = {"A="},
                        .mounts = {{"/a", "/b", "bind", {"ro"}}},
                        .hooks = {{"poststop", "/p", awkward, {}, 3}},
                        .additional_gids = {1}}};
  for (const auto format : {cdi::Format::yaml, cdi::Format::json})
    CHECK(cdi::parse_spec(cdi::format_spec(spec, format)) == spec);
  // Other parsers type these, though ours does not.
  for (const char* quoted : {R"("1:0")", R"(".inf")", R"("2001-01-01")"})
    check_has(cdi::format_spec(spec, cdi::Format::yaml), quoted);
  check_has(error_of([] { cdi::format_spec({"0.3.0", "a/b"}, cdi::Format::yaml); }), "no devices");
}

TEST_CASE("characters that YAML refuses or folds are escaped, in JSON too") {
  for (const char* code :
       {"007f", "0080", "0085", "009f", "2028", "2029", "feff", "fffe", "ffff"}) {
    const std::string literal = fmt::format(R"("A= \u{} ")", code);
    const cdi::Spec spec = cdi::parse_spec(
        "{cdiVersion: 0.3.0, kind: a/b, devices: [{name: c, containerEdits: {env: [" + literal +
        "]}}]}");
    for (const auto format : {cdi::Format::yaml, cdi::Format::json})
      check_has(cdi::format_spec(spec, format), literal);
  }
}

TEST_CASE("transforming moves one side's paths, by whole names") {
  const cdi::Spec original{
      "0.3.0",
      "a/b",
      {},
      {},
      {.device_nodes = {{"/r/dev/x"}},
       .mounts = {{"/r/a", "/r/a"}, {"/rr/b", "/b"}},
       .hooks = {{"createContainer", "/r/h", {"/r/t::/r/l"}}, {"prestart", "/r/h", {"/r/x"}}}}};
  cdi::Spec host = original;
  driver::transform_root(host, "/r/", "/", driver::Side::host);
  CHECK(host.edits == cdi::Edits{.device_nodes = {{"/r/dev/x", "/dev/x"}},
                                 .mounts = {{"/a", "/r/a"}, {"/rr/b", "/b"}},
                                 .hooks = {{"createContainer", "/h", {"/r/t::/r/l"}},
                                           {"prestart", "/h", {"/x"}}}});
  CHECK(host.version == "0.5.0");

  cdi::Spec container = original;
  driver::transform_root(container, "/r", "/n", driver::Side::container);
  CHECK(container.edits == cdi::Edits{.device_nodes = {{"/n/dev/x", "/r/dev/x"}},
                                      .mounts = {{"/r/a", "/n/a"}, {"/rr/b", "/b"}},
                                      .hooks = {{"createContainer", "/r/h", {"/n/t::/n/l"}},
                                                {"prestart", "/r/h", {"/r/x"}}}});
}
