// Giving a container CDI devices by name.
#pragma once

#include <utility>

#include "cdi-lib/registry.hpp"
#include "common/error.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::cdi {

class UnresolvableDevices : public Error {
 public:
  UnresolvableDevices(Error error, Strings devices)
      : Error{std::move(error)}, names{std::move(devices)} {}

  Strings names;
};

// Adds the devices with these qualified names, such as "example.com/card=0", to `spec`. Throws
// UnresolvableDevices if any name has no single definition, and Error if an edit cannot be made.
// After either, `spec` is as it was. By default, the spec files are read anew on each call.
void inject(oci::Spec& spec, const Strings& names, const Registry& registry = Registry::scan());

}  // namespace nvshim::cdi
