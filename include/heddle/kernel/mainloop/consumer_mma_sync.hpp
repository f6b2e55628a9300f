// The configurations of the mainloops for sm_120, in which the Hopper skeleton's consumers multiply with mma.sync.
#pragma once

#include "heddle/kernel/load/microscales.hpp"
#include "heddle/kernel/mainloop/wgmma.hpp"

namespace heddle::detail {

struct ConsumerMmaSyncMainloopConfig {
  WgmmaTile tile;   ///< The consumers divide it as they do for wgmma.
  int tile_k = 64;  ///< In elements, of which there are 64 or 128 bytes.
  /// A consumer's four warps stand 2 x 2, which reads the least from shared memory, or else 4 x 1, as those of wgmma
  /// do.
  int warps_n = 2;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warps_m() const { return 4 / warps_n; }
  /// The rows of A and of B together that one warp reads.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int warp_lines() const {
    return tile.rows() / warps_m() + tile.tile_n / warps_n;
  }

  /// A warp holds two k-blocks of 32 bytes. A store never runs beside them, and so can have the same registers.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    return {.mainloop_registers = tile.accumulator_registers(), .store_registers = warp_lines() / 2};
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    const bool ping_pong = tile.mode == ConsumerMode::ping_pong;
    if (tile.consumers != 2 && (ping_pong || tile.consumers != 1))
      return {"a block has 1 or 2 consumers, and 2 for ping-pong, not {}", {tile.consumers}};
    const int unit = ping_pong ? 64 : 64 * tile.consumers;
    if (tile.tile_m < 64 || tile.tile_m > 256 || tile.tile_m % unit != 0)
      return {"with these consumers the tile's rows must be a multiple of {}, up to 256, not {}", {unit, tile.tile_m}};
    if (tile.tile_n < 16 || tile.tile_n > 256 || tile.tile_n % 16 != 0)
      return {"the tile's columns must be a multiple of 16, up to 256, not {}", {tile.tile_n}};
    if (tile_k != tile.tile_k() && tile_k != tile.tile_k() / 2)
      return {"tile_k is {} or {} for this type, not {}", {tile.tile_k() / 2, tile.tile_k(), tile_k}};
    return {};
  }
};

struct MicroscaledMmaSyncMainloopConfig {
  ConsumerMmaSyncMainloopConfig warps;
  Microscaling scaling;

  /// The scales take the place of the second k-block.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return warps.needs(); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    if (warps.tile_k != warps.tile.tile_k()) return {"with microscales, tile_k is {}", {warps.tile.tile_k()}};
    return warps.check();
  }
};

}  // namespace heddle::detail
