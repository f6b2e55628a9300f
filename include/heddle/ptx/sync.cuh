// Barriers, fences, clusters and the other instructions that coordinate threads.
#pragma once

#include "heddle/ptx/target.cuh"

namespace heddle::ptx {

HEDDLE_DEVICE void sync_named(u32 barrier, u32 threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// As `sync_named`, and it says whether any of the threads passed true.
HEDDLE_DEVICE bool sync_named_or(u32 barrier, u32 threads, bool vote) {
  u32 any;
  asm volatile("{ .reg .pred p, q; setp.ne.u32 q, %3, 0; bar.red.or.pred p, %1, %2, q; selp.b32 %0, 1, 0, p; }"
               : "=r"(any)
               : "r"(barrier), "r"(threads), "r"(u32{vote})
               : "memory");
  return any != 0;
}

HEDDLE_DEVICE void arrive_named(u32 barrier, u32 threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// True in one lane of the warp, the same one each time.
HEDDLE_DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

HEDDLE_DEVICE u64 nanoseconds() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

HEDDLE_DEVICE void mbarrier_init(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

HEDDLE_DEVICE void mbarrier_arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Arrives at an address from `in_block`, and releases this thread's earlier writes to the whole cluster. ptxas puts a
/// MEMBAR.ALL.GPU before it.
HEDDLE_DEVICE void mbarrier_arrive_remote(u32 barrier) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// The same arrival with the default scope, the block, which costs no fence and so publishes nothing to the other
/// block.
///
/// PTX's memory model asks for the cluster's scope whenever the barrier is another block's. A pipeline's consumers do
/// without it, as CUTLASS's do: they only say that reads which have already finished are finished, so there is nothing
/// to publish, and a fence in each k-tile would stall the mainloop. `.relaxed.cluster` gives the same machine
/// instruction, but it lets ptxas move memory accesses across the arrival, and CUDA 12.6 lacks it.
HEDDLE_DEVICE void mbarrier_arrive_remote_unfenced(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

HEDDLE_DEVICE void mbarrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

/// With `ClusterScope` it also acquires what other blocks released, which makes ptxas invalidate L1.
template <bool ClusterScope = false>
HEDDLE_DEVICE bool mbarrier_try_wait(u32 barrier, u32 parity) {
  u32 done;
  if constexpr (ClusterScope) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(barrier), "r"(parity)
        : "memory");
  } else {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  }
  return done != 0;
}

HEDDLE_DEVICE void fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
HEDDLE_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

HEDDLE_DEVICE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

HEDDLE_DEVICE u32 cluster_size() {
  u32 blocks;
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
  return blocks;
}

/// The same shared address in another block of the cluster.
HEDDLE_DEVICE u32 in_block(u32 address, u32 rank) {
  u32 mapped;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(mapped) : "r"(address), "r"(rank));
  return mapped;
}

HEDDLE_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
HEDDLE_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
HEDDLE_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

template <int Registers>
HEDDLE_DEVICE void raise_registers() {
  if constexpr (has_setmaxnreg<Registers>) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
HEDDLE_DEVICE void lower_registers() {
  if constexpr (has_setmaxnreg<Registers>) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

HEDDLE_DEVICE void griddepcontrol_wait() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
HEDDLE_DEVICE void griddepcontrol_launch_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }

}  // namespace heddle::ptx
