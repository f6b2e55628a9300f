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
  i64 batch_stride = 0;

  [[nodiscard]] HEDDLE_HOST_DEVICE double operator()(i64 matrix, i64 row, i64 col) const {
    return decode(type, load_bits(width, data, matrix * batch_stride + row * row_stride + col * col_stride));
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE bool poisoned(i64 row, i64 col) const {
    return load_bits(width, data, row * row_stride + col) ==
           (poison_byte(type) * 0x0101010101010101ULL) >> (64 - width);
  }
};

struct Product {
  Operand a, b;
  Operand c;                 ///< Read only if beta is not 0.
  Operand d;                 ///< In row order, and taken as one matrix that has the rows of the whole batch.
  Operand a_scale, b_scale;  ///< With no data, 1.
  i64 batch = 1, m = 0, n = 0, k = 0;
  double alpha = 1, beta = 0;
  bool fast_fp8 = false;
  i64 scale_block = 0;  ///< If the operands are microscaled, the terms that share their scales.
  i64 patch_rows = 1, patch_cols = 1;

  [[nodiscard]] HEDDLE_HOST_DEVICE i64 all_rows() const { return batch * m; }
  [[nodiscard]] HEDDLE_HOST_DEVICE i64 patches() const {
    return ceil_div(all_rows(), patch_rows) * ceil_div(n, patch_cols);
  }
};

struct Sample {
  i64 row = 0, col = 0;  ///< A column past the last means that the padding of D was written.
  double got = 0, exact = 0;
  double bound = 0;  ///< How far a right answer may be from the exact one. Infinite if the sum may overflow.
};

struct DotProduct {
  double sum = 0;
  double peak = 0;       ///< The largest partial sum.
  double magnitude = 0;  ///< The sum of the terms' sizes.
  double spread = 0;     ///< For each term, how far apart the partial sums of its run lie; summed.
};

HEDDLE_HOST_DEVICE inline bool is_fp8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }

/// A run is the terms that fp8 tensor cores add up before an f32 sum takes over.
HEDDLE_HOST_DEVICE inline DotProduct dot_product(const Product& p, i64 matrix, i64 row, i64 col) {
  const i64 run = p.fast_fp8 ? p.k : 128;
  DotProduct dot;
  double lost = 0;
  for (i64 first = 0; first < p.k; first += run) {
    const i64 end = detail::lesser(first + run, p.k);
    double least = dot.sum;
    double most = dot.sum;
    for (i64 k = first; k < end; ++k) {
      double a = p.a(matrix, row, k);
      double b = p.b(matrix, k, col);
      if (p.scale_block > 0) {
        a *= p.a_scale(matrix, row, k / p.scale_block);
        b *= p.b_scale(matrix, k / p.scale_block, col);
      }
      const double term = a * b;
      const double sum = dot.sum + term;
      if (p.a.type == Type::f64) {
        // Double is no higher a precision here, so both roundings are recovered exactly and summed apart.
        const double kept = sum - dot.sum;
        lost += fma(a, b, -term) + (dot.sum - (sum - kept)) + (term - kept);
      }
      dot.sum = sum;
      dot.magnitude += fabs(term);
      least = detail::lesser(least, sum);
      most = detail::greater(most, sum);
    }
    dot.peak = detail::greater(dot.peak, detail::greater(most, -least));
    dot.spread += static_cast<double>(end - first + 4) * (most - least);
  }
  if (is_finite(lost)) dot.sum += lost;
  if (is_integer(p.a.type)) dot.sum = decode(Type::s32, static_cast<u32>(static_cast<i64>(dot.sum)));  // It wraps.
  return dot;
}

/// Each addition may lose a unit in the last place of a partial sum, since tensor cores truncate. The usual bound, K
/// units of the whole magnitude, would pass anything when K is deep.
HEDDLE_HOST_DEVICE inline double summing_bound(const Product& p, const DotProduct& dot) {
  if (is_integer(p.a.type)) return 0;
  const FloatFormat accumulator = format_of(p.a.type == Type::f64 ? Type::f64 : Type::f32);
  const auto terms = static_cast<double>(p.k + 4);
  return power_of_two(-accumulator.fraction_bits) * (terms * dot.peak + 4 * dot.magnitude) +
         terms * power_of_two(1 - accumulator.bias()) + (is_fp8(p.a.type) ? 0x1p-13 * dot.spread : 0);
}

