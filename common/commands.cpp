#include "common/commands.hpp"

#include <unistd.h>

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>
#include <stdexcept>

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/process.hpp"
#include "common/shell.hpp"

namespace nvshim::commands {
namespace {

namespace po = boost::program_options;

constexpr Option help_option{"help,h", "", "Show this help"};
constexpr Option argp_help_option{"help,h,?", "", help_option.help};
constexpr Option argp_usage_option{"usage", "", "Show only the synopsis", "", true};

std::string first_name(std::string_view names) {
  return std::string{names.substr(0, names.find(','))};
}

std::string in_backticks(const std::string& words) {
  return ShellLine{split_list(words, ' ')}.in_backticks();
}

Strings names_of(const Option& option) {
  Strings names = split_list(option.names);
  append(names, split_list(option.exact_aliases));
  return names;
}

bool is_abbreviable(const Option& option, const std::string& name) {
  return !option.exact_only && !contains(split_list(option.exact_aliases), name);
}

std::string spelling(const Option& option) {
  Strings names;
  for (const std::string& name : names_of(option))
    names.push_back((name.size() == 1 ? "-" : "--") + name);
  return join(names) + (option.value.empty() ? "" : " ") + std::string{option.value};
}

po::value_semantic* optional_value() { return po::value<std::string>()->implicit_value("", ""); }

// One of the commands that a command line names, such as `nvidia-ctk cdi`, and what it was given.
struct Level {
  Level(const Command& named, std::string words, bool has_argp_help);

  const Command& command;
  std::string path;
  std::vector<Option> options;  // with --help
  std::map<std::string, Option> by_name;
  po::options_description all_names;
  po::options_description abbreviable_names;
  std::map<std::string, std::vector<po::option>> parsed_words;

