#include "engines/containerd_files.hpp"

#include <fnmatch.h>

#include <array>
#include <nlohmann/json.hpp>

#include "common/confined_root.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"

namespace nvshim::engines::containerd {
namespace {

constexpr auto distribution_roots = std::to_array<const char*>(
    {"/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
     "/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
     "/var/snap/microk8s/current/args/containerd.toml", "/etc/k0s/containerd.toml"});

std::string choose_root(const Registration& registration) {
  if (!registration.config.empty()) return clean_path(absolute_path(registration.config));
  // Beside Docker there are two containerds, and pods run on the distribution's.
  for (const char* root : distribution_roots)
    if (exists(root)) return root;
  return containerd_config;
}

// Recent releases of k3s and RKE2 import a folder beside the file that they generate.
std::string rancher_drop_in(const File& root) {
  const std::string folder = parent_path(root.path);
  for (const std::string& path :
       Strings{folder + "/config-v3.toml.d/99-nvidia.toml",
               folder + "/config.toml.d/99-nvidia.toml", containerd_drop_in})
    for (const std::string& pattern : imports_of(root))
      if (import_covers(pattern, root.path, path)) return path;
  return "";
}

Strings expand(const std::string& pattern, const std::string& importer,
               const std::vector<FileEdit>& edits) {
  const std::string absolute = clean_path(path_from(parent_path(importer), pattern));
  if (!contains(pattern, '*')) return {absolute};
  Strings paths = ConfinedRoot{"/"}.glob(absolute);
  for (const FileEdit& edit : edits) {
    std::erase(paths, edit.path);
    if (edit.after && import_covers(pattern, importer, edit.path)) paths.push_back(edit.path);
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

Layout find_layout(const Registration& registration) {
  Layout layout{.root = choose_root(registration),
                .drop_in = registration.drop_in.value_or(containerd_drop_in)};
  const std::string folder = parent_path(layout.root);
  const std::string text = read_engine_file(layout.root).value_or("");
  const bool is_microk8s = exists(folder + "/containerd-template.toml");
  if (is_microk8s) {
    // MicroK8s has no drop-ins, but fills in this plain TOML file at each start.
    layout.root = folder + "/containerd-template.toml";
    layout.drop_in = registration.drop_in.value_or("");
  } else if (cut(text, "k0s_managed=true")) {
    layout.root_is_generated = layout.is_k0s = true;
    layout.drop_in = registration.drop_in.value_or(folder + "/containerd.d/99-nvidia.toml");
  } else if (layout.root.ends_with("/agent/etc/containerd/config.toml")) {
    layout.root_is_generated = true;
    layout.drop_in = registration.drop_in.value_or(rancher_drop_in({layout.root, text}));
  }
  if (!layout.drop_in.empty()) layout.drop_in = clean_path(layout.drop_in);
  if (layout.drop_in == layout.root) layout.drop_in.clear();
  // The containerd on PATH is not a distribution's own.
  if (!registration.executable.empty() || (!layout.root_is_generated && !is_microk8s))
    layout.program = engine_program(registration, "containerd");
  return layout;
}

Json document_of(const File& file) { return parse_document(Syntax::toml, file.text, file.path); }

Strings imports_of(const File& file) {
  const Json imports = value_at(document_of(file), {"imports"});
  if (imports.is_null()) return {};
  if (!imports.is_array() || !std::ranges::all_of(imports, &Json::is_string))
    throw Error{printable(file.path) + ": imports is not a list of strings",
                Remedy{"correct the file"}};
  return imports;
}

bool import_covers(const std::string& pattern, const std::string& importer,
                   const std::string& path) {
  const std::string absolute = clean_path(path_from(parent_path(importer), pattern));
  return contains(pattern, '*') ? ::fnmatch(absolute.c_str(), path.c_str(), FNM_PATHNAME) == 0
                                : absolute == path;
}

std::vector<File> load_files(const std::string& root, const std::vector<FileEdit>& edits) {
  std::vector<File> files;
  Strings paths{root};
  for (std::size_t next = 0; next < paths.size(); ++next) {
    const std::string path = paths[next];
    const auto edit = std::ranges::find(edits, path, &FileEdit::path);
    const Contents text = edit == edits.end() ? read_engine_file(path) : edit->after;
    if (!text && next > 0 && edit == edits.end())
      throw Error{fmt::format("{} is imported but does not exist, so containerd cannot start",
                              printable(path)),
                  Remedy{"create it, or take it out of imports"}};
    files.push_back({path, text.value_or("")});
    for (const std::string& pattern : imports_of(files.back()))
      for (std::string& imported : expand(pattern, path, edits))
        append_new(paths, std::move(imported));
  }
  return files;
}

int version_of(const Json& document) {
  const Json version = value_at(document, {"version"});
  return version.is_number_integer() && version > 0 ? version.get<int>() : 1;
}

int version_of(const File& file) { return version_of(document_of(file)); }

Strings cri_key(int version) {
  return {"plugins", version == 1   ? "cri"
                     : version == 2 ? "io.containerd.grpc.v1.cri"
                                    : "io.containerd.cri.v1.runtime"};
}

Json effective_cri(const std::vector<File>& files, bool last_table_wins) {
  const int version = version_of(files.at(0));
  Json cri = Json::object();
  for (const File& file : files) {
    const Json document = document_of(file);
    Json table = value_at(document, cri_key(version));
    // From 2.3 on, an older drop-in is migrated. Handlers keep their shape when that happens.
    if (const Json older = value_at(document, cri_key(2) + Strings{"containerd"});
        version > 2 && table.is_null() && older.is_object())
      table = {{"containerd", older}};
    if (!table.is_object()) continue;
    if (last_table_wins) cri = Json::object();
    cri.merge_patch(table);
  }
  return cri;
}

bool cri_is_disabled(const std::vector<File>& files) {
  return std::ranges::any_of(files, [](const File& file) {
    const Json disabled = value_at(document_of(file), {"disabled_plugins"});
    return contains(disabled, "cri") || contains(disabled, cri_key(2)[1]);
  });
}

std::optional<Version> release_of(const std::string& program) {
  // It prints "containerd github.com/containerd/containerd/v2 v2.1.9+k3s1 COMMIT".
  for (std::string word : split_list(run_engine(program, {"--version"}), ' ')) {
    if (word.starts_with('v')) word.erase(0, 1);
    if (contains(word, '.'))
      if (auto release = Version::parse(word.substr(0, word.find_first_not_of("0123456789."))))
        return release;
  }
  return std::nullopt;
}

Json dump(const std::string& program, const std::vector<File>& files) {
  StagingFolder staging;
  Strings imports;
  for (std::size_t i = files.size(); i-- > 0;) {
    Editor file{Syntax::toml, files[i].text, files[i].path};
    file.erase({"imports"});
    if (i == 0 && !imports.empty()) file.set({"imports"}, imports);
    imports.insert(imports.begin(),
                   staging.write(fmt::format("{}-{}", i, base_name(files[i].path)), file.text()));
  }
  Json report = document_of(
      {"containerd's dump", run_engine(program, {"--config", imports.at(0), "config", "dump"})});
  report.erase("imports");
  return report;
}

}  // namespace nvshim::engines::containerd
