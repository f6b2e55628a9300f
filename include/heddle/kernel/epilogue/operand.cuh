// An input or a further output of an epilogue, read or written for one subtile of the accumulator at a time.
#pragma once

#include "heddle/kernel/matrix.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/prefetch.cuh"
#include "heddle/tile/reduce.cuh"
#include "heddle/tile/regroup.cuh"

namespace heddle::detail {

/// How much of the product an operand covers. What is not a whole matrix is broadcast.
enum class Extent { scalar, row, column, matrix };

/// The place that an epilogue gets from a store which moves its matrices by TMA. It has their subtiles as fragments of
/// 16-bit words, with the accumulator's owners.
template <class Bits>
struct PlaceWithOperands : BoundedPlace {
  const Bits* inputs = nullptr;
  Bits* outputs = nullptr;
};

/// `TmaIndex` is its index among the inputs or the outputs of a PlaceWithOperands, or -1 if only threads can move it.
template <class T, Extent Spans, Order Along = Order::row, int TmaIndex = -1>
struct EpilogueOperand {
  MatrixArgument matrices;

  /// The entries that go with this subtile, as an operand for `map`. Past the edge they are zeros.
  template <class Accumulator>
  HEDDLE_DEVICE auto read(const Accumulator& accumulator, BoundedPlace at) const {
    if constexpr (Spans == Extent::scalar) {
      return *matrix_of<const T, Along>(matrices, at.batch).data;
    } else {
      auto entries =
          fragment<T, rows_of(Accumulator::rows), cols_of(Accumulator::cols)>(owners_for(accumulator.owners));
      move_window(window<Accumulator::rows, Accumulator::cols>(at), entries,
                  [&](const auto& tile, auto use) { copy(tile, entries, use); });
      if constexpr (Spans == Extent::matrix) {
        return convert(entries, accumulator.owners);
      } else {
        return entries;
      }
    }
  }

  /// Rounds as `cast` does.
  template <class Values>
    requires(Spans == Extent::matrix)
  HEDDLE_DEVICE void write(const Values& values, BoundedPlace at) const {
    auto entries = convert(cast<T>(values), owners_for(values.owners));
    move_window(window<Values::rows, Values::cols>(at), entries,
                [&](const auto& tile, auto use) { copy(entries, tile, use); });
  }

  template <class Accumulator, class Bits>
    requires(TmaIndex >= 0)
  HEDDLE_DEVICE auto read(const Accumulator& accumulator, const PlaceWithOperands<Bits>& at) const {
    return at.inputs[TmaIndex].template relabelled<T>(accumulator.owners);
  }

  template <class Values, class Bits>
    requires(TmaIndex >= 0)
  HEDDLE_DEVICE void write(const Values& values, const PlaceWithOperands<Bits>& at) const {
    at.outputs[TmaIndex] = cast<T>(values).template relabelled<u16>(Bits::owners);
  }

  /// A group of threads asks for what a Rows x Cols subtile will read: a vector into L1, and a matrix into L2.
  template <int Rows, int Cols, int Threads>
  HEDDLE_DEVICE void prefetch(BoundedPlace at) const {
    heddle::prefetch<Spans == Extent::matrix ? Cache::l2 : Cache::l1>(window<Rows, Cols>(at), by_threads<Threads>);
  }

  /// The store loads this one early enough.
  template <int Rows, int Cols, int Threads, class Bits>
    requires(TmaIndex >= 0)
  HEDDLE_DEVICE void prefetch(const PlaceWithOperands<Bits>& /*at*/) const {}

 private:
  static constexpr bool has_rows = Spans == Extent::column || Spans == Extent::matrix;
  static constexpr bool has_cols = Spans == Extent::row || Spans == Extent::matrix;

  HEDDLE_HOST_DEVICE static constexpr int rows_of(int rows) { return has_rows ? rows : 1; }
  HEDDLE_HOST_DEVICE static constexpr int cols_of(int cols) { return has_cols ? cols : 1; }

  template <class O>
  HEDDLE_DEVICE static auto owners_for(O accumulator) {
    if constexpr (Spans == Extent::matrix) {
      return in_wide_vectors<T, Along>(accumulator);
    } else if constexpr (Spans == Extent::row) {
      return owners(accumulator, each_col);
    } else {
      return owners(accumulator, each_row);
    }
  }

  template <int Rows, int Cols>
  HEDDLE_DEVICE auto window(BoundedPlace at) const {
    return matrix_of<T, Along>(matrices, at)
        .template tile_at<rows_of(Rows), cols_of(Cols)>(has_rows ? at.row : 0, has_cols ? at.col : 0);
  }

  /// Most tiles are whole and aligned, and then take vectors with no test for each. The rest go element by element.
  template <int Rows, int Cols, class Entries, class Move>
  HEDDLE_DEVICE static void move_window(const GlobalTile<T, Rows, Cols, Along>& tile, Entries& entries, Move move) {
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
