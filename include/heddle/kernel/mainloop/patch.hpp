// The configurations of the Hopper mainloops whose A is picked from a patch of pixels. load/patch.hpp has a picture.
#pragma once

#include "heddle/kernel/mainloop/wgmma.hpp"

namespace heddle::detail {

struct PatchMainloopConfig {
  WgmmaTile tile;

  /// For each 64 rows, a thread holds a k-tile of A, the address of its pixel, and which taps lie within the image.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.mainloop_registers = tile.accumulator_registers() + tile.rows() / 64 * 18 + 4};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return tile.check(); }
};

/// For the gradient of a 3 x 3 filter. Each of three consumers takes one row of it: 3 taps of 64 channels, by 64
/// filters.
struct FilterRowsMainloopConfig {
  static constexpr int consumers = 3;
  static constexpr int filters = 64;

  Type type = Type::bf16;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr WgmmaTile tile() const {
    return {type, type, Order::row, Order::col, consumers * 3 * 64, filters, consumers};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.mainloop_registers = tile().accumulator_registers() + 32};
  }
};

}  // namespace heddle::detail
