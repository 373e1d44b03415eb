#include "ctk/explain.hpp"

#include "common/files.hpp"
#include "common/limits.hpp"
#include "common/paths.hpp"
#include "config/low_level_runtime.hpp"
#include "driver/edits.hpp"
#include "driver/prepare.hpp"
#include "engines/diff.hpp"
#include "planner/apply_plan.hpp"
#include "planner/plan.hpp"

namespace nvshim::ctk {

using namespace engines;
namespace {

Json requests_of(const planner::Requests& requests) {
  Json list = Json::array();
  for (const planner::Request& request : requests)
    list.push_back({{"id", request.id}, {"source", request.origin}});
  return list;
}

Json reasons_of(const planner::Plan& plan, const Strings& config_warnings) {
  Json report{{"mode", plan.mode},
              {"modeReason", plan.mode_reason},
              {"requests", requests_of(plan.requests)},
              {"ignored", Json::array()},
              {"reasons", Json::array()},
              {"warnings", config_warnings}};
  for (const auto& [id, origin, rule] : plan.notes.ignored)
    report["ignored"].push_back({{"id", id}, {"source", origin}, {"rule", rule}});
  for (const planner::Note& note : plan.notes.all)
    if (!note.is_in_plan)
      report[note.level == log::Level::info ? "reasons" : "warnings"].push_back(note.text);
  return report;
}

// What the spec has gained, and what the prestart hook will add to that.
Json additions(const planner::Container& before, const planner::Container& after,
               const planner::Plan& plan) {
  Json added{{"nodes", Json::array()},
             {"mounts", Json::array()},
             {"hooks", Json::array()},
             {"env", Json::array()},
             {"hostNodes", Json::array()}};
  const auto add_node = [&](const auto& node) {
    added["nodes"].push_back({{"path", node.path}, {"major", node.major}, {"minor", node.minor}});
  };
  for (const oci::Device& node : after.devices)
    if (!contains(before.devices, node)) add_node(node);
  for (const oci::Mount& mount : after.mounts)
    if (!contains(before.mounts, mount))
      added["mounts"].push_back({{"source", mount.source}, {"destination", mount.destination}});
  for (const oci::Hook& hook : after.hooks)
    if (!contains(before.hooks, hook))
      added["hooks"].push_back({{"stage", hook.stage}, {"path", hook.path}, {"args", hook.args}});
  for (const auto& [name, value] : after.env)
    if (!before.env.contains(name) || before.variable(name) != value)
      added["env"].push_back(fmt::format("{}={}", name, value));
  for (const driver::Node& node : plan.host_nodes)
    if (!driver::is_in_place(node)) added["hostNodes"].push_back(node.device.path_on_host());
  if (!plan.hook_work) return added;
  for (const driver::Node& node : plan.hook_work->nodes) add_node(node.device);
  for (const planner::HostFile& file : plan.hook_work->files)
    added["mounts"].push_back({{"source", file.host_path}, {"destination", file.path}});
  return added;
}

std::string text_of(const Json& value) { return printable(value.get<std::string>()); }

// By folder, since a driver has some fifty files.
Strings mount_lines(const Json& mounts) {
  std::map<std::string, Strings> by_folder;
  for (const Json& mount : mounts) {
    const std::string path = mount["destination"];
    by_folder[parent_path(path)].push_back(printable(base_name(path)));
  }
  Strings lines;
  for (const auto& [folder, names] : by_folder)
    lines.push_back(printable(join_path(folder, "")) + " " + summarize(names, 2));
  return lines;
}

std::string render(const Json& report) {
  std::string text;
  const auto section = [&](std::string_view label, const Strings& lines) {
    for (const std::string& line : lines)
      text += fmt::format("{:<10}{}\n", std::exchange(label, ""), line);
  };
  const auto each = [](const Json& items, auto describe) {
    Strings lines;
    for (const Json& item : items) lines.push_back(describe(item));
    return lines;
  };
  const auto request = [](const Json& item) {
    return text_of(item["id"]) + " from " + item["source"].get<std::string>();
  };

  section("Mode", {report["mode"].get<std::string>() + ", because " +
                   report["modeReason"].get<std::string>()});
  section("Requests", report["requests"].empty() ? Strings{"none to grant"}
                                                 : each(report["requests"], request));
  section("Ignored", each(report["ignored"], [&](const Json& item) {
            return request(item) + ": " + item["rule"].get<std::string>();
          }));
  section("Reasons", report["reasons"]);
  section("Warnings", report["warnings"]);
  if (!report["error"].is_null()) {
    section("Refused", {report["error"]});
    return text;
  }

  const Json& added = report["added"];
  section("Nodes", each(added["nodes"], [](const Json& node) {
            return fmt::format("{} {}:{}", text_of(node["path"]), node["major"].dump(),
                               node["minor"].dump());
          }));
  section("Mounts", mount_lines(added["mounts"]));
  section("Hooks", each(added["hooks"], [](const Json& hook) {
            Strings jobs = hook["args"];
            std::erase_if(
                jobs, [](const std::string& word) { return !contains(driver::hook_names, word); });
            const bool has_steps = hook["args"].size() > 1 && hook["args"][1] == driver::steps_hook;
            return fmt::format("{}: {} {}{}", text_of(hook["stage"]), text_of(hook["path"]),
                               has_steps ? "steps: " : "", join(jobs));
          }));
  section("Variables", each(added["env"], text_of));
  section("On host", each(added["hostNodes"], [](const Json& path) {
            return text_of(path) + " must be created first";
          }));
  if (report["changesSpec"] == false) section("Result", {"config.json is left as it is"});
  return text;
}

}  // namespace

Explanation explain(const std::string& spec_text, const std::string& origin,
                    const config::LoadedConfig& loaded) {
  oci::Spec spec{spec_text, origin};
  const planner::Container before = planner::container_of(spec);
  const auto laid_out = [&] {
    return dump_json(parse_json(spec.dump(), RepeatedKeys::last_wins), JsonLayout::indented) + "\n";
  };
  const std::string old_text = laid_out();

  Explanation explanation;
  Json& report = explanation.json;
  try {
    const planner::Plan plan = planner::make_plan(before, loaded);
    planner::apply_plan(plan, spec);
    report = reasons_of(plan, loaded.warnings);
    report["added"] = additions(before, planner::container_of(spec), plan);
    for (const oci::Hook& hook : before.hooks)
      if (!contains(spec.hooks(), hook))
        report["reasons"].push_back(
            fmt::format("the {} hook {} is removed, so that GPUs are given once", hook.stage,
                        printable(hook.path)));
    report["error"] = nullptr;
    explanation.diff = unified_diff(origin, old_text, laid_out());
  } catch (const planner::Refusal& refusal) {
    report = reasons_of(refusal.so_far, loaded.warnings);
    report["added"] = additions(before, before, {});
    report["error"] = refusal.what();
    explanation.refused = true;
  }
  try {
    config::find_low_level_runtime(loaded);
  } catch (const Error& error) {
    report["warnings"].push_back(error.what());
  }
  report["changesSpec"] = spec.modified();
  explanation.text = render(report);
  return explanation;
}

Explanation explain_bundle(const std::string& bundle, const config::LoadedConfig& loaded) {
  const std::string path = join_path(bundle, "config.json");
  return explain(read_file(path, max_document_size), path, loaded);
}

}  // namespace nvshim::ctk
