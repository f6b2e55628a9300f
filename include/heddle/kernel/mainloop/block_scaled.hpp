// The configurations of the mainloops for fp8 with block scales.
#pragma once

#include "heddle/kernel/mainloop/mma_sync.hpp"
#include "heddle/kernel/mainloop/wgmma.hpp"

namespace heddle::detail {

/// For Hopper. As in DeepGEMM, promotion multiplies each k-tile's product by its scales as it adds it.
struct BlockScaledWgmmaMainloopConfig {
  WgmmaTile tile;
  int column_span = 128;  ///< The columns that share a scale in the stage.

  /// The accumulator of the widest tile leaves room for the product of only half its columns.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int product_cols() const { return tile.tile_n == 256 ? 128 : tile.tile_n; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.mainloop_registers = tile.accumulator_registers() + product_cols() / 2 + 2 +
                                  ceil_div(product_cols(), greater(column_span, 4))};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    return tile.tile_n > 256 ? Refusal{"a tile with block scales has at most 256 columns"} : tile.check();
  }
};

/// For sm_80 and later.
struct BlockScaledMmaSyncMainloopConfig {
  MmaSyncMainloopConfig warps;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return warps.needs() +
           Needs{.mainloop_registers = warps.accumulator_registers() + warps.warp_rows() / 8 + warps.warp_cols() / 4};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    return warps.a.tile_k != 128 ? Refusal{"block scales need k-tiles of 128"} : warps.check();
  }
};

}  // namespace heddle::detail
