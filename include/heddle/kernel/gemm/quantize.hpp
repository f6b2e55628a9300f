// The configurations and arguments of the kernels that quantise a matrix.
#pragma once

#include "heddle/kernel/epilogue/quantize.hpp"

namespace heddle::detail {

/// For blocks of 1 x 128 in matrices whose rows are contiguous, which is how activations are quantised at each call.
struct QuantizeRowsConfig {
  static constexpr int threads = 256;
  static constexpr int rows = 32;  ///< Those that a block of threads takes, of one column of blocks.

  Type input = Type::bf16;
  QuantizingEpilogueConfig output = {};
};

/// For any blocks and strides. A block of threads takes each.
struct QuantizeBlocksConfig {
  static constexpr int threads = 256;

  Type input = Type::bf16;
  QuantizingEpilogueConfig output = {};
};

struct QuantizeArguments {
  MatrixArgument x;
  MatrixArgument values;
  MatrixArgument scales;
  int block_rows = 1;
  int block_cols = 128;
  u32 down = 0;  ///< The blocks of threads down one matrix, and across it.
  u32 across = 0;
};

}  // namespace heddle::detail
