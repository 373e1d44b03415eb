// What an engine sends to the NRI plugin.
#include "installer/nri/plugin.hpp"
#include "tests/fuzz/target.hpp"

namespace nvshim::fuzz {
namespace {

using namespace nri;

std::optional<std::vector<Frame>> read_frames(std::string_view bytes, std::size_t at_a_time) {
  return unless_refused([&] {
    FrameReader reader;
    std::vector<Frame> frames;
    for (std::size_t at = 0; at < bytes.size(); at += at_a_time)
      append(frames, reader.feed(bytes.substr(at, at_a_time)));
    return frames;
  });
}

void check_message(std::string_view body) {
  is_refused([&] { decode_response(body); });
  Backlog backlog;
  const Response sent = answer(body, {.namespaces = {"operator"}}, backlog);
  const Response received = decode_response(encode_response(sent));
  expect(received.status == sent.status && received.message == sent.message &&
             received.payload == sent.payload,
         "an answer reads back the same");
}

// The input serves as a stream, as one message and as each call's payload: a mutation seldom
// leaves all the lengths around it right.
void check_nri(std::string_view input) {
  const auto frames = read_frames(input, input.size());
  expect(read_frames(input, 3) == frames, "it does not matter how the bytes arrive");
  for (const Frame& frame : frames.value_or(std::vector<Frame>{})) {
    expect(read_frames(encode_frame(frame), 7) == std::vector{frame},
           "a frame reads back the same");
    check_message(frame.body);
  }
  check_message(input);
  for (const char* method : {"Configure", "Synchronize", "CreateContainer"})
    check_message(encode_request({"nri.pkg.api.v1alpha1.Plugin", method, std::string{input}}));
}

// A protobuf field of fewer than 128 bytes.
std::string field(int number, const std::string& value) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(value.size())} + value;
}

}  // namespace

// The field numbers match pkg/api/api.proto of containerd/nri v0.12.1.
Targets nri_targets() {
  const std::string annotation =
      field(1, "nvidia.cdi.k8s.io/container.main") + field(2, "nvidia.com/gpu=0,a.com/b=c");
  const std::string create =
      field(1, field(2, "pod") + field(4, "operator") + field(6, annotation)) +
      field(2, field(3, "main"));
  const std::string call =
      encode_request({"nri.pkg.api.v1alpha1.Plugin", "CreateContainer", create});
  const std::string reply = encode_response({Status::unimplemented, "no", "x"});
  return {{"nri",
           check_nri,
           {create, call, field(2, "containerd") + field(3, "v2.0.4+k3s1"),
            encode_frame({Channel::plugin, 1, FrameType::request, call}) +
                encode_frame({Channel::runtime, 1, FrameType::response, reply})}}};
}

}  // namespace nvshim::fuzz
