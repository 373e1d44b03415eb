#include "engines/editor.hpp"

#include <nlohmann/json.hpp>

#include "config/config.hpp"
#include "ctk/commands.hpp"
#include "engines/toml_text.hpp"
#include "tests/unit/support.hpp"

using namespace nvshim;

TEST_CASE("setting a key keeps every other byte") {
  const std::pair<std::string, std::string> cases[] = {
      {"", "[a.b]\nc = \"new\"\n"},
      {"[a.b] # t\n  c  =  'x#'  # why\n", "[a.b] # t\n  c  =  \"new\"  # why\n"},
      {"[a.b]\nc = [\n 1, # ]\n]\nd = 1", "[a.b]\nc = \"new\"\nd = 1"},
      {"[a.b]\r\n\td = 1\r\n\r\n# next\r\n[e]\r\n",
       "[a.b]\r\n\td = 1\r\n\tc = \"new\"\r\n\r\n# next\r\n[e]\r\n"},
      {"[a.b]\n#c = 0\nd = 1\n", "[a.b]\n#c = 0\nc = \"new\"\nd = 1\n"},
      {"[ a . \"b\" ]\nd = 1", "[ a . \"b\" ]\nd = 1\nc = \"new\""},
      {"[a]\nb.d = 1\n", "[a]\nb.d = 1\nb.c = \"new\"\n"},
      {"a = {b = {d = 1.5}} # x\n", "a = {b = {d = 1.5, c = \"new\"}} # x\n"},
      {"a = {\n  b = { # x\n    c = 1, # y\n  },\n}\n",
       "a = {\n  b = { # x\n    c = \"new\", # y\n  },\n}\n"},
      {"\xEF\xBB\xBFx = '''\n[a.b]\nc = 1'''\n",
       "\xEF\xBB\xBFx = '''\n[a.b]\nc = 1'''\n\n[a.b]\nc = \"new\"\n"},
      {"a.b.c = 'new'\n", "a.b.c = 'new'\n"},
  };
  for (const auto& [before, after] : cases) {
    engines::Editor file{engines::Syntax::toml, before, "f"};
    file.set({"a", "b", "c"}, "new");
    CHECK(file.text() == after);
  }
}

// TOML 1.1.0, "Inline Table", allows line breaks, comments and a last comma.
TEST_CASE("an inline table that spans lines gains and loses a member, and keeps its bytes") {
  for (const std::string before :
       {"t = {\n  a = 1, # why }\n  s = '{,}' # last\n}\n", "t = {\r\n  a = [1,\r\n2],\r\n}\r\n",
        "t = {\n}\n", "t = { u.z = 1,\n a = {} }\n"}) {
    CAPTURE(before);
    engines::Editor file{engines::Syntax::toml, before, "f"};
    file.set({"t", "u", "v", "w"}, 1);
    file.set({"t", "u", "v", "x"}, 2);
    CHECK(file.get({"t", "u", "v"}) == Json{{"w", 1}, {"x", 2}});
    file.erase(cut(before, "u.z") ? Strings{"t", "u", "v"} : Strings{"t", "u"});
    CHECK(file.text() == before);
  }
  const auto error_in = [](const char* text) {
    return error_of([&] { engines::Editor(engines::Syntax::toml, text, "f"); });
  };
  check_has(error_in("t = {\n  a = 1,\n}\nx"), "f:4: ");
  check_has(error_in("t = {,}"), "f:1: ");
  check_has(error_in("t = {a = 1,,}"), "f:1: ");
}

TEST_CASE("a value cannot smuggle in other keys") {
  engines::Editor file{engines::Syntax::toml, "[t]\n", "f"};
  file.set({"k"}, "x\"\nother = true");
  CHECK(file.document() == Json{{"k", "x\"\nother = true"}, {"t", Json::object()}});
}

