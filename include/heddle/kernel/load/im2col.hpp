// The configurations and arguments of the loaders of a convolution whose windows TMA gathers in its im2col mode.
//
// A k-tile is 128 bytes of channels of one tap, and the taps run fastest, as they must for PatchLoader. Where the
// channels do not fill the last k-tiles, the windows get zeros, and the filters get the start of the next tap, which
// those zeros cancel.
#pragma once

#include "heddle/kernel/load/tma.hpp"
#include "heddle/kernel/row_map.hpp"

namespace heddle::detail {

struct Im2colLoaderConfig {
  OperandTile tile;
  int axes = 2;

  /// The producer divides a row and a k-tile into a coordinate and a tap for every axis.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = tile.bytes(), .producer_registers = 26};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    return tile.rows > 256 ? Refusal{"TMA gathers up to 256 rows, not {}", {tile.rows}} : Refusal{};
  }
};

struct Im2colLoaderArguments {
  TensorMap map;
  RowMap windows;
};

struct FilterLoaderConfig {
  TmaLoaderConfig matrix;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return matrix.needs(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return matrix.check(); }
};

/// `Matrix` is TmaLoaderArguments on the host, and in a kernel the loader that has those bytes.
template <class Matrix = TmaLoaderArguments>
struct FilterLoaderArguments {
  Matrix matrix;
  Divisor taps = {};
  int channels = 0;
};

/// For the input's gradient, whose B is the filters as they lie: an MN-major matrix with a row for each channel of each
/// tap, and with the filters as K.
struct FlippedFilterLoaderConfig {
  TmaLoaderConfig matrix;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return matrix.needs(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return matrix.check(); }
};

/// Where the taps of the windows lie among the rows of that matrix.
struct FlippedTaps {
  int first_row = 0;
  int steps[3] = {};  ///< From one tap to the next along each axis, width first. They are negative.
};

template <class Matrix = TmaLoaderArguments>
struct FlippedFilterLoaderArguments {
  Matrix matrix;
  Divisor taps[3] = {};
  FlippedTaps rows;
};

}  // namespace heddle::detail
