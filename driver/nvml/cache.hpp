// Opening a cold GPU takes seconds, so NVML's answer is kept under /run until the next boot.
#pragma once

#include "driver/nvml/report.hpp"
#include "driver/records.hpp"

namespace nvshim::driver {

enum class NvmlUse {
  always,
  // Only a saved answer is used. The caller takes its turn before it tries `always`.
  only_saved,
  // NVML creates the nodes that it finds missing, which a program that only looks must not cause.
  unless_it_creates_nodes,
};

// What `only_saved` did without. A start can go on without a `refresh`, but not an `answer`.
enum class NvmlNeed { none, refresh, answer };

// What asking NVML leaves for the program to do.
struct NvmlOutcome {
  Records records;
  NvmlNeed need = NvmlNeed::none;
};

class NvmlCache {
 public:
  // `driver_state` is any text that changes when the answer may.
  NvmlCache(std::string library, const std::string& driver_state, Options options);

  // Returns the answers that were saved in this boot, for this library and this state.
  std::vector<NvmlReport> saved() const;
  // Runs the probe. If that kept another start waiting in vain within the last minute, this throws
  // the same Error at once.
  NvmlReport ask(const Strings& arguments = {});
  // Notes that an answer is needed, and throws for the lack of one.
  [[noreturn]] void defer();
  void keep(const NvmlReport& report);

  NvmlOutcome outcome;

 private:
  std::optional<Record> read_stall() const;

  std::string library_;
  std::string heading_;
  Options options_;
};

}  // namespace nvshim::driver
