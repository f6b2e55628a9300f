// Blackwell's tcgen05 instructions. `Blocks` is their .cta_group, which must be the same throughout a kernel.
#pragma once

#include "heddle/ptx/spelling.cuh"

namespace heddle::ptx {

#if !defined(__CUDA_ARCH__) || (defined(__CUDA_ARCH_FAMILY_SPECIFIC__) && __CUDA_ARCH__ >= 1000 && __CUDA_ARCH__ < 1200)
inline constexpr bool has_tcgen05 = true;
#else
inline constexpr bool has_tcgen05 = false;
#endif

/// A class is instantiated once, so a whole file gets one error however many such instructions it has.
template <bool Present>
struct NeedsTcgen05 {
  static_assert(Present,
                "heddle: tcgen05 needs the target sm_100a, as with -gencode arch=compute_100a,code=sm_100a, and CUDA "
                "12.9 or later");
  static constexpr bool met = Present;
};

/// The argument makes the check depend on a template parameter, so that it fails only where an instruction is used.
template <int Delay>
inline constexpr bool on_sm_100 = NeedsTcgen05<has_tcgen05 && Delay == Delay>::met;

/// Takes columns for good, and writes their address to shared memory. A whole warp runs it.
template <int Blocks>
HEDDLE_DEVICE void tcgen05_allocate(u32 result, u32 columns) {
  if constexpr (on_sm_100<Blocks>) {
    asm volatile("tcgen05.alloc.cta_group::%2.sync.aligned.shared::cta.b32 [%0], %1;" ::"r"(result), "r"(columns),
                 "n"(Blocks)
                 : "memory");
    asm volatile("tcgen05.relinquish_alloc_permit.cta_group::%0.sync.aligned;" ::"n"(Blocks) : "memory");
  }
}

template <int Blocks>
HEDDLE_DEVICE void tcgen05_free(u32 address, u32 columns) {
  asm volatile("tcgen05.dealloc.cta_group::%2.sync.aligned.b32 %0, %1;" ::"r"(address), "r"(columns), "n"(Blocks)
               : "memory");
}

HEDDLE_DEVICE void tcgen05_fence_before_sync() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
HEDDLE_DEVICE void tcgen05_fence_after_sync() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }
HEDDLE_DEVICE void tcgen05_wait_for_loads() { asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory"); }
HEDDLE_DEVICE void tcgen05_wait_for_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

/// Arrives at the barrier, in both blocks of a pair, once this thread's multiplies and copies have ended.
template <int Blocks>
HEDDLE_DEVICE void tcgen05_commit(u32 barrier, u16 pair_mask) {
  if constexpr (Blocks == 1) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];" ::"r"(barrier)
                 : "memory");
  } else {
    asm volatile(
        "tcgen05.commit.cta_group::2.mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;" ::"r"(
            barrier),
        "h"(pair_mask)
        : "memory");
  }
}

/// Copies 32 rows of 16 bytes to each quarter of the lanes.
template <int Blocks>
HEDDLE_DEVICE void tcgen05_copy_to_quarters(u32 address, u64 descriptor) {
  asm volatile("tcgen05.cp.cta_group::%2.32x128b.warpx4 [%0], %1;" ::"r"(address), "l"(descriptor), "n"(Blocks)
               : "memory");
}

#define HEDDLE_TCGEN05_MMA(a_operand, a_constraint, scales)                                                         \
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %5, 0; %0 [%1], " a_operand ", %3, %4, " scales                      \
               "p; }" ::"C"(Name::chars),                                                                           \
               "r"(d), a_constraint(a), "l"(b), "r"(descriptor), "r"(u32{accumulate}), "r"(a_scales), "r"(b_scales) \
               : "memory")

/// `Name` spells the instruction. `a` is a descriptor of 64 bits, or an address in tensor memory.
template <class Name, bool Scaled, class A>
HEDDLE_DEVICE void tcgen05_mma(u32 d, A a, u64 b, u32 descriptor, bool accumulate, u32 a_scales, u32 b_scales) {
  if constexpr (sizeof(A) == 8 && !Scaled) HEDDLE_TCGEN05_MMA("%2", "l", "");
  if constexpr (sizeof(A) == 8 && Scaled) HEDDLE_TCGEN05_MMA("%2", "l", "[%6], [%7], ");
  if constexpr (sizeof(A) == 4 && !Scaled) HEDDLE_TCGEN05_MMA("[%2]", "r", "");
  if constexpr (sizeof(A) == 4 && Scaled) HEDDLE_TCGEN05_MMA("[%2]", "r", "[%6], [%7], ");
}

#undef HEDDLE_TCGEN05_MMA

/// `load<Name>` and `store<Name>` move this many registers by one tcgen05.ld or st, which `Name` spells.
template <int Registers>
struct TmemTransfer;

// An asm statement must list its operands one by one. `list` mentions the registers, and two more operands follow them.
// clang-format off
#define HEDDLE_1(F, i) F(words[i])
#define HEDDLE_2(F, i) HEDDLE_1(F, i), HEDDLE_1(F, (i) + 1)
#define HEDDLE_4(F, i) HEDDLE_2(F, i), HEDDLE_2(F, (i) + 2)
#define HEDDLE_8(F, i) HEDDLE_4(F, i), HEDDLE_4(F, (i) + 4)
#define HEDDLE_16(F, i) HEDDLE_8(F, i), HEDDLE_8(F, (i) + 8)
#define HEDDLE_32(F, i) HEDDLE_16(F, i), HEDDLE_16(F, (i) + 16)
#define HEDDLE_TMEM_TRANSFER(count, next, list)                                                            \
  template <>                                                                                              \
  struct TmemTransfer<count> {                                                                             \
    template <class Name>                                                                                  \
    static HEDDLE_DEVICE void load(u32* words, u32 address) {                                              \
      asm volatile("%" #next " {" list "}, [%" #count "];"                                                 \
                   : HEDDLE_##count("=r", 0) : "r"(address), "C"(Name::chars) : "memory");                 \
    }                                                                                                      \
    template <class Name>                                                                                  \
    static HEDDLE_DEVICE void store(const u32* words, u32 address) {                                       \
      asm volatile("%" #next " [%" #count "], {" list "};"                                                 \
                   :: HEDDLE_##count("r", 0), "r"(address), "C"(Name::chars) : "memory");                  \
    }                                                                                                      \
  };
#define HEDDLE_FIRST_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
HEDDLE_TMEM_TRANSFER(1, 2, "%0")
HEDDLE_TMEM_TRANSFER(2, 3, "%0,%1")
HEDDLE_TMEM_TRANSFER(4, 5, "%0,%1,%2,%3")
HEDDLE_TMEM_TRANSFER(8, 9, "%0,%1,%2,%3,%4,%5,%6,%7")
HEDDLE_TMEM_TRANSFER(16, 17, HEDDLE_FIRST_16)
HEDDLE_TMEM_TRANSFER(32, 33, HEDDLE_FIRST_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31")
// clang-format on

#undef HEDDLE_1
#undef HEDDLE_2
#undef HEDDLE_4
#undef HEDDLE_8
#undef HEDDLE_16
#undef HEDDLE_32
#undef HEDDLE_FIRST_16
#undef HEDDLE_TMEM_TRANSFER

}  // namespace heddle::ptx
