// The Hopper mainloop for a packed weight, which each consumer unpacks into registers as wgmma's A.
//
// While the wgmmas of one k-block run, the consumer unpacks the next. CUTLASS's mixed-input GEMM is the source of that.
// All that was loaded from a stage has gone into finished wgmmas when it is released, and the loader has the proxy
// fence.
#pragma once

#include "heddle/kernel/mainloop/packed.hpp"
#include "heddle/kernel/mainloop/wgmma.cuh"

namespace heddle::detail {

template <PackedWgmmaMainloopConfig Config, template <PackedFormat, class, int, int> class Weights>
struct PackedWgmmaMainloop : WgmmaProduct<Config.tile> {
  using Product = WgmmaProduct<Config.tile>;
  static constexpr int rows = Product::rows, cols = Product::cols, k_block = Config.k_block();

  using Mma = typename Product::Mma;
  using Accumulator = typename Product::Accumulator;

  /// `meanwhile(k_tile)` runs beside each k-tile's last wgmmas. With no k-tiles, the accumulator stays as it is.
  template <class Consumer, class Meanwhile>
  HEDDLE_DEVICE static void run(Accumulator& accumulator, Consumer& ring, int k_tiles, GroupPosition position,
                                Meanwhile meanwhile) {
    if (k_tiles <= 0) return;
    int k_tile = 0;
    const auto start = [&](const auto& stage, int step) {
      const int block = 2 * position.slice + step;
      Weights<Config.format, Mma, rows, k_block> weights;
      weights.load(stage.a, position.row, block);
      Mma::start(accumulator, weights.unpacked(), stage.b.template tile<cols, k_block>(0, block), k_tile + step > 0);
    };
#pragma unroll 1
    do {
      const auto& stage = ring.wait();
      start(stage, 0);
      Mma::template wait<1>(accumulator);
      if (k_tile > 0) ring.release_after_wgmma();
      start(stage, 1);
      meanwhile(k_tile);
      Mma::template wait<1>(accumulator);
    } while (++k_tile < k_tiles);
    Mma::wait(accumulator);
    ring.release_after_wgmma();
  }
};

}  // namespace heddle::detail
