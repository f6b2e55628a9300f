// Matrix products for callers: D = alpha * A * B + beta * C, planned and compiled on first use. Link heddle::heddle.
#pragma once

#include <cstdint>
#include <optional>

#include "heddle/atom/element.hpp"
#include "heddle/layout/error.hpp"

struct CUstream_st;

namespace heddle {

/// A cudaStream_t or CUstream. Null is the default stream.
using Stream = CUstream_st*;

/// A matrix in device memory that someone else owns. Strides count elements.
template <class Void>
struct BasicMatrixView {
  Void* data = nullptr;
  Type type = Type::f32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = 0;  ///< From one row to the next.
  std::int64_t col_stride = 1;  ///< From one column to the next.

  [[nodiscard]] BasicMatrixView transposed() const { return {data, type, cols, rows, col_stride, row_stride}; }

  // Implicit, like T* to const T*.
  operator BasicMatrixView<const void>() const
    requires detail::same<Void, void>
  {
    return {data, type, rows, cols, row_stride, col_stride};
  }
};

using MatrixView = BasicMatrixView<void>;
using ConstMatrixView = BasicMatrixView<const void>;

/// A view in the given order. `pitch` is the leading dimension; without it the matrix is dense.
inline MatrixView matrix_view(void* data, Type type, std::int64_t rows, std::int64_t cols, Order order = Order::row,
                              std::optional<std::int64_t> pitch = {}) {
  if (order == Order::row) return {data, type, rows, cols, pitch.value_or(cols), 1};
  return {data, type, rows, cols, 1, pitch.value_or(rows)};
}

inline ConstMatrixView matrix_view(const void* data, Type type, std::int64_t rows, std::int64_t cols,
                                   Order order = Order::row, std::optional<std::int64_t> pitch = {}) {
  return matrix_view(const_cast<void*>(data), type, rows, cols, order, pitch);
}

struct GemmOptions {
  double alpha = 1;
  double beta = 0;
  std::optional<ConstMatrixView> c = {};  ///< Read only when beta is not 0. Without it, C is the old D.
  Stream stream = nullptr;
};

/// Queues D = alpha * A * B + beta * C on the stream and returns without waiting. A is M x K, B is K x N.
/// Throws heddle::Error, with nothing written, if an argument is wrong or the problem is not supported.
void gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options = {});

}  // namespace heddle
