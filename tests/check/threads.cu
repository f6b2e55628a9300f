// Races between ordinary accesses, and idioms of synchronisation that are correct.
#include "corpus.cuh"

namespace corpus {

SCENARIO(missing_barrier, .filled = 128) {
  __shared__ int tile[128];
  tile[thread()] = 0;
  __syncthreads();
  tile[127 - thread()] = c.in[127 - thread()];  // faulty: race
  if (!c.faulty) __syncthreads();
  c.out[thread()] = tile[thread()];  // faulty: race
}

SCENARIO(overwritten_in_the_next_round, .filled = 256) {
  __shared__ int tile[128];
#pragma unroll 1
  for (int start = 0; start < 256 + c.zero; start += 128) {
    tile[127 - thread()] = c.in[start + 127 - thread()];  // faulty: race
    __syncthreads();
    c.out[start + thread()] = tile[thread()];  // faulty: race
    if (!c.faulty) __syncthreads();
  }
}

// Only the first of many readers is left out of the barrier, and later reads must not hide it.
SCENARIO(one_reader_among_many, .filled = 128) {
  __shared__ int cell;
  if (thread() == 0) cell = c.in[0];
  __syncthreads();
  c.out[thread()] = thread() + cell;  // faulty: race
  if (!c.faulty) __syncthreads();
  if (thread() >= 32) sync_named(1, 96);
  if (thread() == 127) *const_cast<volatile int*>(&cell) = 7;  // faulty: race
}

SCENARIO(two_writers, .filled = 1) {
  __shared__ int cell;
  if (thread() == 0 || (c.faulty && thread() == 77)) cell = c.in[thread()];  // faulty: race
  __syncthreads();
  if (thread() == 0) c.out[0] = cell;
}

SCENARIO(missing_warp_barrier, .filled = 32, .threads = 32) {
  __shared__ int tile[32];
  tile[thread()] = 0;
  __syncwarp();
  tile[thread() ^ 1] = c.in[thread() ^ 1];  // faulty: race
  if (!c.faulty) __syncwarp();
  c.out[thread()] = tile[thread() + c.zero];  // faulty: race
}

SCENARIO(warp_barrier_between_warps, .filled = 64, .threads = 64) {
  __shared__ int tile[64];
  tile[thread()] = 0;
  __syncthreads();
  tile[63 - thread()] = c.in[63 - thread()];  // faulty: race
  c.faulty ? __syncwarp() : __syncthreads();
  c.out[thread()] = tile[thread()];  // faulty: race
}

SCENARIO(arrival_before_the_write, .filled = 32, .threads = 64) {
  __shared__ int tile[64];
  __shared__ Barrier full;
  tile[thread()] = 0;
  prepare(full, 32);
  if (thread() >= 32) {
    if (c.faulty) arrive(full);
    tile[thread() - 32] = c.in[thread() - 32];  // faulty: race
    if (!c.faulty) arrive(full);
  } else {
    wait(full, 0);
    c.out[thread()] = tile[thread()];  // faulty: race
  }
}

SCENARIO(blocks_overlap, .filled = 256, .blocks = 2) {
  c.out[block() * (c.faulty ? 127 : 128) + thread()] = block() * 128 + thread();  // faulty: race
}

// Far more blocks than fit at once: the two that collide never run together.
SCENARIO(distant_blocks_overlap, .filled = 4096, .blocks = 4096, .threads = 256) {
  if (thread() == 0) c.out[c.faulty ? block() % 4095 : block()] = block();  // faulty: race
}

SCENARIO(plain_sum_among_atomics, .filled = 1) {
  __shared__ int sum;
  if (thread() == 0) sum = 0;
  __syncthreads();
  if (c.faulty && thread() == 99) {
    sum += 1;  // faulty: race
  } else {
    atomicAdd(&sum, 1);  // faulty: race
  }
  __syncthreads();
  if (thread() == 0) c.out[0] = sum - 128;
}

SCENARIO(atomics_of_too_narrow_a_scope, .filled = 2, .blocks = 2, .threads = 1) {
  const int ticket = c.faulty ? atomicAdd_block(c.scratch, 1) : atomicAdd(c.scratch, 1);  // faulty: race
  c.out[ticket] = ticket;
}

// The reader is the earlier block, so the writer has to be given its turn.
SCENARIO(flag_without_release, .filled = 1, .blocks = 2, .threads = 1) {
  int* const flag = c.scratch;
  if (block() == 1) {
    c.scratch[64] = 5;  // faulty: race
    if (c.faulty) asm volatile("st.relaxed.gpu.u32 [%0], 1;" ::"l"(flag) : "memory");
    if (!c.faulty) asm volatile("st.release.gpu.u32 [%0], 1;" ::"l"(flag) : "memory");
  } else {
    for (int seen = 0; seen == 0;) asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(flag) : "memory");
    c.out[0] = c.scratch[64] - 5;  // faulty: race
  }
}

