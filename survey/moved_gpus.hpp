// A spec file gives each GPU the nodes that it had when the file was written. Minors and DRM
// numbers are handed out afresh whenever the modules load, so this finds where the GPUs are now.
#pragma once

#include "survey/stale_specs.hpp"

namespace nvshim::survey {

// A definition without a device stands for its file's top-level edits.
const cdi::Edits& edits_of(const cdi::Definition& definition);

// Returns the definition's edits with the nodes that its GPUs have now. If a GPU is gone, or it is
// not certain which one a name means, that is an Error that names the file.
planner::SpecPart follow_gpus(const cdi::Definition& definition, const HostNow& host);

// Returns the arguments of a hook that link a DRM node into /dev/dri/by-path.
Strings drm_links_of(const oci::Hook& hook);

}  // namespace nvshim::survey
