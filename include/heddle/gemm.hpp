// Matrix products for callers: D = alpha * A * B + beta * C, planned and compiled on first use. Link heddle::heddle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "heddle/atom/element.hpp"
#include "heddle/layout/error.hpp"

struct CUstream_st;

namespace heddle {

/// A cudaStream_t or CUstream. Null is the default stream.
using Stream = CUstream_st*;

/// A matrix in device memory that someone else owns, or a batch of them. Strides count elements, and may be anything.
template <class Void>
struct BasicMatrixView {
  Void* data = nullptr;
  Type type = Type::f32;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = 0;    ///< From one row to the next.
  std::int64_t col_stride = 1;    ///< From one column to the next.
  std::int64_t batch = 1;         ///< How many matrices. An input that has one is used for every matrix of the output.
  std::int64_t batch_stride = 0;  ///< From one matrix to the next.

  [[nodiscard]] BasicMatrixView transposed() const {
    return {data, type, cols, rows, col_stride, row_stride, batch, batch_stride};
  }

  /// `count` matrices like this one, `stride` elements apart.
  [[nodiscard]] BasicMatrixView batched(std::int64_t count, std::int64_t stride) const {
    return {data, type, rows, cols, row_stride, col_stride, count, stride};
  }

  // Implicit, like T* to const T*.
  operator BasicMatrixView<const void>() const
    requires detail::same<Void, void>
  {
    return {data, type, rows, cols, row_stride, col_stride, batch, batch_stride};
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

/// Who shares the work along K for one tile of the output.
enum class ShareK : std::uint8_t {
  automatic,
  none,
  sliced,  ///< The warps or warpgroups of a block.
  split,   ///< Several blocks, the same number for every tile.
  stream,  ///< Whole waves of tiles are not shared, and all blocks take equal runs of what is left.
};

/// What is promised about the order in which terms are added, and so about the last bits of a result.
enum class SumOrder : std::uint8_t {
  repeatable,       ///< The same call on the same kind of GPU gives the same bits.
  batch_invariant,  ///< Nor do the bits of a row depend on M, on the batch's size, or on where the row stands.
  atomic,           ///< Nothing: blocks that share K add their sums atomically, which takes less workspace.
};

enum class KernelFamily : std::uint8_t { automatic, ampere, hopper };

/// Device memory for one call at a time. What it holds beforehand does not matter.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct GemmOptions {
  double alpha = 1;
  double beta = 0;
  std::optional<ConstMatrixView> c = {};        ///< Read only when beta is not 0. Without it, C is the old D.
  std::optional<ConstMatrixView> a_scale = {};  ///< f32: 1 x 1 for all of A, or M x 1 for each row.
  std::optional<ConstMatrixView> b_scale = {};  ///< f32: 1 x 1 for all of B, or 1 x N for each column.
  bool fast_fp8 = false;                        ///< Leaves all of K to the tensor cores, whose fp8 sums keep 14 bits.
  ShareK reduce = ShareK::automatic;
  SumOrder order = SumOrder::repeatable;
  KernelFamily kernel = KernelFamily::automatic;
  std::optional<Workspace> workspace = {};  ///< Without it, any that is needed is allocated and freed on the stream.
  Stream stream = nullptr;
};

/// Queues D = alpha * a_scale * b_scale * A * B + beta * C on the stream and returns without waiting. A is M x K and B
/// is K x N. Throws heddle::Error, with nothing written, if an argument is wrong.
void gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options = {});

/// The workspace that this call needs on the current GPU, often 0. Of the pointers, only the alignment matters.
std::size_t gemm_workspace_bytes(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                                 const GemmOptions& options = {});

}  // namespace heddle
