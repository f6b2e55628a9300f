// What the chain kernels and the host that launches them must agree on: their configurations and arguments.
//
// A block takes some rows of X at a time, and makes all of their part of Y. The first product gives the intermediate in
// chunks of columns, and the second gives Y in pieces. If Y is one piece wide, each chunk is folded into its sum at
// once and forgotten. Otherwise the rows' whole intermediate is held, and every piece is made from it in turn.
#pragma once

#include "heddle/kernel/hopper_gemm_config.hpp"

namespace heddle::detail {

/// Fixed when the kernel is compiled. The weights' extents are part of it, and M is not.
struct ChainForm {
  GemmForm first;   ///< X * W0. A tile gives one chunk.
  GemmForm second;  ///< The intermediate * W1. A tile is one piece.
  int tile_k = 64;
  int steps = 1;  ///< Along K.
  int inner = 1;  ///< The intermediate's width.
  int pieces = 1;
  bool through_shared = false;  ///< Otherwise the intermediate stays in registers, which hold one chunk.
  bool reads_rows = false;      ///< Whether an epilogue reads anything that differs from row to row.

  // What is kept in shared memory is fetched once: X for all the chunks of a tile, and weights for all the tiles.
  bool keeps_x = false;
  bool keeps_w0 = false;
  bool keeps_w1 = false;
  int x_stages = 2;
  int w0_stages = 2;
  int w1_stages = 2;

  constexpr bool operator==(const ChainForm&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int chunk() const { return first.d_cols(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int chunks() const { return ceil_div(inner, chunk()); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool folds() const { return pieces == 1; }

  /// The second product goes along the inner width in steps of up to 128 bytes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int inner_step() const {
    return static_cast<int>(gcd(chunk(), 1024 / bits(second.a)));
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int chunk_steps() const { return chunk() / inner_step(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int held_steps() const { return chunk_steps() * (folds() ? 1 : chunks()); }

  /// The stages of each operand that a tile takes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int x_steps() const { return (keeps_x ? 1 : chunks()) * steps; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int w0_steps() const { return chunks() * steps; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int w1_steps() const { return pieces * chunks() * chunk_steps(); }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int x_stage_bytes() const {
    return first.tile_m * tile_k * bits(first.a) / 8;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int w0_stage_bytes() const {
    return first.tile_n * tile_k * bits(first.b) / 8;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int w1_stage_bytes() const {
    return second.tile_n * inner_step() * bits(second.b) / 8;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int intermediate_bytes() const {
    return through_shared ? first.tile_m * held_steps() * inner_step() * bits(second.a) / 8 : 0;
  }
};

struct HopperChain {
  ChainForm form;
  bool plain_stores = false;
  int cluster = 1;  ///< Blocks that share each load of the weights.
  int store_depth = 2;
  // Both of these take registers.
  bool interleaves = false;  ///< Whether the second product starts on a chunk before all of that is made.
  int deferred_strips = 0;   ///< Strips of a piece that leave during the next product.

  constexpr bool operator==(const HopperChain&) const = default;

  /// Each is a warpgroup, and has 64 rows of a tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int consumers() const { return form.first.tile_m / 64; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers() + 1); }

  /// Y leaves as the D of this GEMM would.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr HopperGemm last_product() const {
    return {.form = form.second,
            .plain_stores = plain_stores,
            .consumers = consumers(),
            .store_depth = store_depth,
            .deferred_strips = deferred_strips};
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout x_layout() const {
    return hardware_layout(form.first.tile_m, form.tile_k, bits(form.first.a), form.first.a_order);
  }
  /// Of one half, if the first product is gated.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout w0_layout() const {
    return hardware_layout(form.chunk(), form.tile_k, bits(form.first.b), form.first.b_order);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout w1_layout() const {
    return hardware_layout(form.second.tile_n, form.inner_step(), bits(form.second.b), form.second.b_order);
  }

  /// A stage has two barriers.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return round_up(form.x_stages * (form.x_stage_bytes() + 16), 1024) +
           round_up(form.w0_stages * (form.w0_stage_bytes() + 16), 1024) +
           round_up(form.w1_stages * (form.w1_stage_bytes() + 16), 1024) + round_up(form.intermediate_bytes(), 1024) +
           round_up(consumers() * store_depth * last_product().strip_bytes(), 1024);
  }
};

struct HopperChainArguments {
  TensorMap x;
  TensorMap w0;
  HopperGemmArguments last;  ///< Its B is W1, and it has no A.
  int tiles;                 ///< In whole clusters.
};

struct AmpereChain {
  static constexpr int staging_bytes = 2048;  ///< For each warp.

  ChainForm form;
  int warps_m = 4;
  int warps_n = 1;  ///< More than one can exchange the intermediate only through shared memory.
  int lead = 2;     ///< Steps by which fetching runs ahead of multiplying.
  int blocks_per_sm = 1;

  constexpr bool operator==(const AmpereChain&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warps() const { return warps_m * warps_n; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warp_rows() const { return form.first.tile_m / warps_m; }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return form.x_stages * form.x_stage_bytes() + form.w0_stages * form.w0_stage_bytes() +
           form.w1_stages * form.w1_stage_bytes() + form.intermediate_bytes() + warps() * staging_bytes + 1024;
  }
};

struct AmpereChainArguments {
  MatrixArgument x;
  MatrixArgument w0[2];  ///< Its gate and up halves, or else only the whole. All the weights are transposed.
  MatrixArgument w1;
  GemmOutput output;
  int tiles;
};

}  // namespace heddle::detail
