#include "ctk/commands.hpp"

#include "common/files.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"

namespace nvshim::ctk {

std::string config_path(const Arguments& args) {
  // A subcommand may have a --config of its own, for another file.
  const auto named = args.global_options.find("config");
  return named == args.global_options.end() ? config::default_config_path() : named->second.back();
}

std::string root_option(const Arguments& args, std::string_view name) {
  if (args.value(name).empty()) return "";
  std::string path = clean_path(absolute_path(args.value(name)));
  if (!is_folder(path))
    throw Error{fmt::format("--{} {} is not a folder", name, printable(path)),
                Remedy{"correct it"}};
  return path;
}

void write_output(const std::string& path, std::string_view text) {
  if (path.empty() || path == "-" || path == "/dev/stdout") return commands::print(text);
  make_folders(parent_path(path));
  replace_file(path, text);
}

}  // namespace nvshim::ctk
