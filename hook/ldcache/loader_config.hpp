// Where a container's loader is told to look: ld.so.conf with our two drop-ins, and musl's path
// file. These functions parse the image's files, so call them confined.
#pragma once

#include <optional>
#include <string>

#include "hook/rootfs/file_changes.hpp"

namespace nvshim::hook {

struct LoaderConfig {
  // What our drop-ins list. Change these, then call plan_loader_config.
  Strings compat;
  Strings driver;

  Strings image;  // what the image's own files list, in order
  // Where in that list ld.so.conf includes each drop-in, if it does.
  std::optional<std::size_t> compat_place;
  std::optional<std::size_t> driver_place;

  std::optional<std::string> own_text;  // ld.so.conf without our lines; none if it is unreadable
  std::string our_text;                 // the lines of ours that it has
  std::optional<std::string> warning;   // about the first line that was saved in the wrong form
};

LoaderConfig read_loader_config(const ConfinedRoot& root);
// All that ld.so.conf leads to, in order of precedence.
Strings configured_folders(const LoaderConfig& config);
// What the image's ldconfig would search after those.
Strings system_folders(const ConfinedRoot& root);
bool has_musl(const ConfinedRoot& root);
// Whether ld.so.conf and musl's path file have a way to spell it.
bool can_be_listed(std::string_view folder);

void plan_loader_config(const ConfinedRoot& root, const LoaderConfig& config, Attempt attempt,
                        FileChanges& changes);
void plan_musl_path(const ConfinedRoot& root, const Strings& added, const Strings& removed,
                    FileChanges& changes);
// Every path that those two may name.
Strings loader_config_files();

}  // namespace nvshim::hook
