// One multistage GEMM four times: in the tile API and indexed by hand, each for whole tiles and for any size.
// tile_api.py counts the instructions of their mainloops. The program itself checks that all four are right.
#include "../examples/matrix.hpp"
#include "heddle/tile.cuh"

using namespace heddle;

constexpr int stages = 3;

template <bool Ragged>
__global__ void by_tiles(AlignedTensor<const f16> a, AlignedTensor<const f16> b, AlignedTensor<float> d) {
  constexpr auto mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 2>);
  __shared__ struct {
    SharedTile<f16, 128, 32, global_order<Order::row>, read_as(mma.a)> a;
    SharedTile<f16, 128, 32, global_order<Order::row>, read_as(mma.b)> b;
  } ring[stages];

  const int steps = ceil_div(a.cols(), 32);
  const auto fetch = [&](int k) {
    if constexpr (Ragged) {
      copy_async(a.tile<128, 32>(blockIdx.x, k), ring[k % stages].a, by_threads<128>);
      copy_async(b.tile<128, 32>(blockIdx.y, k), ring[k % stages].b, by_threads<128>);
    } else if (k < steps) {
      copy_async(a.tile<128, 32>(blockIdx.x, k).whole(), ring[k % stages].a, by_threads<128>);
      copy_async(b.tile<128, 32>(blockIdx.y, k).whole(), ring[k % stages].b, by_threads<128>);
    }
    commit_copies();
  };

  auto sum = mma.accumulator<128, 128>();
  for (int k = 0; k < stages - 1; ++k) fetch(k);
#pragma unroll 1
  for (int k = 0; k < steps; ++k) {
    wait_copies<stages - 2>();
    __syncthreads();
    fetch(k + stages - 1);
    mma(sum, ring[k % stages].a, ring[k % stages].b);
  }
  wait_copies();
  copy(sum, d.tile<128, 128>(blockIdx.x, blockIdx.y));
}

/// The byte offset of a 16-byte piece in a swizzled tile of 64-byte rows.
__device__ u32 piece_offset(u32 row, u32 piece) { return 64 * row + 16 * (piece ^ (row / 2 % 4)); }

template <bool Ragged>
__global__ void by_hand(AlignedTensor<const f16> a, AlignedTensor<const f16> b, AlignedTensor<float> d) {
  constexpr u32 tile_bytes = 128 * 64;
  __shared__ alignas(512) u8 shared[2 * stages * tile_bytes];
  const u32 base = static_cast<u32>(__cvta_generic_to_shared(shared));
  const u32 lane = threadIdx.x % 32, warp_m = threadIdx.x / 32 % 2, warp_n = threadIdx.x / 64;
  const int depth = static_cast<int>(a.cols());
  const int steps = ceil_div(depth, 32);

  const int col = static_cast<int>(threadIdx.x % 4 * 8);
  const f16* a_next = &a(128 * blockIdx.x + threadIdx.x / 4, col);
  const f16* b_next = &b(128 * blockIdx.y + threadIdx.x / 4, col);
  const auto fetch_tile = [&](const AlignedTensor<const f16>& from, const f16*& next, u32 block, int k, u32 tile) {
    const int row = static_cast<int>(128 * block + threadIdx.x / 4);
    const int bytes = 2 * min(max(depth - col - 32 * k, 0), 8);
    const u32 to = tile + piece_offset(threadIdx.x / 4, threadIdx.x % 4);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const f16* source = next + 32 * i * from.strides[0];
      if constexpr (Ragged) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to + 2048 * i), "l"(source),
                     "r"(row + 32 * i < from.rows() ? bytes : 0));
      } else {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to + 2048 * i), "l"(source));
      }
    }
    next += 32;
  };
  const auto fetch = [&](int k) {
    if (Ragged || k < steps) {
      fetch_tile(a, a_next, blockIdx.x, k, base + k % stages * tile_bytes);
      fetch_tile(b, b_next, blockIdx.y, k, base + (stages + k % stages) * tile_bytes);
    }
    asm volatile("cp.async.commit_group;");
  };
  const auto load_matrices = [](u32(&to)[4], u32 address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  };

  float sum[4][8][4] = {};
  for (int k = 0; k < stages - 1; ++k) fetch(k);
#pragma unroll 1
  for (int k = 0; k < steps; ++k) {
    asm volatile("cp.async.wait_group %0;" ::"n"(stages - 2) : "memory");
    __syncthreads();
    fetch(k + stages - 1);
    const u32 stage = base + k % stages * tile_bytes;
#pragma unroll
    for (u32 half = 0; half < 2; ++half) {
      const u32 a_at = stage + piece_offset(64 * warp_m + lane % 16, 2 * half + lane / 16);
      const u32 b_at = stage + piece_offset(64 * warp_n + lane / 16 * 8 + lane % 8, 2 * half + lane / 8 % 2);
      u32 x[4][4], y[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        load_matrices(x[i], a_at + 1024 * i);
        load_matrices(y[i], b_at + stages * tile_bytes + 1024 * i);
      }
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        float* const c = sum[i / 8][i % 8];
        const u32 *p = x[i / 8], *q = y[i % 8 / 2] + i % 2 * 2;
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[0]), "r"(q[1]));
      }
    }
  }
  asm volatile("cp.async.wait_group 0;" ::: "memory");
#pragma unroll
  for (int i = 0; i < 128; ++i) {
    const i64 row = 128 * blockIdx.x + 64 * warp_m + i / 32 * 16 + i / 2 % 2 * 8 + lane / 4;
    const i64 col = 128 * blockIdx.y + 64 * warp_n + i / 4 % 8 * 8 + lane % 4 * 2 + i % 2;
    if (row < d.rows() && col < d.cols()) d(row, col) = sum[i / 32][i / 4 % 8][i % 4];
  }
}

template <class Kernel>
bool run(const char* name, Kernel kernel, int m, int n, int k) {
  const example::SmallIntegers a_at{1}, b_at{2};
  const example::Matrix<f16> a(m, k, a_at), b(n, k, b_at);
  example::Matrix<float> d(m, n);
  kernel<<<dim3(ceil_div(m, 128), ceil_div(n, 128)), 128>>>(a.tensor(), b.tensor(), d.tensor());
  return d.holds(name, example::product(a_at, b_at, k));
}

int main() {
  const bool right = run("tile API, whole tiles", by_tiles<false>, 128, 256, 160) &&
                     run("by hand, whole tiles", by_hand<false>, 128, 256, 160) &&
                     run("tile API, any size", by_tiles<true>, 200, 136, 161) &&
                     run("by hand, any size", by_hand<true>, 200, 136, 161);
  return right ? 0 : 1;
}
