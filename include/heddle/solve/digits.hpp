// The working form of every plan. A thread's number, and a slot's, is written in digits such that each digit moves an
// element by a fixed distance in memory. Choosing an instruction is then a matter of picking digits.
#pragma once

#include "heddle/atom/ownership.hpp"

namespace heddle::detail {

/// One step of the digit adds `weight` to the thread or slot, `index` to the tile's index, and `offset` in memory.
struct Digit {
  i64 extent = 1;
  i64 weight = 0;
  i64 index = 0;
  i64 offset = 0;

  /// Gives up its lowest bit. The extent must be even.
  HEDDLE_HOST_DEVICE constexpr Digit split_bit() {
    const Digit bit{2, weight, index, offset};
    *this = {extent / 2, 2 * weight, 2 * index, 2 * offset};
    return bit;
  }
};

struct Digits {
  int count = 0;
  Digit items[Layout::max_leaves];

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr const Digit* begin() const { return items; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr const Digit* end() const { return items + count; }
  HEDDLE_HOST_DEVICE constexpr const Digit& operator[](int i) const { return items[i]; }

  HEDDLE_HOST_DEVICE constexpr void push(const Digit& digit) {
    if (digit.extent > 1) items[count++] = digit;
  }
  HEDDLE_HOST_DEVICE constexpr void append(const Digits& more) {
    for (const Digit& digit : more) push(digit);
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr i64 size() const {
    i64 product = 1;
    for (const Digit& digit : *this) product *= digit.extent;
    return product;
  }

  /// Splits the lowest bit off digit `i`, whose extent must be even.
  HEDDLE_HOST_DEVICE constexpr Digit take_bit(int i) {
    const Digit bit = items[i].split_bit();
    if (items[i].extent == 1) {
      for (--count; i < count; ++i) items[i] = items[i + 1];
    }
    return bit;
  }

  /// The first even digit with this offset, or -1.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int find(i64 offset) const {
    for (int i = 0; i < count; ++i) {
      if (items[i].offset == offset && items[i].extent % 2 == 0) return i;
    }
    return -1;
  }

  /// The first even digit that moves the element at all, or -1.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int find_any() const {
    for (int i = 0; i < count; ++i) {
      if (items[i].index != 0 && items[i].extent % 2 == 0) return i;
    }
    return -1;
  }

  /// Moves the bits that count through offsets 0 to `length` - 1 into `run`, if they are all here.
  HEDDLE_HOST_DEVICE constexpr bool take_run(i64 length, Digits& run) {
    for (i64 offset = 1; offset < length; offset *= 2) {
      const int i = find(offset);
      if (i < 0) return false;
      run.push(take_bit(i));
    }
    return true;
  }

  /// Moves the five bits of the lane into `lanes`, if the threads are whole warps that split so.
  HEDDLE_HOST_DEVICE constexpr bool take_lanes(Digits& lanes) {
    while (lanes.count < 5 && count > 0 && items[0].extent % 2 == 0) lanes.push(take_bit(0));
    return lanes.count == 5;
  }

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool aligned_to(i64 elements) const {
    for (const Digit& digit : *this) {
      if (digit.offset % elements != 0) return false;
    }
    return true;
  }

  /// The layout from the number that these digits spell to one of the three sums.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout layout(i64 Digit::* sum) const {
    LayoutBuilder out;
    for (const Digit& digit : *this) out.merge(digit.extent, digit.*sum);
    return out.flat();
  }

  /// The way back from the slot to the number that these digits spell. They must include all of the slot's digits; any
  /// others have weight 0.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout position_of_slot() const {
    LayoutBuilder out;
    for (i64 weight = 1;;) {
      int i = 0;
      i64 position = 1;
      for (; i < count && items[i].weight != weight; ++i) position *= items[i].extent;
      if (i == count) return out.flat();
      out.merge(items[i].extent, position);
      weight *= items[i].extent;
    }
  }

  /// thread -> which of an element's holders it is, counting only the digits that do not move the element.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Layout holder_number() const {
    LayoutBuilder out;
    i64 holders = 1;
    for (const Digit& digit : *this) {
      out.merge(digit.extent, digit.index == 0 ? holders : 0);
      if (digit.index == 0) holders *= digit.extent;
    }
    return out.flat();
  }
};

/// An ownership laid over a memory layout.
struct Placement {
  /// False if an offset is not the sum of its digits' offsets. The digits then have only weights and indices.
  bool separable = false;
  Digits threads = {};
  Digits values = {};
};

/// `memory` maps row + rows * col to an offset. Its swizzle and origin are left out.
HEDDLE_HOST_DEVICE constexpr Placement place(const Layout& tv, Layout memory) {
  memory.swizzle = {};
  memory.origin = 0;
  const Layout indices = coalesce_modes(tv);
  const Layout offsets = composition(memory, indices);
  Placement placed{offsets.ok()};
  const Leaf* part = placed.separable ? offsets.leaves : indices.leaves;
  const int thread_leaves = leaves_of_mode(indices, 0).last;
  i64 weight = 1;
  for (int i = 0; i < indices.count; ++i) {
    if (i == thread_leaves) weight = 1;
    Digits& digits = i < thread_leaves ? placed.threads : placed.values;
    i64 covered = 1;
    do {
      digits.push({part->extent, weight, covered * indices.leaves[i].stride, placed.separable ? part->stride : 0});
      weight *= part->extent;
      covered *= part->extent;
      ++part;
    } while (covered < indices.leaves[i].extent);
  }
  return placed;
}

HEDDLE_HOST_DEVICE constexpr Refusal check_width(int element_bits) {
  if (is_power_of_two(element_bits) && element_bits <= 128) return {};
  return {"an element has a power of two of at most 128 bits, not {}", {element_bits}};
}

/// A stride so far beyond any tile that what lies below it and what is a multiple of it never mix.
inline constexpr i64 far = i64{1} << 30;

}  // namespace heddle::detail
