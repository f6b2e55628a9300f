// Division by a number that the host knows. A GPU takes some twenty dependent instructions over a plain one.
#pragma once

#include "heddle/layout/portable.hpp"

namespace heddle::detail {

/// Divides numbers below 2^31 with one multiplication.
struct Divisor {
  u32 value = 1;
  u32 multiplier = 1U << 31;
  u32 shift = 31;

  Divisor() = default;
  HEDDLE_HOST_DEVICE constexpr explicit Divisor(u32 divisor)
      : value(divisor), shift(31 + floor_log2(2 * i64{divisor} - 1)) {
    multiplier = static_cast<u32>(ceil_div(u64{1} << shift, divisor));
  }

  HEDDLE_HOST_DEVICE friend constexpr u32 operator/(u32 number, const Divisor& divisor) {
    return static_cast<u32>(u64{number} * divisor.multiplier >> divisor.shift);
  }
  HEDDLE_HOST_DEVICE friend constexpr u32 operator%(u32 number, const Divisor& divisor) {
    return number - number / divisor * divisor.value;
  }

  /// Divides the number in place, and returns the remainder.
  HEDDLE_HOST_DEVICE constexpr int take_from(u32& number) const {
    const u32 remainder = number % *this;
    number = number / *this;
    return static_cast<int>(remainder);
  }
};

}  // namespace heddle::detail
