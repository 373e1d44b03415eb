planner_deps = [driver_dep]
planner_lib = static_library('planner',
  files('allocation.cpp', 'apply_plan.cpp', 'grant.cpp', 'injection.cpp', 'kubelet.cpp',
        'legacy.cpp', 'live.cpp', 'notes.cpp', 'nvidia.cpp', 'plan.cpp', 'planning.cpp',
        'requests.cpp', 'requirements.cpp', 'spec_files.cpp', 'stale_specs.cpp', 'wishes.cpp'),
  dependencies: planner_deps)
planner_dep = declare_dependency(link_with: planner_lib, dependencies: planner_deps)
