// The CSV files in which a Tegra release lists its driver's nodes and files.
#pragma once

#include "config/config.hpp"

namespace nvshim::driver {

struct CsvEntry {
  std::string type;  // It is dev, dir, lib or sym.
  std::string pattern;
  bool operator==(const CsvEntry&) const = default;
};

struct CsvSource {
  Strings files;
  Strings ignored_links;  // A pattern that starts with **/ matches file names.
  std::string compat_folder;
};

// It has devices.csv, drivers.csv and l4t.csv in the configured folder, or every CSV file there.
CsvSource csv_source_of(const config::Config& config, bool every_file = false);

// Lines that are not "type, path" are skipped. `skipped` gets their numbers, unless they are
// comments.
std::vector<CsvEntry> parse_csv(std::string_view text, Strings* skipped = nullptr);
// A missing file is passed over, but having no entry at all is an Error.
std::vector<CsvEntry> read_csv_files(const Strings& files);

}  // namespace nvshim::driver
