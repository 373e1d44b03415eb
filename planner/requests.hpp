// The three ways in which a container names devices: annotations, marker mounts and variables.
#pragma once

#include "cdi-lib/names.hpp"
#include "common/log.hpp"
#include "config/config.hpp"
#include "planner/container.hpp"

namespace nvshim::planner {

inline constexpr std::string_view marker_folder = "/var/run/nvidia-container-devices";

enum class Source { annotation, mount, variable, command_line };

struct Request {
  std::string id;  // It is a qualified CDI name, or a bare id such as 0, all or a UUID.
  Source source = Source::command_line;
  std::string origin;  // This is for people, as in "the variable NVIDIA_VISIBLE_DEVICES".
  // This is the id with the kind that the mode gives a bare one. It need not be a valid name.
  cdi::QualifiedName name;

  bool is_qualified() const { return cdi::parse_qualified_name(id).has_value(); }
};
using Requests = std::vector<Request>;

// A reason or a warning. The planner only records these; the programs log or print them.
struct Note {
  log::Level level;
  std::string text;
  Requests dropped;  // If there are any, the text is the rule that drops them.
};

struct Notes : std::vector<Note> {
  void info(std::string text) { push_back({log::Level::info, std::move(text)}); }
  void warning(std::string text) { push_back({log::Level::warning, std::move(text)}); }
  // Records nothing if there are no requests.
  void drop(log::Level level, Requests requests, std::string rule);
};

// Both throw if `what` has more ids than a container may ask for.
void check_id_count(std::size_t count, std::string_view what);
Strings split_limited_list(std::string_view list, std::string_view what);

// Returns the paths below the marker folder on which /dev/null is mounted.
Strings markers_of(const Container& container);

// Both return each id once, in the order asked, and with the keywords in small letters.
Requests requests_by_annotation(const Container& container, const config::Config& config);
// This one applies the void markers, and the config's word on which of the two sources count.
Requests requests_by_mount_or_variable(const Container& container, const config::Config& config,
                                       Notes& notes);

// Returns text such as "0, 1 from the variable NVIDIA_VISIBLE_DEVICES".
std::string describe(const Requests& requests);

}  // namespace nvshim::planner
