// Loads the k-tiles of several matrices that count as one, each through a tensor map of its own.
#pragma once

#include "heddle/kernel/load/joined.hpp"
#include "heddle/kernel/load/tma.cuh"

namespace heddle::detail {

/// No tile may have rows of two matrices, except that each half of a gated tile has a matrix to itself.
template <JoinedTmaLoaderConfig Config>
struct JoinedTmaLoader : JoinedTmaLoaderArguments {
  using Matrix = TmaLoader<Config.matrix>;
  using Element = typename Matrix::Element;
  using Stage = typename Matrix::Stage;
  using Half = typename Matrix::Half;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;
  static constexpr int halves = Matrix::halves;
  static constexpr Eviction eviction = Matrix::eviction;

  HEDDLE_DEVICE static auto multicast() { return Matrix::multicast(); }

  HEDDLE_DEVICE void prefetch_descriptor() const {
#pragma unroll
    for (int i = 0; i < most_joined_matrices; ++i) {
      if (i < count) prefetch(maps[i]);
    }
  }

  /// Names a place as one tensor's `tile_at` would, so that TmaRows can load from it.
  HEDDLE_DEVICE auto tile_at(int row, int k, int batch) const {
    int matrix = 0, first_row = 0;
#pragma unroll
    for (int i = 1; i < most_joined_matrices; ++i) {
      if (i < count && row >= first_rows[i]) matrix = i, first_row = first_rows[i];
    }
    return Matrix::Tensor::from(maps[matrix]).tile_at(row - first_row, k, batch);
  }

  HEDDLE_DEVICE TmaRows<JoinedTmaLoader, const JoinedTmaLoader&> rows_at(const OperandRange& range) const {
    return {*this, *this, range.row, 0};
  }
};

}  // namespace heddle::detail
