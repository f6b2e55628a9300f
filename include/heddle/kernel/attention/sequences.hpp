// Where each sequence's rows lie, and which tile of them a block takes next. The forward and backward passes share
// this.
#pragma once

#include "heddle/kernel/attention/scores.hpp"
#include "heddle/kernel/divisor.hpp"
#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// The queries or the keys of one sequence, within a tensor.
struct SequenceRows {
  int batch = 0;
  int first = 0;
  int real = 0;  ///< These are loaded.
  int all = 0;   ///< These are stored, so that padding becomes zeros.
};

/// The queries or the keys of all sequences. Wrong lengths and offsets are clamped, so they never lead outside a
/// tensor.
///
/// Packed sequences count two more than the caller's: the rows before the first, and those after the last. Both are all
/// padding.
struct SequenceAxis {
  IndexArgument lengths;
  IndexArgument offsets;
  int length = 0;
  int count = 0;

  [[nodiscard]] HEDDLE_HOST_DEVICE bool is_packed() const { return offsets.data != nullptr; }
  [[nodiscard]] HEDDLE_HOST_DEVICE int callers_index(int sequence) const { return sequence - (is_packed() ? 1 : 0); }

  [[nodiscard]] HEDDLE_HOST_DEVICE SequenceRows rows_of(int sequence) const {
    SequenceRows rows{sequence, 0, 0, length};
    if (is_packed()) {
      rows = {0, start_of(sequence)};
      rows.all = greater(start_of(sequence + 1) - rows.first, 0);
      if (sequence == 0 || sequence + 1 == count) return rows;
    }
    rows.real = lengths.data != nullptr ? up_to(lengths(callers_index(sequence)), rows.all) : rows.all;
    return rows;
  }

  /// The tiles of all sequences are numbered in order. Between packed sequences a number may be left unused, which lets
  /// each find its own with no prefix sum.
  [[nodiscard]] HEDDLE_HOST_DEVICE int first_tile_of(int sequence, int tile_rows) const {
    return is_packed() ? start_of(sequence) / tile_rows + sequence : sequence * ceil_div(length, tile_rows);
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE int sequence_of(int tile, int tile_rows) const {
    if (!is_packed()) return tile / ceil_div(length, tile_rows);
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_tile_of(middle, tile_rows) <= tile ? low : high) = middle;
    }
    return low;
  }

  HEDDLE_HOST_DEVICE static int up_to(i64 number, int most) {
    return static_cast<int>(lesser<i64>(greater<i64>(number, 0), most));
  }

 private:
  [[nodiscard]] HEDDLE_HOST_DEVICE int start_of(int sequence) const {
    return sequence == 0 ? 0 : sequence == count ? length : up_to(offsets(sequence - 1), length);
  }
};

/// The order of the jobs, each of which is one tile of one head. A section is as many heads as L2 holds the operands
/// of. Within it the longest jobs come first, so that the last to start are short.
struct AttentionSchedule {
  u32* counter = nullptr;  ///< It starts at 0. Without it, all jobs are alike and each block takes every nth.
  int jobs = 0;
  int all_heads = 0;  ///< Those of the whole batch.
  Divisor heads;
  Divisor section;
  Divisor tiles;  ///< Those of one head.
  bool last_tile_first = false;
};

}  // namespace heddle::detail
