// A layout maps coordinates to offsets. It is a plain value, usable at compile time and at run time.
//
// (4,(2,3)):(2,(1,8)) has a shape on the left and a stride on the right. Coordinate (3,(1,2)) lies at offset
// 3*2 + 1*1 + 2*8 = 23. An integer stands for a coordinate by counting through the first mode fastest, so (3,5) and 23
// name the same element.
#pragma once

#include "heddle/layout/error.hpp"

namespace heddle {

/// XORs `bits` bits of an offset, from bit `base + shift` up, into those from bit `base` up. A negative shift swaps
/// the two roles.
struct Swizzle {
  int bits = 0;
  int base = 0;
  int shift = 0;

  HEDDLE_HOST_DEVICE constexpr i64 operator()(i64 offset) const {
    const i64 mask = ((i64{1} << bits) - 1) << base;
    return offset ^ (shift >= 0 ? (offset >> shift) & mask : (offset & mask) << -shift);
  }

  /// Offsets that differ by a multiple of this are swizzled alike.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr i64 period() const {
    return bits == 0 ? 1 : i64{1} << (bits + base + (shift < 0 ? -shift : shift));
  }

  HEDDLE_HOST_DEVICE constexpr bool operator==(const Swizzle& other) const {
    return bits == other.bits && (bits == 0 || (base == other.base && shift == other.shift));
  }
};

/// One extent with its stride, and the number of parentheses that open before it and close after it.
struct Leaf {
  i64 extent = 1;
  i64 stride = 0;
  int opens = 0;
  int closes = 0;
};

/// coordinate -> swizzle(origin + sum of index * stride). The default is 1:0.
///
/// An operation with no right answer returns a layout that holds only a `refusal`. Further operations pass it on, and
/// asking it for a number throws.
struct Layout {
  static constexpr int max_leaves = 32;

  int count = 1;
  Leaf leaves[max_leaves];
  Swizzle swizzle;
  i64 origin = 0;
  Refusal refusal;

  constexpr Layout() = default;
  HEDDLE_HOST_DEVICE constexpr Layout(i64 extent, i64 stride) : leaves{{extent, stride}} {}
  // Implicit, so that an operation can `return Refusal{...}`.
  HEDDLE_HOST_DEVICE constexpr Layout(const Refusal& why) : refusal(why) {}

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool ok() const { return !refusal; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr const Leaf* begin() const { return leaves; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr const Leaf* end() const { return leaves + count; }

  /// The offset of an index. The last mode takes whatever the others leave.
  HEDDLE_HOST_DEVICE constexpr i64 operator()(i64 index) const {
    if (refusal) detail::used_a_refused_value(refusal);
    i64 offset = origin;
    for (int i = 0; i + 1 < count; ++i) {
      offset += index % leaves[i].extent * leaves[i].stride;
      index /= leaves[i].extent;
    }
    return swizzle(offset + index * leaves[count - 1].stride);
  }
};

HEDDLE_HOST_DEVICE constexpr i64 size(const Layout& layout) {
  if (layout.refusal) detail::used_a_refused_value(layout.refusal);
  i64 product = 1;
  for (const Leaf& leaf : layout) product *= leaf.extent;
  return product;
}

}  // namespace heddle
