#include "engines/toml_text.hpp"

#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/escapes.hpp"
#include "common/toml.hpp"
#include "common/toml_scanner.hpp"
#include "engines/editor.hpp"

namespace nvshim::engines {
namespace {

// Offsets into the text.
struct Statement {
  enum class Kind { other, header, assignment };

  Kind kind = Kind::other;
  std::size_t begin = 0;
  std::size_t end = 0;  // after its newline
  Strings table;        // the one that it is in, or opens
  Strings key;          // of an assignment, from the root
  std::size_t value_begin = 0;
  std::size_t value_end = 0;
  bool opens_element = false;  // a [[header]]
};
using Kind = Statement::Kind;

void read_assignment(std::string_view text, Statement& statement) {
  const std::string_view line = text.substr(statement.begin, statement.end - statement.begin);
  TomlScanner scanner{line};
  while (!scanner.done() && scanner.next() != '=') continue;
  statement.kind = Kind::assignment;
  statement.key = statement.table;
  append(statement.key, parse_toml_key(line.substr(0, scanner.position() - 1)).value_or(Strings{}));
  statement.value_begin = statement.begin + line.find_first_not_of(" \t", scanner.position());
  while (!scanner.done())
    if (!contains(std::string_view{"# \t\r\n"}, scanner.next()))
      statement.value_end = statement.begin + scanner.position();
}

// The text must be valid TOML.
std::vector<Statement> read_statements(std::string_view text) {
  std::vector<Statement> statements;
  Strings table;
  for (std::size_t at = text.size() - without_bom(text).size(); at < text.size();
       at = statements.back().end) {
    Statement statement{
        .begin = at, .end = at + toml_statement_length(text.substr(at)), .table = table};
    const std::string_view line = trim(text.substr(at, statement.end - at));
    if (line.starts_with('[')) {
      TomlScanner scanner{line};
      while (!scanner.done() && scanner.next() != ']') continue;
      const std::size_t start = line.find_first_not_of('[');
      statement.kind = Kind::header;
      statement.opens_element = start > 1;
      statement.table = table =
          parse_toml_key(line.substr(start, scanner.position() - 1 - start)).value_or(Strings{});
    } else if (!line.empty() && !line.starts_with('#')) {
      read_assignment(text, statement);
    }
    statements.push_back(std::move(statement));
  }
  return statements;
}

bool starts_with(const Strings& key, const Strings& prefix) {
  return key.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), key.begin());
}

Strings after(const Strings& key, const Strings& prefix) {
  return {key.begin() + static_cast<std::ptrdiff_t>(prefix.size()), key.end()};
}

// Adds a line to `table`'s own section: below a commented-out line for the same key if there is
// one, otherwise after its last setting.
std::string with_line_in(const std::string& text, const std::vector<Statement>& statements,
                         const Strings& table, const Strings& key, const std::string& assignment) {
  std::size_t at = text.size() - without_bom(text).size();
  std::string indent;
  for (const Statement& statement : statements) {
    if (statement.table != table) continue;
    const std::string_view line =
        std::string_view{text}.substr(statement.begin, statement.end - statement.begin);
    const auto commented = statement.kind == Kind::other ? cut(line, "#") : std::nullopt;
    const auto sides = commented ? cut(commented->second, "=") : std::nullopt;
    const bool is_its_comment = sides && trim(sides->first) == toml_key(key);
    if (statement.kind == Kind::other && !is_its_comment) continue;
    at = statement.end;
    indent = line.substr(0, line.find_first_not_of(" \t"));
    if (is_its_comment) break;
  }
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";
  const bool mid_line = at == text.size() && !without_bom(text).empty() && !text.ends_with('\n');
  return std::string{text}.insert(
      at, mid_line ? newline + indent + assignment : indent + assignment + newline);
}

Strings ways_to_add(const std::string& text, const std::vector<Statement>& statements,
                    const Strings& key, const Json& value) {
  const auto in_section = [&](const Strings& table) {
    const Strings rest = after(key, table);
    return with_line_in(text, statements, table, rest, toml_key(rest) + " = " + toml_value(value));
  };
  Strings table{key.begin(), key.end() - 1};
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";
  Strings ways{in_section(table),
               fmt::format("{1}{2}[{3}]{0}{4} = {5}{0}", newline, text,
                           text.empty()           ? ""
                           : text.ends_with('\n') ? newline
                                                  : newline + newline,
                           toml_key(table), toml_key({key.back()}), toml_value(value))};
  while (!table.empty()) {
    table.pop_back();
    ways.push_back(in_section(table));
  }
  return ways;
}

