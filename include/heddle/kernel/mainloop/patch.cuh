// The Hopper mainloops whose A is picked from a patch of pixels. It goes through two sets of registers in turn, so that
// one is loaded while wgmma reads the other.
#pragma once

#include "heddle/kernel/load/patch.hpp"
#include "heddle/kernel/mainloop/patch.hpp"
#include "heddle/kernel/mainloop/wgmma.cuh"
#include "heddle/tile/picked_rows.cuh"

namespace heddle::detail {

template <PatchMainloopConfig Config>
struct PatchMainloop : WgmmaProduct<Config.tile> {
  using Product = WgmmaProduct<Config.tile>;
  using Mma = typename Product::Mma;
  using Picked = PickedRow<Order::row>;
  static constexpr int count = Product::rows / 64;
  static constexpr int half_k = Product::depth / 2;

  /// The mainloop of one job.
  template <class Rows>
  struct Reader {
    Rows rows;
    int row_in_tile;
    u32 inside[count];

    template <class Consumer, class Meanwhile>
    HEDDLE_DEVICE void run(typename Product::Accumulator& accumulator, Consumer& ring, int k_tiles,
                           GroupPosition /*position*/, Meanwhile meanwhile) const {
      // A warp issues few instructions beside wgmma, so a row of taps is written out, and its position found only once.
      int tap_row = 0;
#pragma unroll 1
      do {
        const auto picker = rows.picker(tap_row, row_in_tile, inside);
#pragma unroll
        for (int tap = 0; tap < Rows::taps_across; ++tap) {
          Picked picked[count];
          picker.pick(picked, tap);
          const auto& stage = ring.wait();
          const auto start = [&](int half) {
            Mma::start(accumulator, load<half_k>(picked, Mma::a, half * half_k),
                       stage.b.template tile<Product::cols, half_k>(0, half), tap + half > 0 || tap_row > 0);
          };
          start(0);
          Mma::template wait<1>(accumulator);
          // Only a patch is read by ordinary loads, so only its last k-tile needs the proxy fence.
          if (tap == 0 && tap_row > 0 && Rows::starts_patch(tap_row)) {
            fence_for_async();
            __syncwarp();
          }
          if (tap > 0 || tap_row > 0) ring.release_after_wgmma();
          start(1);
          if (tap + 1 == Rows::taps_across) meanwhile(tap_row * Rows::taps_across + tap);
          Mma::template wait<1>(accumulator);
        }
      } while (++tap_row * Rows::taps_across < k_tiles);
      Mma::wait(accumulator);
      ring.release();
    }
  };

  template <class Rows>
  HEDDLE_DEVICE static Reader<Rows> reading(const Rows& rows, GroupPosition position) {
    Reader<Rows> reader{rows, position.row * Product::rows + Picked::index()};
#pragma unroll
    for (int i = 0; i < count; ++i) reader.inside[i] = rows.taps_inside(reader.row_in_tile + 64 * i);
    return reader;
  }
};

/// K runs over the pixels. An accumulator's rows are the three taps of one row of the filter, with 64 channels each.
template <FilterRowsMainloopConfig Config>
struct FilterRowsMainloop : WgmmaProduct<Config.tile()> {
  using Product = WgmmaProduct<Config.tile()>;
  using Mma = typename Product::Mma;

  template <class Rows>
  struct Reader {
    Rows rows;

    template <class Consumer, class Meanwhile>
    HEDDLE_DEVICE void run(typename Product::Accumulator& accumulator, Consumer& ring, int k_tiles,
                           GroupPosition position, Meanwhile meanwhile) const {
      int k_tile = 0;
#pragma unroll 1
      do {
        const u32 inside = rows.taps_inside(k_tile, position.row);
        const auto& stage = ring.wait();
        auto picker = rows.picker(stage.a, position.row, inside);
        // ptxas serialises the wgmmas if this is written out any further.
#pragma unroll 2
        for (int k_block = 0; k_block < StagedPatchLoaderConfig::tile_k / 16; ++k_block) {
          PickedRow<Order::col> picked[3];
          picker.pick(picked);
          Mma::start(accumulator, load<16>(picked, Mma::a), stage.b.template tile<Product::cols, 16>(0, k_block),
                     k_tile + k_block > 0);
          Mma::template wait<1>(accumulator);
          if (k_block == 0 && k_tile > 0) ring.release();
        }
        meanwhile(k_tile);
      } while (++k_tile < k_tiles);
      Mma::wait(accumulator);
      ring.release();
    }
  };

  template <class Rows>
  HEDDLE_DEVICE static Reader<Rows> reading(const Rows& rows, GroupPosition /*position*/) {
    return {rows};
  }
};

}  // namespace heddle::detail
