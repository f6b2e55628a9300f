// Blackwell's tensor memory (TMEM) as layouts, and the shapes in which warps load and store it.
//
// It has 128 lanes of 512 columns of 32 bits in each SM. A tile's row lies along a lane, and warp w of a warpgroup can
// reach only lanes 32w to 32w + 31.
#pragma once

#include "heddle/atom/ownership.hpp"

namespace heddle {

/// The lanes of an SM's tensor memory, and so the rows of a tile in it.
inline constexpr int tmem_lanes = 128;
/// The columns of an SM's tensor memory, each of 32 bits.
inline constexpr int tmem_columns = 512;

/// A tile of 128 rows in tensor memory: (row, col) -> its address, counted in elements. An address has the lane in its
/// upper 16 bits, and the column of 32 bits in the lower.
HEDDLE_HOST_DEVICE constexpr Layout tmem_layout(int cols, int element_bits) {
  const i64 row_bits = i64{cols} * element_bits;
  if (element_bits < 8 || element_bits > 32)
    return Refusal{"a tile in tensor memory has elements of 8 to 32 bits, not {}", {element_bits}};
  if (cols < 1 || row_bits % 32 != 0 || row_bits > 32 * tmem_columns)
    return Refusal{"a row in tensor memory is 1 to 512 whole words, and {} elements of {} bits are not",
                   {cols, element_bits}};
  return make_layout(Layout(tmem_lanes, (i64{1} << 16) * (32 / element_bits)), Layout(cols, 1));
}

/// One tcgen05.ld or tcgen05.st. A warp moves `bits` bits of each of `lanes` lanes, `repeats` times along the row.
struct TmemCopyAtom {
  int lanes = 32;
  int bits = 32;
  int repeats = 1;
  bool stores = false;

  /// The columns of 32 bits that it covers.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int columns() const { return bits / 32 * repeats; }
  /// The registers of each thread.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int registers() const { return lanes * columns() / 32; }

  constexpr bool operator==(const TmemCopyAtom&) const = default;
};

/// As in "tcgen05.ld.16x256b.x4".
HEDDLE_HOST_DEVICE constexpr void write(Text& out, const TmemCopyAtom& atom) {
  out << (atom.stores ? "tcgen05.st." : "tcgen05.ld.") << atom.lanes << 'x' << atom.bits << "b.x" << atom.repeats;
}

/// Why the hardware has no such instruction, if it has none.
HEDDLE_HOST_DEVICE constexpr Refusal check(const TmemCopyAtom& atom) {
  if (atom.lanes == 32 ? atom.bits != 32
                       : atom.lanes != 16 || (atom.bits != 64 && atom.bits != 128 && atom.bits != 256))
    return {"the shapes are 32x32b, 16x64b, 16x128b and 16x256b, not {}x{}b", {atom.lanes, atom.bits}};
  if (!detail::is_power_of_two(atom.repeats) || atom.repeats > 128 || atom.registers() > 128)
    return {"a shape repeats a power of two times, for at most 128 registers, so not {} times", {atom.repeats}};
  return {};
}

/// Which elements of a 128 x `cols` tile each thread of a warpgroup gets from copies of this shape, whatever their
/// repeats. A thread's values run along the row, and then on to its warp's second 16 lanes.
HEDDLE_HOST_DEVICE constexpr Ownership ownership(const TmemCopyAtom& atom, int cols, int element_bits = 32) {
  if (const Refusal why = check(atom)) return detail::refused_ownership(why);
  if (const Layout tile = tmem_layout(cols, element_bits); !tile.ok()) return detail::refused_ownership(tile.refusal);
  const int width = atom.bits / element_bits;
  if (cols % width != 0)
    return detail::refused_ownership({"this shape moves {} elements of a row, which do not divide {}", {width, cols}});
  if (atom.lanes == 32) return {tmem_lanes, cols, col_major(tmem_lanes, cols)};

  // In the two wider shapes, four threads share a row as they do in mma.sync's operands. In 16x64b, two share it.
  const i64 run = width / (atom.bits == 64 ? 2 : 4);
  const Layout in_row = atom.bits == 64 ? make_layout(Layout(2, 8), Layout(2, run * tmem_lanes))  //
                                        : Layout(4, run * tmem_lanes);
  const Layout values = make_layout(Layout(run, tmem_lanes), Layout(atom.bits == 64 ? 1 : 2, 8),
                                    Layout(cols / width, i64{width} * tmem_lanes), Layout(2, 16));
  return {tmem_lanes, cols, coalesce_modes(make_layout(make_layout(in_row, Layout(8, 1), Layout(4, 32)), values))};
}

}  // namespace heddle
