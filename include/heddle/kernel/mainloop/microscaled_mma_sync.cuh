// The mainloop for microscaled operands on sm_120, whose stages have the scales beside the values.
#pragma once

#include "heddle/kernel/mainloop/consumer_mma_sync.cuh"
#include "heddle/tile/microscaled_mma.cuh"

namespace heddle::detail {

template <MicroscaledMmaSyncMainloopConfig Config>
using ConsumerMicroscaledMma =
    MicroscaledMma<ElementOf<Config.warps.tile.a>, ElementOf<Config.warps.tile.b>, ElementOf<Config.scaling.type>,
                   Config.warps.warps_m(), Config.warps.warps_n>;

template <MicroscaledMmaSyncMainloopConfig Config>
struct MicroscaledMmaSyncMainloop : ConsumersOf<Config.warps, ConsumerMicroscaledMma<Config>> {
  /// `meanwhile(k_tile)` runs once the k-tile has arrived. With no k-tiles, the accumulator stays as it is.
  template <class Accumulator, class Ring, class Meanwhile>
  HEDDLE_DEVICE static void run(Accumulator& accumulator, Ring& ring, int k_tiles, GroupPosition position,
                                Meanwhile meanwhile) {
    if (k_tiles <= 0) return;
    constexpr int rows = Accumulator::rows, blocks = Config.warps.tile_k / Config.scaling.block;
    accumulator = {};
#pragma unroll 1
    for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
      const auto& stage = ring.wait();
      meanwhile(k_tile);
      ConsumerMicroscaledMma<Config>::multiply(accumulator, stage.a.values.template tile<rows, 128>(position.row, 0),
                                               stage.a.scales.template tile<rows, blocks>(position.row, 0),
                                               stage.b.values, stage.b.scales);
      ring.release();
    }
  }
};

}  // namespace heddle::detail
