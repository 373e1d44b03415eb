// Tegra boards, whose driver is described by CSV files instead of discovered.
#pragma once

#include "driver/edits.hpp"
#include "driver/nvml/cache.hpp"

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

struct Tegra {
  cdi::Edits gpu_nodes;
  cdi::Edits driver;
  std::optional<NvmlReport> nvml;  // Older releases have no NVML.
  NvmlOutcome nvml_outcome;

  // `id` is 0, the GPU's UUID or all.
  const cdi::Edits& nodes_of(const std::string& id) const;
};

// Whether this is a board whose GPU is the integrated one. Finding out loads no library.
bool is_tegra(const Options& options);
// Lines that are not "type, path" are skipped. `skipped` gets their numbers, unless they are
// comments.
std::vector<CsvEntry> parse_csv(std::string_view text, Strings* skipped = nullptr);
// Returns devices.csv, drivers.csv and l4t.csv in `folder`, or every CSV file there.
Strings csv_files(const std::string& folder, bool every_file);
// Listed files that the host lacks are left out: one list serves several boards.
Tegra discover_tegra(const CsvSource& source, const Options& options, const EditSettings& settings,
                     NvmlUse nvml_use = NvmlUse::always);

}  // namespace nvshim::driver
