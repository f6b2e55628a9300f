// Control flow, calls, the state spaces, barriers, contended atomics, the maths library and wmma.
#include <cuda_fp16.h>
#include <mma.h>

#include "programs.cuh"

namespace hardware {
namespace {

__device__ Word thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void divergence(const Word* in, Word* out) {
  Word x = in[threadIdx.x] % 1000 + 1;
  Word steps = 0;
  while (x != 1) {
    if (++steps == 90 + threadIdx.x % 7) break;
    if (x % 2 == 0) {
      x /= 2;
      continue;
    }
    for (Word i = 0; i < x % 3; ++i) out[128 + threadIdx.x] += in[i + steps];
    x = 3 * x + 1;
  }
  if (steps % 5 == 0) return;
  out[threadIdx.x] = steps << 16 | x;
}

__global__ void jump_table(const Word* in, Word* out) {
  Word x = in[threadIdx.x];
  asm("{ targets: .branchtargets first, second, third;\n"
      "brx.idx %1, targets;\n"
      "first: add.u32 %0, %0, 1;\n"
      "second: mul.lo.u32 %0, %0, 3; bra done;\n"
      "third: not.b32 %0, %0;\n"
      "done: }"
      : "+r"(x)
      : "r"(x % 3));
  out[threadIdx.x] = x;
}

struct Record {
  char tag;
  short small[3];
  double real;
  Word words[3];
};

__device__ __noinline__ Record advance(Record record, Word* counter) {
  record.small[*counter % 3] += record.tag;
  record.real += record.words[++*counter % 3];
  return record;
}

__device__ __noinline__ Word fibonacci(Word n) {
  volatile Word kept[2] = {n, n + 1};
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2) + kept[n % 2];
}

__device__ __noinline__ Word twice(Word x) { return 2 * x; }
__device__ __noinline__ Word reversed(Word x) { return __brev(x); }
__device__ Word (*functions[])(Word) = {twice, reversed, fibonacci};

struct Shape {
  __device__ virtual Word area(Word side) const { return side * side; }
};
struct Triangle : Shape {
  __device__ Word area(Word side) const override { return side * side / 2; }
};
__device__ __noinline__ Word area_of(const Shape& shape, Word side) { return shape.area(side); }

__global__ void calls(const Word* in, Word* out) {
  Word x = in[threadIdx.x];
  Record record{static_cast<char>(x), {1, -2, 3}, 0.5, {x, x >> 3, x >> 9}};
  for (Word i = 0; i < threadIdx.x % 4; ++i) record = advance(record, &x);
  out[threadIdx.x] = record.small[0] + record.small[1] * 3 + record.small[2] * 5 + static_cast<Word>(record.real / 8);
  out[128 + threadIdx.x] = functions[x % 3](x % 9);
  const Shape square;
  const Triangle triangle;
  out[256 + threadIdx.x] = area_of(x % 2 == 0 ? square : triangle, x % 100);
}

__constant__ short primes[8] = {2, 3, 5, 7, -11, 13, 17, 19};
__constant__ float fractions[3] = {0.5F, -0.25F, 1e-3F};
__constant__ Word constants[2] = {77, 78};
__device__ Word squares[4] = {0, 1, 4, 9};
__device__ Word* last_square = &squares[3];
__device__ const char* greeting = "warp and weft";

__device__ __noinline__ Word through_generic(const Word* pointer) {
  return *pointer * 16 + __isGlobal(pointer) + 2 * __isShared(pointer) + 4 * __isLocal(pointer) +
         8 * __isConstant(pointer);
}

__global__ void state_spaces(const Word* in, Word* out) {
  __shared__ Word shared[128];
  Word local[16];
  for (Word i = 0; i < 16; ++i) local[(i * 5 + threadIdx.x) % 16] = in[i];
  shared[127 - threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  const Word x = __ldg(in + threadIdx.x);
  const Word* choices[] = {&in[x % 99], &shared[x % 128], &local[x % 16], &constants[x % 2], last_square};
  out[threadIdx.x] = through_generic(choices[threadIdx.x % 5]);
  out[128 + threadIdx.x] = primes[x % 8] * 1000 + greeting[x % 13] + __float_as_uint(fractions[x % 3]);
  const uint4 wide = __ldcs(reinterpret_cast<const uint4*>(in) + threadIdx.x);
  const char4 narrow = reinterpret_cast<const char4*>(shared)[x % 128];
  __stwt(reinterpret_cast<uint2*>(out + 256) + threadIdx.x, {wide.x ^ wide.w, wide.y + narrow.x * narrow.w});
}

__global__ void named_barriers(const Word* in, Word* out) {
  __shared__ Word mailbox[64];
  Word sum = 0;
  for (Word round = 0; round < 4; ++round) {
    if (threadIdx.x < 64) {
      if (round > 0) asm volatile("bar.sync 2, 128;" ::: "memory");
      mailbox[threadIdx.x] = in[round * 64 + threadIdx.x];
      asm volatile("bar.arrive 1, 128;" ::: "memory");
    } else {
      asm volatile("barrier.sync 1, 128;" ::: "memory");
      sum = sum * 3 + mailbox[(threadIdx.x + 9 * round) % 64];
      if (round < 3) asm volatile("barrier.arrive 2, 128;" ::: "memory");
    }
  }
  out[threadIdx.x] = sum + __syncthreads_count(sum % 2);
  if (threadIdx.x >= 64) return;  // a barrier does not wait for threads that have left
  mailbox[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  out[128 + threadIdx.x] = mailbox[63 - threadIdx.x];
}

__global__ void partial_warp(const Word* in, Word* out) {
  const Word mask = threadIdx.x < 32 ? ~0U : 0x1fffU;
  Word x = in[threadIdx.x];
  x = __reduce_add_sync(mask, x) ^ __ballot_sync(mask, x % 2);
  // Lanes may meet in a shuffle from different branches.
  if (threadIdx.x % 2 == 0) {
    x += __shfl_sync(mask, in[100 + threadIdx.x], 1);
  } else {
    x ^= __shfl_sync(mask, threadIdx.x * 3, 2);
  }
  if (threadIdx.x >= 40) return;
  out[threadIdx.x] = x;
}

__global__ void contended_atomics(const Word* in, Word* out) {
  __shared__ Word bins[16];
  if (threadIdx.x < 16) bins[threadIdx.x] = 0;
  __syncthreads();
  const Word x = in[thread_index()];
  atomicAdd(&bins[x % 16], x >> 8);
  atomicMax(&out[16], x);
  atomicInc(&out[17], 99);
  atomicAdd(reinterpret_cast<float*>(&out[18]), static_cast<float>(x % 8));
  atomicAdd(reinterpret_cast<unsigned long long*>(&out[20]), x);
  for (Word seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS(&out[19], expected, expected + x);
  }
  atomicAdd(&out[32 + atomicAdd(&out[22], 1) % 64], 1);
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
}

// The library's own accuracy rests on approximate instructions, so only the leading bits are kept.
__global__ void maths_library(const Word* in, Word* out) {
  const Word x = in[threadIdx.x];
  const float single = static_cast<float>(x % 4096) / 64 + 0.1F;
  const double twofold = static_cast<double>(x) / 65536;
  const auto wide = static_cast<unsigned __int128>(x) << 70 | in[x % 999];
  out[threadIdx.x] = __float_as_uint(expf(single) + logf(single) + sinf(single * 1e6F) + erff(single / 40)) >> 14;
  out[128 + threadIdx.x] = __double2hiint(pow(twofold, 1.7) * cos(twofold * 1e9) + cbrt(twofold));
  out[256 + threadIdx.x] = static_cast<Word>(wide / (x | 1) % 1000003) + __float_as_uint(fmodf(single, 0.7F));
  out[384 + threadIdx.x] = __vaddus4(x, in[1]) ^ __vabsdiffs2(x, in[2]) ^ __vsadu4(x, in[3]) ^ __vcmpgtu2(x, in[4]);
}

template <class Element, class Sum, int M, int N, int K, class ALayout, class BLayout>
__global__ void wmma_product(const Word* in, Word* out) {
  namespace wmma = nvcuda::wmma;
  __shared__ __align__(32) Element operands[2048];
  for (Word i = threadIdx.x; i < 2048; i += 32) operands[i] = static_cast<Element>(static_cast<int>(in[i] % 9) - 4);
  __syncwarp();
  wmma::fragment<wmma::matrix_a, M, N, K, Element, ALayout> a;
  wmma::fragment<wmma::matrix_b, M, N, K, Element, BLayout> b;
  wmma::fragment<wmma::accumulator, M, N, K, Sum> sum;
  wmma::fill_fragment(sum, static_cast<Sum>(1));
  wmma::load_matrix_sync(a, operands, 32);
  wmma::load_matrix_sync(b, operands + 1024, 32);
  wmma::mma_sync(sum, a, b, sum);
  wmma::store_matrix_sync(reinterpret_cast<Sum*>(out), sum, N, wmma::mem_row_major);
}

}  // namespace

Cases program_cases() {
  using Rows = nvcuda::wmma::row_major;
  using Columns = nvcuda::wmma::col_major;
  Cases cases = asynchronous_programs();
  cases.insert(cases.end(),
               {program("divergence", divergence), program("jump table", jump_table), program("calls", calls),
                program("state spaces", state_spaces), program("named barriers", named_barriers),
                program("partial warp", partial_warp, {.threads = 45}),
                program("contended atomics", contended_atomics, {.blocks = 6}), program("maths library", maths_library),
                program("wmma f16 f32", wmma_product<half, float, 16, 16, 16, Rows, Columns>, {.threads = 32}),
                program("wmma f16 f16", wmma_product<half, half, 32, 8, 16, Columns, Rows>, {.threads = 32}),
                program("wmma s8", wmma_product<signed char, int, 8, 32, 16, Rows, Rows>, {.threads = 32})});
  return cases;
}

}  // namespace hardware
