// Functions of one element, for `map`: the activations, and what they are built from. None has a branch in float, and
// each passes NaN on.
#pragma once

#include "heddle/tile/number.cuh"

namespace heddle {

/// 2^x in one instruction, good to 2 ulp. A result below 2^-126 becomes 0.
HEDDLE_DEVICE float fast_exp2(float x) { return ptx::approximate_exp2(x); }
/// e^x, good to 2 + 1.2 |x| ulp, most of which is the rounding of the exponent.
HEDDLE_DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504F); }

/// The greater of two numbers, or NaN if either is NaN.
HEDDLE_DEVICE float maximum(float a, float b) { return ptx::max_or_nan(a, b); }
/// The lesser of two numbers, or NaN if either is NaN.
HEDDLE_DEVICE float minimum(float a, float b) { return ptx::min_or_nan(a, b); }

template <class T>
HEDDLE_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
HEDDLE_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

// Without these, `maximum(x, 0)` would round a double x to float.
template <class Double, class T>
  requires(detail::same<Double, double> && !detail::same<T, double>)
HEDDLE_DEVICE double maximum(Double a, T b) {
  return maximum(a, static_cast<double>(detail::widened(b)));
}
template <class Double, class T>
  requires(detail::same<Double, double> && !detail::same<T, double>)
HEDDLE_DEVICE double minimum(Double a, T b) {
  return minimum(a, static_cast<double>(detail::widened(b)));
}

/// x, limited to the range from `least` to `most`.
template <class T>
HEDDLE_DEVICE T clamp(T x, T least, T most) {
  return minimum(maximum(x, least), most);
}

/// max(x, 0).
template <class T>
HEDDLE_DEVICE T relu(T x) {
  return maximum(x, T{0});
}

/// 1 / (1 + e^-x).
HEDDLE_DEVICE float sigmoid(float x) { return ptx::approximate_reciprocal(1 + fast_exp(-x)); }
HEDDLE_DEVICE double sigmoid(double x) { return 1 / (1 + ::exp(-x)); }

/// x * sigmoid(x), also called swish.
HEDDLE_DEVICE float silu(float x) { return x * sigmoid(x); }
HEDDLE_DEVICE double silu(double x) { return x * sigmoid(x); }

/// x times the normal distribution's probability of less than x.
HEDDLE_DEVICE float gelu(float x) { return 0.5F * x * erfcf(-0.707106781F * x); }
HEDDLE_DEVICE double gelu(double x) { return 0.5 * x * ::erfc(-0.7071067811865476 * x); }

/// The derivative of `gelu`.
HEDDLE_DEVICE float dgelu(float x) {
  return fmaf(0.398942280F * x, expf(-0.5F * x * x), 0.5F * erfcf(-0.707106781F * x));
}
HEDDLE_DEVICE double dgelu(double x) {
  return fma(0.3989422804014327 * x, ::exp(-0.5 * x * x), 0.5 * ::erfc(-0.7071067811865476 * x));
}

namespace detail {

/// P(Z > a) for a from 0 to 16. Its logarithm is nearly a polynomial, and this is the minimax fit.
HEDDLE_DEVICE float normal_tail(float a) {
  float log2_tail = fmaf(a, -2.59919556e-4F, 5.18588937e-3F);
  log2_tail = fmaf(a, log2_tail, -4.58900956e-2F);
  log2_tail = fmaf(a, log2_tail, -4.67570656e-1F);
  log2_tail = fmaf(a, log2_tail, -1.14743850F);
  return fast_exp2(fmaf(a, log2_tail, -1.00025695F));
}

/// The sigmoid that equals (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))) / 2, and has no cancellation for negative x.
HEDDLE_DEVICE float gelu_tanh_factor(float x) {
  return ptx::approximate_reciprocal(1 + fast_exp2(x * fmaf(x * x, -0.102943240F, -2.30220820F)));
}
HEDDLE_DEVICE double gelu_tanh_factor(double x) { return sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x)); }

}  // namespace detail

/// `gelu` for results of 16 bits or fewer, in nine instructions. The error is under 2^-12 (|gelu(x)| + 1e-6).
HEDDLE_DEVICE float fast_gelu(float x) {
  const float a = minimum(fabsf(x), 16.0F);
  return fmaf(-a, detail::normal_tail(a), relu(x));
}

/// `dgelu` for such results. The error is under 2^-11, and beside `fast_gelu` of the same x it takes six instructions.
HEDDLE_DEVICE float fast_dgelu(float x) {
  // The derivative at -a is the tail times a function that is nearly a cubic, and the derivative at a is 1 less that.
  const float a = minimum(fabsf(x), 16.0F);
  const float cubic = fmaf(a, fmaf(a, fmaf(a, -5.50431947e-2F, -6.84223136e-1F), -7.85674453e-1F), 9.99612478e-1F);
  return __fadd_rn(0.5F, copysignf(fmaf(-cubic, detail::normal_tail(a), 0.5F), x));
}

/// x/2 (1 + tanh(sqrt(2/pi) (x + 0.044715 x^3))).
HEDDLE_DEVICE float gelu_tanh(float x) { return x * detail::gelu_tanh_factor(x); }
HEDDLE_DEVICE double gelu_tanh(double x) { return x * detail::gelu_tanh_factor(x); }

/// The derivative of `gelu_tanh`.
HEDDLE_DEVICE float dgelu_tanh(float x) {
  const float s = detail::gelu_tanh_factor(x), y = x * s;
  return fmaf(fmaf(-y, s, y), fmaf(x * x, 0.214064449F, 1.59576912F), s);
}
HEDDLE_DEVICE double dgelu_tanh(double x) {
  const double s = detail::gelu_tanh_factor(x), y = x * s;
  return fma(fma(-y, s, y), fma(x * x, 0.21406444881780075, 1.5957691216057308), s);
}

}  // namespace heddle
