#include "ops/gemm_problem.hpp"

#include <cstdint>
#include <utility>

namespace heddle::ops {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(text("gemm: ", parts...));
}

Text size_of(const ConstMatrixView& matrix) { return text(i64{matrix.rows}, 'x', i64{matrix.cols}); }
bool is_empty(const ConstMatrixView& matrix) { return matrix.rows == 0 || matrix.cols == 0; }
std::int64_t element_bytes(const ConstMatrixView& matrix) { return bits(matrix.type) / 8; }

void check_extents(const char* name, const ConstMatrixView& matrix) {
  if (matrix.rows < 0 || matrix.cols < 0 || matrix.rows > max_gemm_extent || matrix.cols > max_gemm_extent) {
    refuse(name, " is ", size_of(matrix), ", but extents go from 0 to ", i64{max_gemm_extent});
  }
  if (static_cast<unsigned>(matrix.type) >= type_count) refuse(name, " has no valid type");
}

/// The bytes that a matrix spans.
struct Span {
  std::uintptr_t first = 0;
  std::uintptr_t end = 0;
};

Span check_memory(const char* name, const ConstMatrixView& matrix) {
  const auto first = reinterpret_cast<std::uintptr_t>(matrix.data);
  if (first == 0) refuse(name, " is ", size_of(matrix), " but its pointer is null");
  if (first % element_bytes(matrix) != 0) refuse(name, "'s pointer is not aligned to its elements");
  std::int64_t reach = 1;
  for (const auto& [extent, stride] :
       {std::pair<i64, i64>{matrix.rows, matrix.row_stride}, {matrix.cols, matrix.col_stride}}) {
    if (extent == 1) continue;
    if (stride < 0) refuse(name, " has the negative stride ", stride);
    if (stride >= (std::int64_t{1} << 56) / extent || stride >= (std::int64_t{1} << 40) / element_bytes(matrix)) {
      refuse(name, "'s stride of ", stride, " elements is too large");
    }
    reach += (extent - 1) * stride;
  }
  return {first, first + static_cast<std::uintptr_t>(reach * element_bytes(matrix))};
}

bool has_order(const ConstMatrixView& matrix, Order order) {
  return order == Order::row ? matrix.col_stride == 1 || matrix.cols == 1 : matrix.row_stride == 1 || matrix.rows == 1;
}

std::int64_t line_length(const ConstMatrixView& matrix, Order order) {
  return order == Order::row ? matrix.cols : matrix.rows;
}
bool is_one_line(const ConstMatrixView& matrix, Order order) { return line_length(matrix, opposite(order)) == 1; }

bool suits_tma(const ConstMatrixView& matrix, Order order) {
  return has_order(matrix, order) && reinterpret_cast<std::uintptr_t>(matrix.data) % 16 == 0 &&
         (is_one_line(matrix, order) || pitch(matrix, order) * element_bytes(matrix) % 16 == 0);
}

/// A single row or column may have either order, and then it gets one that suits TMA.
Order order_of(const char* name, const ConstMatrixView& matrix) {
  for (const auto fits : {suits_tma, has_order}) {
    if (fits(matrix, Order::row)) return Order::row;
    if (fits(matrix, Order::col)) return Order::col;
  }
  refuse(name, " has the strides (", i64{matrix.row_stride}, ", ", i64{matrix.col_stride}, "), but one must be 1");
}

Order aligned_order(const char* name, const ConstMatrixView& matrix) {
  const Order order = order_of(name, matrix);
  if (suits_tma(matrix, order)) return order;
  if (const auto excess = static_cast<int>(reinterpret_cast<std::uintptr_t>(matrix.data) % 16); excess != 0) {
    refuse(name, " starts ", excess, " bytes past a multiple of 16, and must start on one");
  }
  refuse(name, "'s leading dimension is ", i64{pitch(matrix, order) * element_bytes(matrix)},
         " bytes, but must be a multiple of 16");
}

