// The configurations of the mainloops that multiply by a packed weight.
//
// Those named Packed also take a template that turns a stage into an operand: NarrowWeights, or before Hopper
// SparseWeights too. The weight is always the instruction's A, since only that may come from registers or be sparse.
#pragma once

#include "heddle/kernel/mainloop/mma_sync.hpp"
#include "heddle/kernel/mainloop/wgmma.hpp"
#include "heddle/kernel/packed_format.hpp"

namespace heddle::detail {

/// The registers in which a warp holds 16 rows of so many weights, as they are loaded and as the instruction takes
/// them.
struct WeightRegisters {
  int loaded = 0;
  int unpacked = 0;
};
HEDDLE_HOST_DEVICE constexpr WeightRegisters weight_registers(const PackedFormat& format, int depth) {
  const int values = depth * bits(format.values) / 64;
  if (format.sparse) return {0, values / 2 + values / 8};
  return {values + (format.group == 0 ? 0 : ceil_div(depth, format.group) * (format.zeros ? 4 : 2)), depth / 4};
}

/// For Hopper, in a kernel that computes the transposed product. A consumer takes each k-tile in two k-blocks.
struct PackedWgmmaMainloopConfig {
  WgmmaTile tile;
  PackedFormat format;
  int tile_k = 128;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int k_block() const { return tile_k / tile.slices() / 2; }

  /// One k-block is unpacked while the wgmmas of the other still read their registers.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const WeightRegisters each = weight_registers(format, k_block());
    return {.mainloop_registers = tile.accumulator_registers() + tile.rows() / 64 * (each.loaded + 2 * each.unpacked)};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    const int least = tile.slices() * tile.tile_k();
    if (!is_power_of_two(tile_k) || tile_k < least || tile_k > 256)
      return {"this k-tile is a power of two from {} to 256, not {}", {least, tile_k}};
    return tile.tile_n > 256 ? Refusal{"a packed weight's tile has at most 256 columns"} : tile.check();
  }
};

/// For a sparse weight on Hopper, of which only the metadata goes through registers: as it is loaded, and as wgmma
/// takes it.
struct SparseWgmmaMainloopConfig {
  PackedWgmmaMainloopConfig packed;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const int words = packed.tile.rows() / 64 * packed.k_block() / elements_in(packed.tile.a, 64);
    return {.mainloop_registers = packed.tile.accumulator_registers() + 4 * words};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return packed.check(); }
};

/// For a sparse fp8 weight on Hopper, whose k-tiles are promoted as PromotedMainloopConfig describes.
struct PromotedSparseMainloopConfig {
  PackedWgmmaMainloopConfig packed;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.mainloop_registers = packed.tile.accumulator_registers() + packed.tile.tile_n / 2 +
                                  weight_registers(packed.format, 2 * packed.k_block()).unpacked};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return packed.check(); }
};

/// For sm_80 and later. The weight is the kernel's B, so each warp computes the transpose of its part of the tile.
struct PackedMmaSyncMainloopConfig {
  MmaSyncMainloopConfig warps;
  PackedFormat format;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int k_block() const { return elements_in(warps.a.type, 64); }

  /// A warp holds two k-blocks of the other operand.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const WeightRegisters each = weight_registers(format, k_block());
    const int weights = format.sparse ? 2 * each.unpacked : each.loaded + each.unpacked;
    return {.mainloop_registers = warps.accumulator_registers() + warps.warp_rows() + warps.warp_cols() / 16 * weights};
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    if (warps.a.tile_k < warps.slices * k_block()) return {"a k-tile is too short for {} slices", {warps.slices}};
    return warps.check();
  }
};

}  // namespace heddle::detail
