// Copies a convolution's filters into the arrangement that its products read, or their gradient out of it.
//
// Roles
//   A block moves a square of one tap. Neighbouring lanes take neighbouring elements, in the filters as in the copy.
//
// Barriers
//   The block synchronises once if it transposes. It waits for the kernel before (PDL) at its start.
#pragma once

#include "heddle/kernel/conv/arrange_filters.hpp"
#include "heddle/tile/barrier.cuh"
#include "heddle/tile/number.cuh"

namespace heddle::detail {

template <ArrangeFiltersConfig Config>
struct ArrangeFilters {
  using Bits = typename Unsigned<Config.element_bytes>::type;
  static constexpr int side = ArrangeFiltersConfig::side;
  static constexpr int warps = ArrangeFiltersConfig::threads / side;
  static constexpr bool transposes = Config.move == FilterMove::transposed;

  const ArrangeFiltersArguments& arguments;

  HEDDLE_DEVICE void run() const {
    __shared__ Bits square[side][side + 1];
    u32 block = blockIdx.x;
    const int first_col = arguments.blocks_across.take_from(block) * side, tap = arguments.taps.take_from(block);
    const int first_row = block * side, lane = thread_in_group<side>(), warp = group_index<side>();
    const SortedTap sorted(arguments.axes, tap);
    const int place = transposes ? sorted.phase_start + sorted.in_phase : tap;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    // All of a thread's loads go out before it waits for any.
    Bits values[side / warps];
#pragma unroll
    for (int i = 0; i < side / warps; ++i) {
      const int line = warp + i * warps;
      const Bits* const from = Config.move == FilterMove::back ? in_copy(first_row + line, place, first_col + lane)
                               : transposes                    ? in_filters(first_row + lane, tap, first_col + line)
                                                               : in_filters(first_row + line, tap, first_col + lane);
      values[i] = from != nullptr ? *from : Bits{};
    }
    if constexpr (transposes) {
#pragma unroll
      for (int i = 0; i < side / warps; ++i) square[lane][warp + i * warps] = values[i];
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < side / warps; ++i) {
      const int line = warp + i * warps, row = first_row + line, col = first_col + lane;
      Bits* const to = Config.move == FilterMove::back ? in_filters(row, tap, col) : in_copy(row, place, col);
      if (to != nullptr) *to = transposes ? square[line][lane] : values[i];
    }
  }

  /// Null past its edges.
  HEDDLE_DEVICE Bits* in_copy(int row, int tap, int col) const {
    if (row >= arguments.rows || col >= arguments.band_channels) return nullptr;
    return static_cast<Bits*>(arguments.arranged) + (i64{row} * arguments.taps.value + tap) * arguments.band_channels +
           col;
  }

  /// The weight that joins a channel of the result to a channel of its band, or null if there is none.
  HEDDLE_DEVICE Bits* in_filters(int row, u32 tap, int col) const {
    const int across = arguments.taps_across.take_from(tap) - arguments.leading_taps;
    if (static_cast<u32>(across) >= static_cast<u32>(arguments.axes[0].taps)) return nullptr;
    tap = tap * arguments.axes[0].taps + across;
    u32 group = row;
    const int row_in_group = arguments.group_rows.take_from(group);
    const int channel = arguments.bands.first_channel(row) + col, in_group = channel - group * arguments.group_channels;
    if (row >= arguments.rows || static_cast<u32>(in_group) >= static_cast<u32>(arguments.group_channels))
      return nullptr;
    return static_cast<Bits*>(arguments.filters) +
           (transposes ? channel * arguments.filter_pitch + i64{tap} * arguments.group_rows.value + row_in_group
                       : row * arguments.filter_pitch + i64{tap} * arguments.group_channels + in_group);
  }
};

}  // namespace heddle::detail
