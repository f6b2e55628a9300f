// What the kernel that repacks operands and the host that launches it must agree on.
#pragma once

#include "heddle/kernel/gemm_form.hpp"

namespace heddle::detail {

/// The copy of one operand, from any strides and alignment to aligned lines.
struct Repack {
  static constexpr int threads = 256;

  int element_bytes = 2;
  Order from = Order::row;
  Order to = Order::row;
  int line_bytes =
      256;  ///< Of a tile. Where the lines themselves are 8 or 16 bytes, it is that, and none is transposed.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool transposes() const { return from == opposite(to); }
  /// A thread's patch is 16 bytes along the destination's lines, by this many of them.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int patch_lines() const {
    return transposes() ? lesser(16 / element_bytes, 8) : 1;
  }
  /// A block's tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Coordinate tile() const {
    const int length = line_bytes / element_bytes;
    const int lines = transposes() ? 16 * patch_lines() : 4 * threads / ceil_div(line_bytes, 16);
    return to == Order::col ? Coordinate{length, lines} : Coordinate{lines, length};
  }
};

struct RepackJob {
  MatrixArgument from;
  MatrixArgument to;  ///< Its lines are padded to whole vectors.
  u32 tiles_down = 0;
  u32 tiles_across = 0;
  u32 blocks = 0;  ///< One for each tile of each matrix.
};

}  // namespace heddle::detail
