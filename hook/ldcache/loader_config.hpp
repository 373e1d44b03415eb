// Where a container's loader is told to look: ld.so.conf with our two drop-ins, and musl's path
// file. These functions parse the image's files, so call them confined.
#pragma once

#include "hook/rootfs/file_changes.hpp"

namespace nvshim::hook {

struct LoaderConfig {
  // Our two drop-ins list these folders. Change them, then call plan_loader_config.
  Strings compat;
  Strings driver;
  bool lists_pins = false;  // The first line of ld.so.conf names the folder of pins.

  // The image's own files list these, and may include each drop-in at a position among them.
  Strings image;
  std::optional<std::size_t> compat_position;
  std::optional<std::size_t> driver_position;

  // ld.so.conf is split into the image's lines, which are absent if it is unreadable, and ours.
  std::optional<std::string> image_text;
  std::string our_text;
  std::optional<std::string> warning;  // It is about the first line saved in the wrong form.
};

LoaderConfig read_loader_config(const ConfinedRoot& root);
// Returns every folder that ld.so.conf leads to, in order of precedence.
Strings configured_folders(const LoaderConfig& config);
// Returns the folders that the image's ldconfig searches without being told to.
Strings built_in_folders(const ConfinedRoot& root);
bool has_musl(const ConfinedRoot& root);
Strings read_musl_path(const ConfinedRoot& root);
// Whether the folder's name can be written in ld.so.conf and in musl's path file.
bool can_be_listed(std::string_view folder);

void plan_loader_config(const ConfinedRoot& root, const LoaderConfig& config, Attempt attempt,
                        FileChanges& changes);
void plan_musl_path(const Strings& before, const Strings& added, const Strings& removed,
                    bool lists_pins, FileChanges& changes);
// Returns every file that plan_loader_config and plan_musl_path may change.
Strings loader_config_files();

}  // namespace nvshim::hook
