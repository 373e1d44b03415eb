#include "hook/rootfs/file_changes.hpp"

#include "common/error.hpp"
#include "common/log.hpp"
#include "hook/rootfs/confinement.hpp"

namespace nvshim::hook {
namespace {

using Kind = FileChange::Kind;

Strings flatten(FileChanges changes) {
  Strings fields;
  for (FileChange& change : changes) {
    fields.push_back(static_cast<char>(change.kind) + change.path);
    fields.push_back(std::move(change.contents));
  }
  return fields;
}

// The sender has read hostile files, so it is held to what a plan can want.
FileChanges unflatten(Strings fields, const Strings& writable) {
  FileChanges changes;
  for (std::size_t i = 0; i + 1 < fields.size() && !fields[i].empty(); i += 2) {
    FileChange change{Kind{fields[i].front()}, fields[i].substr(1), std::move(fields[i + 1])};
    const bool writes = change.kind == Kind::drop_in || change.kind == Kind::file;
    if ((writes && !contains(writable, change.path)) ||
        (change.kind == Kind::link && contains(change.contents, '/')))
      throw Error{fmt::format("refusing an unexpected change to {}", printable(change.path))};
    changes.push_back(std::move(change));
  }
  return changes;
}

bool remove_or_blank(Mounts& container, const std::string& path) {
  try {
    container.root().remove(path);
    return true;
  } catch (const Error& error) {
    if (!means_read_only(error.error_number())) throw;
  }
  return container.write_or_cover(path, "");
}

bool try_change(Mounts& container, const FileChange& change) {
  try {
    if (change.kind == Kind::link) {
      container.root().link(change.path, change.contents);
      return true;
    }
    return change.contents.empty() ? remove_or_blank(container, change.path)
                                   : container.write_or_cover(change.path, change.contents);
  } catch (const Error& error) {
    log::debug(error.what());
    return false;
  }
}

void write_file(Mounts& container, const FileChange& change) {
  try {
    if (container.write_or_cover(change.path, change.contents)) return;
  } catch (Error& error) {
    error.suggest("check what the image has at that path, and that there is free space");
    throw;
  }
  log::warning(fmt::format(
      "cannot create {0} in a read-only folder, so the container may not find the driver's "
      "libraries; add {0} to the image, even an empty one, or set LD_LIBRARY_PATH",
      change.path));
}

}  // namespace

void want_contents(const ConfinedRoot& root, FileChange change, FileChanges& changes) {
  const bool settled = root.has(change.path)
                           ? root.read(change.path, change.contents.size()) == change.contents
                           : change.contents.empty();
  if (!settled) changes.push_back(std::move(change));
}

void change_files(Mounts& container, const std::string& name, const Strings& writable,
                  const std::function<FileChanges(Attempt)>& plan) {
  const auto ask = [&](Attempt attempt) {
    return unflatten(run_confined(name, [&] { return flatten(plan(attempt)); }), writable);
  };
  FileChanges changes = ask(Attempt::first);
  bool all_made = true;
  for (const FileChange& change : changes)
    if (change.kind == Kind::link || change.kind == Kind::drop_in)
      all_made &= try_change(container, change);
  if (!all_made) changes = ask(Attempt::fallback);
  for (const FileChange& change : changes) {
    if (change.kind == Kind::file) write_file(container, change);
    if (change.kind == Kind::info) log::info(change.contents);
    if (change.kind == Kind::warning) log::warning(change.contents);
  }
}

}  // namespace nvshim::hook
