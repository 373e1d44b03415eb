#include "config/toml_settings.hpp"

#include "common/limits.hpp"

namespace nvshim::config {
namespace {

using Settings = std::vector<TomlSetting>;

// What follows a broken header is most likely meant for the table that it spells.
Strings table_of(std::string_view header) {
  const std::string_view name =
      header.substr(std::min(header.find_first_not_of('['), header.size()));
  const std::string_view key = name.substr(0, name.find_first_of("]#"));
  Strings table = parse_toml_key(key).value_or(split_list(key, '.'));
  table.resize(std::min(table.size(), max_nesting));
  return table;
}

// Reads each statement of an invalid file on its own.
void salvage(std::string_view text, TomlSettings& into) {
  Strings table;
  // These bound the time that a file of unclosed lists can take.
  constexpr std::size_t longest_statement = 4096;
  int long_statements_left = 500;
  for (std::size_t lines_before = 0; !text.empty();) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    const bool is_header = trim(line).starts_with('[');
    std::string_view statement = line;
    auto parsed = parse_toml_settings(statement);
    if (!is_header && contains(line, '=') && std::holds_alternative<TomlError>(parsed) &&
        long_statements_left-- > 0) {
      statement = text.substr(
          0, std::max(toml_statement_length(text.substr(0, longest_statement)), line.size()));
      parsed = parse_toml_settings(statement);
    }

    if (is_header) table = table_of(trim(line));
    if (auto* settings = std::get_if<Settings>(&parsed)) {
      for (TomlSetting& setting : *settings) {
        setting.key.insert(setting.key.begin(), table.begin(), table.end());
        setting.line += lines_before;
        into.settings.push_back(std::move(setting));
      }
    } else {
      statement = line;
      into.unreadable.emplace_back(trim(line));
    }
    lines_before += count_lines(statement);
    text.remove_prefix(statement.size());
  }
}

}  // namespace

TomlSettings read_toml_settings(std::string_view written) {
  auto parsed = parse_toml_settings(written);
  if (auto* settings = std::get_if<Settings>(&parsed)) return {std::move(*settings)};

  TomlSettings result{.error = std::get<TomlError>(std::move(parsed))};
  std::string text{without_bom(written)};
  if (!contains(text, '\n')) std::ranges::replace(text, '\r', '\n');
  salvage(text, result);
  return result;
}

}  // namespace nvshim::config
