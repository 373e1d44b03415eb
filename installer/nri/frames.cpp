#include "installer/nri/frames.hpp"

#include "common/error.hpp"

namespace nvshim::nri {
namespace {

constexpr std::size_t mux_header_size = 8;     // channel, length
constexpr std::size_t ttrpc_header_size = 10;  // length, stream, type, flags

std::uint32_t number_at(std::string_view bytes, std::size_t at) {
  std::uint32_t number = 0;
  for (const char byte : bytes.substr(at, 4))
    number = number << 8 | static_cast<std::uint8_t>(byte);
  return number;
}

void append_number(std::string& bytes, std::size_t number) {
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
}

[[noreturn]] void refuse(const std::string& what) {
  throw Error{"the engine sent " + what, Remedy{"check that NRI_SOCKET names an NRI socket"}};
}

std::size_t length_at(std::string_view bytes, std::size_t at, std::size_t limit) {
  const std::size_t length = number_at(bytes, at);
  if (length > limit)
    refuse(fmt::format("a frame of {} bytes, over the limit of {}", length, limit));
  return length;
}

// Moves the whole frames at the start of one channel's bytes to `frames`.
void take_frames(Channel channel, std::string& bytes, std::vector<Frame>& frames) {
  std::string_view rest = bytes;
  while (rest.size() >= ttrpc_header_size) {
    const std::size_t length = length_at(rest, 0, max_frame_body);
    const auto type = static_cast<FrameType>(rest[8]);
    if (type != FrameType::request && type != FrameType::response)
      refuse(fmt::format("a frame of the unknown type {}", static_cast<unsigned>(type)));
    if (rest.size() < ttrpc_header_size + length) break;
    frames.push_back({.channel = channel,
                      .stream = number_at(rest, 4),
                      .type = type,
                      .body = std::string{rest.substr(ttrpc_header_size, length)}});
    rest.remove_prefix(ttrpc_header_size + length);
  }
  bytes.erase(0, bytes.size() - rest.size());
}

}  // namespace

std::string encode_frame(const Frame& frame) {
  std::string bytes;
  append_number(bytes, static_cast<std::size_t>(frame.channel));
  append_number(bytes, ttrpc_header_size + frame.body.size());
  append_number(bytes, frame.body.size());
  append_number(bytes, frame.stream);
  bytes += static_cast<char>(frame.type);
  bytes += '\0';
  return bytes + frame.body;
}

std::vector<Frame> FrameReader::feed(std::string_view bytes) {
  unsorted_ += bytes;
  std::vector<Frame> frames;
  std::string_view rest = unsorted_;
  while (rest.size() >= mux_header_size) {
    const std::size_t channel = number_at(rest, 0);
    if (channel < 1 || channel > channels_.size())
      refuse(fmt::format("a frame for the unknown connection {}", channel));
    const std::size_t length = length_at(rest, 4, ttrpc_header_size + max_frame_body);
    if (rest.size() < mux_header_size + length) break;
    std::string& sorted = channels_[channel - 1];
    sorted += rest.substr(mux_header_size, length);
    take_frames(static_cast<Channel>(channel), sorted, frames);
    rest.remove_prefix(mux_header_size + length);
  }
  unsorted_.erase(0, unsorted_.size() - rest.size());
  return frames;
}

}  // namespace nvshim::nri
