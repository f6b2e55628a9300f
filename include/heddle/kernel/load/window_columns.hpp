// The configurations of the loaders for a convolution's weight gradient. Its A is the transpose of the forward pass's:
// each window is a column, so K runs over the output pixels, and a row is one channel of one tap.
#pragma once

#include "heddle/kernel/load/operand_tile.hpp"
#include "heddle/kernel/row_map.hpp"

namespace heddle::detail {

/// For the Hopper skeleton. Its arguments are those of Im2colLoader.
struct Im2colColumnsLoaderConfig {
  OperandTile tile;
  int axes = 2;
  int box_channels = 64;  ///< A box never spans two taps, so this divides the channels of one.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = tile.bytes(), .producer_registers = 26};
  }
};

/// For the Ampere skeleton. Its arguments are those of BlockGatherLoader.
struct GatherColumnsLoaderConfig {
  OperandTile tile;
  RowMapConfig map;
  int threads = 128;

  /// A thread keeps its tap, and finds the pixel of each vector anew in every k-tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const int vectors = tile.bytes() / map.alignment / threads;
    return {.stage_bytes = tile.bytes(),
            .mainloop_registers = 8 + 2 * vectors + narrow_vector_registers(vectors, map.alignment)};
  }
};

}  // namespace heddle::detail
