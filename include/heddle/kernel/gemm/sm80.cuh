// The skeleton of the GEMM for sm_80 and later: D = epilogue(A * B^T), for operands of any type, order and alignment.
//
// Roles
//   Every thread both loads and multiplies. The block keeps a ring of stages filled by cp.async, one stage short of
//   full, and each warp multiplies its own part of the tile and then stores it.
//
// Barriers
//   k-tile      Once in each k-tile, a thread waits for its oldest group of copies and the block synchronises. The next
//               stage is then full, and the one before is free to be filled again.
//   job         The block synchronises before the store takes over the stages' memory, and again before the next job.
//   PDL         The block waits for the kernel before at its start, and lets the next one start after its mainloop.
#pragma once

#include "heddle/kernel/gemm/sm80.hpp"
#include "heddle/kernel/mainloop/mma_sync.cuh"
#include "heddle/tile/barrier.cuh"
#include "heddle/tile/copy.cuh"

namespace heddle::detail {

/// A loader whose stage is more than one plain tile gives its type, for the operand as which the mainloop reads it.
template <class Loader, class Operand>
struct StageOf {
  using type = SolvedStage<Loader, Operand>;
};
template <class Loader, class Operand>
  requires requires { typename Loader::template StageFor<Operand>; }
struct StageOf<Loader, Operand> {
  using type = typename Loader::template StageFor<Operand>;
};

template <Sm80GemmConfig Config, class Schedule, class LoadA, class LoadB, class Mainloop, class Store>
struct Sm80Gemm {
  static constexpr int threads = 32 * Mainloop::warps;

  union Shared {
    struct {
      typename StageOf<LoadA, decltype(Mainloop::Mma::a)>::type a[Config.stages];
      typename StageOf<LoadB, decltype(Mainloop::Mma::b)>::type b[Config.stages];
    } ring;
    typename Store::Shared store;
  };

  /// The ring, as one warp's mainloop sees it.
  struct Stages {
    Shared& shared;
    GroupPosition position;
    int current = Config.stages - 1;
    int free = 0;

    HEDDLE_DEVICE void advance() {
      wait_copies<Config.stages - 2>();
      __syncthreads();
      free = current;
      current = current + 1 == Config.stages ? 0 : current + 1;
    }
    HEDDLE_DEVICE const auto& stage_of_a() const { return shared.ring.a[current]; }
    HEDDLE_DEVICE const auto& stage_of_b() const { return shared.ring.b[current]; }
    HEDDLE_DEVICE auto a(int k_block) const { return Mainloop::a_of(stage_of_a(), position, k_block); }
    HEDDLE_DEVICE auto b(int k_block, int /*half*/) const { return Mainloop::b_of(stage_of_b(), position, k_block); }
  };

  const Schedule& schedule;
  const LoadA& load_a;
  const LoadB& load_b;
  const Mainloop& mainloop;
  const Store& store;

  /// Launch with `threads` threads and `sizeof(Shared)` bytes.
  template <class Epilogue>
  HEDDLE_DEVICE void run(const Epilogue& epilogue) const {
    using Result = decltype(Mainloop::result(typename Mainloop::Accumulator{}));
    Shared& shared = dynamic_shared<Shared>();
    const GroupPosition position = Mainloop::position_of(group_index<32>());
    auto writer = store.template writer<Result>(shared.store, position);
    wait_for_earlier_kernels();
    auto jobs = schedule.jobs(blockIdx.x, gridDim.x);
    for (Job job; jobs.next(job);) {
      const Result result = Mainloop::result(multiply(shared, job, position));
      let_later_kernels_start();
      writer.write(job, result, epilogue);
      // A loop would cost registers for everything that the compiler hoists out of it.
      if constexpr (!Schedule::persistent) break;
      __syncthreads();
    }
    writer.finish();
  }

  HEDDLE_DEVICE auto multiply(Shared& shared, const Job& job, GroupPosition position) const {
    auto a = load_a.rows_at(RangeOfA(job));
    auto b = load_b.rows_at(job.of_b());
    typename Mainloop::Accumulator accumulator[1] = {};
#pragma unroll 1
    for (int stage = 0; stage < Config.stages - 1; ++stage) {
      a.template load_next<false>(shared.ring.a[stage]);
      b.template load_next<false>(shared.ring.b[stage]);
      commit_copies();
    }
    Stages stages{shared, position};
    typename Mainloop::template Pipeline<Stages> pipeline(stages);
    const auto multiply_k_tile = [&]<bool Interior>() {
      pipeline.multiply(accumulator, [&](int k_block) {
        if (k_block == 0) a.template load_next<Interior>(shared.ring.a[stages.free]);
        if (k_block == (Mainloop::k_blocks - 1) / 2) {
          b.template load_next<Interior>(shared.ring.b[stages.free]);
          commit_copies();
        }
      });
    };
    // Tests for edges would take a third of the instructions, so the k-tiles that need none have a loop of their own.
    const int interior = min(a.interior_k_tiles(), b.interior_k_tiles());
    int done = 0;
#pragma unroll 1
    for (; done < interior; ++done) multiply_k_tile.template operator()<true>();
#pragma unroll 1
    for (; done < job.k_tiles; ++done) multiply_k_tile.template operator()<false>();
    wait_copies();
    __syncthreads();
    return accumulator[0];
  }
};

}  // namespace heddle::detail
