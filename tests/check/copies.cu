// Races with asynchronous copies: cp.async, TMA, and the blocks of a cluster.
#include "corpus.cuh"

namespace corpus {

SCENARIO(cp_async_without_wait, .filled = 128) {
  __shared__ int tile[128];
  copy_async(&tile[thread()], c.in + thread());  // faulty: race
  if (!c.faulty) wait_copies<0>();
  __syncthreads();
  c.out[thread()] = tile[thread()];  // faulty: race
  wait_copies<0>();
}

SCENARIO(cp_async_waited_by_its_thread_only, .filled = 128) {
  __shared__ int tile[128];
  copy_async(&tile[127 - thread()], c.in + 127 - thread());  // faulty: race
  __syncthreads();
  wait_copies<0>();
  if (!c.faulty) __syncthreads();
  c.out[thread()] = tile[thread()];  // faulty: race
}

SCENARIO(cp_async_one_group_short, .filled = 256) {
  __shared__ int tile[256];
  copy_async(&tile[thread()], c.in + thread());
  copy_async(&tile[128 + thread()], c.in + 128 + thread());  // faulty: race
  wait_copies<1>();
  c.out[thread()] = tile[thread()];
  if (!c.faulty) wait_copies<0>();
  c.out[128 + thread()] = tile[128 + thread()];  // faulty: race
  wait_copies<0>();
}

SCENARIO(tma_load_without_wait, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
  if (thread() == 0) load_box(tile, c.in_map, 0, full);  // faulty: race
  if (!c.faulty || thread() < 96) wait(full, 0);
  c.out[thread()] = tile[thread()];  // faulty: race
}

SCENARIO(tma_load_awaited_on_the_wrong_stage, .filled = 128) {
  __shared__ __align__(128) int tiles[2][128];
  __shared__ Barrier full[2];
  for (Barrier& barrier : full) prepare(barrier, 1);
  if (thread() == 0) load_box(tiles[0], c.in_map, 0, full[0]);  // faulty: race
  if (thread() == 0) load_box(tiles[1], c.in_map, 128, full[1]);
  wait(full[c.faulty ? 1 : 0], 0);
  c.out[thread()] = tiles[0][thread()];  // faulty: race
  for (Barrier& barrier : full) wait(barrier, 0);
}

SCENARIO(barrier_used_before_its_initialisation_is_seen, .filled = 128) {
  __shared__ Barrier all;
  if (thread() == 0) initialise(all, 128);  // faulty: race
  if (!c.faulty) __syncthreads();
  arrive(all);  // faulty: race
  __syncthreads();
  c.out[thread()] = thread();
}

SCENARIO(tma_store_without_proxy_fence, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];  // faulty: race
  if (!c.faulty) fence_proxy();
  __syncthreads();
  if (thread() == 0) store_box(c.out_map, 0, tile);  // faulty: race
  wait_stores();
}

SCENARIO(tma_store_fenced_by_its_issuer_only, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];  // faulty: race
  if (!c.faulty || thread() == 0) fence_proxy();
  __syncthreads();
  if (thread() == 0) store_box(c.out_map, 0, tile);  // faulty: race
  wait_stores();
}

SCENARIO(tma_store_fenced_in_an_empty_loop, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];  // faulty: race
  for (int step = 0; step < c.zero + (c.faulty ? 0 : 2); ++step) fence_proxy();
  __syncthreads();
  if (thread() == 0) store_box(c.out_map, 0, tile);  // faulty: race
  wait_stores();
}

SCENARIO(tma_store_fenced_before_the_write, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  fence_proxy();
  tile[thread()] = c.in[thread()];  // faulty: race
  if (!c.faulty) fence_proxy();
  __syncthreads();
  if (thread() == 0) store_box(c.out_map, 0, tile);  // faulty: race
  wait_stores();
}

SCENARIO(tma_store_buffer_reused_without_wait, .filled = 256) {
  __shared__ __align__(128) int tile[128];
#pragma unroll 1
  for (int start = 0; start < 256 + c.zero; start += 128) {
    tile[thread()] = c.in[start + thread()];  // faulty: race
    fence_proxy();
    __syncthreads();
    if (thread() == 0) store_box(c.out_map, start, tile);  // faulty: race
    if (!c.faulty) wait_stores_read();
    __syncthreads();
  }
  wait_stores();
}

