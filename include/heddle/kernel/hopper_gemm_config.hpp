// What the Hopper GEMM and the host that launches it must agree on: its configuration, tiles and arguments.
#pragma once

#include "heddle/atom/tma.hpp"
#include "heddle/kernel/gemm_form.hpp"

namespace heddle::detail {

/// How a block's consumer warpgroups divide its work.
enum class Teamwork {
  rows,    ///< Each takes some rows of every tile: cooperative.
  tiles,   ///< Each takes every other tile, and finishes it while the other multiplies: ping-pong.
  slices,  ///< Each takes a slice of every step along K.
};

/// The registers for each thread of so many consumer warpgroups, if the producer's keeps so many.
HEDDLE_HOST_DEVICE constexpr int registers_left(int consumers, int kept) {
  const int at_launch = 512 / (consumers + 1) / 8 * 8;
  return (at_launch * (consumers + 1) - kept) / consumers / 8 * 8;
}

/// Fixed when the kernel is compiled.
struct HopperGemm {
  GemmForm form;
  /// Whether each step's product is added to the sum by ordinary arithmetic, since fp8 wgmmas keep only 14 bits.
  bool promotes = false;
  /// TMA needs D aligned, and writes whole 16-byte pieces. With this, threads store the strips that it cannot.
  bool plain_stores = false;
  /// D's rows may be aligned only in every so many. Those make a comb, and the combs of A and D are taken as a batch.
  /// The tiles of each start a few columns early, where its rows are aligned, so that TMA stores all but the two edges.
  int combs = 1;
  bool im2col = false;  ///< Whether TMA gathers a mapped A. Otherwise the producer's threads do.

  int consumers = 2;  ///< Warpgroups that multiply.
  Teamwork teamwork = Teamwork::rows;
  int cluster_m = 1;  ///< Blocks down, which share their tile of B.
  int cluster_n = 1;  ///< Blocks across, which share their tile of A.
  int cluster_k = 1;  ///< Or else blocks that share one tile's steps.
  int stages = 4;
  int lag = 0;                 ///< Steps that a consumer leaves running as it goes on to the next: 0 or 1.
  int strip_width = 0;         ///< At 0, the widest that divides the tile.
  int store_depth = 2;         ///< Strips of output that each consumer can have in shared memory.
  int deferred_strips = 0;     ///< Strips of a finished tile that wait in registers and leave during the next one.
  int epilogue_registers = 0;  ///< What a consumer needs for it, beyond what a plain store does.

  constexpr bool operator==(const HopperGemm&) const = default;

  /// One line of the widest swizzle.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int tile_k() const { return 1024 / bits(form.a); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const { return 128 * (consumers + 1); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int cluster_blocks() const { return cluster_m * cluster_n * cluster_k; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int slices() const { return teamwork == Teamwork::slices ? consumers : 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int consumer_rows() const {
    return teamwork == Teamwork::rows ? form.tile_m / consumers : form.tile_m;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int sum_registers() const { return consumer_rows() * form.tile_n / 128; }

  /// wgmma transposes only 16-bit operands. Any other A in column order is transposed on its way into registers.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool loads_a() const {
    return form.a_order == Order::col && bits(form.a) != 16;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool copies_a() const { return !form.a_map.plain() && !im2col; }
  /// With several consumers, the accumulators need the registers that the producer's warpgroup has no use for. A kernel
  /// that only leaves small partial sums does better to leave room on the SM for the one that adds them up.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool trades_registers() const {
    const bool light = form.sharing == Sharing::all && !gathers() &&
                       sum_registers() <= (consumer_rows() == 64 ? 96 : 64) && !promotes && !loads_a() && !copies_a();
    return consumers > 2 || (consumers == 2 && !light);
  }
  /// Whether blocks of the kernel that adds up its sums fit on the SM beside it.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool shares_sm() const {
    return form.sharing == Sharing::all && !trades_registers();
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int producer_registers() const {
    if (copies_a())
      return lesser(round_up(56 + form.tile_m / form.a_map.alignment * (3 + form.a_map.axes), 16) + 8, 168);
    return im2col || (consumers == 2 && sum_registers() + epilogue_registers <= 192 && !promotes) ? 40
           : consumers == 3                                                                       ? 32
                                                                                                  : 24;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int consumer_registers() const {
    return registers_left(consumers, producer_registers());
  }

  /// A slot of the workspace holds the tiles of a whole cluster.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr GemmForm cluster_form() const {
    GemmForm whole = form;
    whole.tile_m *= cluster_m;
    whole.tile_n *= cluster_n;
    return whole;
  }

  /// Whether sums meet in shared memory. They take the place of the stages, so a block then does only one tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool gathers() const { return slices() * cluster_k > 1; }

  /// Otherwise the output leaves in strips of 64 rows and up to 128 bytes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool sends_strips() const {
    return !gathers() && form.sharing != Sharing::all;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int widest_strip() const { return lesser(1024 / bits(form.output), 64); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strip_cols() const {
    return strip_width > 0 ? strip_width : static_cast<int>(gcd(form.d_cols(), widest_strip()));
  }
  /// What is left of the tile's width goes as one narrower strip.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int margin_cols() const { return form.d_cols() % strip_cols(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strips_down() const { return consumer_rows() / form.a_parts() / 64; }
  /// The strips that each consumer sends.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int pushes() const {
    return strips_down() * ceil_div(form.d_cols(), strip_cols());
  }
  /// Those of full width.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strips() const {
    return strips_down() * (form.d_cols() / strip_cols());
  }

  /// Of what TMA moves at a time.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout a_layout() const {
    return hardware_layout(form.d_rows(), tile_k(), bits(form.a), form.a_order);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout b_layout() const {
    return hardware_layout(form.d_cols(), tile_k(), bits(form.b), form.b_order);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout strip_layout() const {
    return hardware_layout(64, strip_cols(), bits(form.output), form.tile_order());
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout margin_layout() const {
    return hardware_layout(64, margin_cols(), bits(form.output), form.tile_order());
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int stage_bytes() const { return 128 * (form.tile_m + form.tile_n); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int strip_bytes() const { return 8 * strip_cols() * bits(form.output); }
  /// Each of the two sets of barriers takes up one unit of the tiles' alignment.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return stages * stage_bytes() + (sends_strips() ? consumers * store_depth * strip_bytes() : 0) + 2048;
  }
};

struct HopperGemmArguments {
  TensorMap a;  ///< With no steps along K, neither operand is used.
  TensorMap b;
  TensorMap d;       ///< With combs, each of its lines holds a row of every one.
  TensorMap margin;  ///< D again, in the boxes of the narrower strips.
  bool a_is_batched;
  bool b_is_batched;
  bool alternates;     ///< Whether every other tile goes backwards along K, and so starts with what is still in L2.
  int tma_reach;       ///< With plain stores, how much of each of D's lines TMA can write. At 0, `d` is not used.
  int comb_alignment;  ///< Of a comb's pitch, in elements.
  int strip_spacing;   ///< Steps from one deferred strip to the next.
  int prefetch_steps;  ///< Steps that L2 is asked for while the kernel before this one ends.
  /// Above 0, the next kernel may start only when so many steps of a tile are left to fetch.
  int handover;
  MatrixArgument a_rows = {};  ///< With a map, A itself.
  GemmOutput output;
  RowMap a_map = {};
  Divisor steps_of_tap = {};  ///< With im2col, a tap's channels take whole steps.
};

}  // namespace heddle::detail
