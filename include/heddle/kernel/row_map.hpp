// Where the rows of A or D lie when they are the pixels of a convolution, or are picked by an index array.
//
// A convolution is a product whose A has a row for each output pixel. The row is that pixel's window on the input: tap
// after tap, with all channels of each. Its D has the same rows, which is the case of one tap, no padding and stride 1.
#pragma once

#include "heddle/kernel/divisor.hpp"

namespace heddle::detail {

struct WindowAxis {
  Divisor outputs = {};
  Divisor taps = {};
  int extent = 1;  ///< The input's extent.
  int stride = 1;
  int padding = 0;
  int dilation = 1;
  i64 pitch = 0;  ///< From one pixel to the next: elements, or entries of the index array if there is one.
};

/// A grouped convolution's filters are a block-diagonal matrix. So its columns are cut into bands of whole groups, and
/// the windows of a tile have only the channels of its band. With a step of 0 there is one band.
struct ChannelBands {
  Divisor cols = {};
  int step = 0;  ///< From one band's first channel to the next's.
  int last = 0;  ///< No band starts after this channel, or it would reach past the pixel.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int first_channel(int col) const {
    return lesser(static_cast<int>(static_cast<u32>(col) / cols) * step, last);
  }
};

struct RowMap {
  WindowAxis axes[3] = {};  ///< Width first.
  Divisor channels = {};    ///< Those of one band.
  ChannelBands bands = {};
  i64 image_pitch = 0;
  const int* indices = nullptr;
  i64 index_count = 0;
  i64 indexed_rows = 0;  ///< The rows of the matrix in which the indices pick.
};

/// What a kernel knows of a RowMap when it is compiled.
struct RowMapConfig {
  int axes = 0;  ///< 0 where rows are not pixels.
  bool indexed = false;
  int alignment = 0;  ///< The alignment of every row's channels in bytes, or 0 for a plain matrix.

  constexpr bool operator==(const RowMapConfig&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool plain() const { return axes == 0 && !indexed; }
};

}  // namespace heddle::detail
