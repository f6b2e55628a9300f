// The format of a packed weight, and how its planes lie in memory. It is the same for every GPU.
//
// A matrix of N x K has up to three planes: the values, the scales or the 2:4 metadata, and the zero points. A line of
// a plane covers some of K for all N rows, so a tile of any rows reads a few long runs:
//
//   line 0   | row 0 | row 1 | row 2 | ...      In the values, each cell is 16 bytes: a word for each of the four
//   line 1   | row 0 | row 1 | row 2 | ...      threads that share a row of an MMA's operand.
//
// The two halves of such a word hold the two elements of a register of that operand, in the low bits. Those of the
// thread's next register lie just above them, and so on, which is the order that `unpack_pair` takes.
#pragma once

#include "heddle/atom/element.hpp"
#include "heddle/layout/layout.hpp"

namespace heddle {

/// What a packed weight holds. A weight is factor * scale * (value - zero).
struct PackedFormat {
  Type values = Type::u4;   ///< u4, u8, e2m1, e4m3 or e5m2. If it is sparse, any type of 8 or 16 bits.
  bool sparse = false;      ///< Whether it keeps two of every four values along K. It then has no group.
  int group = 0;            ///< The elements of a row that share a scale: 16, 32, 64, 128, or 0 if there are none.
  Type scales = Type::f16;  ///< f16, bf16, f32, e4m3 or e8m0.
  bool zeros = false;       ///< Whether each group has a zero point. Otherwise it is 8 for u4, and 128 for u8.
  bool factors = false;     ///< Whether each row has a factor in f32.
  bool permuted = false;    ///< Whether K is stored in another order, in which each group's elements are adjacent.

  constexpr bool operator==(const PackedFormat&) const = default;
};

namespace detail {

enum class Plane { values, scales, zeros };

/// Tiles start on a multiple of this many rows, at which even a plane of bytes is aligned for TMA.
inline constexpr int packed_row_alignment = 16;

inline constexpr int metadata_k_per_line = 64;

/// Metadata is stored with these bits flipped, so that the zeros which load from past a plane's end are legal.
inline constexpr u32 flipped_metadata = 0x44444444;

/// Where each nibble of the metadata lies, in 16 rows of a line. It is in the order of the threads and their registers,
/// so that a warp takes it all in one access to shared memory.
HEDDLE_HOST_DEVICE constexpr Layout stored_metadata_layout(const PackedFormat& format) {
  const bool wide = bits(format.values) == 16;
  return make_layout(make_layout(Layout(8, 32), Layout(2, wide ? 4 : 8)),
                     make_layout(Layout(4, 1), Layout(2, wide ? 16 : 4), Layout(2, wide ? 8 : 16)));
}

struct PlaneShape {
  int element_bytes = 0;  ///< 0 if the format has no such plane.
  int per_row = 1;        ///< The elements of each cell.
  int k_per_line = 1;
};

HEDDLE_HOST_DEVICE constexpr PlaneShape shape_of(const PackedFormat& format, Plane plane) {
  if (plane == Plane::values) return {4, 4, elements_in(format.values, 16) * (format.sparse ? 2 : 1)};
  if (plane == Plane::zeros) return format.zeros ? PlaneShape{1, 1, format.group} : PlaneShape{};
  if (format.sparse) return {8, 1, metadata_k_per_line};
  return format.group > 0 ? PlaneShape{bytes_of(format.scales, 1), 1, format.group} : PlaneShape{};
}

}  // namespace detail
}  // namespace heddle
