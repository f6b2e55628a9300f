// Cooperative groups, and libcu++'s barriers, pipelines and semaphores.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>

#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/semaphore>

#include "peer.cuh"

namespace {

namespace cg = cooperative_groups;

// Each kernel makes out[i] equal to in[size - 1 - i], by a roundabout way.
constexpr int size = 1024;
constexpr int threads = 128;

__global__ void grid_barrier(const int* in, int* out) {
  const cg::grid_group grid = cg::this_grid();
  const auto i = static_cast<int>(grid.thread_rank());
  out[i] = in[i];
  grid.sync();
  const int value = out[size - 1 - i];
  grid.sync();
  out[i] = value;
}

__global__ void tiles(const int* in, int* out) {
  const auto block = cg::this_thread_block();
  const auto i = static_cast<int>(cg::this_grid().thread_rank());
  int value = in[size - 1 - i];
  const auto wide = cg::tiled_partition<64>(block);
  value += cg::reduce(wide, 1, cg::plus<int>()) - 64;
  const auto narrow = cg::tiled_partition<8>(block);
  value = cg::inclusive_scan(narrow, value) - cg::exclusive_scan(narrow, value);
  if (value % 3 == 0) {
    const auto active = cg::coalesced_threads();
    value += cg::reduce(active, 1, cg::plus<int>()) - static_cast<int>(active.size());
  }
  out[i] = value;
}

__global__ void __cluster_dims__(2) cluster_exchange(const int* in, int* out) {
  __shared__ int tile[threads];
  const cg::cluster_group cluster = cg::this_cluster();
  cg::memcpy_async(cg::this_thread_block(), tile, in + size - threads * ((blockIdx.x ^ 1) + 1), sizeof tile);
  cg::wait(cg::this_thread_block());
  cluster.sync();
  out[blockIdx.x * threads + threadIdx.x] =
      cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threads - 1 - threadIdx.x];
  cluster.sync();
}

#pragma nv_diag_suppress static_var_with_dynamic_init

__global__ void barrier_copy(const int* in, int* out) {
  __shared__ __align__(16) int tile[threads];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) {
    init(&barrier, threads);
    asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), tile, in + size - threads * (blockIdx.x + 1),
                     cuda::aligned_size_t<16>(sizeof tile), barrier);
  barrier.arrive_and_wait();
  out[blockIdx.x * threads + threadIdx.x] = tile[threads - 1 - threadIdx.x];
}

__global__ void pipeline(const int* in, int* out) {
  __shared__ int tiles[2][threads];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  if (blockIdx.x != 0) return;
  const auto block = cg::this_thread_block();
  auto stages = cuda::make_pipeline(block, &state);
  for (int step = 0, fetched = 0; step < size / threads; ++step) {
    for (; fetched < size / threads && fetched < step + 2; ++fetched) {
      stages.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], in + size - threads * (fetched + 1), sizeof tiles[0], stages);
      stages.producer_commit();
    }
    stages.consumer_wait();
    out[step * threads + threadIdx.x] = tiles[step % 2][threads - 1 - threadIdx.x];
    stages.consumer_release();
  }
}

__device__ cuda::binary_semaphore<cuda::thread_scope_device> lock(1);
__device__ int next_block = 0;

__global__ void semaphore(const int* in, int* out) {
  __shared__ int turn;
  if (threadIdx.x == 0) {
    lock.acquire();
    turn = next_block++;
    lock.release();
  }
  __syncthreads();
  const int i = turn * threads + static_cast<int>(threadIdx.x);
  out[i] = in[size - 1 - i];
}

void test(const char* name, void (*kernel)(const int*, int*)) {
  const peer::Array<int> in(size, -1000, 1000);
  const peer::Array<int> out(size, 0, 0);
  int* pointers[] = {in.begin(), out.begin()};
  void* arguments[] = {&pointers[0], &pointers[1]};
  if (kernel == grid_barrier) {
    cudaLaunchCooperativeKernel(kernel, size / threads, threads, arguments);
  } else {
    cudaLaunchKernel(kernel, size / threads, threads, arguments);
  }
  cudaDeviceSynchronize();
  peer::expect(name, std::equal(in.begin(), in.end(), std::reverse_iterator(out.end())));
}

}  // namespace

int main() {
  peer::skip_without_device();
  test("grid barrier", grid_barrier);
  test("tiles and coalesced groups", tiles);
  test("cluster exchange", cluster_exchange);
  test("barrier and bulk copy", barrier_copy);
  test("pipeline", pipeline);
  test("semaphore", semaphore);
  return peer::failures;
}
