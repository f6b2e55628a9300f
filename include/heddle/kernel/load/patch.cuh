// Loads a convolution's pixels by TMA once for several taps, and tells the mainloop where each tap's are.
#pragma once

#include "heddle/kernel/load/patch.hpp"
#include "heddle/tile/picked_rows.cuh"
#include "heddle/tile/tma.cuh"

namespace heddle::detail {

/// Whether a tap of the window of this output pixel lies within the image, along one axis.
HEDDLE_DEVICE bool is_inside(const WindowAxis& axis, int output, int tap) {
  return static_cast<u32>(output + tap * axis.dilation - axis.padding) < static_cast<u32>(axis.extent);
}

template <PatchLoaderConfig Config>
struct PatchLoader : PatchLoaderArguments {
  using Element = ElementOf<Config.tile.type>;
  using Patch = HardwareTile<Element, Config.rows(), Config.tile.tile_k, Order::row>;
  using Box = HardwareTile<Element, Config.box_rows(), Config.tile.tile_k, Order::row>;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;
  static constexpr u32 taps_across = Config.taps_across;
  static constexpr u32 taps_per_patch = Config.taps_per_patch();

  struct Stage {};
  struct Shared {
    Patch patches[Config.buffers()];
    ZeroRow zeros;

    HEDDLE_DEVICE void init() { zeros.init(); }
  };

  /// The position in the filter of a row of taps. Those are counted through all of K.
  struct TapRow {
    int down, deep;

    HEDDLE_DEVICE explicit TapRow(u32 number)
        : down(number % Config.taps_down), deep(number / Config.taps_down % Config.taps_deep) {}
  };

  /// Where a lane finds the pixels under one row of taps, for one of the tile's rows and each 64th after it.
  template <int Count>
  struct Picker {
    const Patch& patch;
    const ZeroRow& zeros;
    int first;
    int step;
    u32 inside[Count];  ///< A bit for each tap.

    HEDDLE_DEVICE void pick(PickedRow<Order::row> (&picked)[Count], int tap) const {
      const PickedRow<Order::row> top(patch, first + tap * step);
#pragma unroll
      for (int i = 0; i < Count; ++i) picked[i] = top.moved(64 * i).or_zeros((inside[i] >> tap & 1) != 0, zeros);
    }
  };

  struct Rows {
    static constexpr int taps_across = Config.taps_across;

    const PatchLoader& loader;
    Shared& shared;
    int row;
    int first_channel;
    u32 first_buffer;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& /*stage*/, u32 k_tile, bool /*is_leader*/) const {
      if (k_tile % taps_per_patch != 0) return;
      const auto& [across, down, deep] = loader.windows.axes;
      const TapRow tap(k_tile / taps_across);
      const int planes = tap.deep * deep.dilation - deep.padding;
      const int lines = planes * down.extent + tap.down * down.dilation - down.padding;
      const int pixel = row + lines * across.extent - across.padding;
      const int channel = first_channel + k_tile / Config.taps() * Box::cols;
#pragma unroll
      for (int box = 0; box < Config.boxes(); ++box) {
        ring.copy(TmaFor<Box, 1, 3>::from(loader.map).tile_at(pixel + box * Box::rows, channel, 0),
                  patch(k_tile / taps_across).template tile<Box::rows, Box::cols>(box, 0));
      }
    }

    /// For one of the tile's rows, a bit for each position along each axis of the filter that lies within the image.
    HEDDLE_DEVICE u32 taps_inside(int row_in_tile) const {
      constexpr int sides[] = {Config.taps_across, Config.taps_down, Config.taps_deep};
      u32 pixel = row + row_in_tile, bits = 0;
      int bit = 0;
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const WindowAxis& axis = loader.windows.axes[i];
        const int output = axis.outputs.take_from(pixel);
#pragma unroll
        for (int tap = 0; tap < sides[i]; ++tap) bits |= u32{sides[i] == 1 || is_inside(axis, output, tap)} << bit++;
      }
      return bits;
    }

    /// `inside` has what `taps_inside` gave for each of the rows.
    template <int Count>
    HEDDLE_DEVICE Picker<Count> picker(u32 tap_row, int row_in_tile, const u32 (&inside)[Count]) const {
      const auto& [across, down, deep] = loader.windows.axes;
      const TapRow tap(tap_row);
      const int lines = Config.axes == 1 ? 0 : tap.down * down.dilation;
      const u32 needed = (1U << tap.down | 1U << (Config.taps_down + tap.deep)) << taps_across;
      Picker<Count> picker{patch(tap_row), shared.zeros, row_in_tile + lines * across.extent, across.dilation};
#pragma unroll
      for (int i = 0; i < Count; ++i) picker.inside[i] = (needed & ~inside[i]) == 0 ? inside[i] : 0;
      return picker;
    }

