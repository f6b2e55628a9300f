// The Hopper mainloop for a sparse fp8 weight, which promotes each k-tile's product as promoted.cuh does.
#pragma once

#include "heddle/kernel/mainloop/sparse_wgmma.cuh"

namespace heddle::detail {

template <PromotedSparseMainloopConfig Config>
struct PromotedSparseMainloop : SparseWgmmaMainloop<SparseWgmmaMainloopConfig{Config.packed}> {
  using Packed = SparseWgmmaMainloop<SparseWgmmaMainloopConfig{Config.packed}>;
  using Mma = typename Packed::Mma;
  static constexpr int cols = Packed::cols, depth = 2 * Packed::k_block, row_groups = Packed::rows / 64;

  /// `meanwhile(k_tile)` runs beside each k-tile's last wgmmas.
  template <class Consumer, class Meanwhile>
  HEDDLE_DEVICE static void run(typename Packed::Accumulator& accumulator, Consumer& ring, int k_tiles,
                                GroupPosition position, Meanwhile meanwhile) {
    accumulator = {};
    auto product = Mma::template accumulator<64, cols>();
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      const auto& stage = ring.wait();
#pragma unroll
      for (int group = 0; group < row_groups; ++group) {
        SparseWeights<Config.packed.format, Mma, 64, depth> weights;
        weights.load(stage.a, position.row * row_groups + group, position.slice);
        Mma::start(product, weights.unpacked(), stage.b.template tile<cols, depth>(0, position.slice), false);
        if (group + 1 == row_groups) meanwhile(k_tile);
        Mma::wait(product);
        if (group + 1 == row_groups) ring.release_after_wgmma();
        accumulator.set_tile(group, 0, accumulator.template tile<64, cols>(group, 0) + product);
      }
    }
  }
};

}  // namespace heddle::detail
