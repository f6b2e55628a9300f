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
    int k_tile = 0;
    if constexpr (Config.in_flight > 0) {
#pragma unroll 1
      for (; k_tile + 2 <= k_tiles; k_tile += 2) run_two(accumulator, ring, position, [&] { meanwhile(k_tile + 1); });
    }
    if (k_tile >= k_tiles) return;
    Product product = {};
    const auto* next = &ring.wait();
    decltype(scales_in(*next, 0, 0)) next_scales;
    if constexpr (Config.loads_scales_early()) next_scales = scales_in(*next, position.row * down, 0);
#pragma unroll 1
    for (; k_tile < k_tiles; ++k_tile) {
      const auto& stage = *next;
#pragma unroll
      for (int part = 0; part < down * across; ++part) {
        const int i = part % down, j = part / down, row = position.row * down + i;
        const bool is_last = part + 1 == down * across;
        start(product, stage, row, j, position.slice);
        const auto scales = Config.loads_scales_early() ? next_scales : scales_in(stage, row, j);
        if (is_last) meanwhile(k_tile);
        // The next stage is waited for beside these wgmmas, so that only the additions lie between them and the next.
        if (is_last && k_tile + 1 < k_tiles) next = &ring.wait();
        if constexpr (Config.loads_scales_early()) {
          const int later = (part + 1) % (down * across);
          if (later < down) next_scales.a = scales_for<Operand::a, Product>(next->a, position.row * down + later);
          next_scales.b = scales_for<Operand::b, Product>(next->b, later / down);
        }
        Mma::wait(product);
        if (is_last) release(ring);
        accumulator.set_tile(i, j, add_scaled(accumulator.template tile<64, width>(i, j), product, scales.a, scales.b));
      }
    }
  }

 private:
  template <class OfA, class OfB>
  struct Scales {
    OfA a;
    OfB b;
  };

  template <class Stage>
  HEDDLE_DEVICE static auto scales_in(const Stage& stage, int row, int j) {
    const auto a = scales_for<Operand::a, Product>(stage.a, row);
    const auto b = scales_for<Operand::b, Product>(stage.b, j);
    return Scales<Mutable<decltype(a)>, Mutable<decltype(b)>>{a, b};
  }

  template <class Stage>
  HEDDLE_DEVICE static void start(Product& product, const Stage& stage, int row, int j, int slice) {
    Mma::start(product, values_of(stage.a).template tile<64, Whole::depth>(row, slice),
               values_of(stage.b).template tile<width, Whole::depth>(j, slice), false);
  }

  /// cp.async writes the scales, so no proxy fence is needed once the whole warp has read them.
  template <class Consumer>
  HEDDLE_DEVICE static void release(Consumer& ring) {
    __syncwarp();
    ring.release_after_wgmma();
  }

  /// Two k-tiles of a narrow tile, of which the second is multiplied while the first is added.
  template <class Consumer, class Meanwhile>
  HEDDLE_DEVICE static void run_two(Accumulator& accumulator, Consumer& ring, GroupPosition position,
                                    Meanwhile meanwhile) {
    Product products[2] = {};
    decltype(scales_in(ring.wait(), 0, 0)) scales[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto& stage = ring.wait();
      start(products[i], stage, position.row, 0, position.slice);
      scales[i] = scales_in(stage, position.row, 0);
    }
    meanwhile();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      i == 0 ? Mma::template wait<1>(products[i]) : Mma::wait(products[i]);
      release(ring);
      accumulator.set_tile(
          0, 0, add_scaled(accumulator.template tile<64, width>(0, 0), products[i], scales[i].a, scales[i].b));
    }
  }
};

}  // namespace heddle::detail
