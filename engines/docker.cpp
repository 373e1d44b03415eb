// Registering with Docker, in daemon.json.
#include <nlohmann/json.hpp>

#include "engines/handlers.hpp"

namespace nvshim::engines {
namespace {

void check_with_docker(const Registration& registration, Change& change) {
  const std::string text = change.edits.at(0).after.value_or("{}");
  const Json document = parse_document(Syntax::json, text, change.main_file);
  // Built-in runtimes are runc and containerd's shims, whose names have dots.
  if (const std::string name = text_at(document, {"default-runtime"});
      !name.empty() && name != "runc" && !contains(name, '.') &&
      value_at(document, {"runtimes", name}).is_null())
    throw missing_default_handler(name, "default-runtime");

  const auto dockerd = engine_program(registration, "dockerd");
  if (!dockerd || !cut(run_engine(*dockerd, {"--help"}), "--validate")) {
    change.warnings.emplace_back(
        "Docker itself has not checked the result; that takes dockerd 23 or later");
    return;
  }
  StagingFolder staging;
  run_engine(*dockerd, {"--validate", "--config-file", staging.write("daemon.json", text)});
}

}  // namespace

Change register_with_docker(const Registration& registration) {
  if (!registration.drop_in.value_or("").empty())
    throw Error{"Docker has no drop-in files", Remedy{"leave out --drop-in-config"}};
  const std::string path = main_file_of(registration, docker_config);
  Change change{.main_file = path};
  FileEdit edit{.path = path, .syntax = Syntax::json, .before = read_engine_file(path)};
  Editor file{Syntax::json, starting_text(registration, path, path).value_or(""), path};
  check_letter_case(file.document(), path, {"default-runtime", "features", "runtimes.*.path"});

  const std::string default_name = text_at(file.document(), {"default-runtime"});
  change.default_program = text_at(file.document(), {"runtimes", default_name, "path"});
  for (const auto& [name, program] : registration.handlers) {
    if (name == "runc")
      throw Error{"Docker reserves the runtime name runc", Remedy{"choose another"}};
    if (file.get({"runtimes", name}).is_null()) file.set({"runtimes", name, "args"}, Json::array());
    // Docker refuses a runtime that has both a path and a runtimeType.
    if (!file.get({"runtimes", name, "runtimeType"}).is_null())
      throw Error{
          fmt::format("{} has a runtime {} with a runtimeType", printable(path), printable(name)),
          Remedy{"remove it, or choose another name"}};
    file.set({"runtimes", name, "path"}, program);
  }
  if (!registration.default_handler.empty())
    file.set({"default-runtime"}, registration.default_handler);
  if (registration.enable_cdi) file.set({"features", "cdi"}, true);
  edit.after = file.text();
  change.edits.push_back(edit);

  check_with_docker(registration, change);
  return change;
}

Change unregister_from_docker(const Registration& registration) {
  Change change = undo(main_file_of(registration, docker_config));
  if (!change.is_empty()) check_with_docker(registration, change);
  return change;
}

std::optional<Change> docker_default_reset(const Change& change) {
  if (change.is_empty()) return std::nullopt;
  FileEdit edit = change.edits.at(0);
  Editor file{Syntax::json, edit.before.value_or(""), edit.path};
  const Editor changed{Syntax::json, edit.after.value_or(""), edit.path};
  if (file.get({"default-runtime"}).is_null() || !changed.get({"default-runtime"}).is_null())
    return std::nullopt;
  file.set({"default-runtime"}, "runc");
  edit.after = file.text();
  return Change{.main_file = change.main_file, .edits = {edit}};
}

}  // namespace nvshim::engines
