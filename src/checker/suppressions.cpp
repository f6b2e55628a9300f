#include "checker/suppressions.hpp"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "checker/report.hpp"
#include "heddle/layout/error.hpp"
#include "runtime/file.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/text.hpp"

namespace heddle::checker {
namespace {

using emulator::FaultKind;

bool matches(const std::string& pattern, const std::string& text) {
  return pattern == text || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

bool matches_path(const std::string& pattern, const std::string& path) {
  for (std::size_t slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (matches(pattern, path.substr(slash + 1))) return true;
  }
  return matches(pattern, path);
}

struct SuppressionLine {
  std::vector<std::string> fields;
  std::string comment;
};

SuppressionLine split_fields(const std::string& text) {
  SuppressionLine line;
  std::istringstream rest(text);
  while (rest >> std::ws && !rest.eof() && rest.peek() != '#') {
    const bool quoted = rest.peek() == '"';
    quoted ? std::getline(rest.ignore(), line.fields.emplace_back(), '"') : rest >> line.fields.emplace_back();
    if (quoted && rest.eof()) throw Error("a quote is not closed");
  }
  if (rest.peek() == '#') std::getline(rest.ignore(), line.comment);
  line.comment = trimmed(line.comment);
  return line;
}

int line_number(std::string_view digits) {
  int number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc{} || end != digits.end() || number < 1)
    throw Error(fmt::format("{} is not a line number; write FILE, FILE:12 or FILE:12-20", in_quotes(digits)));
  return number;
}

Suppression suppression_of(const SuppressionLine& line) {
  const std::vector<std::string>& fields = line.fields;
  Suppression suppression{.kind = emulator::kind_named(lower_case(fields[0])), .reason = line.comment};
  if (!suppression.kind && fields[0] != "*") {
    throw Error(
        fmt::format("{} is not a kind; the kinds are race, uninitialized, out-of-bounds, misaligned, "
                    "deadlock, illegal and *",
                    in_quotes(fields[0])));
  }
  if (fields.size() < 2 || fields.size() > 3) {
    throw Error(
        "expected a kind, a file and perhaps a kernel; put a name with spaces in double quotes, and a # before "
        "the reason");
  }
  const std::size_t colon = fields[1].rfind(':');
  suppression.file = fields[1].substr(0, colon);
  if (suppression.file.starts_with("./")) suppression.file.erase(0, 2);
  if (suppression.file.empty()) throw Error("the file is missing; * stands for any");
  if (colon != std::string::npos) {
    const std::string_view lines = std::string_view(fields[1]).substr(colon + 1);
    const std::size_t dash = lines.find('-');
    suppression.first_line = line_number(lines.substr(0, dash));
    suppression.last_line = dash == std::string::npos ? suppression.first_line : line_number(lines.substr(dash + 1));
    if (suppression.last_line < suppression.first_line) throw Error("the last line comes before the first");
  }
  if (fields.size() == 3) suppression.kernel = fields[2];
  return suppression;
}

void require_version(const std::vector<std::string>& fields) {
  if (fields.size() != 2 || lower_case(fields[0]) != "version")
    throw Error(fmt::format("a file of suppressions starts with the line 'version {}'", suppressions_version));
  if (fields[1] != std::to_string(suppressions_version)) {
    throw Error(fmt::format("the version is {}, and this heddle reads only version {}", in_quotes(fields[1]),
                            suppressions_version));
  }
}

}  // namespace

bool Suppression::covers(const emulator::Fault& finding, bool is_warning) const {
  const bool goes_on = is_warning || finding.kind == FaultKind::race || finding.kind == FaultKind::uninitialized;
  if (kind ? *kind != finding.kind : !goes_on) return false;
  const auto covers_access = [this](const emulator::Location& where, const std::string& mangled) {
    const std::string name = emulator::readable_name(mangled);
    return where.line >= first_line && where.line <= last_line && matches_path(file, where.file) &&
           (matches(kernel, name) || matches(kernel, name.substr(0, name.find('<'))));
  };
  return covers_access(finding.where, finding.kernel) ||
         std::ranges::any_of(finding.via, [&](const auto& line) { return covers_access(line, finding.kernel); }) ||
         (finding.other &&
          covers_access(*finding.other, finding.other_kernel.empty() ? finding.kernel : finding.other_kernel));
}

std::vector<Suppression> parse_suppressions(std::string_view text, const std::string& name) {
  std::vector<Suppression> all;
  bool has_version = false;
  int number = 0;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string words(text.substr(start, end - start));
    start = end + (text.substr(end, 2) == "\r\n" ? 2 : 1);
    ++number;
    try {
      if (std::ranges::any_of(words, [](unsigned char c) { return c < ' ' && c != '\t'; }))
        throw Error("the line has a control character");
      // Text that is pasted from a web page has no-break spaces.
      const SuppressionLine line = split_fields(replaced(words, "\u00a0", " "));
      if (line.fields.empty()) continue;
      if (!std::exchange(has_version, true)) {
        require_version(line.fields);
        continue;
      }
      all.push_back(suppression_of(line));
      all.back().written_at = {name, number};
    } catch (const Error& error) {
      throw Error(fmt::format("{}:{}: {}", name, number, error.what()));
    }
  }
  return all;
}

std::vector<Suppression> read_suppressions(const std::vector<std::filesystem::path>& files) {
  std::vector<Suppression> all;
  for (const std::filesystem::path& file : files) {
    const std::string text = decode_text(runtime::read_file(file, largest_suppressions_file));
    std::ranges::move(parse_suppressions(text, file.string()), std::back_inserter(all));
  }
  return all;
}

}  // namespace heddle::checker
