// NRI's framing: ttrpc frames, in two byte streams that are multiplexed on one socket.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/limits.hpp"

namespace nvshim::nri {

inline constexpr std::size_t max_frame_body = 4 * mebibyte;  // ttrpc's own limit

// Named for the side that answers the calls on it.
enum class Channel : std::uint8_t { plugin = 1, runtime = 2 };
enum class FrameType : std::uint8_t { request = 1, response = 2 };

struct Frame {
  Channel channel = Channel::plugin;
  std::uint32_t stream = 0;  // a response repeats its request's
  FrameType type = FrameType::request;
  std::string body;

  bool operator==(const Frame&) const = default;
};

std::string encode_frame(const Frame& frame);

class FrameReader {
 public:
  // The frames that these bytes complete. A bad header throws as soon as it is whole, so no more
  // than the limit is ever waited for.
  std::vector<Frame> feed(std::string_view bytes);

 private:
  std::string unsorted_;
  std::array<std::string, 2> channels_;
};

}  // namespace nvshim::nri
