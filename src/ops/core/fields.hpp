// A configuration as C++ source and as words, both from one list of its fields.
//
//   HEDDLE_FIELDS(OperandTile, type, order, rows, tile_k, halves)
//
// The list is unpacked by a structured binding, so this file does not compile if a field is left out. The source names
// each field, so the kernel does not compile if they are misspelt or out of order.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "heddle/atom/element.hpp"

namespace heddle::ops {

/// Source is `{.rows = 128, .type = Type::f16}`, and words are `(rows=128 type=f16)`.
enum class Spelling : std::uint8_t { source, words };

void spell(std::string& out, Spelling how, bool value);
void spell(std::string& out, Spelling how, int value);
void spell(std::string& out, Spelling how, Type value);
void spell(std::string& out, Spelling how, Order value);

/// `names` has a name for each enumerator, with commas between them.
void spell_enumerator(std::string& out, Spelling how, std::string_view type, std::string_view names, int value);
/// Writes the first of the names as the start of a field, and removes it from them.
void spell_field_name(std::string& out, Spelling how, std::string_view& names);

}  // namespace heddle::ops

#define HEDDLE_FIELDS(Config, ...)                                                                                    \
  inline void spell(std::string& out, Spelling how, const Config& config) {                                           \
    const auto& [__VA_ARGS__] = config;                                                                               \
    std::string_view names = #__VA_ARGS__;                                                                            \
    out += how == Spelling::source ? "{" : "(";                                                                       \
    [&](const auto&... fields) { ((spell_field_name(out, how, names), spell(out, how, fields)), ...); }(__VA_ARGS__); \
    out += how == Spelling::source ? "}" : ")";                                                                       \
  }

/// The enumerators must be listed in their order.
#define HEDDLE_ENUMERATORS(Enum, ...)                                         \
  inline void spell(std::string& out, Spelling how, Enum value) {             \
    spell_enumerator(out, how, #Enum, #__VA_ARGS__, static_cast<int>(value)); \
  }
