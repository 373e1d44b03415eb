hook_deps = [commands_dep, planner_dep, dependency('libseccomp', static: static),
  dependency('libcap', static: static), dependency('threads')]
hook_lib = static_library('hook',
  files('cdi_hooks.cpp', 'cgroup/cgroups.cpp', 'cgroup/device_cgroup.cpp',
        'cgroup/device_filters.cpp', 'cgroup/device_program.cpp', 'cgroup/systemd_unit.cpp',
        'ldcache/cuda_compat.cpp', 'ldcache/library_cache.cpp', 'ldcache/library_folder.cpp',
        'ldcache/loader_config.cpp', 'legacy.cpp', 'rootfs/application_profile.cpp',
        'rootfs/confinement.cpp', 'rootfs/entering.cpp', 'rootfs/file_changes.cpp',
        'rootfs/mounts.cpp'),
  dependencies: hook_deps)
hook_dep = declare_dependency(link_with: hook_lib, dependencies: hook_deps)
