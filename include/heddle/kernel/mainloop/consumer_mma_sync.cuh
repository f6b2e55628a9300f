// The mainloop for sm_120, which has TMA but no wgmma: the Hopper skeleton's consumers load each stage into registers,
// and multiply with mma.sync. Every tile adds up K in the same order.
#pragma once

#include "heddle/kernel/mainloop/consumer_mma_sync.hpp"
#include "heddle/kernel/mainloop/mma_sync.cuh"

namespace heddle::detail {

/// What the skeleton asks of any mainloop whose consumers each run this tiled MMA.
template <ConsumerMmaSyncMainloopConfig Config, class Mma>
struct ConsumersOf {
  static constexpr int consumers = Config.tile.consumers;
  static constexpr bool ping_pong = Config.tile.mode == ConsumerMode::ping_pong;
  static constexpr int rows = Config.tile.rows();
  static constexpr int cols = Config.tile.tile_n;
  using Accumulator = decltype(Mma::template accumulator<rows, cols>());

  HEDDLE_DEVICE static GroupPosition position_of(int consumer) {
    return {.index = consumer, .row = ping_pong ? 0 : consumer};
  }
};

template <ConsumerMmaSyncMainloopConfig Config>
using ConsumerMma =
    decltype(tiled_mma(mma_atom<16, 8, elements_in(Config.tile.a, 32), ElementOf<accumulator_type(Config.tile.a)>,
                                ElementOf<Config.tile.a>, ElementOf<Config.tile.b>>,
                       grid<Config.warps_m(), Config.warps_n>));

template <ConsumerMmaSyncMainloopConfig Config>
struct ConsumerMmaSyncMainloop : ConsumersOf<Config, ConsumerMma<Config>> {
  using Mma = ConsumerMma<Config>;
  using Consumers = ConsumersOf<Config, Mma>;
  using Accumulator = typename Consumers::Accumulator;

  /// `meanwhile(k_tile)` runs once the k-tile has arrived. With no k-tiles, the accumulator stays as it is.
  template <class Ring, class Meanwhile>
  HEDDLE_DEVICE static void run(Accumulator& accumulator, Ring& ring, int k_tiles, GroupPosition position,
                                Meanwhile meanwhile) {
    if (k_tiles <= 0) return;
    Accumulator sums[1] = {};
    using Held = Stages<Ring, decltype(&ring.wait())>;
    Held stages{ring, position.row};
    KBlockPipeline<Mma, Config.tile_k / Mma::atom.k, 1, Held> k_blocks(stages);
    const auto nothing = [](int /*k_block*/) {};
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles - 1; ++k_tile) {
      meanwhile(k_tile);
      k_blocks.multiply(sums, nothing);
    }
    meanwhile(k_tiles - 1);
    k_blocks.template multiply<true>(sums, nothing);
    ring.release();
    accumulator = sums[0];
  }

 private:
  /// A stage is released as soon as its last k-block is in registers.
  template <class Ring, class StagePointer>
  struct Stages {
    Ring& ring;
    int row;
    StagePointer stage = nullptr;
    bool holds_one = false;

    HEDDLE_DEVICE void advance() {
      if (holds_one) ring.release();
      stage = &ring.wait();
      holds_one = true;
    }
    HEDDLE_DEVICE auto a(int k_block) const {
      return stage->a.template tile<Consumers::rows, Mma::atom.k>(row, k_block);
    }
    HEDDLE_DEVICE auto b(int k_block, int /*half*/) const {
      return stage->b.template tile<Consumers::cols, Mma::atom.k>(0, k_block);
    }
  };
};

}  // namespace heddle::detail
