// The Hopper mainloop for fp8 with block scales. Each k-tile's product is made from zero, and is scaled as it is added
// to the accumulator. Meanwhile another consumer has the tensor cores.
#pragma once

#include "heddle/kernel/mainloop/block_scaled.hpp"
#include "heddle/kernel/mainloop/stage_scales.cuh"
#include "heddle/kernel/mainloop/wgmma.cuh"

#ifndef XV
#define XV 0
#endif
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
    if (k_tiles <= 0) return;
    constexpr bool turns = (XV & 1) && Whole::consumers == 2 && !Whole::ping_pong;
    if (turns && position.index == 1) asm volatile("bar.arrive 14, 256;" ::: "memory");
    const auto* next = XV & 2 ? &ring.wait() : nullptr;
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      const auto& stage = XV & 2 ? *next : ring.wait();
#pragma unroll
      for (int part = 0; part < down * across; ++part) {
        const int i = part % down, j = part / down, row = position.row * down + i;
        const bool is_last = part + 1 == down * across;
        if (turns) asm volatile("bar.sync %0, 256;" ::"r"(14 + position.index) : "memory");
        Mma::start(product, values_of(stage.a).template tile<64, Whole::depth>(row, position.slice),
                   values_of(stage.b).template tile<width, Whole::depth>(j, position.slice), false);
        if (turns && !(is_last && position.index == 1 && k_tile + 1 == k_tiles)) asm volatile("bar.arrive %0, 256;" ::"r"(15 - position.index) : "memory");
        const auto of_a = scales_for<Operand::a, Product>(stage.a, row);
        const auto of_b = scales_for<Operand::b, Product>(stage.b, j);
        if (is_last) meanwhile(k_tile);
        if ((XV & 2) && is_last && k_tile + 1 < k_tiles) next = &ring.wait();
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
