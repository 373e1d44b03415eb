// ASan calls sigaltstack when an exception is thrown, and UBSan probes memory through a pipe. In a
// sanitized build, the linker sends seccomp_load here, so that the confined process may make both.
#include <seccomp.h>

#include <initializer_list>

extern "C" int __real_seccomp_load(scmp_filter_ctx filter);

extern "C" int __wrap_seccomp_load(scmp_filter_ctx filter) {
  for (const int call : {SCMP_SYS(sigaltstack), SCMP_SYS(pipe2)})
    ::seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
  return __real_seccomp_load(filter);
}
