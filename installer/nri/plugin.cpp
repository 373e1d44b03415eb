#include "installer/nri/plugin.hpp"

#include "common/error.hpp"
#include "common/log.hpp"
#include "installer/nri/calls.hpp"
#include "installer/nri/connection.hpp"

namespace nvshim::nri {
namespace {

constexpr std::chrono::seconds registration_time{5};
constexpr std::chrono::seconds redial_interval{2};

Frame registration(const Settings& settings) {
  const Request request{.service = "nri.pkg.api.v1alpha1.Runtime",
                        .method = "RegisterPlugin",
                        .payload = encode_registration(settings.name, settings.index)};
  return {.channel = Channel::runtime, .stream = 1, .body = encode_request(request)};
}

void check_accepted(const Response& response) {
  if (response.status != Status::ok)
    throw Error{"the engine refused the plugin: " + printable(response.message),
                Remedy{"check NRI_PLUGIN_INDEX, and see the engine's log"}};
}

// Returns when stopped and throws when the connection ends. Sets `registered` on the way.
void serve_connection(const Settings& settings, const Fd& stop, bool& registered) {
  Connection connection{settings.socket, stop};
  connection.send(registration(settings));
  // The engine's first call may overtake its reply to ours, so one loop handles both.
  Deadline deadline = Clock::now() + registration_time;
  while (!is_stopped(stop)) {
    for (const Frame& frame : connection.receive(deadline)) {
      if (frame.channel == Channel::plugin && frame.type == FrameType::request) {
        connection.send({.stream = frame.stream,
                         .type = FrameType::response,
                         .body = encode_response(answer(frame.body, settings))});
      } else if (frame.channel == Channel::runtime && frame.type == FrameType::response) {
        check_accepted(decode_response(frame.body));
        registered = true;
        deadline.reset();
        log::info(fmt::format("registered the NRI plugin {}-{}", settings.index,
                              printable(settings.name)));
      }
    }
  }
}

}  // namespace

void serve(const Settings& settings, const Fd& stop) {
  bool first = true;
  std::string last_failure;
  do {
    bool registered = false;
    try {
      serve_connection(settings, stop, registered);
    } catch (Error& error) {
      error.add_context("NRI socket {}", printable(settings.socket));
      if (first && !registered) {
        error.suggest("check that the engine is running with NRI enabled, and check NRI_SOCKET");
        throw;
      }
      // An engine that stays down would otherwise fill the log.
      if (registered || error.cause() != last_failure)
        log::warning(
            fmt::format("{}; redialling every {} s, and until then annotations add no devices",
                        error.cause(), redial_interval.count()));
      last_failure = error.cause();
    }
    first = false;
  } while (!is_stopped(stop, redial_interval));
}

}  // namespace nvshim::nri
