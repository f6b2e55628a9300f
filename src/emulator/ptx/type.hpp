// PTX's types and state spaces.
#pragma once

#include <optional>
#include <string_view>

#include "emulator/support.hpp"

namespace heddle::emulator::detail {

// clang-format off
enum class Type : U8 {
  pred,
  b1, b8, b16, b32, b64, b128,
  u2, u4, u8, u16, u32, u64, u16x2,
  s2, s4, s8, s16, s32, s64, s16x2,
  e4m3, e5m2, f16, bf16, tf32, f32, f64, e4m3x2, e5m2x2, f16x2, bf16x2,
};

struct TypeInfo {
  std::string_view name;
  U32 bits;
};
constexpr std::array<TypeInfo, 32> type_table{{
    {"pred", 1},
    {"b1", 1}, {"b8", 8}, {"b16", 16}, {"b32", 32}, {"b64", 64}, {"b128", 128},
    {"u2", 2}, {"u4", 4}, {"u8", 8}, {"u16", 16}, {"u32", 32}, {"u64", 64}, {"u16x2", 32},
    {"s2", 2}, {"s4", 4}, {"s8", 8}, {"s16", 16}, {"s32", 32}, {"s64", 64}, {"s16x2", 32},
    {"e4m3", 8}, {"e5m2", 8}, {"f16", 16}, {"bf16", 16}, {"tf32", 32}, {"f32", 32}, {"f64", 64},
    {"e4m3x2", 16}, {"e5m2x2", 16}, {"f16x2", 32}, {"bf16x2", 32},
}};
// clang-format on

constexpr U32 bits_of(Type type) { return type_table[static_cast<U8>(type)].bits; }
constexpr U32 bytes_of(Type type) { return bits_of(type) / 8; }
constexpr bool is_signed(Type type) { return type >= Type::s2 && type <= Type::s16x2; }
constexpr bool is_float(Type type) { return type >= Type::e4m3; }

// The type of one half of a packed pair; any other type is its own element.
constexpr Type element_of(Type type) {
  switch (type) {
    case Type::u16x2: return Type::u16;
    case Type::s16x2: return Type::s16;
    case Type::e4m3x2: return Type::e4m3;
    case Type::e5m2x2: return Type::e5m2;
    case Type::f16x2: return Type::f16;
    case Type::bf16x2: return Type::bf16;
    default: return type;
  }
}
constexpr bool is_pair(Type type) { return element_of(type) != type; }

// A register's bits above its type are unspecified; this gives the value in 64 bits.
constexpr U64 extend(U64 value, Type type) {
  return is_signed(type) ? sign_extend(value, bits_of(type)) : value & low_bits(bits_of(type));
}

constexpr std::optional<Type> type_named(std::string_view name) {
  for (std::size_t i = 0; i < type_table.size(); ++i) {
    if (type_table[i].name == name) return static_cast<Type>(i);
  }
  return std::nullopt;
}

enum class Space : U8 { generic, global, constant, shared, cluster, local, param, reg };

}  // namespace heddle::emulator::detail
