#include "driver/tegra/tegra.hpp"

#include <fnmatch.h>

#include "common/log.hpp"
#include "driver/companions.hpp"

namespace nvshim::driver {
namespace {

constexpr const char* release_file = "/etc/nv_tegra_release";

bool is_ignored(const std::string& path, const Strings& patterns) {
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    const bool by_name = pattern.starts_with("**/");
    return ::fnmatch(pattern.c_str() + (by_name ? 3 : 0),
                     (by_name ? base_name(path) : path).c_str(), FNM_PATHNAME) == 0;
  });
}

// Returns TARGET::LINK for each link on the way from `path` to a file.
Strings link_chain(const ConfinedRoot& root, std::string path) {
  Strings links;
  while (links.size() < 40) {
    const auto target = read_link(root.find(parent_path(path)).get(), base_name(path));
    if (!target) break;
    links.push_back(*target + "::" + path);
    path = clean_path(path_from(root.real_path(parent_path(path)).value_or("/"), *target));
  }
  return links;
}

std::string_view without_comment(std::string_view line) {
  for (std::size_t at = line.find('#'); at != std::string_view::npos; at = line.find('#', at + 1))
    if (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t') return line.substr(0, at);
  return line;
}

// A spreadsheet adds quotes and empty columns.
std::string_view without_padding(std::string_view field) {
  constexpr std::string_view padding = " \t\r\v\f\",";
  field.remove_prefix(std::min(field.find_first_not_of(padding), field.size()));
  return field.substr(0, field.find_last_not_of(padding) + 1);
}

std::vector<CsvEntry> read_entries(const Strings& files) {
  std::vector<CsvEntry> entries;
  for (const std::string& file : files) {
    const std::string text = read_file_if_present(file, max_config_size).value_or("");
    if (contains(text, '\0'))
      throw Error{printable(file) + " holds NUL bytes", Remedy{"save it as UTF-8"}};
    Strings skipped;
    append(entries, parse_csv(text, &skipped));
    if (!skipped.empty())
      log::warning(fmt::format("{}: skipping what is not `type, path`, in line {}", printable(file),
                               summarize(skipped)));
  }
  if (entries.empty())
    throw Error{fmt::format("csv mode found no `type, path` line in [{}]", summarize(files)),
                Remedy{"install JetPack's nvidia-l4t-init, or correct modes.csv.mount-spec-path"}};
  entries.push_back({"lib", release_file});
  return entries;
}

NvmlReport saved_or_new_report(NvmlCache& cache, NvmlUse use) {
  for (const NvmlReport& report : cache.saved())
    if (!report.is_old || std::ranges::all_of(report.gpus, &std::string::empty, &Gpu::fault))
      return report;
  if (use == NvmlUse::only_saved) cache.defer();
  NvmlReport report = cache.ask();
  cache.keep(report);
  return report;
}

void ask_nvml_if_any(Tegra& tegra, const Options& options, NvmlUse use) {
  const auto library = std::ranges::find_if(tegra.driver.mounts, [](const cdi::Mount& mount) {
    return base_name(mount.host_path).starts_with("libnvidia-ml.so");
  });
  if (library == tegra.driver.mounts.end()) return;
  // An upgrade keeps the library's name, and changes this file.
  const std::string release =
      read_file_if_present(options.on_host(release_file), 65536).value_or("");
  NvmlCache cache{library->host_path, printable(release), options};
  try {
    tegra.nvml = saved_or_new_report(cache, use);
  } catch (const Error& error) {
    if (cache.outcome.need != NvmlNeed::answer)
      log::warning(fmt::format("going on without NVML: {}", error.cause()));
  }
  tegra.nvml_outcome = cache.outcome;
}

void add_compat_hook(Tegra& tegra, const CsvSource& source, const EditSettings& settings) {
  if (!tegra.nvml) return;
  Strings arguments{"--host-cuda-version=" + tegra.nvml->cuda_version};
  if (std::ranges::any_of(tegra.nvml->gpus,
                          [](const Gpu& gpu) { return cut(gpu.model, "Orin").has_value(); }))
    arguments.push_back("--cuda-compat-container-root=" + (source.compat_folder.empty()
                                                               ? "/usr/local/cuda/compat_orin"
                                                               : source.compat_folder));
  add_hook(tegra.driver, settings, "enable-cuda-compat", arguments);
}

}  // namespace

