#include "runtime/decision.hpp"

#include "cdi-lib/apply.hpp"
#include "driver/prepare.hpp"
#include "ledger/ledger.hpp"
#include "planner/nvidia.hpp"
#include "survey/take_survey.hpp"

namespace nvshim::runtime {
namespace {

// The first survey shows whether this container needs the driver at all, and what the driver lacks.
// On a host that is ready, it is the only one.
planner::Survey survey_prepared_host(const planner::Ask& ask, const config::LoadedConfig& loaded) {
  using survey::Occasion;
  const auto survey_on = [&](Occasion occasion) {
    survey::SurveyResult result = survey::take_survey(ask, loaded, occasion);
    driver::save_records(result.changes.records);
    return result;
  };
  survey::SurveyResult found = survey_on(Occasion::before_loading);
  if (const auto to_load = found.changes.driver_to_load; to_load && loaded.config.load_kmods) {
    driver::load_driver(to_load->options, to_load->capabilities);
    found = survey_on(Occasion::before_nvml);
  }
  if (found.changes.nvml_need == driver::NvmlNeed::none) return std::move(found.survey);

  const driver::NvmlTurn turn;
  if (turn.is_anothers() && found.changes.nvml_need == driver::NvmlNeed::refresh) {
    // The other start is taking a second look at something that may still hang.
    const bool would_fail =
        found.survey.drift.fault ||
        std::ranges::any_of(found.survey.resolutions, [](const planner::Resolution& resolution) {
          return resolution.fault.has_value();
        });
    if (!would_fail) return std::move(found.survey);
    turn.wait(std::chrono::seconds{5});
    return survey_on(Occasion::before_nvml).survey;
  }
  // This is longer than the probe may take.
  turn.wait(std::chrono::seconds{60});
  return survey_on(Occasion::last).survey;
}

// Each warning gets a line, and the reasons share one.
void log_reasons(const Decision& decision, const std::string& container_id) {
  const auto& [survey, grant, plan] = decision;
  Strings reasons;
  if (!grant.requests.empty())
    reasons.push_back(fmt::format("granting {} in mode {}, because {}", describe(grant.requests),
                                  name_of(survey.mode), survey.mode_reason));
  for (const planner::Notes* notes : {&grant.notes, &plan.notes})
    for (const auto& [level, text, dropped] : *notes) {
      std::string line =
          dropped.empty() ? text : fmt::format("ignoring {}: {}", describe(dropped), text);
      if (level == log::Level::info)
        reasons.push_back(std::move(line));
      else
        log::write(level, line);
    }
  if (!reasons.empty())
    log::info(fmt::format("container {}: {}", printable(container_id), join(reasons, "; ")));
}

}  // namespace

Decision decide(const planner::Ask& ask, const config::LoadedConfig& loaded,
                const std::string& container_id, const std::function<ledger::Subject()>& subject) {
  Decision decision{survey_prepared_host(ask, loaded)};
  decision.grant = planner::make_grant(ask, decision.survey, loaded.config);
  decision.plan = planner::make_plan(ask, decision.survey, decision.grant, loaded.config);
  log_reasons(decision, container_id);
  if (const auto account =
          subject ? planner::account_of(ask, decision.survey, decision.grant) : std::nullopt)
    ledger::record(subject(), *account, loaded.config);
  if (decision.grant.refusal)
    throw Error{config::with_place_of_settings(decision.grant.refusal->what(), loaded)};
  return decision;
}

void apply_plan(const planner::Plan& plan, oci::Spec& spec) {
  if (plan.removes_prestart_hooks)
    spec.remove_hooks([&](const oci::Hook& hook) {
      return planner::is_legacy_hook(hook) && !contains(plan.edits.hooks, hook);
    });
  if (!plan.stale_mount_sources.empty())
    spec.remove_mounts(
        [&](const oci::Mount& mount) { return contains(plan.stale_mount_sources, mount.source); });
  if (const std::set stale(plan.stale_device_rules.begin(), plan.stale_device_rules.end());
      !stale.empty())
    spec.remove_device_rules([&](const oci::DeviceRule& rule) { return stale.contains(rule); });
  if (plan.drops_overridden_requests) spec.remove_overridden_env("NVIDIA_VISIBLE_DEVICES");
  cdi::apply(plan.edits, spec);
  spec.add_device_rules(plan.device_rules);
  for (const auto& [key, value] : plan.annotations) spec.set_annotation(key, value);
}

}  // namespace nvshim::runtime
