#include "runtime/hook_facts.hpp"

#include <sys/xattr.h>

#include <array>

#include "planner/nvidia.hpp"

namespace nvshim::runtime {
namespace {

// Only those who may write the file can set these. Before Linux 6.6, a tmpfs has only the second
// kind. A change to the fields needs other names.
constexpr auto facts_attributes =
    std::to_array({"user.nvshim.hook-facts", "trusted.nvshim.hook-facts"});
// The fields are the digest and then the members of HookFacts, with a NUL between each two.
constexpr std::size_t fields_before_tmpfs = 5;

std::string digest_of(std::string_view text) {
  return std::to_string(std::hash<std::string_view>{}(text));
}

bool leaves_libcuda_unchosen(const std::vector<oci::Hook>& hooks) {
  const auto runs = [&](std::string_view name) {
    return std::ranges::any_of(hooks,
                               [&](const oci::Hook& hook) { return contains(hook.args, name); });
  };
  return runs("update-ldcache") && !runs("enable-cuda-compat") &&
         std::ranges::none_of(hooks, planner::is_legacy_hook);
}

}  // namespace

HookFacts hook_facts_of(const oci::Spec& spec) {
  HookFacts facts{spec.root_path(), spec.mount_label(), spec.root_is_read_only(),
                  leaves_libcuda_unchosen(spec.hooks())};
  for (const oci::Mount& mount : spec.mounts_of_type("tmpfs"))
    if (!mount.is_read_only()) facts.writable_tmpfs.push_back(mount.destination);
  return facts;
}

void leave_hook_facts(const std::string& path, std::string_view text, const HookFacts& facts) {
  Strings fields{digest_of(text), facts.root_path, facts.mount_label,
                 facts.root_is_read_only ? "1" : "0", facts.leaves_libcuda_unchosen ? "1" : "0"};
  append(fields, facts.writable_tmpfs);
  // A NUL in a pod's mount would otherwise pass for the start of another.
  if (std::ranges::any_of(fields, [](const std::string& field) { return contains(field, '\0'); }))
    return;
  const std::string value = join(fields, {"\0", 1});
  for (const char* name : facts_attributes)
    if (::setxattr(path.c_str(), name, value.data(), value.size(), 0) == 0) return;
}

std::optional<HookFacts> find_hook_facts(const std::string& path, std::string_view text) {
  std::array<char, 4096> value{};
  ssize_t size = -1;
  for (const char* name : facts_attributes)
    if (size < 0) size = ::getxattr(path.c_str(), name, value.data(), value.size());
  if (size < 0) return std::nullopt;
  const auto fields = split({value.data(), static_cast<std::size_t>(size)}, '\0');
  if (fields.size() < fields_before_tmpfs || fields[0] != digest_of(text)) return std::nullopt;
  return HookFacts{std::string{fields[1]}, std::string{fields[2]}, fields[3] == "1",
                   fields[4] == "1", Strings(fields.begin() + fields_before_tmpfs, fields.end())};
}

}  // namespace nvshim::runtime
