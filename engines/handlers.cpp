#include "engines/handlers.hpp"

#include <nlohmann/json.hpp>

#include "common/child.hpp"
#include "common/error.hpp"
#include "common/process.hpp"
#include "engines/toml_text.hpp"

namespace nvshim::engines {

void merge_into(Json& earlier, const Json& later) {
  if (!earlier.is_object() || !later.is_object()) {
    earlier = later;
    return;
  }
  for (const auto& [name, member] : later.get_ref<const Json::object_t&>())
    merge_into(earlier[name], member);
}

void check_letter_case(const Json& document, const std::string& path, const Strings& keys) {
  if (!document.is_object()) return;
  for (const std::string_view key : keys) {
    const auto [first, rest] = cut(key, ".").value_or(std::pair{key, ""});
    for (const auto& [name, member] : document.get_ref<const Json::object_t&>()) {
      if (first == "*" || name == first) {
        if (!rest.empty()) check_letter_case(member, path, {std::string{rest}});
      } else if (equals_ignoring_case(name, first)) {
        throw Error{
            fmt::format("{}: the key {} is in the wrong letter case", printable(path), name),
            Remedy{fmt::format("write it as {}", first)}};
      }
    }
  }
}

Json handler_to_copy(const Json& handlers, const std::string& default_name) {
  for (const std::string& name : {default_name, std::string{"runc"}, std::string{"crun"}})
    if (Json handler = value_at(handlers, {name});
        handler.is_object() && !name.starts_with("nvidia"))
      return handler;
  return Json::object();
}

Contents starting_text(const Registration& registration, const std::string& anchor,
                       const std::string& path) {
  return registration.replaces_earlier ? without_our_changes(anchor, path) : read_engine_file(path);
}

bool is_superseded(const Registration& registration, const std::string& anchor,
                   const FileEdit& drop_in) {
  return registration.replaces_earlier && drop_in.before && !is_on_record(anchor, drop_in.path) &&
         std::ranges::any_of(registration.handlers, [&](const Handler& handler) {
           return cut(*drop_in.before, handler.program).has_value();
         });
}

void back_up(const FileEdit& drop_in, const std::string& why, Change& change) {
  const std::string backup = change.anchor + ".replaced-drop-in";
  change.edits.push_back({.path = backup,
                          .before = read_engine_file(backup),
                          .after = drop_in.before,
                          .is_backup = true});
  change.warnings.push_back(fmt::format("{} {}; it is written afresh, and kept as {}",
                                        printable(drop_in.path), why, printable(backup)));
}

void refuse_to_orphan(const std::string& default_name, const std::string& key) {
  throw Error{fmt::format("the default runtime {} would have no handler, so nothing was changed",
                          printable(default_name)),
              Remedy{fmt::format("correct {} first", key)}};
}

std::optional<std::string> engine_program(const Registration& registration,
                                          const std::string& name) {
  auto found = find_program(registration.executable.empty() ? name : registration.executable,
                            program_folders());
  if (!found && !registration.executable.empty())
    throw Error{fmt::format("there is no program {}", printable(registration.executable)),
                Remedy{"correct --executable-path"}};
  return found;
}

std::string ask_engine(const std::string& program, const Strings& arguments) {
  const Outcome outcome =
      run_program({program, arguments, {"PATH=" + join(program_folders(), ":")}});
  if (outcome.failure.empty()) return outcome.output;
  const std::string_view said = trim(outcome.errors.empty() ? outcome.output : outcome.errors);
  throw Error{fmt::format("{} {}: {}", printable(program), outcome.failure,
                          said.substr(said.size() - std::min<std::size_t>(said.size(), 600))),
              Remedy{"correct that first; nothing was changed"}};
}

void require_same_but(const Json& before, const Json& after, const std::vector<Strings>& ours,
                      const std::string& engine) {
  Strings changed = differing_keys(before, after);
  std::erase_if(changed, [&](const std::string& key) {
    return std::ranges::any_of(
        ours, [&](const Strings& own) { return (key + ".").starts_with(toml_key(own) + "."); });
  });
  if (!changed.empty())
    throw Error{
        fmt::format("{} says that the new files would also change {}, so nothing was changed",
                    engine, summarize(changed, 6)),
        Remedy{"give all its files one version, or edit the main file with --drop-in-config=''"}};
}

}  // namespace nvshim::engines
