// A change to an engine's files: showing it, making it, and taking it back.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engines/editor.hpp"

namespace nvshim::engines {

using Contents = std::optional<std::string>;  // nothing for a file that does not exist

struct File {
  std::string path;
  std::string text;
};

struct FileEdit {
  std::string path;
  Syntax syntax = Syntax::toml;
  Contents before;
  Contents after;
  // For a file that we make: its text without the registration. Undoing deletes such a file, unless
  // somebody has edited it.
  Contents skeleton;
  bool is_backup = false;  // never undone
};

struct Change {
  std::string anchor;           // the engine's main file; the record for undoing lies beside it
  std::vector<FileEdit> edits;  // in an order that leaves a working engine after every step
  bool undoes = false;
  bool repairs = false;  // the files as they were would keep the engine from starting
  // The low-level runtime of the engine's own default handler: empty if that names none, and
  // nothing if we cannot tell.
  std::optional<std::string> default_program;
  Strings warnings;

  bool is_empty() const;
};

Contents read_engine_file(const std::string& path);
// Whether we made the file, and it is as we last wrote it.
bool is_untouched(const std::string& anchor, const std::string& path);

// Whether we have changed the file, and not yet taken that back.
bool is_on_record(const std::string& anchor, const std::string& path);
// The file as undoing would leave it.
Contents without_our_changes(const std::string& anchor, const std::string& path);

// Takes back what we changed, and only that. If nobody has edited a file since, its bytes return.
Change undo(const std::string& anchor);
// Takes back one change, and leaves earlier ones. Call it before that change is committed.
Change reversal(const Change& change);

std::string diff_of(const Change& change);
// Each file is replaced atomically. If one cannot be, the others are put back.
void commit(const Change& change);

// A temporary folder in which an engine can read a change before it is made.
class Stage {
 public:
  Stage();
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage();

  const std::string& path() const { return path_; }
  std::string put(const std::string& name, std::string_view contents) const;

 private:
  std::string path_;
};

}  // namespace nvshim::engines
