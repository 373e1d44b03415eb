// Who has which GPU now, by the ledger and by the state of runc and crun.
#pragma once

#include "driver/kernel_gpus.hpp"
#include "ledger/entry.hpp"

namespace nvshim::ledger {

struct Census {
  std::vector<Entry> live;  // They asked for a GPU or have one. An engine may have injected it.
  std::vector<Entry> ended;
  std::vector<Entry> bystanders;  // They live, have no GPU, and have not asked us for one.
};

// It changes nothing.
Census take_census(driver::KernelGpus& kernel);

}  // namespace nvshim::ledger
