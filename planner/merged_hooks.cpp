#include "planner/merged_hooks.hpp"

#include "planner/nvidia.hpp"

namespace nvshim::planner {
namespace {

// With any other option, such as --debug or one of a newer toolkit's, a hook runs by itself.
constexpr auto options_of_steps = std::to_array<std::string_view>(
    {"--link", "--folder", "--ldconfig-path", "--host-driver-version", "--host-cuda-version",
     "--cuda-compat-container-root", "--mode", "--path"});
// The kernel allows a program at least twice this for its arguments and their pointers.
constexpr std::size_t max_merged_bytes = std::size_t{64} << 10;

// A job is a hook's name and its options, and is the same alone as within `steps`.
using Job = Strings;

Strings::const_iterator first_word_of_job(const oci::Hook& hook) {
  const std::ptrdiff_t words_before = base_name(hook.path) == "nvidia-ctk" ? 2 : 1;
  return hook.args.begin() + std::min(words_before, std::ssize(hook.args));
}

std::vector<Job> jobs_of(const oci::Hook& hook) {
  if (!is_nvidia_cdi_hook(hook)) return {};
  Job whole{first_word_of_job(hook), hook.args.end()};
  // Under a tight pids limit, an earlier `create` has had the same jobs run from outside.
  if (whole.size() > 1 && whole[1] == "--join")
    whole.erase(whole.begin() + 1);
  else if (hook.stage != "createContainer")
    return {};
  if (whole.size() < 2 || whole[0] != driver::steps_hook || whole[1] != "--") return {whole};
  std::vector<Job> jobs(1);
  for (auto word = whole.begin() + 2; word != whole.end(); ++word) {
    if (*word == driver::step_separator)
      jobs.emplace_back();
    else
      jobs.back().push_back(*word);
  }
  return jobs;
}

bool can_be_step(const oci::Hook& hook, const std::string& own_folder) {
  const auto job = first_word_of_job(hook);
  const auto is_usual = [](std::string_view word) {
    return !word.starts_with('-') || contains(options_of_steps, word.substr(0, word.find('=')));
  };
  return hook.stage == "createContainer" && is_nvidia_cdi_hook(hook) && !hook.timeout &&
         parent_path(hook.path) == own_folder && job != hook.args.end() &&
         contains(driver::hook_names, *job) && std::all_of(job, hook.args.end(), is_usual);
}

std::size_t bytes_of_arguments(const oci::Hook& hook) {
  std::size_t bytes = 0;
  for (const std::string& word : hook.args) bytes += word.size() + 1 + sizeof(char*);
  return bytes;
}

// The variable that asks for sockets is a note to the runtime, and means nothing to a hook.
bool runs_alike(const oci::Hook& a, const oci::Hook& b) {
  const auto environment_of = [](const oci::Hook& hook) {
    Strings variables = hook.env;
    std::erase(variables, driver::wants_sockets_variable);
    return variables;
  };
  return a.path == b.path && environment_of(a) == environment_of(b);
}

oci::Hook as_one_hook(std::vector<oci::Hook> run) {
  if (run.size() == 1) return std::move(run[0]);
  const bool is_ctk = base_name(run[0].path) == "nvidia-ctk";
  Strings variables;
  for (oci::Hook& hook : run) {
    if (is_ctk) hook.args.erase(hook.args.begin() + 1);
    if (hook.env.size() > variables.size()) variables = hook.env;
  }
  oci::Hook merged = driver::as_steps(run);
  if (is_ctk) merged.args.emplace(merged.args.begin() + 1, "hook");
  merged.env = std::move(variables);
  return merged;
}

}  // namespace

bool runtime_allows_steps(const config::Config& config) {
  return std::ranges::all_of(config.runtimes, [](const std::string& runtime) {
    return contains(Strings{"runc", "docker-runc", "crun"}, base_name(runtime));
  });
}

void merge_own_hooks(Plan& plan, const Container& container, const Survey& survey,
                     const config::Config& config) {
  if (plan.edits.hooks.empty()) return;
  // For each job that is taken care of, this has the container's hook, or null if the plan has it.
  std::map<std::pair<std::string, Job>, const oci::Hook*> done_by;
  for (const oci::Hook& hook : container.hooks)
    for (Job& job : jobs_of(hook)) done_by.try_emplace({hook.path, std::move(job)}, &hook);

  std::vector<oci::Hook> hooks;
  std::vector<oci::Hook> run;
  std::size_t bytes_in_run = 0;
  const auto end_run = [&] {
    if (!run.empty()) hooks.push_back(as_one_hook(std::exchange(run, {})));
    bytes_in_run = 0;
  };
  const bool may_merge = runtime_allows_steps(config);
  std::set<const oci::Hook*> kept{nullptr};
  for (oci::Hook& hook : plan.edits.hooks) {
    if (!can_be_step(hook, survey.programs.own_folder)) {
      end_run();
      hooks.push_back(std::move(hook));
      continue;
    }
    const auto [job, is_new] =
        done_by.try_emplace({hook.path, Job{first_word_of_job(hook), hook.args.cend()}}, nullptr);
    if (!is_new) {
      if (!kept.insert(job->second).second) continue;
      end_run();
      hooks.push_back(*job->second);
      continue;
    }
    const std::size_t bytes = bytes_of_arguments(hook);
    if (!may_merge || bytes_in_run + bytes > max_merged_bytes ||
        (!run.empty() && !runs_alike(run[0], hook)))
      end_run();
    bytes_in_run += bytes;
    run.push_back(std::move(hook));
  }
  end_run();
  plan.edits.hooks = std::move(hooks);
}

}  // namespace nvshim::planner
