// The arguments of the kernel that finishes an epilogue's reductions.
#pragma once

#include "heddle/kernel/epilogue/partial_results.hpp"

namespace heddle::detail {

/// One step of one reduction.
struct ReductionStep {
  static constexpr int warps = 32;

  /// Each column of each matrix gives one result for each chunk of its rows. The columns are adjacent.
  MatrixArgument terms;
  /// A row for each chunk.
  MatrixArgument results;
  Type result_type = Type::f32;
  /// The rows of `terms` that make one partial result. It is 1 if the product's kernel has combined them itself.
  int block = 1;
  int chunk = 0;  ///< The partial results in a chunk.
  int ways = 1;   ///< The warps that share a chunk, a power of two.
  bool is_maximum = false;
  u32 blocks = 0;  ///< `blocks_per_chunk()` for each chunk of each matrix.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr i64 blocks_per_chunk() const {
    return ceil_div(terms.cols, 32 * (warps / ways));
  }
};

/// Steps of different reductions, which share a launch because each is over in a few microseconds.
struct FinishReductionArguments {
  static constexpr int most_steps = 4;

  ReductionStep steps[most_steps] = {};
};

}  // namespace heddle::detail
