// Attention's forward pass on Hopper. examples/attention.cu teaches the method on a simpler kernel.
//
// A block keeps a tile of queries, and streams keys and values past it. In each step a consumer starts two products:
// that of its queries with the next keys, and that of the last probabilities with their values. The softmax of the
// first then runs beside the second. The steps run on from one job into the next, so a short job costs no more for each
// tile than a long one.
//
// Finding the rows' maxima is a large part of the softmax, and in bf16 any logit of the row will do in their place
// unless another is vastly larger. So once every row has a maximum, the steps speculate that it can stay. One that
// overflows computes its logits again and raises the maxima, and the rest of its job does not speculate.
//
// Roles
//   producer    One thread of the last warpgroup. It finds the jobs and starts every load.
//   consumers   Two or three warpgroups, with 64 queries each.
//
// Barriers
//   jobs        A pipeline of jobs. A consumer holds the one that it is on, and the one whose result it has yet to
//               store.
//   ring        A pipeline of keys and values in turn, where the values are one step behind. Queries that go on into
//               registers pass through it too.
//   queries     A pipeline of the queries that wgmma reads in place.
//   turns       The consumers may take turns at starting their products, as in FlashAttention-3.
#pragma once

#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/softmax.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"
#include "heddle/tile/turns.cuh"

namespace heddle::detail {

template <AttentionForwardConfig Config, class Scores>
struct AttentionForward {
  using T = ElementOf<Config.type>;
  static constexpr int consumers = Config.consumers(), size = Config.size;
  /// f16 has too little range for large probabilities, a bias such as ALiBi's raises the maxima in every tile, and
  /// larger heads hide their softmax anyway.
  static constexpr bool speculates = Config.type == Type::bf16 && !ChangesLogits<Scores> && size <= 128;
  /// Two consumers with small heads fall into step by themselves, and are faster if neither is held back.
  static constexpr bool takes_turns = consumers > 2 || size > 128;

  using QueryTile = HardwareTile<T, Config.queries, size, Order::row>;
  using KeyTile = HardwareTile<T, Config.keys, size, Order::row>;
  using OutputTile = HardwareTile<T, 64, 64, Order::row>;
  using First = decltype(tiled_mma(wgmma_atom<Config.keys, float, T>));
  using Second = decltype(tiled_mma(wgmma_atom<size, float, T>));
  using Logits = decltype(First::template accumulator<64, Config.keys>());
  using Accumulator = decltype(Second::template accumulator<64, size>());
  using Softmax = OnlineSoftmax<Logits>;

  struct Shared {
    Pipeline<KeyTile, PipelineShape{.depth = Config.stages, .consumer_threads = 128 * consumers}> ring;
    Pipeline<Either<Config.queries_in_registers(), char, QueryTile>,
             PipelineShape{.depth = Config.query_stages(), .consumer_threads = 128 * consumers}>
        queries;
    StoreQueue<OutputTile, 2> outputs[consumers];
    JobQueue<consumers> jobs;
    Turns<consumers> turns;

    HEDDLE_DEVICE void init() {
      turns.init();
      jobs.init();
      queries.init();
      ring.init();
    }
  };

  const AttentionArguments& call;
  const AttentionForwardArguments& tensors;
  const Scores& scores;

  HEDDLE_DEVICE void run() const {
    run_warp_specialized<consumers, consumers == 2 ? 40 : 32, consumers == 2 ? 232 : 160>(*this);
  }

  HEDDLE_DEVICE void prefetch_descriptors() const { prefetch_maps(tensors.k, tensors.v, tensors.q, tensors.out); }

  HEDDLE_DEVICE void produce(Shared& shared) const {
    auto jobs = shared.jobs.producer();
    auto queries = shared.queries.producer();
    auto ring = shared.ring.producer();
    JobFinder<Kept::queries, Config.queries, Config.keys> finder(call, tensors.schedule);
    // The block's first step has no probabilities yet, and gets no rows of values for them.
    auto values = tile_to_load<KeyTile>(tensors.v, 0, {}, 0);
    for (;;) {
      AttentionJob& job = jobs.acquire();
      const bool has_job = finder.next(job, scores);
      jobs.commit();
      if (!has_job) break;
      const auto q = tile_to_load<QueryTile>(tensors.q, job.head, job.queries, job.first);
      auto keys = tile_to_load<KeyTile>(tensors.k, job.head / call.group, job.keys, job.tiles.begin * Config.keys);
      if constexpr (Config.queries_in_registers()) ring.push(q);
      ring.push(keys);
      ring.push(values);
      if constexpr (!Config.queries_in_registers()) queries.push(q);
      values = tile_to_load<KeyTile>(tensors.v, job.head / call.group, job.keys, job.tiles.begin * Config.keys);
#pragma unroll 1
      for (int left = job.tiles.end - job.tiles.begin; left > 1; --left) {
        keys = keys.moved(Config.keys, 0);
        ring.push(keys);
        ring.push(values);
        values = values.moved(Config.keys, 0);
      }
    }
    ring.push(values);
  }

