// The configuration and arguments of the loader that adds an operand's block scales to the stages of another.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// A scale serves this many elements of K, which is one k-tile of fp8, in one row or in as many.
inline constexpr int scale_block = 128;

struct BlockScalesLoaderConfig {
  int rows = 128;
  int halves = 1;
  /// The stage has a scale for so many rows, which no edge of a block may fall within. It is 1 if each row has its own.
  int span = 1;
  int threads = 32;  ///< The threads that copy the scales.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int count() const { return rows / span; }
  /// The stage's next tile starts at the alignment of its swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = round_up(4 * count(), 1024), .producer_registers = threads == 128 ? 10 : 0};
  }
};

template <class Arguments>
struct BlockScalesLoaderArguments {
  Arguments values;
  MatrixArgument scales;  ///< In f32, with a column for each k-tile.
  int row_shift = 0;      ///< The logarithm of the operand's rows that share a row of scales.
  int half_offset = 0;
};

}  // namespace heddle::detail
