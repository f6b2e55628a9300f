// The operators and functions that an expression can use.
#pragma once

#include <span>
#include <string_view>

namespace heddle::expression {

/// In the CUDA texts, {0}, {1} and {2} stand for variables that hold the arguments, and `Real` is float or double.
struct Function {
  std::string_view name;
  int arity = 1;
  std::string_view cuda;
  int cost = 1;  ///< About how many instructions it takes in float.
  /// Whether its result jumps, so that a small error in an argument can become a large one.
  bool jumps = false;
  std::string_view fast_cuda = {};  ///< A cheaper form in float that is good enough for a 16-bit result, if any.
  int fast_cost = 0;
};

std::span<const Function> functions();

/// Null if there is none. Operators go by their signs, and unary minus by "-x".
const Function* find_function(std::string_view name);

}  // namespace heddle::expression
