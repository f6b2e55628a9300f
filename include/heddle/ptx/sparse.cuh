// mma.sp and the sparse wgmma. They have a header of their own, so that dense kernels need not read them.
#pragma once

#include "heddle/ptx/wgmma.cuh"

namespace heddle::ptx {

/// d += a * b, on D registers of the accumulator and four of each factor. The sparsity selector is 0.
template <class Name, int D>
HEDDLE_DEVICE void sparse_mma(u32* d, const u32* a, const u32* b, u32 metadata) {
  if constexpr (D == 2) {
    asm("%11 {%0,%1}, {%2,%3,%4,%5}, {%6,%7,%8,%9}, {%0,%1}, %10, 0;"
        : "+r"(d[0]), "+r"(d[1])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata),
          "C"(Name::chars));
  } else {
    asm("%13 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9,%10,%11}, {%0,%1,%2,%3}, %12, 0;"
        : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(metadata),
          "C"(Name::chars));
  }
}

/// As `Wgmma`, with a register of metadata.
template <int Registers>
struct SparseWgmma;

// clang-format off
#define HEDDLE_SPARSE_WGMMA(tens, units, last, name, flags, sum, b, e, a0, a1, a2, a3)                        \
  template <>                                                                                                 \
  struct SparseWgmma<(last) + 1> {                                                                            \
    template <class Name, class Flags>                                                                        \
    static HEDDLE_DEVICE void run(u32* d, u64 a_tile, u64 b_tile, u32 metadata, u32 accumulate) {             \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #sum ", 0; %" #name                                     \
                   " {" HEDDLE_BELOW(HEDDLE_MENTION, tens, units) "%" #last "},"                              \
                   " %" #a0 ", %" #b ", %" #e ", 0, p%" #flags "; }"                                          \
                   : HEDDLE_BELOW(HEDDLE_BIND, tens, units) "+r"(d[last])                                     \
                   : "C"(Name::chars), "C"(Flags::chars), "r"(accumulate), "l"(b_tile), "r"(metadata),        \
                     "l"(a_tile));                                                                            \
    }                                                                                                         \
    template <class Name, class Flags>                                                                        \
    static HEDDLE_DEVICE void run(u32* d, const u32* a, u64 b_tile, u32 metadata, u32 accumulate) {           \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #sum ", 0; %" #name                                     \
                   " {" HEDDLE_BELOW(HEDDLE_MENTION, tens, units) "%" #last "},"                              \
                   " {%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}, %" #b ", %" #e ", 0, p%" #flags "; }"             \
                   : HEDDLE_BELOW(HEDDLE_BIND, tens, units) "+r"(d[last])                                     \
                   : "C"(Name::chars), "C"(Flags::chars), "r"(accumulate), "l"(b_tile), "r"(metadata),        \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                             \
    }                                                                                                         \
  };

HEDDLE_EACH_WGMMA(HEDDLE_SPARSE_WGMMA)
// clang-format on

}  // namespace heddle::ptx
