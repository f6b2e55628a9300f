#include "analysis/partition.hpp"

#include <numeric>

#include "analysis/atoms.hpp"
#include "analysis/message.hpp"
#include "heddle/layout/notation.hpp"
#include "runtime/text.hpp"

namespace heddle::analysis {
namespace {

void require_legal(const TiledMma& mma, Name culprit) {
  if (const Refusal why = check(mma)) throw InputError(culprit + ": " + str(why));
}

Layout grid_of(const PartitionRequest& request) {
  // Volta's atom takes a quarter of a warp, so its least grid has four atoms.
  if (!request.atoms) return request.mma->mma.is_volta() ? col_major(2, 2, 1) : col_major(1, 1, 1);
  Layout grid = *request.atoms;
  while (grid.ok() && rank(grid) < 3) grid = append(grid, Layout());
  return grid;
}

void set_permutations(TiledMma& mma, const Tiler& tiler) {
  if (tiler.is_underscore()) return;
  if (!tiler.is_list() || rank(tiler) > 3) {
    throw InputError(parameter::permutation + " has one entry for each of M, N and K, as in '<_,(8,2):(2,1),_>'");
  }
  for (int axis = 0; axis < rank(tiler); ++axis) {
    const Tiler entry = mode(tiler, axis);
    if (entry.is_list()) {
      throw InputError(parameter::permutation + ": each entry is a layout, an integer or _, not " + str(entry));
    }
    if (entry.is_layout()) mma.permutations[axis] = entry.tree;
  }
}

TiledMma tiled_mma(const PartitionRequest& request) {
  TiledMma mma = {request.mma->mma};
  mma.grid = grid_of(request);
  require_legal(mma, parameter::atoms);
  if (request.permutation) set_permutations(mma, *request.permutation);
  require_legal(mma, parameter::permutation);
  for (const Layout& entry : mma.permutations) {
    if (size(entry) > max_tile_elements) {
      throw InputError(parameter::permutation + str(": an entry has at most ", max_tile_elements, " indices"));
    }
  }
  return mma;
}

}  // namespace

void require_rows_and_columns(const Extents& tile) {
  if (tile.size() != 2 || tile[0] < 1 || tile[1] < 1) {
    throw InputError(parameter::tile + " takes two positive extents, as in 64x32, not " + listed(tile));
  }
}

void require_tile_size(i64 rows, i64 cols) {
  if (rows > max_tile_elements || cols > max_tile_elements || rows * cols > max_tile_elements) {
    throw InputError(parameter::tile +
                     str(": a tile has at most ", max_tile_elements, " elements, and ", rows, 'x', cols, " has more"));
  }
}

TiledMma permuted_further(TiledMma mma, Operand operand, int axis, const Layout& permutation) {
  Layout& entry = mma.permutations[axis == 0 ? detail::row_axis(operand) : detail::col_axis(operand)];
  const auto period = static_cast<int>(std::lcm(size(entry), size(permutation)));
  entry = coalesce(composition(detail::permuted_axis(permutation, period, 1), detail::permuted_axis(entry, period, 1)));
  return mma;
}

Partition partition(const PartitionRequest& request) {
  if (!request.mma) throw InputError(parameter::mma + " is needed");
  if (!request.operand) throw InputError(parameter::mma + " needs " + parameter::operand + " A, B or C");
  if (request.mma->kind != NamedAtom::Kind::mma) {
    throw InputError(parameter::mma + " takes an MMA atom, not " + name_of(*request.mma));
  }
  Partition result = {tiled_mma(request), *request.operand, request.mma->place_of_a};
  // Each block of a pair has a shared tile of its own, with its half of the operand.
  if (result.operand != Operand::c) result.mma.atom = detail::operands_in_one_block(result.mma.atom);
  if (request.tile) require_rows_and_columns(*request.tile);
  const i64 rows =
      request.tile ? (*request.tile)[0] : detail::least_extent(result.mma, detail::row_axis(result.operand));
  const i64 cols =
      request.tile ? (*request.tile)[1] : detail::least_extent(result.mma, detail::col_axis(result.operand));
  require_tile_size(rows, cols);
  const bool shared = result.operand == Operand::a && result.place_of_a == NamedAtom::PlaceOfA::shared;
  result.owners =
      shared ? detail::shared_ownership(result.mma, result.operand, static_cast<int>(rows), static_cast<int>(cols))
             : ownership(result.mma, result.operand, static_cast<int>(rows), static_cast<int>(cols));
  if (const Refusal why = result.owners.tv.refusal) throw Error(text("operand ", result.operand, ": ", why));
  return result;
}

}  // namespace heddle::analysis
