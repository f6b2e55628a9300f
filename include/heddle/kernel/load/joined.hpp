// The configuration and arguments of the loader that takes several matrices as one, with the rows of each after those
// of the one before. Weights that share an input can then be multiplied in one kernel where they lie.
#pragma once

#include "heddle/kernel/load/tma.hpp"

namespace heddle::detail {

inline constexpr int most_joined_matrices = 4;

struct JoinedTmaLoaderConfig {
  TmaLoaderConfig matrix;

  /// The producer also keeps the address of the tensor map that each half of its tile is in.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return matrix.needs() + Needs{.producer_registers = 2 * matrix.tile.halves};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return matrix.check(); }
};

struct JoinedTmaLoaderArguments {
  TensorMap maps[most_joined_matrices] = {};
  int first_rows[most_joined_matrices] = {};
  int count = 0;
  int half_offset = 0;     ///< The row at which the up half of gated weights starts.
  bool prefetches = true;  ///< A kernel that cannot start early has no time in which a prefetch would be free.
};

}  // namespace heddle::detail
