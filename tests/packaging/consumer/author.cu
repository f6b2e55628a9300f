// A Hopper kernel that needs heddle's headers alone.
#include <heddle/tile.cuh>

using namespace heddle;

constexpr auto mma = tiled_mma(wgmma_atom<8, float, f16>);

__global__ void multiply(AlignedTensor<float> d) {
  __shared__ HardwareTile<f16, 64, 16, Order::row> a;
  __shared__ HardwareTile<f16, 8, 16, Order::row> b;
  auto sum = mma.accumulator<64, 8>();
  mma.multiply(sum, a, b);
  mma.wait();
  copy(sum, d.tile<64, 8>(0, 0));
}
