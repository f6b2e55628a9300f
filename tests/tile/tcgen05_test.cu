// Tensor memory and tcgen05.mma in the tile API, on the emulator, which knows nothing of the headers' layouts.
#include "heddle/tile/tcgen05.cuh"
#include "tile/rig.cuh"

namespace heddle::test {
namespace {

constexpr auto by_rows = tiled_mma(tcgen05_atom<128, 8, float, f16>).c;

/// A shape of tcgen05.ld for elements of any width.
template <class T, int Lanes, int Bits>
struct Shaped {
  __host__ __device__ static constexpr Ownership arrange(int /*rows*/, int cols) {
    return ownership(TmemCopyAtom{Lanes, Bits}, cols, bits_of<T>);
  }
};

template <class T, int Cols, class Stored, class Loaded>
__global__ void round_trip(float* out) {
  __shared__ TensorMemory<100> memory;
  memory.allocate();
  const auto tile = memory.template at<TmemTile<T, Cols>>(4);
  auto values = fragment<T, 128, Cols>(Stored{});
  fill_with_pattern(values);
  copy(values, tile);
  dump(load(tile, Loaded{}), out);
  memory.free();
}

template <class T, int Cols, class Stored, class Loaded>
void expect_round_trip() {
  const Managed<float> out(128 * Cols);
  round_trip<T, Cols, Stored, Loaded><<<1, 128>>>(out.data());
  finish();
  EXPECT_TRUE(holds(out.data(), Loaded::arrange(128, Cols), pattern<T>));
}

/// mma.sync's accumulator has the threads of 16x256b, and its values in another order.
using Accumulated = decltype(tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<4, 1>)
                                 .permute_m("(16,4,2):(1,32,16)"_layout)
                                 .template operand<Operand::c>());

TEST(Tmem, EachShapeIsDerivedFromTheOwners) {
  using Rows = TmemShape<32, 32>;
  expect_round_trip<float, 96, Rows, TmemShape<16, 256>>();
  expect_round_trip<float, 12, TmemShape<16, 128>, Rows>();
  expect_round_trip<int, 6, Rows, TmemShape<16, 64>>();
  expect_round_trip<float, 24, Accumulated, Rows>();
  expect_round_trip<bf16, 32, Shaped<bf16, 16, 128>, detail::Mutable<decltype(by_rows)>>();
  expect_round_trip<i8, 64, Shaped<i8, 32, 32>, Shaped<i8, 16, 256>>();
}

__host__ __device__ int small(int row, int col) { return pattern<u8>(row, col) % 7 - 3; }
__host__ __device__ float scale(int row, int index) { return static_cast<float>(1 << pattern<u8>(row, index) % 3); }

template <class Tile>
__device__ void fill(Tile& tile, int first_row) {
  auto values = fragment<typename Tile::Element, Tile::rows, Tile::cols>(
      Coalesced<128, Order::row, 32 / bits_of<typename Tile::Element>>{});
#pragma unroll
  for (int slot = 0; slot < values.size; ++slot) {
    const auto [row, col] = values.coordinate(slot);
    values.set(slot, static_cast<float>(small(first_row + row, col)));
  }
  copy(values, tile);
}

/// One thread runs `start`, and the block then dumps the accumulator.
template <class Mma, class Start>
__device__ void multiply_and_dump(Mma mma, typename Mma::Accumulator acc, float* out, Start start) {
  __shared__ Barrier done;
  if (threadIdx.x == 0) done.init(1);
  fence_for_async();
  tmem_fence_before_sync();
  publish_barriers();
  tmem_fence_after_sync();
  if (is_leader<128>()) {
    start();
    mma.commit(done);
  }
  done.wait(0);
  tmem_fence_after_sync();
  dump(load(acc, mma.c), out);
}

constexpr int n = 48, b_rows_from = 500;

template <class Scale>
testing::AssertionResult is_product(const float* out, int k, Scale scale_of) {
  return holds(out, by_rows.arrange(128, n), [&](int row, int col) {
    float sum = 0;
    for (int i = 0; i < k; ++i)
      sum += small(row, i) * scale_of(row, i) * small(b_rows_from + col, i) * scale_of(b_rows_from + col, i);
    return sum;
  });
}

__global__ void a_from_tensor_memory(float* out) {
  constexpr auto mma = tiled_mma(tcgen05_atom<128, n, float, bf16>);
  __shared__ TensorMemory<128> memory;
  __shared__ SharedTile<bf16, n, 32, read_in_place(mma.b)> b;
  memory.allocate();
  const auto a = memory.at<TmemTile<bf16, 32>>(64);
  const auto acc = memory.at<decltype(mma)::Accumulator>(0);
  const auto zeros = fragment<float, 128, 32>(mma.c);
  copy(cast<bf16>(map_with_coordinates([](float, int row, int col) -> float { return small(row, col); }, zeros)), a);
  fill(b, b_rows_from);
  multiply_and_dump(mma, acc, out, [&] { mma.start(acc, a, b, false); });
  memory.free();
}

TEST(Tcgen05, TakesAFromTensorMemory) {
  const Managed<float> out(128 * n);
  a_from_tensor_memory<<<1, 128>>>(out.data());
  finish();
  EXPECT_TRUE(is_product(out.data(), 32, [](int, int) { return 1; }));
}

template <class T, class S, int K, int Block>
__global__ void block_scaled(float* out) {
  constexpr auto mma = tiled_mma(tcgen05_atom<128, n, float, T>);
  constexpr int count = K / Block;
  using Scales = TmemScales<S, 128, count>;
  __shared__ TensorMemory<128> memory;
  __shared__ HardwareTile<T, 128, K, Order::row> a;
  __shared__ HardwareTile<T, n, K, Order::row> b;
  __shared__ SharedScales<S, 128, count> a_scales, b_scales;
  memory.allocate();
  fill(a, 0);
  fill(b, b_rows_from);
  for (int i = 0; i < count; ++i) {
    a_scales(threadIdx.x, i) = number_cast<S>(scale(threadIdx.x, i));
    b_scales(threadIdx.x, i) = number_cast<S>(scale(b_rows_from + threadIdx.x, i));
  }
  const auto acc = memory.template at<typename decltype(mma)::Accumulator>(0);
  const Scales of_a = memory.template at<Scales>(64), of_b = memory.template at<Scales>(96);
  multiply_and_dump(mma, acc, out, [&] {
    mma.copy_scales(a_scales, of_a);
    mma.copy_scales(b_scales, of_b);
    mma.start(acc, scaled(a, of_a), scaled(b, of_b), false);
  });
  memory.free();
}

template <class T, class S, int K, int Block>
void expect_scaled_product() {
  const Managed<float> out(128 * n);
  block_scaled<T, S, K, Block><<<1, 128>>>(out.data());
  finish();
  EXPECT_TRUE(is_product(out.data(), K, [](int row, int k) { return scale(row, k / Block); })) << name(type_of<T>);
}

TEST(Tcgen05, AppliesBlockScales) {
  expect_scaled_product<e5m2, e8m0, 128, 32>();
  expect_scaled_product<e2m1, e8m0, 256, 32>();
  expect_scaled_product<e2m1, e4m3, 128, 16>();
}

}  // namespace
}  // namespace heddle::test
