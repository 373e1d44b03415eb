installer_deps = [commands_dep, engines_dep, planner_dep]
installer_lib = static_library('installer',
  files('engine.cpp', 'engine_health.cpp', 'host_view.cpp', 'nri/calls.cpp',
        'nri/connection.cpp', 'nri/devices.cpp', 'nri/frames.cpp', 'nri/messages.cpp',
        'nri/plugin.cpp', 'restart.cpp', 'settings.cpp', 'toolkit.cpp'),
  dependencies: installer_deps)
installer_dep = declare_dependency(link_with: installer_lib, dependencies: installer_deps)
