// The tutorial's kernels behind a C function, for tutorial.py.
#include "../examples/matrix.hpp"
#include "heddle/tile.cuh"

// Each is a whole program.
namespace first {
#include "../examples/first_gemms.cu"
}
namespace last {
#include "../examples/persistent_gemm.cu"
}

/// The kernel of a step of the tutorial, on dense, square matrices.
extern "C" void multiply(int step, const heddle::bf16* a_data, const heddle::bf16* b_data, heddle::bf16* d_data,
                         int side, int multiprocessors, cudaStream_t stream) {
  using namespace first;
  const Input a = global_tensor(a_data, side, side).aligned<16>(), b = global_tensor(b_data, side, side).aligned<16>();
  const Output d = global_tensor(d_data, side, side).aligned<16>();
  const dim3 blocks(ceil_div(side, 128), ceil_div(side, 128));
  if (step == 3) from_global<<<blocks, mma.threads, 0, stream>>>(a, b, d);
  if (step == 4) through_shared<<<blocks, mma.threads, 0, stream>>>(a, b, d);
  if (step == 6)
    by_tma<<<blocks, wgmma.threads, 0, stream>>>(make_tma<Tile>(a), make_tma<Tile>(b), d, ceil_div(side, 64));
  if (step == 8) last::gemm(a, b, d, multiprocessors, stream);
}
