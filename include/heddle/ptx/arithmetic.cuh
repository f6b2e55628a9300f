// Conversions between number formats, fast functions, and moves of bytes between registers and lanes.
#pragma once

#include "heddle/layout/portable.hpp"

namespace heddle::ptx {

// Each `pack` rounds to nearest even, and puts its first argument in the low bits.

HEDDLE_DEVICE u32 pack_f16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

HEDDLE_DEVICE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Saturates. Needs sm_89.
HEDDLE_DEVICE u16 pack_e4m3(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Saturates. Needs sm_89.
HEDDLE_DEVICE u16 pack_e5m2(float low, float high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

/// Saturates two integers to bytes, and shifts `rest` up above them.
template <bool Signed>
HEDDLE_DEVICE u32 pack_bytes(int low, int high, u32 rest) {
  u32 bytes;
  if constexpr (Signed) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(high), "r"(low), "r"(rest));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(high), "r"(low), "r"(rest));
  }
  return bytes;
}

HEDDLE_DEVICE float widen_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Two e4m3, or else two e5m2, as two f16. Needs sm_89.
template <bool E4m3>
HEDDLE_DEVICE u32 widen_fp8_pair(u16 pair) {
  u32 halves;
  if constexpr (E4m3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
  } else {
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(pair));
  }
  return halves;
}

/// Needs sm_89.
HEDDLE_DEVICE float widen_e4m3(u8 bits) { return widen_f16(static_cast<u16>(widen_fp8_pair<true>(bits))); }

/// a * b + c in each half, as bf16 or else f16, with one rounding.
template <bool Bf16>
HEDDLE_DEVICE u32 multiply_add_pairs(u32 a, u32 b, u32 c) {
  u32 pair;
  if constexpr (Bf16) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

/// (x & mask) ^ flips. Given two constants, the compiler would take two instructions.
HEDDLE_DEVICE u32 mask_and_flip(u32 x, u32 mask, u32 flips) {
  u32 bits;
  asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(bits) : "r"(x), "r"(mask), "r"(flips));
  return bits;
}

HEDDLE_DEVICE float approximate_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

HEDDLE_DEVICE float approximate_reciprocal(float x) {
  float reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

HEDDLE_DEVICE float max_or_nan(float a, float b) {
  float most;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(most) : "f"(a), "f"(b));
  return most;
}

HEDDLE_DEVICE float min_or_nan(float a, float b) {
  float least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
}

/// Byte i of the result is byte `(selector >> 4 * i) & 7` of the eight in `low` and `high`.
HEDDLE_DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

HEDDLE_DEVICE u32 from_lane(u32 value, u32 lane) { return __shfl_sync(0xffffffffU, value, static_cast<int>(lane)); }

HEDDLE_DEVICE u32 shuffle_xor(u32 value, u32 lane_mask) {
  return __shfl_xor_sync(0xffffffffU, value, static_cast<int>(lane_mask));
}

}  // namespace heddle::ptx
