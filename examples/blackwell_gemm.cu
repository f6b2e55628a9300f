// persistent_gemm.cu for sm_100a, where a pair of blocks multiplies with tcgen05 into tensor memory.
//
// One thread fetches, one thread multiplies, and a warpgroup stores each tile while the next is summed in a second
// accumulator. It has run only on the emulator: heddle check examples/blackwell_gemm.cu --arch sm_100a
#include "heddle/tile.cuh"
#include "heddle/tile/tcgen05.cuh"
#include "matrix.hpp"

using namespace heddle;

constexpr auto mma = tiled_mma(tcgen05_atom<256, 256, float, bf16>);

// Each block of the pair holds 128 rows of A, and half of B.
using ATile = SharedTile<bf16, 128, 64, tma_order<Order::row>, read_in_place(mma.a)>;
using BTile = SharedTile<bf16, 128, 64, tma_order<Order::row>, read_in_place(mma.b)>;
using DTile = HardwareTile<bf16, 128, 64, Order::row>;

struct Stage {
  ATile a;
  BTile b;
};

struct Shared {
  Tcgen05Pipeline<Stage, Tcgen05PipelineShape{.depth = 5, .blocks = 2}> pipeline;
  AccumulatorPipeline<decltype(mma), 2> accumulators;
  TensorMemory<512, 2> memory;
  StoreQueue<DTile, 2> outputs;
};

struct Problem {
  TmaFor<ATile> a;
  TmaFor<BTile> b;
  TmaFor<DTile> d;
  int down, across, k_tiles;  // Squares of 256x256, one to a pair, and k-tiles.

  /// Calls `visit(i, j)` for this block's tiles of 128x256.
  template <class Visit>
  __device__ void for_each_tile(Visit visit) const {
    for (int square = blockIdx.x / 2; square < down * across; square += gridDim.x / 2)
      visit(2 * (square % down) + cluster_rank(), square / down);
  }
};

__device__ void produce(const Problem& problem, Shared& shared) {
  auto producer = shared.pipeline.producer();
  problem.for_each_tile([&](int i, int j) {
    for (int k = 0; k < problem.k_tiles; ++k) {
      Stage& stage = producer.acquire();
      producer.copy(problem.a.tile(i, k), stage.a);
      producer.copy(problem.b.tile(2 * j + cluster_rank(), k), stage.b);
      producer.commit();
    }
  });
  producer.drain();
}

__device__ void issue_products(const Problem& problem, Shared& shared) {
  auto stages = shared.pipeline.consumer();
  auto accumulators = shared.accumulators.producer(shared.memory);
  problem.for_each_tile([&](int /*i*/, int /*j*/) {
    const auto acc = accumulators.acquire();
    for (int k = 0; k < problem.k_tiles; ++k) {
      const Stage& stage = stages.wait();
      mma.start(acc, stage.a, stage.b, /*accumulate*/ k > 0);
      stages.release();
    }
    accumulators.commit();
  });
}

__device__ void store(const Problem& problem, Shared& shared) {
  auto accumulators = shared.accumulators.consumer(shared.memory);
  auto output = shared.outputs.writer<128>();
  problem.for_each_tile([&](int i, int j) {
    const auto acc = accumulators.wait();
    for (int part = 0; part < 4; ++part) {
      const auto sums = load(acc.tile<128, 64>(0, part), tmem_shape<16, 256>);
      output.push(cast<bf16>(sums), problem.d.tile(i, 4 * j + part));
    }
    accumulators.release();
  });
  output.finish();
}

__global__ void __cluster_dims__(2) __launch_bounds__(192, 1) multiply(const __grid_constant__ Problem problem) {
  Shared& shared = dynamic_shared<Shared>();
  shared.pipeline.init();
  shared.accumulators.init();
  shared.memory.allocate();
  if (const int warp = group_index<32>(); warp < 4) {
    store(problem, shared);
  } else if (is_leader<32>()) {
    if (warp == 4) produce(problem, shared);
    if (warp == 5 && cluster_rank() == 0) issue_products(problem, shared);
  }
  shared.memory.free();
}

/// D = A * B^T, for K of at least 1 and N a multiple of 8.
void gemm(AlignedTensor<const bf16> a, AlignedTensor<const bf16> b, AlignedTensor<bf16> d, int multiprocessors) {
  const int down = ceil_div(d.rows(), 256), across = ceil_div(d.cols(), 256), k_tiles = ceil_div(a.cols(), 64);
  const Problem problem{make_tma<ATile>(a), make_tma<BTile>(b), make_tma<DTile>(d), down, across, k_tiles};
  example::check(cudaFuncSetAttribute(multiply, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
  multiply<<<2 * min(down * across, multiprocessors / 2), 192, sizeof(Shared)>>>(problem);
}

int main() {
  const int m = 600, n = 264, k = 130;
  const example::SmallIntegers a_at{1}, b_at{2};
  const example::Matrix<bf16> a(m, k, a_at), b(n, k, b_at);
  example::Matrix<bf16> d(m, n);

  gemm(a.tensor(), b.tensor(), d.tensor(), 4);
  return d.holds("Blackwell GEMM", example::product(a_at, b_at, k)) ? 0 : 1;
}
