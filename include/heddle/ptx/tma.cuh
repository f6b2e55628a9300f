// TMA's instructions (cp.async.bulk.tensor), for tensors of 2 to 5 dimensions. Coordinate 0 is the contiguous one.
#pragma once

#include "heddle/layout/portable.hpp"

namespace heddle::ptx {

/// The L2 cache hint of a TMA copy: how soon L2 should evict the lines that it touches.
enum class Eviction { normal, first, last };

HEDDLE_DEVICE u64 cache_policy(Eviction eviction) {
  u64 policy;
  if (eviction == Eviction::first) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  }
  return policy;
}

HEDDLE_DEVICE void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

enum class ReduceOp { add, min, max };

template <ReduceOp Op>
inline constexpr char reduce_op_name[] = ".add";
template <>
inline constexpr char reduce_op_name<ReduceOp::min>[] = ".min";
template <>
inline constexpr char reduce_op_name<ReduceOp::max>[] = ".max";

// Every form gets the same operands, and its text picks those that it needs.
#define HEDDLE_TMA(words, ...)                                                                                    \
  asm volatile(words ";" ::"r"(shared), "l"(map), "r"(barrier), "h"(blocks), "l"(policy), "r"(at[0]), "r"(at[1]), \
               "r"(at[2]), "r"(at[3]), "r"(at[4])__VA_OPT__(, ) __VA_ARGS__                                       \
               : "memory")
#define HEDDLE_TMA_RANKS(before, after, ...)                                                   \
  if constexpr (Rank == 2) HEDDLE_TMA(before("2d") " [%1, {%5,%6}]" after, __VA_ARGS__);       \
  if constexpr (Rank == 3) HEDDLE_TMA(before("3d") " [%1, {%5,%6,%7}]" after, __VA_ARGS__);    \
  if constexpr (Rank == 4) HEDDLE_TMA(before("4d") " [%1, {%5,%6,%7,%8}]" after, __VA_ARGS__); \
  if constexpr (Rank == 5) HEDDLE_TMA(before("5d") " [%1, {%5,%6,%7,%8,%9}]" after, __VA_ARGS__)
#define HEDDLE_LOAD(d) "cp.async.bulk.tensor." d ".shared::cluster.global.mbarrier::complete_tx::bytes"
// sm_120 has an instruction only for a load that names the block's own shared memory, and calls a routine for the
// other.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ / 100 == 12
#define HEDDLE_LOAD_OWN(d) "cp.async.bulk.tensor." d ".shared::cta.global.mbarrier::complete_tx::bytes"
#else
#define HEDDLE_LOAD_OWN(d) HEDDLE_LOAD(d)
#endif
#define HEDDLE_LOAD_PLAIN(d) HEDDLE_LOAD_OWN(d) " [%0],"
#define HEDDLE_LOAD_HINTED(d) HEDDLE_LOAD_OWN(d) ".L2::cache_hint [%0],"
#define HEDDLE_MULTICAST_PLAIN(d) HEDDLE_LOAD(d) ".multicast::cluster [%0],"
#define HEDDLE_MULTICAST_HINTED(d) HEDDLE_LOAD(d) ".multicast::cluster.L2::cache_hint [%0],"
#define HEDDLE_LOAD_FOR_PAIR(d) HEDDLE_LOAD(d) ".cta_group::2 [%0],"
#define HEDDLE_PREFETCH(d) "cp.async.bulk.prefetch.tensor." d ".L2.global"
#define HEDDLE_STORE_PLAIN(d) "cp.async.bulk.tensor." d ".global.shared::cta.bulk_group"
#define HEDDLE_STORE_HINTED(d) HEDDLE_STORE_PLAIN(d) ".L2::cache_hint"
#define HEDDLE_REDUCE_PLAIN(d) "cp.reduce.async.bulk.tensor." d ".global.shared::cta%10.bulk_group"
#define HEDDLE_REDUCE_HINTED(d) HEDDLE_REDUCE_PLAIN(d) ".L2::cache_hint"

/// With `Multicast`, the box and its bytes arrive at the same addresses in every block of the mask.
template <int Rank, bool Multicast>
HEDDLE_DEVICE void load_box(u32 shared, const void* map, const int (&at)[5], u32 barrier, u16 blocks,
                            Eviction eviction) {
  const u64 policy = eviction == Eviction::normal ? 0 : cache_policy(eviction);
  if (Multicast && eviction == Eviction::normal) {
    HEDDLE_TMA_RANKS(HEDDLE_MULTICAST_PLAIN, ", [%2], %3");
  } else if (Multicast) {
    HEDDLE_TMA_RANKS(HEDDLE_MULTICAST_HINTED, ", [%2], %3, %4");
  } else if (eviction == Eviction::normal) {
    HEDDLE_TMA_RANKS(HEDDLE_LOAD_PLAIN, ", [%2]");
  } else {
    HEDDLE_TMA_RANKS(HEDDLE_LOAD_HINTED, ", [%2], %4");
  }
}

