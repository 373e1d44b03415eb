// The process's log. It never writes to stdout, and a log that cannot be written is no failure.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace nvshim::log {

enum class Level { debug, info, warning, error };

// `text` and `json` are runc's two line formats; `plain` is "name: message", for people.
enum class Format { text, json, plain };

struct Sink {
  enum class Kind { file, standard_error, syslog };

  Kind kind;
  std::string name;  // a file's path, or the program's name
  Format format = Format::plain;
  Level least = Level::debug;
};

std::optional<Level> parse_level(std::string_view name);
// Returns one line with its newline. Control characters in the message are escaped.
std::string format_line(const Sink& sink, Level level, std::string_view message);

void add_sink(Sink sink);
void set_level(Level least);
void write(Level level, std::string_view message);

inline void debug(std::string_view message) { write(Level::debug, message); }
inline void info(std::string_view message) { write(Level::info, message); }
inline void warning(std::string_view message) { write(Level::warning, message); }
inline void error(std::string_view message) { write(Level::error, message); }

}  // namespace nvshim::log