  HEDDLE_DEVICE void consume(Shared& shared, int consumer) const {
    auto jobs = shared.jobs.consumer();
    auto queries = shared.queries.consumer();
    auto ring = shared.ring.consumer();
    auto output = shared.outputs[consumer].template writer<128>();
    auto turn = shared.turns.of(consumer);
    Logits logits = {};
    Accumulator accumulator = {};
    auto probabilities = convert(cast<T>(logits), Second::a);
    Softmax softmax;
    const KeyTile* next = &ring.wait();
    const AttentionJob* unstored = nullptr;
    bool has_sums = false;
    const float factor = exponent_factor<Scores>(call.scale);

    const auto take_queries = [&] {
      if constexpr (Config.queries_in_registers()) {
        const auto loaded = load(next->template tile<64, size>(consumer, 0), First::a);
        ring.release();
        next = &ring.wait();
        return loaded;
      } else {
        return queries.wait().template tile<64, size>(consumer, 0);
      }
    };

    // It returns when the first product is ready.
    const auto start_products = [&](const auto& q) {
      if constexpr (takes_turns) turn.wait();
      First::start(logits, q, *next, false);
      Second::start(accumulator, probabilities, ring.wait().transposed(), has_sums);
      if constexpr (takes_turns) turn.pass();
      First::template wait<1>(logits);
    };

    for (const AttentionJob* job = &jobs.wait(); job->head >= 0; job = &jobs.wait()) {
      const auto q = take_queries();
      const int end = job->tiles.end;
      const auto prepare_logits = [&](int tile) {
        const MaskedEnds crossed(job->unmasked, tile * Config.keys, Config.keys);
        const auto corner = [&] {
          return LogitPlace{job->lengths(call), job->head, job->first + 64 * consumer, tile * Config.keys};
        };
        change_logits(scores, call.scale, queries_by_keys(corner()), logits);
        if (crossed.begins || crossed.ends) mask_keys(logits, crossed, scores, corner());
      };
      const auto release_keys = [&](int tile) {
        ring.release_after_wgmma();
        if (!Config.queries_in_registers() && tile + 1 == end) queries.release_after_wgmma();
      };
      const auto step = [&](int tile) {
        start_products(q);
        release_keys(tile);
        prepare_logits(tile);
        const auto correction = softmax.add(logits, factor);
        next = &ring.wait();
        Second::wait(accumulator, probabilities);
        ring.release_after_wgmma();
        probabilities = convert(cast<T>(logits), Second::a);
        return correction;
      };
      const auto speculative_step = [&](int tile) {
        const KeyTile& keys = *next;
        start_products(q);
        prepare_logits(tile);
        const bool is_added = softmax.try_to_add(logits, factor);
        next = &ring.wait();
        Second::wait(accumulator, probabilities);
        if (!is_added) [[unlikely]] {
          First::start(logits, q, keys, false);
          First::wait(logits);
          prepare_logits(tile);
          accumulator *= softmax.add(logits, factor);
        }
        release_keys(tile);
        ring.release_after_wgmma();
        probabilities = convert(cast<T>(logits), Second::a);
        return is_added;
      };

      // The first step ends the sums of the job before.
      const Softmax ended = softmax;
      softmax = {};
      int tile = job->tiles.begin;
      step(tile);
      if (unstored != nullptr) {
        store(output, *unstored, consumer, accumulator, ended);
        release_after_reads(jobs);
      }
      unstored = job;
      has_sums = false;
      ++tile;
      // Under a window, some rows meet their first key only in a later tile, and have no maximum before that.
      for (int exact_end = speculates ? min(job->unmasked.begin / Config.keys + 1, end) : end;; exact_end = end) {
#pragma unroll 1
        for (; tile < exact_end; has_sums = true) Softmax::correct(accumulator, step(tile++));
        if constexpr (speculates) {
#pragma unroll 1
          for (bool is_added = true; tile < end && is_added; has_sums = true) is_added = speculative_step(tile++);
        }
        if (tile == end) break;
      }
    }
    Second::start(accumulator, probabilities, next->transposed(), has_sums);
    Second::wait(accumulator);
    if (unstored != nullptr) store(output, *unstored, consumer, accumulator, softmax);
    output.finish();
  }

  template <class Writer>
  HEDDLE_DEVICE void store(Writer& output, const AttentionJob& job, int consumer, const Accumulator& accumulator,
                           const Softmax& softmax) const {
    const int first = job.first + 64 * consumer;
    const float sink = sink_of(call.sinks, job.head);
    auto factors = reduce(softmax.sums, partial_sums);
#pragma unroll
    for (int slot = 0; slot < factors.size; ++slot) {
      const int query = first + factors.coordinate(slot).row;
      FinishedRow row = finish_row(softmax.maxima[slot], factors[slot], sink);
      if (query >= job.queries.real) row = {0, minus_infinity};
      factors.set(slot, row.factor);
      // Four neighbouring threads hold each row.
      if (call.log_sum_exp.data != nullptr && query < job.queries.all && threadIdx.x % 4 == 0)
        element_at<float>(call.log_sum_exp, job.queries.batch, job.head, job.queries.first + query) = row.log_sum_exp;
    }
#pragma unroll
    for (int j = 0; j < size / 64; ++j) {
      output.push(cast<T>(accumulator.template tile<64, 64>(0, j) * factors),
                  tile_to_store<OutputTile>(tensors.out, job.head, job.queries, first, 64 * j));
    }
  }
};

}  // namespace heddle::detail
