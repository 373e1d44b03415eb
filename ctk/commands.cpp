#include "ctk/commands.hpp"

#include "common/files.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"

namespace nvshim::ctk {
namespace {

bool means_stdout(const std::string& path) {
  return path.empty() || path == "-" || path == "/dev/stdout";
}

}  // namespace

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
  if (means_stdout(path)) return commands::print(text);
  make_folders(parent_path(path));
  replace_file(path, text);
}

std::optional<EditLock> lock_output(const std::string& path) {
  if (means_stdout(path)) return std::nullopt;
  return std::optional<EditLock>{std::in_place, path};
}

}  // namespace nvshim::ctk
