// The arguments of the small kernels that ready the operands of a quantised product.
#pragma once

#include "heddle/kernel/typed_matrix.hpp"

namespace heddle::detail {

inline constexpr int preparing_threads = 256;

/// One operand's block scales, to be copied as f32.
struct WidenedScales {
  TypedMatrix from;
  float* to = nullptr;  ///< Its matrices are dense, in column order.
  i64 count = 0;
};

struct PermuteColumnsArguments {
  MatrixArgument from;  ///< Its elements have 16 bits. If its rows are picked, it is the matrix that they come from.
  MatrixArgument to;
  MatrixArgument order;  ///< For each weight, the column of `from` that each column of `to` takes.
  const int* picked_rows = nullptr;
  IndexArgument offsets;  ///< Where the groups of rows end, if each group has a weight of its own.
  int groups = 0;
};

}  // namespace heddle::detail
