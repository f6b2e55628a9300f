// Expressions over layouts, for `heddle eval` and for everything else that takes a layout as text.
//
// It reads heddle's notation, nested calls of the algebra, and layouts as CuTe prints them, as they stand in C++
// source, and as compilers quote them in errors. It needs only the layout headers. Link `heddle_eval`.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "heddle/layout/tiler.hpp"

namespace heddle::eval {

inline constexpr std::size_t max_length = 65536;  ///< Bytes in one expression.
inline constexpr int max_nesting = 64;            ///< Brackets and calls inside one another.

/// A `Tuple` here is `_` or has parentheses, and no value holds a refusal.
using Value = std::variant<i64, bool, Tuple, Layout, Tiler, Swizzle, std::string>;

/// A fault at one place in the text. `what()` is one line that starts with the column.
class SyntaxError : public Error {
 public:
  SyntaxError(std::string_view source, std::size_t position, const std::string& problem);

  /// Two lines: the text around the fault, and a caret beneath it.
  [[nodiscard]] const std::string& excerpt() const { return excerpt_; }

 private:
  std::string excerpt_;
};

/// Throws `Error` for a refusal. `run_time_values` stand in, from left to right, for each `int` of a pasted type.
Value evaluate(std::string_view source, std::span<const i64> run_time_values = {});

/// The value in the notation that `evaluate` reads.
std::string to_string(const Value& value);
/// "integer", "boolean", "tuple", "layout", "tiler", "swizzle" or "text".
const char* kind(const Value& value);

/// An integer n is the layout n:1, and a shape is packed with its first mode fastest. Throws for anything else.
Layout to_layout(const Value& value);
/// A shape is the list of its integers. Throws for what is no tiler.
Tiler to_tiler(const Value& value);
Tuple to_tuple(const Value& value);

inline Layout read_layout(std::string_view source) { return to_layout(evaluate(source)); }
inline Tiler read_tiler(std::string_view source) { return to_tiler(evaluate(source)); }

/// How each function is called, such as "complement(layout[, bound])".
std::vector<std::string> signatures();

}  // namespace heddle::eval
