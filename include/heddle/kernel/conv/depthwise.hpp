// The configuration and arguments of the kernels for a depthwise convolution, in which each channel has one filter of
// its own. Tensor cores would multiply little but zeros there, so these use plain FMAs.
#pragma once

#include "heddle/kernel/divisor.hpp"
#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// One axis of the filter, which is known when the kernel is compiled, so that every sum is a fixed register.
struct DepthwiseAxis {
  static constexpr int nowhere = 1 << 30;

  int taps = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  bool transposed = false;  ///< For the input's gradient, whose tiles start on multiples of the stride.
  int outputs = 1;          ///< Those of one tile.

  /// The input under a tap of one of a tile's outputs, counted from the tile's origin. A transposed tap that falls
  /// between two inputs is nowhere.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int input(int output, int tap) const {
    if (!transposed) return output * stride + tap * dilation - padding;
    const int scaled = output + padding - tap * dilation;
    return scaled % stride == 0 ? scaled / stride : nowhere;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int origin(int first_output) const {
    return transposed ? first_output / stride : first_output * stride;
  }
  /// A tile's inputs all lie among `inputs()` from this one on.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int first_input() const {
    return transposed ? (padding - (taps - 1) * dilation) / stride : -padding;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int inputs() const {
    return (transposed ? (outputs - 1 + padding) / stride : input(outputs - 1, taps - 1)) - first_input() + 1;
  }
};

/// A warp takes one tile of pixels at a time, and each lane the same few channels of them all.
struct DepthwiseTile {
  static constexpr int warps = 4;

  Type type = Type::bf16;
  Type result = Type::bf16;
  DepthwiseAxis across;
  DepthwiseAxis down;
  int lane_channels = 2;
  /// The elements from one pixel to the next. Known here, they make a row's addresses differ only by constants.
  int input_pitch = 0;
  int output_pitch = 0;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int taps() const { return across.taps * down.taps; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int block_channels() const { return 32 * lane_channels; }
  /// What a thread holds at the least: a filter, a tile, and a row of inputs.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int registers() const {
    return lane_channels * (taps() + across.outputs * down.outputs + across.inputs());
  }
};

/// For the forward pass and the input's gradient.
struct DepthwiseConfig {
  DepthwiseTile tile;
};

struct DepthwiseWeightGradientConfig {
  DepthwiseTile tile;
};

/// Images in two dimensions. The pitches count elements.
struct ImagesArgument {
  void* data = nullptr;
  int width = 0;
  int height = 0;
  i64 row_pitch = 0;
  i64 image_pitch = 0;
};

struct DepthwiseArguments {
  ImagesArgument inputs = {};
  ImagesArgument outputs = {};  ///< For the weights' gradient, the outputs' gradient.
  void* filters = nullptr;      ///< They are dense. For their gradient, these are the partial sums of all the splits.
  int channels = 0;
  Divisor channel_blocks = {};  ///< The grid has so many blocks for each split of the tiles.
  Divisor tiles_across = {};
  Divisor tiles_down = {};
  u32 tiles = 0;
  u32 splits = 0;
  i64 split_pitch = 0;
};

}  // namespace heddle::detail
