// An atom repeated over the threads of a block: the statement of who computes what.
#pragma once

#include "heddle/atom/mma.hpp"

namespace heddle {

/// An MMA atom repeated over the threads of a block, as a value. CuTe calls it a `TiledMMA`.
struct TiledMma {
  MmaAtom atom;
  /// An atom's (m, n, k) position -> its number among the warps, warpgroups or other groups that the atom takes.
  Layout grid = col_major(1, 1, 1);
  /// For M, N and K: position i, as the instructions see it, holds index P(i) of the data. The pattern repeats.
  Layout permutations[3] = {};

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int threads() const {
    return atom.threads() * static_cast<int>(size(grid));
  }
};

namespace detail {

/// 0, 1 or 2 for M, N or K.
HEDDLE_HOST_DEVICE constexpr int row_axis(Operand operand) { return operand == Operand::b ? 1 : 0; }
HEDDLE_HOST_DEVICE constexpr int col_axis(Operand operand) { return operand == Operand::c ? 1 : 2; }

HEDDLE_HOST_DEVICE constexpr bool is_permutation(const Layout& layout) {
  return layout.swizzle.bits == 0 && layout.origin == 0 && size(right_inverse(layout)) == size(layout);
}

/// The permutation repeated along a dimension of a tile, whose neighbours lie `step` apart.
HEDDLE_HOST_DEVICE constexpr Layout permuted_axis(const Layout& permutation, int extent, i64 step) {
  const i64 period = size(permutation);
  if (extent % period != 0) {
    return Refusal{"the tile's extent {} is not a multiple of {}, the size of its permutation", {extent, period}};
  }
  return composition(Layout(extent, step), make_layout(permutation, Layout(extent / period, period)));
}

/// Spreads `pattern`, one atom's share of an operand, over the grid and the tile.
HEDDLE_HOST_DEVICE constexpr Ownership spread(const TiledMma& mma, Operand operand, const Ownership& pattern, int rows,
                                              int cols) {
  const int row_axis = detail::row_axis(operand);
  const int col_axis = detail::col_axis(operand);
  const i64 counts[3] = {size(mode(mma.grid, 0)), size(mode(mma.grid, 1)), size(mode(mma.grid, 2))};
  const i64 step_rows = pattern.rows * counts[row_axis];
  const i64 step_cols = pattern.cols * counts[col_axis];
  if (rows % step_rows != 0 || cols % step_cols != 0) {
    return refused_ownership(
        {"a {}x{} tile is not a whole number of the {}x{} that the atoms cover", {rows, cols, step_rows, step_cols}});
  }

  i64 strides[3] = {};
  strides[row_axis] = pattern.rows;
  strides[col_axis] = i64{pattern.cols} * rows;
  const Layout placed = composition(make_layout(Layout(pattern.rows, 1), Layout(pattern.cols, rows)), pattern.tv);
  const Layout by_position = make_layout(mode(placed, 0), Layout(counts[0], strides[0]), Layout(counts[1], strides[1]),
                                         Layout(counts[2], strides[2]));
  // thread -> (thread of the atom, m, n, k)
  const Layout position = right_inverse(logical_product(thread_ids(mma.atom), mma.grid));
  if (!position.ok() || size(position) != mma.threads()) {
    return refused_ownership(
        {"Volta's atoms come four to a warp, and a grid of {} does not fill whole warps", {size(mma.grid)}});
  }

  Layout threads = composition(by_position, position);
  Layout values =
      make_layout(mode(placed, 1), Layout(rows / step_rows, step_rows), Layout(cols / step_cols, step_cols * rows));
  if (size(mma.permutations[row_axis]) > 1 || size(mma.permutations[col_axis]) > 1) {
    const Layout permute = make_layout(permuted_axis(mma.permutations[row_axis], rows, 1),
                                       permuted_axis(mma.permutations[col_axis], cols, rows));
    if (!permute.ok()) return refused_ownership(permute.refusal);
    const Layout permuted = composition(permute, make_layout(coalesce(threads), values));
    if (!permuted.ok()) {
      return refused_ownership(
          {"the permutation cuts across the atom's pattern, so that no layout says who holds what"});
    }
    threads = mode(permuted, 0);
    values = mode(permuted, 1);
  }

  Ownership owners{rows, cols, make_layout(coalesce(threads), values)};
  if (operand == Operand::c && counts[2] > 1) {
    owners.terms =
        coalesce(composition(make_layout(Layout(mma.threads() / counts[2], 0), Layout(counts[2], 1)), position));
  }
  return owners;
}

}  // namespace detail

/// What is wrong with a tiled MMA, if anything.
HEDDLE_HOST_DEVICE constexpr Refusal check(const TiledMma& mma) {
  if (const Refusal why = check(mma.atom)) return why;
  if (!mma.grid.ok()) return mma.grid.refusal;
  if (rank(mma.grid) != 3) return {"the grid of atoms has the three modes M, N and K, not {}", {rank(mma.grid)}};
  if (size(mma.grid) > 1024 / mma.atom.threads()) {
    return {"{} atoms of {} threads are more than the 1024 threads of a block", {size(mma.grid), mma.atom.threads()}};
  }
  if (!detail::is_permutation(mma.grid))
    return {"the grid must number its {} atoms from 0, each once", {size(mma.grid)}};
  if (mma.atom.is_tcgen05() && (size(mma.grid) > 1 || size(mma.permutations[0]) > 1 || size(mma.permutations[1]) > 1 ||
                                size(mma.permutations[2]) > 1))
    return {"one thread issues a tcgen05.mma for its whole block or pair, so it has no grid and no permutation"};
  if (mma.atom.is_sparse() && size(mma.permutations[2]) > 1)
    return {"a sparse MMA's K is not permuted, since each four along it must stay together"};
  for (const Layout& permutation : mma.permutations) {
    if (!permutation.ok()) return permutation.refusal;
    if (size(permutation) > 1 && !detail::is_permutation(permutation)) {
      return {"a permutation of size {} must give every index below that once", {size(permutation)}};
    }
  }
  return {};
}

namespace detail {

/// The least extent of a tile along M, N or K (0, 1 or 2).
HEDDLE_HOST_DEVICE constexpr int least_extent(const TiledMma& mma, int axis) {
  const int atom[3] = {mma.atom.m, mma.atom.n, mma.atom.k};
  const i64 step = atom[axis] * size(mode(mma.grid, axis));
  i64 extent = size(mma.permutations[axis]);
  while (extent % step != 0) extent += size(mma.permutations[axis]);
  return static_cast<int>(extent);
}

}  // namespace detail

/// Who holds what of a rows x cols tile of an operand. A thread's values are (atom, repeats down, repeats across).
HEDDLE_HOST_DEVICE constexpr Ownership ownership(const TiledMma& mma, Operand operand, int rows, int cols) {
  if (const Refusal why = check(mma)) return detail::refused_ownership(why);
  if (const Refusal why = detail::check_tile(rows, cols)) return detail::refused_ownership(why);
  return detail::spread(mma, operand, ownership(mma.atom, operand), rows, cols);
}

namespace detail {

/// The ownership of an operand that wgmma reads from shared memory, where every thread of a warpgroup sees all of it.
HEDDLE_HOST_DEVICE constexpr Ownership shared_ownership(const TiledMma& mma, Operand operand, int rows, int cols) {
  if (const Refusal why = check(mma)) return refused_ownership(why);
  return spread(mma, operand, shared_ownership(mma.atom, operand), rows, cols);
}

}  // namespace detail
}  // namespace heddle
