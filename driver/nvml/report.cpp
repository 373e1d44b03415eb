#include "driver/nvml/report.hpp"

#include <grp.h>

#include <array>
#include <nlohmann/json.hpp>

#include "common/child.hpp"
#include "common/files.hpp"
#include "common/json.hpp"
#include "common/log.hpp"
#include "common/process.hpp"

namespace nvshim::driver {
namespace {

constexpr const char* probe_name = "nvshim-nvml-probe";
// Opening a cold GPU takes seconds, and there may be sixteen. The probe gives up on a single GPU
// sooner, so that the others can still be used.
constexpr std::chrono::seconds probe_deadline{45};

// The index is nvmlBrandType_t in nvml.h of go-nvml v0.13.3-1. Up to 14, the text is spelled as in
// libnvidia-container's src/driver.c or in the CUDA images' NVIDIA_REQUIRE_CUDA.
constexpr auto brands = std::to_array<std::string_view>(
    {"Unknown", "Quadro", "Tesla", "NVS", "GRID", "GeForce", "TITAN", "VApps", "VPC", "VCS", "VWS",
     "CloudGaming", "QuadroRTX", "NvidiaRTX", "Nvidia", "GeForceRTX", "TitanRTX"});

Gpu parse_gpu(const Json& from) {
  Gpu gpu{.index = from.at("index"), .fault = from.value("error", "")};
  gpu.uuid = from.value("uuid", "");
  if (!gpu.fault.empty()) return gpu;
  const std::size_t brand = from.at("brand");
  gpu.minor = from.at("minor");
  gpu.bus_id = from.value("bus", "");
  gpu.model = from.at("model");
  gpu.brand = brands.at(brand < brands.size() ? brand : 0);
  gpu.architecture = from.at("architecture");
  gpu.mig_capable = from.at("migCapable");
  gpu.mig_enabled = from.at("migEnabled");
  gpu.mig_fault = from.value("migError", "");
  for (const Json& mig : from.at("mig"))
    gpu.mig_devices.push_back({mig.at("index"), mig.at("uuid"), {mig.at("gi"), mig.at("ci")}});
  return gpu;
}

// A static program has no NSS, so a name is looked up in /etc/passwd or /etc/group itself.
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

}  // namespace

std::string run_nvml_probe(const std::string& library, const Options& options,
                           const Strings& arguments) {
  const auto probe = find_helper(probe_name);
  if (!probe)
    throw Error{fmt::format("initialization error: {} is missing", probe_name),
                Remedy{"install it beside " + printable(own_path())}};
  log::debug("running the probe on " + printable(library));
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

NvmlReport parse_nvml_report(std::string_view json) {
  try {
    const Json from = parse_json(json, RepeatedKeys::refuse);
    NvmlReport report{.cuda_version = from.at("cuda"),
                      .driver_version = from.value("driver", ""),
                      .json = std::string{json}};
    for (const Json& gpu : from.at("gpus")) report.gpus.push_back(parse_gpu(gpu));
    return report;
  } catch (const std::exception& error) {
    throw Error{
        fmt::format("initialization error: the NVML probe's answer cannot be read: {:.200}",
                    error.what()),
        Remedy{fmt::format("install {} from the same release as this program", probe_name)}};
  }
}

bool Gpu::allows_forward_compatibility() const {
  return !lowercase(brand).starts_with("geforce") && !lowercase(brand).starts_with("titan");
}

}  // namespace nvshim::driver
