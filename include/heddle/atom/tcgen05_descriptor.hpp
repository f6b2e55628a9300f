// The instruction descriptor of tcgen05.mma, a word that gives its types and shape at run time. The assembler cannot
// check that word, so it is only ever derived from an atom.
#pragma once

#include "heddle/atom/mma.hpp"

namespace heddle::detail {

/// The scales of a block-scaled product: one of this type for each `block` elements along K.
struct Tcgen05Scales {
  Type type = Type::e8m0;
  int block = 0;  ///< 0 for a product without scales.
};

HEDDLE_HOST_DEVICE constexpr Refusal check_scales(const MmaAtom& atom, Tcgen05Scales scales) {
  if (scales.block == 0)
    return atom.a == Type::e2m1 ? Refusal{"e2m1 is multiplied only with scales: pass scaled(tile, scales)"} : Refusal{};
  if (!is_fp8(atom.a) && atom.a != Type::e2m1) return {"only fp8 and e2m1 have block scales"};
  if (scales.block == 32
          ? scales.type == Type::e8m0
          : scales.block == 16 && atom.a == Type::e2m1 && (scales.type == Type::e4m3 || scales.type == Type::e8m0))
    return {};
  return {
      "there is a scale of e8m0 for each 32 elements along K, or for e2m1 also one of e4m3 or e8m0 for each 16; "
      "these are one for each {}",
      {scales.block}};
}

/// The `.kind` of the instruction, with what follows it.
HEDDLE_HOST_DEVICE constexpr const char* tcgen05_kind(const MmaAtom& atom, Tcgen05Scales scales) {
  if (atom.a == Type::e2m1) return scales.block == 16 ? "mxf4nvf4.block_scale.block16" : "mxf4.block_scale.block32";
  if (is_fp8(atom.a)) return scales.block > 0 ? "mxf8f6f4.block_scale" : "f8f6f4";
  return is_integer(atom.a) ? "i8" : atom.a == Type::tf32 ? "tf32" : "f16";
}

/// The number of an operand's type within its kind.
HEDDLE_HOST_DEVICE constexpr u32 tcgen05_type_number(Type type) {
  if (type == Type::tf32) return 2;
  return type == Type::f16 || type == Type::e4m3 || type == Type::u8 ? 0 : 1;
}

/// A word of tensor memory has four scales of a row, and the instruction's start at `first_scale`.
HEDDLE_HOST_DEVICE constexpr u32 instruction_descriptor(const MmaAtom& atom, bool transposes_a, bool transposes_b,
                                                        Tcgen05Scales scales = {}, u32 first_scale = 0) {
  const u32 common = tcgen05_type_number(atom.a) << 7 | tcgen05_type_number(atom.b) << 10 | u32{transposes_a} << 15 |
                     u32{transposes_b} << 16 | static_cast<u32>(atom.n / 8) << 17 | static_cast<u32>(atom.m / 16) << 24;
  if (scales.block == 0) return common | (atom.c == Type::s32 ? 2U : 1U) << 4;
  return common | first_scale << 4 | u32{scales.type == Type::e8m0} << 23 | first_scale << 29;
}

}  // namespace heddle::detail
