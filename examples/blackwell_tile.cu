// The least that a kernel for sm_100a must do to multiply with tcgen05: one tile, with no pipeline.
//
// It has run only on the emulator: heddle check examples/blackwell_tile.cu --arch sm_100a
#include "heddle/tile.cuh"
#include "heddle/tile/tcgen05.cuh"
#include "matrix.hpp"

using namespace heddle;

constexpr auto mma = tiled_mma(tcgen05_atom<128, 64, float, f16>);

__global__ void one_tile(AlignedTensor<const f16> a, AlignedTensor<const f16> b, AlignedTensor<float> d) {
  __shared__ SharedTile<f16, 128, 64, global_order<Order::row>, read_in_place(mma.a)> a_shared;
  __shared__ SharedTile<f16, 64, 64, global_order<Order::row>, read_in_place(mma.b)> b_shared;
  __shared__ TensorMemory<64> memory;
  __shared__ Barrier done;
  if (threadIdx.x == 0) done.init(1);
  memory.allocate();
  copy(a.tile<128, 64>(0, 0), a_shared, by_threads<128>);
  copy(b.tile<64, 64>(0, 0), b_shared, by_threads<128>);
  fence_for_async();  // The tensor cores read shared memory through the async proxy.
  publish_barriers();

  const auto acc = memory.at<decltype(mma)::Accumulator>(0);
  if (is_leader<128>()) {
    mma.start(acc, a_shared, b_shared, /*accumulate*/ false);
    mma.commit(done);
  }
  done.wait(0);
  tmem_fence_after_sync();
  copy(load(acc, tmem_shape<16, 256>), d.tile<128, 64>(0, 0));
  memory.free();
}

int main() {
  const int m = 100, n = 56, k = 40;
  const example::SmallIntegers a_at{1}, b_at{2};
  const example::Matrix<f16> a(m, k, a_at), b(n, k, b_at);
  example::Matrix<float> d(m, n);

  one_tile<<<1, 128>>>(a.tensor(), b.tensor(), d.tensor());
  return d.holds("one tile by tcgen05", example::product(a_at, b_at, k)) ? 0 : 1;
}
