#include "emulator/ptx/lexer.hpp"

#include <algorithm>

namespace heddle::emulator::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word(char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '$'; }

}  // namespace

Lexer::Lexer(std::string_view source, std::string_view name) : source_(source), name_(name) {
  if (source_.starts_with("\xEF\xBB\xBF")) source_.remove_prefix(3);
  while (source_.ends_with('\0')) source_.remove_suffix(1);  // NVRTC counts the terminator
  scan();
}

Token Lexer::next() {
  const Token token = token_;
  scan();
  return token;
}

bool Lexer::accept(std::string_view spelling) {
  if (!at(spelling)) return false;
  scan();
  return true;
}

void Lexer::expect(std::string_view spelling) {
  if (!accept(spelling)) fail_expecting(text("'{}'", spelling));
}

std::string_view Lexer::expect(Token::Kind kind, std::string_view what) {
  if (!at(kind)) fail_expecting(what);
  return next().spelling;
}

void Lexer::fail(std::string_view message) const { throw Error(text("{}:{}: {}", name_, token_.line, message)); }

void Lexer::fail_expecting(std::string_view what) const {
  if (at(Token::Kind::end)) fail(text("expected {}, but the text ends", what));
  std::string found(token_.spelling.substr(0, 40));
  std::ranges::replace_if(found, is_control, '?');
  fail(text("expected {}, found '{}'", what, found));
}

void Lexer::skip_blanks() {
  while (position_ < source_.size()) {
    const char c = ahead();
    if (c == ' ' || (c >= '\t' && c <= '\r')) {
      line_ += c == '\n' || (c == '\r' && ahead(1) != '\n') ? 1 : 0;
      ++position_;
    } else if (c == '/' && ahead(1) == '/') {
      while (position_ < source_.size() && ahead() != '\n' && ahead() != '\r') ++position_;
    } else if (c == '/' && ahead(1) == '*') {
      const std::size_t end = source_.find("*/", position_ + 2);
      token_.line = line_;
      if (end == std::string_view::npos) fail("a comment is not closed");
      line_ += static_cast<int>(std::ranges::count(source_.substr(position_, end - position_), '\n'));
      position_ = end + 2;
    } else {
      return;
    }
  }
}

void Lexer::scan() {
  skip_blanks();
  token_ = {.kind = Token::Kind::end, .spelling = {}, .line = line_};
  if (position_ >= source_.size()) return;
  const std::size_t start = position_;
  const char c = source_[position_++];
  if (is_digit(c)) {
    token_.kind = Token::Kind::number;
    const bool decimal = c != '0' || !is_letter(ahead());
    const auto at_exponent_sign = [&] {
      return decimal && (ahead() == '+' || ahead() == '-') && (source_[position_ - 1] | ' ') == 'e';
    };
    while (is_word(ahead()) || ahead() == '.' || at_exponent_sign()) ++position_;
  } else if (is_word(c) || ((c == '%' || c == '.') && is_word(ahead()))) {
    token_.kind = c == '.' ? Token::Kind::dotted : Token::Kind::name;
    while (is_word(ahead()) || (c == '.' && ahead() == ':' && ahead(1) == ':')) position_ += ahead() == ':' ? 2 : 1;
  } else if (c == '"') {
    while (ahead() != '"') {
      if (position_ >= source_.size() || ahead() == '\n') fail("a string is not closed");
      position_ += ahead() == '\\' ? 2 : 1;
    }
    token_.kind = Token::Kind::string;
    token_.spelling = source_.substr(start + 1, position_++ - start - 1);
    return;
  } else if (c > ' ' && c <= '~') {
    token_.kind = Token::Kind::symbol;
    if ((c == '<' || c == '>') && ahead() == c) ++position_;
  } else {
    fail(text("byte 0x{:02x} cannot be part of PTX text", static_cast<U8>(c)));
  }
  token_.spelling = source_.substr(start, position_ - start);
}

}  // namespace heddle::emulator::detail
