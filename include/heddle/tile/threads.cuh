// Groups of threads. Whatever is laid out for N threads belongs to each aligned run of N threads in the block, so a
// kernel can give every warp or warpgroup a tile of its own without passing thread numbers around.
#pragma once

#include "heddle/ptx/arithmetic.cuh"
#include "heddle/ptx/sync.cuh"
#include "heddle/tile/precondition.cuh"

namespace heddle {

/// What is being compiled for: 80 for sm_80, and so on. In nvcc's host pass it is 90.
inline constexpr int target_arch = ptx::arch;

/// This thread's linear index in its block.
HEDDLE_DEVICE u32 thread_in_block() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

/// This thread's index in its group. A group takes whole warps, so if `Threads` is no multiple of 32, the spare lanes
/// get indices from `Threads` up.
template <int Threads>
HEDDLE_DEVICE u32 thread_in_group() {
  return thread_in_block() % u32{round_up(Threads, 32)};
}

namespace detail {

HEDDLE_DEVICE u32 threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }

/// A group that lacks some of its threads would leave their share of a copy or a product undone.
template <int Threads>
HEDDLE_DEVICE void require_whole_group() {
  HEDDLE_REQUIRE(
      thread_in_block() - thread_in_group<Threads>() + Threads <= threads_in_block(),
      "the block has every thread of this group: launch a multiple of the threads that the tile is laid out for");
}

template <int Threads>
HEDDLE_DEVICE u32 barrier_of_group() {
  constexpr u32 whole = round_up(Threads, 32);
  HEDDLE_REQUIRE(thread_in_block() / whole < (whole == 128 ? 8 : 15), "a block has at most 16 named barriers");
  require_whole_group<Threads>();
  return (whole == 128 ? 8 : 1) + thread_in_block() / whole;
}

}  // namespace detail

/// Which group of the block this thread is in. Every lane of the warp must call it: the shuffle is what tells the
/// compiler that the result, and all that follows from it, can live in a uniform register.
template <int Threads>
HEDDLE_DEVICE int group_index() {
  return static_cast<int>(ptx::from_lane(thread_in_block() / u32{round_up(Threads, 32)}, 0));
}

/// A barrier for the group. Warpgroups use the named barriers 8 to 15. Other sizes count from 1, so a block can have
/// up to seven such groups, of one size at a time. The number is found at run time, so ptxas reserves all 16, and an
/// SM of sm_90 then holds at most four blocks. Where the group is the block, `__syncthreads()` takes only one.
template <int Threads>
HEDDLE_DEVICE void sync() {
  constexpr u32 whole = round_up(Threads, 32);
  if constexpr (whole == 32) {
    __syncwarp();
  } else {
    ptx::sync_named(detail::barrier_of_group<Threads>(), whole);
  }
}

/// As `sync`, and it tells all of the group whether any of its threads passed true. The warp's own vote comes last,
/// because that is what tells the compiler that a branch on the result does not diverge.
template <int Threads>
HEDDLE_DEVICE bool sync_any(bool vote) {
  constexpr u32 whole = round_up(Threads, 32);
  if constexpr (whole == 32) {
    __syncwarp();
  } else {
    vote = ptx::sync_named_or(detail::barrier_of_group<Threads>(), whole, vote);
  }
  return __any_sync(~0U, vote);
}

namespace detail {

template <int Threads, bool IsBlock>
HEDDLE_DEVICE void sync_group_or_block() {
  if constexpr (IsBlock) {
    HEDDLE_REQUIRE(round_up(threads_in_block(), 32) == round_up(Threads, 32),
                   "a BlockScratch serves a group that is the whole block; give each group a Scratch");
    __syncthreads();
  } else {
    sync<Threads>();
  }
}

}  // namespace detail

/// True in one thread of the group, always the same. Every lane of a warp must call it.
template <int Threads>
HEDDLE_DEVICE bool is_leader() {
  if constexpr (ptx::arch >= 90) {
    return ptx::from_lane(thread_in_group<Threads>(), 0) == 0 && ptx::elect_one();
  } else {
    return thread_in_group<Threads>() == 0;
  }
}

/// Gives up registers (`setmaxnreg.dec`), so that another warpgroup can take them. The kernel needs
/// `__launch_bounds__(threads, 1)`.
template <int Registers>
HEDDLE_DEVICE void lower_registers_to() {
  ptx::lower_registers<Registers>();
}
/// Takes more registers (`setmaxnreg.inc`), waiting until other warpgroups have given them up.
template <int Registers>
HEDDLE_DEVICE void raise_registers_to() {
  ptx::raise_registers<Registers>();
}

}  // namespace heddle
