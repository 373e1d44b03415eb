config_deps = [cdi_dep]
config_lib = static_library('config',
  files('capabilities.cpp', 'config.cpp', 'keys.cpp', 'low_level_runtime.cpp'),
  dependencies: config_deps)
config_dep = declare_dependency(link_with: config_lib, dependencies: config_deps)
