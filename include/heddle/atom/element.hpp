// Element types: as values for planning, and as C++ types for kernels.
#pragma once

#include "heddle/layout/text.hpp"

namespace heddle {

/// The element types, by the names that PTX gives them.
///
/// The values are public, so a new type goes at the end, with its row at the end of `detail::type_table`.
enum class Type { f16, bf16, tf32, f32, f64, e4m3, e5m2, s4, u4, s8, u8, s32, u32, e2m1, e8m0 };

namespace detail {

enum class NumberKind { floating, signed_integer, unsigned_integer };

struct TypeTraits {
  const char* name = "";
  int bits = 0;  ///< In memory. It may be under 8, so sizes are counted in bits and rounded to bytes last.
  NumberKind kind = NumberKind::floating;
  int exponent_bits = 0;
  int fraction_bits = 0;
};

inline constexpr int type_count = static_cast<int>(Type::e8m0) + 1;

/// A switch, because device code cannot index an array at namespace scope, and a local one is filled anew in each call.
HEDDLE_HOST_DEVICE constexpr TypeTraits type_table(Type type) {
  switch (type) {
    case Type::f16: return {"f16", 16, NumberKind::floating, 5, 10};
    case Type::bf16: return {"bf16", 16, NumberKind::floating, 8, 7};
    case Type::tf32: return {"tf32", 32, NumberKind::floating, 8, 10};
    case Type::f32: return {"f32", 32, NumberKind::floating, 8, 23};
    case Type::f64: return {"f64", 64, NumberKind::floating, 11, 52};
    case Type::e4m3: return {"e4m3", 8, NumberKind::floating, 4, 3};
    case Type::e5m2: return {"e5m2", 8, NumberKind::floating, 5, 2};
    case Type::s4: return {"s4", 4, NumberKind::signed_integer};
    case Type::u4: return {"u4", 4, NumberKind::unsigned_integer};
    case Type::s8: return {"s8", 8, NumberKind::signed_integer};
    case Type::u8: return {"u8", 8, NumberKind::unsigned_integer};
    case Type::s32: return {"s32", 32, NumberKind::signed_integer};
    case Type::u32: return {"u32", 32, NumberKind::unsigned_integer};
    case Type::e2m1: return {"e2m1", 4, NumberKind::floating, 2, 1};
    case Type::e8m0: return {"e8m0", 8, NumberKind::floating, 8, 0};
  }
  return {};
}

}  // namespace detail

/// The name that PTX gives the type.
HEDDLE_HOST_DEVICE constexpr const char* name(Type type) { return detail::type_table(type).name; }

/// The bits that one element takes in memory.
HEDDLE_HOST_DEVICE constexpr int bits(Type type) { return detail::type_table(type).bits; }

/// Whether the type is a signed or an unsigned integer.
HEDDLE_HOST_DEVICE constexpr bool is_integer(Type type) {
  return detail::type_table(type).kind != detail::NumberKind::floating;
}

namespace detail {

HEDDLE_HOST_DEVICE constexpr bool is_fp8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }

/// The bytes that `count` packed elements take, with a last partial byte counted whole.
template <class Integer>
HEDDLE_HOST_DEVICE constexpr Integer bytes_of(Type type, Integer count) {
  const auto width = static_cast<Integer>(bits(type));
  return width % 8 == 0 ? count * (width / 8) : (count * width + 7) / 8;
}

/// How many whole elements fit in `bytes`.
template <class Integer>
HEDDLE_HOST_DEVICE constexpr Integer elements_in(Type type, Integer bytes) {
  return bytes * 8 / static_cast<Integer>(bits(type));
}

}  // namespace detail

HEDDLE_HOST_DEVICE constexpr void write(Text& out, Type type) { out << name(type); }

/// Which index of a matrix is contiguous. In `row` order (row-major) the elements of a row are adjacent, which makes A
/// and B K-major. `any` is for a global tensor whose strides are both known only at run time.
enum class Order { row, col, any };

namespace detail {

HEDDLE_HOST_DEVICE constexpr Order opposite(Order order) {
  return order == Order::row ? Order::col : order == Order::col ? Order::row : order;
}

}  // namespace detail
}  // namespace heddle
