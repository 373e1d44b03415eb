oci_spec_sources = files('spec.cpp', 'spec_edits.cpp', 'state.cpp')
all_sources += oci_spec_sources
oci_spec_lib = static_library('oci-spec', custom_target(input: oci_spec_sources, kwargs: unity),
  dependencies: common_dep)
# This is apart because cdi-lib's installed archive holds the rest.
runc_command_line_lib = static_library('runc-command-line', 'command_line.cpp',
  dependencies: common_dep, override_options: optimize_for_size)
oci_spec_dep = declare_dependency(link_with: [oci_spec_lib, runc_command_line_lib],
  dependencies: common_dep)
