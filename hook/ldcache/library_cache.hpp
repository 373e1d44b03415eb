// Making the container's loader find the driver's libraries. No ldconfig is run.
#pragma once

#include <string>

#include "hook/rootfs/mounts.hpp"

namespace nvshim::hook {

// How the given folders rank against those that the image's ld.so.conf lists. The choice of
// enable_cuda_compat beats them either way.
enum class Precedence {
  configured,  // ahead, unless the image lists them too or they are system folders
  first,       // always ahead, as if named on ldconfig's command line
};

// Creates the SONAME links in `folders`, lists them in ld.so.conf.d and musl's path file, and
// writes the ld.so.cache that ldconfig would. The folders of an earlier call stay listed for as
// long as they hold a library.
void update_library_cache(Mounts& container, const Strings& folders,
                          Precedence precedence = Precedence::configured);

}  // namespace nvshim::hook
