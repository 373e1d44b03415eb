#include "runtime/decision.hpp"

#include "driver/nvml/cache.hpp"
#include "driver/prepare.hpp"
#include "survey/survey.hpp"

namespace nvshim::runtime {
namespace {

// The first survey shows whether this container needs the driver at all, and what the driver lacks.
// On a host that is ready, it is the only one.
planner::Survey survey_prepared_host(const planner::Ask& ask, const config::LoadedConfig& loaded) {
  auto [first, chores] = survey::take_survey(ask, loaded, driver::NvmlUse::unless_it_creates_nodes);
  driver::write_nvml_cache(chores.nvml_cache_entry);
  if (chores.driver_to_load && loaded.config.load_kmods)
    driver::load_driver(chores.driver_to_load->options, chores.driver_to_load->capabilities);
  else if (!first.driver || !first.driver->node_that_nvml_lacks)
    return std::move(first);

  survey::Findings second = survey::take_survey(ask, loaded, driver::NvmlUse::always);
  driver::write_nvml_cache(second.chores.nvml_cache_entry);
  return std::move(second.survey);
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
                const std::string& container_id) {
  Decision decision{survey_prepared_host(ask, loaded)};
  decision.grant = planner::make_grant(ask, decision.survey, loaded.config);
  decision.plan = planner::make_plan(ask, decision.survey, decision.grant, loaded.config);
  log_reasons(decision, container_id);
  if (decision.grant.refusal) throw Error{*decision.grant.refusal};
  return decision;
}

}  // namespace nvshim::runtime
