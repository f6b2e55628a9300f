// heddle eval: the value of a layout expression, or of each line of a file.
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sstream>

#include "cli/command.hpp"
#include "cli/eval_expression.hpp"
#include "cli/json.hpp"
#include "heddle/layout/offsets.hpp"

namespace heddle::cli {
namespace {

/// The lines of a file as they arrive, whichever system saved it: LF, CRLF or CR, and UTF-8 or marked UTF-16.
class Lines {
 public:
  explicit Lines(const std::string& path) : path_(path), file_(path == "-" ? stdin : std::fopen(path.c_str(), "rb")) {
    if (file_ == nullptr) fail();
  }
  ~Lines() {
    if (file_ != stdin) std::fclose(file_);
  }
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;

  /// A line past the length limit is cut just beyond it, so that the evaluator refuses it.
  bool next(std::string& line) {
    line.clear();
    int unit = next_unit();
    if (unit == '\n' && after_return_) unit = next_unit();
    if (unit == EOF) return false;
    for (; unit != EOF && unit != '\n' && unit != '\r'; unit = next_unit()) {
      if (unit == 0) throw Error(path_ + " is not a text file: it holds a zero byte");
      if (line.size() <= eval::max_length) append(line, unit);
    }
    after_return_ = unit == '\r';
    if (++number_ == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    return true;
  }

  [[nodiscard]] i64 number() const { return number_; }

 private:
  enum class Encoding : std::uint8_t { unknown, utf8, utf16_little, utf16_big };

  [[noreturn]] void fail() const { throw Error("cannot read " + path_ + ": " + std::strerror(errno)); }

  int next_byte() {
    const int byte = std::getc(file_);
    if (byte == EOF && std::ferror(file_) != 0) fail();
    return byte;
  }

  int next_unit() {
    const int first = next_byte();
    if (encoding_ == Encoding::unknown) {
      encoding_ = first == 0xFF ? Encoding::utf16_little : first == 0xFE ? Encoding::utf16_big : Encoding::utf8;
      if (encoding_ == Encoding::utf8) return first;
      if (next_byte() != (first ^ 1)) throw Error(path_ + " is not a text file in UTF-8 or UTF-16");
      return 0xFEFF;
    }
    if (encoding_ == Encoding::utf8 || first == EOF) return first;
    const int second = next_byte();
    if (second == EOF) return EOF;
    return encoding_ == Encoding::utf16_little ? first | second << 8 : first << 8 | second;
  }

  void append(std::string& line, int unit) const {
    if (encoding_ == Encoding::utf8 || unit < 0x80) {
      line += static_cast<char>(unit);
      return;
    }
    if (unit >= 0x800) line += static_cast<char>(0xE0 | unit >> 12);
    line += static_cast<char>(unit >= 0x800 ? 0x80 | (unit >> 6 & 0x3F) : 0xC0 | unit >> 6);
    line += static_cast<char>(0x80 | (unit & 0x3F));
  }

  std::string path_;
  std::FILE* file_;
  Encoding encoding_ = Encoding::unknown;
  bool after_return_ = false;
  i64 number_ = 0;
};

bool holds_expression(const std::string& line) {
  const std::size_t first = line.find_first_not_of(" \t\f\v");
  if (first == std::string::npos) return line.size() > eval::max_length;  // Its end was cut off unseen.
  return line[first] != '#' && line.compare(first, 2, "//") != 0;
}

/// A tuple as nested arrays, with null for `_`.
// NOLINTNEXTLINE(misc-no-recursion): the evaluator bounds the depth.
Json to_json(const Tuple& tuple) {
  if (depth(tuple) == 0) return tuple == Tuple(_) ? Json() : Json(tuple.tree.leaves[0].extent);
  Json modes = Json::array();
  for (int i = 0; i < rank(tuple); ++i) modes.push_back(to_json(mode(tuple, i)));
  return modes;
}

Json describe(const eval::Value& value) {
  Json json = {{"value", eval::to_string(value)}, {"kind", eval::kind(value)}};
  if (const auto* number = std::get_if<i64>(&value)) json["integer"] = *number;
  if (const auto* tuple = std::get_if<Tuple>(&value)) json["tuple"] = to_json(*tuple);
  if (const auto* layout = std::get_if<Layout>(&value)) {
    const Swizzle& swizzle = layout->swizzle;
    json["shape"] = to_json(shape(*layout));
    json["stride"] = to_json(stride(*layout));
    json["swizzle"] = swizzle.bits == 0 ? Json() : Json{swizzle.bits, swizzle.base, swizzle.shift};
    json["origin"] = layout->origin;
    json["size"] = size(*layout);
    json["cosize"] = cosize(*layout);
  }
  return json;
}

struct Eval {
  std::optional<std::string> expression;
  std::optional<std::string> file;
  std::vector<std::string> integers;
  bool json = false;

