// The skeleton of the Hopper GEMM: D = epilogue(A * B^T), warp-specialised. docs/kernels.md has a picture.
//
// Roles
//   producer    The last warpgroup. One of its threads, or as many as a loader needs, fills the ring of stages for
//               job after job, and runs on into the next tile while the consumers finish this one.
//   consumers   One to three warpgroups. Each runs the mainloop over the stages, and hands its accumulator to
//               the store.
//
// Barriers
//   full        One for each stage. The producer's copies complete it, and consumers wait on it.
//   empty       One for each stage. Every consumer warp arrives on it, in each block that multicasts into the stage,
//               and the producer waits on it.
//   order       For ping-pong only. It lets the two consumers take turns on the tensor cores.
//   PDL         The next kernel may start at once. Each role waits for the earlier one before it uses global memory.
//
// Warp specialisation and ping-pong follow CUTLASS's Hopper kernels.
#pragma once

#include "heddle/kernel/gemm/sm90.hpp"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/turns.cuh"

namespace heddle::detail {

/// A schedule may promise that all of its jobs have k-tiles or none has, which saves the consumers a branch.
template <class Schedule>
concept HasNoMixedJobs = !Schedule::persistent || requires { requires Schedule::all_or_no_jobs_empty; };

/// A loader may promise that its threads copy only scales. Other warps than the leader's then do that, so that TMA's
/// copies need not wait for them, and the consumers need no proxy fence.
template <class Loader>
concept ThreadsCopyOperand = Loader::threads > 1 && !requires { requires Loader::threads_copy_only_scales; };

/// The loader of A may have shared memory beside the stages. Its mainloop then reads A by way of the loader's rows.
template <class Loader>
concept HasOwnMemory = requires { typename Loader::Shared; };

template <class Loader>
struct OwnMemoryOf {
  using type = char;
};
template <HasOwnMemory Loader>
struct OwnMemoryOf<Loader> {
  using type = typename Loader::Shared;
};

template <Sm90GemmConfig Config, class Schedule, class LoadA, class LoadB, class Mainloop, class Store>
struct Sm90Gemm {
  static constexpr int consumers = Mainloop::consumers;
  static constexpr int threads = 128 * (consumers + 1);
  static constexpr bool ping_pong = Mainloop::ping_pong;
  static constexpr int loading_threads = greater(LoadA::threads, LoadB::threads);
  static constexpr bool threads_copy_operand = ThreadsCopyOperand<LoadA> || ThreadsCopyOperand<LoadB>;

  struct Stage {
    [[no_unique_address]] typename LoadA::Stage a;
    typename LoadB::Stage b;
  };

  using Ring = Pipeline<Stage, PipelineShape{.depth = Config.stages,
                                             .consumer_threads = ping_pong ? 128 : 128 * consumers,
                                             .blocks = Config.multicast_blocks,
                                             .copying_threads = loading_threads > 1 ? loading_threads : 0,
                                             .wgmma_reads_copies = threads_copy_operand}>;

  struct Shared {
    Ring ring;
    Either<Store::reuses_stages, char, typename Store::Shared> store;
    Turns<consumers> order;
    typename OwnMemoryOf<LoadA>::type of_a;
  };

  const Schedule& schedule;
  const LoadA& load_a;
  const LoadB& load_b;
  const Mainloop& mainloop;
  const Store& store;

  /// Launch with `threads` threads and `sizeof(Shared)` bytes, in the clusters that the schedule expects.
  template <class Epilogue>
  HEDDLE_DEVICE void run(const Epilogue& epilogue) const {
    Shared& shared = dynamic_shared_in_register<Shared>();
    const int warpgroup = group_index<128>();
    const bool is_producers_leader = warpgroup == consumers && is_leader<128>();
    if (is_producers_leader) {
      load_a.prefetch_descriptor();
      load_b.prefetch_descriptor();
      store.prefetch_descriptor();
    }
    if constexpr (ping_pong) shared.order.init();
    if constexpr (HasOwnMemory<LoadA>) {
      shared.of_a.init();
      __syncthreads();  // A cluster's barrier, with which the ring is published, orders nothing else.
    }
    shared.ring.init();
    let_later_kernels_start();

    if (warpgroup == consumers) {
      if constexpr (Config.producer_registers > 0) lower_registers_to<Config.producer_registers>();
      if constexpr (threads_copy_operand) {
        if (group_index<32>() % 4 < loading_threads / 32) produce(shared, is_producers_leader);
      } else if (loading_threads > 1 && group_index<32>() % 4 >= 4 - loading_threads / 32) {
        produce(shared, false);
      } else if (is_producers_leader) {
        produce(shared, true);
      }
    } else {
      if constexpr (Config.consumer_registers > 0) raise_registers_to<Config.consumer_registers>();
      consume(shared, epilogue, warpgroup);
    }
  }

