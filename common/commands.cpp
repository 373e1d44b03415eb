#include "common/commands.hpp"

#include <getopt.h>
#include <unistd.h>

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/process.hpp"

namespace nvshim::commands {
namespace {

constexpr Option help_option{"help,h", "", "Show this help"};
// getopt's code for the option at index 0; letters stand for themselves.
constexpr int first_code = 256;

std::string first_name(std::string_view names) {
  return std::string{names.substr(0, names.find(','))};
}

std::string spelling(const Option& option) {
  Strings names;
  for (const std::string& name : split_list(option.names))
    names.push_back((name.size() == 1 ? "-" : "--") + name);
  return join(names) + (option.value.empty() ? "" : " ") + std::string{option.value};
}

std::string help_of(const Command& command, const std::string& path) {
  std::string text = fmt::format("{}\n\nUsage: {} [OPTION...]", command.summary, path);
  if (!command.subcommands.empty()) text += " COMMAND";
  if (!command.operands.empty()) text += fmt::format(" {}", command.operands);
  text += command.subcommands.empty() ? "\n" : "\n\nCommands:\n";
  for (const Command& subcommand : command.subcommands)
    text += fmt::format("  {:<33} {}\n", first_name(subcommand.names), subcommand.summary);

  text += "\nOptions:\n";
  std::vector<Option> options = command.options;
  options.push_back(help_option);
  for (const Option& option : options) {
    text += fmt::format("  {}\n        {}\n", spelling(option), option.help);
    if (!option.variables.empty())
      text += fmt::format("        Variable: {}\n", join(split_list(option.variables), " or "));
  }
  return text + fmt::format("\nExample:\n  {}\n", command.example);
}

// The tables that getopt wants.
struct Grammar {
  std::string letters;
  Strings names;
  std::vector<option> long_options;

  Grammar(const std::vector<Option>& options, bool stops_at_operand)
      : letters{stops_at_operand ? "+:" : "-:"} {
    for (const Option& known : options) {
      const bool needs_value = !known.value.empty() && !known.value.starts_with('[');
      for (const std::string& name : split_list(known.names)) {
        if (name.size() == 1)
          letters += name + (needs_value ? ":" : known.value.empty() ? "" : "::");
        names.push_back(name);
        long_options.push_back({nullptr, needs_value ? required_argument : optional_argument,
                                nullptr, first_code + static_cast<int>(&known - options.data())});
      }
    }
    for (std::size_t i = 0; i < names.size(); ++i) long_options[i].name = names[i].c_str();
    long_options.push_back({});
  }
};

const Option& option_for(int code, const std::vector<Option>& options) {
  if (code >= first_code) return options.at(static_cast<std::size_t>(code - first_code));
  const std::string letter(1, static_cast<char>(code));
  return *std::ranges::find_if(
      options, [&](const Option& known) { return contains(split_list(known.names), letter); });
}

Strings option_names(const std::vector<Option>& options) {
  Strings names;
  for (const Option& known : options) names.push_back("--" + first_name(known.names));
  return names;
}

// Adds the command's options to `given`, and returns its operands.
Strings parse(const Command& command, const std::string& path, Strings arguments, Arguments& args) {
  std::vector<Option> options = command.options;
  options.push_back(help_option);
  const Grammar grammar{options, !command.subcommands.empty()};
  std::vector<char*> argv{const_cast<char*>(path.c_str())};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  const int argc = static_cast<int>(argv.size());
  argv.push_back(nullptr);

  Strings operands;
  optind = 0;  // starts getopt afresh
  while (true) {
    const char* word = argv[static_cast<std::size_t>(std::max(optind, 1))];
    const int code = ::getopt_long_only(argc, argv.data(), grammar.letters.c_str(),
                                        grammar.long_options.data(), nullptr);
    if (code == -1) break;
    if (code == ':')
      throw UsageError{fmt::format("{} needs a value", printable(word)),
                       Remedy{fmt::format("see `{} --help`", path)}};
    if (code == '?')
      throw UsageError{fmt::format("flag provided but not defined: {}", printable(word)),
                       Remedy{fmt::format("`{}` takes {}", path, join(option_names(options)))}};
    if (code == 1)
      operands.emplace_back(optarg);
    else
      args.options[first_name(option_for(code, options).names)].emplace_back(optarg ? optarg : "");
  }
  operands.insert(operands.end(), argv.begin() + optind, argv.begin() + argc);

  for (const Option& known : options)
    for (const std::string& variable : split_list(known.variables))
      if (const std::string value = environment_variable(variable.c_str()); !value.empty())
        args.options.emplace(first_name(known.names), Strings{value});
  return operands;
}

int dispatch(const Command& command, const std::string& path, const Strings& arguments,
             Arguments args) {
  for (const Option& option : command.options) args.options.erase(first_name(option.names));
  args.operands = parse(command, path, arguments, args);
  if (!contains(path, ' ')) args.global_options = args.options;
  const std::string word = args.operands.empty() ? "" : args.operands[0];
  if (args.has("help") || (word == "help" && !command.subcommands.empty())) {
    print(help_of(command, path));
    return 0;
  }

  if (args.on("version") && !command.version.empty()) {
    print(command.version);
    return 0;
  }

  Strings names;
  if (command.before_subcommand) command.before_subcommand(args);
  for (const Command& subcommand : command.subcommands) {
    names.push_back(first_name(subcommand.names));
    if (contains(split_list(subcommand.names), word))
      return dispatch(subcommand, path + " " + names.back(),
                      {args.operands.begin() + 1, args.operands.end()}, args);
  }
  if (!command.run || (!args.operands.empty() && command.operands.empty()))
    throw UsageError{
        args.operands.empty()
            ? "a command is missing"
            : fmt::format("unknown {} {}", names.empty() ? "argument" : "command", printable(word)),
        Remedy{names.empty() ? fmt::format("see `{} --help`", path)
                             : fmt::format("`{}` has {}", path, join(names))}};
  return command.run(args);
}

}  // namespace

bool Arguments::on(std::string_view name) const {
  const std::string word = lowercase(value(name, "false"));
  if (contains(Strings{"", "1", "t", "true"}, word)) return true;
  if (contains(Strings{"0", "f", "false"}, word)) return false;
  throw UsageError{fmt::format("--{} cannot be {}", name, printable(word)),
                   Remedy{"use true or false"}};
}

std::string Arguments::value(std::string_view name, std::string_view otherwise) const {
  return has(name) ? values(name).back() : std::string{otherwise};
}

Strings Arguments::values(std::string_view name) const {
  const auto found = options.find(name);
  return found == options.end() ? Strings{} : found->second;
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
  return dispatch(program, first_name(program.names), arguments, {});
}

int run_main(const Command& program, int argc, char** argv, int status_for_usage) {
  try {
    log::add_sink({log::Sink::Kind::standard_error, first_name(program.names)});
    return dispatch(program, {argv + std::min(argc, 1), argv + argc});
  } catch (const UsageError& error) {
    log::error(error.what());
    return status_for_usage;
  } catch (const std::exception& error) {
    log::error(error.what());
    return 1;
  }
}

void print(std::string_view text) { write_all(STDOUT_FILENO, text, "stdout"); }

}  // namespace nvshim::commands
