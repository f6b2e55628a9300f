// The manual gives the fragments of these copies only as pictures. Each must deliver what CuTe's layouts say it does.
#include <cutlass/arch/barrier.h>

#include <cute/tensor.hpp>

// These have to come after the tensors.
#include <cute/arch/tmem_allocator_sm100.hpp>
#include <cute/atom/copy_traits_sm100.hpp>
#include <cute/atom/mma_traits_sm100.hpp>

#include "../peer.cuh"

// An unnamed namespace here would clash with one of CuTe's in the code that nvcc generates.
namespace copies {

using namespace cute;

// One shape stores each element's own index, and another loads it.
template <class Store, class Load>
__global__ void through_tensor_memory(int* right) {
  __shared__ uint32_t address;
  TMEM::Allocator1Sm allocator;
  if (threadIdx.x < 32) allocator.allocate(32, &address);
  __syncthreads();
  const Tensor cells = make_tensor(make_tmem_ptr<uint32_t>(address), Layout<Shape<_128, _32>, Stride<_65536, _1>>{});
  const Tensor indices = make_tensor(counting_iterator<int>(0), Layout<Shape<_128, _32>>{});

  const auto store = make_tmem_copy(Store{}, cells);
  const Tensor given = store.get_slice(threadIdx.x).partition_S(indices);
  Tensor stored = make_tensor<uint32_t>(shape(given));
  for (int index = 0; index < size(stored); ++index) stored(index) = given(index);
  copy(store, stored, store.get_slice(threadIdx.x).partition_D(cells));
  cutlass::arch::fence_view_async_tmem_store();

  const auto load = make_tmem_copy(Load{}, cells);
  const Tensor expected = load.get_slice(threadIdx.x).partition_D(indices);
  Tensor loaded = make_tensor<uint32_t>(shape(expected));
  copy(load, load.get_slice(threadIdx.x).partition_S(cells), loaded);
  cutlass::arch::fence_view_async_tmem_load();
  for (int index = 0; index < size(loaded); ++index) atomicAdd(right, loaded(index) == expected(index) ? 1 : 0);
  __syncthreads();
  if (threadIdx.x < 32) allocator.free(address, 32);
}

// Byte i of a tile holds i. An atom's layouts count bits.
template <class Operation, bool loads>
__global__ void through_shared_memory(int* right) {
  constexpr int bytes = 256;
  using Traits = Copy_Traits<Operation>;
  __shared__ alignas(16) uint8_t tile[bytes];
  const auto row_layout = conditional_return<loads>(typename Traits::SrcLayout{}, typename Traits::DstLayout{});
  const auto held_layout = conditional_return<loads>(typename Traits::DstLayout{}, typename Traits::SrcLayout{});
  const int lane = static_cast<int>(threadIdx.x);
  auto& row = *reinterpret_cast<uint128_t*>(tile + row_layout(lane, 0) / 8);
  uint32_t held[2] = {};
  if constexpr (loads) {
    for (int at = lane; at < bytes; at += 32) tile[at] = at;
    __syncwarp();
    Operation::copy(row, held[0], held[1]);
    for (int at = 0; at < 8; ++at)
      atomicAdd(right, (held[at / 4] >> at % 4 * 8 & 0xFF) == held_layout(lane, 8 * at) / 8 ? 1 : 0);
  } else {
    for (int at = 0; at < 8; ++at) held[at / 4] |= uint32_t(held_layout(lane, 8 * at) / 8) << at % 4 * 8;
    Operation::copy(held[0], held[1], row);
    for (int at = lane; at < bytes; at += 32) atomicAdd(right, tile[at] == at ? 1 : 0);
  }
}

void test(const char* name, void (*kernel)(int*), int threads, int elements) {
  const peer::Array<int> right(1, 0, 0);
  kernel<<<1, threads>>>(right.begin());
  peer::expect(name, cudaDeviceSynchronize() == cudaSuccess && right[0] == elements);
}

template <class Store, class Load>
void test_shape(const char* name) {
  test(name, through_tensor_memory<SM100_TMEM_STORE_32dp32b2x, Load>, 128, 128 * 32);
  test(name, through_tensor_memory<Store, SM100_TMEM_LOAD_32dp32b2x>, 128, 128 * 32);
}

}  // namespace copies

int main() {
  using namespace copies;
  peer::skip_without_device();
  test_shape<SM100_TMEM_STORE_16dp64b4x, SM100_TMEM_LOAD_16dp64b4x>("16x64b");
  test_shape<SM100_TMEM_STORE_16dp128b4x, SM100_TMEM_LOAD_16dp128b4x>("16x128b");
  test_shape<SM100_TMEM_STORE_16dp256b2x, SM100_TMEM_LOAD_16dp256b2x>("16x256b");
  test_shape<SM100_TMEM_STORE_16dp32b4x, SM100_TMEM_LOAD_16dp32b4x>("16x32bx2");
  test("ldmatrix.m16n16", through_shared_memory<SM100_U8x8_LDSM_T, true>, 32, 256);
  test("stmatrix.m16n8", through_shared_memory<SM100_U8x8_STSM_T, false>, 32, 256);
  return peer::failures;
}
