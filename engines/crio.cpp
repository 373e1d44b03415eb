// Registering with CRI-O, by a drop-in or by hooks.d.
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "common/paths.hpp"
#include "engines/handlers.hpp"

namespace nvshim::engines {
namespace {

Strings crio_handlers_key() { return {"crio", "runtime", "runtimes"}; }
Strings crio_default_key() { return {"crio", "runtime", "default_runtime"}; }

// CRI-O reads the root and then every file in the folder, whatever its name ends in. `text` stands
// in for the file at `path`.
std::vector<File> load_crio_files(const std::string& root, const std::string& folder,
                                  const std::string& path, const Contents& text) {
  Strings paths;
  for (const std::string& name : list_folder(folder))
    if (!is_folder(join_path(folder, name))) paths.push_back(join_path(folder, name));
  if (path != root) append_new(paths, path);
  std::ranges::sort(paths);
  std::vector<File> files;
  for (const std::string& file : Strings{root} + paths)
    files.push_back({file, (file == path ? text : read_engine_file(file)).value_or("")});
  return files;
}

Json merged(const std::vector<File>& files) {
  Json all = Json::object();
  for (const File& file : files)
    all.merge_patch(parse_document(Syntax::toml, file.text, file.path));
  return all;
}

Json read_report(const std::string& program, const Strings& arguments) {
  return parse_document(Syntax::toml, run_engine(program, arguments), "CRI-O's report");
}

Json report_on_files(const std::string& program, const std::vector<File>& files) {
  StagingFolder root;
  StagingFolder drop_ins;
  for (std::size_t i = 1; i < files.size(); ++i)
    drop_ins.write(base_name(files[i].path), files[i].text);
  return read_report(program, {"--config", root.write("crio.conf", files[0].text), "--config-dir",
                               drop_ins.path(), "config"});
}

// Returns the name and settings of the handler that ours copy. Only the daemon knows a built-in
// one, which no file spells out.
std::pair<std::string, Json> default_handler_of(const Registration& registration, const Json& files,
                                                const std::optional<std::string>& program,
                                                Strings& warnings) {
  const auto default_in = [](const Json& settings) {
    std::string name = text_at(settings, crio_default_key());
    if (name.empty() || name.starts_with("nvidia")) name = "crun";
    return std::pair{name, handler_to_copy(value_at(settings, crio_handlers_key()), name)};
  };
  auto known = default_in(files);
  if (!known.second.empty() || !program || !registration.ask_running_engine) return known;
  try {
    Json running = read_report(*program, {"status", "config"});
    // Its default may be one that we set.
    if (std::ranges::count(registration.handlers, text_at(running, crio_default_key()),
                           &Handler::name))
      running["crio"]["runtime"]["default_runtime"] = known.first;
    return default_in(running);
  } catch (const Error& error) {
    if (!registration.falls_back_on_files) throw;
    warnings.push_back(error.cause() + "; going by its files alone");
    return known;
  }
}

}  // namespace

Json crio_settings() {
  const std::string root = crio_config;
  return merged(load_crio_files(root, root + ".d", root, read_engine_file(root)));
}

Change register_with_crio(const Registration& registration) {
  const std::string root = main_file_of(registration, crio_config);
  const std::string drop_in = registration.drop_in.value_or(crio_drop_in);
  const std::string folder = drop_in.empty() ? root + ".d" : parent_path(drop_in);
  const std::string path = drop_in.empty() ? root : drop_in;
  const auto program = engine_program(registration, "crio");
  Change change{.main_file = root};

  FileEdit edit{.path = path, .before = read_engine_file(path)};
  Contents start = starting_text(registration, root, path);
  if (path != root && is_superseded(registration, root, edit)) {
    back_up(edit, "is an earlier installer's", change);
    start.reset();
    edit.skeleton = "";
  }
  const std::vector<File> old_files = load_crio_files(root, folder, path, start);
  for (const File& file : old_files)
    check_letter_case(
        merged({file}), file.path,
        {"crio.runtime.default_runtime", "crio.runtime.runtimes.*.runtime_path",
         "crio.runtime.runtimes.*.runtime_type", "crio.runtime.runtimes.*.monitor_path"});
  const Json settings = merged(old_files);
  const Json handlers = value_at(settings, crio_handlers_key());
  const auto [default_name, model] =
      default_handler_of(registration, settings, program, change.warnings);
  if (model.contains("runtime_path"))
    change.default_program = text_at(model, {"runtime_path"});
  else if (default_name == text_at(settings, crio_default_key()))
    change.default_program = default_name;

  Editor file{Syntax::toml, start.value_or(""), path};
  std::vector<Strings> ours{crio_default_key()};
  if (!registration.default_handler.empty())
    file.set(crio_default_key(), registration.default_handler);
  for (const auto& [name, runtime] : registration.handlers) {
    Json handler = model;
    if (const Json existing = value_at(handlers, {name}); existing.is_object())
      handler.merge_patch(existing);
    // CRI-O's own packages keep conmon off PATH.
    if (const char* conmon = "/usr/libexec/crio/conmon";
        !handler.contains("monitor_path") && exists(conmon))
      handler["monitor_path"] = conmon;
    handler.merge_patch({{"runtime_path", runtime}, {"runtime_type", "oci"}});
    ours.push_back(crio_handlers_key() + Strings{name});
    file.set(ours.back(), handler);
  }
  edit.after = file.text();
  change.edits.push_back(edit);

  const std::vector<File> new_files = load_crio_files(root, folder, path, edit.after);
  const Json result = merged(new_files);
  for (const auto& [name, runtime] : registration.handlers)
    if (text_at(result, crio_handlers_key() + Strings{name, "runtime_path"}) != runtime)
      throw Error{
          fmt::format("a later file in {} would hide the handler {}, so nothing was changed",
                      printable(folder), printable(name)),
          Remedy{"give --drop-in-config a name that sorts last"}};
  if (!registration.default_handler.empty() &&
      text_at(result, crio_default_key()) != registration.default_handler)
    throw Error{
        fmt::format("a later file in {} would override default_runtime, so nothing was changed",
                    printable(folder)),
        Remedy{"take that setting out of it"}};
  if (program)
    check_only_ours_changed(report_on_files(*program, old_files),
                            report_on_files(*program, new_files), ours, "CRI-O");
  else
    change.warnings.emplace_back(
        "CRI-O itself has not checked the result; --executable-path names it");
  if (registration.enable_cdi)
    change.warnings.emplace_back("CDI is always on in CRI-O, so --cdi.enabled is ignored");
  return change;
}

Change unregister_from_crio(const Registration& registration) {
  const std::string root = main_file_of(registration, crio_config);
  Change change = undo(root);
  for (const FileEdit& edit : change.edits) {
    const std::string folder = edit.path == root ? root + ".d" : parent_path(edit.path);
    const std::vector<File> files = load_crio_files(root, folder, edit.path, edit.after);
    const Json settings = merged(files);
    if (const std::string name = text_at(settings, crio_default_key());
        !contains(Strings{"", "runc", "crun"}, name) &&
        value_at(settings, crio_handlers_key() + Strings{name}).is_null())
      throw missing_default_handler(name, "default_runtime");
    if (const auto program = engine_program(registration, "crio")) report_on_files(*program, files);
  }
  return change;
}

std::string oci_hook_text(const std::string& hook_program) {
  Strings folders{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"};
  append_new(folders, parent_path(hook_program));
  const Json hook{{"version", "1.0.0"},
                  {"hook",
                   {{"path", hook_program},
                    {"args", Strings{base_name(hook_program), "prestart"}},
                    {"env", Strings{"PATH=" + join(folders, ":")}}}},
                  {"when", {{"always", true}, {"commands", Strings{".*"}}}},
                  {"stages", Strings{"prestart"}}};
  return dump_json(hook, JsonLayout::indented) + "\n";
}

}  // namespace nvshim::engines
