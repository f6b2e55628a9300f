// An input or a further output of an epilogue, in step with the parts of the sum.
#pragma once

#include "heddle/kernel/output.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/prefetch.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

/// What is not a matrix is repeated over the product.
enum class Extent { scalar, row, column, matrix };

/// An accumulator gives a thread pairs of elements, so a warp would touch eight lines of the cache for every 16 bytes
/// of each. If shuffles among four lanes can give it runs of eight instead, these are the owners after them.
HEDDLE_HOST_DEVICE constexpr Ownership in_longer_runs(const Ownership& sum, Order order, int bits) {
  const int length = order == Order::col ? sum.rows : sum.cols;
  if (order == Order::any || bits > 16 || length % 32 != 0) return sum;
  const i64 step = order == Order::col ? 1 : sum.rows;
  const Layout line =
      make_layout(Layout(2, step), Layout(4, 8 * step), Layout(4, 2 * step), Layout(length / 32, 32 * step));
  const Layout permutation =
      order == Order::col ? make_layout(line, Layout(sum.cols, sum.rows)) : make_layout(Layout(sum.rows, 1), line);
  const Ownership longer{sum.rows, sum.cols, composition(permutation, sum.tv)};
  if (!longer.ok() || plan_convert(sum, longer, bits).route != ConvertRoute::shuffle) return sum;
  const auto bytes = [&](const Ownership& holders) {
    return plan_copy(holders, pitched_layout(sum.rows, sum.cols, order), {bits, false, false, target_arch}).atom.bytes;
  };
  return bytes(longer) > bytes(sum) ? longer : sum;
}

template <class T, Extent Spans, Order Along = Order::row>
struct EpilogueOperand {
  MatrixArgument matrices;

  /// The entries that go with this part of the sum, as an operand for `map`. Past the edge they are zeros.
  template <class Sum>
  HEDDLE_DEVICE auto read(const Sum& sum, Place at) const {
    if constexpr (Spans == Extent::scalar) {
      return *matrix_of<const T, Along>(matrices, at.batch).data;
    } else {
      auto entries = zeros<T>(holders(sum.owners));
      either_way(window<Sum::rows, Sum::cols>(at), entries,
                 [&](const auto& tile, auto use) { copy(tile, entries, use); });
      if constexpr (Spans == Extent::matrix) {
        return convert(entries, sum.owners);
      } else {
        return entries;
      }
    }
  }

  /// Rounds as `cast` does.
  template <class Values>
    requires(Spans == Extent::matrix)
  HEDDLE_DEVICE void write(const Values& values, Place at) const {
    auto entries = convert(cast<T>(values), holders(values.owners));
    either_way(window<Values::rows, Values::cols>(at), entries,
               [&](const auto& tile, auto use) { copy(entries, tile, use); });
  }

  /// A group of threads asks for what a Rows x Cols part will read: a vector into L1, and a matrix into L2.
  template <int Rows, int Cols, int Threads>
  HEDDLE_DEVICE void prefetch(Place at) const {
    heddle::prefetch<Spans == Extent::matrix ? Cache::l2 : Cache::l1>(window<Rows, Cols>(at), by_threads<Threads>);
  }

 private:
  static constexpr bool has_rows = Spans == Extent::column || Spans == Extent::matrix;
  static constexpr bool has_cols = Spans == Extent::row || Spans == Extent::matrix;

  template <class O>
  HEDDLE_DEVICE static auto holders(O sum) {
    if constexpr (Spans == Extent::matrix) {
      return lift_owners([] { return in_longer_runs(O::value(), Along, bits_of<T>); });
    } else if constexpr (Spans == Extent::row) {
      return owners(sum, each_col);
    } else {
      return owners(sum, each_row);
    }
  }

  template <int Rows, int Cols>
  HEDDLE_DEVICE auto window(Place at) const {
    return matrix_of<T, Along>(matrices, at.batch)
        .template tile_at<(has_rows ? Rows : 1), (has_cols ? Cols : 1)>(has_rows ? at.row : 0, has_cols ? at.col : 0);
  }

  /// Most tiles are whole and aligned, and then take vectors with no test for each. The rest go element by element.
  template <int Rows, int Cols, class Entries, class Move>
  HEDDLE_DEVICE static void either_way(const GlobalTile<T, Rows, Cols, Along>& tile, Entries& entries, Move move) {
    constexpr int bytes = decltype(copy(tile, entries))::instruction.bytes;
    if (tile.valid_rows == Rows && tile.valid_cols == Cols && tile.aligned_to(bytes)) {
      move(GlobalTile<T, Rows, Cols, Along, Promise{bytes, true}>{tile.data, tile.row_stride, tile.col_stride, Rows,
                                                                  Cols},
           use_vectors<bytes>);
    } else {
      move(tile, use_vectors<sizeof(T)>);
    }
  }
};

}  // namespace heddle::detail
