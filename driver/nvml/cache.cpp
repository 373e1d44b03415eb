#include "driver/nvml/cache.hpp"

#include <fcntl.h>

#include <ctime>

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/process.hpp"

namespace nvshim::driver {
namespace {

// A report with a sick GPU is kept only this long, so that a GPU that recovers is noticed.
constexpr std::time_t sick_report_seconds = 60;

// Root shares one cache. Any other user has their own.
Strings cache_folders() {
  Strings folders{"/run/nvshim"};
  if (const std::string own = environment_variable("XDG_RUNTIME_DIR"); own.starts_with('/'))
    folders.push_back(own + "/nvshim");
  // A hook gets no such variable. Under rootless Podman, uid_map says who we are outside.
  if (is_rootless()) {
    const Strings map =
        split_list(read_file_if_present("/proc/self/uid_map", 65536).value_or(""), ' ');
    const bool mapped = ::geteuid() == 0 && map.size() > 1;
    append_new(folders,
               fmt::format("/run/user/{}/nvshim", mapped ? map[1] : std::to_string(::geteuid())));
  }
  return folders;
}

// The cache says which node is which GPU, so only we or root may have written it.
bool is_trusted(const Fd& file) {
  const struct stat status = stat_of(file);
  return file && !(status.st_mode & 022) && (status.st_uid == 0 || status.st_uid == ::geteuid());
}

Fd open_trusted_folder(const std::string& path) {
  Fd folder{::open(path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
  return is_trusted(folder) ? std::move(folder) : Fd{};
}

// The file is this line, a checksum line, then the probe's output. The first word is the format.
std::string cache_heading(const std::string& library, const std::string& driver_state) {
  const std::string boot =
      read_file_if_present("/proc/sys/kernel/random/boot_id", 100).value_or("");
  return fmt::format("2 {} {} {}\n", trim(boot), printable(library), driver_state);
}

// Damage that leaves the JSON valid could otherwise hand out the wrong GPU.
std::string checksum(std::string_view answer) {
  return std::to_string(std::hash<std::string_view>{}(answer));
}

std::optional<NvmlReport> read_cache(const std::string& path, const std::string& heading) {
  const Fd folder = open_trusted_folder(path);
  const Fd file{::openat(folder.get(), "nvml", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
  if (!is_trusted(file)) return std::nullopt;
  try {
    const std::string text = read_all(file.get(), mebibyte, path);
    if (!text.starts_with(heading)) return std::nullopt;
    const auto body = cut(std::string_view{text}.substr(heading.size()), "\n");
    if (!body || body->first != checksum(body->second)) throw Error{"it is damaged"};
    NvmlReport report = parse_nvml_report(body->second);
    const bool healthy = report.cuda_version != "0.0" &&
                         std::ranges::all_of(report.gpus, &std::string::empty, &Gpu::fault);
    if (healthy || std::abs(std::time(nullptr) - stat_of(file).st_mtime) < sick_report_seconds)
      return report;
  } catch (const Error& error) {
    log::debug(fmt::format("ignoring the cache in {}: {}", printable(path), error.cause()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<NvmlReport> read_nvml_cache(const std::string& library,
                                          const std::string& driver_state) {
  const std::string heading = cache_heading(library, driver_state);
  for (const std::string& folder : cache_folders())
    if (auto report = read_cache(folder, heading)) return report;
  return std::nullopt;
}

NvmlReport probe_nvml_for_cache(const std::string& library, const std::string& driver_state,
                                const Options& options) {
  const std::string answer = run_nvml_probe(library, options, {});
  NvmlReport report = parse_nvml_report(answer);
  report.cache_entry = cache_heading(library, driver_state) + checksum(answer) + "\n" + answer;
  return report;
}

void write_nvml_cache(const std::string& entry) {
  if (entry.empty()) return;
  for (const std::string& path : cache_folders()) {
    try {
      ::mkdir(path.c_str(), 0755);
      return replace_file_at(open_trusted_folder(path), "nvml", entry, 0644);
    } catch (const Error& error) {
      log::debug(fmt::format("not caching in {}: {}", printable(path), error.cause()));
    }
  }
}

}  // namespace nvshim::driver
