// Cuts PTX text into tokens, on demand.
#pragma once

#include <string_view>

#include "emulator/support.hpp"

namespace heddle::emulator::detail {

struct Token {
  enum class Kind : U8 { end, name, dotted, number, string, symbol };
  Kind kind = Kind::end;
  std::string_view spelling;  // a dotted word keeps its dot; a string loses its quotes
  int line = 1;
};

class Lexer {
 public:
  Lexer(std::string_view source, std::string_view name);

  [[nodiscard]] const Token& peek() const { return token_; }
  [[nodiscard]] bool at(Token::Kind kind) const { return token_.kind == kind; }
  [[nodiscard]] bool at(std::string_view spelling) const {
    return token_.spelling == spelling && token_.kind != Token::Kind::string;
  }
  Token next();
  bool accept(std::string_view spelling);
  void expect(std::string_view spelling);
  std::string_view expect(Token::Kind kind, std::string_view what);

  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void fail_expecting(std::string_view what) const;

 private:
  void skip_blanks();
  void scan();
  [[nodiscard]] char ahead(std::size_t distance = 0) const {
    return position_ + distance < source_.size() ? source_[position_ + distance] : '\0';
  }

  std::string_view source_, name_;
  std::size_t position_ = 0;
  int line_ = 1;
  Token token_;
};

}  // namespace heddle::emulator::detail
