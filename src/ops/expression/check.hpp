// Matches an expression with its operands, and finds how wide each of its values is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "heddle/atom/element.hpp"
#include "ops/expression/program.hpp"

namespace heddle::expression {

inline constexpr int max_numbers = 16;
inline constexpr int max_matrices = 8;  ///< Inputs in device memory and further outputs, together.

/// An input or a further output, without its value or address.
struct Operand {
  std::string name;
  bool is_number = false;
  Type type = Type::f32;
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  Order order = Order::row;

  bool operator==(const Operand&) const = default;
};

/// Everything that decides an epilogue's code.
struct Signature {
  std::string role = "epilogue";
  std::string expression;
  Accumulator accumulator = {};
  std::int64_t rows = 0;  ///< Of the product.
  std::int64_t cols = 0;
  Type sum = Type::f32;
  Type result = Type::f32;
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};

  bool operator==(const Signature&) const = default;
};

/// How many columns a value has. A number or a column vector goes with any.
enum class Width { any, full, half };

struct Stored {
  int node = 0;
  Width width = Width::full;
};

struct Checked {
  Program program;
  std::vector<Width> widths = {};    ///< For each node.
  std::vector<int> inputs = {};      ///< For each node that reads an input, which one.
  std::vector<Stored> outputs = {};  ///< For each further output.
};

/// Throws an Error that gives the column, or else the operand's name.
Checked check(const Signature& signature);

}  // namespace heddle::expression
