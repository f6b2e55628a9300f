// Global tensors whose rows lie wherever an index array, or any function, says. Every copy takes their tiles.
//
//   const auto picked = gathered(table, indices, count);             // row i is row indices[i] of the table
//   copy_async(picked.tile<128, 32>(i, k), shared, by_threads<128>);  // a gather
//   copy(result, gathered(out, indices, count).tile<128, 64>(i, j));  // a scatter
#pragma once

#include "heddle/tile/global.cuh"

namespace heddle {

/// Where an element lies, in elements from the tensor's start. One that is absent reads as zero and is never written.
struct Location {
  i64 offset = 0;
  bool present = false;
};

/// A window on a GatheredTensor. It answers as a GlobalTile does.
template <class T, int Rows, int Cols, class Locate, Promise Known, Order Along = Order::row>
struct GatheredTile {
  using Element = detail::Mutable<T>;
  static constexpr int rows = Rows;
  static constexpr int cols = Cols;
  static constexpr Order order = Along;
  static constexpr Promise known = Known;

  T* data;
  Locate locate;
  int first_row;
  int first_col;
  int valid_rows;
  int valid_cols;

  HEDDLE_DEVICE Location at(int row, int col) const { return locate(first_row + row, first_col + col); }
  HEDDLE_DEVICE T* pointer(int row, int col) const { return data + at(row, col).offset; }

  // With & for &&, no branch stands between the compiler and the arithmetic that it can hoist or share.
  HEDDLE_DEVICE bool contains(int row, int col) const {
    return Known.whole || ((row < valid_rows) & (col < valid_cols) & at(row, col).present);
  }
  HEDDLE_DEVICE int run(int row, int col) const {
    return !contains(row, col) ? 0 : Along == Order::col ? valid_rows - row : valid_cols - col;
  }

  template <int Width>
  HEDDLE_DEVICE u32 bytes_from(int row, int col) const {
    return static_cast<u32>(min(run(row, col), Width)) * sizeof(T);
  }

  HEDDLE_DEVICE GatheredTile shifted(int row, int col) const {
    return {data, locate, first_row + row, first_col + col, valid_rows - row, valid_cols - col};
  }

  HEDDLE_DEVICE bool aligned_to(int bytes) const { return Known.alignment >= bytes || bytes <= sizeof(T); }
  HEDDLE_DEVICE bool ends_on(int width) const {
    return Known.whole || (Along == Order::col ? valid_rows : valid_cols) % width == 0;
  }

  template <int PartRows, int PartCols>
  HEDDLE_DEVICE auto tile(int i, int j) const {
    constexpr int step = (Along == Order::col ? PartRows : PartCols) * sizeof(T);
    constexpr Promise still{static_cast<int>(detail::gcd(Known.alignment, step)), Known.whole};
    return GatheredTile<T, PartRows, PartCols, Locate, still, Along>{
        data,
        locate,
        first_row + i * PartRows,
        first_col + j * PartCols,
        detail::clamped(valid_rows - i * PartRows, PartRows),
        detail::clamped(valid_cols - j * PartCols, PartCols)};
  }
};

/// `locate(row, col)` gives a Location, for any row and column from 0 up, also past the tensor's end. It is a promise
/// that each aligned run of `Alignment` bytes of a row lies together, at an address that is a multiple of that.
template <class T, class Locate, int Alignment = sizeof(T)>
struct GatheredTensor {
  static_assert(bits_of<T> >= 8, "heddle: recast 4-bit elements to bytes before gathering them");

  T* data;
  Locate locate;
  int extents[2];

  HEDDLE_HOST_DEVICE int rows() const { return extents[0]; }
  HEDDLE_HOST_DEVICE int cols() const { return extents[1]; }

  template <int Rows, int Cols>
  HEDDLE_DEVICE auto tile(int i, int j) const {
    return GatheredTile<T, 1, 1, Locate, Promise{Alignment}>{data, locate, 0, 0, rows(), cols()}
        .template tile<Rows, Cols>(i, j);
  }
};

/// An index that is negative, or past the last row, gives an absent row.
struct RowIndices {
  const int* indices;
  int count;
  i64 rows;
  i64 row_stride;
  i64 col_stride;

  HEDDLE_DEVICE Location operator()(int row, int col) const {
    const int index = __ldg(indices + min(row, count - 1));
    return {index * row_stride + col * col_stride, static_cast<u64>(i64{index}) < static_cast<u64>(rows)};
  }
};

/// The tensor whose row i is row `indices[i]` of a matrix, for at least one index. The kernel must not write the
/// indices. Copies use vectors if the matrix is an AlignedTensor in row order.
template <class T, Order Along, int Alignment>
HEDDLE_HOST_DEVICE auto gathered(const GlobalTensor<T, Along, 2, Alignment>& matrix, const int* indices, int count) {
  constexpr int alignment = Along == Order::row && Alignment > 0 ? Alignment : sizeof(T);
  const RowIndices locate{indices, count, matrix.rows(), Along == Order::col ? 1 : matrix.strides[0],
                          Along == Order::row ? 1 : matrix.strides[1]};
  return GatheredTensor<T, RowIndices, alignment>{matrix.data, locate, {count, static_cast<int>(matrix.cols())}};
}

namespace detail {

template <class T, class Locate, int Alignment>
inline constexpr bool is_tensor<GatheredTensor<T, Locate, Alignment>> = true;

template <class T, int Rows, int Cols, class Locate, Promise Known, Order Along>
inline constexpr bool is_read_only<GatheredTile<const T, Rows, Cols, Locate, Known, Along>> = true;

}  // namespace detail
}  // namespace heddle
