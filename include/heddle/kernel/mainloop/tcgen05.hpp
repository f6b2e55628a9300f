// The configurations of the mainloops for sm_100.
#pragma once

#include "heddle/atom/mma.hpp"
#include "heddle/kernel/part.hpp"

namespace heddle::detail {

struct Tcgen05MainloopConfig {
  MmaAtom atom;  ///< It covers the whole tile of a block, or of a pair.

  /// A k-tile is one row of the widest swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int tile_k() const { return elements_in(atom.a, 128); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return heddle::check(atom); }
};

struct MicroscaledTcgen05MainloopConfig {
  Tcgen05MainloopConfig product;
  int columns_per_stage = 0;  ///< What the scales of both operands take of tensor memory.
};

}  // namespace heddle::detail
