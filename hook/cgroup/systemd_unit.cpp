#include "hook/cgroup/systemd_unit.hpp"

#include "common/child.hpp"
#include "common/error.hpp"
#include "common/files.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"
#include "hook/cgroup/cgroups.hpp"

namespace nvshim::hook {
namespace {

// This is long enough to wait out a reload on a busy node.
constexpr std::chrono::seconds systemd_deadline{20};

// As root, systemctl uses systemd's private socket and needs no bus. It gets no environment, which
// could point it elsewhere.
std::string systemctl(const Strings& arguments) {
  Strings folders = program_folders();
  folders.emplace_back("/run/current-system/sw/bin");  // NixOS keeps it here.
  const auto path = find_program("systemctl", folders);
  if (!path) throw Error{"systemctl was not found"};
  Outcome outcome =
      run_program({.path = *path, .arguments = arguments, .deadline = systemd_deadline});
  if (!outcome.failure.empty())
    throw Error{fmt::format("systemctl {} {}: {}", arguments.front(), outcome.failure,
                            printable(trim(outcome.errors)))};
  return std::move(outcome.output);
}

void warn_of_reload(const std::string& unit, const std::string& cause) {
  log::warning(fmt::format(
      "the container may lose its GPUs at the next `systemctl daemon-reload`: {}: {}; {}",
      printable(unit), cause, use_the_runtime));
}

}  // namespace

UnitDevices parse_unit(std::string_view properties) {
  UnitDevices unit;
  for (const std::string_view line : split(properties, '\n')) {
    const auto property = cut(line, "=");
    if (!property || property->second.empty()) continue;
    const auto [name, value] = *property;
    if (name == "ControlGroup") unit.cgroup = value;
    if (name == "DevicePolicy" && value != "auto") unit.has_list = true;
    if (name == "BPFProgram" && value.starts_with("device:")) unit.has_pinned_filter = true;
    if (name == "DeviceAllow") {
      unit.has_list = true;
      if (const auto entry = cut(value, " "))
        unit.access_by_path[std::string{entry->first}] += entry->second;
    }
  }
  return unit;
}

Strings device_assignments(const UnitDevices& unit, const std::vector<oci::DeviceRule>& rules) {
  std::map<std::string, std::string> access_by_path;
  for (const oci::DeviceRule& rule : rules)
    access_by_path[fmt::format("/dev/{}/{}:{}", rule.type == "b" ? "block" : "char",
                               rule.major.value(), rule.minor.value())] += rule.access;
  Strings assignments;
  for (auto& [path, access] : access_by_path) {
    // A new entry for a path takes the place of the old one.
    if (const auto old = unit.access_by_path.find(path); old != unit.access_by_path.end())
      access += old->second;
    std::string letters;
    for (const char letter : {'r', 'w', 'm'})
      if (contains(access, letter)) letters += letter;
    // systemd would take an entry without letters to allow everything.
    if (!letters.empty()) assignments.push_back(fmt::format("DeviceAllow={} {}", path, letters));
  }
  return assignments;
}

void add_to_systemd_unit(const std::string& cgroup, const std::vector<oci::DeviceRule>& rules) {
  const std::string name = base_name(cgroup);
  if (!name.ends_with(".scope") && !name.ends_with(".slice")) return;
  if (!exists("/run/systemd/system")) return;
  try {
    const UnitDevices unit = parse_unit(systemctl(
        {"show", "--property=ControlGroup,DevicePolicy,DeviceAllow,BPFProgram", "--", name}));
    // A unit of the same name elsewhere is somebody else's.
    if (unit.cgroup != cgroup)
      return log::debug(fmt::format("systemd does not manage the cgroup {}", printable(cgroup)));
    if (unit.has_pinned_filter)
      warn_of_reload(name, "systemd restores its device filter from BPFProgram=");
    const Strings assignments = device_assignments(unit, rules);
    if (!unit.has_list || assignments.empty()) return;
    Strings arguments{"set-property", "--runtime", "--", name};
    append(arguments, assignments);
    systemctl(arguments);
  } catch (const Error& error) {
    warn_of_reload(name, error.cause());
  }
}

}  // namespace nvshim::hook
