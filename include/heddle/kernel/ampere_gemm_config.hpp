// What the Ampere GEMM and the host that launches it must agree on: its configuration and arguments.
#pragma once

#include "heddle/atom/mma.hpp"
#include "heddle/kernel/gemm_form.hpp"

namespace heddle::detail {

/// Fixed when the kernel is compiled.
struct AmpereGemm {
  static constexpr int staging_bytes = 2048;  ///< For each warp.

  GemmForm form;
  MmaAtom atom;  ///< Its operands may be wider than the inputs, which are then converted in registers.
  /// Every line of the operand starts on a multiple of this many bytes, up to 16. Below 4 there is no cp.async.
  int a_alignment = 16;
  int b_alignment = 16;

  int tile_k = 64;
  int warps_m = 2;
  int warps_n = 2;
  int slices = 1;  ///< Groups of warps, each of which takes a slice of every step along K.
  int stages = 3;
  int blocks_per_sm = 1;  ///< What the compiler must leave registers for.
  bool staged = true;     ///< Whether results pass through shared memory, so that lanes write neighbouring vectors.

  constexpr bool operator==(const AmpereGemm&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warps() const { return warps_m * warps_n * slices; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warp_rows() const { return form.tile_m / warps_m; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warp_cols() const { return form.tile_n / warps_n; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int sum_registers() const {
    return warp_rows() * warp_cols() * bits(atom.c) / 1024;
  }
  /// How much of K a warp has in registers at once.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int chunk_k() const {
    return atom.kind == MmaAtom::Kind::fma ? 2 : atom.k;
  }

  /// Whether sums meet in shared memory: those of the slices, or the halves of a gated tile.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool gathers() const { return slices > 1 || form.gated; }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int stage_bytes() const {
    return (form.tile_m + form.tile_n) * tile_k * bits(form.a) / 8;
  }
  /// The stages and what follows them take the same memory.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return greater(stages * stage_bytes(), gathers() ? slices * form.sum_bytes() : warps() * staging_bytes);
  }
};

struct AmpereGemmArguments {
  MatrixArgument a;
  MatrixArgument b;
  GemmOutput output;
  RowMap a_map = {};
};

}  // namespace heddle::detail
