// Copies that must not compile. test_errors.py says how to read this file.
#include "heddle/tile.cuh"

using namespace heddle;

inline constexpr auto tf32_mma = tiled_mma(mma_atom<16, 8, 8, float, tf32>, grid<2, 2>);
inline constexpr auto f16_mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 2>);
inline constexpr auto tall_f16_mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<4, 1>);
inline constexpr auto tall_s8_mma = tiled_mma(mma_atom<16, 8, 32, int, s8>, grid<4, 1>);

// says: the fragment and the partition have different owners
// says: would misplace 8176 of 8192 values
// says: copy with the tile itself
__global__ void destination_split_by_single_values(GlobalTensor<float, Order::col> c) {
  constexpr auto split = tiled_copy("(16,8):(1,16)"_layout, "(1,1):(0,0)"_layout);
  copy(tf32_mma.accumulator<128, 64>(), partition(c.tile<128, 64>(0, 0), split));
}

// says: Slot 1 of thread 0 holds (0,1), but (1,0) is wanted
// says: would misplace 8064 of 8192 values
__global__ void destination_split_by_vectors(GlobalTensor<float, Order::col> c) {
  constexpr auto split = tiled_copy("(8,16):(1,8)"_layout, "(4,1):(1,0)"_layout);
  copy(tf32_mma.accumulator<128, 64>(), partition(c.tile<128, 64>(0, 0), split));
}

// says: st.b128 needs 16 adjacent, aligned bytes from each thread
// says: thread 0 has a run of 8 bytes
// says: permute the MMA by (2,8,2):(1,4,2)
__global__ void wide_store_without_a_permutation(AlignedTensor<float> c) {
  const auto store = copy(tf32_mma.accumulator<128, 64>(), c.tile<128, 64>(0, 0), use_vectors<16>);
  static_assert(store.is("st.b128"));
}

// says: ldmatrix.x4.trans needs threads 0, 4, ... 28 to hold 2 each of 16 adjacent, aligned bytes
// says: in (32,32):(1,32) thread 0 has a run of 1 byte
// says: permute the MMA by (8,2):(2,1)
__global__ void int8_transposed_from_a_plain_layout() {
  __shared__ SharedTile<s8, 32, 32, "(32,32):(1,32)"_layout> b;
  auto sum = tall_s8_mma.accumulator<64, 32>();
  tall_s8_mma.multiply(sum, fragment<s8, 64, 32>(tall_s8_mma.a), load(b, tall_s8_mma.b, use_transposed_matrices<4>));
}

// says: ldmatrix.x4.trans needs
// says: in ((8,4),(2,16)):((2,16),(1,64)) thread 8's (4,0) lies 8 bytes after thread 0's (0,0), not 4
// says: use the layout
__global__ void int8_transposed_under_a_permutation_that_the_layout_lacks() {
  constexpr auto mma = tall_s8_mma.permute_n("(2,4,2,2):(1,4,2,16)"_layout);
  __shared__ SharedTile<s8, 32, 32, "((8,4),(2,16)):((2,16),(1,64))"_layout> b;
  load(b, mma.b, use_transposed_matrices<4>);
}

// says: ldmatrix.x4.trans needs
// says: in Sw<2,3,3>o(32,16):(1,32) thread 8's (8,0) lies 16 bytes after thread 0's (0,0), not 4
// says: To fix it,
__global__ void f16_transposed_under_a_permutation_that_the_layout_lacks() {
  constexpr auto mma = tall_f16_mma.permute_n("(2,2,4,2):(1,8,2,16)"_layout);
  __shared__ SharedTile<f16, 32, 16, "Sw<2,3,3> o (32,16):(1,32)"_layout> b;
  load(b, mma.b, use_transposed_matrices<4>);
}

// says: in (32,16):(1,36) thread 0's (0,1) starts 8 bytes off a boundary
// says: use the layout Sw<2,3,3>o(32,16):(1,32)
__global__ void f16_transposed_from_misaligned_columns() {
  __shared__ SharedTile<f16, 32, 16, "(32,16):(1,36)"_layout> b;
  load(b, tall_f16_mma.b, use_transposed_matrices<4>);
}

// says: cp.async of 4 bytes needs them adjacent and aligned in both memories
// says: share runs of only 1
// says: try the layout
__global__ void int8_interleaved_by_cp_async(AlignedTensor<const s8, Order::col> b) {
  __shared__ SharedTile<s8, 32, 32, "((8,4),(2,16)):((2,256),(1,16))"_layout> tile;
  copy_async(b.tile<32, 32>(0, 0), tile, by_threads<128>, use_vectors<4>);
}

// says: ld.b128 needs 16 adjacent, aligned bytes from each thread
// says: in (128,128):(130,1) thread 16's (1,0) starts 4 bytes off a boundary
// says: use the layout
__global__ void wide_load_from_f16_padded_by_2(AlignedTensor<f16> d) {
  __shared__ SharedTile<f16, 128, 128, "(128,128):(130,1)"_layout> staging;
  copy(staging, d.tile<128, 128>(0, 0), by_threads<128>, use_vectors<16>);
}

