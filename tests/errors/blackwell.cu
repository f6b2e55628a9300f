// Uses of tcgen05 and tensor memory that must not compile. test_errors.py says how to read this file.
#include "heddle/tile.cuh"
#include "heddle/tile/tcgen05.cuh"

using namespace heddle;

inline constexpr auto mma = tiled_mma(tcgen05_atom<128, 128, float, f16>);
using Tile = HardwareTile<f16, 128, 64, Order::row>;
using Accumulator = TmemTile<float, 128>;

// says: -gencode arch=compute_100a,code=sm_100a
__global__ void tcgen05_on_hopper() {
  __shared__ TensorMemory<128> memory;
  __shared__ Tile a, b;
  memory.allocate();
  mma.start(memory.at<Accumulator>(0), a, b);
  memory.free();
}

// arch: sm_100a
// says: M = 128 for one block, or 256 for a pair, not 64
__global__ void sixty_four_rows() { tiled_mma(tcgen05_atom<64, 128, float, f16>); }

// arch: sm_100a
// says: adds to a TmemTile of 128 columns of f32
// says: memory.at<
__global__ void accumulator_in_registers() {
  __shared__ Tile a, b;
  auto sum = fragment<float, 128, 128>(mma.c);
  mma.start(sum, a, b);
}

// arch: sm_100a
// says: copy A there first
__global__ void a_in_registers(Accumulator sum) {
  __shared__ Tile b;
  mma.start(sum, fragment<f16, 128, 64>(mma.c), b);
}

// arch: sm_100a
// says: B as 64xK in each block
// says: each block of a pair holds half of B's rows
__global__ void all_of_b_in_each_block_of_a_pair(Accumulator sum) {
  constexpr auto pair = tiled_mma(tcgen05_atom<256, 128, float, f16>);
  __shared__ Tile a, b;
  pair.start(sum, a, b);
}

// arch: sm_100a
// says: A is (128,64):(72,1), but
// says: tcgen05.mma.m128n128k16.f32.f16.f16 can read Sw<3,3,3>o(128,64):(64,1)
__global__ void from_a_padded_tile(Accumulator sum) {
  __shared__ SharedTile<f16, 128, 64, "(128,64):(72,1)"_layout> a;
  __shared__ Tile b;
  mma.start(sum, a, b);
}

// arch: sm_100a
// says: pass scaled(tile, scales)
__global__ void fp4_without_scales(Accumulator sum) {
  constexpr auto narrow = tiled_mma(tcgen05_atom<128, 128, float, e2m1>);
  __shared__ HardwareTile<e2m1, 128, 64, Order::row> a, b;
  narrow.start(sum, a, b);
}

// arch: sm_100a
// says: these are one for each 16
__global__ void fp8_in_blocks_of_16(Accumulator sum, TmemScales<e8m0, 128, 8> scales) {
  constexpr auto narrow = tiled_mma(tcgen05_atom<128, 128, float, e4m3>);
  __shared__ HardwareTile<e4m3, 128, 128, Order::row> a, b;
  narrow.start(sum, scaled(a, scales), scaled(b, scales));
}

// arch: sm_100a
// says: warp w reaches only rows 32w to 32w + 31
// says: copy it as mma.c or tmem_shape<16, 256>
__global__ void loaded_as_wgmma_holds_it(Accumulator sum) { load(sum, tiled_mma(wgmma_atom<128, float, f16>).c); }

// arch: sm_100a
// says: only through registers
__global__ void straight_to_shared_memory(Accumulator sum) {
  __shared__ SharedTile<float, 128, 32> staged;
  copy(sum.tile<128, 32>(0, 0), staged);
}

// arch: sm_100a
// says: an SM has 512 columns
__global__ void three_wide_accumulators() {
  __shared__ TensorMemory<3 * 256> memory;
  memory.allocate();
}
