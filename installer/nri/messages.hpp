// The few protobuf fields of ttrpc and NRI that the plugin uses. Others are skipped, and a corrupt
// message throws.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/text.hpp"

namespace nvshim::nri {

struct Request {
  std::string service, method, payload;
};

// gRPC's codes. A peer may send others.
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
// Asks for CreateContainer alone.
std::string encode_subscription();
// The engine sends a long list of pods in parts, and each reply must repeat whether more follow.
std::string synchronize_reply(std::string_view request);
NewContainer decode_create_container(std::string_view bytes);
std::string encode_adjustment(const Strings& cdi_devices);

}  // namespace nvshim::nri
