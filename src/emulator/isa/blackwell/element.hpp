// The types that Blackwell's tensor cores multiply and scale by. Few instructions take the narrow ones, so they are
// not among PTX's general types.
#pragma once

#include "emulator/isa/numeric.hpp"

namespace heddle::emulator::detail {

enum class Element : U8 { e4m3, e5m2, e2m3, e3m2, e2m1, ue8m0, ue4m3, s8, u8, f16, bf16, tf32 };

constexpr U32 bits_of(Element element) {
  constexpr std::array<U32, 12> bits{8, 8, 6, 6, 4, 8, 8, 8, 8, 16, 16, 32};
  return bits[static_cast<U8>(element)];
}

// The element is in the low bits, and the others are ignored.
double value_of(U32 bits, Element element);
// The power of two of a finite value's exponent field, by which the tensor cores align products; 0 for a zero.
double leading_unit(double value, Element element);

// Element `index` of a run that is packed with no gaps, from the lowest bit up.
inline U32 packed_element(const U8* bytes, U32 index, U32 bits) {
  U32 word = 0;
  const U32 first = index * bits / 8, shift = index * bits % 8;
  for (U32 byte = 0; 8 * byte < shift + bits; ++byte) word |= U32{bytes[first + byte]} << 8 * byte;
  return word >> shift & static_cast<U32>(low_bits(bits));
}

}  // namespace heddle::emulator::detail
