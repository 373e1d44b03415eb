#include "engines/toml_text.hpp"

#include <nlohmann/json.hpp>

#include "common/format.hpp"
#include "common/toml.hpp"
#include "engines/editor.hpp"

namespace nvshim::engines {
namespace {

// A header, an assignment, or a line that is blank or a comment. Offsets are into the whole text.
struct Statement {
  enum class Kind { other, header, assignment };

  Kind kind = Kind::other;
  std::size_t begin = 0;
  std::string_view text;  // with its newline
  Strings table;          // the one that it is in, or opens
  Strings key;            // of a header or an assignment, from the root
  std::size_t value_begin = 0;
  std::string_view value;

  std::size_t end() const { return begin + text.size(); }
  bool is_blank() const { return trim(text).empty(); }
};
using Kind = Statement::Kind;

void read_header(Statement& statement) {
  const std::string_view line = trim(statement.text);
  TomlScanner scanner{line};
  while (!scanner.done() && scanner.next() != ']') continue;
  const std::size_t start = line.find_first_not_of('[');
  statement.kind = Kind::header;
  statement.key = statement.table =
      parse_toml_key(line.substr(start, scanner.position() - 1 - start)).value_or(Strings{});
}

void read_assignment(Statement& statement) {
  const std::string_view line = statement.text;
  TomlScanner scanner{line};
  while (!scanner.done() && scanner.next() != '=') continue;
  statement.kind = Kind::assignment;
  statement.key =
      statement.table + parse_toml_key(line.substr(0, scanner.position() - 1)).value_or(Strings{});
  const std::size_t start = line.find_first_not_of(" \t", scanner.position());
  statement.value_begin = statement.begin + start;
  while (!scanner.done())
    if (!contains(std::string_view{"# \t\r\n"}, scanner.next()))
      statement.value = line.substr(start, scanner.position() - start);
}

// The text must be valid TOML, and must outlive the result.
std::vector<Statement> read_statements(std::string_view text) {
  std::vector<Statement> statements;
  for (std::string_view rest = without_bom(text); !rest.empty();) {
    Statement statement{.begin = text.size() - rest.size(),
                        .text = rest.substr(0, toml_statement_length(rest)),
                        .table = statements.empty() ? Strings{} : statements.back().table};
    if (trim(statement.text).starts_with('['))
      read_header(statement);
    else if (!statement.is_blank() && !trim(statement.text).starts_with('#'))
      read_assignment(statement);
    rest.remove_prefix(statement.text.size());
    statements.push_back(std::move(statement));
  }
  return statements;
}

bool starts_with(const Strings& key, const Strings& prefix) {
  return key.size() >= prefix.size() && std::equal(prefix.begin(), prefix.end(), key.begin());
}

// Adds the setting to `table`'s own section: below a commented-out line for the same key if there
// is one, otherwise after its last setting.
std::string with_line_in(const std::string& text, const std::vector<Statement>& statements,
                         const Strings& table, const Strings& key, const Json& value) {
  const std::string name = toml_key({key.begin() + std::ssize(table), key.end()});
  std::size_t at = text.size() - without_bom(text).size();
  std::string indent;
  for (const Statement& statement : statements) {
    if (statement.table != table) continue;
    const std::string_view line = statement.text;
    const auto commented = statement.kind == Kind::other ? cut(line, "#") : std::nullopt;
    const auto sides = commented ? cut(commented->second, "=") : std::nullopt;
    const bool is_its_comment = sides && trim(sides->first) == name;
    if (statement.kind == Kind::other && !is_its_comment) continue;
    at = statement.end();
    indent = line.substr(0, line.find_first_not_of(" \t"));
    if (is_its_comment) break;
  }
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";
  const bool mid_line = at == text.size() && !without_bom(text).empty() && !text.ends_with('\n');
  const std::string line = indent + name + " = " + toml_value(value);
  return std::string{text}.insert(at, mid_line ? newline + line : line + newline);
}

Strings ways_to_add(const std::string& text, const std::vector<Statement>& statements,
                    const Strings& key, const Json& value) {
  Strings table{key.begin(), key.end() - 1};
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";
  const std::string gap = text.empty() ? "" : text.ends_with('\n') ? newline : newline + newline;
  const std::string section = fmt::format("[{1}]{0}{2} = {3}{0}", newline, toml_key(table),
                                          toml_key({key.back()}), toml_value(value));
  Strings ways{with_line_in(text, statements, table, key, value), text + gap + section};
  while (!table.empty()) {
    table.pop_back();
    ways.push_back(with_line_in(text, statements, table, key, value));
  }
  return ways;
}

std::string with_value(std::string text, const Statement& statement, const Json& value) {
  return text.replace(statement.value_begin, statement.value.size(), toml_value(value));
}

// Adds or removes one item of a list, which may run over several lines and hold comments.
Strings ways_to_change_list(const std::string& text, const Statement& statement, const Json& list) {
  const std::string_view value = statement.value;
  if (!list.is_array() || !value.starts_with('[')) return {};
  Strings ways;
  std::size_t item_end = 1;
  for (TomlScanner scanner{value.substr(0, value.size() - 1)}; !scanner.done();) {
    const char c = scanner.next();
    if (contains(std::string_view{"#, \t\r\n"}, c)) continue;
    if (c != '[') {
      // An item takes the comma before it along. The first item takes the one after it.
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
  // The key may have a line of its own, or be part of an inline table's.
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
    // A table takes the blank line above it along.
    const bool goes = statement.kind == Kind::other ? header_went && statement.is_blank()
                                                    : starts_with(statement.key, key);
    header_went = goes && statement.kind == Kind::header;
    if (goes)
      result.erase(statement.begin, statement.text.size());
    else if (statement.kind == Kind::assignment && starts_with(key, statement.key))
      result = with_value(result, statement, value_at(wanted, statement.key));
  }
  return result;
}

std::string toml_without_new_empty_tables(const std::string& text, const std::string& original) {
  std::string result = text;
  const std::vector<Statement> old = read_statements(original);
  const std::vector<Statement> now = read_statements(text);
  // Inside an array of tables, even an empty table is part of the array's value.
  const auto is_in_array = [&](const Statement& header) {
    return std::ranges::any_of(now, [&](const Statement& other) {
      return trim(other.text).starts_with("[[") && starts_with(header.table, other.table);
    });
  };
  bool is_empty = true;
  for (std::size_t i = now.size(); i-- > 0;) {
    if (now[i].kind != Kind::header) {
      is_empty = is_empty && now[i].is_blank();
    } else if (std::exchange(is_empty, true) && !is_in_array(now[i]) &&
               std::ranges::count(old, now[i].table, &Statement::table) == 0) {
      const std::size_t end = now[i].end();
      if (i > 0 && now[i - 1].is_blank()) --i;
      result.erase(now[i].begin, end - now[i].begin);
    }
  }
  return result;
}

}  // namespace nvshim::engines
