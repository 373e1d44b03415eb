#include "hook/cgroup/device_filters.hpp"

#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>
#include <cstring>

#include "common/error.hpp"
#include "common/log.hpp"

namespace nvshim::hook {
namespace {

constexpr std::uint32_t max_filters = 64;  // The kernel allows no more on one cgroup.
constexpr std::string_view program_name = "nvshim_devices";

// A check allows one device. For any other it falls through, with the request still in register 1.
using Check = std::array<bpf_insn, 9>;

constexpr bpf_insn load_field(std::int16_t offset) {
  return {BPF_LDX | BPF_MEM | BPF_W, BPF_REG_2, BPF_REG_1, offset, 0};
}

constexpr bpf_insn skip_unless(std::int64_t value, std::int16_t count) {
  return {BPF_JMP | BPF_JNE, BPF_REG_2, 0, count, static_cast<std::int32_t>(value)};
}

Check check_for(const oci::DeviceRule& rule) {
  const std::int32_t access = (contains(rule.access, 'r') ? BPF_DEVCG_ACC_READ : 0) |
                              (contains(rule.access, 'w') ? BPF_DEVCG_ACC_WRITE : 0) |
                              (contains(rule.access, 'm') ? BPF_DEVCG_ACC_MKNOD : 0);
  return {{
      // The access is in the upper half and the type in the lower. With the allowed access masked
      // off, only the type may be left.
      load_field(offsetof(bpf_cgroup_dev_ctx, access_type)),
      {BPF_ALU | BPF_AND, BPF_REG_2, 0, 0, ~(access << 16)},
      skip_unless(BPF_DEVCG_DEV_CHAR, 6),
      load_field(offsetof(bpf_cgroup_dev_ctx, major)),
      skip_unless(rule.major.value(), 4),
      load_field(offsetof(bpf_cgroup_dev_ctx, minor)),
      skip_unless(rule.minor.value(), 2),
      {BPF_ALU64 | BPF_MOV, BPF_REG_0, 0, 0, 1},
      {BPF_JMP | BPF_EXIT, 0, 0, 0, 0},
  }};
}

// Only the run of checks at the start counts, since further down a denial may come first.
bool begins_with_check(const DeviceProgram& program, const Check& check) {
  const auto same_but_for_value = [](const bpf_insn& a, const bpf_insn& b) {
    return a.code == b.code && a.off == b.off && (BPF_CLASS(a.code) != BPF_ALU64 || a.imm == b.imm);
  };
  for (std::size_t at = 0; at + check.size() <= program.size(); at += check.size()) {
    if (std::memcmp(&program[at], check.data(), sizeof check) == 0) return true;
    if (!std::equal(check.begin(), check.end(), &program[at], same_but_for_value)) break;
  }
  return false;
}

// The kernel either withholds a blinded program or shows it using a register of its own.
bool is_blinded(const DeviceProgram& program) {
  return program.empty() || program.front().code == 0 ||
         std::ranges::any_of(program, [](const bpf_insn& instruction) {
           return instruction.dst_reg > BPF_REG_10 || instruction.src_reg > BPF_REG_10;
         });
}

// Loading turns these references into addresses and ids, and there is no way back.
bool refers_outside(const bpf_insn& instruction) {
  return instruction.code == (BPF_JMP | BPF_CALL) ||
         (instruction.code == (BPF_LD | BPF_DW) && instruction.src_reg != 0);
}

// The kernel refuses stray bytes, and braces would clear only the union's first member.
bpf_attr blank_request() {
  bpf_attr request{};
  std::memset(&request, 0, sizeof request);
  return request;
}

int bpf(bpf_cmd command, bpf_attr& request) {
  return static_cast<int>(::syscall(SYS_bpf, command, &request, sizeof request));
}

std::uint64_t address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }
std::uint32_t descriptor(const Fd& fd) { return static_cast<std::uint32_t>(fd.get()); }

struct AttachedFilters {
  std::vector<FilterId> ids;
  std::uint32_t flags = 0;
};

AttachedFilters query(const Cgroup& cgroup) {
  std::vector<FilterId> ids(max_filters);
  bpf_attr request = blank_request();
  request.query.target_fd = descriptor(cgroup.folder);
  request.query.attach_type = BPF_CGROUP_DEVICE;
  request.query.prog_ids = address(ids.data());
  request.query.prog_cnt = max_filters;
  if (bpf(BPF_PROG_QUERY, request) < 0) {
    // A kernel that does not know the question has no filters either.
    if (errno == ENOSYS || errno == EINVAL) return {};
    throw_errno("listing the device filters of the cgroup {}", printable(cgroup.path));
  }
  ids.resize(request.query.prog_cnt);
  return {std::move(ids), request.query.attach_flags};
}

Fd open_program(FilterId id) {
  bpf_attr request = blank_request();
  request.prog_id = id;
  Fd program{bpf(BPF_PROG_GET_FD_BY_ID, request)};
  if (!program) throw_errno("opening it");
  return program;
}

// Fills `code` as far as it reaches, and returns the program's length.
std::size_t copy_code(const Fd& program, DeviceProgram& code) {
  bpf_prog_info info{};
  info.xlated_prog_len = static_cast<std::uint32_t>(code.size() * sizeof(bpf_insn));
  info.xlated_prog_insns = address(code.data());
  bpf_attr request = blank_request();
  request.info.bpf_fd = descriptor(program);
  request.info.info_len = sizeof info;
  request.info.info = address(&info);
  if (bpf(BPF_OBJ_GET_INFO_BY_FD, request) < 0) throw_errno("reading it");
  return info.xlated_prog_len / sizeof(bpf_insn);
}

Fd load_program(const DeviceProgram& code) {
  bpf_attr request = blank_request();
  request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  request.insns = address(code.data());
  request.insn_cnt = static_cast<std::uint32_t>(code.size());
  request.license = address("Apache-2.0");
  program_name.copy(request.prog_name, sizeof request.prog_name - 1);
  Fd program{bpf(BPF_PROG_LOAD, request)};
  if (!program && errno == EPERM) {
    // Before Linux 5.11, all of root's programs together count against this limit.
    const rlimit unlimited{RLIM_INFINITY, RLIM_INFINITY};
    ::setrlimit(RLIMIT_MEMLOCK, &unlimited);
    program = Fd{bpf(BPF_PROG_LOAD, request)};
  }
  if (!program) throw_errno("loading the extended copy");
  return program;
}

// On failure it returns false and leaves errno set.
bool attach_or_detach(bpf_cmd command, const Cgroup& cgroup, const Fd& program,
                      std::uint32_t flags = 0, const Fd& replaced = {}) {
  bpf_attr request = blank_request();
  request.target_fd = descriptor(cgroup.folder);
  request.attach_bpf_fd = descriptor(program);
  request.attach_type = BPF_CGROUP_DEVICE;
  request.attach_flags = flags;
  if (replaced) request.replace_bpf_fd = descriptor(replaced);
  return bpf(command, request) == 0;
}

void replace(const Cgroup& cgroup, std::uint32_t flags, const Fd& old, const Fd& extended) {
  const bool allows_many = (flags & BPF_F_ALLOW_MULTI) != 0;
  if (allows_many) {
    if (attach_or_detach(BPF_PROG_ATTACH, cgroup, extended, flags | BPF_F_REPLACE, old)) return;
    if (errno != EINVAL) throw_errno("replacing it");
  }
  // Where there is room for one filter, attaching replaces it. Before Linux 5.6 the two stand side
  // by side for a moment, and together allow what the old one did.
  if (!attach_or_detach(BPF_PROG_ATTACH, cgroup, extended, flags))
    throw_errno("attaching the extended copy");
  if (allows_many && !attach_or_detach(BPF_PROG_DETACH, cgroup, old)) throw_errno("detaching it");
}

}  // namespace

