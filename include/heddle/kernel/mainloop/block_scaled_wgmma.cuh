// The Hopper mainloop for fp8 with block scales. Each k-tile's product is made from zero, and is scaled as it is added
// to the accumulator. Meanwhile another consumer has the tensor cores.
#pragma once

#include "heddle/kernel/mainloop/block_scaled.hpp"
#include "heddle/kernel/mainloop/stage_scales.cuh"
#include "heddle/kernel/mainloop/wgmma.cuh"

namespace heddle::detail {

template <BlockScaledWgmmaMainloopConfig Config>
struct BlockScaledWgmmaMainloop : WgmmaProduct<Config.tile> {
  using Whole = WgmmaProduct<Config.tile>;
  static constexpr int width = Config.product_cols(), down = Whole::rows / 64, across = Whole::cols / width;

  using Mma = decltype(tiled_mma(wgmma_atom<width, float, ElementOf<Config.tile.a>, ElementOf<Config.tile.b>>));
  using Accumulator = decltype(Mma::template accumulator<Whole::rows, Whole::cols>());
  using Product = decltype(Accumulator{}.template tile<64, width>(0, 0));

  /// `meanwhile(k_tile)` runs beside each k-tile's last wgmmas.
  template <class Consumer, class Meanwhile>
  HEDDLE_DEVICE static void run(Accumulator& accumulator, Consumer& ring, int k_tiles, GroupPosition position,
                                Meanwhile meanwhile) {
    accumulator = {};
    Product product = {};
    const auto* next = k_tiles > 0 ? &ring.wait() : nullptr;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      const auto& stage = *next;
#pragma unroll
      for (int part = 0; part < down * across; ++part) {
        const int i = part % down, j = part / down, row = position.row * down + i;
        const bool is_last = part + 1 == down * across;
        Mma::start(product, values_of(stage.a).template tile<64, Whole::depth>(row, position.slice),
                   values_of(stage.b).template tile<width, Whole::depth>(j, position.slice), false);
        const auto of_a = scales_for<Operand::a, Product>(stage.a, row);
        const auto of_b = scales_for<Operand::b, Product>(stage.b, j);
        if (is_last) meanwhile(k_tile);
        // The next stage is waited for beside these wgmmas, so that only the additions lie between them and the next.
        if (is_last && k_tile + 1 < k_tiles) next = &ring.wait();
        Mma::wait(product);
        // cp.async writes the scales, so no proxy fence is needed once the whole warp has read them.
        if (is_last) __syncwarp();
        if (is_last) ring.release_after_wgmma();
        accumulator.set_tile(i, j, add_scaled(accumulator.template tile<64, width>(i, j), product, of_a, of_b));
      }
    }
  }
};

}  // namespace heddle::detail
