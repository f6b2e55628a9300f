// mma.sync. `Name` spells the instruction, and there is one statement for each count of registers.
#pragma once

#include "heddle/ptx/spelling.cuh"

namespace heddle::ptx {

/// d += a * b, on D, A and B registers of 32 bits.
template <class Name, int D, int A, int B>
HEDDLE_DEVICE void mma(u32* d, const u32* a, const u32* b) {
  constexpr int form = 100 * D + 10 * A + B;
  if constexpr (form == 211) {
    asm("%4 {%0,%1}, {%2}, {%3}, {%0,%1};" : "+r"(d[0]), "+r"(d[1]) : "r"(a[0]), "r"(b[0]), "C"(Name::chars));
  } else if constexpr (form == 221) {
    asm("%5 {%0,%1}, {%2,%3}, {%4}, {%0,%1};"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "C"(Name::chars));
  } else if constexpr (form == 242) {
    asm("%8 {%0,%1}, {%2,%3,%4,%5}, {%6,%7}, {%0,%1};"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "C"(Name::chars));
  } else if constexpr (form == 421) {
    asm("%7 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "C"(Name::chars));
  } else if constexpr (form == 422) {
    asm("%8 {%0,%1,%2,%3}, {%4,%5}, {%6,%7}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]), "C"(Name::chars));
  } else if constexpr (form == 442) {
    asm("%10 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "C"(Name::chars));
  } else {
    static_assert(form == 822);
    asm("%12 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9}, {%10,%11}, {%0,%1,%2,%3,%4,%5,%6,%7};"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), "+r"(d[7])
        : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]), "C"(Name::chars));
  }
}

/// d += a * b for sm_120's kinds with block scales. The scales are the low bytes of their registers, in the first lanes
/// of each four.
template <class Name>
HEDDLE_DEVICE void microscaled_mma(u32* d, const u32* a, const u32* b, u32 a_scales, u32 b_scales) {
  asm("%12 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3}, %10, {0,0}, %11, {0,0};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(a_scales), "r"(b_scales),
        "C"(Name::chars));
}

/// d += a * b, on registers of 64 bits.
template <class Name, int D, int A, int B>
HEDDLE_DEVICE void mma(double* d, const double* a, const double* b) {
  constexpr int form = 100 * D + 10 * A + B;
  if constexpr (form == 211) {
    asm("%4 {%0,%1}, {%2}, {%3}, {%0,%1};" : "+d"(d[0]), "+d"(d[1]) : "d"(a[0]), "d"(b[0]), "C"(Name::chars));
  } else if constexpr (form == 421) {
    asm("%7 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(b[0]), "C"(Name::chars));
  } else if constexpr (form == 442) {
    asm("%10 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]), "C"(Name::chars));
  } else {
    static_assert(form == 484);
    asm("%16 {%0,%1,%2,%3}, {%4,%5,%6,%7,%8,%9,%10,%11}, {%12,%13,%14,%15}, {%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(a[4]), "d"(a[5]), "d"(a[6]), "d"(a[7]), "d"(b[0]), "d"(b[1]),
          "d"(b[2]), "d"(b[3]), "C"(Name::chars));
  }
}

}  // namespace heddle::ptx
