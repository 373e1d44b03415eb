subdir('sim')
subdir('bench')
subdir('unit')
subdir('fuzz')
subdir('coverage')
subdir('lanes/cluster')

# cdi_lib.bats builds this against the installed library. It is listed here for clang-tidy.
all_sources += files('e2e/released-example.cpp')
