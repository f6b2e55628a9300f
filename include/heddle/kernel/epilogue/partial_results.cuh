// An epilogue's share of a reduction: it combines blocks of a subtile, and leaves their results in the workspace.
#pragma once

#include "heddle/kernel/epilogue/partial_results.hpp"
#include "heddle/kernel/matrix.cuh"
#include "heddle/tile/copy.cuh"
#include "heddle/tile/math.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

/// A sum that no compiler fuses with a product. Adding -0 changes nothing, not even the sign of a zero.
struct Total {
  HEDDLE_DEVICE static float identity() { return -0.0F; }
  HEDDLE_DEVICE float operator()(float a, float b) const { return __fadd_rn(a, b); }
  HEDDLE_DEVICE double operator()(double a, double b) const { return __dadd_rn(a, b); }
};

/// A maximum that passes NaN on.
struct Largest {
  HEDDLE_DEVICE static float identity() { return -__int_as_float(0x7f800000); }
  template <class Real>
  HEDDLE_DEVICE Real operator()(Real a, Real b) const {
    return maximum(a, b);
  }
};

/// In row order this reduces blocks of `Block` rows, and in column order of `Block` columns. `partials` has the extents
/// of the whole value, and the strides of the matrix of partial results.
template <class Combine, int Block, Order Along, class Real, class O>
HEDDLE_DEVICE void write_partial_results(const MatrixArgument& partials, const Fragment<Real, O>& values,
                                         BoundedPlace at) {
  constexpr bool down = Along == Order::row;
  constexpr int rows = down ? Block : 1, cols = down ? 1 : Block;
  // The halves of an interleaved value have no adjacent columns.
  auto matrix = matrix_of<Real, Block == 1 ? Order::any : Along>(partials, at);
  if constexpr (Block == 1) {
    copy(values, matrix.template tile_at<O::rows, O::cols>(at.row, at.col));
  } else {
    static_assert(O::value().at(1, 0) == Coordinate{0, 2} && O::value().at(4, 1) == Coordinate{1, 1});
    i64& extent = matrix.extents[down ? 0 : 1];
    const int inside = static_cast<int>(extent) - (down ? at.row : at.col);
    const auto without_overhang = [inside](Real x, int row, int col) -> Real {
      return (down ? row : col) < inside ? x : Combine::identity();
    };
    const auto reduced = [](const auto& terms) { return reduce_scatter(terms, each_block<rows, cols>, Combine{}); };
    const bool is_whole = inside >= (down ? O::rows : O::cols);
    extent = static_cast<u32>(extent + Block - 1) / Block;
    copy(is_whole ? reduced(values) : reduced(map_with_coordinates(without_overhang, values)),
         matrix.template tile_at<O::rows / rows, O::cols / cols>(static_cast<u32>(at.row) / rows,
                                                                 static_cast<u32>(at.col) / cols));
  }
}

}  // namespace heddle::detail
