// Changing a container's files on the word of a confined process, which alone reads them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hook/rootfs/mounts.hpp"

namespace nvshim::hook {

struct FileChange {
  enum class Kind : char {
    link = 'l',     // `contents` is its target
    drop_in = 'd',  // a file that a plan can do without; removed if `contents` is empty
    file = 'f',
    // These change nothing. They carry a line for the log, which a confined process cannot reach.
    info = 'i',
    warning = 'w',
  };

  Kind kind;
  std::string path;
  std::string contents;
};

using FileChanges = std::vector<FileChange>;

// A fallback plan must make do with the links and drop-ins that are there.
enum class Attempt { first, fallback };

// Adds the change unless the file says so already, which makes a restart change nothing.
void want_contents(const ConfinedRoot& root, FileChange change, FileChanges& changes);

// Runs `plan` confined and carries out what it returns. If a link or a drop-in cannot be made, it
// asks for a fallback before it writes any file. A file that can be neither written nor covered
// earns a warning. `writable` lists the drop-ins and files that a plan may name.
void change_files(Mounts& container, const std::string& name, const Strings& writable,
                  const std::function<FileChanges(Attempt)>& plan);

}  // namespace nvshim::hook
