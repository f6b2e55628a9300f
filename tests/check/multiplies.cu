// Races with wgmma, which reads shared memory and writes registers while the threads go on.
#include "corpus.cuh"

namespace corpus {

// Sums of an m64n8k32 product whose A is all ones: each is the sum of a column's bytes in B.
struct Sums {
  int values[4] = {};

  // B is the first 256 bytes of the tile: column n has the words from 4n, and from 32 + 4n.
  __device__ void start(const int* tile) {
    const unsigned long long descriptor = (shared(tile) >> 4 & 0x3fff) | 8 << 16 | 16ULL << 32;
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1;"
        "wgmma.commit_group.sync.aligned;"
        : "+r"(values[0]), "+r"(values[1]), "+r"(values[2]), "+r"(values[3])
        : "r"(0x01010101), "l"(descriptor)
        : "memory");
  }

  __device__ void fence() {
    asm volatile("wgmma.fence.sync.aligned;"
                 : "+r"(values[0]), "+r"(values[1]), "+r"(values[2]), "+r"(values[3])::"memory");
  }

  template <int Pending>
  __device__ void wait() {
    asm volatile("wgmma.wait_group.sync.aligned %4;"
                 : "+r"(values[0]), "+r"(values[1]), "+r"(values[2]), "+r"(values[3])
                 : "n"(Pending)
                 : "memory");
  }
};

// What values[0] should be when the tile holds the numbers from `start`.
__device__ inline int column_sum(int start) { return 8 * start + 64 * (thread() % 4) + 140; }

SCENARIO(wgmma_without_proxy_fence, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];  // faulty: race
  if (!c.faulty) fence_proxy();
  __syncthreads();
  Sums sums;
  sums.fence();
  sums.start(tile);  // faulty: race
  sums.wait<0>();
  c.out[thread()] = thread() + sums.values[0] - column_sum(0);
}

SCENARIO(wgmma_before_its_operand_lands, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
  if (thread() == 0) load_box(tile, c.in_map, 0, full);  // faulty: race
  __syncthreads();
  if (!c.faulty) wait(full, 0);
  Sums sums;
  sums.fence();
  sums.start(tile);  // faulty: race
  sums.wait<0>();
  wait(full, 0);
  c.out[thread()] = thread() + sums.values[0] - column_sum(0);
}

SCENARIO(wgmma_result_read_without_wait, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];
  fence_proxy();
  __syncthreads();
  Sums sums;
  sums.fence();
  sums.start(tile);                                    // faulty: race
  if (c.faulty) c.scratch[thread()] = sums.values[0];  // faulty: race
  sums.wait<0>();
  c.out[thread()] = thread() + sums.values[0] - column_sum(0);
}

SCENARIO(wgmma_operand_overwritten_without_wait, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  tile[thread()] = c.in[thread()];
  fence_proxy();
  __syncthreads();
  Sums sums;
  sums.fence();
  sums.start(tile);  // faulty: race
  if (!c.faulty) sums.wait<0>();
  __syncthreads();
  tile[thread()] = 0;  // faulty: race
  sums.wait<0>();
  c.out[thread()] = thread() + sums.values[0] - column_sum(0);
}

// Two warp groups share a stage, and the first refills it knowing only that the second has begun its multiply.
SCENARIO(stage_refilled_under_the_other_groups_wgmma, .filled = 256, .threads = 256) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 1);
  Sums sums;
#pragma unroll 1
  for (int step = 0; step < 3 + c.zero; ++step) {
    if (thread() == 0) load_box(tile, c.in_map, step * 64, full);  // faulty: race
    wait(full, step % 2);
    sums.fence();
    sums.start(tile);  // faulty: race
    if (!c.faulty || thread() < 128) sums.wait<0>();
    __syncthreads();
    sums.wait<0>();
  }
  c.out[thread()] = thread() + sums.values[0] - column_sum(0) - column_sum(64) - column_sum(128);
}

// A producer warp and a ring of two stages. With one group left in flight, only the stage before is free.
SCENARIO(stage_released_one_step_early, .filled = 128, .threads = 160) {
  __shared__ __align__(128) int tiles[2][128];
  __shared__ Barrier full[2];
  __shared__ Barrier empty[2];
  for (int stage = 0; stage < 2; ++stage) {
    prepare(full[stage], 1);
    prepare(empty[stage], 4);
  }
  const int steps = 4 + c.zero;
  if (thread() >= 128) {
#pragma unroll 1
    for (int step = 0; step < steps && thread() == 128; ++step) {
      wait(empty[step % 2], 1 - step / 2 % 2);
      load_box(tiles[step % 2], c.in_map, step * 64, full[step % 2]);  // faulty: race
    }
    return;
  }
  Sums sums;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    wait(full[step % 2], step / 2 % 2);
    sums.fence();
    sums.start(tiles[step % 2]);  // faulty: race
    sums.wait<1>();
    const int finished = c.faulty ? step : step - 1;
    if (finished >= 0 && thread() % 32 == 0) arrive(empty[finished % 2]);
  }
  sums.wait<0>();
  c.out[thread()] = thread() + sums.values[0] - 4 * column_sum(96);
}

}  // namespace corpus
