// Private to the planner: what its steps share while one plan is made.
#pragma once

#include <optional>

#include "cdi-lib/registry.hpp"
#include "driver/edits.hpp"
#include "planner/nvidia.hpp"
#include "planner/plan.hpp"

namespace nvshim::planner {

class Planning {
 public:
  Planning(const Container& for_container, const LoadedConfig& loaded, const Caller& by_caller)
      : container{for_container},
        config{loaded.config},
        config_path{loaded.path},
        caller{by_caller},
        options{driver_options(config)} {}

  // Each is found on first use, so that a container which needs neither pays for neither.
  const cdi::Registry& registry();
  driver::Host& host();

  // Lets the caller load the modules, with those that `also` needs.
  void load_driver(const driver::Options& where, Capabilities also = 0) const;
  driver::EditSettings settings() const;
  // What qualifies a bare id, once the mode is resolved.
  std::string bare_kind() const {
    return plan.mode == "cdi" ? config.default_kind : std::string{live_kind};
  }

  const Container& container;
  const Config& config;
  const std::string& config_path;
  const Caller& caller;
  driver::Options options;  // for host()
  bool allows_imex = true;
  bool allows_companions = true;
  Plan plan;

 private:
  std::optional<cdi::Registry> registry_;
  std::optional<driver::Host> host_;
};

// Moves the requests that pass `test` out of `requests`.
template <typename Test>
Requests take_if(Requests& requests, Test test) {
  Requests taken;
  std::ranges::copy_if(requests, std::back_inserter(taken), test);
  std::erase_if(requests, test);
  return taken;
}

// The steps, by the file that holds them. Each adds to planning.plan.

// grant.cpp
void grant(Planning& planning, const Requests& requests);

// spec_files.cpp. Returns the requests that no spec answers and live discovery may.
Requests grant_from_spec_files(Planning& planning, const Requests& requests);
// The hook's part in cdi mode: the devices that the specs name, without their edits.
driver::Selection select_from_spec_files(Planning& planning, const Requests& requests);
// Nothing, if the request does not resolve.
std::vector<cdi::Definition> find_in_spec_files(Planning& planning, const Request& request);

// allocation.cpp. With require-kubelet-allocation, the requests that the kubelet's allocation
// covers. It also sets allows_imex and allows_companions.
Requests keep_allocated(Planning& planning, const Requests& requests);

// stale_specs.cpp. Checks what a file recorded against the host as it is now. In NVIDIA's kinds it
// mends what is known to drift, with a warning. Anything else missing is an Error naming the file.
cdi::Edits reconcile_with_host(Planning& planning, cdi::Contribution contribution);

// The driver that a spec was written for.
struct RecordedDriver {
  std::string version;
  std::string root;
};
std::optional<RecordedDriver> recorded_driver(const cdi::Edits& edits);

// live.cpp
driver::Selection select_live(Planning& planning, const Requests& requests,
                              bool strict_capabilities);
// The GPU nodes that the requests name, as far as is known without running NVML. It never fails.
cdi::Edits preview_live(Planning& planning, const Requests& requests);
void grant_live(Planning& planning, const Requests& requests);
void grant_from_csv(Planning& planning, const Requests& requests);
void grant_companions(Planning& planning);
// Warns of an unmet NVIDIA_REQUIRE_*, or refuses if the config says to.
void review_requirements(Planning& planning, const driver::Selection& selection);

// legacy.cpp
void grant_by_hook(Planning& planning, const driver::Selection& selection);
// Takes back the hook and the rules of an earlier start from this bundle, as far as they differ.
void withdraw_earlier_hook(Planning& planning);

}  // namespace nvshim::planner
