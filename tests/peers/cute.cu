// Two GEMMs made of CuTe's copies and MMAs: cp.async, ldmatrix and mma.sync for Ampere; TMA and wgmma for Hopper.
#include <cute/tensor.hpp>

// This one has to come after CuTe.
#include <cutlass/arch/barrier.h>

#include "peer.cuh"

// nvcc confuses an unnamed namespace here with those inside CuTe.
namespace gemms {

using namespace cute;

// Every tile is 64 by 64.
using Square = Shape<_64, _64>;
using SharedLayout = decltype(tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Square{}));
constexpr int rows = 128;
constexpr int columns = 192;
constexpr int inner = 256;

template <class T>
__host__ __device__ auto matrix(T* data, int height, int width) {
  return make_tensor(make_gmem_ptr(data), make_shape(height, width), make_stride(width, _1{}));
}

__global__ void ampere(const half_t* a, const half_t* b, float* d) {
  __shared__ __align__(1024) half_t storage[2][64 * 64];
  const auto swizzled = [](half_t* data) {
    return as_position_independent_swizzle_tensor(make_tensor(make_smem_ptr(data), SharedLayout{}));
  };
  Tensor a_tile = swizzled(storage[0]);
  Tensor b_tile = swizzled(storage[1]);
  const auto fetch = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>{},
                                     Layout<Shape<_16, _8>, Stride<_8, _1>>{}, Layout<Shape<_1, _8>>{});
  const auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, _16>{});
  const auto fetcher = fetch.get_slice(threadIdx.x);
  const auto multiplier = mma.get_slice(threadIdx.x);
  Tensor result =
      multiplier.partition_C(local_tile(matrix(d, rows, columns), Square{}, make_coord(blockIdx.x, blockIdx.y)));
  Tensor sum = multiplier.make_fragment_C(result);
  Tensor a_fragment = multiplier.partition_fragment_A(a_tile);
  Tensor b_fragment = multiplier.partition_fragment_B(b_tile);
  const auto load = [](auto tiled, const auto& tile, auto& fragment) {
    const auto loader = tiled.get_slice(threadIdx.x);
    copy(tiled, loader.partition_S(tile), loader.retile_D(fragment));
  };
  clear(sum);
  for (int step = 0; step < inner / 64; ++step) {
    copy(fetch, fetcher.partition_S(local_tile(matrix(a, rows, inner), Square{}, make_coord(blockIdx.x, step))),
         fetcher.partition_D(a_tile));
    copy(fetch, fetcher.partition_S(local_tile(matrix(b, columns, inner), Square{}, make_coord(blockIdx.y, step))),
         fetcher.partition_D(b_tile));
    cp_async_fence();
    cp_async_wait<0>();
    __syncthreads();
    load(make_tiled_copy_A(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma), a_tile, a_fragment);
    load(make_tiled_copy_B(Copy_Atom<SM75_U32x4_LDSM_N, half_t>{}, mma), b_tile, b_fragment);
    gemm(mma, a_fragment, b_fragment, sum);
    __syncthreads();
  }
  copy(sum, result);
}

template <class Tma>
__global__ void hopper(const __grid_constant__ Tma a, const __grid_constant__ Tma b, float* d) {
  using Barrier = cutlass::arch::ClusterTransactionBarrier;
  __shared__ __align__(1024) half_t storage[2][64 * 64];
  __shared__ uint64_t full;
  Tensor a_tile = make_tensor(make_smem_ptr(storage[0]), SharedLayout{});
  Tensor b_tile = make_tensor(make_smem_ptr(storage[1]), SharedLayout{});
  const auto mma = make_tiled_mma(SM90_64x64x16_F32F16F16_SS<GMMA::Major::K, GMMA::Major::K>{});
  const auto multiplier = mma.get_slice(threadIdx.x);
  Tensor result =
      multiplier.partition_C(local_tile(matrix(d, rows, columns), Square{}, make_coord(blockIdx.x, blockIdx.y)));
  Tensor sum = multiplier.make_fragment_C(result);
  const auto fetch = [](const Tma& tma, int height, auto place, auto& tile) {
    const auto fetcher = tma.get_slice(0);
    copy(tma.with(full),
         fetcher.partition_S(local_tile(tma.get_tma_tensor(make_shape(height, Int<inner>{})), Square{}, place)),
         fetcher.partition_D(tile));
  };
  if (threadIdx.x == 0) Barrier::init(&full, 1);
  cutlass::arch::fence_barrier_init();
  clear(sum);
  for (int step = 0; step < inner / 64; ++step) {
    __syncthreads();
    if (threadIdx.x == 0) {
      Barrier::arrive_and_expect_tx(&full, sizeof storage);
      fetch(a, rows, make_coord(blockIdx.x, step), a_tile);
      fetch(b, columns, make_coord(blockIdx.y, step), b_tile);
    }
    Barrier::wait(&full, step % 2);
    warpgroup_fence_operand(sum);
    warpgroup_arrive();
    gemm(mma, multiplier.partition_fragment_A(a_tile), multiplier.partition_fragment_B(b_tile), sum);
    warpgroup_commit_batch();
    warpgroup_wait<0>();
    warpgroup_fence_operand(sum);
  }
  copy(sum, result);
}

}  // namespace gemms

int main() {
  using namespace gemms;
  peer::skip_without_device();
  const dim3 grid(rows / 64, columns / 64);
  const peer::Product<half_t, float> p{rows, columns, inner};
  ampere<<<grid, 128>>>(p.a.begin(), p.b.begin(), p.d.begin());
  peer::expect("Ampere", p.is_right(0));

  const peer::Product<half_t, float> q{rows, columns, inner};
  hopper<<<grid, 128>>>(make_tma_copy(SM90_TMA_LOAD{}, matrix(q.a.begin(), rows, inner), SharedLayout{}),
                        make_tma_copy(SM90_TMA_LOAD{}, matrix(q.b.begin(), columns, inner), SharedLayout{}),
                        q.d.begin());
  peer::expect("Hopper", q.is_right(0));
  return peer::failures;
}
