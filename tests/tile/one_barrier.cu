// Everything that meets at a barrier, for a group that is the whole block. ptxas must reserve only one.
#include "heddle/tile.cuh"

using namespace heddle;

__global__ void whole_block(AlignedTensor<float> d) {
  constexpr auto mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 2>);
  __shared__ BlockScratch<2048> scratch;
  wait_and_sync();
  const auto tile = load(d.tile<32, 16>(0, 0).whole(), mma.c);
  const auto centred = tile - reduce(tile, each_row, Plus{}, scratch);
  copy(convert(centred, mma.a, scratch), d.tile<32, 16>(1, 0).whole(), scratch);
}
