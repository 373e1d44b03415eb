// The field numbers are those of ttrpc's request.proto and NRI's api.proto.
#include "installer/nri/messages.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "common/error.hpp"

namespace nvshim::nri {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;
using protozero::pbf_writer;

// Calls `read` at each field of that number. protozero only asserts a field's type, so we check it.
template <typename Read>
void read_fields(std::string_view message, unsigned number, pbf_wire_type type, Read read) {
  try {
    for (pbf_reader field{message.data(), message.size()}; field.next(number);) {
      if (field.wire_type() != type)
        throw Error{fmt::format("corrupt NRI message: field {} has the wrong type", number)};
      read(field);
    }
  } catch (const protozero::exception& failure) {
    throw Error{fmt::format("corrupt NRI message: {}", failure.what())};
  }
}

std::vector<std::string_view> repeated_field(std::string_view message, unsigned number) {
  std::vector<std::string_view> values;
  read_fields(message, number, pbf_wire_type::length_delimited, [&](pbf_reader& field) {
    const auto value = field.get_view();
    values.emplace_back(value.data(), value.size());
  });
  return values;
}

// A string or a message.
std::string text_field(std::string_view message, unsigned number) {
  const auto values = repeated_field(message, number);
  return values.empty() ? "" : std::string{values.back()};
}

int number_field(std::string_view message, unsigned number) {
  int value = 0;
  read_fields(message, number, pbf_wire_type::varint,
              [&](pbf_reader& field) { value = field.get_int32(); });
  return value;
}

std::string text(unsigned number, const std::string& value) {
  std::string bytes;
  if (!value.empty()) pbf_writer{bytes}.add_string(number, value);
  return bytes;
}

std::string integer(unsigned number, int value) {
  std::string bytes;
  if (value != 0) pbf_writer{bytes}.add_int32(number, value);
  return bytes;
}

}  // namespace

std::string encode_request(const Request& request) {
  return text(1, request.service) + text(2, request.method) + text(3, request.payload);
}

Request decode_request(std::string_view bytes) {
  return {.service = text_field(bytes, 1),
          .method = text_field(bytes, 2),
          .payload = text_field(bytes, 3)};
}

std::string encode_response(const Response& response) {
  const std::string status =
      integer(1, static_cast<int>(response.status)) + text(2, response.message);
  return text(1, status) + text(2, response.payload);
}

Response decode_response(std::string_view bytes) {
  const std::string status = text_field(bytes, 1);
  return {.status = static_cast<Status>(number_field(status, 1)),
          .message = text_field(status, 2),
          .payload = text_field(bytes, 2)};
}

std::string encode_registration(const std::string& name, const std::string& index) {
  return text(1, name) + text(2, index);
}

EngineVersion decode_configure(std::string_view bytes) {
  return {.name = text_field(bytes, 2), .version = text_field(bytes, 3)};
}

std::string encode_subscription() {
  constexpr int create_container_event = 1 << 3;
  return integer(2, create_container_event);
}

std::string synchronize_reply(std::string_view request) {
  return integer(2, number_field(request, 3));
}

NewContainer decode_create_container(std::string_view bytes) {
  const std::string pod = text_field(bytes, 1);
  NewContainer container{.name = text_field(text_field(bytes, 2), 3),
                         .pod = text_field(pod, 2),
                         .pod_namespace = text_field(pod, 4)};
  for (const std::string_view entry : repeated_field(pod, 6))
    container.pod_annotations[text_field(entry, 1)] = text_field(entry, 2);
  return container;
}

std::string encode_adjustment(const Strings& cdi_devices) {
  std::string adjustment;
  for (const std::string& name : cdi_devices) adjustment += text(8, text(1, name));
  return text(1, adjustment);
}

}  // namespace nvshim::nri
