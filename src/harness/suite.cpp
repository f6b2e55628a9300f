// Reading a suite.
#include "harness/suite.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <sstream>

#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::harness {
namespace {

constexpr std::array<std::string_view, 6> needed_columns = {"type", "m", "n", "k", "a", "b"};
constexpr std::string_view no_break_spaces[] = {"\xc2\xa0", "\xe2\x80\xaf"};

void append_utf8(std::string& text, unsigned point) {
  const int extra = (point >= 0x80 ? 1 : 0) + (point >= 0x800 ? 1 : 0) + (point >= 0x10000 ? 1 : 0);
  text += static_cast<char>((extra == 0 ? 0 : 0xff80U >> extra) | point >> (6 * extra));
  for (int i = extra - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> (6 * i) & 0x3f));
}

std::string from_utf16(std::string_view bytes, std::size_t high_byte) {
  std::string text;
  unsigned lead = 0;
  for (std::size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const unsigned unit = static_cast<unsigned>(static_cast<unsigned char>(bytes[i + high_byte])) << 8 |
                          static_cast<unsigned char>(bytes[i + 1 - high_byte]);
    if (unit >> 10 == 0x36) {
      lead = unit & 0x3ff;
    } else {
      append_utf8(text, unit >> 10 == 0x37 ? 0x10000 + (lead << 10 | (unit & 0x3ff)) : unit);
    }
  }
  return text;
}

// UTF-8 with no byte-order mark, plain spaces, and lines that end in \n.
std::string normalized(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return normalized(from_utf16(bytes, 1));
  if (bytes.starts_with("\xfe\xff")) return normalized(from_utf16(bytes, 0));
  if (bytes.starts_with("PK\3\4")) throw Error("it is a workbook or an archive; save the sheet as CSV");
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  std::string text;
  while (!bytes.empty()) {
    std::size_t taken = bytes.starts_with("\r\n") ? 2 : 1;
    char c = bytes.front() == '\r' ? '\n' : bytes.front();
    for (const std::string_view space : no_break_spaces) {
      if (bytes.starts_with(space)) std::tie(c, taken) = std::pair(' ', space.size());
    }
    text += c;
    bytes.remove_prefix(taken);
  }
  return text;
}

std::string trimmed(const std::string& cell) {
  const std::size_t first = cell.find_first_not_of(" \t");
  return first == std::string::npos ? "" : cell.substr(first, cell.find_last_not_of(" \t") + 1 - first);
}

// Takes one record from the front of the text, or none if a quotation mark is never closed. A quoted cell may hold
// separators, line ends and doubled quotes. All that lies past the limit of columns makes one cell.
std::optional<std::vector<std::string>> take_record(std::string_view& text, char separator) {
  std::vector<std::string> cells(1);
  bool quoted = false;
  for (; !text.empty() && (quoted || text.front() != '\n'); text.remove_prefix(1)) {
    const char c = text.front();
    if (quoted && text.starts_with("\"\"")) {
      cells.back() += c;
      text.remove_prefix(1);
    } else if (c == '"' && (quoted || cells.back().empty())) {
      quoted = !quoted;
    } else if (c == separator && !quoted) {
      if (cells.size() <= most_suite_columns && (separator != ' ' || !cells.back().empty())) cells.emplace_back();
    } else if (c != ' ' || !cells.back().empty()) {
      cells.back() += c;
    }
  }
  if (quoted) return std::nullopt;
  if (!text.empty()) text.remove_prefix(1);
  std::ranges::transform(cells, cells.begin(), trimmed);
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

// 4.096E+03 as 4096. A spreadsheet also saves 1048576 as 1.05E+06, so every digit must be there. Other text stays.
std::string without_exponent(const std::string& cell) {
  const std::size_t mark = lower_case(cell).find("e+");
  if (mark == std::string::npos || cell.find_first_of(".,") != 1) return cell;
  std::size_t exponent = 0;
  const auto [end, error] = std::from_chars(cell.data() + mark + 2, cell.data() + cell.size(), exponent);
  if (error != std::errc{} || end != cell.data() + cell.size() || mark < 2 || exponent > mark - 2) return cell;
  if (cell.find_first_not_of('0', 2 + exponent) != mark) return cell;
  return cell[0] + cell.substr(2, exponent);
}

// Spreadsheets may write 4096 as 4096.0 or 4,096. Only 4.000 could mean two numbers.
std::int64_t parse_extent(const std::string& column, const std::string& cell) {
  std::string digits = without_exponent(cell);
  if (digits.starts_with('+')) digits.erase(0, 1);
  const std::size_t point = digits.find_last_of(".,");
  if (point != std::string::npos && digits.find_first_not_of('0', point + 1) == std::string::npos) {
    if (digits.size() - point != 4) {
      digits.resize(point);
    } else if (digits.find_first_of(".,") == point) {
      throw Error(column + " is " + in_quotes(cell) + ", which is ambiguous; write it with digits alone");
    }
  }
  const char mark = digits.size() > 4 ? digits[digits.size() - 4] : '0';
  for (std::size_t at = digits.size(); std::string_view(".,' _").find(mark) != std::string_view::npos && at > 4;) {
    at -= 4;
    if (digits[at] == mark) digits.erase(at, 1);
  }
  std::int64_t extent = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), extent);
  if (error != std::errc{} || end != digits.data() + digits.size() || extent < 1 || extent > largest_extent) {
    throw Error(column + " is " + in_quotes(cell) + ", not all the digits of a whole number from 1 to " +
                std::to_string(largest_extent));
  }
  return extent;
}

