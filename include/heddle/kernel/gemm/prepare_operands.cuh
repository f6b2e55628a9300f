// The small kernels that ready the operands of a quantised product, where its loaders cannot take them as they are.
#pragma once

#include "heddle/kernel/gemm/prepare_operands.hpp"
#include "heddle/kernel/typed_matrix.cuh"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

/// cp.async copies no less than 4 bytes, so block scales of a narrower type are first widened. A thread takes each.
struct WidenScalesKernel {
  const WidenedScales& a;
  const WidenedScales& b;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    const i64 thread = i64{blockIdx.x} * preparing_threads + threadIdx.x;
    const WidenedScales& scales = thread < a.count ? a : b;
    const i64 index = thread < a.count ? thread : thread - a.count;
    wait_for_earlier_kernels();
    if (index >= scales.count) return;
    const i64 rows = scales.from.matrix.rows, cols = scales.from.matrix.cols;
    scales.to[index] = number_at(scales.from, static_cast<int>(index / rows / cols), index % rows, index / rows % cols);
  }
};

/// Puts A's columns in the order in which a weight stores K. A block takes one row, whose group it first finds.
struct PermuteColumnsKernel {
  const PermuteColumnsArguments& arguments;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    const auto row = static_cast<int>(blockIdx.x % arguments.to.rows),
               batch = static_cast<int>(blockIdx.x / arguments.to.rows);
    wait_for_earlier_kernels();
    const int weight = arguments.groups > 0 ? group_of(row) : batch;
    const int source = arguments.picked_rows == nullptr ? row : arguments.picked_rows[row];
    const bool has_source = source >= 0 && source < arguments.from.rows;
#pragma unroll 4
    for (int col = threadIdx.x; col < arguments.to.cols; col += preparing_threads) {
      const int from = element_at<const int>(arguments.order, weight, 0, col);
      element_at<u16>(arguments.to, batch, row, col) =
          has_source ? element_at<const u16>(arguments.from, batch, source, from) : 0;
    }
  }

 private:
  /// The first group that ends after the row. That is right for offsets that decrease too. A row in none gets the last.
  HEDDLE_DEVICE int group_of(int row) const {
    __shared__ int first;
    if (threadIdx.x == 0) first = arguments.groups - 1;
    __syncthreads();
    for (int group = threadIdx.x; group < arguments.groups; group += preparing_threads) {
      if (arguments.offsets(group) <= row) continue;
      atomicMin(&first, group);
      break;
    }
    __syncthreads();
    return first;
  }
};

}  // namespace heddle::detail
