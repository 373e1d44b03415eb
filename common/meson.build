# Debian ships no static fmt, so fmt.cpp compiles it from its headers.
fmt_dep = dependency('fmt', version: '>= 9').partial_dependency(includes: true)
# Nor a static toml++, whose pkg-config flags ask for the shared one.
toml_dep = dependency('tomlplusplus', version: '>= 3.3').partial_dependency(includes: true)
json_dep = dependency('nlohmann_json', version: '>= 3.11')

version_header = configure_file(output: 'version.hpp',
  configuration: {'NVSHIM_VERSION': '"@0@"'.format(meson.project_version())})

common_lib = static_library('common',
  files('child.cpp', 'confined_root.cpp', 'elf.cpp', 'error.cpp', 'files.cpp', 'fmt.cpp',
        'json.cpp', 'ld_cache.cpp', 'log.cpp', 'mountinfo.cpp', 'paths.cpp', 'process.cpp',
        'text.cpp', 'toml.cpp', 'escapes.cpp'),
  include_directories: root_inc, dependencies: [fmt_dep, json_dep, toml_dep])
common_dep = declare_dependency(link_with: common_lib,
  include_directories: root_inc, dependencies: [fmt_dep, json_dep])

# Command lines are a library apart, so that the runtime and cdi-lib never link Boost.
commands_lib = static_library('commands', 'commands.cpp',
  dependencies: [common_dep, dependency('boost', modules: 'program_options', static: static)])
commands_dep = declare_dependency(link_with: commands_lib)
