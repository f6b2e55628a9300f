#include "ops/gemm/joined.hpp"

#include <numeric>

#include "ops/core/refusals.hpp"

namespace heddle::ops {

GemmCall joined_call(const ConstMatrixView& a, std::span<const ConstMatrixView> b, const MatrixView& d,
                     const GemmOptions& options) {
  if (b.size() < 2 || b.size() > detail::most_joined_matrices)
    refuse("a joined B has from 2 to ", i64{detail::most_joined_matrices}, " matrices");
  ConstMatrixView whole = b.front();
  for (const ConstMatrixView& matrix : b.subspan(1)) whole.cols += matrix.cols;
  GemmCall call = gemm_call(a, whole, d, options);
  call.joined = b;
  return call;
}

void describe_joined(GemmProblem& problem, const GemmCall& call) {
  const ConstMatrixView first = call.joined.front().transposed();
  const Order order = order_of(first);
  std::int64_t column = 0, boundaries = 0, pitch_alignment = 128;
  for (const ConstMatrixView& each : call.joined) {
    const ConstMatrixView matrix = each.transposed();
    if (matrix.type != first.type || matrix.cols != first.cols || matrix.batch != 1 || matrix.rows == 0)
      refuse("the matrices of a joined B must have one type and one K, and none may be empty or a batch");
    if (order == Order::any || !has_order(matrix, order) || alignment(matrix, order) < 16)
      refuse("the matrices of a joined B must have one order, and lines that are aligned to 16 bytes");
    boundaries = std::gcd(boundaries, column);
    column += matrix.rows;
    pitch_alignment = std::gcd(pitch_alignment, pitch(matrix, order) * element_bytes(matrix));
  }
  if (problem.gated() && (call.joined.size() != 2 || 2 * boundaries != column))
    refuse("with a gated epilogue, a joined B must be its two halves");
  if (!problem.gated() && boundaries % joined_alignment != 0)
    refuse("each matrix of a joined B must start on a multiple of ", i64{joined_alignment}, " columns");
  problem.b = {first.type, order, 16, false, static_cast<int>(pitch_alignment)};
  problem.joined_every = problem.gated() ? joined_alignment : boundaries;
}

detail::JoinedTmaLoaderArguments joined_arguments(const Queue& queue, const TmaBox& box, const GemmCall& call) {
  detail::JoinedTmaLoaderArguments arguments{.half_offset = static_cast<int>(call.b.cols / 2),
                                             .prefetches = queue.starts_early()};
  int row = 0;
  for (const ConstMatrixView& matrix : call.joined) {
    arguments.maps[arguments.count] = queue.encode(box, matrix.transposed(), false);
    arguments.first_rows[arguments.count++] = row;
    row += static_cast<int>(matrix.cols);
  }
  return arguments;
}

}  // namespace heddle::ops