SCENARIO(volatile_flag_without_fences, .filled = 32, .blocks = 2, .threads = 32) {
  volatile int* const flag = c.scratch;
  if (block() == 1) {
    c.scratch[64 + thread()] = thread();  // faulty: race
    __syncthreads();
    if (!c.faulty) __threadfence();
    if (thread() == 0) *flag = 1;
  } else {
    while (thread() == 0 && *flag == 0) __nanosleep(20);
    if (!c.faulty) __threadfence();
    __syncthreads();
    c.out[thread()] = c.scratch[64 + thread()];  // faulty: race
  }
}

SCENARIO(last_block_sums, .filled = 8, .blocks = 8, .threads = 32) {
  __shared__ bool last;
  if (thread() == 0) {
    c.scratch[64 + block()] = block();  // faulty: race
    if (!c.faulty) __threadfence();
    last = atomicAdd(c.scratch, 1) == 7;
    __threadfence();
  }
  __syncthreads();
  if (last && thread() < 8) c.out[thread()] = c.scratch[64 + thread()];  // faulty: race
}

SCENARIO(lock_without_fences, .filled = 12, .blocks = 3, .threads = 64) {
  if (thread() % 16 != 0) return;
  while (atomicCAS(c.scratch, 0, 1) != 0) __nanosleep(20);
  if (!c.faulty) __threadfence();
  const int ticket = c.scratch[64]++;  // faulty: race
  if (!c.faulty) __threadfence();
  atomicExch(c.scratch, 0);
  c.out[ticket] = ticket;
}

SCENARIO(neighbouring_bytes, .filled = 128) {
  __shared__ unsigned char bytes[128];
  const int place = thread() % 4 * 32 + thread() / 4;  // four warps share each word
  const int mine = thread() % 32 * 4 + thread() / 32;
  bytes[mine] = static_cast<unsigned char>(thread());
  reinterpret_cast<char*>(c.scratch)[mine] = 1;
  __syncthreads();
  c.out[place] = bytes[thread()];
}

SCENARIO(warp_synchronous_sum, .filled = 1, .threads = 32) {
  __shared__ int partial[32];
  partial[thread()] = c.in[thread()];
  for (int half = 16; half > 0; half /= 2) {
    __syncwarp(half == 16 ? ~0U : (1U << 2 * half) - 1);
    if (thread() >= half) return;
    partial[thread()] += partial[thread() + half];
  }
  c.out[0] = partial[0] - 31 * 16;
}

// The idiom from before __syncwarp: volatile accesses are strong, so by PTX's model they do not race.
SCENARIO(volatile_warp_sum, .filled = 1, .threads = 64) {
  __shared__ int storage[64];
  volatile int* const partial = storage;
  storage[thread()] = c.in[thread()];
  __syncthreads();
  if (thread() >= 32) return;
  for (int half = 32; half > 0; half /= 2) partial[thread()] = partial[thread()] + partial[thread() + half];
  if (thread() == 0) c.out[0] = partial[0] - 63 * 32;
}

// Order is transitive: each warp hears only from the one before it.
SCENARIO(chain_of_named_barriers, .filled = 32) {
  __shared__ int tile[32];
  const int warp = thread() / 32;
  if (warp == 0) tile[31 - thread()] = c.in[31 - thread()];
  if (warp > 0) sync_named(warp, 64);
  if (warp < 3) asm volatile("bar.arrive %0, 64;" ::"r"(warp + 1) : "memory");
  if (warp == 3) c.out[thread() - 96] = tile[thread() - 96];
}

SCENARIO(barrier_across_the_grid, .filled = 1024, .blocks = 8) {
  const int index = block() * 128 + thread();
  c.scratch[64 + 1023 - index] = 1023 - index;
  __syncthreads();
  if (thread() == 0) {
    asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(c.scratch) : "memory");
    for (int seen = 0; seen < 8;) asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(seen) : "l"(c.scratch) : "memory");
  }
  __syncthreads();
  c.out[index] = c.scratch[64 + index];
}

}  // namespace corpus