  std::map<std::string, Strings, std::less<>> given;
  Strings operands;
  Strings warnings;
  Strings ignored_options;  // These warnings are given only if the command runs.
  std::optional<UsageError> mistake;
};

Level::Level(const Command& named, std::string words, bool has_argp_help)
    : command{named}, path{std::move(words)}, options{named.options} {
  options.push_back(has_argp_help ? argp_help_option : help_option);
  if (has_argp_help) options.push_back(argp_usage_option);
  for (const Option& option : options)
    for (const std::string& name : names_of(option)) {
      by_name.emplace(name, option);
      // Every name takes =VALUE, a switch's too. In a cluster such as -kn, a switch takes nothing.
      const boost::shared_ptr<po::option_description> description{
          new po::option_description{name.c_str(), optional_value()}};
      all_names.add(description);
      if (is_abbreviable(option, name)) abbreviable_names.add(description);
      if (name.size() == 1)
        abbreviable_names.add_options()(("," + name).c_str(), option.value.empty()
                                                                  ? new po::untyped_value{true}
                                                                  : optional_value());
    }
}

std::string usage_line(const Level& level, std::string_view options) {
  std::string text = fmt::format("Usage: {} {}", level.path, options);
  if (!level.command.subcommands.empty()) text += " COMMAND";
  if (!level.command.operands.empty()) text += fmt::format(" {}", level.command.operands);
  return text + "\n";
}

std::string synopsis_of(const Level& level) {
  Strings options;
  for (const Option& option : level.options) {
    // An optional value counts only after an equals sign.
    const std::string value =
        option.value.starts_with('[')
            ? fmt::format("[={}", option.value.substr(1))
            : fmt::format("{}{}", option.value.empty() ? "" : "=", option.value);
    options.push_back(fmt::format("[--{}{}]", first_name(option.names), value));
  }
  return usage_line(level, join(options, " "));
}

// The scripts in packaging/help make the man pages, the completion and docs/commands.md from this.
std::string help_of(const Level& level) {
  const Command& command = level.command;
  std::string text = fmt::format("{}\n\n{}", command.summary, usage_line(level, "[OPTION...]"));
  if (const auto names = cut(command.names, ","))
    text += fmt::format("Aliases: {}\n", join(split_list(names->second)));
  if (!command.subcommands.empty()) text += "\nCommands:\n";
  for (const Command& subcommand : command.subcommands)
    text += fmt::format("  {:<33} {}\n", first_name(subcommand.names), subcommand.summary);

  text += "\nOptions:\n";
  for (const Option& option : level.options) {
    text += fmt::format("  {}\n        {}\n", spelling(option),
                        option.why_ignored.empty()
                            ? std::string{option.help}
                            : fmt::format("Has no effect, since {}", option.why_ignored));
    if (!option.variables.empty())
      text += fmt::format("        Variable: {}\n", join(split_list(option.variables), " or "));
  }
  return text + fmt::format("\nExample:\n  {}\n", command.example);
}

// An exact name belongs to the nearest command that has it. A letter of a command above gives way
// to an abbreviation, as `cdi generate -v` has always meant --vendor.
Level& owner_of(const std::string& name, std::vector<Level>& levels) {
  const auto is_abbreviated = [&](const auto& known) {
    return known.first.starts_with(name) && is_abbreviable(known.second, known.first);
  };
  if (name.size() == 1 && std::ranges::count_if(levels.back().by_name, is_abbreviated) == 1)
    return levels.back();
  const auto owner = std::find_if(levels.rbegin(), levels.rend(),
                                  [&](const Level& level) { return level.by_name.contains(name); });
  return owner == levels.rend() ? levels.back() : *owner;
}

// Returns the options in one word, or none if it is unknown or ambiguous. Boost gets one word at a
// time. Given them all, it would take quadratic time, refuse a value that looks like an option, and
// take the next word for an optional value.
std::vector<po::option> parse_word(const std::string& word, const po::options_description& names) {
  // Boost would take ---d for -d.
  if (word.starts_with("---")) return {};
  // It refuses the empty value of --name=, so such a word is padded for the call.
  const bool is_padded = word.ends_with('=');
  try {
    std::vector<po::option> options =
        po::command_line_parser{Strings{is_padded ? word + " " : word}}
            .options(names)
            .style(po::command_line_style::unix_style | po::command_line_style::allow_long_disguise)
            .run()
            .options;
    if (options.back().string_key.empty()) return {};
    if (is_padded) options.back().value.at(0).pop_back();
    return options;
  } catch (const po::error&) {
    return {};
  }
}

// Reads the option at `words[at]`, and moves `at` past it and its value.
void read_option(const Strings& words, std::size_t& at, std::vector<Level>& levels) {
  Level& level = levels.back();
  const std::string& word = words[at++];
  const auto [typed, attached] = cut(word, "=").value_or(std::pair{std::string_view{word}, ""});
  const std::string name{typed.substr(typed.starts_with("--") ? 2 : 1)};
  Level& owner = owner_of(name, levels);
  // A hook may get hundreds of --link options, so Boost reads each spelling only once.
  const std::string spelled = word.substr(0, word.size() - attached.size());
  std::vector<po::option>& found = level.parsed_words[spelled];
  if (found.empty())
    found = parse_word(spelled,
                       owner.by_name.contains(name) ? owner.all_names : owner.abbreviable_names);
  if (found.empty()) {
    Strings names;
    for (const Option& option : level.options) names.push_back("--" + first_name(option.names));
    throw UsageError{fmt::format("flag provided but not defined: {}", printable(word)),
                     Remedy{fmt::format("{} takes {}", in_backticks(level.path), join(names))}};
  }

  for (const po::option& parsed : found) {
    const std::string& key = parsed.string_key;
    const bool is_in_cluster = key.starts_with('-');
    const Option& option = owner.by_name.at(key.substr(is_in_cluster ? 1 : 0));
    if (!is_in_cluster && key != name)
      append_new(level.warnings,
                 fmt::format("{} is an abbreviation; write --{}", printable(typed), key));
    Strings& values = owner.given[first_name(option.names)];
    if (!parsed.value.empty())
      values.push_back(parsed.value[0] + std::string{attached});
    else if (option.value.empty() || option.value.starts_with('['))
      values.emplace_back();
    else if (at < words.size())
      values.push_back(words[at++]);
    else
      throw UsageError{fmt::format("{} needs a value", printable(word)),
                       Remedy{"see " + in_backticks(level.path + " --help")}};
  }
}

// Reads the last level's words. The first operand of a command with subcommands ends its options.
void read_words(const Strings& words, std::vector<Level>& levels) {
  Level& level = levels.back();
  bool in_options = true;
  for (std::size_t at = 0; at < words.size();) {
    if (in_options && words[at] == "--") {
      in_options = false;
      ++at;
    } else if (in_options && words[at].size() > 1 && words[at].starts_with('-')) {
      read_option(words, at, levels);
    } else {
      level.operands.push_back(words[at++]);
      in_options = in_options && level.command.subcommands.empty();
    }
  }
}

// The whole line is read before anything runs, since an option may follow its command's subcommand.
// A mistake is kept for later, so that the commands above can first set up the log.
std::vector<Level> read_levels(const Command& program, Strings words) {
  std::vector<Level> levels;
  levels.emplace_back(program, first_name(program.names), program.has_argp_help);
  bool asks_for_help = false;
  while (true) {
    Level& level = levels.back();
    try {
      read_words(words, levels);
    } catch (const UsageError& error) {
      level.mistake = error;
      return levels;
    }
    const auto& subcommands = level.command.subcommands;
    if (!subcommands.empty() && !level.operands.empty() &&
        (level.operands[0] == "help" || level.operands[0] == "h")) {
      asks_for_help = true;
      level.operands.erase(level.operands.begin());
    }
    const auto next = std::ranges::find_if(subcommands, [&](const Command& subcommand) {
      return !level.operands.empty() && contains(split_list(subcommand.names), level.operands[0]);
    });
    if (next == subcommands.end()) {
      if (asks_for_help) level.given["help"].emplace_back();
      return levels;
    }
    words.assign(level.operands.begin() + 1, level.operands.end());
    levels.emplace_back(*next, level.path + " " + first_name(next->names), program.has_argp_help);
  }
}

// A command's options hide those of the same name above it.
void add_level(Arguments& args, Level& level) {
  for (const Option& option : level.options) {
    const std::string name = first_name(option.names);
    args.declared.insert(name);
    args.options.erase(name);
    std::string given_as = "--" + name;
    for (const std::string& variable : split_list(option.variables))
      if (const std::string value = environment_variable(variable.c_str());
          !value.empty() && level.given.emplace(name, Strings{value}).second)
        given_as = variable;
    if (!option.why_ignored.empty() && level.given.contains(name))
      level.ignored_options.push_back(
          fmt::format("{} has no effect, since {}", given_as, option.why_ignored));
  }
  args.options.merge(level.given);
  args.operands = std::move(level.operands);
}

// Returns the help or the version, if one of them is asked for in place of running the command.
std::string text_asked_for(const Level& level, const Arguments& args) {
  const Command& command = level.command;
  if (args.has("help")) return help_of(level);
  if (level.by_name.contains("usage") && args.has("usage")) return synopsis_of(level);
  return level.by_name.contains("version") && args.on("version") ? std::string{command.version}
                                                                 : "";
}

int run(const Level& level, const Arguments& args) {
  const Command& command = level.command;
  if (command.run && (args.operands.empty() || !command.operands.empty())) return command.run(args);
  Strings names;
  for (const Command& subcommand : command.subcommands)
    names.push_back(first_name(subcommand.names));
  throw UsageError{
      args.operands.empty() ? "a command is missing"
                            : fmt::format("unknown {} {}", names.empty() ? "argument" : "command",
                                          printable(args.operands[0])),
      Remedy{names.empty() ? "see " + in_backticks(level.path + " --help")
                           : fmt::format("{} has {}", in_backticks(level.path), join(names))}};
}

}  // namespace

bool Arguments::has(std::string_view name) const {
  if (options.contains(name)) return true;
  if (declared.contains(name)) return false;
  throw std::logic_error{fmt::format("a bug in nvshim: this command declares no --{}", name)};
}

bool Arguments::on(std::string_view name) const {
  const std::string word = lowercase(value(name, "false"));
  if (contains(Strings{"", "1", "t", "true"}, word)) return true;
  if (contains(Strings{"0", "f", "false"}, word)) return false;
  throw UsageError{fmt::format("--{} cannot be {}", name, printable(word)),
                   Remedy{"use true or false"}};
}

std::string Arguments::value(std::string_view name, std::string_view otherwise) const {
  return has(name) ? options.find(name)->second.back() : std::string{otherwise};
}

Strings Arguments::values(std::string_view name) const {
  return has(name) ? options.find(name)->second : Strings{};
}

Strings Arguments::list(std::string_view name) const { return split_list(join(values(name), ",")); }

void add_standard_options(Command& program, std::string_view debug_variables,
                          std::string_view quiet_variables) {
  append(program.options, {{"debug,d", "", "Log everything", debug_variables},
                           {"quiet", "", "Log only errors", quiet_variables}});
  if (!program.version.empty()) program.options.push_back({"version,v", "", "Print the version"});
  program.before_subcommand = [](const Arguments& args) {
    if (args.on("debug")) log::set_level(log::Level::debug);
    if (args.on("quiet")) log::set_level(log::Level::error);
  };
  for (Command& subcommand : program.subcommands) add_standard_options(subcommand, "", "");
}

int dispatch(const Command& program, const Strings& arguments) {
  std::vector<Level> levels = read_levels(program, arguments);
  Arguments args;
  for (Level& level : levels) {
    if (level.mistake) throw UsageError{*level.mistake};
    add_level(args, level);
    if (&level.command == &program) args.global_options = args.options;
    const std::string text = text_asked_for(level, args);
    if (text.empty() && level.command.before_subcommand) level.command.before_subcommand(args);
    for (const std::string& warning : level.warnings) log::warning(warning);
    if (!text.empty()) {
      print(text);
      return 0;
    }
  }
  for (const Level& level : levels)
    for (const std::string& warning : level.ignored_options) log::warning(warning);
  return run(levels.back(), args);
}

int run_main(const Command& program, int argc, char** argv, int status_for_usage) try {
  log::add_sink({log::Sink::Kind::standard_error, first_name(program.names)});
  return dispatch(program, {argv + std::min(argc, 1), argv + argc});
} catch (const std::exception& error) {
  log::error(error.what());
  return dynamic_cast<const UsageError*>(&error) ? status_for_usage : 1;
}

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "stdout"); }

}  // namespace nvshim::commands
