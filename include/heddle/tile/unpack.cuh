// Widens narrow numbers two at a time, where their order in a register can be chosen beforehand.
//
// `cast` takes neighbours, which it must first move apart. If instead the two lie at the bottom of each half of a
// register, a mask brings both into place at once, and a shift brings the next two there. Marlin orders weights so.
#pragma once

#include "heddle/tile/pairs.cuh"

namespace heddle {

/// The numbers of type From in the low bits of each half of `word`, as a pair of f16 or bf16. `zero` is subtracted from
/// integers, which are u4 or u8. The result is exact, except that an fp8 infinity or NaN gives a finite number.
template <class From, class To>
HEDDLE_DEVICE u32 unpack_pair(u32 word, u32 zero = 0) {
  static_assert(detail::is_16_bit_float<To> && bits_of<From> <= 8 && type_of<From> != Type::s4 &&
                    type_of<From> != Type::s8 && type_of<From> != Type::e8m0,
                "heddle: unpack_pair widens u4, u8, e2m1, e4m3 or e5m2 to f16 or bf16");
  constexpr detail::TypeTraits from = detail::type_table(type_of<From>), to = detail::type_table(type_of<To>);
  constexpr u32 both = 0x10001;
  if constexpr (!is_integer(type_of<From>)) {
    // With its fields in the places of the wider type's, a number is too small by the difference of the biases.
    constexpr u32 magnitude = ((1U << (from.bits - 1)) - 1) * both;
    constexpr int bias = (1 << (to.exponent_bits - 1)) - 1, shortfall = bias - ((1 << (from.exponent_bits - 1)) - 1);
    constexpr int shift = to.fraction_bits - from.fraction_bits;
    const u32 pair = (word << (16 - from.bits) & 0x8000 * both) | (word << shift & magnitude << shift);
    return shortfall == 0 ? pair
                          : detail::calculate_pair<'*', To>(pair, ((bias + shortfall) << to.fraction_bits) * both);
  } else if constexpr (from.bits <= to.fraction_bits) {
    // An integer goes in the fraction of the float whose last place is worth 1, which is then subtracted.
    constexpr u32 base = type_of<To> == Type::bf16 ? 0x4300 : 0x6400;
    return detail::calculate_pair<'-', To>(ptx::mask_and_flip(word, ((1 << from.bits) - 1) * both, base * both),
                                           (base + zero) * both);
  } else {
    // A byte does not fit in bf16's fraction, so the same is done in f32. Its upper half then holds the result exactly.
    constexpr u32 base = 0x4b000000;
    const auto widened = [&](u32 byte) {
      return __float_as_uint(__uint_as_float(ptx::permute_bytes(word, base, 0x7650 + byte)) -
                             __uint_as_float(base + zero));
    };
    return ptx::permute_bytes(widened(0), widened(2), 0x7632);
  }
}

}  // namespace heddle
