// The skeleton of the GEMM for sm_100: D = epilogue(A * B^T), persistent, in one block or in a pair of blocks.
// It has run only on the emulator.
//
// Roles
//   epilogue    The first warpgroup. It takes each finished accumulator from tensor memory to the store.
//   scales      With block scales, the second warpgroup. It writes them to each stage.
//   producer    One thread of the next warp. It fills the ring of stages by TMA, for job after job.
//   multiplier  One thread of the last warp, and in a pair only that of the first block. It issues every tcgen05.mma.
//
// Barriers
//   full        One for each stage, in the multiplier's block. The copies and the scales of both blocks complete it.
//   empty       One for each stage, in each block. It is told by tcgen05.commit that the stage's products have ended.
//   summed      One for each of the two accumulators, in each block. A commit tells it that the job's products have
//   ended. stored      One for each accumulator, in the multiplier's block. Every warp of the epilogue arrives on it.
//   PDL         It takes its tensor memory after the wait and before the trigger. A kernel that held columns while it
//               waited could starve the earlier kernel of them, and neither would end.
//
// The roles and the two accumulators follow CUTLASS's kernels for sm_100.
#pragma once

#include "heddle/kernel/gemm/sm100.hpp"
#include "heddle/tile/tcgen05.cuh"

namespace heddle::detail {

template <Sm100GemmConfig Config, class Schedule, class LoadA, class LoadB, class Mainloop, class Store>
struct Sm100Gemm {
  using Mma = typename Mainloop::Mma;
  using Accumulator = typename Mma::Accumulator;
  static constexpr int scale_threads = LoadA::threads > 1 ? LoadA::threads : 0;
  static constexpr int threads = Sm100GemmConfig::threads(scale_threads);

  struct Stage {
    typename LoadA::Stage a;
    typename LoadB::Stage b;
  };

  using Accumulators = AccumulatorPipeline<Mma, Sm100GemmConfig::accumulators>;

  struct Shared {
    Tcgen05Pipeline<Stage, Tcgen05PipelineShape{Config.stages, Mma::blocks, scale_threads}> ring;
    typename Store::Shared store;
    Accumulators accumulators;
    TensorMemory<Accumulators::columns + Config.stages * Mainloop::columns_per_stage, Mma::blocks> memory;
  };

  const Schedule& schedule;
  const LoadA& load_a;
  const LoadB& load_b;
  const Mainloop& mainloop;
  const Store& store;

  /// Launch with `threads` threads and `sizeof(Shared)` bytes, in clusters of the MMA's blocks.
  template <class Epilogue>
  HEDDLE_DEVICE void run(const Epilogue& epilogue) const {
    constexpr int producer = threads / 32 - 2;
    Shared& shared = dynamic_shared<Shared>();
    const int warp = group_index<32>();
    const bool is_elected = is_leader<32>();
    if (warp == producer && is_elected) {
      load_a.prefetch_descriptor();
      load_b.prefetch_descriptor();
      store.prefetch_descriptor();
    }
    shared.ring.init();
    shared.accumulators.init();
    wait_for_earlier_kernels();
    shared.memory.allocate();
    let_later_kernels_start();

    if (warp < 4) {
      finish_tiles(shared, epilogue);
    } else if (warp < producer) {
      if constexpr (scale_threads > 0) write_scales(shared);
    } else if (warp == producer) {
      if (is_elected) fetch(shared);
    } else if (is_elected && (Mma::blocks == 1 || cluster_rank() == 0)) {
      multiply(shared);
    }
    shared.memory.free();
  }

  template <class Visit>
  HEDDLE_DEVICE void for_each_job(Visit visit) const {
    auto jobs = schedule.jobs(blockIdx.x, gridDim.x);
    Job job;
    while (jobs.next(job)) {
      visit(job);
      if constexpr (!Schedule::persistent) break;
    }
  }

  HEDDLE_DEVICE void fetch(Shared& shared) const {
    auto ring = shared.ring.producer();
    for_each_job([&](const Job& job) {
      const auto a = load_a.rows_at(job.of_a());
      const auto b = load_b.rows_at(job.of_b());
#pragma unroll 1
      for (int k_tile = job.first_k_tile; k_tile < job.first_k_tile + job.k_tiles; ++k_tile) {
        Stage& stage = ring.acquire();
        a.load(ring, stage.a, k_tile, true);
        b.load(ring, stage.b, k_tile, true);
        ring.commit();
      }
    });
    ring.drain();
  }

  HEDDLE_DEVICE void write_scales(Shared& shared) const {
    auto ring = shared.ring.producer();
    for_each_job([&](const Job& job) {
      const auto a = load_a.rows_at(job.of_a()).scales;
      const auto b = load_b.rows_at(job.of_b()).scales;
#pragma unroll 1
      for (int k_tile = job.first_k_tile; k_tile < job.first_k_tile + job.k_tiles; ++k_tile) {
        // The loads start before the wait, so that it hides their latency.
        const auto of_a = a.fetch(k_tile);
        const auto of_b = b.fetch(k_tile);
        Stage& stage = ring.acquire();
        LoadA::write_scales(of_a, stage.a);
        LoadB::write_scales(of_b, stage.b);
        ring.commit_writes();
      }
    });
  }

  HEDDLE_DEVICE void multiply(Shared& shared) const {
    auto ring = shared.ring.consumer();
    auto accumulators = shared.accumulators.producer(shared.memory);
    for_each_job([&](const Job& job) {
      const Accumulator accumulator = accumulators.acquire();
#pragma unroll 1
      for (int k_tile = 0; k_tile < job.k_tiles; ++k_tile) {
        const Stage& stage = ring.wait();
        mainloop.start(accumulator, stage, k_tile > 0, shared.memory,
                       Accumulators::columns + ring.index() * Mainloop::columns_per_stage);
        ring.release();
      }
      accumulators.commit();
    });
  }

  template <class Epilogue>
  HEDDLE_DEVICE void finish_tiles(Shared& shared, const Epilogue& epilogue) const {
    auto accumulators = shared.accumulators.consumer(shared.memory);
    auto writer = store.template writer<Accumulator>(shared.store, GroupPosition{});
    for_each_job([&](const Job& job) {
      writer.prefetch(job, epilogue);
      const Accumulator accumulator = accumulators.wait();
      // With no k-tiles, no product has overwritten what the accumulator held before.
#pragma unroll 1
      for (int part = 0; job.k_tiles == 0 && part < Accumulator::cols / 8; ++part)
        copy(fragment<typename Accumulator::Element, 128, 8>(Mma::c), accumulator.template tile<128, 8>(0, part));
      writer.write(job, accumulator, epilogue);
      accumulators.release();
    });
    writer.finish();
  }
};

}  // namespace heddle::detail