void require_at_most(std::size_t limit, std::size_t count, const char* things) {
  if (count > limit) throw Error("there are more than " + std::to_string(limit) + " " + things);
}

struct Heading {
  char separator;
  std::vector<std::string> names;

  [[nodiscard]] bool has(std::string_view name) const { return std::ranges::find(names, name) != names.end(); }
};

// A line is the heading if, cut in one of the usual ways, it names the three extents.
std::optional<Heading> as_heading(std::string_view line) {
  for (const char separator : {'\t', ',', ';', '|', ' '}) {
    std::string_view rest = line;
    Heading heading = {separator, take_record(rest, separator).value_or(std::vector<std::string>{})};
    std::ranges::transform(heading.names, heading.names.begin(), lower_case);
    if (!heading.has("m") || !heading.has("n") || !heading.has("k")) continue;
    require_at_most(most_suite_columns, heading.names.size(), "columns");
    for (const std::string_view name : needed_columns) {
      if (!heading.has(name)) throw Error("the heading has no column '" + std::string(name) + "'");
    }
    for (const std::string& name : heading.names) {
      require_at_most(longest_column_name, name.size(), "bytes in a column's name");
      if (!name.empty() && std::ranges::count(heading.names, name) > 1)
        throw Error("two columns are named " + in_quotes(name));
    }
    return heading;
  }
  return std::nullopt;
}

SuiteRow parse_row(const Heading& heading, std::vector<std::string> cells) {
  require_at_most(most_suite_columns, cells.size(), "columns");
  if (cells.size() > heading.names.size()) {
    throw Error("there are " + std::to_string(cells.size()) + " cells but " + std::to_string(heading.names.size()) +
                " columns");
  }
  cells.resize(heading.names.size());
  SuiteRow row;
  row.decimal_commas = heading.separator == ';';
  for (std::size_t i = 0; i < cells.size(); ++i) {
    const std::string& name = heading.names[i];
    const std::string& cell = cells[i];
    if (cell.empty() && std::ranges::count(needed_columns, name) > 0) throw Error("the column '" + name + "' is empty");
    if (name == "group") {
      row.group = lower_case(cell);
    } else if (name == "type") {
      row.problem.type = parse_type(cell);
    } else if (name == "m" || name == "n") {
      (name == "m" ? row.problem.m : row.problem.n) = parse_extent(name, cell);
    } else if (name == "k") {
      row.problem.k = parse_extent(name, cell);
    } else if (name == "a" || name == "b") {
      (name == "a" ? row.problem.a : row.problem.b) = parse_order(cell);
    } else if (name == "plans") {
      std::istringstream words(cell);
      for (std::string word; words >> word;) {
        row.plans.push_back(word);
        require_at_most(most_plans_in_row, row.plans.size(), "plans");
      }
    } else if (!name.empty()) {
      row.other_columns.emplace_back(name, cell);
    }
  }
  return row;
}

}  // namespace

std::vector<SuiteRow> parse_suite(std::string_view bytes) {
  const std::string whole = normalized(bytes);
  std::optional<Heading> heading;
  std::vector<SuiteRow> rows;
  for (std::string_view rest = whole; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    const auto line_start = whole.end() - std::ssize(rest);
    try {
      if (!heading || line.starts_with('#')) {
        if (!heading) heading = as_heading(line.substr(line.starts_with('#') ? 1 : 0));
        rest.remove_prefix(std::min(line.size() + 1, rest.size()));
        continue;
      }
      std::optional<std::vector<std::string>> cells = take_record(rest, heading->separator);
      if (!cells) throw Error("a quotation mark is never closed");
      // Tables that were joined end to end repeat their heading.
      if (cells->empty() || std::ranges::equal(*cells, heading->names, {}, lower_case)) continue;
      rows.push_back(parse_row(*heading, std::move(*cells)));
      require_at_most(most_suite_rows, rows.size(), "rows");
    } catch (const Error& error) {
      throw Error("line " + std::to_string(std::count(whole.begin(), line_start, '\n') + 1) + ": " + error.what());
    }
  }
  if (!heading) throw Error("no line is a heading with the columns type, m, n, k, a and b");
  if (rows.empty()) throw Error("there are no rows under the heading");
  return rows;
}

std::vector<SuiteRow> read_suite(const std::filesystem::path& path) {
  const std::string bytes = runtime::read_file(path == "-" ? "/dev/stdin" : path, largest_suite_bytes);
  try {
    return parse_suite(bytes);
  } catch (const Error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

}  // namespace heddle::harness
