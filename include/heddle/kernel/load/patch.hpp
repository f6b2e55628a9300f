// The configurations and arguments of the loaders that fetch a convolution's pixels once for several taps.
//
// They serve convolutions whose output has the extents of their input. With the pixels numbered through all the images,
// a tap then lies the same distance from every output pixel. So consecutive windows cover one run of pixels, which is
// called a patch here, and a plain TMA copy fetches it:
//
//    . . . . . . a a      a  the first tap of three output pixels
//    a x x x x x x o      o  those pixels
//    o o x x x x x x      z  their last tap
//    z z z . . . . .      x  the rest of the patch
//
// A tap in the padding would get a pixel from the other edge of the image, so the mainloop picks zeros in its place.
#pragma once

#include "heddle/kernel/load/tma.hpp"
#include "heddle/kernel/row_map.hpp"

namespace heddle::detail {

/// For the forward pass. A k-tile is one tap of 128 bytes of channels, and the taps run fastest. A patch outlasts a
/// stage, so the patches have buffers of their own, and each arrives on the barrier of the first k-tile that reads it.
struct PatchLoaderConfig {
  OperandTile tile;
  int taps_across = 3;
  int taps_down = 3;
  int taps_deep = 1;
  int axes = 2;   ///< Whether a patch serves one row of the filter's taps, or one plane of them.
  int reach = 0;  ///< At least the pixels from a patch's first tap to its last.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int taps() const { return taps_across * taps_down * taps_deep; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int taps_per_patch() const {
    return axes == 1 ? taps_across : taps_across * taps_down;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int boxes() const { return ceil_div(tile.rows + reach, 256); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int box_rows() const {
    return round_up(ceil_div(tile.rows + reach, boxes()), 8);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int rows() const { return boxes() * box_rows(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int buffers() const { return 1 + ceil_div(5, taps_per_patch()); }
  /// With no more stages than this, a free stage means that the oldest buffer is free, which so needs no barrier.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int most_stages() const { return (buffers() - 1) * taps_per_patch() + 1; }

  /// The row of zeros takes one unit of the tiles' alignment.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.shared_bytes = buffers() * rows() * 128 + 1024, .producer_registers = 16};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    // A lane keeps a bit for each position along each axis of the filter.
    if (taps_across + taps_down + taps_deep > 32)
      return {"the sides of a filter that takes patches add up to at most 32"};
    return taps_per_patch() < 2 ? Refusal{"a patch must serve several taps"} : Refusal{};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr TmaBox box() const {
    return TmaLoaderConfig{{tile.type, Order::row, box_rows(), tile.tile_k}}.box();
  }
};

struct PatchLoaderArguments {
  TensorMap map;  ///< It has a row for each pixel.
  RowMap windows;
};

/// For the gradient of a 3 x 3 filter. A k-tile is a run of output pixels, and its stage holds 64 channels of their
/// patch, as three segments. Where the image is narrow they follow one another, and only those that are needed are
/// fetched. Otherwise there is one for each row of the filter.
struct StagedPatchLoaderConfig {
  static constexpr int side = 3;
  static constexpr int channels = 64;
  static constexpr int tile_k = 128;
  static constexpr int box_rows = 48;
  static constexpr int segment_rows = 3 * box_rows;
  static constexpr int most_reach = segment_rows - tile_k;  ///< From a row's first tap to its last.

  Type type = Type::bf16;

  [[nodiscard]] HEDDLE_HOST_DEVICE static constexpr Needs needs() {
    return {.stage_bytes = side * segment_rows * 128, .shared_bytes = 1024, .producer_registers = 12};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr TmaBox box() const {
    return TmaLoaderConfig{{type, Order::row, box_rows, channels}}.box();
  }
};

/// Which channels each filter has.
struct FilterGroups {
  Divisor filters = {};  ///< Those of one group.
  int channels = 0;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int first_channel(int filter) const {
    return static_cast<int>(static_cast<u32>(filter) / filters) * channels;
  }
  /// Where the channels of a tile start that has this filter first. TMA needs a multiple of 16 bytes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int first_fetched(int filter) const {
    return first_channel(filter) / 8 * 8;
  }
};

struct StagedPatchLoaderArguments {
  TensorMap map;  ///< It has a row for each pixel.
  WindowAxis across;
  WindowAxis down;
  FilterGroups groups;
  int boxes = 0;
  int segment_step = 0;  ///< The pixels of the images from one segment to the next.
  int row_step = 0;      ///< The rows of the stage from one row of the filter to the next.
};

}  // namespace heddle::detail
