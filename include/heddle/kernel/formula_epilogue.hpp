// What the host and the kernels must agree on about an epilogue that is generated from an expression.
#pragma once

#include "heddle/kernel/linear_epilogue.hpp"

namespace heddle::detail {

/// The generator decides which input or output each place holds.
struct FormulaArguments {
  static constexpr int capacity = 16;

  Factor numbers[capacity];
  MatrixArgument matrices[capacity];
};

}  // namespace heddle::detail
