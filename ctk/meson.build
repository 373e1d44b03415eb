ctk_deps = [engines_dep, hook_dep]
ctk_lib = static_library('ctk',
  files('cdi_command.cpp', 'commands.cpp', 'config_command.cpp', 'default_config.cpp',
        'doctor/cdi_checks.cpp', 'doctor/check.cpp', 'doctor/command.cpp',
        'doctor/config_checks.cpp', 'doctor/driver_checks.cpp', 'doctor/engine_checks.cpp',
        'doctor/engines.cpp', 'explain.cpp', 'explain_command.cpp', 'runtime_command.cpp',
        'system_command.cpp'),
  dependencies: ctk_deps)
ctk_dep = declare_dependency(link_with: ctk_lib, dependencies: ctk_deps)
