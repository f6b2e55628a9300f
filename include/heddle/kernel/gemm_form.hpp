// What every GEMM kernel and the host that launches it must agree on.
#pragma once

#include "heddle/atom/element.hpp"
#include "heddle/kernel/row_map.hpp"
#include "heddle/kernel/schedule.hpp"

namespace heddle::detail {

/// A batch of matrices whose type and order the kernel knows. One that serves the whole batch has a batch stride of 0.
struct MatrixArgument {
  void* data = nullptr;
  i64 rows = 0;
  i64 cols = 0;
  i64 row_stride = 0;
  i64 col_stride = 0;
  i64 batch_stride = 0;
};

/// The product as a kernel computes it, fixed when that is compiled. A is M x K, B is N x K, and D is M x N.
struct GemmForm {
  Type a = Type::bf16;
  Type b = Type::bf16;
  Type output = Type::bf16;
  Order a_order = Order::row;
  Order b_order = Order::row;
  Order d_order = Order::row;
  bool swapped = false;  ///< Whether this is the transpose of the caller's product, which the epilogue must not see.
  int tile_m = 128;
  int tile_n = 256;
  Sharing sharing = Sharing::none;
  bool atomic = false;  ///< Whether the runs of a shared tile add to one slot.
  /// Whether the epilogue pairs the two halves of the caller's columns. Half of a tile then comes from each, and D has
  /// half as many columns.
  bool gated = false;
  RowMapForm a_map = {};  ///< A product whose rows are mapped is never swapped.
  RowMapForm d_map = {};

  constexpr bool operator==(const GemmForm&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Type sum() const {
    return is_integer(a) ? Type::s32 : a == Type::f64 ? Type::f64 : Type::f32;
  }
  /// Of any tile on its way to D.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Order tile_order() const {
    return d_order == Order::col ? Order::col : Order::row;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int sum_bytes() const { return tile_m * tile_n * bits(sum()) / 8; }

  /// How many parts of its operand a tile joins.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int a_parts() const { return gated && swapped ? 2 : 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int b_parts() const { return gated && !swapped ? 2 : 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int parts() const { return gated ? 2 : 1; }
  /// What a tile gives of D.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int d_rows() const { return tile_m / a_parts(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int d_cols() const { return tile_n / b_parts(); }

  /// Partial sums are added up in pieces, a warp to each. A piece has lines of up to 32 elements, and `size` in all.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Coordinate piece(int size) const {
    const bool down = tile_order() == Order::col;
    const auto length = static_cast<int>(gcd(down ? d_rows() : d_cols(), 32));
    const auto lines = static_cast<int>(gcd(down ? d_cols() : d_rows(), size / length));
    return down ? Coordinate{length, lines} : Coordinate{lines, length};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int pieces(int size) const {
    return d_rows() * d_cols() / (piece(size).row * piece(size).col);
  }
};

/// Who computes which sums, and where they go.
struct GemmOutput {
  MatrixArgument d;
  Schedule schedule;
  void* partial_sums = nullptr;  ///< A tile for each slot of the schedule.
  RowMap d_map = {};
};

/// The kernel that adds up the partial sums of shared tiles.
struct SumOfRuns {
  static constexpr int warps = 8;

  GemmForm form;
  int piece_size = 128;
  int ways = 1;  ///< Warps that share the terms of one piece.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int blocks_per_tile() const {
    return ceil_div(form.pieces(piece_size), warps / ways);
  }
};

}  // namespace heddle::detail
