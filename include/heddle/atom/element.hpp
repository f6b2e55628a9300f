// Element types: as values for planning, and as C++ types for kernels.
#pragma once

#include "heddle/layout/text.hpp"

namespace heddle {

enum class Type { f16, bf16, tf32, f32, f64, e4m3, e5m2, s4, u4, s8, u8, s32, u32 };

namespace detail {

inline constexpr int type_count = static_cast<int>(Type::u32) + 1;

}  // namespace detail

/// The name that PTX gives the type.
HEDDLE_HOST_DEVICE constexpr const char* name(Type type) {
  const char* const names[detail::type_count] = {"f16", "bf16", "tf32", "f32", "f64", "e4m3", "e5m2",
                                                 "s4",  "u4",   "s8",   "u8",  "s32", "u32"};
  return names[static_cast<int>(type)];
}

/// The bits that one element takes in memory.
HEDDLE_HOST_DEVICE constexpr int bits(Type type) {
  const int widths[detail::type_count] = {16, 16, 32, 32, 64, 8, 8, 4, 4, 8, 8, 32, 32};
  return widths[static_cast<int>(type)];
}

HEDDLE_HOST_DEVICE constexpr bool is_integer(Type type) { return type >= Type::s4; }

HEDDLE_HOST_DEVICE constexpr void write(Text& out, Type type) { out << name(type); }

/// Which index of a matrix runs along memory: in `row` order the elements of a row are adjacent. `any` is for a
/// global tensor whose strides are both known only at run time.
enum class Order { row, col, any };

namespace detail {

HEDDLE_HOST_DEVICE constexpr Order opposite(Order order) {
  return order == Order::row ? Order::col : order == Order::col ? Order::row : order;
}

}  // namespace detail
}  // namespace heddle