SCENARIO(tma_store_buffer_reused_without_barrier, .filled = 256) {
  __shared__ __align__(128) int tile[128];
#pragma unroll 1
  for (int start = 0; start < 256 + c.zero; start += 128) {
    tile[thread()] = c.in[start + thread()];  // faulty: race
    fence_proxy();
    __syncthreads();
    if (thread() == 0) store_box(c.out_map, start, tile);  // faulty: race
    wait_stores_read();
    if (!c.faulty) __syncthreads();
  }
  wait_stores();
}

SCENARIO(tma_store_read_back_too_early, .filled = 256) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];
  fence_proxy();
  __syncthreads();
  if (thread() == 0) store_box(c.out_map, 0, tile);  // faulty: race
  c.faulty ? wait_stores_read() : wait_stores();
  __syncthreads();
  c.out[128 + thread()] = 128 + c.out[thread()];  // faulty: race
  wait_stores();
}

SCENARIO(refill_during_reads, .filled = 256) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
#pragma unroll 1
  for (int step = 0; step < 2 + c.zero; ++step) {
    if (thread() == 0) load_box(tile, c.in_map, step * 128, full);  // faulty: race
    wait(full, step);
    __syncthreads();
    c.out[step * 128 + thread()] = tile[thread()];  // faulty: race
    fence_proxy();
    if (!c.faulty) __syncthreads();
  }
}

SCENARIO(refill_after_reads_without_proxy_fence, .filled = 256) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
#pragma unroll 1
  for (int step = 0; step < 2 + c.zero; ++step) {
    if (thread() == 0) load_box(tile, c.in_map, step * 128, full);  // faulty: warning
    wait(full, step);
    c.out[step * 128 + thread()] = tile[thread()];  // faulty: warning
    if (!c.faulty) fence_proxy();
    __syncthreads();
  }
}

SCENARIO(block_barrier_within_a_cluster, .filled = 256, .blocks = 2, .cluster = 2) {
  __shared__ int tile[128];
  tile[thread()] = 0;
  sync_cluster();
  tile[thread()] = c.in[(1 - block()) * 128 + thread()];  // faulty: race
  c.faulty ? __syncthreads() : sync_cluster();
  c.out[block() * 128 + thread()] = in_block(tile, 1 - block())[thread()];  // faulty: race
  sync_cluster();
}

SCENARIO(early_cluster_exit, .filled = 128, .blocks = 2, .cluster = 2) {
  __shared__ int tile[128];
  tile[thread()] = c.in[thread()];
  sync_cluster();
  if (block() == 0) c.out[thread()] = in_block(tile, 1)[thread()];  // faulty: race
  if (!c.faulty) sync_cluster();
}

SCENARIO(arrival_at_a_block_that_may_have_left, .filled = 2, .blocks = 2, .threads = 1, .cluster = 2) {
  __shared__ Barrier empty;
  initialise(empty, 1);
  sync_cluster();
  if (block() == 0) arrive_in_block(empty, 1);  // faulty: race
  if (block() == 1 && !c.faulty) wait(empty, 0);
  c.out[block()] = block();
}

SCENARIO(write_to_a_block_that_may_not_have_started, .filled = 128, .blocks = 2, .cluster = 2) {
  __shared__ int tile[128];
  if (!c.faulty) sync_cluster();
  if (block() == 1) in_block(tile, 0)[thread()] = c.in[thread()];  // faulty: race
  sync_cluster();
  if (block() == 0) c.out[thread()] = tile[thread()];
}

__device__ inline void multicast_box(int* to, const CUtensorMap& map, int start, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2}], [%3], 3;" ::"r"(shared(to)),
      "l"(&map), "r"(start), "r"(shared(&barrier))
      : "memory");
}

SCENARIO(multicast_into_a_stage_that_the_peer_reads, .filled = 512, .blocks = 2, .cluster = 2) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
#pragma unroll 1
  for (int step = 0; step < 2 + c.zero; ++step) {
    if (thread() == 0) expect(full, 512);
    c.faulty&& step > 0 ? __syncthreads() : sync_cluster();
    if (block() == 0 && thread() == 0) multicast_box(tile, c.in_map, step * 128, full);  // faulty: race
    wait(full, step);
    sync_cluster();
    c.out[block() * 256 + step * 128 + thread()] = block() * 256 + tile[thread()];  // faulty: race
    fence_proxy();
  }
  sync_cluster();
}

}  // namespace corpus
