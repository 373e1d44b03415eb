#include "common/files.hpp"
#include "common/limits.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "config/keys.hpp"
#include "ctk/commands.hpp"
#include "ctk/explain.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::ctk {
namespace {

using commands::Arguments;
using commands::UsageError;

int run(const Arguments& args) {
  if (!args.has("bundle") && !args.has("env"))
    throw UsageError{"there is no container to explain",
                     Remedy{"give --bundle DIR, or --env NVIDIA_VISIBLE_DEVICES=0"}};
  for (const std::string& assignment : args.values("env"))
    if (!contains(assignment, '='))
      throw UsageError{"--env " + printable(assignment) + " has no value",
                       Remedy{"write NAME=VALUE"}};

  const std::string path = join_path(args.value("bundle"), "config.json");
  oci::Spec spec{args.has("bundle") ? read_file(path, max_document_size) : "{}", path};
  spec.set_env(args.values("env"));
  config::LoadedConfig loaded = config::load_config(config_path(args));
  if (args.has("mode"))
    config::assign(loaded.config, *config::find_config_key("nvidia-container-runtime.mode"),
                   args.value("mode"));

  Explanation explanation = explain(spec.dump(), path, loaded);
  if (args.on("json")) {
    if (args.on("diff")) explanation.json["diff"] = explanation.diff;
    commands::print(dump_json(explanation.json, JsonLayout::indented) + "\n");
  } else if (args.on("diff") && explanation.refused) {
    log::error(explanation.json["error"].get<std::string>());
  } else {
    commands::print(args.on("diff") ? explanation.diff : explanation.text);
  }
  return explanation.refused ? 1 : 0;
}

}  // namespace

commands::Command explain_command() {
  return {.names = "explain",
          .summary = "Show what the runtime would give a container, and why",
          .example = "nvidia-ctk explain --env NVIDIA_VISIBLE_DEVICES=0",
          .options = {{"bundle,b", "FOLDER", "The container's bundle"},
                      {"env,e", "NAME=VALUE", "A variable of the container; may be repeated"},
                      {"mode", "MODE",
                       "In place of the config's, as the .cdi and .legacy programs have it"},
                      {"diff", "", "Show the change to config.json, laid out as `jq .` does"},
                      {"json", "", "Print JSON"}},
          .run = run};
}

}  // namespace nvshim::ctk
