runtime_deps = [ledger_dep, survey_dep]
runtime_sources = files(
  'decision.cpp', 'hook_facts.cpp', 'runtime.cpp')
all_sources += runtime_sources
runtime_lib = static_library('runtime', custom_target(input: runtime_sources, kwargs: unity),
  dependencies: runtime_deps, override_options: optimize_for_size)
runtime_dep = declare_dependency(link_with: runtime_lib, dependencies: runtime_deps)
