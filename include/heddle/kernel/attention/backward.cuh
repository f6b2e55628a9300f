// Attention's backward pass on Hopper, after FlashAttention-3's.
//
// A block keeps a tile of keys and values with their gradients, and streams past it the queries and the result's
// gradient of every head that shares them. It computes the probabilities and their gradient transposed, so that both
// are already the A of the products that follow, in registers. What becomes of q's gradient is left to a part.
//
// Roles
//   producer    One thread of the last warpgroup. It finds the jobs and starts every load.
//   consumers   Two warpgroups. While one does its exponentials, the other has the tensor cores.
//
// Barriers
//   jobs        A pipeline of jobs.
//   kept        A pipeline of one stage, with the job's keys and values.
//   ring        A pipeline of the queries, the result's gradient and the rows' statistics.
#pragma once

#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/softmax.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

template <AttentionBackwardConfig Config, class Scores, class QueryGradient>
struct AttentionBackward {
  using T = ElementOf<Config.type>;
  static constexpr int size = Config.size, queries = Config.queries, keys = Config.keys(), cols = Config.cols();

  using KeyTile = HardwareTile<T, keys, size, Order::row>;
  using QueryTile = HardwareTile<T, queries, size, Order::row>;
  using StatisticsTile = SharedTile<float, 2, queries>;
  using OutputTile = HardwareTile<T, 64, cols, Order::row>;
  using First = decltype(tiled_mma(wgmma_atom<queries, float, T>));
  using Second = decltype(tiled_mma(wgmma_atom<cols, float, T>));
  using Logits = decltype(First::template accumulator<64, queries>());

  struct KeysAndValues {
    KeyTile k, v;
  };
  /// The consumers have no registers to spare for these.
  struct Step {
    int head;
    int first_query;
    int index;  ///< Among the tiles of queries of all heads.
  };
  struct Stage {
    QueryTile q, of_out;
    StatisticsTile statistics;
    Step step;
  };
  struct Shared {
    Pipeline<KeysAndValues, PipelineShape{.depth = 1, .consumer_threads = 256}> kept;
    Pipeline<Stage, PipelineShape{.depth = Config.stages, .consumer_threads = 256}> ring;
    StoreQueue<typename QueryGradient::template Staging<OutputTile>, 1> outputs[2];
    typename QueryGradient::Shared query_gradient;
    JobQueue<2> jobs;

    HEDDLE_DEVICE void init() {
      query_gradient.init();
      jobs.init();
      kept.init();
      ring.init();
    }
  };

  const AttentionArguments& call;
  const AttentionBackwardArguments& tensors;
  const Scores& scores;
  const QueryGradient& query_gradient;

  HEDDLE_DEVICE void run() const { run_warp_specialized<2, 24, 240>(*this); }

  HEDDLE_DEVICE void prefetch_descriptors() const { prefetch_maps(tensors.k, tensors.v, tensors.q, tensors.of_out); }

  HEDDLE_DEVICE int steps_of(const AttentionJob& job) const {
    return (job.tiles.end - job.tiles.begin) * tensors.job_heads.value;
  }

  HEDDLE_DEVICE void produce(Shared& shared) const {
    auto jobs = shared.jobs.producer();
    auto kept = shared.kept.producer();
    auto ring = shared.ring.producer();
    JobFinder<Kept::keys, keys, queries> finder(call, tensors.schedule);
    for (;;) {
      AttentionJob& job = jobs.acquire();
      const bool has_job = finder.next(job, scores);
      jobs.commit();
      if (!has_job) break;
      const auto place_in = [&](const HeadsMap& tensor) {
        return tile_to_load<KeyTile>(tensor, job.head * tensors.job_heads.value / call.group, job.keys, job.first);
      };
      // The job before still has the stage, so L2 is asked meanwhile.
      prefetch<KeyTile>(place_in(tensors.k));
      prefetch<KeyTile>(place_in(tensors.v));
#pragma unroll 1
      for (int step = 0; step < steps_of(job); ++step) {
        load_queries(ring, job, step);
        if (step > 0) continue;
        KeysAndValues& own = kept.acquire();
        kept.copy(place_in(tensors.k), own.k);
        kept.copy(place_in(tensors.v), own.v);
        kept.commit();
      }
    }
  }