std::optional<DeviceProgram> extend_program(const DeviceProgram& program,
                                            const std::vector<oci::DeviceRule>& wanted) {
  if (is_blinded(program))
    throw Error{"the kernel hides its code, as it does when net.core.bpf_jit_harden is 2"};
  if (std::ranges::any_of(program, refers_outside))
    throw Error{"it uses maps or calls, so it cannot be copied"};

  DeviceProgram extended;
  for (const oci::DeviceRule& rule : wanted) {
    const Check check = check_for(rule);
    if (!begins_with_check(program, check)) std::ranges::copy(check, std::back_inserter(extended));
  }
  if (extended.empty()) return std::nullopt;
  // Jumps are relative, so the old code works wherever it stands.
  append(extended, program);
  return extended;
}

std::vector<FilterId> device_filters(const Cgroup& cgroup) { return query(cgroup).ids; }

void extend_filter(const Cgroup& cgroup, FilterId id, const std::vector<oci::DeviceRule>& wanted) {
  const AttachedFilters attached = query(cgroup);
  if (!contains(attached.ids, id)) return;
  const std::string name =
      fmt::format("the device filter {} of the cgroup {}", id, printable(cgroup.path));
  try {
    const Fd old = open_program(id);
    DeviceProgram code;
    code.resize(copy_code(old, code));
    copy_code(old, code);
    const auto extended = extend_program(code, wanted);
    if (!extended) return;
    replace(cgroup, attached.flags, old, load_program(*extended));
    log::debug("extended " + name);
  } catch (Error& error) {
    // A reload of systemd may have taken it away meanwhile.
    if (error.error_number() == ENOENT && !contains(device_filters(cgroup), id)) return;
    error.add_context("cannot extend {}", name);
    throw;
  }
}

}  // namespace nvshim::hook
