// What a container asks for: by annotation, else by marker mount, else by variable.
#pragma once

#include <string>
#include <vector>

#include "cdi-lib/names.hpp"
#include "config/config.hpp"
#include "planner/container.hpp"
#include "planner/notes.hpp"

namespace nvshim::planner {

using config::Config;
using config::LoadedConfig;

inline constexpr std::string_view marker_folder = "/var/run/nvidia-container-devices";

enum class Source { annotation, mount, variable };

struct Request {
  std::string id;  // a qualified CDI name, or a bare id such as 0, all or a UUID
  Source source;
  std::string origin;  // for people, as in "the variable NVIDIA_VISIBLE_DEVICES"

  bool is_qualified() const;
  // A bare id gets `default_kind`. The result need not be a valid name.
  cdi::QualifiedName qualified(const std::string& default_kind) const;
};
using Requests = std::vector<Request>;

// The paths below the marker folder on which /dev/null is mounted.
Strings markers_of(const Container& container);

// Each id comes once, in the order asked.
Requests requests_by_annotation(const Container& container, const Config& config);
// Applies the void markers and the privilege rule.
Requests requests_by_mount_or_variable(const Container& container, const Config& config,
                                       Notes& notes);

// Records that `rule` sets these aside, if there are any.
void ignore(Notes& notes, log::Level level, const Requests& requests, const std::string& rule);

// As in "0, 1 from the variable NVIDIA_VISIBLE_DEVICES".
std::string describe(const Requests& requests);

}  // namespace nvshim::planner
