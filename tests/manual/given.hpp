// What the manual's snippets take as given, page by page.
#pragma once

#include <cstdint>
#include <string>

#ifdef __CUDACC__
#include "heddle/launch_gemm.cuh"
#include "heddle/tile.cuh"

using namespace heddle;

namespace epilogues_md {
extern AlignedTensor<const bf16> a, b;
extern AlignedTensor<bf16> d;
extern GlobalTensor<const float> bias;
extern cudaStream_t stream;
}  // namespace epilogues_md

#else
#include <iostream>

#include "heddle/atom/names.hpp"
#include "heddle/atom/tiled_mma.hpp"
#include "heddle/gemm.hpp"
#include "heddle/layout.hpp"

using namespace heddle;

extern std::int64_t m, n, k;
extern CUstream_st* stream;

namespace gemm_md {
extern void *x, *w, *y;
}

namespace runtime_md {
extern void *x, *w, *y;
}

namespace epilogues_md {
extern MatrixView x, w, y, bias_row, saved, one_row, one_number;
extern void *scales, *bias, *residual;
}  // namespace epilogues_md

namespace chain_md {
extern MatrixView x, x8, w0, w1, v0, v1, y, b0, b1, scales;
}

namespace grouped_md {
extern MatrixView x, w, y, gate_up, down, weights;
extern const std::int32_t *ends, *chosen;
extern std::int64_t groups, tokens, top;
}  // namespace grouped_md

namespace quantized_md {
extern MatrixView x, nibbles, scales, y;
void* allocate(std::size_t bytes);
}  // namespace quantized_md

namespace attention_md {
void* allocate(std::size_t bytes);
}

namespace conv_md {
extern void *x, *y, *in, *out, *filters, *bias, *dx, *dy, *dw;
extern const std::int32_t* grid;
extern std::int64_t d, h, w, c, count;
}  // namespace conv_md

namespace emulator_md {
extern std::string ptx;
extern int n;
}  // namespace emulator_md

namespace solver_md {
constexpr TiledMma mma{find_atom("mma.m16n8k16.f32.f16.f16.f32").mma, col_major(2, 2, 1)};
}
#endif
