// The order in which a persistent kernel visits the tiles of its output.
#pragma once

#include "heddle/atom/ownership.hpp"

namespace heddle {

/// Tiles are taken down a band of rows and then across, so that those running together form a near square and share
/// their operands in L2. Every other band runs backwards, and so starts with the columns that are still there.
struct TileOrder {
  u32 rows = 1;
  u32 cols = 1;
  u32 band = 1;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 count() const { return rows * cols; }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Coordinate at(u32 index) const {
    const u32 bands_before = index / (band * cols);
    const u32 within = index - bands_before * band * cols;
    const u32 top = bands_before * band;
    const u32 height = detail::lesser(band, rows - top);
    const u32 col = within / height;
    return {static_cast<int>(top + within - col * height),
            static_cast<int>(bands_before % 2 == 0 ? col : cols - 1 - col)};
  }
};

}  // namespace heddle