/// The nearest number to `value` within the range of a type that saturates.
HEDDLE_HOST_DEVICE inline double saturated(Type type, double value) {
  if (is_integer(type)) {
    const double beyond = power_of_two(bits(type));
    return is_nan(value) ? 0
                         : fmin(fmax(value, decode(type, encode(type, -beyond))), decode(type, encode(type, beyond)));
  }
  if (!is_fp8(type) || is_nan(value)) return value;
  const double most = decode(type, format_of(type).overflow_code() - 1);
  return fmin(fmax(value, -most), most);
}

/// The bound on an error, once the value has been stored in this type.
HEDDLE_HOST_DEVICE inline double with_rounding(Type type, double exact, double bound) {
  if (is_integer(type)) return bound + 0.5;
  const FloatFormat format = format_of(type);
  return bound + power_of_two(-format.fraction_bits - 1) * (fabs(exact) + bound) +
         decode(type, u64{1} << format.unused_bits);
}

HEDDLE_HOST_DEVICE inline Sample work_out(const Product& p, i64 row_of_all, i64 col) {
  const i64 matrix = row_of_all / p.m;
  const i64 row = row_of_all % p.m;
  const DotProduct dot = dot_product(p, matrix, row, col);
  double factor = p.k == 0 ? 0 : p.alpha;
  const bool scales_sum = p.k > 0 && p.scale_block == 0;
  if (scales_sum && p.a_scale.data != nullptr) factor *= p.a_scale(matrix, row, 0);
  if (scales_sum && p.b_scale.data != nullptr) factor *= p.b_scale(matrix, 0, col);
  const double addend = p.beta == 0 ? 0 : p.beta * p.c(matrix, row, col);
  const double exact = saturated(p.d.type, factor * dot.sum + addend);

  // The epilogue rounds alpha, beta, C, the sum, and the result of each operation.
  const FloatFormat epilogue = format_of(p.d.type == Type::f64 || p.d.type == Type::s32 ? Type::f64 : Type::f32);
  double bound = fabs(factor) * summing_bound(p, dot) +
                 4 * power_of_two(-epilogue.fraction_bits) * (fabs(factor * dot.sum) + fabs(addend));
  bound = with_rounding(p.d.type, exact, bound);
  if (!is_finite(bound)) bound = 0;  // An infinity or a NaN took part, which leaves nothing to round.
  if (p.a.type != Type::f64 && is_finite(dot.magnitude) && dot.magnitude >= 0x1p127) bound = power_of_two(1024);
  return {row_of_all, col, 0, exact, bound};
}

/// As a share of the bound, so more than 1 is wrong. Never NaN.
HEDDLE_HOST_DEVICE inline double error_of(const Sample& sample, Type type) {
  const double got = sample.got;
  const double exact = sample.exact;
  if (got == exact || (is_nan(got) && is_nan(exact)) || !is_finite(sample.bound)) return 0;
  if (is_finite(got) && is_finite(exact)) return fabs(got - exact) / sample.bound;
  const double farthest = exact + (got < 0 ? -sample.bound : sample.bound);
  const bool overflows = is_finite(exact) && !is_fp8(type) && got == decode(type, encode(type, farthest));
  return overflows ? 0 : power_of_two(1024);
}

/// Checks an element that was never written, if the patch has one, or else a random one, and returns its error. A
/// sample that is already of that element keeps its answer.
HEDDLE_HOST_DEVICE inline float check_patch(const Product& p, i64 patch, Sample& sample) {
  const i64 across = ceil_div(p.n, p.patch_cols);
  const i64 top = patch / across * p.patch_rows;
  const i64 left = patch % across * p.patch_cols;
  const i64 rows = detail::lesser(p.patch_rows, p.all_rows() - top);
  const i64 cols = detail::lesser(p.patch_cols, p.n - left);
  const auto random = static_cast<i64>(scramble(static_cast<u64>(patch)) % static_cast<u64>(rows * cols));
  i64 chosen_row = top + random / cols;
  i64 chosen_col = left + random % cols;

  const i64 right = left + cols == p.n ? p.d.row_stride : left + cols;
  for (i64 row = top; row < top + rows; ++row) {
    for (i64 col = left; col < right; ++col) {
      const bool poisoned = p.d.poisoned(row, col);
      if (col >= p.n && !poisoned) {
        sample = {row, col};
        return static_cast<float>(power_of_two(1024));
      }
      if (col < p.n && poisoned) {
        chosen_row = row;
        chosen_col = col;
      }
    }
  }
  if (sample.row != chosen_row || sample.col != chosen_col) sample = work_out(p, chosen_row, chosen_col);
  sample.got = p.d(0, chosen_row, chosen_col);
  return static_cast<float>(error_of(sample, p.d.type));
}

}  // namespace heddle::harness
