// The configurations and arguments of the loaders that fetch a packed weight. kernel/packed_format.hpp has its layout.
#pragma once

#include "heddle/atom/tma.hpp"
#include "heddle/kernel/packed_format.hpp"
#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// One k-tile of a packed weight. Each plane comes in pieces of rows that are no wider than a TMA box may be.
struct PackedTile {
  PackedFormat format;
  int rows = 128;
  int tile_k = 128;
  int halves = 1;  ///< 2 for the weights of a gated product.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool has(Plane plane) const {
    return shape_of(format, plane).element_bytes > 0;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int lines(Plane plane) const {
    return ceil_div(tile_k, shape_of(format, plane).k_per_line);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int piece_rows(Plane plane) const {
    return lesser(rows / halves, 256 / shape_of(format, plane).per_row);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr TmaBox box(Plane plane) const {
    return {Order::row, piece_rows(plane) * shape_of(format, plane).per_row, lines(plane)};
  }
  /// Every piece starts on 128 bytes, and so does the placeholder of a plane that is absent.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int bytes(Plane plane) const {
    const int piece = box(plane).inner * lines(plane) * shape_of(format, plane).element_bytes;
    return has(plane) ? rows / piece_rows(plane) * round_up(piece, 128) : 128;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int bytes() const {
    return bytes(Plane::values) + bytes(Plane::scales) + bytes(Plane::zeros);
  }
};

/// For the Hopper skeleton.
struct PackedTmaLoaderConfig {
  PackedTile tile;
  bool evict_first = false;  ///< Whether the weight is read only once, so that L2 should give it up early.

  /// The other operand's tile follows in the stage, at the alignment of its swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = round_up(tile.bytes(), 1024), .producer_registers = 12};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    if (tile.rows > 256 || tile.rows % (64 * tile.halves) != 0)
      return {"a tile takes up to 256 rows of a packed weight, by {}, not {}", {64 * tile.halves, tile.rows}};
    return {};
  }
};

struct PackedTmaLoaderArguments {
  TensorMap planes[3];     ///< Each has rank 3, with the batch last.
  bool has_maps = false;   ///< With K = 0 there is nothing to describe.
  bool batched = false;    ///< Otherwise one matrix serves the whole batch.
  int half_offset = 0;     ///< The row at which the up half of gated weights starts.
  bool prefetches = true;  ///< A kernel that cannot start early has no time in which a prefetch would be free.
};

/// For the Ampere skeleton.
struct PackedCpAsyncLoaderConfig {
  PackedTile tile;
  int threads = 128;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.stage_bytes = round_up(tile.bytes(), 1024), .mainloop_registers = 8};
  }
};

struct PackedCpAsyncLoaderArguments {
  MatrixArgument planes[3];
  int half_offset = 0;
};

}  // namespace heddle::detail