std::string with_value(std::string text, const Statement& statement, const Json& value) {
  return text.replace(statement.value_begin, statement.value_end - statement.value_begin,
                      toml_value(value));
}

// Adds or removes one item of a list, which may run over several lines and hold comments.
Strings ways_to_change_list(const std::string& text, const Statement& statement, const Json& list) {
  const std::string_view value = std::string_view{text}.substr(
      statement.value_begin, statement.value_end - statement.value_begin);
  if (!list.is_array() || !value.starts_with('[')) return {};
  Strings ways;
  std::size_t item_end = 1;
  for (TomlScanner scanner{value.substr(0, value.size() - 1)}; !scanner.done();) {
    const char c = scanner.next();
    if (contains(std::string_view{"#, \t\r\n"}, c)) continue;
    if (c != '[') {
      // Without this item and the comma before it; for the first, without the comma after it.
      const std::size_t end =
          item_end == 1 ? std::min(value.find_first_not_of(", ", scanner.position()), value.size())
                        : scanner.position();
      ways.push_back(std::string{text}.erase(statement.value_begin + item_end, end - item_end));
    }
    item_end = scanner.position();
  }
  if (!list.empty())
    ways.push_back(std::string{text}.insert(statement.value_begin + item_end,
                                            (item_end == 1 ? "" : ", ") + toml_value(list.back())));
  return ways;
}

}  // namespace

std::string toml_key(const Strings& key) {
  Strings parts;
  for (const std::string& name : key) {
    const bool bare = !name.empty() && std::ranges::all_of(name, [](char c) {
      return is_letter(c) || is_digit(c) || c == '-' || c == '_';
    });
    parts.push_back(bare ? name : toml_value(name));
  }
  return join(parts, ".");
}

std::string toml_value(const Json& value) {
  if (!value.is_structured()) return with_portable_escapes(dump_json(value));
  Strings items;
  for (auto item = value.begin(); item != value.end(); ++item)
    items.push_back((value.is_object() ? toml_key({item.key()}) + " = " : "") + toml_value(*item));
  if (value.is_array()) return "[" + join(items) + "]";
  return items.empty() ? "{}" : "{ " + join(items) + " }";
}

Strings toml_ways_to_set(const std::string& text, const Strings& key, const Json& wanted) {
  const std::vector<Statement> statements = read_statements(text);
  // The key's own line, or that of an inline table which holds it.
  for (const Statement& statement : statements) {
    if (statement.kind != Kind::assignment || !starts_with(key, statement.key)) continue;
    const Json value = value_at(wanted, statement.key);
    return ways_to_change_list(text, statement, value) +
           Strings{with_value(text, statement, value)};
  }
  return ways_to_add(text, statements, key, value_at(wanted, key));
}

std::string toml_without(const std::string& text, const Strings& key, const Json& wanted) {
  std::string result = text;
  const std::vector<Statement> statements = read_statements(text);
  bool header_went = false;
  for (std::size_t i = statements.size(); i-- > 0;) {
    const Statement& statement = statements[i];
    const std::size_t size = statement.end - statement.begin;
    const Strings& own = statement.kind == Kind::header ? statement.table : statement.key;
    // A table takes the blank line above it along.
    const bool goes = statement.kind == Kind::other
                          ? header_went && trim(text.substr(statement.begin, size)).empty()
                          : starts_with(own, key);
    header_went = goes && statement.kind == Kind::header;
    if (goes)
      result.erase(statement.begin, size);
    else if (statement.kind == Kind::assignment && starts_with(key, own))
      result = with_value(result, statement, value_at(wanted, own));
  }
  return result;
}

std::string toml_without_new_empty_tables(std::string text, const std::string& original) {
  const std::vector<Statement> old = read_statements(original);
  const std::vector<Statement> now = read_statements(text);
  const auto is_blank = [&](const Statement& line) {
    return trim(text.substr(line.begin, line.end - line.begin)).empty();
  };
  // Inside an array of tables, even an empty table is part of the array's value.
  const auto is_in_array = [&](const Statement& header) {
    return std::ranges::any_of(now, [&](const Statement& other) {
      return other.opens_element && starts_with(header.table, other.table);
    });
  };
  bool is_empty = true;
  for (std::size_t i = now.size(); i-- > 0;) {
    if (now[i].kind != Kind::header) {
      is_empty = is_empty && is_blank(now[i]);
    } else if (std::exchange(is_empty, true) && !is_in_array(now[i]) &&
               std::ranges::count(old, now[i].table, &Statement::table) == 0) {
      const std::size_t end = now[i].end;
      if (i > 0 && is_blank(now[i - 1])) --i;
      text.erase(now[i].begin, end - now[i].begin);
    }
  }
  return text;
}

}  // namespace nvshim::engines
