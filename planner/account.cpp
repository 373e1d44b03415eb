#include "planner/account.hpp"

#include "driver/nvml/selection.hpp"

namespace nvshim::planner {
namespace {

// A pod can write thousands of long ids, and an account is kept in memory under /run.
constexpr std::size_t most_items = 64;
constexpr std::size_t longest_id = 256;
constexpr std::size_t longest_reason = 4096;

bool is_for_gpu(const Request& request) {
  const auto name = cdi::parse_qualified_name(request.id);
  const std::string& device = name ? name->device : request.id;
  return (!name || is_nvidia_kind(name->kind)) && device != "none" && device != "void";
}

// Returns the rules that have dropped a request for a GPU.
Strings dropping_rules(const Notes& notes) {
  Strings rules;
  for (const Note& note : notes)
    if (std::ranges::any_of(note.dropped, is_for_gpu)) append_new(rules, note.text);
  return rules;
}

void add_given(Account& account, const Survey& survey, const Grant& grant) {
  for (const std::string& path : grant.node_paths)
    if (is_gpu_node(path)) append_new(account.gpus, survey.uuid_or_path(path));
  for (const driver::PlatformGpu& granted : grant.platform_gpus)
    append_new(account.gpus, granted.id);
  for (const Request& request : grant.requests) {
    const std::string& id = request.name.device;
    if (!is_nvidia_kind(request.name.kind) || !driver::is_mig_id(id)) continue;
    std::string uuid = id;
    for (const LiveDevice& granted : grant.devices)
      for (const driver::MigDevice& mig : granted.device.gpu.mig_devices)
        if (id == fmt::format("{}:{}", granted.device.gpu.index, mig.index)) uuid = mig.uuid;
    append_new(account.mig_devices, uuid);
  }
}

void judge(Account& account, const Survey& survey, const Grant& grant) {
  const Strings rules = dropping_rules(grant.notes);
  if (!grant.unallocated.empty()) {
    account.verdict = grant.is_held_to_allocation ? Verdict::dropped : Verdict::would_drop;
    account.dropped = grant.unallocated;
    account.reason = grant.warrant;
  } else if (survey.is_waiting_for_driver) {
    account.verdict = Verdict::dropped;
    account.reason = "no driver is loaded, and forward-without-driver is on";
  } else if (account.gpus.empty() && std::ranges::none_of(grant.requests, is_for_gpu)) {
    account.verdict = Verdict::dropped;
    account.reason = join(rules, "; ");
  } else if (account.reason.empty()) {
    account.reason = grant.warrant;
  }
  if (!survey.excluded.value.empty() && account.verdict != Verdict::dropped &&
      std::ranges::any_of(grant.requests, names_all_gpus, &Request::name))
    account.reason += "; `all` leaves out the GPUs in exclude-gpus";
}

Account within_limits(Account account) {
  const auto shorten = [](std::string& text, std::size_t most) {
    text.resize(std::min(text.size(), most));
  };
  account.asked.resize(std::min(account.asked.size(), most_items));
  for (Request& request : account.asked) shorten(request.id, longest_id);
  for (Strings* ids : {&account.dropped, &account.mig_devices}) {
    ids->resize(std::min(ids->size(), most_items));
    for (std::string& id : *ids) shorten(id, longest_id);
  }
  auto& [uid, container_name, pod_namespace, pod_name] = account.pod;
  for (std::string* name : {&uid, &container_name, &pod_namespace, &pod_name})
    shorten(*name, longest_id);
  shorten(account.reason, longest_reason);
  return account;
}

}  // namespace

std::optional<Account> account_of_injected(const Container& container) {
  // A privileged container has every node, and holds a GPU only if it was given the driver too.
  if (container.privileged && std::ranges::none_of(container.mounts, mounts_driver_library))
    return std::nullopt;
  Account account{.pod = pod_identity(container).value_or(PodIdentity{}),
                  .mode = std::string{engine_mode},
                  .reason = "the engine injected it"};
  for (const oci::Device& node : container.devices)
    if (is_gpu_node(node.path) && account.gpus.size() < most_items)
      append_new(account.gpus, node.major == driver::fixed_major
                                   ? fmt::format("/dev/nvidia{}", node.minor)
                                   : node.path);
  if (account.gpus.empty()) return std::nullopt;
  return within_limits(std::move(account));
}

std::optional<Account> account_of(const Ask& ask, const Survey& survey, const Grant& grant) {
  Account account{.mode = name_of(survey.mode)};
  if (is_injected(ask.container) && !grant.refusal) {
    account = account_of_injected(ask.container).value_or(account);
    for (std::string& gpu : account.gpus) gpu = survey.uuid_or_path(gpu);
    if (survey.drift.is_our_edit) account.reason = "an earlier start wrote it into config.json";
  }
  account.pod = ask.pod.value_or(PodIdentity{});
  account.asked = everything_asked(ask);
  add_given(account, survey, grant);
  if (account.gpus.empty() && !ask.fault && std::ranges::none_of(account.asked, is_for_gpu))
    return std::nullopt;

  if (grant.refusal) {
    account.verdict = Verdict::refused;
    account.gpus = account.mig_devices = {};
    account.reason = grant.refusal->what();
  } else {
    judge(account, survey, grant);
  }
  return within_limits(std::move(account));
}

}  // namespace nvshim::planner
