engines_deps = [common_dep]
engines_lib = static_library('engines',
  files('change.cpp', 'containerd.cpp', 'containerd_files.cpp', 'crio.cpp', 'diff.cpp',
        'docker.cpp', 'editor.cpp', 'handlers.cpp', 'json_text.cpp', 'registration.cpp',
        'toml_text.cpp'),
  dependencies: engines_deps)
engines_dep = declare_dependency(link_with: engines_lib, dependencies: engines_deps)
