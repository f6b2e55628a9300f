#include "emulator/isa/numeric.hpp"

#include <algorithm>
#include <limits>

namespace heddle::emulator::detail {
namespace {

constexpr U32 tf32_padding = 13;

double power_of_two(int exponent) { return as_double(static_cast<U64>(exponent + 1023) << 52); }

bool rounds_away(Rounding rounding, bool negative, U64 kept, U64 rest, U64 half) {
  switch (rounding) {
    case Rounding::nearest_even: return rest + (kept & 1) > half;
    case Rounding::nearest_away: return rest >= half;
    case Rounding::down: return negative && rest != 0;
    case Rounding::up: return !negative && rest != 0;
    case Rounding::zero: break;
  }
  return false;
}

}  // namespace

double to_double(U64 bits, Type type) {
  if (type == Type::f64) return as_double(bits);
  if (type == Type::f32) return as_float(bits);
  if (type == Type::tf32) return as_float(bits & ~low_bits(tf32_padding));
  const Format format = format_of(type);
  const U32 width = format.exponent_bits + format.fraction_bits;
  const U64 magnitude = bits & low_bits(width), fraction = bits & low_bits(format.fraction_bits);
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  double value = static_cast<double>(static_cast<I64>(fraction | U64{field != 0} << format.fraction_bits)) *
                 power_of_two(std::max(field, 1) - format.bias() - static_cast<int>(format.fraction_bits));
  if (format.has_infinity ? field == 2 * format.bias() + 1 : magnitude == low_bits(width)) {
    value = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  return as_double(std::bit_cast<U64>(value) | (bits >> width & 1) << 63);
}

U64 from_double(double value, Type type, Rounding rounding, bool finite) {
  const U64 bits = std::bit_cast<U64>(value);
  if (type == Type::f64) return bits;
  const Format format = format_of(type);
  const U32 width = format.exponent_bits + format.fraction_bits, padding = type == Type::tf32 ? tf32_padding : 0;
  if (std::isnan(value)) return low_bits(width) << padding;
  const bool negative = std::signbit(value);
  const U64 infinity = format.has_infinity ? low_bits(format.exponent_bits) << format.fraction_bits : low_bits(width);

  const int wide_field = static_cast<int>(bits >> 52 & 0x7FF);
  const U64 significand = (bits & low_bits(52)) | U64{wide_field != 0} << 52;
  const int field = wide_field - 1023 + format.bias();
  const int dropped = std::min(52 - static_cast<int>(format.fraction_bits) + std::max(1 - field, 0), 60);
  // The leading 1 of a normal number carries into the exponent field.
  U64 magnitude = (significand >> dropped) + (static_cast<U64>(std::max(field - 1, 0)) << format.fraction_bits);
  magnitude +=
      rounds_away(rounding, negative, magnitude, significand & low_bits(dropped), U64{1} << (dropped - 1)) ? 1 : 0;
  if (magnitude >= infinity) {
    const bool overflows = std::isinf(value) || rounds_away(rounding, negative, 1, 1, 1);
    magnitude = overflows && !finite ? infinity : infinity - 1;
  }
  return (magnitude | U64{negative} << width) << padding;
}

U64 flush_subnormal(U64 bits, Type type) {
  if (type == Type::f64) return (bits >> 52 & 0x7FF) == 0 ? bits & U64{1} << 63 : bits;
  const Format format = format_of(type);
  const bool subnormal = (bits >> format.fraction_bits & low_bits(format.exponent_bits)) == 0;
  return subnormal ? bits & ~low_bits(format.fraction_bits) : bits;
}

double sum_to_odd(double a, double b) {
  const double sum = a + b, b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<U64>(sum) & 1) != 0) return sum;
  return as_double(std::bit_cast<U64>(sum) + (std::signbit(error) == std::signbit(sum) ? 1 : -1));
}

double pick_extreme(double a, double b, bool maximum, bool propagate_nan) {
  if (std::isnan(a)) return propagate_nan ? a : b;
  if (std::isnan(b)) return propagate_nan ? b : a;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == maximum ? b : a;
}

}  // namespace heddle::emulator::detail
