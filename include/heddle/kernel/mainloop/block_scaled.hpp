// The configurations of the mainloops for fp8 with block scales.
#pragma once

#include "heddle/kernel/mainloop/mma_sync.hpp"
#include "heddle/kernel/mainloop/wgmma.hpp"

namespace heddle::detail {

/// For Hopper. As in DeepGEMM, promotion multiplies each k-tile's product by its scales as it adds it.
struct BlockScaledWgmmaMainloopConfig {
  WgmmaTile tile;
  int column_span = 128;  ///< The columns that share a scale in the stage.
  int in_flight = 0;      ///< With 1, a second product runs while the first is being added.

  /// The accumulator of the widest tile leaves room for the product of only half its columns.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int product_cols() const { return tile.tile_n == 256 ? 128 : tile.tile_n; }
  /// Only a small accumulator leaves room for a second product with its scales.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool can_overlap() const { return tile.rows() == 64 && tile.tile_n <= 64; }
  /// Where a product has few scales, they are loaded during the one before. Otherwise its wgmmas wait for them.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool loads_scales_early() const { return column_span >= product_cols(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const int scales = 2 + ceil_div(product_cols(), greater(column_span, 4));
    return {.mainloop_registers = tile.accumulator_registers() + (1 + in_flight) * product_cols() / 2 +
                                  (in_flight > 0 || loads_scales_early() ? 2 : 1) * scales};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    if (in_flight > (can_overlap() ? 1 : 0)) return {"this kernel can lag by at most {}", {can_overlap() ? 1 : 0}};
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
