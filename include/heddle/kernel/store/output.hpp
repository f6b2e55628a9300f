// What every store knows of a block's tile and of D.
#pragma once

#include "heddle/atom/ownership.hpp"
#include "heddle/kernel/epilogue/site.hpp"
#include "heddle/kernel/row_map.hpp"

namespace heddle::detail {

/// Everything here is in the kernel's orientation, which is the transpose of the caller's if the site is swapped.
struct OutputTile {
  Type accumulator = Type::f32;
  int tile_m = 128;
  int tile_n = 256;
  EpilogueSite site = {};
  Order order = Order::row;  ///< D's.
  RowMapConfig map = {};     ///< A product whose rows are scattered is never swapped.

  /// The order of any tile on its way to D.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Order tile_order() const {
    return order == Order::col ? Order::col : Order::row;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int accumulator_bytes() const {
    return bytes_of(accumulator, tile_m * tile_n);
  }
  /// How much of D the tile gives.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int d_rows() const { return tile_m / site.a_halves(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int d_cols() const { return tile_n / site.b_halves(); }

  /// Where a half of a gated tile starts within the accumulator.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Coordinate start_of(int half) const {
    return site.swapped ? Coordinate{half * d_rows(), 0} : Coordinate{0, half * d_cols()};
  }

  /// Partial accumulators are added up in subtiles, one warp to each. This is the shape of one that has up to `size`
  /// elements, of which up to 32, or else a whole block, are adjacent in D.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Coordinate warp_subtile(int size) const {
    const bool down = order == Order::col;
    const auto along = static_cast<int>(gcd(down ? d_rows() : d_cols(), site.whole_blocks ? quantized_block : 32));
    const auto across = static_cast<int>(gcd(down ? d_cols() : d_rows(), size / along));
    return down ? Coordinate{along, across} : Coordinate{across, along};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warp_subtiles(int size) const {
    return d_rows() * d_cols() / (warp_subtile(size).row * warp_subtile(size).col);
  }
};

struct OutputArguments {
  MatrixArgument d;
  RowMap map = {};
};

}  // namespace heddle::detail
