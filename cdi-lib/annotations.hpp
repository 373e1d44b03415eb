// The annotations with which a Kubernetes device plugin asks an engine for CDI devices.
#pragma once

#include <string>
#include <string_view>

#include "oci-spec/spec.hpp"

namespace nvshim::cdi {

inline constexpr std::string_view annotation_prefix = "cdi.k8s.io/";

// Returns "cdi.k8s.io/PLUGIN_ID", with an underscore for each slash in the id. By convention, a
// plugin is named "vendor.class". Throws if Kubernetes would refuse the key.
std::string annotation_key(std::string_view plugin, std::string_view device_id);

// Requests the devices with these qualified names. Throws, and changes nothing, if there are no
// names, if a name or the key is invalid, or if the key is taken.
void update_annotations(oci::StringMap& annotations, std::string_view plugin,
                        std::string_view device_id, const Strings& names);

struct AnnotatedDevices {
  Strings keys;   // the keys that start with the prefix, sorted
  Strings names;  // the qualified names in their values, in that order
};

// Ignores keys without the prefix. Throws if a value is not a list of qualified names.
AnnotatedDevices parse_annotations(const oci::StringMap& annotations);

}  // namespace nvshim::cdi
