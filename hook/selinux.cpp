#include "hook/selinux.hpp"

#include <fcntl.h>
#include <sys/xattr.h>

#include <array>
#include <charconv>

#include "common/error.hpp"
#include "common/files.hpp"
#include "common/paths.hpp"

namespace nvshim::hook::selinux {
namespace {

// The files here and their formats are those of the kernel's security/selinux/selinuxfs.c.
constexpr const char* selinuxfs = "/sys/fs/selinux";
constexpr std::size_t longest_answer = 4096;

std::optional<unsigned> number_in(const std::string& name) {
  const auto text =
      result_of([&] { return read_file(join_path(selinuxfs, name), longest_answer); });
  return parse_integer<unsigned>(trim(text.value));
}

std::uint32_t hexadecimal(std::string_view digits) {
  std::uint32_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value, 16);
  return value;
}

// The answer comes on the descriptor that the question was written to.
Strings ask_for_access(const std::string& question) {
  const Fd file{::open(join_path(selinuxfs, "access").c_str(), O_RDWR | O_CLOEXEC)};
  if (!file || ::write(file.get(), question.data(), question.size()) < 0) return {};
  return split_list(
      result_of([&] { return read_all(file.get(), longest_answer, selinuxfs); }).value, ' ');
}

}  // namespace

State state() {
  const auto enforces = number_in("enforce");
  if (!enforces) return State::absent;
  return *enforces != 0 ? State::enforcing : State::permissive;
}

std::string label_of(const Fd& file) {
  // The last byte stays 0, since not every file system ends a label with one.
  std::array<char, longest_answer> label{};
  ::getxattr(path_of(file).c_str(), "security.selinux", label.data(), label.size() - 1);
  return label.data();
}

std::optional<bool> denies(const std::string& process_label, const Fd& file, Use use) {
  const std::string kind = use == Use::device ? "class/chr_file" : "class/file";
  const auto kind_number = number_in(kind + "/index");
  if (!kind_number) return std::nullopt;
  const Strings answer =
      ask_for_access(fmt::format("{} {} {}", process_label, label_of(file), *kind_number));
  // Of its six words, the first is what is allowed, and the last marks a permissive domain.
  if (answer.size() != 6) return std::nullopt;
  if ((hexadecimal(answer.back()) & 1U) != 0) return false;

  const Strings needed = use == Use::device ? Strings{"open", "read", "write", "ioctl"}
                                            : Strings{"open", "read", "execute"};
  return std::ranges::any_of(needed, [&](const std::string& permission) {
    const auto number = number_in(fmt::format("{}/perms/{}", kind, permission));
    return number && (hexadecimal(answer.front()) >> (*number - 1) & 1U) == 0;
  });
}

// Both settings are container-selinux's. The narrower one covers only the type that Fedora's policy
// gives to NVIDIA's nodes, and older releases lack it.
ShellLine command_to_allow(const Fd& node) {
  const std::string narrower = "container_use_xserver_devices";
  const bool is_enough = cut(label_of(node), ":xserver_misc_device_t:") &&
                         exists(fmt::format("{}/booleans/{}", selinuxfs, narrower));
  return ShellLine{{"setsebool", "-P", is_enough ? narrower : "container_use_devices", "on"}};
}

}  // namespace nvshim::hook::selinux
