#include "survey/driver_store.hpp"

#include "driver/wsl/wsl.hpp"

namespace nvshim::survey {
namespace {

// The stores are named as a container sees them.
struct StoreMove {
  std::string from;
  std::string to;
  std::vector<cdi::Mount> mounts;  // These are of the new store's files.

  bool is_left_behind(const std::string& path) const { return parent_path(path) == from; }
  std::string describe(const std::string& file) const {
    return fmt::format(
        "{} was written for the driver store {}, but Windows now uses {}, so that one's files are "
        "given",
        printable(file), printable(base_name(from)), printable(base_name(to)));
  }
};

std::optional<StoreMove> find_store_move(const std::string& source, const std::string& destination,
                                         const HostNow& host) {
  StoreMove move{.from = driver::driver_store_of(destination)};
  if (move.from.empty() || host.platform.kind() != driver::HostKind::wsl) return std::nullopt;
  const auto files = result_of([&] { return host.platform.files(); });
  // If Windows cannot be asked, a store that is still there may well be the right one.
  if (files.fault && exists(source)) return std::nullopt;
  move.to = files.or_throw().release;
  if (move.to == move.from) return std::nullopt;
  for (const cdi::Mount& mount : files.value.mounts)
    if (parent_path(mount.container_path) == move.to) move.mounts.push_back(mount);
  return move;
}

oci::Hook moved_hook(oci::Hook hook, const StoreMove& move) {
  for (std::string& argument : hook.args)
    if (const auto at = argument.find(move.from); at != std::string::npos)
      argument.replace(at, move.from.size(), move.to);
  return hook;
}

}  // namespace

void follow_driver_store(planner::SpecPart& part, const HostNow& host) {
  cdi::Edits& edits = part.edits;
  std::optional<StoreMove> move;
  for (const cdi::Mount& mount : edits.mounts)
    if (!move) move = find_store_move(mount.host_path, mount.container_path, host);
  if (!move) return;

  std::erase_if(edits.mounts, [&](const cdi::Mount& mount) {
    const bool is_old = move->is_left_behind(mount.container_path);
    if (is_old) part.stale_mount_sources.push_back(mount.host_path);
    return is_old;
  });
  append(edits.mounts, move->mounts);
  for (cdi::Hook& hook : edits.hooks) hook = moved_hook(hook, *move);
  part.warnings.push_back(move->describe(part.file) + "; generate the spec again");
}

bool follow_driver_store(planner::BundleDrift& drift, const planner::Container& container,
                         const HostNow& host) {
  std::optional<StoreMove> move;
  for (const oci::Mount& mount : container.mounts)
    if (!move) move = find_store_move(mount.source, mount.destination, host);
  if (!move) return false;

  for (const oci::Mount& mount : container.mounts)
    if (move->is_left_behind(mount.destination)) drift.stale_mount_sources.push_back(mount.source);
  append(drift.corrections.mounts, move->mounts);
  // These run after the old ones, and so have the last word.
  for (const oci::Hook& hook : container.hooks)
    if (oci::Hook moved = moved_hook(hook, *move);
        planner::is_nvidia_cdi_hook(hook) && moved != hook)
      drift.corrections.hooks.push_back(std::move(moved));
  drift.warnings.push_back(move->describe(container.spec_path));
  return true;
}

}  // namespace nvshim::survey
