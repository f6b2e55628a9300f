// The arguments of the schedule that takes all the phases of an input's gradient in one launch.
#pragma once

#include "heddle/kernel/schedule/dense.hpp"

namespace heddle::detail {

/// Those of a stride of 2 along two axes.
inline constexpr int joined_phases = 4;

/// `Tiles` is DenseScheduleArguments on the host, and in a kernel the schedule that has those bytes.
template <class Tiles = DenseScheduleArguments>
struct PhasedScheduleArguments {
  Tiles tiles;
  int k_tiles[joined_phases] = {};
};

}  // namespace heddle::detail
