// Opening a cold GPU takes seconds, so NVML's answer is kept under /run until the next boot.
#pragma once

#include "driver/nvml/report.hpp"

namespace nvshim::driver {

// `driver_state` is any text that changes when the answer may. Returns nothing unless an answer was
// saved in this boot for that library and that state.
std::optional<NvmlReport> read_nvml_cache(const std::string& library,
                                          const std::string& driver_state);
// Runs the probe, without MIG. The report's `cache_entry` is then ready for write_nvml_cache.
NvmlReport probe_nvml_for_cache(const std::string& library, const std::string& driver_state,
                                const Options& options);
// Does nothing for an empty entry. A cache that cannot be written is no failure.
void write_nvml_cache(const std::string& entry);

}  // namespace nvshim::driver
