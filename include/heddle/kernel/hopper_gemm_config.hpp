// What the Hopper GEMM and the host that launches it must agree on: its configuration, tiles and arguments.
#pragma once

#include "heddle/atom/tma.hpp"
#include "heddle/kernel/tile_order.hpp"

namespace heddle {

/// Fixed when the kernel is compiled. A is M x K, B is K x N, and C and D are M x N.
struct HopperGemm {
  Type input = Type::bf16;
  Type output = Type::bf16;
  Order a_order = Order::row;
  Order b_order = Order::col;
  Order c_order = Order::row;
  Order d_order = Order::row;
  bool reads_c = false;
  /// TMA needs D aligned, and writes whole 16-byte pieces. With this, threads store the strips that it cannot.
  bool plain_stores = false;

  int tile_m = 128;
  int tile_n = 256;
  int consumers = 2;  ///< Warpgroups that multiply. Each takes an equal share of the tile's rows.
  int cluster_m = 1;  ///< Blocks down, which share their tile of B.
  int cluster_n = 1;  ///< Blocks across, which share their tile of A.
  int stages = 4;
  int store_depth = 2;         ///< Strips of output that each consumer can have in shared memory.
  bool deferred_store = true;  ///< Whether a finished tile waits in registers and leaves during the next one.

  constexpr bool operator==(const HopperGemm&) const = default;

  /// One line of the widest swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int tile_k() const { return 1024 / bits(input); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers + 1); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int cluster_blocks() const { return cluster_m * cluster_n; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int consumer_rows() const { return tile_m / consumers; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int sum_registers() const { return consumer_rows() * tile_n / 128; }

  /// The output leaves in strips of 64 rows and up to 128 bytes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strip_cols() const {
    return static_cast<int>(detail::gcd(tile_n, 1024 / bits(output)));
  }
  /// For each consumer.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strips() const { return consumer_rows() / 64 * tile_n / strip_cols(); }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout a_layout() const {
    return hardware_layout(tile_m, tile_k(), bits(input), a_order);
  }
  /// As N x K.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout b_layout() const {
    return hardware_layout(tile_n, tile_k(), bits(input), opposite(b_order));
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout strip_layout() const {
    return hardware_layout(64, strip_cols(), bits(output), d_order);
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int stage_bytes() const { return 128 * (tile_m + tile_n); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strip_bytes() const { return 8 * strip_cols() * bits(output); }
  /// The barriers take up one unit of the tiles' alignment.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return stages * stage_bytes() + consumers * store_depth * strip_bytes() + 1024;
  }
};

struct HopperGemmArguments {
  TensorMap a;
  TensorMap b;  ///< As N x K.
  TensorMap d;
  void* d_data;
  i64 d_pitch;
  int tma_reach;  ///< With plain stores, how much of each of D's lines TMA can write. At 0, `d` is not used.
  const void* c;
  i64 c_row_stride;
  i64 c_col_stride;
  int m;
  int n;
  int steps;  ///< Tiles along K. With none, `a` and `b` are not used.
  float alpha;
  float beta;
  TileOrder order;    ///< Of the clusters' tiles.
  int strip_spacing;  ///< Steps from one deferred strip to the next.
};

}  // namespace heddle
