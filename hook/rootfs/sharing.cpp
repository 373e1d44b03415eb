#include "hook/rootfs/sharing.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/file.h>
#include <sys/xattr.h>

#include "common/error.hpp"

namespace nvshim::hook {
namespace {

// A running container can hold the lock too, so nobody waits for long.
constexpr std::chrono::seconds longest_wait{5};

struct Process {
  pid_t parent = 0;
  std::string name;  // This is its id and its start time, which no later process has.
};

// Until a container changes its root, its /proc is the host's. The fields are those of proc(5).
std::optional<Process> living_process(std::string_view id) {
  const std::string text =
      result_of([&] { return read_file(fmt::format("/proc/{}/stat", id), mebibyte); }).value;
  const Strings fields = split_list(text.substr(text.rfind(')') + 1), ' ');
  if (fields.size() < 20 || fields[0] == "Z") return std::nullopt;
  return Process{parse_integer<pid_t>(fields[1]).value_or(0),
                 fmt::format("{}.{}", text.substr(0, text.find(' ')), fields[19])};
}

// The container's first process is our eldest ancestor in its mount namespace. If that is the
// host's first process, we were not started by a container.
std::optional<Process> eldest_ancestor_in_namespace() {
  const struct stat own_namespace = stat_of("/proc/self/ns/mnt");
  std::optional<Process> eldest = living_process("self");
  if (eldest) eldest = living_process(std::to_string(eldest->parent));
  while (eldest &&
         is_same_file(stat_of(fmt::format("/proc/{}/ns/mnt", eldest->parent)), own_namespace))
    eldest = living_process(std::to_string(eldest->parent));
  return eldest && eldest->parent != 0 ? eldest : std::nullopt;
}

// Each user of the folder has an extended attribute, such as user.nvshim.4242.1234567. Before Linux
// 6.6, a tmpfs has only the `trusted` kind.
void note_user(const Fd& folder, const Process& container) {
  for (const char* kind : {"user", "trusted"})
    if (::fsetxattr(folder.get(), fmt::format("{}.nvshim.{}", kind, container.name).c_str(), "", 0,
                    0) == 0)
      return;
}

// Removes the notes of containers that have ended.
bool has_other_users(const Fd& folder, const std::string& own_name) {
  std::string attributes(XATTR_LIST_MAX, '\0');
  attributes.resize(static_cast<std::size_t>(
      std::max<ssize_t>(0, ::flistxattr(folder.get(), attributes.data(), attributes.size()))));
  bool found = false;
  for (const std::string& attribute : split_list(attributes, '\0')) {
    const Strings parts = split_list(attribute, '.');
    if (parts.size() != 4 || parts[1] != "nvshim" || !parse_integer<pid_t>(parts[2])) continue;
    const auto user = living_process(parts[2]);
    if (user && user->name == parts[2] + "." + parts[3])
      found = found || user->name != own_name;
    else
      ::fremovexattr(folder.get(), attribute.c_str());
  }
  return found;
}

}  // namespace

RootfsTurn::RootfsTurn(const ConfinedRoot& root, pid_t container)
    : folder_{::openat(root.find("/").get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)} {
  const bool is_held_by_another =
      !lock_file(folder_, LOCK_EX, longest_wait) && errno == EWOULDBLOCK;
  const auto own =
      container != 0 ? living_process(std::to_string(container)) : eldest_ancestor_in_namespace();
  if (own) note_user(folder_, *own);
  is_shared_ = has_other_users(folder_, own ? own->name : "") || is_held_by_another;
}

}  // namespace nvshim::hook
