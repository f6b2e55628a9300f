// The gradient of attention's queries as a pass of its own. It repeats two products of the backward kernel, but needs
// no atomic and no sums in memory. So it repeats bit for bit, and is the faster way for short sequences.
//
// Roles
//   producer    One thread of the last warpgroup. It finds the jobs and starts every load.
//   consumers   Two warpgroups, with 64 queries each.
//
// Barriers
//   jobs        A pipeline of jobs.
//   kept        A pipeline of one stage, with the job's queries and their result's gradient.
//   ring        A pipeline of keys and values.
#pragma once

#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/softmax.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

template <QueryGradientConfig Config, class Scores>
struct QueryGradient {
  using T = ElementOf<Config.type>;
  static constexpr int size = Config.size, queries = Config.queries, keys = Config.keys();

  using QueryTile = HardwareTile<T, queries, size, Order::row>;
  using KeyTile = HardwareTile<T, keys, size, Order::row>;
  using OutputTile = HardwareTile<T, 64, 64, Order::row>;
  using First = decltype(tiled_mma(wgmma_atom<keys, float, T>));
  using Second = decltype(tiled_mma(wgmma_atom<size, float, T>));
  using Logits = decltype(First::template accumulator<64, keys>());
  using Column = typename OnlineSoftmax<Logits>::Column;

  struct Queries {
    QueryTile q, of_out;
  };
  struct Stage {
    KeyTile k, v;
  };
  struct Shared {
    Pipeline<Queries, PipelineShape{.depth = 1, .consumer_threads = 256}> kept;
    Pipeline<Stage, PipelineShape{.depth = Config.stages(), .consumer_threads = 256}> ring;
    StoreQueue<OutputTile, 2> outputs[2];
    JobQueue<2> jobs;

    HEDDLE_DEVICE void init() {
      jobs.init();
      kept.init();
      ring.init();
    }
  };

  const AttentionArguments& call;
  const QueryGradientArguments& tensors;
  const Scores& scores;

  HEDDLE_DEVICE void run() const { run_warp_specialized<2, 40, 232>(*this); }

  HEDDLE_DEVICE void prefetch_descriptors() const { prefetch_maps(tensors.k, tensors.v, tensors.q, tensors.of_out); }

  HEDDLE_DEVICE void produce(Shared& shared) const {
    auto jobs = shared.jobs.producer();
    auto kept = shared.kept.producer();
    auto ring = shared.ring.producer();
    JobFinder<Kept::queries, queries, keys> finder(call, tensors.schedule);
    for (;;) {
      AttentionJob& job = jobs.acquire();
      const bool has_job = finder.next(job, scores);
      jobs.commit();
      if (!has_job) break;
      const auto place_in = [&](const HeadsMap& tensor) {
        return tile_to_load<QueryTile>(tensor, job.head, job.queries, job.first);
      };
      // The job before still has the stage, so L2 is asked meanwhile.
      prefetch<QueryTile>(place_in(tensors.q));
      prefetch<QueryTile>(place_in(tensors.of_out));
#pragma unroll 1
      for (int tile = job.tiles.begin; tile < job.tiles.end; ++tile) {
        Stage& stage = ring.acquire();
        ring.copy(tile_to_load<KeyTile>(tensors.k, job.head / call.group, job.keys, tile * keys), stage.k);
        ring.copy(tile_to_load<KeyTile>(tensors.v, job.head / call.group, job.keys, tile * keys), stage.v);
        ring.commit();
        if (tile != job.tiles.begin) continue;
        Queries& own = kept.acquire();
        kept.copy(place_in(tensors.q), own.q);
        kept.copy(place_in(tensors.of_out), own.of_out);
        kept.commit();
      }
    }
  }

  HEDDLE_DEVICE void consume(Shared& shared, int consumer) const {
    auto jobs = shared.jobs.consumer();
    auto kept = shared.kept.consumer();
    auto ring = shared.ring.consumer();
    auto output = shared.outputs[consumer].template writer<128>();
    for (const AttentionJob* job = &jobs.wait(); job->head >= 0; job = &jobs.wait()) {
      const int first = job->first + 64 * consumer, end = job->tiles.end;
      const Column statistics[] = {statistics_of(*job, first, 0), statistics_of(*job, first, 1)};
      auto of_q = Second::template accumulator<64, size>();
      const Queries& own = kept.wait();
#pragma unroll 1
      for (int tile = job->tiles.begin; tile < end; ++tile) {
        const Stage& stage = ring.wait();
        Logits logits, gradients;
        First::start(logits, own.q.template tile<64, size>(consumer, 0), stage.k, false);
        First::start(gradients, own.of_out.template tile<64, size>(consumer, 0), stage.v, false);
        const MaskedEnds crossed(job->unmasked, tile * keys, keys);
        const auto corner = [&] { return LogitPlace{job->lengths(call), job->head, first, tile * keys}; };
        const auto apply_mask = [&](Logits& unmasked) {
          if (crossed.begins || crossed.ends) mask_keys(unmasked, crossed, scores, corner());
        };
        softmax_gradient<First>(
            scores, call.scale, logits, gradients, [&](int which) { return statistics[which]; },
            queries_by_keys(corner()), apply_mask);
        if (tile + 1 == end) kept.release_after_wgmma();
        Second::multiply(of_q, convert(cast<T>(gradients), Second::a), stage.k.transposed());
        ring.release_after_wgmma();
      }
#pragma unroll
      for (int j = 0; j < size / 64; ++j) {
        output.push(cast<T>(of_q.template tile<64, 64>(0, j) * call.scale),
                    tile_to_store<OutputTile>(tensors.of_q, job->head, job->queries, first, 64 * j));
      }
      release_after_reads(jobs);
    }
    output.finish();
  }

  /// The log-sum-exps or the deltas of 64 queries. Past the end they make every probability zero.
  HEDDLE_DEVICE Column statistics_of(const AttentionJob& job, int first, int which) const {
    constexpr int rows = Config.statistics_rows;
    const int first_tile = call.queries.first_tile_of(job.sequence, rows);
    const auto read = [&](float /*zero*/, int row, int /*col*/) {
      const int query = first + row;
      const i64 index = i64{first_tile + query / rows} * call.heads + job.head;
      return query < job.queries.real ? tensors.statistics.data[(2 * index + which) * rows + query % rows]
             : which == 0             ? -minus_infinity
                                      : 0;
    };
    return map_with_coordinates(read, Column{});
  }
};

}  // namespace heddle::detail