  HEDDLE_DEVICE void produce(Shared& shared, bool is_leader) const {
    // A part that reads offsets or indices needs the wait first. Otherwise the first loads are prepared before it.
    constexpr bool waits_first = Schedule::reads_memory || LoadA::reads_memory || LoadB::reads_memory;
    if constexpr (waits_first) wait_for_earlier_kernels();
    auto ring = shared.ring.producer();
    auto jobs = schedule.jobs(blockIdx.x, gridDim.x);
    bool has_waited = waits_first;
    Job job;
    for (int index = 0; jobs.next(job); ++index) {
      const auto a = rows_of_a(shared, job, index);
      const auto b = load_b.rows_at(job.of_b());
      if (!has_waited) {
        for (int i = 0; i < min(Config.prefetch, job.k_tiles); ++i) {
          a.prefetch(job.first_k_tile + i);
          b.prefetch(job.first_k_tile + i);
        }
        wait_for_earlier_kernels();
        has_waited = true;
      }
#pragma unroll 1
      for (int k_tile = job.first_k_tile; k_tile < job.first_k_tile + job.k_tiles; ++k_tile) {
        Stage& stage = ring.acquire();
        a.load(ring, stage.a, k_tile, is_leader);
        b.load(ring, stage.b, k_tile, is_leader);
        if constexpr (loading_threads > 1) {
          is_leader && !threads_copy_operand ? ring.commit() : ring.commit_group(is_leader);
        } else {
          ring.commit();
        }
      }
      if constexpr (!Schedule::persistent) break;
    }
    ring.drain();
  }

  template <class Epilogue>
  HEDDLE_DEVICE void consume(Shared& shared, const Epilogue& epilogue, int consumer) const {
    static_assert(!Store::reuses_stages || !Schedule::persistent,
                  "heddle: a store that reuses the stages needs a schedule that gives a block only one job");
    using Accumulator = typename Mainloop::Accumulator;
    const GroupPosition position = Mainloop::position_of(consumer);
    auto ring = shared.ring.consumer();
    auto turn = shared.order.of(consumer);
    auto writer = store.template writer<Accumulator>(memory_for_store(shared), position);
    Accumulator accumulator = {};
    wait_for_earlier_kernels();
    auto jobs = schedule.jobs(blockIdx.x, gridDim.x);
    Job job;
    for (int index = 0; jobs.next(job); ++index) {
      if (ping_pong && index % consumers != consumer) {
        ring.skip(job.k_tiles);
      } else {
        writer.prefetch(job, epilogue);
        const auto& multiplier = mainloop_for(shared, job, index, position);
        if (ping_pong && job.k_tiles > 0) turn.wait();
        // With no k-tiles, no wgmma overwrites the sums of the job before, and none passes the turn.
        if constexpr (!HasNoMixedJobs<Schedule>) {
          if (job.k_tiles == 0) accumulator = {};
          if (ping_pong && job.k_tiles == 0) {
            turn.wait();
            turn.pass();
          }
        }
        multiplier.run(accumulator, ring, job.k_tiles, position, [&](int k_tile) {
          if (ping_pong && k_tile + 1 == job.k_tiles) turn.pass();
          writer.overlap(k_tile);
        });
        writer.write(job, accumulator, epilogue);
      }
      if constexpr (!Schedule::persistent) break;
    }
    writer.finish();
  }

  /// `index` counts the block's jobs.
  HEDDLE_DEVICE auto rows_of_a(Shared& shared, const Job& job, int index) const {
    if constexpr (HasOwnMemory<LoadA>) {
      return load_a.rows_at(job, index, shared.of_a);
    } else {
      return load_a.rows_at(RangeOfA(job));
    }
  }

  HEDDLE_DEVICE decltype(auto) mainloop_for(Shared& shared, const Job& job, int index, GroupPosition position) const {
    if constexpr (HasOwnMemory<LoadA>) {
      return mainloop.reading(rows_of_a(shared, job, index), position);
    } else {
      return mainloop;
    }
  }

  HEDDLE_DEVICE static typename Store::Shared& memory_for_store(Shared& shared) {
    if constexpr (Store::reuses_stages) {
      return shared.ring.template reused_as<typename Store::Shared>();
    } else {
      return shared.store;
    }
  }
};

}  // namespace heddle::detail
