// The only place where an image's files may be parsed.
#pragma once

#include <functional>
#include <string>

#include "common/text.hpp"

namespace nvshim::hook {

// Returns what `work` returns in a child process that can read files and do nothing else: it cannot
// write, mount, run a program or log. Its time and memory are limited. `name` is for messages.
Strings run_confined(const std::string& name, const std::function<Strings()>& work);

}  // namespace nvshim::hook
