// Checks that containerd would read its files as we mean them. Each throws before anything is
// written.
#pragma once

#include "engines/containerd_settings.hpp"

namespace nvshim::engines::containerd {

void check_key_spelling(const File& file);
void check_versions(const std::vector<File>& files, int root_version);
// Checks that no file which is loaded after ours takes one of our settings away.
void check_last_word(const Node& node, const Registration& registration, std::vector<File> files);
void check_default_exists(const Json& cri, bool last_table_wins);
// Compares what `config dump` prints before and after the change. The node must have a program.
void check_with_containerd(const Node& node, const Registration& registration, const Change& change,
                           bool cri_disabled);

}  // namespace nvshim::engines::containerd
