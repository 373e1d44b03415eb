oci_spec_sources = files('spec.cpp', 'spec_edits.cpp', 'state.cpp')
all_sources += oci_spec_sources
oci_spec_lib = static_library('oci-spec', custom_target(input: oci_spec_sources, kwargs: unity),
  files('command_line.cpp'), dependencies: common_dep)
oci_spec_dep = declare_dependency(link_with: oci_spec_lib, dependencies: common_dep)
