// The reference for a matrix product: one element at a time, in higher precision, each with its own error bound.
// D is cut into patches, which are single elements unless the problem is large, and one element of each is recomputed.
// It compiles both for the host and under NVRTC.
#pragma once

#ifndef __CUDACC_RTC__
#include "harness/numbers.hpp"
#endif

namespace heddle::harness {

/// An output is filled with this byte first: NaN for a float type, and a number far from any likely sum for an integer.
HEDDLE_HOST_DEVICE inline u8 poison_byte(Type type) { return is_integer(type) ? 0x80 : 0xff; }

struct Operand {
  const void* data = nullptr;
  Type type = Type::f32;
  int width = 32;  ///< The type's bits, looked up once.
  i64 row_stride = 0;
  i64 col_stride = 0;

  [[nodiscard]] HEDDLE_HOST_DEVICE u64 stored(i64 row, i64 col) const {
    return load_bits(width, data, row * row_stride + col * col_stride);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE double operator()(i64 row, i64 col) const { return decode(type, stored(row, col)); }
  [[nodiscard]] HEDDLE_HOST_DEVICE bool poisoned(i64 row, i64 col) const {
    return stored(row, col) == (poison_byte(type) * 0x0101010101010101ULL) >> (64 - width);
  }
};

struct Product {
  Operand a, b, c, d;  ///< D is in row order, and C is read only if beta is not 0.
  i64 m = 0, n = 0, k = 0;
  double alpha = 1, beta = 0;
  i64 patch_rows = 1, patch_cols = 1;

  [[nodiscard]] HEDDLE_HOST_DEVICE i64 patches() const { return ceil_div(m, patch_rows) * ceil_div(n, patch_cols); }
};

struct Sample {
  i64 row = 0, col = 0;  ///< A column past the last means that the padding of D was written.
  double got = 0, exact = 0;
  double error = 0;  ///< As a share of the bound, so more than 1 is wrong.
};

struct DotProduct {
  double sum = 0;
  double peak = 0;       ///< The largest partial sum.
  double magnitude = 0;  ///< The sum of the terms' sizes.
};

HEDDLE_HOST_DEVICE inline DotProduct dot_product(const Product& p, i64 row, i64 col) {
  DotProduct dot;
  double lost = 0;
  for (i64 k = 0; k < p.k; ++k) {
    const double a = p.a(row, k);
    const double b = p.b(k, col);
    const double term = a * b;
    const double sum = dot.sum + term;
    if (p.a.type == Type::f64) {
      // Double is no higher a precision here, so both roundings are recovered exactly and summed apart.
      const double kept = sum - dot.sum;
      lost += fma(a, b, -term) + (dot.sum - (sum - kept)) + (term - kept);
    }
    dot = {sum, detail::greater(dot.peak, fabs(sum)), dot.magnitude + fabs(term)};
  }
  if (is_finite(lost)) dot.sum += lost;
  return dot;
}

/// How far a right answer may be from the exact one. Each addition may lose a unit in the last place of a partial sum,
/// since tensor cores truncate. The usual bound, K units of the whole magnitude, would pass anything when K is deep.
HEDDLE_HOST_DEVICE inline double error_bound(const Product& p, const DotProduct& dot, double addend, double exact) {
  if (is_integer(p.d.type)) return 0.5;
  const FloatFormat accumulator = format_of(p.a.type == Type::f64 ? Type::f64 : Type::f32);
  const double unit = power_of_two(-accumulator.fraction_bits);
  const auto terms = static_cast<double>(p.k + 4);
  double summing = unit * (terms * dot.peak + 4 * dot.magnitude) + terms * power_of_two(1 - accumulator.bias());
  if (!is_integer(p.a.type) && bits(p.a.type) == 8) summing += 0x1p-12 * dot.magnitude;  // fp8 sums keep 13 bits.
  const double before_rounding = fabs(p.alpha) * summing + 2 * unit * fabs(addend);
  const double half_unit = power_of_two(-format_of(p.d.type).fraction_bits - 1);
  return before_rounding + half_unit * (fabs(exact) + before_rounding) +
         decode(p.d.type, u64{1} << format_of(p.d.type).unused_bits);
}

HEDDLE_HOST_DEVICE inline Sample check_element(const Product& p, i64 row, i64 col) {
  const DotProduct dot = dot_product(p, row, col);
  const double addend = p.beta == 0 ? 0 : p.beta * p.c(row, col);
  const double exact = p.alpha * dot.sum + addend;
  const double got = p.d(row, col);
  const double bound = error_bound(p, dot, addend, exact);
  if (is_finite(got) && is_finite(exact)) return {row, col, got, exact, fabs(got - exact) / bound};

  const double farthest = exact + (got < 0 ? -bound : bound);
  const bool result_overflows = is_finite(exact) && got == decode(p.d.type, encode(p.d.type, farthest));
  const bool sum_overflows = p.a.type != Type::f64 && is_finite(exact) && dot.magnitude >= 0x1p127;
  const bool right = got == exact || (is_nan(got) && is_nan(exact)) || result_overflows || sum_overflows;
  return {row, col, got, exact, right ? 0 : power_of_two(1024)};
}

/// Recomputes an element that was never written, if the patch has one, or else a random one.
HEDDLE_HOST_DEVICE inline Sample check_patch(const Product& p, i64 patch) {
  const i64 across = ceil_div(p.n, p.patch_cols);
  const i64 top = patch / across * p.patch_rows;
  const i64 left = patch % across * p.patch_cols;
  const i64 rows = detail::lesser(p.patch_rows, p.m - top);
  const i64 cols = detail::lesser(p.patch_cols, p.n - left);
  const auto random = static_cast<i64>(scramble(static_cast<u64>(patch)) % static_cast<u64>(rows * cols));
  i64 chosen_row = top + random / cols;
  i64 chosen_col = left + random % cols;

  const i64 right = left + cols == p.n ? p.d.row_stride : left + cols;
  for (i64 row = top; row < top + rows; ++row) {
    for (i64 col = left; col < right; ++col) {
      const bool poisoned = p.d.poisoned(row, col);
      if (col >= p.n && !poisoned) return {row, col, p.d(row, col), 0, power_of_two(1024)};
      if (col < p.n && poisoned) {
        chosen_row = row;
        chosen_col = col;
      }
    }
  }
  return check_element(p, chosen_row, chosen_col);
}

}  // namespace heddle::harness