    HEDDLE_DEVICE static bool starts_patch(u32 tap_row) { return tap_row % (taps_per_patch / taps_across) == 0; }

   private:
    HEDDLE_DEVICE const Patch& patch(u32 tap_row) const {
      return shared.patches[(first_buffer + tap_row / (taps_per_patch / taps_across)) % Config.buffers()];
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { prefetch(map); }
  /// Every job has all of K, so the number of jobs before it says which buffer is next.
  HEDDLE_DEVICE Rows rows_at(const Job& job, u32 earlier_jobs, Shared& shared) const {
    const u32 earlier_patches = earlier_jobs % Config.buffers() * (job.k_tiles / taps_per_patch);
    return {*this, shared, job.corner.row, windows.bands.first_channel(job.corner.col),
            earlier_patches % Config.buffers()};
  }
};

/// A job's corner counts the channels from the first that its filters have, and the filters.
template <StagedPatchLoaderConfig Config>
struct StagedPatchLoader : StagedPatchLoaderArguments {
  using Element = ElementOf<Config.type>;
  using Stage = HardwareTile<Element, Config.side * Config.segment_rows, Config.channels, Order::row>;
  using Box = HardwareTile<Element, Config.box_rows, Config.channels, Order::row>;
  using Picked = PickedRow<Order::col>;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Shared {
    ZeroRow zeros;

    HEDDLE_DEVICE void init() { zeros.init(); }
  };

  /// Picks the pixels under one row of the filter, for one k-block after another.
  struct Picker {
    const ZeroRow& zeros;
    u32 inside;
    Picked next[Config.side];

    HEDDLE_DEVICE void pick(Picked (&picked)[Config.side]) {
#pragma unroll
      for (int tap = 0; tap < Config.side; ++tap) {
        picked[tap] = next[tap].or_zeros((inside >> tap & 1) != 0, zeros);
        next[tap] = next[tap].moved(16);
      }
      inside >>= Config.side;
    }
  };

  struct Rows {
    const StagedPatchLoader& loader;
    Shared& shared;
    int channel;
    int first_k_tile;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      constexpr u32 per_segment = Config.segment_rows / Box::rows;
      const int first = k_tile * Config.tile_k - loader.down.padding * loader.across.extent - loader.across.padding;
#pragma unroll 1
      for (u32 box = 0; box < loader.boxes; ++box) {
        const int pixel = first + box / per_segment * loader.segment_step + box % per_segment * Box::rows;
        ring.copy(TmaFor<Box, 1, 3>::from(loader.map).tile_at(pixel, channel, 0),
                  stage.template tile<Box::rows, Box::cols>(box, 0));
      }
    }

    /// For one row of the filter and one of the job's k-tiles: a bit for each tap of this lane's pixel of each k-block,
    /// which says whether it lies within the image. Lanes that are 8 apart pick the same pixels, so each does half.
    HEDDLE_DEVICE u32 taps_inside(int k_tile, int filter_row) const {
      constexpr int half = Config.tile_k / 32;
      const int first_block = thread_in_group<32>() / 8 % 2 * half;
      u32 bits = 0;
#pragma unroll
      for (int k_block = 0; k_block < half; ++k_block) {
        u32 pixel = (first_k_tile + k_tile) * Config.tile_k + 16 * (first_block + k_block) + Picked::index();
        const int col = loader.across.outputs.take_from(pixel);
        const bool row_is_inside = is_inside(loader.down, pixel % loader.down.outputs, filter_row);
#pragma unroll
        for (int tap = 0; tap < Config.side; ++tap)
          bits |= static_cast<u32>(row_is_inside & is_inside(loader.across, col, tap)) << (k_block * Config.side + tap);
      }
      bits <<= first_block * Config.side;
      return bits | __shfl_xor_sync(~0U, bits, 8);
    }

    /// `inside` is what `taps_inside` gave for this stage's k-tile.
    HEDDLE_DEVICE Picker picker(const Stage& stage, int filter_row, u32 inside) const {
      Picker picker{shared.zeros, inside};
#pragma unroll
      for (int tap = 0; tap < Config.side; ++tap)
        picker.next[tap] = {stage, filter_row * loader.row_step + tap * loader.across.dilation + Picked::index()};
      return picker;
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { prefetch(map); }
  HEDDLE_DEVICE Rows rows_at(const Job& job, u32 /*earlier_jobs*/, Shared& shared) const {
    return {*this, shared, groups.first_fetched(job.corner.col) + job.corner.row, job.first_k_tile};
  }
};

}  // namespace heddle::detail
