executable('grpc-server', 'grpc_server.cpp', dependencies: [common_dep, dependency('libnghttp2')])
