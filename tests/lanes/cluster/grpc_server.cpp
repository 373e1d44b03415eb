// Serves gRPC on a Unix socket, and leaves the answers to a program, so that a script can be a
// service. For each call it runs `PROGRAM METHOD`, with the request's message as its input, and
// sends its output as the reply. A call of STREAMING_METHOD stays open after that one reply.
// The framing follows doc/PROTOCOL-HTTP2.md of gRPC.
// Usage: grpc-server SOCKET PROGRAM STREAMING_METHOD
#include <nghttp2/nghttp2.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>

#include "common/child.hpp"
#include "common/error.hpp"
#include "common/fd.hpp"
#include "common/files.hpp"
#include "common/process.hpp"

namespace {

using namespace nvshim;

// A message follows one byte that says whether it is compressed, and four for its size.
constexpr std::size_t prefix_size = 5;

struct Call {
  std::string method;
  std::string request;
  std::string unsent;
  bool stays_open = false;
  bool failed = false;
};

struct Connection {
  std::string program;
  std::string streaming_method;
  std::map<int32_t, Call> calls;
};

std::string_view text(const uint8_t* bytes, std::size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view part) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(part.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

void answer(Call& call, const Connection& connection) {
  const Fd input{::memfd_create("request", MFD_CLOEXEC)};
  write_all(input.get(), call.request.substr(prefix_size), "the request");
  ::lseek(input.get(), 0, SEEK_SET);
  const Outcome outcome = run_program({.path = connection.program,
                                       .arguments = {call.method},
                                       .environment = {"PATH=" + environment_variable("PATH")},
                                       .before_exec = [&] { ::dup2(input.get(), STDIN_FILENO); }});
  fmt::print(stderr, "{} {}\n{}", call.method, outcome.failure, outcome.errors);

  call.failed = !outcome.failure.empty();
  if (call.failed) return;
  call.stays_open = call.method == connection.streaming_method;
  call.unsent = '\0';
  for (const unsigned shift : {24U, 16U, 8U, 0U})
    call.unsent += static_cast<char>(outcome.output.size() >> shift);
  call.unsent += outcome.output;
}

ssize_t send_reply(nghttp2_session* session, int32_t stream, uint8_t* buffer, std::size_t room,
                   uint32_t* flags, nghttp2_data_source* source, void* /*connection*/) {
  Call& call = *static_cast<Call*>(source->ptr);
  if (call.unsent.empty() && call.stays_open) return NGHTTP2_ERR_DEFERRED;
  const std::size_t size = call.unsent.copy(reinterpret_cast<char*>(buffer), room);
  call.unsent.erase(0, size);
  if (call.unsent.empty() && !call.stays_open) {
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const nghttp2_nv status = header("grpc-status", call.failed ? "2" : "0");
    nghttp2_submit_trailer(session, stream, &status, 1);
  }
  return static_cast<ssize_t>(size);
}

int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame, const uint8_t* name,
              std::size_t name_size, const uint8_t* value, std::size_t value_size,
              uint8_t /*flags*/, void* connection) {
  if (text(name, name_size) == ":path")
    static_cast<Connection*>(connection)->calls[frame->hd.stream_id].method =
        text(value, value_size);
  return 0;
}

int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t stream, const uint8_t* data,
            std::size_t size, void* connection) {
  static_cast<Connection*>(connection)->calls[stream].request += text(data, size);
  return 0;
}

int on_frame(nghttp2_session* session, const nghttp2_frame* frame, void* user_data) {
  if (frame->hd.type != NGHTTP2_DATA || (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) == 0) return 0;
  Connection& connection = *static_cast<Connection*>(user_data);
  Call& call = connection.calls[frame->hd.stream_id];
  answer(call, connection);
  const std::array headers{header(":status", "200"), header("content-type", "application/grpc")};
  const nghttp2_data_provider reply{.source = {.ptr = &call}, .read_callback = send_reply};
  return nghttp2_submit_response(session, frame->hd.stream_id, headers.data(), headers.size(),
                                 &reply);
}

void serve(const Fd& client, Connection connection) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
  nghttp2_session* session = nullptr;
  nghttp2_session_server_new(&session, callbacks, &connection);
  nghttp2_session_callbacks_del(callbacks);
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, nullptr, 0);

  std::array<uint8_t, 4096> received{};
  for (;;) {
    const uint8_t* pending = nullptr;
    for (ssize_t size = 0; (size = nghttp2_session_mem_send(session, &pending)) > 0;)
      write_all(client.get(), text(pending, static_cast<std::size_t>(size)), "the client");
    const ssize_t size = ::read(client.get(), received.data(), received.size());
    if (size <= 0) break;
    if (nghttp2_session_mem_recv(session, received.data(), static_cast<std::size_t>(size)) < 0)
      break;
  }
  nghttp2_session_del(session);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw Error{"usage: grpc-server SOCKET PROGRAM STREAMING_METHOD"};
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string_view{arguments[1]}.copy(address.sun_path, sizeof address.sun_path - 1);
  const Fd listener{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  if (::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) < 0 ||
      ::listen(listener.get(), 1) < 0)
    throw_errno("listening on {}", arguments[1]);

  // The kubelet keeps one connection, so there is no need to serve two at once.
  while (const Fd client{::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)})
    serve(client, {.program = arguments[2], .streaming_method = arguments[3]});
  throw_errno("accepting a client");
} catch (const std::exception& error) {
  std::fprintf(stderr, "grpc-server: %s\n", error.what());
  return 1;
}
