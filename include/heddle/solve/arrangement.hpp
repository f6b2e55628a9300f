// A layout without padding is an order of the digits of the tile's index. Here the index is cut into digits, as far as
// possible into the bits that the uses step through, and an order of them is turned into a layout.
#pragma once

#include "heddle/solve/trace.hpp"

namespace heddle::detail {

/// Places at which the index row + rows * col is cut. Each divides the next.
class Cuts {
 public:
  HEDDLE_HOST_DEVICE constexpr Cuts(int rows, int cols) {
    if (rows > 1) places_[count_++] = rows;
    if (cols > 1) places_[count_++] = i64{rows} * cols;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool fits(i64 place) const {
    if (place < 1 || place > places_[count_ - 1]) return false;
    for (int i = 1; i < count_; ++i) {
      if ((place < places_[i] ? places_[i] % place : place % places_[i]) != 0) return false;
    }
    return true;
  }

  /// Cuts out the digit of this extent whose steps add `place` to the index, unless an earlier cut is in the way.
  HEDDLE_HOST_DEVICE constexpr bool add(i64 place, i64 extent) {
    if (!fits(place) || !fits(place * extent)) return false;
    insert(place);
    insert(place * extent);
    return true;
  }

  HEDDLE_HOST_DEVICE constexpr bool add(const Run& run) {
    for (int i = 0; i < run.count; ++i) {
      for (int j = 0; j < i; ++j) {
        if (run.indices[j] == run.indices[i]) return false;
      }
      if (!add(run.indices[i], 2)) return false;
    }
    return true;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int count() const { return count_; }
  HEDDLE_HOST_DEVICE constexpr i64 operator[](int i) const { return places_[i]; }

 private:
  HEDDLE_HOST_DEVICE constexpr void insert(i64 place) {
    int at = 0;
    while (places_[at] < place) ++at;
    if (places_[at] == place) return;
    for (int i = count_++; i > at; --i) places_[i] = places_[i - 1];
    places_[at] = place;
  }

  int count_ = 1;
  i64 places_[Layout::max_leaves] = {1};
};

/// The digits of the index, from the one that is adjacent in memory outwards. Each is a bit or has an odd extent.
struct Arrangement {
  int count = 0;
  i64 extents[Layout::max_leaves] = {};
  i64 places[Layout::max_leaves] = {};

  HEDDLE_HOST_DEVICE constexpr void push(i64 extent, i64 place) {
    extents[count] = extent;
    places[count++] = place;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int find(i64 place) const {
    for (int i = 0; i < count; ++i) {
      if (places[i] == place) return i;
    }
    return -1;
  }

  /// Moves a digit, and shifts those in between.
  HEDDLE_HOST_DEVICE constexpr void move(int from, int to) {
    const i64 extent = extents[from];
    const i64 place = places[from];
    for (const int step = from < to ? 1 : -1; from != to; from += step) {
      extents[from] = extents[from + step];
      places[from] = places[from + step];
    }
    extents[to] = extent;
    places[to] = place;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout layout(int rows, int cols) const {
    LayoutBuilder out;
    out.open();
    i64 place = 1;
    const i64 ends[] = {rows, i64{rows} * cols};
    for (const i64 end : ends) {
      const int from = out.count();
      while (place < end) {
        int i = 0;
        i64 stride = 1;
        for (; places[i] != place; ++i) stride *= extents[i];
        out.merge(extents[i], stride, from);
        place *= extents[i];
      }
      out.group(from);
    }
    out.close();
    return out.finish();
  }
};

/// The bits of `run`, which must be among the cuts, and then the rest in row-major or column-major order.
HEDDLE_HOST_DEVICE constexpr Arrangement arrange(const Cuts& cuts, int rows, const Run& run, Order order) {
  Arrangement out;
  for (int pass = 0; pass < 2; ++pass) {
    const bool down = (pass == 0) == (order == Order::col);
    for (int i = 0; i + 1 < cuts.count(); ++i) {
      if ((cuts[i] < rows) != down) continue;
      i64 place = cuts[i];
      for (; cuts[i + 1] / place % 2 == 0; place *= 2) out.push(2, place);
      if (place < cuts[i + 1]) out.push(cuts[i + 1] / place, place);
    }
  }
  for (int i = 0; i < run.count; ++i) out.move(out.find(run.indices[i]), i);
  return out;
}

/// The dimension that a run starts along.
HEDDLE_HOST_DEVICE constexpr Order order_of(const Run& run, int rows) {
  return run.count > 0 && run.indices[0] < rows ? Order::col : Order::row;
}

/// The bits among some digits of an ownership, as the indices that they step by.
struct IndexBits {
  int count = 0;
  i64 indices[Layout::max_leaves] = {};

  /// Takes the low bits of each leaf of a mode. With `leading`, it stops at the first leaf that has an odd factor.
  HEDDLE_HOST_DEVICE constexpr IndexBits(const Layout& tv, int mode, bool leading) {
    const LeafRange range = leaves_of_mode(tv, mode);
    for (int i = range.first; i < range.last; ++i) {
      Leaf leaf = tv.leaves[i];
      for (; leaf.extent % 2 == 0; leaf.extent /= 2, leaf.stride *= 2) {
        if (leading || leaf.stride != 0) indices[count++] = leaf.stride;
      }
      if (leading && leaf.extent > 1) return;
    }
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool has(i64 index) const {
    for (int i = 0; i < count; ++i) {
      if (indices[i] == index) return true;
    }
    return false;
  }
};

}  // namespace heddle::detail