// says: in (64,64):(68,1) thread 8's (1,0) starts 8 bytes off a boundary
__global__ void wide_load_from_f16_padded_by_4(AlignedTensor<f16> d) {
  __shared__ SharedTile<f16, 64, 64, "(64,64):(68,1)"_layout> staging;
  copy(staging, d.tile<64, 64>(0, 0), by_threads<128>, use_vectors<16>);
}

// says: the swizzle breaks thread 0's run after 8 bytes
__global__ void wide_load_under_too_fine_a_swizzle(AlignedTensor<f16> d) {
  __shared__ SharedTile<f16, 64, 64, "Sw<3,2,3> o (64,64):(64,1)"_layout> staging;
  copy(staging, d.tile<64, 64>(0, 0), by_threads<128>, use_vectors<16>);
}

// says: every thread must hold the same slots of each part
// says: thread 32 holds (16,0), outside the first part of 8x64
// says: parts of 32x64 work
__global__ void strip_that_not_every_thread_shares(AlignedTensor<f16> d) {
  const auto sum = f16_mma.accumulator<64, 64>();
  const auto strip = sum.tile<8, 64>(0, 0);
  copy(cast<f16>(strip * 2.0F).transposed(), d.tile<64, 8>(0, 0));
}

// says: thread 64 holds (0,8), outside the first part of 64x8
// says: parts of 64x16 work
__global__ void staging_tile_that_not_every_thread_shares(AlignedTensor<float> d) {
  __shared__ SharedTile<float, 64, 8> staging;
  copy(f16_mma.accumulator<64, 64>(), d.tile<64, 64>(0, 0), staging);
}

// says: the source is 4x3 and the destination 2x3
// says: .tile<rows, cols>(i, j)
__global__ void larger_into_smaller(GlobalTensor<const float> a, GlobalTensor<float> b) {
  copy(a.tile<4, 3>(0, 0), b.tile<2, 3>(0, 0), by_threads<32>);
}

// says: the source holds f32 and the destination bf16
// says: cast<T>()
__global__ void store_without_a_cast(AlignedTensor<bf16> d) {
  copy(f16_mma.accumulator<32, 32>(), d.tile<32, 32>(0, 0));
}

// says: the destination is a 32x32 tile of const f32
__global__ void store_to_a_const_tensor(AlignedTensor<const float> d) {
  copy(f16_mma.accumulator<32, 32>(), d.tile<32, 32>(0, 0));
}

// says: take a tile of it with .tile<rows, cols>(i, j)
__global__ void store_to_a_whole_tensor(AlignedTensor<float> d) { copy(f16_mma.accumulator<32, 32>(), d); }

// says: add by_threads<N>
__global__ void nobody_to_make_the_copy(AlignedTensor<const float> a) {
  __shared__ SharedTile<float, 32, 32> tile;
  copy_async(a.tile<32, 32>(0, 0), tile);
}

// says: a 24x32 tile is not a whole number of the 32x16 that the atoms cover
__global__ void shared_tile_that_the_atoms_do_not_divide(AlignedTensor<const f16> a) {
  __shared__ SharedTile<f16, 24, 32, global_order<Order::row>, read_as(f16_mma.a)> tile;
  copy_async(a.tile<24, 32>(0, 0), tile, by_threads<128>);
  auto sum = f16_mma.accumulator<32, 32>();
  f16_mma.multiply(sum, tile.tile<24, 16>(0, 0), tile.transposed());
}

// says: the source is 32x64 and the destination 64x32; pass one of them as .transposed()
__global__ void transpose_without_transposed(AlignedTensor<f16> d) {
  copy(f16_mma.accumulator<32, 64>(), d.tile<64, 32>(0, 0));
}

// says: cp.async only goes from global to shared memory; use copy, or TMA
__global__ void asynchronous_store(AlignedTensor<f16> d) {
  __shared__ SharedTile<f16, 32, 32> tile;
  copy_async(tile, d.tile<32, 32>(0, 0), by_threads<128>);
}

// says: the destination is an array of tiles; name one of them
__global__ void all_stages_as_the_destination(AlignedTensor<f16> a) {
  __shared__ SharedTile<f16, 32, 32> stages[2];
  copy_async(a.tile<32, 32>(0, 0), stages, by_threads<128>);
}

// says: say who makes the copy with by_threads<N> or an arrangement
__global__ void threads_as_a_number(AlignedTensor<f16> a) {
  __shared__ SharedTile<f16, 32, 32> tile;
  copy_async(a.tile<32, 32>(0, 0), tile, 128);
}

// says: a fragment is stored by the threads that hold it: drop by_threads
__global__ void other_threads_for_a_fragment(AlignedTensor<float> d) {
  copy(f16_mma.accumulator<32, 32>(), d.tile<32, 32>(0, 0), by_threads<128>);
}

// says: say who holds what with mma.a, mma.b, mma.c
__global__ void load_for_no_operand(AlignedTensor<f16> a) {
  copy(load(a.tile<32, 32>(0, 0), f16_mma), a.tile<32, 32>(1, 0));
}

// says: a shared tile takes one layout, or uses such as read_as(mma.a)
__global__ void operand_as_a_use(AlignedTensor<f16> a) {
  __shared__ SharedTile<f16, 32, 32, Order::row, f16_mma.a> tile;
  copy(a.tile<32, 32>(0, 0), tile, by_threads<128>);
}
