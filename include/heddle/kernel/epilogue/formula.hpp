// The arguments of an epilogue that is generated from an expression.
#pragma once

#include "heddle/kernel/epilogue/linear.hpp"

namespace heddle::detail {

/// A store moves up to this many of the inputs by TMA, and as many of the further outputs.
inline constexpr int most_tma_operands = 3;

/// The generator decides which input or output each element of these arrays holds.
struct FormulaArguments {
  static constexpr int number_capacity = 16;
  static constexpr int matrix_capacity = 20;

  Factor numbers[number_capacity];
  MatrixArgument matrices[matrix_capacity];
};

}  // namespace heddle::detail
