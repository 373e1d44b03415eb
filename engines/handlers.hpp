// What containerd and CRI-O have in common: TOML files that merge, with a table of handlers.
#pragma once

#include <optional>
#include <string>

#include "engines/registration.hpp"

namespace nvshim::engines {

// Tables merge, and any other value of `later` replaces the earlier one.
void merge_into(Json& earlier, const Json& later);

// Throws if the file has one of these dotted keys in another letter case. An engine may read it all
// the same, and we would not. A * stands for any name.
void check_letter_case(const Json& document, const std::string& path, const Strings& keys);

// The handler whose options ours inherit: the default one unless it is ours, else runc, else crun.
Json handler_to_copy(const Json& handlers, const std::string& default_name);

// What to add the registration to, in the file at `path`.
Contents starting_text(const Registration& registration, const std::string& anchor,
                       const std::string& path);
// Whether this drop-in is another installer's, which the registration replaces.
bool is_superseded(const Registration& registration, const std::string& anchor,
                   const FileEdit& drop_in);
// Keeps a copy of a drop-in that is written afresh, and says so. `why` follows its name.
void back_up(const FileEdit& drop_in, const std::string& why, Change& change);

// Throws, since an engine does not start with a default runtime that it has no handler for.
[[noreturn]] void refuse_to_orphan(const std::string& default_name, const std::string& key);

// The engine's program: the one that was named, which must exist, or the one on PATH, if any.
std::optional<std::string> engine_program(const Registration& registration,
                                          const std::string& name);
// What it prints. If it fails, the Error holds its own words.
std::string ask_engine(const std::string& program, const Strings& arguments);

// Throws unless two of an engine's own reports differ only below the keys in `ours`.
void require_same_but(const Json& before, const Json& after, const std::vector<Strings>& ours,
                      const std::string& engine);

}  // namespace nvshim::engines
