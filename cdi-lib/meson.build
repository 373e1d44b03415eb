yaml_dep = dependency('yaml-0.1', static: static)

cdi_sources = files(
  'apply.cpp', 'names.cpp', 'parse.cpp', 'registry.cpp', 'spec.cpp', 'validate.cpp', 'write.cpp',
  'yaml_reader.cpp')
all_sources += cdi_sources
cdi_lib = static_library('cdi', custom_target(input: cdi_sources, kwargs: unity),
  dependencies: [oci_spec_dep, yaml_dep])
cdi_dep = declare_dependency(link_with: cdi_lib, dependencies: oci_spec_dep)

# For other projects: one archive, with the two folders that this one stands on.
static_library('nvshim-cdi',
  link_whole: [cdi_lib, oci_spec_lib, common_lib, core_lib], install: true)
install_headers('apply.hpp', 'names.hpp', 'parse.hpp', 'registry.hpp', 'spec.hpp', 'validate.hpp',
  'write.hpp', subdir: 'nvshim/cdi-lib')
install_headers('../oci-spec/spec.hpp', subdir: 'nvshim/oci-spec')
install_headers('../common/error.hpp', '../common/json.hpp', '../common/text.hpp',
  subdir: 'nvshim/common')
import('pkgconfig').generate(name: 'nvshim-cdi',
  description: 'Read, validate, write and apply Container Device Interface specs',
  libraries: ['-L${libdir}', '-lnvshim-cdi'], subdirs: 'nvshim',
  requires: ['fmt', 'nlohmann_json', 'yaml-0.1'])

executable('cdi-inject', 'example/inject.cpp', dependencies: cdi_dep, build_by_default: false)
