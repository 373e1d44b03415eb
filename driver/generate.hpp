// Describing this host as a CDI spec.
#pragma once

#include <string>

#include "cdi-lib/spec.hpp"
#include "driver/edits.hpp"
#include "driver/tegra/tegra.hpp"

namespace nvshim::driver {

struct Generation {
  std::string mode = "auto";
  std::string vendor;        // empty for the mode's own
  std::string device_class;  // likewise
  Strings device_ids = {"all"};
  Strings name_strategies = {"index", "uuid"};
  bool with_all_device = true;
  bool may_create_nodes = true;
  std::string highest_version;  // empty for any
  Options options;
  EditSettings settings;
  CsvSource csv;
};

// It carries the lowest cdiVersion that works.
cdi::Spec generate_spec(const Generation& generation);

}  // namespace nvshim::driver
