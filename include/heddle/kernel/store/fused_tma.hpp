// The configuration and arguments of the Hopper store that moves an epilogue's matrices by TMA, as well as D.
#pragma once

#include "heddle/atom/tma.hpp"
#include "heddle/kernel/epilogue/formula.hpp"
#include "heddle/kernel/store/output.hpp"

namespace heddle::detail {

/// All the matrices are row-major, with elements of 16 bits.
struct FusedTmaStoreConfig {
  OutputTile tile;
  int consumers = 2;
  int rows = 64;  ///< The rows of one consumer's accumulator.
  int cols = 64;  ///< The columns of a subtile.
  int inputs = 0;
  int outputs = 1;  ///< D is the first.
  /// How many subtiles of each input, and of each output, a consumer can have in shared memory.
  int input_buffers = 1;
  int output_buffers = 1;

  /// The subtiles of one consumer.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int count() const { return rows / 64 * (tile.d_cols() / cols); }
  /// What one subtile takes of shared memory, for all the consumers together.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int buffer_bytes() const { return consumers * 2 * 64 * cols; }

  /// The barriers take one unit of the tiles' alignment. Two outputs fit in the registers that a subtile's sums free.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.shared_bytes = (inputs * input_buffers + outputs * output_buffers) * buffer_bytes() + 1024,
            .store_registers = (inputs + greater(outputs - 2, 0)) * cols / 4};
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    if (tile.site.swapped || tile.site.interleaved || tile.order != Order::row || bits(tile.site.result) != 16)
      return {
          "TMA moves an epilogue's matrices only beside a row-major D of 16 bits, which is not swapped or interleaved"};
    if ((cols != 32 && cols != 64) || tile.d_cols() % cols != 0)
      return {"TMA moves an epilogue's matrices in subtiles of 32 or 64 columns that divide the tile"};
    return {};
  }

  /// The box that the host must encode the tensor maps with. It is one warp's rows of a subtile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr TmaBox box() const {
    return tma_box(hardware_layout(16, cols, 16, Order::row), 16).box;
  }
};

/// The outputs' maps come first. They are ragged, so that the same kernel can stop at the end of a group.
struct FusedTmaStoreArguments {
  TensorMap maps[1 + 2 * most_tma_operands];
  int rows = 0;     ///< Those of D.
  u32 batched = 0;  ///< A bit for each map that has more than one matrix.
};

}  // namespace heddle::detail