/// The barrier may be that of the other block of a tcgen05 pair.
template <int Rank>
HEDDLE_DEVICE void load_box_for_pair(u32 shared, const void* map, const int (&at)[5], u32 barrier) {
  const u16 blocks = 0;
  const u64 policy = 0;
  HEDDLE_TMA_RANKS(HEDDLE_LOAD_FOR_PAIR, ", [%2]");
}

template <int Rank>
HEDDLE_DEVICE void store_box(const void* map, const int (&at)[5], u32 shared, Eviction eviction) {
  const u64 policy = eviction == Eviction::normal ? 0 : cache_policy(eviction);
  const u32 barrier = 0;
  const u16 blocks = 0;
  if (eviction == Eviction::normal) {
    HEDDLE_TMA_RANKS(HEDDLE_STORE_PLAIN, ", [%0]");
  } else {
    HEDDLE_TMA_RANKS(HEDDLE_STORE_HINTED, ", [%0], %4");
  }
}

template <int Rank, ReduceOp Op>
HEDDLE_DEVICE void reduce_box(const void* map, const int (&at)[5], u32 shared, Eviction eviction) {
  const u64 policy = eviction == Eviction::normal ? 0 : cache_policy(eviction);
  const u32 barrier = 0;
  const u16 blocks = 0;
  if (eviction == Eviction::normal) {
    HEDDLE_TMA_RANKS(HEDDLE_REDUCE_PLAIN, ", [%0]", "C"(reduce_op_name<Op>));
  } else {
    HEDDLE_TMA_RANKS(HEDDLE_REDUCE_HINTED, ", [%0], %4", "C"(reduce_op_name<Op>));
  }
}

template <int Rank>
HEDDLE_DEVICE void prefetch_box(const void* map, const int (&at)[5]) {
  const u32 shared = 0, barrier = 0;
  const u16 blocks = 0;
  const u64 policy = 0;
  HEDDLE_TMA_RANKS(HEDDLE_PREFETCH, "");
}

#undef HEDDLE_PREFETCH
#undef HEDDLE_TMA
#undef HEDDLE_TMA_RANKS
#undef HEDDLE_LOAD
#undef HEDDLE_LOAD_OWN
#undef HEDDLE_LOAD_PLAIN
#undef HEDDLE_LOAD_HINTED
#undef HEDDLE_LOAD_FOR_PAIR
#undef HEDDLE_MULTICAST_PLAIN
#undef HEDDLE_MULTICAST_HINTED
#undef HEDDLE_STORE_PLAIN
#undef HEDDLE_STORE_HINTED
#undef HEDDLE_REDUCE_PLAIN
#undef HEDDLE_REDUCE_HINTED

#define HEDDLE_IM2COL(d) "cp.async.bulk.tensor." d ".shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "

template <int Axes>
HEDDLE_DEVICE void load_windows(u32 shared, const void* map, int channel, const int* corner, int image, const u16* tap,
                                u32 barrier) {
  if constexpr (Axes == 2) {
    asm volatile(HEDDLE_IM2COL("4d") "[%1, {%3,%4,%5,%6}], [%2], {%7,%8};" ::"r"(shared), "l"(map), "r"(barrier),
                 "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(image), "h"(tap[0]), "h"(tap[1])
                 : "memory");
  } else {
    static_assert(Axes == 3);
    asm volatile(HEDDLE_IM2COL("5d") "[%1, {%3,%4,%5,%6,%7}], [%2], {%8,%9,%10};" ::"r"(shared), "l"(map), "r"(barrier),
                 "r"(channel), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(image), "h"(tap[0]), "h"(tap[1]),
                 "h"(tap[2])
                 : "memory");
  }
}

#undef HEDDLE_IM2COL

template <int Axes>
HEDDLE_DEVICE void store_pixels(const void* map, int channel, const int* first, int image, u32 shared) {
  if constexpr (Axes == 2) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%1, {%2,%3,%4,%5}], [%0];" ::"r"(shared),
        "l"(map), "r"(channel), "r"(first[0]), "r"(first[1]), "r"(image)
        : "memory");
  } else {
    static_assert(Axes == 3);
    asm volatile(
        "cp.async.bulk.tensor.5d.global.shared::cta.im2col_no_offs.bulk_group [%1, {%2,%3,%4,%5,%6}], [%0];" ::"r"(
            shared),
        "l"(map), "r"(channel), "r"(first[0]), "r"(first[1]), "r"(first[2]), "r"(image)
        : "memory");
  }
}

HEDDLE_DEVICE void commit_bulk_copies() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but the latest `Pending` groups have read their sources.
template <int Pending>
HEDDLE_DEVICE void wait_bulk_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

template <int Pending>
HEDDLE_DEVICE void wait_bulk_copies() {
  asm volatile("cp.async.bulk.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace heddle::ptx