TEST_CASE("any ASCII character can be in a TOML key or value") {
  for (int code = 0; code < 128; ++code) {
    CAPTURE(code);
    const std::string text(1, static_cast<char>(code));
    engines::Editor file{engines::Syntax::toml, "", "f"};
    file.set({text}, text);
    CHECK(file.get({text}) == text);
  }
}

TEST_CASE("an impossible edit changes nothing") {
  engines::Editor file{engines::Syntax::toml, "a = 1\n[[t]]\n", "f"};
  check_has(error_of([&] { file.set({"a", "b"}, true); }), "f: cannot change a.b");
  check_has(error_of([&] { file.set({"t", "b"}, true); }), "f: cannot change t.b");
  CHECK(file.text() == "a = 1\n[[t]]\n");
  check_has(error_of([] { engines::Editor(engines::Syntax::toml, "\nx", "f"); }), "f:2: ");
}

TEST_CASE("erasing takes a key, or a table with all below it") {
  engines::Editor file{engines::Syntax::toml,
                       "i = {a = 1, b = 2}\n# note\n[t]\na = 1\n[t.u]\nb = 2\n[v]\nc = 3\n", "f"};
  file.erase({"t"});
  file.erase({"i", "a"});
  file.erase({"absent"});
  CHECK(file.text() == "i = {b = 2}\n# note\n[v]\nc = 3\n");
}

TEST_CASE("the default config reads as the defaults, with or without its commented lines") {
  std::string uncommented;
  const std::string text = ctk::default_config_text();
  for (const std::string_view line : split(text, '\n'))
    uncommented +=
        std::string{line.starts_with('#') && !line.starts_with("# ") ? line.substr(1) : line} +
        "\n";
  for (const std::string& file : {text, uncommented}) {
    const auto loaded = config::parse_config({{"c", file}});
    CHECK(loaded.config == config::Config{});
    CHECK(loaded.warnings.empty());
    CHECK_FALSE(loaded.broken.has_value());
  }
}

TEST_CASE("a list gains and loses an item without losing its comments") {
  for (const std::string before : {"l = [\n  'a', # why\n]\n", "l = []\n", "l = ['a' , 'b']"}) {
    engines::Editor file{engines::Syntax::toml, before, "f"};
    const Json old = file.get({"l"});
    Json longer = old;
    longer.push_back("new");
    file.set({"l"}, longer);
    CHECK(file.text().size() - before.size() == (old.empty() ? 5 : 7));
    file.set({"l"}, old);
    CHECK(file.text() == before);
  }
}

TEST_CASE("JSON is edited in its own indentation, and erasing gives the bytes back") {
  const std::pair<std::string, std::string> cases[] = {
      {"{}", "{\n    \"a\": {\n        \"b\": 1\n    }\n}"},
      {"{\r\n\t\"z\" : \"}\\\"\"\r\n}\r\n",
       "{\r\n\t\"z\" : \"}\\\"\",\r\n\t\"a\": {\r\n\t\t\"b\": 1\r\n\t}\r\n}\r\n"},
  };
  for (const auto& [before, after] : cases) {
    engines::Editor file{engines::Syntax::json, before, "f"};
    file.set({"a", "b"}, 1);
    CHECK(file.text() == after);
    file.erase({"a"});
    CHECK(file.text() == before);
  }
  for (const char* text : {"", R"({"a": null})", R"({"a":{"c":[{}],"b":2}})"}) {
    engines::Editor file{engines::Syntax::json, text, "f"};
    file.set({"a", "b"}, 1);
    CHECK(file.get({"a", "b"}) == 1);
  }
}

TEST_CASE("an empty table is tidied away, unless it is somebody else's or part of an array") {
  CHECK(engines::toml_without_new_empty_tables("a = 1\n\n[b]\n[c]\n", "", "[b]\nd = 1\n") ==
        "a = 1\n[c]\n");
  for (const std::string text : {"[[a]]\n", "[[a]]\nb = 1\n[a.c]\n"})
    CHECK(engines::toml_without_new_empty_tables(text, "", text) == text);
}
