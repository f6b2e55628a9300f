// A product as the planner sees it: checked, and without its addresses.
#pragma once

#include <cstdint>

#include "heddle/gemm.hpp"

namespace heddle::ops {

/// A is m x k, B is k x n, and C and D are m x n.
struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Type input = Type::bf16;
  Type output = Type::bf16;
  Order a_order = Order::row;
  Order b_order = Order::row;
  Order c_order = Order::row;
  Order d_order = Order::row;
  bool reads_c = false;
  bool plain_stores = false;  ///< Whether any of D is beyond TMA's reach.

  bool operator==(const GemmProblem&) const = default;
};

/// Extents leave room for a cluster's overhang within TMA's 32-bit coordinates.
inline constexpr std::int64_t max_gemm_extent = (std::int64_t{1} << 31) - 4096;

/// Throws an Error that names the argument, if one is wrong or not supported.
GemmProblem describe_gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                          const GemmOptions& options);

/// The elements from one row to the next in row order, or from one column to the next in column order.
inline std::int64_t pitch(const ConstMatrixView& matrix, Order order) {
  return order == Order::col ? matrix.col_stride : matrix.row_stride;
}

/// How many elements of each line TMA can write: none if the matrix is misaligned, or else all the whole 16 bytes.
std::int64_t tma_reach(const ConstMatrixView& matrix, Order order);

}  // namespace heddle::ops
