// The block scales of tcgen05.mma, which reach tensor memory by way of shared memory.
//
// Both have a fixed order. A word has four scales that follow one another along K. For each such word, the 128 rows of
// a group lie as 32 lanes of 4 columns, with row r in lane r % 32, and every quarter of the lanes has a copy.
#pragma once

#include "heddle/tile/tmem.cuh"

namespace heddle {
namespace detail {

template <int Rows, int Count>
struct ScalesLayout {
  HEDDLE_HOST_DEVICE constexpr Layout operator()() const {
    if (Rows % 128 != 0 || Count % 4 != 0)
      return Refusal{"scales come in 128 rows of 4, and {}x{} is no multiple of that: round it up", {Rows, Count}};
    return coalesce_modes(make_layout(make_layout(Layout(32, 16), Layout(4, 4), Layout(Rows / 128, 512)),
                                      make_layout(Layout(4, 1), Layout(Count / 4, 4 * Rows))));
  }
};

}  // namespace detail

/// A shared tile of `Count` scales along K for each of `Rows` rows, in the order that tcgen05.cp takes.
template <class T, int Rows, int Count>
using SharedScales = SharedStorage<T, decltype(lift(detail::ScalesLayout<Rows, Count>{}))>;

/// The same scales in tensor memory.
template <class T, int Rows, int Count>
struct TmemScales {
  using Element = T;
  static constexpr int rows = Rows;
  static constexpr int cols = Count;
  static constexpr int columns = Rows / 32 * (Count / 4);  ///< What they take of tensor memory.

  u32 address;

  /// Where the word that has scale `index` of every row starts.
  HEDDLE_DEVICE u32 word_of(int index) const { return address + index / 4 * (Rows / 32); }
};

/// An operand of tcgen05.mma with its block scales.
template <class Values, class Scales>
struct Scaled {
  Values values;
  Scales scales;
};

/// Pairs an operand with its scales. The length of a block follows from how many scales a row has. In a pair of blocks,
/// each holds the scales of its own rows of A, and of all the rows of B.
template <class Values, class T, int Rows, int Count>
HEDDLE_DEVICE auto scaled(const Values& values, TmemScales<T, Rows, Count> scales) {
  if constexpr (detail::SharedOperand<Values>) {
    return Scaled<detail::ViewOf<Values>, decltype(scales)>{values.view(), scales};
  } else {
    return Scaled<Values, decltype(scales)>{values, scales};
  }
}

namespace detail {

template <int Blocks, class From, class T, int Rows, int Count>
HEDDLE_DEVICE void copy_scales(const From& from, TmemScales<T, Rows, Count> to) {
  static_assert(same<From, SharedScales<T, Rows, Count>>,
                "heddle: scales are copied from a SharedScales of their own type and size");
  // The 32 rows of 16 bytes are four unswizzled groups of eight, 128 bytes apart.
  constexpr u64 fields = u64{128 / 16} << 32 | u64{1} << 46;
#pragma unroll
  for (int i = 0; i < to.columns / 4; ++i)
    ptx::tcgen05_copy_to_quarters<Blocks>(to.address + 4 * i, fields | ((from.view().base + 512 * i) & 0x3ffff) / 16);
}

}  // namespace detail
}  // namespace heddle
