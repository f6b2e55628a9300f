// Leaves one split's share of the gradient of 3 x 3 filters in the workspace. Of a grouped convolution's tile, it keeps
// only the sums whose channel and filter are in the same group.
#pragma once

#include "heddle/kernel/store/filter_rows.hpp"
#include "heddle/kernel/store/output.cuh"

namespace heddle::detail {

struct FilterRowsStore : FilterRowsStoreArguments {
  using Shared = NoSharedMemory;
  static constexpr bool reuses_stages = false;

  HEDDLE_DEVICE void prefetch_descriptor() const {}
  template <class Accumulator>
  HEDDLE_DEVICE ImmediateWriter<FilterRowsStore> writer(Shared& shared, GroupPosition position) const {
    return {*this, shared, position};
  }

  template <class Accumulator, class Epilogue>
  HEDDLE_DEVICE void write(const Job& job, GroupPosition position, const Accumulator& accumulator,
                           const Epilogue& /*epilogue*/, const Shared& /*shared*/) const {
    constexpr int side = StagedPatchLoaderConfig::side, channels = StagedPatchLoaderConfig::channels;
    const int first_channel = groups.first_fetched(job.corner.col) + job.corner.row;
    float* const slot = partial_sums + job.slot * slot_pitch;
#pragma unroll
    for (int tap = 0; tap < side; ++tap) {
      const auto sums = accumulator.template tile<channels, Accumulator::cols>(tap, 0);
#pragma unroll
      for (int i = 0; i < sums.size; ++i) {
        const Coordinate at = sums.coordinate(i);
        const int filter = job.corner.col + at.col, channel = first_channel + at.row - groups.first_channel(filter);
        if (filter < filters && static_cast<u32>(channel) < static_cast<u32>(groups.channels))
          slot[((filter * side + position.row) * side + tap) * groups.channels + channel] = sums[i];
      }
    }
  }
};

}  // namespace heddle::detail
