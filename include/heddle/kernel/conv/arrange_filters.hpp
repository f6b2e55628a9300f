// The configuration and arguments of the kernel that lays a convolution's filters out as the B of its products.
//
// The arranged matrix has a row for each channel of the result. A row has the taps one after another, and each tap has
// the channels of the row's band, with zeros for those that are in other groups or do not exist.
#pragma once

#include "heddle/kernel/part.hpp"
#include "heddle/kernel/row_map.hpp"

namespace heddle::detail {

enum class FilterMove {
  forward,     ///< A row is a filter.
  transposed,  ///< For the input's gradient: a row is an input channel, and the taps are sorted by phase and reversed.
  back,        ///< From the arrangement of the forward pass to the filters, for their gradient.
};

struct ArrangeFiltersConfig {
  static constexpr int side = 32;  ///< A block moves so many rows by so many channels, of one tap.
  static constexpr int threads = 256;

  int element_bytes = 2;
  FilterMove move = FilterMove::forward;
};

/// Under a stride, the pixels of the input fall into phases, each of which meets only every `period`th tap.
struct TapPhases {
  int taps = 1;
  int period = 1;

  /// The taps of the phase whose first tap this is, and those of all the phases that have an earlier one.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int count(int first) const { return (taps - first - 1) / period + 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int before(int first) const {
    return first * (taps / period) + lesser(first, taps % period);
  }
};

/// Where a tap goes in a transposed arrangement. Each phase's taps are adjacent, and form a filter that is flipped.
struct SortedTap {
  int phase_start = 0;
  int in_phase = 0;

  HEDDLE_HOST_DEVICE constexpr SortedTap(const TapPhases (&axes)[3], int tap) {
    int all = 1, size = 1;
    for (const TapPhases& axis : axes) {
      const int position = tap % axis.taps, first = position % axis.period, count = axis.count(first);
      phase_start = axis.before(first) * all + count * phase_start;
      in_phase += (count - 1 - position / axis.period) * size;
      tap /= axis.taps;
      all *= axis.taps;
      size *= count;
    }
  }
};

struct ArrangeFiltersArguments {
  void* filters = nullptr;
  void* arranged = nullptr;
  i64 filter_pitch = 0;
  TapPhases axes[3] = {};  ///< Width first.
  ChannelBands bands = {};
  int rows = 0;
  int band_channels = 0;
  Divisor group_rows = {};
  int group_channels = 0;  ///< Of the images that are read, which for the input's gradient are the filters.
  Divisor taps = {};       ///< Those of the copy, whose rows of taps may be wider than the filters'.
  Divisor taps_across = {};
  int leading_taps = 0;  ///< The taps of zeros at the start of each of those rows.
  Divisor blocks_across = {};
};

}  // namespace heddle::detail
