// Elements of any type as doubles, and back. It shares nothing with the kernels that it is used to check, and compiles
// both for the host and under NVRTC.
#pragma once

#ifndef __CUDACC_RTC__
#include <cmath>
#include <cstring>
#endif

#include "heddle/atom/element.hpp"

namespace heddle::harness {

template <class To, class From>
HEDDLE_HOST_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// For exponents of -1022 to 1023; 1024 gives infinity.
HEDDLE_HOST_DEVICE inline double power_of_two(int exponent) {
  return same_bits<double>(static_cast<u64>(exponent + 1023) << 52);
}

HEDDLE_HOST_DEVICE inline bool is_finite(double x) { return fabs(x) < power_of_two(1024); }
HEDDLE_HOST_DEVICE inline bool is_nan(double x) { return !(fabs(x) <= power_of_two(1024)); }

/// A code is the exponent and fraction fields together, without the sign.
struct FloatFormat {
  int exponent_bits = 0;
  int fraction_bits = 0;
  int unused_bits = 0;
  bool has_infinity = true;

  [[nodiscard]] HEDDLE_HOST_DEVICE int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE u64 sign() const { return u64{1} << (exponent_bits + fraction_bits); }
  [[nodiscard]] HEDDLE_HOST_DEVICE u64 nan_code() const { return sign() - 1; }
  /// Infinity, or NaN in a format without one. Every lesser code is finite.
  [[nodiscard]] HEDDLE_HOST_DEVICE u64 overflow_code() const {
    return has_infinity ? sign() - (u64{1} << fraction_bits) : nan_code();
  }
};

HEDDLE_HOST_DEVICE inline FloatFormat format_of(Type type) {
  switch (type) {
    case Type::f16: return {5, 10};
    case Type::bf16: return {8, 7};
    case Type::tf32: return {8, 10, 13};
    case Type::f32: return {8, 23};
    case Type::e4m3: return {4, 3, 0, false};
    case Type::e5m2: return {5, 2};
    default: return {11, 52};
  }
}

HEDDLE_HOST_DEVICE inline bool is_signed_integer(Type type) {
  return type == Type::s4 || type == Type::s8 || type == Type::s32;
}

/// The eight magnitudes are 0 to 2 in halves, 3, 4 and 6. There is neither infinity nor NaN.
HEDDLE_HOST_DEVICE inline double decode_e2m1(u64 stored) {
  const auto code = static_cast<double>(stored & 7);
  const double magnitude = code < 4 ? code / 2 : code < 6 ? code - 2 : 2 * (code - 4);
  return (stored & 8) != 0 ? -magnitude : magnitude;
}

HEDDLE_HOST_DEVICE inline u64 encode_e2m1(double value) {
  const double magnitude = fmin(fabs(value), 6.0);
  const double code = magnitude < 2   ? rint(2 * magnitude)
                      : magnitude < 4 ? 2 + rint(magnitude)
                                      : 4 + rint(magnitude / 2);
  return static_cast<u64>(code) | (same_bits<i64>(value) < 0 ? 8 : 0);
}

HEDDLE_HOST_DEVICE inline double decode(Type type, u64 stored) {
  if (type == Type::e2m1) return decode_e2m1(stored);
  if (type == Type::e8m0)
    return stored == 255 ? same_bits<double>(~u64{0} >> 1) : power_of_two(static_cast<int>(stored) - 127);
  if (type == Type::f64) return same_bits<double>(stored);
  if (is_integer(type)) {
    const bool negative = is_signed_integer(type) && (stored >> (bits(type) - 1)) != 0;
    return static_cast<double>(stored) - (negative ? power_of_two(bits(type)) : 0);
  }
  const FloatFormat format = format_of(type);
  stored >>= format.unused_bits;
  const u64 code = stored & format.nan_code();
  // A double's fields take the code as it is, subnormal or not; only the bias differs.
  double magnitude = same_bits<double>(code << (52 - format.fraction_bits)) * power_of_two(1023 - format.bias());
  if (code >= format.overflow_code()) magnitude = same_bits<double>(~u64{0} >> 1);
  if (code == format.overflow_code() && format.has_infinity) magnitude = power_of_two(1024);
  return (stored & format.sign()) != 0 ? -magnitude : magnitude;
}

/// Rounds to nearest, ties to even. A float that is too large overflows; an integer or an e2m1 saturates. An e8m0 keeps
/// only the exponent, and is NaN if it cannot.
HEDDLE_HOST_DEVICE inline u64 encode(Type type, double value) {
  if (type == Type::e2m1) return encode_e2m1(value);
  if (type == Type::e8m0) return detail::lesser<u64>((same_bits<u64>(value) >> 52) - (1023 - 127), 255);
  if (type == Type::f64) return same_bits<u64>(value);
  if (is_integer(type)) {
    const double least = is_signed_integer(type) ? -power_of_two(bits(type) - 1) : 0;
    const double clamped = fmin(fmax(rint(value), least), least + power_of_two(bits(type)) - 1);
    return static_cast<u64>(static_cast<i64>(clamped)) & ((u64{1} << bits(type)) - 1);
  }
  const FloatFormat format = format_of(type);
  u64 code = is_nan(value) ? format.nan_code() : format.overflow_code();
  const int own_exponent = static_cast<int>(same_bits<u64>(fabs(value)) >> 52) - 1023;
  const int exponent = detail::greater(own_exponent, 1 - format.bias());
  if (exponent <= format.bias() + 1) {
    // The leading one of the significand, and any carry out of it, add to the exponent field.
    const auto significand = static_cast<u64>(rint(fabs(value) * power_of_two(format.fraction_bits - exponent)));
    code = detail::lesser(code, (static_cast<u64>(exponent + format.bias() - 1) << format.fraction_bits) + significand);
  }
  return (code | (same_bits<i64>(value) < 0 ? format.sign() : 0)) << format.unused_bits;
}

/// These two take elements of 4 to 64 bits, in memory that is aligned for them.
HEDDLE_HOST_DEVICE inline u64 load_bits(int width, const void* data, i64 index) {
  switch (width) {
    case 4: return static_cast<const u8*>(data)[index >> 1] >> 4 * (index & 1) & 15;
    case 8: return static_cast<const u8*>(data)[index];
    case 16: return static_cast<const u16*>(data)[index];
    case 32: return static_cast<const u32*>(data)[index];
    default: return static_cast<const u64*>(data)[index];
  }
}

HEDDLE_HOST_DEVICE inline void store_bits(int width, void* data, i64 index, u64 stored) {
  switch (width) {
    case 4: {
      u8& pair = static_cast<u8*>(data)[index >> 1];
      pair = static_cast<u8>(index % 2 == 0 ? (pair & 0xf0) | stored : (pair & 0x0f) | stored << 4);
      break;
    }
    case 8: static_cast<u8*>(data)[index] = static_cast<u8>(stored); break;
    case 16: static_cast<u16*>(data)[index] = static_cast<u16>(stored); break;
    case 32: static_cast<u32*>(data)[index] = static_cast<u32>(stored); break;
    default: static_cast<u64*>(data)[index] = stored;
  }
}

/// SplitMix64's output function.
HEDDLE_HOST_DEVICE inline u64 scramble(u64 x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// Element `index` of a stream of standard normal numbers. For an integer type they are scaled by 40 and clamped,
/// and for an unsigned one centred on 128.
HEDDLE_HOST_DEVICE inline u64 random_element(Type type, u64 seed, i64 index) {
  const u64 random = scramble(scramble(seed) + static_cast<u64>(index));
  const float radius = sqrtf(-2 * logf(static_cast<float>((random >> 40) + 1) * 0x1p-24F));
  const float angle = static_cast<float>(random & 0xffffff) * 0x1p-24F * 6.2831853F;
  const double normal = static_cast<double>(radius) * static_cast<double>(cosf(angle));
  if (!is_integer(type)) return encode(type, normal);
  return encode(type, 40 * normal + (is_signed_integer(type) ? 0 : 128));
}

}  // namespace heddle::harness
