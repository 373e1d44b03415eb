# Only the cluster lane needs nghttp2, so the other tests build without it.
nghttp2_dep = dependency('libnghttp2', required: false)
if nghttp2_dep.found()
  executable('grpc-server', 'grpc_server.cpp', dependencies: [common_dep, nghttp2_dep])
endif
