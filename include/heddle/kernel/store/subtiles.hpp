// The configurations and arguments of the stores that send a tile to D in subtiles through shared memory.
#pragma once

#include "heddle/atom/tma.hpp"
#include "heddle/kernel/store/output.hpp"

namespace heddle::detail {

/// How each consumer warpgroup cuts its accumulator into subtiles, whose rows have up to 128 bytes.
struct Subtiles {
  OutputTile tile;
  int consumers = 2;
  int rows = 64;     ///< The rows of one consumer's accumulator.
  int cols = 64;     ///< The columns of a subtile. What is left of the tile's width goes as one narrower subtile.
  int buffers = 2;   ///< The subtiles that each consumer can have in shared memory.
  int deferred = 0;  ///< The subtiles that wait in registers, and leave during the next tile's mainloop.
  int height = 64;   ///< The rows of a subtile, which are those that a warpgroup gets from one instruction.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int most_cols() const {
    return tile.site.whole_blocks ? quantized_block : lesser(elements_in(tile.site.result, 128), 64);
  }
  /// The widest subtile that leaves no remainder.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int dividing_cols() const {
    return static_cast<int>(gcd(tile.d_cols(), most_cols()));
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int remainder_cols() const { return tile.d_cols() % cols; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int down() const { return rows / tile.site.a_halves() / height; }
  /// The subtiles of one consumer that have the full width, and those with the remainders too.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int full_count() const { return down() * (tile.d_cols() / cols); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int count() const { return down() * ceil_div(tile.d_cols(), cols); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int bytes() const { return bytes_of(tile.site.result, height * cols); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int registers() const { return bytes() / 512; }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs(int store_registers) const {
    return {.shared_bytes = consumers * buffers * bytes(),
            .mainloop_registers = deferred * registers(),
            .store_registers = store_registers};
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const {
    const bool by_rows = tile.tile_order() == Order::row;
    if (by_rows && tile.d_cols() * bits(tile.site.result) % 128 != 0)
      return {"a row of the tile must be a multiple of 16 bytes of D"};
    if (tile.site.a_halves() == 2 && (rows != tile.tile_m || rows % 128 != 0))
      return {"one consumer must take all of a transposed, gated tile, whose rows then come in 128s"};
    if (tile.site.whole_blocks && cols != quantized_block)
      return {"a quantised result leaves in subtiles of {} columns", {quantized_block}};
    const int most = lesser(most_cols(), tile.d_cols());
    const int least = by_rows ? greater(elements_in(tile.site.result, 16), 8) : 8;
    if (cols < least || cols > most || (cols < most && !is_power_of_two(cols)))
      return {"a subtile of this tile has {} columns, or a smaller power of two from {}, not {}", {most, least, cols}};
    if (!tile.map.plain() && remainder_cols() != 0) return {"where rows are scattered, subtiles divide the tile"};
    return {};
  }

  /// The box that the host must encode a tensor map with, for subtiles of this many columns.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr TmaBox box(int width) const {
    const int result_bits = bits(tile.site.result);
    return tma_box(hardware_layout(height, width, result_bits, tile.tile_order()), result_bits).box;
  }
};

/// TMA stores everything. That needs D aligned to 16 bytes, and its rows to end on a multiple of 16 bytes.
struct TmaStoreConfig {
  Subtiles subtiles;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return subtiles.needs(0); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return subtiles.check(); }
};

/// The same for a D whose lines are divided among groups.
struct RaggedTmaStoreConfig {
  Subtiles subtiles;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return subtiles.needs(0); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return subtiles.check(); }
};

/// The same for a D whose rows are the pixels of images with any strides.
struct Im2colStoreConfig {
  Subtiles subtiles;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return subtiles.needs(8); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return subtiles.check(); }
};

/// Threads store the subtiles that TMA cannot reach, which may be all of them.
struct UnalignedStoreConfig {
  Subtiles subtiles;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return subtiles.needs(32); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return subtiles.check(); }
};

/// The store that goes with InterleavedSchedule, whose header has a picture. Threads store only D's two edges.
struct InterleavedStoreConfig {
  Subtiles subtiles;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const { return subtiles.needs(8); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Refusal check() const { return subtiles.check(); }
};

struct TmaStoreArguments {
  TensorMap map;            ///< For interleaved rows, each of its rows is one row of every set, side by side.
  TensorMap remainder_map;  ///< D again, with the box of the narrower subtile.
  int spacing = 0;          ///< The k-tiles from one deferred subtile to the next.
  bool batched = false;     ///< Otherwise the groups of a grouped product share one matrix.
};

struct Im2colStoreArguments {
  TensorMap map;
  Divisor extents[3];  ///< Those of an image, width first.
  int spacing = 0;
};

/// For the two stores in which threads write too.
struct UnalignedStoreArguments {
  TmaStoreArguments tma;
  OutputArguments output;
  int tma_reach = 0;  ///< How far along D's contiguous axis TMA can write. At 0, the tensor maps are not used.
};

}  // namespace heddle::detail
