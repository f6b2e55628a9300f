// The operators and functions that an expression can use.
#pragma once

#include <array>
#include <span>
#include <string_view>

namespace heddle::expression {

inline constexpr int max_arity = 3;

/// In the CUDA texts, {0}, {1} and {2} stand for variables that hold the arguments, and `Real` is float or double.
struct Function {
  std::string_view name;
  int arity = 1;
  std::string_view cuda;
  /// For each argument, its gradient as an expression, in which {d} is the gradient of the function's value and {y}
  /// that value. An empty one is zero.
  std::array<std::string_view, max_arity> slopes = {};
  int cost = 1;  ///< About how many instructions it takes in float.
  /// If so, a small error in an argument can become a large error in the result.
  bool discontinuous = false;
  std::string_view fast_cuda = {};  ///< A cheaper form in float that is good enough for a 16-bit result, if any.
  int fast_cost = 0;
};

std::span<const Function> functions();

/// Returns null if there is none. An operator's name is its sign, and that of unary minus is "-x".
const Function* find_function(std::string_view name);

}  // namespace heddle::expression
