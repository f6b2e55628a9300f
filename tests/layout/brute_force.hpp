// The definitions of the algebra on lists of offsets, and random layouts to try them on. Nothing here calls an
// operation.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "heddle/layout/layout.hpp"

namespace heddle::brute_force {

using Offsets = std::vector<i64>;

/// The last leaf runs on without end.
inline i64 before_swizzle(const Layout& layout, i64 index) {
  i64 offset = layout.origin;
  for (const Leaf& leaf : layout) {
    offset += (&leaf + 1 == layout.end() ? index : index % leaf.extent) * leaf.stride;
    index /= leaf.extent;
  }
  return offset;
}

inline i64 swizzled(const Swizzle& swizzle, i64 offset) {
  const int from = swizzle.base + std::max(swizzle.shift, 0);
  i64 result = offset;
  for (int bit = from; bit < from + swizzle.bits; ++bit) result ^= (offset >> bit & 1) << (bit - swizzle.shift);
  return result;
}

inline i64 value(const Layout& layout, i64 index) { return swizzled(layout.swizzle, before_swizzle(layout, index)); }

inline Offsets offsets(const Layout& layout) {
  Offsets all(size(layout));
  for (i64 i = 0; i < std::ssize(all); ++i) all[i] = value(layout, i);
  return all;
}

inline std::set<i64> image(const Offsets& all) { return {all.begin(), all.end()}; }
inline bool distinct(const Offsets& all) { return image(all).size() == all.size(); }

/// Whether the values are those of some flat layout, found by trying every factorisation of their number.
// NOLINTNEXTLINE(misc-no-recursion)
inline bool is_layout(const Offsets& values) {
  const i64 count = std::ssize(values);
  for (i64 extent = 2; extent <= count; ++extent) {
    if (count % extent != 0) continue;
    bool fits = true;
    Offsets rest;
    for (i64 i = 0; i < count && fits; ++i) {
      fits = values[i] == values[i - i % extent] + i % extent * (values[1] - values[0]);
      if (i % extent == 0) rest.push_back(values[i]);
    }
    if (fits && is_layout(rest)) return true;
  }
  return count == 1;
}

/// Whether the values are those of a layout that has the leaves of `shape`, each perhaps split further.
inline bool is_layout_like(const Offsets& values, const Layout& shape) {
  Offsets sums(values.size(), values[0]);
  i64 step = 1;
  for (const Leaf& leaf : shape) {
    Offsets along(leaf.extent);
    for (i64 j = 0; j < leaf.extent; ++j) along[j] = values[j * step];
    if (!is_layout(along)) return false;
    for (i64 i = 0; i < std::ssize(sums); ++i) sums[i] += along[i / step % leaf.extent] - values[0];
    step *= leaf.extent;
  }
  return sums == values;
}

/// Whether `fine` is `coarse` with some leaves split into flat tuples.
inline bool refines(const Layout& fine, const Layout& coarse) {
  const Leaf* next = fine.begin();
  for (const Leaf& leaf : coarse) {
    const int split = next->opens - leaf.opens;
    i64 extent = next->extent;
    while (split == 1 && next->closes == 0) extent *= (++next)->extent;
    if (split < 0 || split > 1 || extent != leaf.extent || next->closes != leaf.closes + split) return false;
    ++next;
  }
  return next == fine.end();
}

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}

  i64 between(i64 low, i64 high) { return low + static_cast<i64>(engine_() % static_cast<u64>(high - low + 1)); }
  bool one_in(i64 n) { return between(1, n) == 1; }
  i64 one_of(std::initializer_list<i64> values) { return values.begin()[between(0, std::ssize(values) - 1)]; }

  Swizzle swizzle() {
    const i64 bits = between(1, 2);
    const i64 base = between(0, 2);
    const i64 shift = between(bits, 3) * (one_in(4) ? -1 : 1);
    return {static_cast<int>(bits), static_cast<int>(base), static_cast<int>(shift)};
  }

  /// Strides packed in a random order, with gaps between the modes if `padded`. No two coordinates share an offset.
  Layout injective(i64 most, bool padded) {
    Layout layout = shape(most);
    std::vector<int> order(layout.count);
    std::iota(order.begin(), order.end(), 0);
    for (int i = 1; i < layout.count; ++i) std::swap(order[i], order[between(0, i)]);
    i64 stride = 1;
    for (const int i : order) {
      if (padded && one_in(3)) stride = one_in(3) ? stride + between(1, 3) : stride * between(2, 3);
      layout.leaves[i].stride = stride;
      stride *= layout.leaves[i].extent;
    }
    return layout;
  }

  /// Injective, broadcasting or overlapping. Small strides and zeros make carries cancel.
  Layout any(i64 most, bool negative = false) {
    Layout layout = injective(most, one_in(2));
    const bool wild = one_in(2);
    for (Leaf& leaf : std::span(layout.leaves, layout.count)) {
      if (wild) leaf.stride = between(0, one_of({3, 6, 16}));
      if (one_in(10)) leaf.stride = 0;
      if (negative && one_in(4)) leaf.stride = -leaf.stride;
    }
    return layout;
  }

 private:
  Layout shape(i64 most) {
    Layout layout;
    layout.count = static_cast<int>(between(1, 4));
    for (Leaf& leaf : std::span(layout.leaves, layout.count)) {
      leaf.extent = std::min(most, one_of({1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8}));
      most /= leaf.extent;
    }
    if (layout.count == 1 && one_in(2)) return layout;
    const i64 first = between(0, layout.count - 1);
    const int inner = one_in(2) ? 1 : 0;
    layout.leaves[first].opens += inner;
    layout.leaves[between(first, layout.count - 1)].closes += inner;
    ++layout.leaves[0].opens;
    ++layout.leaves[layout.count - 1].closes;
    return layout;
  }

  std::mt19937_64 engine_;
};

}  // namespace heddle::brute_force