const cdi::Edits& Tegra::nodes_of(const std::string& id) const {
  const bool is_its_uuid =
      nvml && !nvml->gpus.empty() && !id.empty() && equals_ignoring_case(id, nvml->gpus[0].uuid);
  if (id != "0" && id != "all" && !is_its_uuid)
    throw Error{fmt::format("device error: {}: unknown device", printable(id)),
                Remedy{"csv mode has 0, all and none"}};
  if (gpu_nodes.empty())
    throw Error{"device error: the host has none of the device nodes that the CSV files list",
                Remedy{"check that the nvgpu module is loaded"}};
  return gpu_nodes;
}

bool is_tegra(const Options& options) {
  if (!exists(options.on_host(release_file)) &&
      !lowercase(read_file_if_present("/sys/devices/soc0/family", 4096).value_or(""))
           .starts_with("tegra"))
    return false;
  // An integrated GPU is missing from procfs, or goes by its board's name.
  KernelGpus kernel{options};
  const std::vector<ProcGpu>& gpus = kernel.answering();
  return gpus.empty() || std::ranges::any_of(gpus, [](const ProcGpu& gpu) {
           return cut(gpu.model, "nvgpu") || cut(gpu.model, "Thor") || cut(gpu.model, "Orin");
         });
}

std::vector<CsvEntry> parse_csv(std::string_view text, Strings* skipped) {
  std::vector<CsvEntry> entries;
  std::size_t number = 0;
  for (const std::string_view written : split(without_bom(text), '\n')) {
    ++number;
    const std::string_view line = without_padding(without_comment(without_padding(written)));
    if (line.empty()) continue;
    const auto [type, pattern] = cut(line, ",").value_or(std::pair{line, ""});
    CsvEntry entry{lowercase(without_padding(type)), std::string{without_padding(pattern)}};
    if (contains(Strings{"dev", "dir", "lib", "sym"}, entry.type) && entry.pattern.starts_with('/'))
      entries.push_back(std::move(entry));
    else if (skipped)
      skipped->push_back(std::to_string(number));
  }
  return entries;
}

Strings csv_files(const std::string& folder, bool every_file) {
  Strings files;
  for (const std::string& name :
       every_file ? list_folder(folder) : Strings{"devices.csv", "drivers.csv", "l4t.csv"})
    if (name.ends_with(".csv")) files.push_back(join_path(folder, name));
  return files;
}

Tegra discover_tegra(const CsvSource& source, const Options& options, const EditSettings& settings,
                     NvmlUse nvml_use) {
  const ConfinedRoot root{options.on_host("/")};
  Tegra tegra;
  Strings links;
  Strings library_folders;
  for (const auto& [type, pattern] : read_entries(source.files)) {
    if (type == "dev") {
      for (const std::string& path : matching_nodes(options, pattern))
        add_existing_node(tegra.gpu_nodes, settings, options, path);
      continue;
    }
    for (const std::string& path : root.glob(pattern)) {
      const auto real = root.real_path(path);
      if (!real || (type == "sym" && is_ignored(path, source.ignored_links))) continue;
      append_new(tegra.driver.mounts, read_only_mount(options.on_host(*real), *real));
      if (type == "sym")
        for (std::string& link : link_chain(root, path)) append_new(links, std::move(link));
      if (type != "dir" && base_name(*real).starts_with("lib") && cut(base_name(*real), ".so"))
        append_new(library_folders, parent_path(*real));
    }
  }
  ask_nvml_if_any(tegra, options, nvml_use);
  add_links(tegra.driver, settings, links);
  add_compat_hook(tegra, source, settings);
  add_library_folders(tegra.driver, settings, library_folders);
  return tegra;
}

}  // namespace nvshim::driver
