# Only scripts/fuzz builds it, with clang. Other builds declare it for clang-tidy's sake.
executable('fuzz',
  files('main.cpp', 'command_lines.cpp', 'documents.cpp', 'driver_text.cpp', 'image_files.cpp',
        'nri.cpp'),
  dependencies: [ctk_dep, installer_dep], link_args: '-fsanitize=fuzzer', build_by_default: false)
