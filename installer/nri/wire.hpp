// NRI's wire format: ttrpc frames in two byte streams that share one socket, and the few protobuf
// fields in them that the plugin uses. Other fields are skipped, and a corrupt message throws.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "common/limits.hpp"
#include "common/text.hpp"

namespace nvshim::nri {

inline constexpr std::size_t max_frame_body = 4 * mebibyte;  // ttrpc's own limit

// A channel is named for the side that answers the calls on it.
enum class Channel : std::uint8_t { plugin = 1, runtime = 2 };
enum class FrameType : std::uint8_t { request = 1, response = 2 };

struct Frame {
  Channel channel = Channel::plugin;
  std::uint32_t stream = 0;  // A response repeats its request's.
  FrameType type = FrameType::request;
  std::string body;

  bool operator==(const Frame&) const = default;
};

std::string encode_frame(const Frame& frame);

class FrameReader {
 public:
  // Returns the frames that these bytes complete. A bad header throws as soon as it is whole, so no
  // more than the limit is ever waited for.
  std::vector<Frame> feed(std::string_view bytes);

 private:
  std::string socket_bytes_;
  std::array<std::string, 2> channel_bytes_;
};

struct Request {
  std::string service, method, payload;
};

// These are gRPC's codes. A peer may send others.
enum class Status { ok = 0, invalid_argument = 3, unimplemented = 12 };

struct Response {
  Status status = Status::ok;
  std::string message, payload;
};

struct EngineVersion {
  std::string name, version;
};

struct NewContainer {
  std::string name, pod, pod_namespace;
  std::map<std::string, std::string> pod_annotations;
};

std::string encode_request(const Request& request);
Request decode_request(std::string_view bytes);
std::string encode_response(const Response& response);
Response decode_response(std::string_view bytes);

std::string encode_registration(const std::string& name, const std::string& index);
EngineVersion decode_configure(std::string_view bytes);
// The plugin subscribes to CreateContainer alone.
std::string encode_subscription();
// The engine sends a long list of pods in parts, and each reply must repeat whether more follow.
std::string synchronize_reply(std::string_view request);
NewContainer decode_create_container(std::string_view bytes);
std::string encode_adjustment(const Strings& cdi_devices);

}  // namespace nvshim::nri
