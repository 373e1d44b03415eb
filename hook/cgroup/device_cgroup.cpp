#include "hook/cgroup/device_cgroup.hpp"

#include <fcntl.h>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/process.hpp"
#include "hook/cgroup/cgroups.hpp"
#include "hook/cgroup/device_filters.hpp"
#include "hook/cgroup/systemd_unit.hpp"

namespace nvshim::hook {
namespace {

using Rules = std::vector<oci::DeviceRule>;

bool is_wildcard(std::optional<std::int64_t> number) { return !number || *number < 0; }
bool is_for_every_type(const oci::DeviceRule& rule) {
  return rule.type.empty() || rule.type == "a";
}

bool names_one_device(const oci::DeviceRule& rule) {
  return !is_for_every_type(rule) && !is_wildcard(rule.major) && !is_wildcard(rule.minor);
}

bool matches(const oci::DeviceRule& rule, const oci::DeviceRule& device) {
  return (is_for_every_type(rule) || rule.type == device.type) &&
         (is_wildcard(rule.major) || rule.major == device.major) &&
         (is_wildcard(rule.minor) || rule.minor == device.minor);
}

bool may_deny(const oci::DeviceRule& denial, const oci::DeviceRule& wanted) {
  // runc and the v1 controller take such a rule to mean everything, whatever else it says.
  if (is_for_every_type(denial)) return true;
  return matches(denial, wanted) &&
         (denial.access.empty() || denial.access.find_first_of(wanted.access) != std::string::npos);
}

// Any change makes systemd enforce its list at once, and runc leaves the devices that have no
// /dev/char link off that list. So the spec's devices go along with ours.
Rules rules_for_systemd(const DeviceGrant& grant) {
  Rules rules = grant.wanted;
  for (const oci::DeviceRule& rule : grant.spec_rules)
    if (rule.allow && names_one_device(rule) && rules_allow(grant.spec_rules, rule))
      rules.push_back(rule);
  return rules;
}

void allow_on_v1(const std::vector<Cgroup>& cgroups, const DeviceGrant& grant) {
  add_to_systemd_unit(cgroups.front().path, rules_for_systemd(grant));
  // The parent comes first, since a cgroup cannot have what its parent lacks.
  for (const Cgroup& cgroup : cgroups) {
    const std::string name = "devices.allow of the cgroup " + cgroup.path;
    const Fd file{::openat(cgroup.folder.get(), "devices.allow", O_WRONLY | O_CLOEXEC)};
    if (!file) throw_errno("opening {}", printable(name));
    for (const oci::DeviceRule& rule : grant.wanted) {
      const std::string line = fmt::format("c {}:{} {}", *rule.major, *rule.minor, rule.access);
      if (::write(file.get(), line.data(), line.size()) >= 0) continue;
      if (errno == EPERM)
        throw Error{
            fmt::format("a parent of the cgroup {} denies {:?}", printable(cgroup.path), line),
            Remedy{"allow the device there, or start the container under another parent"}};
      throw_errno("writing {:?} to {}", line, printable(name));
    }
  }
}

void allow_on_v2(const std::vector<Cgroup>& cgroups, const DeviceGrant& grant) {
  std::vector<std::pair<const Cgroup*, FilterId>> filters;
  for (const Cgroup& cgroup : cgroups)
    for (const FilterId id : device_filters(cgroup)) filters.emplace_back(&cgroup, id);
  if (filters.empty()) return log::debug("the container has no device filter of its own");

  // systemd answers by swapping its own filter for one that has the devices. That one is not in
  // our list, so it stays systemd's to replace, and SELinux need not let us read it.
  add_to_systemd_unit(cgroups.front().path, rules_for_systemd(grant));
  for (const auto& [cgroup, id] : filters) extend_filter(*cgroup, id, grant.wanted);
}

}  // namespace

bool rules_allow(const Rules& rules, const oci::DeviceRule& wanted) {
  bool allowed = false;
  for (const oci::DeviceRule& rule : rules) {
    // One rule must give all of the access: a filter does not add "r" and "w" up to "rw".
    if (rule.allow && matches(rule, wanted) &&
        wanted.access.find_first_not_of(rule.access) == std::string::npos)
      allowed = true;
    if (!rule.allow && may_deny(rule, wanted)) allowed = false;
  }
  return allowed;
}

void allow_devices(const DeviceGrant& grant) {
  if (std::ranges::all_of(grant.wanted, [&](const oci::DeviceRule& rule) {
        return rules_allow(grant.spec_rules, rule);
      }))
    return log::debug("the spec already allows the devices");
  with_context("failed to add device rules", Remedy{use_the_runtime}, [&] {
    for (const oci::DeviceRule& rule : grant.wanted)
      if (!rule.allow || rule.type != "c" || !names_one_device(rule))
        throw Error{"a rule does not allow exactly one character device"};
    if (is_rootless()) return log::debug("rootless: there is no device cgroup to change");

    // A hybrid host controls devices through v1. But a v1 hierarchy can exist where the runtime
    // uses v2 alone, so what counts is where the container was given a cgroup.
    if (const auto v1 = open_own_cgroups(CgroupVersion::v1, grant.pid, grant.cgroups_path);
        !v1.empty())
      return allow_on_v1(v1, grant);
    allow_on_v2(open_own_cgroups(CgroupVersion::v2, grant.pid, grant.cgroups_path), grant);
  });
}

}  // namespace nvshim::hook