  /// The last queries come first. Every job of a causal head needs those, so jobs that start together read the same
  /// ones.
  template <class Producer>
  HEDDLE_DEVICE void load_queries(Producer& ring, const AttentionJob& job, u32 step) const {
    const int head = job.head * tensors.job_heads.value + tensors.job_heads.take_from(step),
              tile = job.tiles.end - 1 - step;
    // With no queries at all there are no statistics, and zeros come from before the array.
    const int index = call.queries.length > 0 ? (job.first_numbered_tile + tile) * call.heads + head : -1;
    Stage& stage = ring.acquire();
    stage.step = {head, tile * queries, index};
    ring.copy(tile_to_load<QueryTile>(tensors.q, head, job.queries, tile * queries), stage.q);
    ring.copy(tile_to_load<QueryTile>(tensors.of_out, head, job.queries, tile * queries), stage.of_out);
    fence_for_async();  // Threads have read the last ones, and a fence costs less here than in each of them.
    ring.copy(TmaFor<StatisticsTile>::from(tensors.statistics).tile(index, 0), stage.statistics);
    ring.commit();
  }

  HEDDLE_DEVICE void consume(Shared& shared, int consumer) const {
    const int row = keys == 128 ? consumer : 0, col = keys == 128 ? 0 : consumer;
    auto jobs = shared.jobs.consumer();
    auto kept = shared.kept.consumer();
    auto ring = shared.ring.consumer();
    // The writer of a single tile has no state worth a register, so it is made where it is used.
    const auto output = [&] { return shared.outputs[consumer].template writer<128>(); };
    auto of_q = query_gradient.adder(shared.query_gradient, consumer);

    for (const AttentionJob* job = &jobs.wait(); job->head >= 0; job = &jobs.wait()) {
      auto of_k = Second::template accumulator<64, cols>(), of_v = of_k;
      const KeysAndValues& own = kept.wait();
#pragma unroll 1
      for (int left = steps_of(*job); left > 0; --left) {
        const Stage& stage = ring.wait();
        Logits logits, gradients;
        First::start(logits, own.k.template tile<64, size>(row, 0), stage.q, false);
        First::start(gradients, own.v.template tile<64, size>(row, 0), stage.of_out, false);
        differentiate(logits, gradients, *job, stage, 64 * row);

        auto probabilities = convert(cast<T>(logits), Second::a), of_logits = convert(cast<T>(gradients), Second::a);
        Second::start(of_v, probabilities, stage.of_out.transposed().template tile<cols, queries>(col, 0));
        of_q.share(of_logits);
        // The term of q's gradient comes before k's, so that it is stored while the tensor cores still have work.
        of_q.start(own.k);
        Second::start(of_k, of_logits, stage.q.transposed().template tile<cols, queries>(col, 0));
        of_q.add(output(), stage.step.index);
        Second::wait(of_k, of_v, probabilities, of_logits);
        release_after_reads(ring);
      }
      kept.release_after_wgmma();
      const auto place_in = [&](const HeadsMap& tensor) {
        return tile_to_store<OutputTile>(tensor, job->head, job->keys, job->first + 64 * row, cols * col);
      };
      output().template push<OutputTile>(cast<T>(of_v), place_in(tensors.of_v));
      output().template push<OutputTile>(cast<T>(of_k * call.scale), place_in(tensors.of_k));
      release_after_reads(jobs);
    }
    output().finish();
  }

  HEDDLE_DEVICE void differentiate(Logits& logits, Logits& gradients, const AttentionJob& job, const Stage& stage,
                                   int first_row) const {
    const LogitPlace corner{{}, stage.step.head, stage.step.first_query, job.first + first_row};
    // If it knew their alignment, the compiler would give every load of the statistics an address of its own.
    const StatisticsTile& all_statistics = *in_register(&stage.statistics);
    const auto statistics = [&](int which) {
      return load(all_statistics.template tile<1, queries>(which, 0), owners(Logits::owners, each_col));
    };
    const auto place_of = [&, sequence = job.lengths(call)](int row, int col) {
      return LogitPlace{sequence, corner.head, corner.query + col, corner.key + row};
    };
    const MaskedEnds crossed(job.unmasked, corner.query, queries);
    softmax_gradient<First>(scores, call.scale, logits, gradients, statistics, place_of, [&](Logits& tile) {
      if (!crossed.begins && !crossed.ends) return;
      mask(tile, crossed, corner.query, [&, sequence = job.lengths(call)](int row) {
        const int key = corner.key + row;
        return key < sequence.keys ? scores.queries_of(sequence, key) : Interval{};
      });
    });
  }
};

}  // namespace heddle::detail
