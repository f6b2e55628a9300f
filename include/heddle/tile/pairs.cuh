// Work on the two 16-bit floats of a register at once, with the results that one at a time would give.
#pragma once

#include "heddle/tile/number.cuh"

namespace heddle::detail {

template <class T>
inline constexpr bool is_16_bit_float = HasFormat<T> && bits_of<T> == 16;

/// Adds, subtracts or multiplies two packed pairs. Each is one fused multiply-add, since sm_80 has no other such
/// instruction for bf16.
template <char Op, class T>
HEDDLE_DEVICE u32 calculate_pair(u32 a, u32 b) {
  constexpr bool is_bf16 = type_of<T> == Type::bf16;
  constexpr u32 ones = is_bf16 ? 0x3f803f80 : 0x3c003c00;
  constexpr u32 signs = 0x80008000;
  if constexpr (Op == '*') return ptx::multiply_add_pairs<is_bf16>(a, b, signs);  // Adding -0 keeps a zero's sign.
  return ptx::multiply_add_pairs<is_bf16>(b, Op == '+' ? ones : ones | signs, a);
}

/// Whether every integer of one type fits in the fraction of the other.
template <class From, class To>
inline constexpr bool widens_in_pairs = false;
template <HasFormat From, HasFormat To>
inline constexpr bool widens_in_pairs<From, To> =
    is_integer(type_of<From>) && is_16_bit_float<To> && bits_of<From> <= fraction_bits(type_of<To>);

/// Whether one instruction converts two fp8 numbers. One at a time they go through f32, which takes several times the
/// instructions, and enough registers to make a large tile spill.
template <class From, class To>
inline constexpr bool converts_fp8_pairs = false;
template <HasFormat From, HasFormat To>
inline constexpr bool converts_fp8_pairs<From, To> =
    is_fp8(type_of<From>) && type_of<To> == Type::f16 && ptx::arch >= 89;

/// Converts elements 2 * pair and 2 * pair + 1 of packed integers to floats. Each is placed in the fraction of the
/// float whose last place is worth 1, and subtracting that float leaves its value. A signed one is first made positive
/// by a flip of its top bit. FasterTransformer and Marlin convert weights in this way.
template <class From, class To>
HEDDLE_DEVICE u32 widened_pair(const u32* words, int pair) {
  constexpr int pairs_in_word = 16 / bits_of<From>;
  constexpr u32 both = 0x10001;
  constexpr u32 top_bit = type_of<From> == Type::s4 || type_of<From> == Type::s8 ? 1 << (bits_of<From> - 1) : 0;
  constexpr u32 zeros = ((type_of<To> == Type::bf16 ? 0x4300 : 0x6400) | top_bit) * both;
  const u32 word = words[pair / pairs_in_word];
  const u32 byte = pair % pairs_in_word * (4 / pairs_in_word);
  const u32 spread = ptx::permute_bytes(word, word >> bits_of<From>, byte | (4 + byte) << 8);
  return calculate_pair<'-', To>(ptx::mask_and_flip(spread, ((1 << bits_of<From>)-1) * both, zeros), zeros);
}

}  // namespace heddle::detail
