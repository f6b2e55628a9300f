// wgmma, for every width and type from one macro.
#pragma once

#include "heddle/ptx/spelling.cuh"
#include "heddle/ptx/target.cuh"

namespace heddle::ptx {

HEDDLE_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HEDDLE_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
HEDDLE_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of a register across the instructions above, which do not name it.
HEDDLE_DEVICE void fence_register(u32& value) { asm volatile("" : "+r"(value)::"memory"); }

/// `run<Name, Flags>(d, a, b, accumulate)` issues one wgmma on `Registers` accumulator registers. `a` is a descriptor
/// or four registers. `Name` spells the instruction, and `Flags` its immediate operands.
template <int Registers>
struct Wgmma;

// An asm statement must list its operands one by one, so the preprocessor counts for it. It can only paste digits:
// HEDDLE_BELOW(F, 12, 5) is F(0) ... F(124).
// clang-format off
#define HEDDLE_UNITS_1(F, tens) F(tens##0)
#define HEDDLE_UNITS_3(F, tens) HEDDLE_UNITS_1(F, tens) F(tens##1) F(tens##2)
#define HEDDLE_UNITS_5(F, tens) HEDDLE_UNITS_3(F, tens) F(tens##3) F(tens##4)
#define HEDDLE_UNITS_7(F, tens) HEDDLE_UNITS_5(F, tens) F(tens##5) F(tens##6)
#define HEDDLE_UNITS_9(F, tens) HEDDLE_UNITS_7(F, tens) F(tens##7) F(tens##8)
#define HEDDLE_TEN(F, tens) HEDDLE_UNITS_9(F, tens) F(tens##9)
#define HEDDLE_TENS_(F)
#define HEDDLE_TENS_1(F) HEDDLE_TEN(F, )
#define HEDDLE_TENS_2(F) HEDDLE_TENS_1(F) HEDDLE_TEN(F, 1)
#define HEDDLE_TENS_3(F) HEDDLE_TENS_2(F) HEDDLE_TEN(F, 2)
#define HEDDLE_TENS_4(F) HEDDLE_TENS_3(F) HEDDLE_TEN(F, 3)
#define HEDDLE_TENS_5(F) HEDDLE_TENS_4(F) HEDDLE_TEN(F, 4)
#define HEDDLE_TENS_6(F) HEDDLE_TENS_5(F) HEDDLE_TEN(F, 5)
#define HEDDLE_TENS_7(F) HEDDLE_TENS_6(F) HEDDLE_TEN(F, 6)
#define HEDDLE_TENS_8(F) HEDDLE_TENS_7(F) HEDDLE_TEN(F, 7)
#define HEDDLE_TENS_9(F) HEDDLE_TENS_8(F) HEDDLE_TEN(F, 8)
#define HEDDLE_TENS_10(F) HEDDLE_TENS_9(F) HEDDLE_TEN(F, 9)
#define HEDDLE_TENS_11(F) HEDDLE_TENS_10(F) HEDDLE_TEN(F, 10)
#define HEDDLE_TENS_12(F) HEDDLE_TENS_11(F) HEDDLE_TEN(F, 11)
#define HEDDLE_BELOW(F, tens, units) HEDDLE_TENS_##tens(F) HEDDLE_UNITS_##units(F, tens)
#define HEDDLE_MENTION(i) "%" #i ","
#define HEDDLE_BIND(i) "+r"(d[i]),

// `last` numbers the last accumulator register, and the arguments after it number the operands that follow.
#define HEDDLE_WGMMA(tens, units, last, name, flags, sum, b, a0, a1, a2, a3, e)                               \
  template <>                                                                                                 \
  struct Wgmma<(last) + 1> {                                                                                  \
    template <class Name, class Flags>                                                                        \
    static HEDDLE_DEVICE void run(u32* d, u64 a_tile, u64 b_tile, u32 accumulate) {                           \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #sum ", 0; %" #name                                     \
                   " {" HEDDLE_BELOW(HEDDLE_MENTION, tens, units) "%" #last "}, %" #a0 ", %" #b ", p%" #flags "; }" \
                   : HEDDLE_BELOW(HEDDLE_BIND, tens, units) "+r"(d[last])                                     \
                   : "C"(Name::chars), "C"(Flags::chars), "r"(accumulate), "l"(b_tile), "l"(a_tile));         \
    }                                                                                                         \
    template <class Name, class Flags>                                                                        \
    static HEDDLE_DEVICE void run(u32* d, const u32* a, u64 b_tile, u32 accumulate) {                         \
      asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #sum ", 0; %" #name                                     \
                   " {" HEDDLE_BELOW(HEDDLE_MENTION, tens, units) "%" #last "},"                              \
                   " {%" #a0 ",%" #a1 ",%" #a2 ",%" #a3 "}, %" #b ", p%" #flags "; }"                         \
                   : HEDDLE_BELOW(HEDDLE_BIND, tens, units) "+r"(d[last])                                     \
                   : "C"(Name::chars), "C"(Flags::chars), "r"(accumulate), "l"(b_tile),                       \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                             \
    }                                                                                                         \
  };
// The counts of registers go up to 128 in steps of four: 20, 24, 28, then 32, 36, and so on by tens. Accumulators in
// f16 also need the other even counts, up to 64. F gets the number of the last, and those of nine further operands.
#define HEDDLE_TWO(F, t, next)                                                          \
  F(t, 3, t##3, t##4, t##5, t##6, t##7, t##8, t##9, next##0, next##1, next##2)          \
  F(t, 7, t##7, t##8, t##9, next##0, next##1, next##2, next##3, next##4, next##5, next##6)
#define HEDDLE_THREE(F, t, next)                                                        \
  F(t, 1, t##1, t##2, t##3, t##4, t##5, t##6, t##7, t##8, t##9, next##0)                \
  F(t, 5, t##5, t##6, t##7, t##8, t##9, next##0, next##1, next##2, next##3, next##4)    \
  F(t, 9, t##9, next##0, next##1, next##2, next##3, next##4, next##5, next##6, next##7, next##8)
#define HEDDLE_FIVE(F, t, next) HEDDLE_TWO(F, t, next) HEDDLE_THREE(F, t, next)
#define HEDDLE_EACH_WGMMA(F)                                                                                   \
  HEDDLE_FIVE(F, , 1) HEDDLE_FIVE(F, 1, 2) HEDDLE_FIVE(F, 2, 3) HEDDLE_FIVE(F, 3, 4) HEDDLE_FIVE(F, 4, 5)      \
  HEDDLE_FIVE(F, 5, 6) HEDDLE_FIVE(F, 6, 7) HEDDLE_THREE(F, 7, 8) HEDDLE_TWO(F, 8, 9) HEDDLE_THREE(F, 9, 10)   \
  HEDDLE_TWO(F, 10, 11) HEDDLE_THREE(F, 11, 12) HEDDLE_TWO(F, 12, 13)

HEDDLE_EACH_WGMMA(HEDDLE_WGMMA)
// clang-format on

}  // namespace heddle::ptx
