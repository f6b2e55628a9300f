// An epilogue's expression as a graph.
//
//   program    = {name "=" expression ";"} expression [";"]
//   expression = comparison ["?" expression ":" expression]
//   comparison = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
//   sum        = product {("+" | "-") product}
//   product    = signed {("*" | "/") signed}
//   signed     = ("+" | "-") signed | atom ["**" signed]
//   atom       = number | name | name "(" expression {"," expression} ")" | "(" expression ")"
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "ops/expression/functions.hpp"

namespace heddle::expression {

inline constexpr std::size_t max_length = 16384;
inline constexpr int max_depth = 64;
inline constexpr int max_operations = 1024;  ///< Each is compiled once for every element that a thread holds.

/// A further output whose name starts with this stores the pre-activation. No expression can spell such a name.
inline constexpr std::string_view pre_activation_name = ".pre";

struct Node {
  /// A reduction's `function` is the one that combines two elements: "+" or "max".
  enum class Kind { product, number, input, call, gate, up, reduction };

  Kind kind = Kind::product;
  std::size_t position = 0;
  std::vector<int> arguments = {};  ///< Indices of earlier nodes.
  const Function* function = nullptr;
  double number = 0;
  std::string name = {};  ///< The name of an input. Each input has only one node.
};

struct Assignment {
  std::string name;
  std::size_t position = 0;
  int node = 0;
  bool read = false;
};

struct Program {
  std::string role;  ///< What errors call it, such as "epilogue".
  std::string text;
  std::vector<Node> nodes = {};
  std::vector<Assignment> assignments = {};
  int acc = -1;  ///< The node that `acc` names.
  int result = 0;

  /// The node that an output of this name stores, or -1 if nothing is assigned to the name.
  [[nodiscard]] int node_of(std::string_view output) const;
  /// `acc` with whatever is added to it before anything else uses it. No gradient needs an earlier value than this.
  [[nodiscard]] int pre_activation() const;
  /// Whether it takes halves of the product, so that the result has half as many columns.
  [[nodiscard]] bool gated() const;
  /// Throws an Error that gives the column.
  [[noreturn]] void fail(std::size_t position, const std::string& problem) const;
};

/// What `acc` stands for, as names of inputs. It is the matrix product times all the `factors`, plus the product of all
/// the names in `addend`, as in alpha * (A x B) + beta * C.
struct Accumulator {
  std::vector<std::string> factors = {};
  std::vector<std::string> addend = {};

  bool operator==(const Accumulator&) const = default;
};

/// Throws an Error at the first mistake. A name that is not assigned is taken for an input.
Program parse(std::string_view text, std::string_view role = "epilogue", const Accumulator& accumulator = {});

/// "; did you mean 'x'?" if one of the candidates is close to the name, and otherwise nothing.
std::string suggestion(std::string_view name, const std::vector<std::string_view>& candidates);

}  // namespace heddle::expression
