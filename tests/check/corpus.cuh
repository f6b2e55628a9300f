// A corpus of small kernels, each with a faulty form and a correct twin that `c.faulty` chooses between.
//
// The correct form makes out[i] equal to i for the first `filled` elements, from in[i], which is i too. In the faulty
// form the lines that end in "// faulty: KIND" are those that the report must name, and test_corpus.py holds it to
// that. A scenario without such a line is an idiom that must get no report.
#pragma once

#include <cuda.h>

namespace corpus {

constexpr int elements = 4096;

struct Context {
  CUtensorMap in_map;  // both are vectors, in boxes of 128 elements
  CUtensorMap out_map;
  const int* in;
  int* out;
  int* scratch;  // zeroed
  int zero;      // a value that the compiler cannot see
  bool faulty;
};

struct Shape {
  int filled = 0;
  unsigned blocks = 1;
  unsigned threads = 128;
  unsigned cluster = 1;
  unsigned shared_bytes = 0;
};

bool add_scenario(const char* name, const void* kernel, Shape shape) noexcept;

#define SCENARIO(name, ...)                                                                          \
  __global__ void name(const __grid_constant__ Context c);                                           \
  const bool name##_added = add_scenario(#name, reinterpret_cast<const void*>(name), {__VA_ARGS__}); \
  __global__ void name(const __grid_constant__ Context c)

#ifdef __CUDACC__

using Barrier = unsigned long long;

__device__ inline int thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int block() { return static_cast<int>(blockIdx.x); }
__device__ inline unsigned shared(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

template <class T>
__device__ T* in_block(T* pointer, int rank) {
  return static_cast<T*>(__cluster_map_shared_rank(pointer, rank));
}

__device__ inline void fence_proxy() { asm volatile("fence.proxy.async;" ::: "memory"); }
__device__ inline void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
__device__ inline void sync_named(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ inline void initialise(Barrier& barrier, int count) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1; fence.mbarrier_init.release.cluster;" ::"r"(shared(&barrier)),
               "r"(count)
               : "memory");
}

// Called by the whole block.
__device__ inline void prepare(Barrier& barrier, int count) {
  if (thread() == 0) initialise(barrier, count);
  __syncthreads();
}

__device__ inline void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared(&barrier)) : "memory");
}

__device__ inline void arrive_in_block(Barrier& barrier, int rank) {
  asm volatile(
      "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1; mbarrier.arrive.release.cluster.shared::cluster.b64 _, [a]; "
      "}" ::"r"(shared(&barrier)),
      "r"(rank)
      : "memory");
}

__device__ inline void expect(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared(&barrier)), "r"(bytes) : "memory");
}

__device__ inline void wait(Barrier& barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(
          shared(&barrier)),
      "r"(parity)
      : "memory");
}

__device__ inline void copy_async(int* to, const int* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.commit_group;" ::"r"(shared(to)), "l"(from)
               : "memory");
}

template <int Pending>
__device__ void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// Expects the box's 512 bytes too.
__device__ inline void load_box(int* to, const CUtensorMap& map, int start, Barrier& barrier) {
  expect(barrier, 512);
  asm volatile(
      "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2}], [%3];" ::"r"(
          shared(to)),
      "l"(&map), "r"(start), "r"(shared(&barrier))
      : "memory");
}

__device__ inline void store_box(const CUtensorMap& map, int start, const int* from) {
  asm volatile(
      "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {%1}], [%2]; cp.async.bulk.commit_group;" ::"l"(&map),
      "r"(start), "r"(shared(from))
      : "memory");
}

__device__ inline void wait_stores_read() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }
__device__ inline void wait_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

#endif

}  // namespace corpus