  void declare(Arguments& arguments) {
    arguments.add("EXPR", expression, "A layout, or calls of the functions below; quote it for the shell");
    arguments.add("-f,--file", file, "Evaluate each line of a file; - is standard input").value("FILE");
    arguments.add("--int", integers, "The values of a pasted type's run-time ints, left to right").value("N,...");
    arguments.add_json(json);
  }

  [[nodiscard]] Status run() const {
    if (expression.has_value() == file.has_value())
      throw Error("give one expression, or --file (see heddle eval --help)");
    if (file && !integers.empty()) throw Error("--int goes with one expression, not with --file");
    return file ? run_file(*file) : run_one(expression.value_or(""));
  }

 private:
  [[nodiscard]] std::vector<i64> run_time_values() const {
    std::vector<i64> values;
    for (const std::string& list : integers) {
      std::istringstream words(list);
      for (std::string word; std::getline(words, word, ',');) read_value(word, values.emplace_back());
    }
    return values;
  }

  [[nodiscard]] Status run_one(const std::string& source) const {
    try {
      const eval::Value value = eval::evaluate(source, run_time_values());
      std::puts((json ? to_text(describe(value)) : eval::to_string(value)).c_str());
    } catch (const eval::SyntaxError& error) {
      throw Error(error.what() + ("\n" + error.excerpt()));
    }
    return Status::success;
  }

  [[nodiscard]] Status run_file(const std::string& path) const {
    Lines lines(path);
    Json results = Json::array();
    i64 refused = 0;
    i64 first_refused = 0;
    for (std::string line; lines.next(line);) {
      if (!holds_expression(line)) continue;
      Json result = {{"line", lines.number()}};
      try {
        const eval::Value value = eval::evaluate(line);
        if (json) result.update(describe(value));
        if (!json) std::puts(eval::to_string(value).c_str());
      } catch (const Error& error) {
        if (refused++ == 0) first_refused = lines.number();
        result["error"] = error.what();
        if (!json) std::printf("error: %s\n", error.what());
      }
      if (json) results.push_back(result);
      if (path == "-") std::fflush(stdout);  // A person or a program may be waiting for each answer.
    }
    if (json) print_json({{"results", results}});
    if (refused == 0) return Status::success;
    throw Error(text(
        refused, refused == 1 ? " expression was refused, on line " : " expressions were refused, the first on line ",
        first_refused));
  }
};

const char* details() {
  static const std::string all = [] {
    std::string words =
        "A layout is (4,(2,3)):(2,(1,8)), a swizzled one Sw<3,3,3>o(8,64):(64,1), and a tiler <3:4,8,_>.\n"
        "What CuTe prints, its C++ types, and the types in compiler errors can be pasted as they are.\n"
        "In a file, blank lines and lines that start with # or // are skipped.\n\nFunctions:";
    for (const std::string& signature : eval::signatures()) words += "\n  " + signature;
    return words;
  }();
  return all.c_str();
}

const Register<Eval> eval_command({
    .name = "eval",
    .summary = "Work out a layout expression",
    .examples =
        "heddle eval 'zipped_divide((8,12):(12,1), <4,3>)'\n"
        "heddle eval 'at(tile_to_shape(Sw<3,3,3>o(8,64):(64,1), (128,64)), (9,16))'\n"
        "heddle eval 'coalesce(Layout<Shape<_2,_4>, Stride<_1,_2>>{})'\n"
        "heddle eval 'to_cute_source(row_major(64,32))'\n"
        "heddle eval --int 4096 'cute::Layout<cute::tuple<cute::C<64>, cute::C<8>>, cute::tuple<int, cute::C<1>>>'\n"
        "heddle eval --file expressions.txt --json",
    .details = details(),
});

}  // namespace
}  // namespace heddle::cli
