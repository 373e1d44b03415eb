#include "driver/records.hpp"

#include <fcntl.h>
#include <sys/file.h>

#include <ctime>

#include "common/error.hpp"
#include "common/log.hpp"
#include "common/process.hpp"

namespace nvshim::driver {
namespace {

constexpr std::time_t seconds_until_old = 60;

// Root shares one folder. Any other user has their own.
Strings record_folders() {
  Strings folders{"/run/nvshim"};
  if (const std::string own = environment_variable("XDG_RUNTIME_DIR"); own.starts_with('/'))
    folders.push_back(own + "/nvshim");
  // A hook gets no such variable. Under rootless Podman, uid_map says who we are outside.
  if (is_rootless()) {
    const Strings map =
        split_list(read_file_if_present("/proc/self/uid_map", 65536).value_or(""), ' ');
    const bool mapped = ::geteuid() == 0 && map.size() > 1;
    append_new(folders,
               fmt::format("/run/user/{}/nvshim", mapped ? map[1] : std::to_string(::geteuid())));
  }
  return folders;
}

// The records say which node is which GPU, so only we or root may have written them.
Fd if_trusted(Fd file) {
  const struct stat status = stat_of(file);
  const bool is_ours = status.st_uid == 0 || status.st_uid == ::geteuid();
  return is_ours && (status.st_mode & 022) == 0 ? std::move(file) : Fd{};
}

Fd open_record_folder(const std::string& path) {
  return if_trusted(Fd{::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)});
}

}  // namespace

Fd writable_record_folder() {
  const WithoutUmask exact_mode;
  for (const std::string& path : record_folders()) {
    ::mkdir(path.c_str(), 0755);
    if (Fd folder = open_record_folder(path); folder && ::access(path.c_str(), W_OK) == 0)
      return folder;
  }
  return Fd{};
}

std::vector<Fd> readable_record_folders() {
  std::vector<Fd> folders;
  for (const std::string& path : record_folders())
    if (Fd folder = open_record_folder(path)) folders.push_back(std::move(folder));
  return folders;
}

std::vector<Record> read_records(const std::string& name) {
  std::vector<Record> records;
  for (const Fd& folder : readable_record_folders()) {
    const Fd file = if_trusted(
        Fd{::openat(folder.get(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)});
    if (file)
      records.push_back(
          {result_of([&] { return read_all(file.get(), mebibyte, name); }).value,
           std::abs(std::time(nullptr) - stat_of(file).st_mtime) >= seconds_until_old});
  }
  return records;
}

Strings list_records() {
  Strings names;
  for (Fd& folder : readable_record_folders())
    append(names, list_folder(std::move(folder), "our records"));
  return names;
}

void save_records(const Records& records) {
  if (records.empty()) return;
  const Fd folder = writable_record_folder();
  for (const auto& [name, text] : records) {
    try {
      if (text.empty())
        ::unlinkat(folder.get(), name.c_str(), 0);
      else
        replace_file_at(folder, name, text, 0644);
    } catch (const Error& error) {
      log::debug(fmt::format("not saving the record {}: {}", name, error.cause()));
    }
  }
}

NvmlTurn::NvmlTurn() {
  const Fd folder = writable_record_folder();
  const WithoutUmask exact_mode;
  // Whoever can open the file can hold the lock, so it is closed to other users.
  lock_ = Fd{::openat(folder.get(), ".lock", O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
  is_anothers_ = lock_ && !lock_file(lock_, LOCK_EX, {}) && errno == EWOULDBLOCK;
}

// Closing would not do, since a child that is stuck in the driver has a copy of the descriptor.
NvmlTurn::~NvmlTurn() { ::flock(lock_.get(), LOCK_UN); }

void NvmlTurn::wait(std::chrono::seconds patience) const {
  if (is_anothers_ && lock_file(lock_, LOCK_SH, patience)) ::flock(lock_.get(), LOCK_UN);
}

}  // namespace nvshim::driver
