// What the files of the three engines share: merging settings, and having the engine check them.
#pragma once

#include "engines/registration.hpp"

namespace nvshim::engines {

Change register_with_containerd(const Registration& asked);
Change register_with_crio(const Registration& registration);
Change register_with_docker(const Registration& registration);
Change unregister_from_containerd(const Registration& registration);
Change unregister_from_crio(const Registration& registration);
Change unregister_from_docker(const Registration& registration);

struct File {
  std::string path;
  std::string text;
};

// Throws if the file has one of these dotted keys in another letter case. An engine may read it all
// the same, and we would not. A * stands for any name.
void check_letter_case(const Json& document, const std::string& path, const Strings& keys);
// Our handlers inherit the options of the default one unless it is ours, else of runc or crun.
Json handler_to_copy(const Json& handlers, const std::string& default_name);
// An engine does not start with a default runtime that it has no handler for.
Error missing_default_handler(const std::string& default_name, const std::string& key);

std::string main_file_of(const Registration& registration, const std::string& usual);
// Returns the text that the registration is added to, in the file at `path`.
Contents starting_text(const Registration& registration, const std::string& main_file,
                       const std::string& path);
// Whether this drop-in is another installer's, which the registration replaces.
bool is_superseded(const Registration& registration, const std::string& main_file,
                   const FileEdit& drop_in);
// Keeps a copy of a drop-in that is written afresh. The warning puts `why` after the file's name.
void back_up(const FileEdit& drop_in, const std::string& why, Change& change);

// Returns the program that was named, which must exist, or else the one on PATH, if there is one.
std::optional<std::string> engine_program(const Registration& registration,
                                          const std::string& name);
// Returns what the program prints. If it fails, the Error holds its own words.
std::string run_engine(const std::string& program, const Strings& arguments);
// Throws unless two of an engine's own reports differ only below the keys in `ours`.
void check_only_ours_changed(const Json& before, const Json& after,
                             const std::vector<Strings>& ours, const std::string& engine);

// A temporary folder in which an engine can read a change before it is made.
class StagingFolder {
 public:
  StagingFolder();
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder();

  const std::string& path() const { return path_; }
  // Returns the new file's path.
  std::string write(const std::string& name, std::string_view contents);

 private:
  std::string path_;
  Strings files_;
};

}  // namespace nvshim::engines
