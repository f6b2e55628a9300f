// The configuration of the loader that puts an operand's microscales beside its values, for mma.sync.
#pragma once

#include "heddle/kernel/load/microscales.hpp"

namespace heddle::detail {

struct StagedMicroscalesLoaderConfig {
  MicroscalesConfig scales;

  /// The stage's next tile starts at the alignment of its swizzle. A thread keeps an address for each of its rows, and
  /// their words of the next k-tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = round_up(4 * scales.words() * scales.rows, 1024),
            .producer_registers = 12 + scales.slots() * (2 + scales.words())};
  }
};

}  // namespace heddle::detail
