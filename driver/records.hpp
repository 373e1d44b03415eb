// What one start leaves for the next under /run: NVML's answer, and what did not answer in time.
#pragma once

#include <map>

#include "common/files.hpp"

namespace nvshim::driver {

struct Record {
  std::string text;
  // It is over a minute old. A record of a fault then deserves a second look.
  bool is_old = false;
};

// These are texts to save, by their names. An empty text deletes the record.
using Records = std::map<std::string, std::string>;

// Returns the first folder for records that we can write in, or none.
Fd writable_record_folder();
// Returns the folders for records that there are, and that only we or root can write in.
std::vector<Fd> readable_record_folders();

// Returns the records of that name, root's first. One that another user could have written is
// passed over.
std::vector<Record> read_records(const std::string& name);
// Returns the names of the records that there are.
Strings list_records();
// A record that cannot be written is no failure.
void save_records(const Records& records);

// Lets starts take turns to load NVML, so that all can use the answer that the first one saves.
class NvmlTurn {
 public:
  // Takes the turn if no other start has it.
  NvmlTurn();
  NvmlTurn(const NvmlTurn&) = delete;
  NvmlTurn& operator=(const NvmlTurn&) = delete;
  ~NvmlTurn();

  bool is_anothers() const { return is_anothers_; }
  // Waits for the other start to finish. It does not take the turn: if that start's answer could
  // not be saved, those that waited ask side by side.
  void wait(std::chrono::seconds patience) const;

 private:
  Fd lock_;
  bool is_anothers_ = false;
};

}  // namespace nvshim::driver
