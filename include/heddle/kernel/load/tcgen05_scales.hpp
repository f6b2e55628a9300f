// The configuration of the loader that adds an operand's microscales to a stage for sm_100.
#pragma once

#include "heddle/kernel/load/microscales.hpp"

namespace heddle::detail {

struct Tcgen05ScalesLoaderConfig {
  MicroscalesConfig scales;

  /// tcgen05.cp moves the scales of 128 rows at a time.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int rows() const { return round_up(scales.rows, 128); }
  /// What a stage's scales take of tensor memory.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int columns() const { return rows() / 32 * scales.words(); }
  /// The next tile of the stage starts on a whole period of its swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = round_up(rows() * 4 * scales.words(), 1024)};
  }
};

}  // namespace heddle::detail
