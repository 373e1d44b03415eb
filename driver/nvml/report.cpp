#include "driver/nvml/report.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>

#include <array>
#include <ctime>
#include <nlohmann/json.hpp>

#include "common/child.hpp"
#include "common/error.hpp"
#include "common/files.hpp"
#include "common/json.hpp"
#include "common/limits.hpp"
#include "common/log.hpp"
#include "common/process.hpp"

namespace nvshim::driver {
namespace {

constexpr const char* probe_name = "nvshim-nvml-probe";
// Opening a cold GPU takes seconds, and there may be sixteen. The probe gives up on a single GPU
// sooner, so that the others can still be used.
constexpr std::chrono::seconds probe_deadline{45};
// A report with a sick GPU is kept only this long, so that a GPU that recovers is noticed.
constexpr std::time_t sick_report_seconds = 60;

// By NVML's numbers, as NVIDIA_REQUIRE_* expressions spell them.
constexpr auto brands = std::to_array<std::string_view>(
    {"Unknown", "Quadro", "Tesla", "NVS", "GRID", "GeForce", "TITAN", "VApps", "VPC", "VCS", "VWS",
     "CloudGaming", "QuadroRTX", "NvidiaRTX", "Nvidia", "GeForceRTX", "TitanRTX"});

Gpu parse_gpu(const Json& from) {
  Gpu gpu{.index = from.at("index"), .fault = from.value("error", "")};
  gpu.uuid = from.value("uuid", "");
  if (!gpu.fault.empty()) return gpu;
  const std::size_t brand = from.at("brand");
  gpu.minor = from.at("minor");
  gpu.bus_id = from.at("bus");
  gpu.model = from.at("model");
  gpu.brand = brands.at(brand < brands.size() ? brand : 0);
  gpu.architecture = from.at("architecture");
  gpu.mig_capable = from.at("migCapable");
  gpu.mig_enabled = from.at("migEnabled");
  for (const Json& mig : from.at("mig"))
    gpu.mig_devices.push_back({mig.at("index"), mig.at("uuid"), {mig.at("gi"), mig.at("ci")}});
  return gpu;
}

// A number, or a name in /etc/passwd or /etc/group. A static program has no NSS.
unsigned look_up_id(std::string_view name, const std::string& database) {
  if (const auto number = parse_integer<unsigned>(name)) return *number;
  const std::string text = read_file(database, max_document_size);
  for (const std::string_view line : split(text, '\n'))
    if (const auto fields = split(line, ':'); fields.size() > 2 && fields[0] == name)
      if (const auto number = parse_integer<unsigned>(fields[2])) return *number;
  throw Error{fmt::format("{} has no {}", database, printable(name)),
              Remedy{"correct nvidia-container-cli.user in config.toml"}};
}

void become(std::string_view user_and_group) {
  const auto [user, group] = cut(user_and_group, ":").value_or(std::pair{user_and_group, ""});
  const uid_t uid = look_up_id(user, "/etc/passwd");
  const gid_t gid = group.empty() ? ::getegid() : look_up_id(group, "/etc/group");
  // Without root there is nothing to give up, and no way to.
  if (::setgroups(0, nullptr) < 0) return;
  if ((::setgid(gid) < 0 || ::setuid(uid) < 0) && errno != EINVAL)
    throw_errno("becoming {}", printable(user_and_group));
}

std::string run_probe(const std::string& library, const Options& options,
                      const Strings& arguments) {
  const auto probe = find_helper(probe_name);
  if (!probe)
    throw Error{fmt::format("initialization error: {} is missing", probe_name),
                Remedy{"install it beside " + printable(own_path())}};
  log::debug("asking NVML at " + printable(library));
  Command command{*probe, {library}, options.probe_environment, probe_deadline};
  append(command.arguments, arguments);
  if (!options.probe_user.empty()) command.before_exec = [&] { become(options.probe_user); };

  const Outcome outcome = run_program(command);
  if (outcome.failure.empty()) return outcome.output;
  const std::string_view said = trim(outcome.errors);
  throw Error{
      "initialization error: " + (said.empty() ? "nvml error: the NVML probe " + outcome.failure
                                               : std::string{said.substr(0, 500)}),
      Remedy{"check that `nvidia-smi -L` works on the host, and look in dmesg"}};
}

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
bool is_trusted(const Fd& file, struct stat& status) {
  return file && ::fstat(file.get(), &status) == 0 && (status.st_mode & 022) == 0 &&
         (status.st_uid == 0 || status.st_uid == ::geteuid());
}

Fd open_trusted_folder(const std::string& path) {
  Fd folder{::open(path.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
  struct stat status {};
  return is_trusted(folder, status) ? std::move(folder) : Fd{};
}

// The file is this line, a checksum line, then the probe's output. The first word is the format.
std::string cache_heading(const std::string& library, const std::string& situation) {
  const std::string boot =
      read_file_if_present("/proc/sys/kernel/random/boot_id", 100).value_or("");
  return fmt::format("2 {} {} {}\n", trim(boot), printable(library), situation);
}

// Damage that leaves the JSON valid could otherwise hand out the wrong GPU.
std::string checksum(std::string_view answer) {
  return std::to_string(std::hash<std::string_view>{}(answer));
}

std::optional<NvmlReport> read_cache(const std::string& path, const std::string& heading) {
  const Fd folder = open_trusted_folder(path);
  const Fd file{::openat(folder.get(), "nvml", O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
  struct stat status {};
  if (!is_trusted(file, status)) return std::nullopt;
  try {
    const std::string text = read_all(file.get(), mebibyte, path);
    if (!text.starts_with(heading)) return std::nullopt;
    const auto body = cut(std::string_view{text}.substr(heading.size()), "\n");
    if (!body || body->first != checksum(body->second)) throw Error{"it is damaged"};
    NvmlReport report = parse_nvml_report(body->second);
    const bool healthy = report.cuda_version != "0.0" &&
                         std::ranges::all_of(report.gpus, &std::string::empty, &Gpu::fault);
    if (healthy || std::abs(std::time(nullptr) - status.st_mtime) < sick_report_seconds)
      return report;
  } catch (const Error& error) {
    log::debug(fmt::format("ignoring the cache in {}: {}", printable(path), error.cause()));
  }
  return std::nullopt;
}

void write_cache(const std::string& text) {
  for (const std::string& path : cache_folders()) {
    try {
      ::mkdir(path.c_str(), 0755);
      return replace_file_at(open_trusted_folder(path), "nvml", text, 0644);
    } catch (const Error& error) {
      log::debug(fmt::format("not caching in {}: {}", printable(path), error.cause()));
    }
  }
}

}  // namespace

NvmlReport parse_nvml_report(std::string_view json) {
  try {
    const Json from = parse_json(json, RepeatedKeys::refuse);
    NvmlReport report{.cuda_version = from.at("cuda")};
    for (const Json& gpu : from.at("gpus")) report.gpus.push_back(parse_gpu(gpu));
    return report;
  } catch (const std::exception& error) {
    throw Error{
        fmt::format("initialization error: the NVML probe's answer cannot be read: {:.200}",
                    error.what()),
        Remedy{fmt::format("install {} from the same release as this program", probe_name)}};
  }
}

NvmlReport ask_nvml(const std::string& library, const Options& options, const Strings& only) {
  Strings arguments{"--mig"};
  append(arguments, only);
  return parse_nvml_report(run_probe(library, options, arguments));
}

std::optional<NvmlReport> cached_nvml(const std::string& library, const std::string& situation) {
  const std::string heading = cache_heading(library, situation);
  for (const std::string& folder : cache_folders())
    if (auto report = read_cache(folder, heading)) return report;
  return std::nullopt;
}

NvmlReport recall_nvml(const std::string& library, const Options& options,
                       const std::string& situation) {
  if (auto report = cached_nvml(library, situation)) return std::move(*report);
  const std::string answer = run_probe(library, options, {});
  NvmlReport report = parse_nvml_report(answer);
  if (options.keeps_nvml_answer)
    write_cache(cache_heading(library, situation) + checksum(answer) + "\n" + answer);
  return report;
}

}  // namespace nvshim::driver
