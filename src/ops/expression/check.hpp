// Matches an expression with its operands, and finds how wide each of its values is.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "heddle/atom/element.hpp"
#include "ops/expression/program.hpp"

namespace heddle::expression {

inline constexpr int max_numbers = 16;
/// Inputs in device memory and further outputs, together. One that is as wide as a gated product counts twice.
inline constexpr int max_matrices = 20;

/// An input or a further output, without its value or address.
struct Operand {
  std::string name;
  bool is_number = false;
  Type type = Type::f32;
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  Order order = Order::row;
  bool suits_tma = false;  ///< Whether it is a row-major matrix of 16-bit elements, all of which TMA can reach.

  bool operator==(const Operand&) const = default;
};

/// Everything that decides an epilogue's code.
struct Signature {
  std::string role = "epilogue";
  std::string expression;
  Accumulator accumulator = {};
  std::int64_t rows = 0;  ///< The rows of the matrix product, and then its columns.
  std::int64_t cols = 0;
  Type sum = Type::f32;
  Type result = Type::f32;
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};

  bool operator==(const Signature&) const = default;
};

/// How many columns a value has: all the product's, or half after `gate` or `up`. A number or a column vector is
/// broadcast to either width.
enum class Width { any, full, half };

/// What a further output keeps of a value: everything, or a reduction of each row or of each column. The output's shape
/// decides. If it has one element, the rows' results are reduced in turn.
enum class Kept { all, each_row, each_col };

struct Stored {
  int node = 0;  ///< For a reduction, this is its argument.
  Width width = Width::full;
  Kept kept = Kept::all;
  bool is_maximum = false;
};

struct Checked {
  Program program;
  std::vector<Width> widths = {};    ///< One for each node.
  std::vector<int> inputs = {};      ///< For each node that reads an input, its index in the signature.
  std::vector<Stored> outputs = {};  ///< One for each further output.
};

/// Throws an Error that gives the column, or else the operand's name.
Checked check(const Signature& signature);

}  // namespace heddle::expression
