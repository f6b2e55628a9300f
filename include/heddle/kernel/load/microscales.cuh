// Fetches the scales of a microscaled operand into registers, from a plain matrix with any strides.
//
// TMA cannot do it, since a row of scales is rarely a multiple of 16 bytes. Whatever lies past an edge of the matrix,
// or past the end of a group, is given as zero and never read: a stray byte could be a NaN, which would spoil a sum
// even though the values that it scales are zeros.
#pragma once

#include "heddle/kernel/load/microscales.hpp"

namespace heddle::detail {

/// One thread's share of the scales of a k-tile.
template <MicroscalesConfig Config>
struct MicroscaleWords {
  u32 fetched[Config.slots()][Config.words()];

  /// Four scales of the thread's `slot`th row, with the first along K in the low byte. Tensor cores take an e4m3 scale
  /// to have no sign, so a negative one becomes NaN here, which shows in the result.
  HEDDLE_DEVICE u32 operator()(int slot, int word) const {
    const u32 four = fetched[slot][word];
    if constexpr (Config.scaling.type == Type::e8m0) return four;
    const u32 signs = four & 0x80808080;
    return (four ^ signs) | (signs - (signs >> 7));
  }
};

/// The scales of one tile's rows, as one of `Config.threads` threads sees them.
template <MicroscalesConfig Config>
class MicroscaleRows {
 public:
  /// The row of the tile that a thread has in a slot. In the last slot it may be past the tile, and then gets zeros.
  HEDDLE_DEVICE static int row_of(int thread, int slot) { return slot * Config.threads + thread; }

  /// It reads no global memory.
  HEDDLE_DEVICE MicroscaleRows(const MicroscalesArguments& arguments, const OperandRange& range, int thread)
      : arguments_(arguments) {
    constexpr int in_half = Config.rows / Config.halves;
    const MatrixArgument& scales = arguments.scales;
    const u8* const matrix = static_cast<const u8*>(scales.data) + range.batch * scales.batch_stride;
#pragma unroll
    for (int slot = 0; slot < Config.slots(); ++slot) {
      const int in_tile = row_of(thread, slot);
      const bool is_up = Config.halves > 1 && in_tile >= in_half;
      const i64 row = i64{range.row} + in_tile + (is_up ? arguments.half_offset - in_half : 0);
      const bool exists = in_tile < Config.rows && row < bounded(scales.rows, range.end_row);
      rows_[slot] = exists ? matrix + row * scales.row_stride : nullptr;
    }
  }

  /// Where it can load whole words, nothing waits for them until they are used, so fetch a k-tile ahead.
  HEDDLE_DEVICE MicroscaleWords<Config> fetch(int k_tile) const {
    const int first = k_tile * 4 * Config.words(), left = static_cast<int>(arguments_.scales.cols) - first;
    MicroscaleWords<Config> words = {};
#pragma unroll
    for (int slot = 0; slot < Config.slots(); ++slot) {
      if (rows_[slot] == nullptr) continue;
      // Each lane reads another cache line, so a warp takes as long over one word of each row as over all of them.
      if (min(arguments_.alignment, left) >= 4 * Config.words()) {
        const Row row = *reinterpret_cast<const Row*>(rows_[slot] + first);
#pragma unroll
        for (int word = 0; word < Config.words(); ++word) words.fetched[slot][word] = row.words[word];
        continue;
      }
#pragma unroll
      for (int word = 0; word < Config.words(); ++word) {
        const int col = first + 4 * word, count = left - 4 * word;
        words.fetched[slot][word] = arguments_.alignment >= 4 && count >= 4
                                        ? *reinterpret_cast<const u32*>(rows_[slot] + col)
                                        : by_bytes(rows_[slot], col, min(count, 4));
      }
    }
    return words;
  }

 private:
  struct alignas(4 * Config.words()) Row {
    u32 words[Config.words()];
  };

  HEDDLE_DEVICE u32 by_bytes(const u8* row, int col, int count) const {
    u32 word = 0;
#pragma unroll 1
    for (int i = 0; i < count; ++i) word |= u32{row[(col + i) * arguments_.scales.col_stride]} << 8 * i;
    return word;
  }

  const MicroscalesArguments& arguments_;
  const u8* rows_[Config.slots()];  ///< Null for a row that does not exist.
};

}  // namespace heddle::detail
