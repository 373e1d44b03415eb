// The confined process, which is the only place where an image's files may be parsed.
#pragma once

#include <functional>
#include <string>

namespace nvshim::hook {

// Returns what `work` returns in a child process that can read files and do nothing else: it cannot
// write, mount, run a program or log. Its time and memory are limited. `name` is for messages.
std::string run_confined(const std::string& name, const std::function<std::string()>& work);

}  // namespace nvshim::hook
