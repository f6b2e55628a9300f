// The Hopper mainloop for a 2:4 sparse weight. wgmma reads the values from the stage, and threads load the metadata.
//
// A sparse wgmma reads its B twice as fast as a dense one, which takes nearly all of shared memory's bandwidth. So each
// load by a thread costs its share of the time, and a k-tile has as few as can be.
#pragma once

#include "heddle/kernel/mainloop/packed.hpp"
#include "heddle/kernel/mainloop/sparse.cuh"
#include "heddle/kernel/mainloop/wgmma.cuh"

namespace heddle::detail {

template <SparseWgmmaMainloopConfig Config>
struct SparseWgmmaMainloop : WgmmaProduct<Config.packed.tile> {
  static constexpr WgmmaTile tile = Config.packed.tile;
  static constexpr int rows = tile.rows(), cols = tile.tile_n, k_block = Config.packed.k_block();

  using Mma = decltype(tiled_mma(
      sparse_wgmma_atom<cols, ElementOf<accumulator_type(tile.a)>, ElementOf<tile.a>, ElementOf<tile.b>>));
  using Accumulator = decltype(Mma::template accumulator<rows, cols>());

  /// `meanwhile(k_tile)` runs beside each k-tile's last wgmmas. With no k-tiles, the accumulator stays as it is.
  template <class Consumer, class Meanwhile>
  HEDDLE_DEVICE static void run(Accumulator& accumulator, Consumer& ring, int k_tiles, GroupPosition position,
                                Meanwhile meanwhile) {
    if (k_tiles <= 0) return;
    int k_tile = 0;
#pragma unroll 1
    do {
      const auto& stage = ring.wait();
      const auto metadata = load_metadata<Mma, rows, 2 * k_block>(stage.a, position.row, position.slice);
      // Each k-block has a group of its own, so that one's registers can be written while the other's are in use.
      const auto start = [&](int step) {
        const int block = 2 * position.slice + step;
        Mma::start(accumulator,
                   sparse(kept_values<Config.packed.format, rows, k_block>(stage.a, position.row, block),
                          unflipped(metadata.template tile<rows, k_block / 4>(0, step))),
                   stage.b.template tile<cols, k_block>(0, block), k_tile + step > 0);
      };
      start(0);
      Mma::template wait<1>(accumulator);
      if (k_tile > 0) ring.release_after_wgmma();
      start(1);
      meanwhile(k_tile);
      Mma::template wait<1>(accumulator);
    } while (++k_tile < k_tiles);
    Mma::wait(accumulator);
    ring.release_after_wgmma();
  }
};

}  // namespace heddle::detail
