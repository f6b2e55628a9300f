// Faults other than races: bad addresses, uninitialised reads, deadlocks and illegal instructions.
#undef NDEBUG
#include <cassert>

#include "corpus.cuh"

namespace corpus {

SCENARIO(global_read_past_the_end, .filled = 128) {
  const int last = c.faulty ? elements : elements - 1;
  c.out[thread()] = last - c.in[last - thread()];  // faulty: out-of-bounds
}

SCENARIO(global_write_before_the_start, .filled = 128) {
  c.out[thread() - static_cast<int>(c.faulty)] = thread();  // faulty: out-of-bounds
}

SCENARIO(null_pointer, .filled = 128) {
  int* const out = c.faulty ? reinterpret_cast<int*>(c.zero) : c.out;
  out[thread()] = thread();  // faulty: out-of-bounds
}

SCENARIO(static_shared_past_the_end, .filled = 128) {
  __shared__ int tile[128];
  tile[thread() + static_cast<int>(c.faulty)] = c.in[thread()];  // faulty: out-of-bounds
  __syncthreads();
  c.out[thread()] = tile[thread()];
}

SCENARIO(dynamic_shared_past_the_end, .filled = 128, .shared_bytes = 512) {
  extern __shared__ int dynamic_tile[];
  const int place = thread() * (c.faulty ? 2 : 1);
  dynamic_tile[place] = c.in[thread()];  // faulty: out-of-bounds
  __syncthreads();
  c.out[thread()] = dynamic_tile[thread()];
}

SCENARIO(local_array_past_the_end, .filled = 128) {
  int local[8];
  for (int i = 0; i < 8; ++i) local[(i + thread()) % 8] = i;
  c.out[thread()] = thread() + local[c.faulty ? 4000 + thread() : thread() % 8];  // faulty: out-of-bounds
}

SCENARIO(tma_box_past_the_end_of_shared, .filled = 128, .shared_bytes = 768) {
  extern __shared__ __align__(128) int boxes[];
  Barrier& full = *reinterpret_cast<Barrier*>(boxes);
  int* const tile = boxes + (c.faulty ? 96 : 64);
  prepare(full, 1);
  if (thread() == 0) load_box(tile, c.in_map, 0, full);  // faulty: out-of-bounds
  wait(full, 0);
  c.out[thread()] = tile[thread()];
}

SCENARIO(misaligned_global_vector, .filled = 128) {
  const int4 four = *reinterpret_cast<const int4*>(c.in + 4 * thread() + (c.faulty ? 2 : 0));  // faulty: misaligned
  c.out[thread()] = (four.x + four.y + four.z + four.w - 6) / 16;
}

SCENARIO(misaligned_shared_word, .filled = 128) {
  __shared__ __align__(4) char bytes[516];
  int* const cell = reinterpret_cast<int*>(bytes + 4 * thread() + (c.faulty ? 2 : 0));
  *cell = c.in[thread()];  // faulty: misaligned
  __syncthreads();
  c.out[thread()] = *cell;
}

__device__ inline int load_matrix(const int* row) {
  int word = 0;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(word) : "r"(shared(row)) : "memory");
  return word;
}

SCENARIO(misaligned_matrix_row, .filled = 32, .threads = 32) {
  __shared__ __align__(16) int tile[64];
  tile[thread()] = tile[32 + thread()] = c.in[thread()];
  __syncwarp();
  c.out[thread()] = load_matrix(tile + thread() % 8 * (c.faulty ? 6 : 4));  // faulty: misaligned
}

SCENARIO(misaligned_tma_buffer, .filled = 128) {
  __shared__ __align__(128) int storage[256];
  __shared__ Barrier full;
  int* const tile = storage + (c.faulty ? 4 : 32);
  prepare(full, 1);
  if (thread() == 0) load_box(tile, c.in_map, 0, full);  // faulty: misaligned
  wait(full, 0);
  c.out[thread()] = tile[thread()];
}

SCENARIO(shared_word_never_written, .filled = 128) {
  __shared__ int tile[128];
  if (!c.faulty || thread() != 50) tile[thread()] = c.in[thread()];
  __syncthreads();
  c.out[127 - thread()] = tile[127 - thread()];  // faulty: uninitialized
}

// What an earlier block left behind does not count.
SCENARIO(shared_written_by_the_first_block_only, .filled = 4096, .blocks = 4096, .threads = 32) {
  __shared__ int cell;
  if (thread() == 0 && (!c.faulty || block() < 4000)) cell = c.in[block()];
  __syncthreads();
  if (thread() == 1) c.out[block()] = *const_cast<volatile int*>(&cell);  // faulty: uninitialized
}

SCENARIO(one_arrival_too_few, .filled = 128) {
  __shared__ Barrier all;
  prepare(all, c.faulty ? 129 : 128);
  arrive(all);
  wait(all, 0);  // faulty: deadlock
  c.out[thread()] = thread();
}

SCENARIO(more_bytes_expected_than_sent, .filled = 128) {
  __shared__ __align__(128) int tile[128];
  __shared__ Barrier full;
  prepare(full, 2);
  if (thread() == 0) {
    expect(full, c.faulty ? 16 : 0);
    load_box(tile, c.in_map, 0, full);
  }
  wait(full, 0);  // faulty: deadlock
  c.out[thread()] = tile[thread()];
}

SCENARIO(warps_at_different_barriers, .filled = 128) {
  sync_named(c.faulty ? 1 + thread() / 64 : 1, 128);  // faulty: deadlock
  c.out[thread()] = thread();
}

SCENARIO(flag_that_nobody_sets, .filled = 2, .blocks = 2, .threads = 1) {
  if (block() == 1) atomicExch(c.scratch + (c.faulty ? 1 : 0), 1);
  while (atomicAdd(c.scratch, 0) == 0) continue;  // faulty: deadlock
  c.out[block()] = block();
}

SCENARIO(failed_assertion, .filled = 128) {
  assert(c.in[thread()] < (c.faulty ? 100 : 128));  // faulty: illegal
  c.out[thread()] = thread();
}

SCENARIO(trap, .filled = 128) {
  if (c.faulty && thread() == 70) __trap();  // faulty: illegal
  c.out[thread()] = thread();
}

SCENARIO(barrier_that_expects_nobody, .filled = 1, .threads = 1) {
  __shared__ Barrier barrier;
  initialise(barrier, c.faulty ? 0 : 1);  // faulty: illegal
  c.out[0] = 0;
}

SCENARIO(lane_outside_its_own_mask, .filled = 32, .threads = 32) {
  c.out[thread()] = __shfl_xor_sync(c.faulty ? 0xffff : ~0U, thread() ^ 1, 1);  // faulty: illegal
}

}  // namespace corpus
