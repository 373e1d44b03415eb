custom_target('sim-libraries', output: 'libraries', build_by_default: true,
  command: [files('build-libraries'), '@OUTPUT@', cpp.cmd_array()[-1]])
executable('syscall-filter', 'syscall_filter.cpp', dependencies: dependency('libseccomp'))
executable('load-library', 'load_library.cpp', cpp_args: '-fno-exceptions',
  dependencies: dependency('dl'))
# Its own C++ library is linked in, so that it loads in a container that has only libc.
shared_library('nvidia-ml', 'nvml.cpp', soversion: '1',
  link_args: ['-static-libstdc++', '-static-libgcc'])
shared_library('dxcore', 'dxcore.cpp', link_args: ['-static-libstdc++', '-static-libgcc'])
