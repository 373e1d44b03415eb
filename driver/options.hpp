#pragma once

#include "common/paths.hpp"
#include "config/config.hpp"

namespace nvshim::driver {

// Where the driver is, and how to ask it.
struct Options {
  std::string root;      // The driver is installed under this folder. Empty means /.
  std::string dev_root;  // Its /dev is under this one. Empty means `root`, if that holds nodes.
  // These three are paths inside the root. The search paths come before the usual folders, and
  // what the root lacks there is looked for on the host.
  std::string ldcache;
  Strings library_search_paths;
  Strings config_search_paths;
  std::string probe_user;  // The NVML probe runs as this USER[:GROUP]. Empty means as ourselves.
  Strings probe_environment;

  std::string on_host(std::string_view path) const { return join_path(root, path); }
  std::string node_on_host(std::string_view path) const;
};

Options options_of(const config::Config& config);

// Whether working nodes are, or can be made, in this root's /dev. That of a driver image may be
// only an empty mount point.
bool holds_nodes(const std::string& root);

}  // namespace nvshim::driver