/// Whether an element of one is also in the other. Windows on one buffer that lie side by side share none.
bool overlap(const ConstMatrixView& input, Span in, const ConstMatrixView& d, Span out, Order order) {
  if (in.end <= out.first || out.end <= in.first) return false;
  const auto period = static_cast<std::uintptr_t>(pitch(d, order) * element_bytes(d));
  const auto width = static_cast<std::uintptr_t>(line_length(d, order) * element_bytes(d));
  for (const Order along : {Order::row, Order::col}) {
    if (period == 0 || !has_order(input, along) ||
        static_cast<std::uintptr_t>(pitch(input, along) * element_bytes(input)) != period)
      continue;
    const auto length = static_cast<std::uintptr_t>(line_length(input, along) * element_bytes(input));
    const std::uintptr_t start = (in.first % period + period - out.first % period) % period;
    if (start >= width && start + length <= period) return false;
  }
  return true;
}

bool same_elements(const ConstMatrixView& c, const ConstMatrixView& d) {
  return c.data == d.data && (c.rows == 1 || c.row_stride == d.row_stride) &&
         (c.cols == 1 || c.col_stride == d.col_stride);
}

}  // namespace

std::int64_t tma_reach(const ConstMatrixView& matrix, Order order) {
  const std::int64_t piece = 16 / element_bytes(matrix);
  return suits_tma(matrix, order) ? line_length(matrix, order) / piece * piece : 0;
}

GemmProblem describe_gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                          const GemmOptions& options) {
  const ConstMatrixView out = d;
  check_extents("A", a);
  check_extents("B", b);
  check_extents("D", out);
  if (a.cols != b.rows) refuse("A is ", size_of(a), " and B is ", size_of(b), ", but A's columns must match B's rows");
  if (d.rows != a.rows || d.cols != b.cols)
    refuse("D is ", size_of(out), ", but A times B is ", i64{a.rows}, 'x', i64{b.cols});
  if (a.type != b.type) refuse("A is ", a.type, " and B is ", b.type, ", but they must have one type");
  if (a.type != Type::f16 && a.type != Type::bf16)
    refuse("A and B are ", a.type, ", but only f16 and bf16 are supported");
  if (d.type != a.type && d.type != Type::f32) refuse("D is ", d.type, ", but must be ", a.type, " or f32");

  GemmProblem problem{
      .m = d.rows, .n = d.cols, .k = a.cols, .input = a.type, .output = d.type, .reads_c = options.beta != 0};
  const ConstMatrixView c = options.c.value_or(out);
  if (problem.reads_c) {
    check_extents("C", c);
    if (c.rows != d.rows || c.cols != d.cols) refuse("C is ", size_of(c), ", but D is ", size_of(out));
    if (c.type != d.type) refuse("C is ", c.type, ", but D is ", d.type);
  }
  if (is_empty(out)) return problem;

  const Span written = check_memory("D", out);
  const Order d_order = problem.d_order = order_of("D", out);
  if (!is_one_line(out, d_order) && pitch(out, d_order) < line_length(out, d_order)) {
    refuse("D's stride of ", i64{pitch(out, d_order)}, " makes its ", d_order == Order::row ? "rows" : "columns",
           " overlap");
  }
  problem.plain_stores = tma_reach(out, d_order) < line_length(out, d_order);
  const auto check_input = [&](const char* name, const ConstMatrixView& input) {
    if (overlap(input, check_memory(name, input), out, written, problem.d_order)) refuse("D overlaps ", name);
  };
  if (problem.reads_c) {
    if (!same_elements(c, out)) check_input("C", c);
    problem.c_order = has_order(c, Order::row) ? Order::row : has_order(c, Order::col) ? Order::col : Order::any;
  }
  // As in BLAS, an alpha of 0 means that A and B are not read.
  if (options.alpha == 0) problem.k = 0;
  if (problem.k > 0) {
    check_input("A", a);
    check_input("B", b);
    problem.a_order = aligned_order("A", a);
    problem.b_order = aligned_order("B", b);
  }
  return problem;
}

}  // namespace heddle::ops
