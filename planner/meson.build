planner_deps = [driver_dep]
planner_sources = files(
  'allocation.cpp', 'apply_plan.cpp', 'grant.cpp', 'injection.cpp', 'kubelet.cpp', 'legacy.cpp',
  'live.cpp', 'notes.cpp', 'nvidia.cpp', 'plan.cpp', 'planning.cpp', 'requests.cpp',
  'requirements.cpp', 'spec_files.cpp', 'stale_specs.cpp', 'wishes.cpp')
all_sources += planner_sources
planner_lib = static_library('planner', custom_target(input: planner_sources, kwargs: unity),
  dependencies: planner_deps, override_options: optimize_for_size)
planner_dep = declare_dependency(link_with: planner_lib, dependencies: planner_deps)
