#include "runtime/logging.hpp"

#include "common/log.hpp"

namespace nvshim::runtime {
namespace {

using Kind = log::Sink::Kind;

log::Format format_of(const oci::CommandLine& command) {
  return command.log_format == "json" ? log::Format::json : log::Format::text;
}

}  // namespace

void log_for_engine(const oci::CommandLine& command) {
  // Like runc, without --log we log to stderr: warnings too, and as JSON if that is asked for.
  const bool only_stderr = command.log.empty();
  const bool as_json = only_stderr && format_of(command) == log::Format::json;
  log::add_sink({Kind::standard_error, "nvidia-container-runtime",
                 as_json ? log::Format::json : log::Format::plain,
                 only_stderr ? log::Level::warning : log::Level::error});

  // crun's BACKEND:TARGET. journald listens on syslog's socket too.
  const auto [backend, target] = cut(command.log, ":").value_or(std::pair{"", ""});
  if (backend == "syslog" || backend == "journald")
    log::add_sink({Kind::syslog, std::string{target}});
  else
    log::add_sink(
        {Kind::file, backend == "file" ? std::string{target} : command.log, format_of(command)});
}

void log_for_operator(const oci::CommandLine& command, const config::Config& config) {
  log::add_sink({Kind::file, config.runtime_debug, format_of(command)});
  log::set_level(command.debug ? log::Level::debug
                               : log::parse_level(config.log_level).value_or(log::Level::info));
}

}  // namespace nvshim::runtime
