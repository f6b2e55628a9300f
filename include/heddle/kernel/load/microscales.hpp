// The scales of microscaled operands (MXFP8, MXFP4 and NVFP4), as the Blackwell kernels fetch them.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// Each row of A and of B has a scale for every `block` elements along K: an e8m0 for 32, or an e4m3 for 16.
struct Microscaling {
  Type type = Type::e8m0;
  int block = 32;

  constexpr bool operator==(const Microscaling&) const = default;
};

/// The type in which loaders move an operand. TMA takes e2m1 as bytes, each of which holds two elements along K.
HEDDLE_HOST_DEVICE constexpr Type stored_type(Type type) { return type == Type::e2m1 ? Type::u8 : type; }

/// The scales of one operand's tile, for a k-tile of 128 bytes.
struct MicroscalesConfig {
  Type values = Type::e4m3;  ///< The type of the operand itself.
  Microscaling scaling = {};
  int rows = 128;
  int halves = 1;    ///< 2 for the weights of a gated product, as in OperandTile.
  int threads = 32;  ///< The threads that share the rows.

  /// The words of four scales that a row has in a k-tile: 1 for MXFP8, 2 for MXFP4 and 4 for NVFP4.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int words() const { return elements_in(values, 128) / scaling.block / 4; }
  /// The most rows that one thread takes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int slots() const { return ceil_div(rows, threads); }
};

struct MicroscalesArguments {
  MatrixArgument scales;  ///< Bytes, with a row for each of the operand's and a column for each block along K.
  int half_offset = 0;    ///< The row at which the up half of gated weights starts.
  int alignment =
      1;  ///< The bytes, up to 16, on a multiple of which each row starts. It is 1 unless rows are contiguous.
};

/// The arguments of a loader that adds the scales to what another loader fetches.
template <class Arguments>
struct MicroscalesLoaderArguments {
  Arguments values;
  MicroscalesArguments scales;
};

}  // namespace heddle::detail
