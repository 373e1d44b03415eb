// Registering with containerd. The version is always the root file's: `config dump` reports the
// newest that the program knows, and a drop-in at that version can keep containerd from starting.
#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "common/paths.hpp"
#include "common/shell.hpp"
#include "engines/containerd_files.hpp"

namespace nvshim::engines {
namespace {

using namespace containerd;

constexpr int newest_version = 4;
constexpr const char* runc_shim = "io.containerd.runc.v2";
constexpr const char* oldest_shim = "io.containerd.runtime.v1.linux";  // It reads options.Runtime.
constexpr const char* drop_in_heading =
    "# Written by `nvidia-ctk runtime configure`; its --remove takes it away.\n";
constexpr const char* copy_notice =
    "# containerd 1.x takes the CRI table from the last file that has one, so the other files' is\n"
    "# repeated here. After changing theirs, run that command again.\n";

// The node's containerd, as it is before anything is edited.
struct Node {
  Layout layout;
  Contents root_text;  // what the registration is added to
  int version = 2;
  bool last_table_wins = false;
  Spelling spelling = Spelling::four_forms;
};

Strings handlers_key() { return {"containerd", "runtimes"}; }
Strings default_key() { return {"containerd", "default_runtime_name"}; }

Json cri_after(const Node& node, const std::vector<FileEdit>& edits) {
  return effective_cri(load_files(node.layout, edits), node.last_table_wins);
}

std::string default_name_in(const Json& cri) {
  const std::string name = text_at(cri, default_key());
  return name.empty() ? "runc" : name;
}

Json handler_in(const Node& node, const Json& cri, const std::string& name) {
  return handler_as_read(value_at(cri, handlers_key() + Strings{name}), node.spelling);
}

// Other shims, such as Kata's and gVisor's, run no BinaryName. MicroK8s has ${RUNTIME_TYPE} here.
bool runs_binary_name(const Json& handler) {
  const std::string type = text_at(handler, {"runtime_type"});
  return !type.starts_with("io.containerd.") || type.starts_with("io.containerd.runc.") ||
         type == oldest_shim;
}

// On 1.x the deprecated default_runtime table, once it has a type, outranks default_runtime_name.
// Returns that handler, or null.
Json deprecated_default(const Node& node, const Registration& asked, const Json& cri) {
  Json handler = handler_as_read(value_at(cri, {"containerd", "default_runtime"}), node.spelling);
  if (!node.last_table_wins || text_at(handler, {"runtime_type"}).empty()) return nullptr;
  if (!asked.default_handler.empty() && !runs_ours(handler, asked))
    throw Error{
        "containerd's deprecated default_runtime table would stay the default, so nothing was "
        "changed",
        Remedy{"move its settings to runtimes.runc, and delete it"}};
  return handler;
}

// Returns the handler that ours copy: the default one, as it is without our changes. Tells `change`
// what that runs, and whether ours takes its place. `edits` are what we start from.
Json choose_model(const Node& node, const Registration& asked, const std::vector<FileEdit>& edits,
                  Change& change) {
  std::vector<File> files = without_our_changes(node.layout.root, load_files(node.layout, edits));
  // A root that we made has lost the version by which the others are read.
  if (document_of(files[0]).empty()) files[0].text = fmt::format("version = {}", node.version);
  const Json theirs = effective_cri(files, node.last_table_wins);
  const std::string name = default_name_in(theirs);

  const Json now = cri_after(node, {});
  change.moves_default = !our_default(asked, default_name_in(now)).empty() &&
                         !runs_ours(handler_in(node, now, default_name_in(now)), asked);
  if (const Json usual = handler_in(node, theirs, name);
      change.moves_default && !runs_binary_name(usual))
    throw default_of_another_kind(name, text_at(usual, {"runtime_type"}));

  std::vector<Json> candidates{deprecated_default(node, asked, theirs),
                               handler_in(node, theirs, name)};
  // Unless a file has it, the default runc is the built-in one.
  if (name != "runc" || !candidates.back().is_null())
    for (const char* other : {"runc", "crun"})
      candidates.push_back(handler_in(node, theirs, other));
  for (const Json& handler : candidates) {
    if (!handler.is_object() || !runs_binary_name(handler)) continue;
    change.default_program = text_at(handler, {"options", "BinaryName"});
    return handler;
  }
  return Json::object();
}

void pass_annotations(Json& handler, const Strings& patterns) {
  if (patterns.empty()) return;
  Json all = patterns;
  for (const Json& own : value_at(handler, {"container_annotations"}))
    if (!contains(all, own)) all.push_back(own);
  handler["container_annotations"] = all;
}

// Returns our part of the CRI table, given the rest of it.
Json our_settings(const Node& node, const Registration& registration, const Json& cri,
                  const Json& model, bool moves_default) {
  const Json handlers = value_at(cri, handlers_key());
  Json ours = Json::object();
  if (registration.enable_cdi) ours["enable_cdi"] = true;
  if (!registration.default_handler.empty())
    ours["containerd"]["default_runtime_name"] = registration.default_handler;
  // On 1.x, any handler displaces the built-in one.
  if (node.last_table_wins && handlers.empty())
    ours["containerd"]["runtimes"]["runc"]["runtime_type"] = runc_shim;

  for (const auto& [name, program] : registration.handlers) {
    Json handler = model;
    if (text_at(handler, {"runtime_type"}).empty()) handler["runtime_type"] = runc_shim;
    // An administrator's settings for this handler stand, except SystemdCgroup, which must match
    // the kubelet's cgroup driver.
    const Json systemd_cgroup = value_at(handler, {"options", "SystemdCgroup"});
    if (const Json existing = handler_in(node, cri, name); existing.is_object())
      handler.merge_patch(existing);
    if (!runs_binary_name(handler))
      throw name_of_another_kind(name, text_at(handler, {"runtime_type"}));
    if (moves_default && name == registration.default_handler)
      check_like_default(name, "options.Root", text_at(handler, {"options", "Root"}),
                         text_at(model, {"options", "Root"}));
    if (!systemd_cgroup.is_null()) handler["options"]["SystemdCgroup"] = systemd_cgroup;
    pass_annotations(handler, registration.passed_annotations);
    handler["options"]["BinaryName"] = program;
    if (node.version == 1 || handler["runtime_type"] == oldest_shim)
      handler["options"]["Runtime"] = program;
    ours["containerd"]["runtimes"][name] =
        spelled_like(handler, value_at(handlers, {name}), node.spelling);
  }
  return ours;
}

[[noreturn]] void refuse_to_edit(const std::string& why, const std::string& file, int version,
                                 const Registration& registration) {
  Editor lines{Syntax::toml, "", file};
  lines.set(cri_key(version), our_settings({.version = version}, registration, Json::object(),
                                           Json::object(), false));
  throw ManualEdit{
      Error{why + ", so it is left alone",
            Remedy{fmt::format(
                "add the lines on stdout to {}, with the same SystemdCgroup as runc's options",
                printable(file))}},
      lines.text()};
}

bool is_template(const std::string& path, const std::string& text) {
  return path.ends_with(".tmpl") ||
         std::ranges::any_of(split(text, '\n'), [](std::string_view line) {
           return cut(line.substr(0, line.find_first_of("#\"'")), "{{").has_value();
         });
}

// Returns the root without our edits in place. An import stays, as other files may rely on it.
Contents starting_root(const Registration& registration, const File& root) {
  const Contents text = starting_text(registration, root.path, root.path);
  if (!text) return std::nullopt;
  Editor file{Syntax::toml, *text, root.path};
  if (imports_of({root.path, *text}) != imports_of(root)) file.set({"imports"}, imports_of(root));
  return file.text();
}

void check_key_spelling(const File& file) {
  check_letter_case(document_of(file), file.path,
                    {"version", "imports", "disabled_plugins", "plugins.*.enable_cdi",
                     "plugins.*.containerd.default_runtime_name", "plugins.*.containerd.runtimes"});
}

Node inspect_node(const Registration& registration) {
  Node node{find_layout(registration)};
  Layout& layout = node.layout;
  node.root_text = read_engine_file(layout.root);
  const std::string text = node.root_text.value_or("");
  if (is_template(layout.root, text))
    refuse_to_edit(printable(layout.root) + " is a Go template", layout.root,
                   cut(layout.root, "-v3.") || cut(text, "version = 3") ? 3 : 2, registration);

  check_key_spelling({layout.root, text});
  const Json root = document_of({layout.root, text});
  node.version = root.empty() ? 2 : version_of(root);
  if (node.version > newest_version)
    throw Error{fmt::format("{} has version {}, and the newest that we know is {}",
                            printable(layout.root), node.version, newest_version),
                Remedy{"upgrade nvshim"}};
  if (layout.root_is_generated && layout.drop_in.empty())
    refuse_to_edit(printable(layout.root) + " is generated at every start and imports no drop-in",
                   parent_path(layout.root) +
                       (node.version > 2 ? "/config-v3.toml.tmpl" : "/config.toml.tmpl"),
                   node.version, registration);

  const bool is_2x = node.version > 2 || (layout.release && !layout.is_before("2"));
  if (is_2x) node.spelling = Spelling::any_case;
  node.last_table_wins = !is_2x && !layout.is_k0s;
  if (node.version == 1 && is_2x && layout.is_before("2.3"))
    throw Error{
        fmt::format("containerd 2.0 to 2.2 ignores the CRI settings of {}, a version 1 file",
                    printable(layout.root)),
        Remedy{"replace it with what `containerd config migrate` prints"}};
  // No drop-in works beside a version 1 root on every release.
  if (node.version == 1) layout.drop_in.clear();
  if (layout.drop_in.empty()) node.root_text = starting_root(registration, {layout.root, text});
  return node;
}

// The handlers in a drop-in that is about to be written afresh stay registered.
Registration with_earlier_choices(Registration registration, const Json& old_drop_in) {
  const Json cri = value_at(old_drop_in, cri_key(version_of(old_drop_in)));
  const Json handlers = value_at(cri, handlers_key());
  for (const std::string& name : member_names(handlers)) {
    const std::string program = program_of(handlers[name]);
    if (!is_our_runtime(program)) continue;
    if (std::ranges::count(registration.handlers, name, &Handler::name) == 0)
      registration.handlers.push_back({name, program});
    if (registration.default_handler.empty() && text_at(cri, default_key()) == name)
      registration.default_handler = name;
  }
  registration.enable_cdi = registration.enable_cdi || value_at(cri, {"enable_cdi"}) == true;
  std::ranges::sort(registration.handlers, {}, &Handler::name);
  return registration;
}

// The import is a pattern, since containerd does not start if a literal one is missing. It must not
// bring in the other files of the folder.
std::string import_for(const std::string& drop_in) {
  if (!drop_in.ends_with(".toml")) return drop_in + "*";
  for (const std::string& name : list_folder(parent_path(drop_in)))
    if (name != base_name(drop_in) && name.ends_with(".toml"))
      return drop_in.substr(0, drop_in.rfind('.')) + "*.toml";
  return parent_path(drop_in) + "/*.toml";
}

// Adds the drop-in to `change`, and returns `asked` with the handlers that were registered before.
Registration add_drop_in(const Node& node, const Registration& asked, const FileEdit& root,
                         Change& change) {
  const std::string& path = node.layout.drop_in;
  FileEdit edit{.path = path, .before = read_engine_file(path)};
  const Json old = document_of({path, edit.before.value_or("")});
  change.repairs = old.contains("version") && version_of(old) != node.version;
  const bool superseded = is_superseded(asked, root.path, edit);
  if (change.repairs)
    back_up(edit,
            fmt::format("had version {} beside a root file of version {}", version_of(old),
                        node.version),
            change);
  else if (superseded)
    back_up(edit, "is an earlier installer's", change);
  const bool afresh =
      !edit.before || change.repairs || superseded || is_ours_and_unedited(root.path, path);
  Registration registration =
      afresh && !asked.replaces_earlier ? with_earlier_choices(asked, old) : asked;

  edit.after = afresh ? Contents{} : starting_text(asked, root.path, path);
  const Json cri = cri_after(node, {root, edit});
  const Json model = choose_model(node, asked, {root, edit}, change);
  std::string start =
      edit.after.value_or(std::string{drop_in_heading} + (node.last_table_wins ? copy_notice : ""));
  if (afresh) start += fmt::format("version = {}\n", node.version);
  Editor file{Syntax::toml, start, path};
  file.set({"version"}, node.version);
  if (node.last_table_wins && file.get(cri_key(node.version)).is_null())
    file.set(cri_key(node.version), cri);
  if (afresh) edit.skeleton = file.text();
  file.set(cri_key(node.version),
           our_settings(node, registration, cri, model, change.moves_default));
  edit.after = file.text();
  change.edits.push_back(edit);

  // An edited drop-in is the operator's, so a value in it that has gone stale is only pointed out.
  Json expected = cri;
  expected.merge_patch(cri_after(node, {root, {.path = path}}));
  if (const Strings hidden = differing_keys(expected, cri); !hidden.empty())
    change.warnings.push_back(
        fmt::format("{} hides the other files' {}; delete it and run this again to take theirs",
                    printable(path), summarize(hidden, 6)));
  return registration;
}

// Before 1.6.29 and 1.7.16, a relative pattern depends on containerd's working directory.
bool is_imported(const Node& node, const FileEdit& root) {
  const std::string& path = node.layout.drop_in;
  for (const File& file : load_files(node.layout, {root, {.path = path}}))
    for (const std::string& pattern : imports_of(file))
      if (import_covers(pattern, file.path, path) &&
          (pattern.starts_with('/') || !node.last_table_wins))
        return true;
  return false;
}

void check_versions(const std::vector<File>& files, int root_version) {
  for (const File& file : files)
    if (const int version = version_of(file); version > std::max(root_version, 2))
      throw Error{fmt::format("{} has version {}, higher than the root file's {}, which containerd "
                              "refuses or misreads",
                              printable(file.path), version, root_version),
                  Remedy{"remove it, or name it with --drop-in-config to have it repaired"}};
}

struct Setting {
  std::string label;  // for messages
  Strings key;        // in the CRI table
  Json value;
};

// Returns the first setting of the registration that `cri` does not have.
std::optional<Setting> lost_setting(const Node& node, const Registration& registration,
                                    const Json& cri) {
  const Json read = cri_as_read(cri, node.spelling);
  std::vector<Setting> settings;
  settings.reserve(registration.handlers.size());
  for (const auto& [name, program] : registration.handlers)
    settings.push_back({"the handler " + printable(name),
                        handlers_key() + Strings{name, "options", "BinaryName"}, program});
  if (!registration.default_handler.empty())
    settings.push_back({"default_runtime_name", default_key(), registration.default_handler});
  // The dump of 1.6 has no such key.
  if (registration.enable_cdi && read.contains("enable_cdi"))
    settings.push_back({"enable_cdi", {"enable_cdi"}, true});
  for (const Setting& setting : settings)
    if (value_at(read, setting.key) != setting.value) return setting;
  return std::nullopt;
}

Error not_read(const Setting& lost) {
  return Error{
      fmt::format("containerd would not read {} as we wrote it, so nothing was changed",
                  lost.label),
      Remedy{"give all its files one version, or edit the main file with --drop-in-config=''"}};
}

// Names the file that takes a setting of ours away. A later name need not help, since the order is
// that of the imports, and those of an imported file come after all of the root's.
void check_last_word(const Node& node, const Registration& registration, std::vector<File> files) {
  const auto lost = lost_setting(node, registration, effective_cri(files, node.last_table_wins));
  if (!lost) return;
  const std::string& ours = node.layout.drop_in.empty() ? node.layout.root : node.layout.drop_in;
  while (files.size() > 1 && files.back().path != ours) {
    const File later = files.back();
    files.pop_back();
    const Json cri = cri_as_read(effective_cri(files, node.last_table_wins), node.spelling);
    if (value_at(cri, lost->key) != lost->value) continue;
    std::string remedy = node.last_table_wins
                             ? "containerd 1.x reads only the last CRI table, so move its CRI "
                               "settings to the root file"
                             : "take that setting out of it";
    if (node.version > 1 && version_of(later) == node.version)
      remedy += ", or have us edit it with " + ShellLine{{"--drop-in-config=" + later.path}}.str();
    if (node.last_table_wins && !node.layout.release)
      remedy += "; if this is containerd 2, name it with --executable-path";
    throw Error{fmt::format("{}, which containerd loads later than {}, would override {}, so "
                            "nothing was changed",
                            printable(later.path), printable(ours), lost->label),
                Remedy{remedy}};
  }
  throw not_read(*lost);
}

// `config dump` accepts this mistake, and containerd then starts without CRI.
void check_default_exists(const Json& cri, bool last_table_wins) {
  const Json handlers = value_at(cri, handlers_key());
  const std::string name = default_name_in(cri);
  const bool is_built_in = name == "runc" && (!last_table_wins || handlers.empty());
  // MicroK8s fills in a name such as ${RUNTIME} at each start.
  if (!is_built_in && !name.starts_with("${") && value_at(handlers, {name}).is_null())
    throw missing_default_handler(name, "default_runtime_name");
}

void check_with_containerd(const Node& node, const Registration& registration, const Change& change,
                           bool cri_disabled) {
  // The comparison leaves out what we replace, since that may keep containerd from starting.
  std::vector<FileEdit> baseline = change.edits;
  for (FileEdit& edit : baseline)
    if (edit.path == node.layout.root)
      edit.after = edit.skeleton ? edit.skeleton : node.root_text;
    else
      edit.after =
          edit.skeleton ? Contents{} : starting_text(registration, change.main_file, edit.path);
  const std::vector<File> old_files = load_files(node.layout, baseline);
  const Json before = dump(*node.layout.program, old_files);
  const Json after = dump(*node.layout.program, load_files(node.layout, change.edits));

  const Strings cri = cri_key(version_of(after));
  std::vector<Strings> ours{cri + default_key(), cri + Strings{"enable_cdi"}};
  for (const Handler& handler : registration.handlers)
    ours.push_back(cri + handlers_key() + Strings{handler.name});
  // Once we declare the built-in handler, the dump no longer spells out its zero values.
  if (node.last_table_wins && value_at(effective_cri(old_files, true), handlers_key()).empty())
    ours.push_back(cri + handlers_key() + Strings{"runc"});
  check_only_ours_changed(before, after, ours, "containerd");
  if (cri_disabled) return;
  if (const auto lost = lost_setting(node, registration, value_at(after, cri)))
    throw not_read(*lost);
  check_default_exists(value_at(after, cri), false);
}

// Adds the annotations that were asked for earlier, and those that stand in for CDI on 1.6.
Registration with_annotations(const Node& node, Registration registration, Change& change) {
  if (!registration.replaces_earlier) {
    change.passed_annotations = annotations_on_record(node.layout.root);
    for (const std::string& pattern : registration.passed_annotations)
      append_new(change.passed_annotations, pattern);
    registration.passed_annotations = change.passed_annotations;
  }
  if (registration.enable_cdi && node.layout.is_before("1.7")) {
    append_new(registration.passed_annotations, std::string{"cdi.k8s.io/*"});
    if (!registration.replaces_earlier) change.passed_annotations = registration.passed_annotations;
    change.warnings.emplace_back(
        "containerd has no CDI support of its own before 1.7, so it is set to pass cdi.k8s.io/* "
        "annotations to our handler; only pods that use that handler get CDI devices, and only by "
        "annotation");
  }
  return registration;
}

// Since 2.x merges files key by key, an operator may have added to our handler in a file of theirs.
void warn_of_half_handlers(const std::vector<File>& files, const Json& handlers_before,
                           const Registration& registration, Change& change) {
  const Json handlers = value_at(effective_cri(files, false), handlers_key());
  for (const std::string& name : member_names(handlers)) {
    if (name == "runc" || !program_of(handlers[name]).empty() ||
        !runs_ours(value_at(handlers_before, {name}), registration))
      continue;
    for (const File& file : files)
      if (value_at(document_of(file), cri_key(version_of(files[0])) + handlers_key())
              .contains(name))
        change.warnings.push_back(
            fmt::format("{} still has settings for the handler {}, which now names no program and "
                        "gives no GPU; take them out",
                        printable(file.path), printable(name)));
  }
}

}  // namespace

Change register_with_containerd(const Registration& asked) {
  const Node node = inspect_node(asked);
  const Layout& layout = node.layout;
  Change change{.main_file = layout.root};
  Registration registration = with_annotations(node, asked, change);

  Editor root{Syntax::toml, node.root_text.value_or(""), layout.root};
  FileEdit root_edit{.path = layout.root, .before = read_engine_file(layout.root)};
  if (root.document().empty()) root.set({"version"}, node.version);
  if (!node.root_text) root_edit.skeleton = root.text();
  root_edit.after = root.text();

  if (layout.drop_in.empty()) {
    const Json cri = cri_after(node, {root_edit});
    const Json model = choose_model(node, registration, {root_edit}, change);
    root.set(cri_key(node.version),
             our_settings(node, registration, cri, model, change.moves_default));
    root_edit.after = root.text();
  } else {
    if (!is_imported(node, root_edit) && !layout.is_k0s) {
      if (layout.root_is_generated)
        throw Error{fmt::format("{} is generated at every start and does not import {}",
                                printable(layout.root), printable(layout.drop_in)),
                    Remedy{"leave out --drop-in-config"}};
      root.set({"imports"},
               imports_of({layout.root, root.text()}) + Strings{import_for(layout.drop_in)});
      root_edit.after = root.text();
    }
    registration = add_drop_in(node, registration, root_edit, change);
  }
  change.edits.push_back(root_edit);

  std::vector<File> files = load_files(layout, change.edits);
  if (layout.is_k0s)
    files.push_back({layout.drop_in, (change.edits.end() - 2)->after.value_or("")});
  for (const File& file : files) check_key_spelling(file);
  check_versions(files, node.version);
  check_last_word(node, registration, files);
  check_default_exists(effective_cri(files, node.last_table_wins),
                       node.last_table_wins && layout.release.has_value());
  const bool cri_disabled = cri_is_disabled(files);
  if (cri_disabled)
    change.warnings.emplace_back(
        "disabled_plugins turns CRI off, so Kubernetes cannot use the handler");
  if (layout.program && !layout.is_k0s)
    check_with_containerd(node, registration, change, cri_disabled);
  else
    change.warnings.emplace_back(
        "containerd itself has not checked the result; --executable-path names it");
  return change;
}

Change unregister_from_containerd(const Registration& registration) {
  const Layout layout = find_layout(registration);
  Change change = undo(layout.root);
  if (change.is_empty()) {
    warn_of_unrecorded_handlers(result_of([&] { return load_files(layout); }).value, Syntax::toml,
                                change);
    return change;
  }

  // An import that other files have come to rely on stays.
  const auto remaining = [&](const std::vector<FileEdit>& edits) {
    return std::ranges::count_if(load_files(layout, edits), [&](const File& file) {
      return std::ranges::count(change.edits, file.path, &FileEdit::path) == 0;
    });
  };
  std::vector<FileEdit> others = change.edits;
  std::erase_if(others, [&](const FileEdit& edit) { return edit.path == layout.root; });
  if (!others.empty() && remaining(others) > remaining(change.edits)) {
    change.edits = others;
    change.warnings.push_back(printable(layout.root) +
                              " keeps its import, which other files now use");
  }

  const std::vector<File> files = load_files(layout, change.edits);
  check_default_exists(effective_cri(files, false), false);
  if (layout.program && !layout.is_k0s) dump(*layout.program, files);

  const Json before = value_at(effective_cri(load_files(layout), false), handlers_key());
  warn_of_stranded_pods(before, value_at(effective_cri(files, false), handlers_key()), "containerd",
                        change);
  warn_of_half_handlers(files, before, registration, change);
  return change;
}

}  // namespace nvshim::engines
