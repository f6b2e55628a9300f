// Y = f(g(X * W0^T) * W1^T) on Hopper. chain_config.hpp tells how the work is cut up.
//
// Blocks are persistent. X, W0 and W1 each have a ring of stages, and a producer thread that fills it by TMA and runs
// on into the next tile. Weights that are kept fill theirs once. Each consumer warpgroup takes 64 rows of a tile
// through both products, so one's epilogues run beside the others' wgmmas.
#pragma once

#include "heddle/kernel/chain_intermediate.cuh"
#include "heddle/kernel/strip_sender.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/tiled_mma.cuh"
#include "heddle/tile/turns.cuh"

namespace heddle {

template <HopperChain Config>
class HopperChainKernel {
  using Arguments = HopperChainArguments;
  using Inner = ElementOf<Config.form.second.a>;
  using X = ElementOf<Config.form.first.a>;
  using W0 = ElementOf<Config.form.first.b>;
  using W1 = ElementOf<Config.form.second.b>;
  using Term = ElementOf<Config.form.first.sum()>;

  static constexpr int consumers = Config.consumers();
  static constexpr int tile_m = Config.form.first.tile_m;
  static constexpr int tile_k = Config.form.tile_k;
  static constexpr int steps = Config.form.steps;
  static constexpr int chunk_cols = Config.form.chunk();
  static constexpr int chunks = Config.form.chunks();
  static constexpr int parts = Config.form.first.parts();
  static constexpr int inner_step = Config.form.inner_step();
  static constexpr int piece_cols = Config.form.second.tile_n;
  static constexpr bool folds = Config.form.folds();

  using First = decltype(tiled_mma(wgmma_atom<parts * chunk_cols, Term, X, W0>));
  using Second = decltype(tiled_mma(wgmma_atom<piece_cols, Term, Inner, W1>));
  using Hidden = decltype(First::template accumulator<64, parts * chunk_cols>());
  using Sum = decltype(Second::template accumulator<64, piece_cols>());
  using Sender = StripSender<Config.last_product(), Sum>;

  using XTile = HardwareTile<X, tile_m, tile_k, Config.form.first.a_order>;
  using W0Tile = HardwareTile<W0, parts * chunk_cols, tile_k, Config.form.first.b_order>;
  using W0Part = HardwareTile<W0, chunk_cols, tile_k, Config.form.first.b_order>;
  using W1Tile = HardwareTile<W1, piece_cols, inner_step, Config.form.second.b_order>;
  using XRing = Pipeline<XTile, PipelineShape{Config.form.x_stages, 128 * consumers}>;
  using W0Ring = Pipeline<W0Tile, PipelineShape{Config.form.w0_stages, 128 * consumers, Config.cluster}>;
  using W1Ring = Pipeline<W1Tile, PipelineShape{Config.form.w1_stages, 128 * consumers, Config.cluster}>;

  // The two places for a consumer's intermediate. Each has the second product's A for all the steps that are held.

  struct InRegisters {
    struct Storage {};
    decltype(fragment<Inner, 64, inner_step>(Second::a)) operands[Config.form.chunk_steps()];

    HEDDLE_DEVICE InRegisters(Storage& /*storage*/, int /*consumer*/) {}
    HEDDLE_DEVICE void open() {}
    template <class F>
    HEDDLE_DEVICE void put(int /*chunk*/, int step, const F& values) {
      copy(values, operands[step]);
    }
    HEDDLE_DEVICE void publish() {}
  };

  struct InSharedMemory {
    using Tile = HardwareTile<Inner, 64, inner_step, Order::row>;
    using Storage = Tile[consumers][Config.form.held_steps()];
    const Tile* operands;

    HEDDLE_DEVICE InSharedMemory(Storage& storage, int consumer) : operands(storage[consumer]) {}
    HEDDLE_DEVICE void open() { sync<128>(); }
    template <class F>
    HEDDLE_DEVICE void put(int chunk, int step, const F& values) {
      copy(values, operands[(folds ? 0 : chunk * Config.form.chunk_steps()) + step]);
    }
    HEDDLE_DEVICE void publish() {
      fence_for_async();
      sync<128>();
    }
  };

  using Held = detail::Either<Config.form.through_shared, InSharedMemory, InRegisters>;

  struct Shared {
    W0Ring w0;
    W1Ring w1;
    [[no_unique_address]] typename Held::Storage held;
    typename Sender::Queue outputs[consumers];
    [[no_unique_address]] XRing x;
    Turns<consumers> turns;
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  HEDDLE_DEVICE static void produce_x(const Arguments& arguments, Shared& shared) {
    const auto& x = TmaFor<XTile, 1, 3>::from(arguments.x);
    const Eviction eviction = arguments.x_is_read_once ? Eviction::first : Eviction::normal;
    auto ring = shared.x.producer();
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
#pragma unroll 1
      for (int i = 0; i < (Config.form.keeps_x ? 1 : chunks) * steps; ++i) {
        ring.push(x.tile(tile, i % steps, 0).evicted(eviction));
        if (Config.prefetches && i < steps && tile + gridDim.x < arguments.tiles)
          prefetch<XTile>(x.tile(tile + gridDim.x, i, 0));
      }
    }
  }

  /// `fill(producer, step, multicast)` copies one of the `Steps` stages that every tile reads.
  template <int Steps, bool Kept, class Ring, class Fill>
  HEDDLE_DEVICE static void produce_weights(const Arguments& arguments, Ring& ring, Fill fill) {
    const auto among = multicast_among<Config.cluster>(blockIdx.x % Config.cluster);
    auto producer = ring.producer();
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
#pragma unroll 1
      for (int step = 0; step < Steps; ++step) {
        fill(producer, step, among);
        producer.commit();
      }
      if constexpr (Kept) return;
    }
    producer.drain();
  }

  HEDDLE_DEVICE static void produce(const Arguments& arguments, Shared& shared, int operand) {
    if (operand == 0) {
      produce_x(arguments, shared);
    } else if (operand == 1) {
      const auto& w0 = TmaFor<W0Part, Config.cluster, 3>::from(arguments.w0);
      produce_weights<Config.form.w0_steps(), Config.form.keeps_w0>(
          arguments, shared.w0, [&](auto& ring, int step, auto among) {
            const W0Tile& stage = ring.acquire();
            for (int part = 0; part < parts; ++part) {
              ring.copy(w0.tile(step / steps, step % steps, 0).moved(part * Config.form.inner, 0),
                        stage.template tile<chunk_cols, tile_k>(part, 0), among);
            }
          });
    } else {
      const auto& w1 = TmaFor<W1Tile, Config.cluster, 3>::from(arguments.last.b);
      constexpr int across = Config.form.w1_steps() / Config.form.pieces;
      produce_weights<Config.form.w1_steps(), Config.form.keeps_w1>(
          arguments, shared.w1, [&](auto& ring, int step, auto among) {
            ring.copy(w1.tile(step / across, step % across, 0), ring.acquire(), among);
          });
    }
  }

  /// One consumer's work on one tile. It reads each ring through a copy of the consumer's place in it, so that stages
  /// which it does not release can be read again.
  template <class G, class F>
  struct Rows {
    const G& g;
    const F& f;
    int consumer;
    int row;
    bool is_cold;  ///< Whether what the epilogues read may be missing from the caches.
    typename Turns<consumers>::Turn& turn;
    typename XRing::Consumer& x_ring;
    typename W0Ring::Consumer w0;
    typename W1Ring::Consumer w1;
    Held held;
    decltype(fragment<X, 64, tile_k>(First::a)) x_held[Config.loads_x ? steps : 1];

    HEDDLE_DEVICE void run(Sender& sender) {
#pragma unroll
      for (int step = 0; step < (Config.loads_x ? steps : 0); ++step) {
        copy(x_ring.wait().template tile<64, tile_k>(consumer, 0), x_held[step]);
        x_ring.release();
      }
      Sum sum = {};
      take_turn();
      make_chunk(0, [] {}, [] {});
#pragma unroll 1
      for (int chunk = 1; chunk < chunks; ++chunk) {
        take_turn();
        if constexpr (folds) start_second(sum, true, [] {});
        if constexpr (folds && Config.overlaps) {
          const auto meanwhile = [&] {
            if constexpr (!Config.form.keeps_w1) Second::template wait<1>();
            release_w1();
          };
          make_chunk(chunk, meanwhile, [&] { Second::wait(sum); });
        } else {
          if constexpr (folds) finish_second(sum);
          make_chunk(chunk, [] {}, [] {});
        }
      }
#pragma unroll 1
      for (int piece = 0; piece < Config.form.pieces; ++piece) {
        const Place at{row, piece * piece_cols};
        if (is_cold) GemmOutputs<Config.form.second>::template prefetch<64, piece_cols, 128>(f, at);
        if constexpr (!folds) sum = {};
        take_turn();
        start_second(sum, folds && chunks > 1, [&] { pass_turn(); });
        finish_second(sum);
        sender.take(sum, at, f);
      }
    }

    HEDDLE_DEVICE void take_turn() {
      if constexpr (Config.takes_turns != 0) turn.wait();
    }
    HEDDLE_DEVICE void pass_turn() {
      if constexpr (Config.takes_turns != 0) turn.pass();
    }
    HEDDLE_DEVICE void release_w1() {
      if constexpr (!Config.form.keeps_w1) w1.release_after_wgmma();
    }

    HEDDLE_DEVICE auto x_operand(typename XRing::Consumer& x, int step) const {
      if constexpr (Config.loads_x) {
        return x_held[step];
      } else {
        return x.wait().template tile<64, tile_k>(consumer, 0);
      }
    }

    template <class Meanwhile, class Afterwards>
    HEDDLE_DEVICE void make_chunk(int chunk, Meanwhile meanwhile, Afterwards afterwards) {
      const bool last_use_of_x = !Config.loads_x && (!Config.form.keeps_x || chunk + 1 == chunks);
      auto x = x_ring;
      Hidden hidden = {};
      const auto start = [&](int step) {
        const auto a = x_operand(x, step);
        const W0Tile& b = w0.wait();
        if (Config.takes_turns == 2 && step + 1 == steps) pass_turn();
        First::start(hidden, a, b, step > 0);
        if (Config.takes_turns == 1 && step + 1 == steps) pass_turn();
      };
      const auto release = [&] {
        if (last_use_of_x) x.release_after_wgmma();
        if constexpr (!Config.form.keeps_w0) w0.release_after_wgmma();
      };
      const Place corner{row, chunk * chunk_cols};
      if (is_cold) GemmOutputs<Config.form.first>::template prefetch<64, chunk_cols, 128>(g, corner);
      start(0);
      meanwhile();
#pragma unroll(steps <= 4 ? 4 : 1)
      for (int step = 1; step < steps; ++step) {
        start(step);
        if constexpr (!Config.loads_x || !Config.form.keeps_w0) First::template wait<1>();
        release();
      }
      First::wait(hidden);
      afterwards();
      release();
      if (last_use_of_x) x_ring.skip(steps);

      if (folds || chunk == 0) held.open();
#pragma unroll
      for (int step = 0; step < Config.form.chunk_steps(); ++step) {
        decltype(hidden.template tile<64, inner_step>(0, 0)) sums[parts];
#pragma unroll
        for (int part = 0; part < parts; ++part)
          sums[part] = hidden.template tile<64, inner_step>(0, part * Config.form.chunk_steps() + step);
        held.put(chunk, step, intermediate<Config.form>(g, sums, {row, corner.col + step * inner_step}));
      }
      if (folds || chunk + 1 == chunks) held.publish();
    }

    /// Leaves the last step running.
    template <class Pass>
    HEDDLE_DEVICE void start_second(Sum& sum, bool accumulate, Pass pass) {
#pragma unroll
      for (int step = 0; step < Config.form.held_steps(); ++step) {
        const W1Tile& b = w1.wait();
        if (Config.takes_turns == 2 && step + 1 == Config.form.held_steps()) pass();
        Second::start(sum, held.operands[step], b, accumulate || step > 0);
        if (Config.takes_turns == 1 && step + 1 == Config.form.held_steps()) pass();
        if (step > 0 && !Config.form.keeps_w1) {
          Second::template wait<1>();
          release_w1();
        }
      }
    }

    HEDDLE_DEVICE void finish_second(Sum& sum) {
      Second::wait(sum);
      release_w1();
    }
  };

  template <class G, class F>
  HEDDLE_DEVICE static void consume(const Arguments& arguments, const G& g, const F& f, Shared& shared, int consumer) {
    auto x = shared.x.consumer();
    auto w0 = shared.w0.consumer();
    auto w1 = shared.w1.consumer();
    auto turn = shared.turns.of(consumer);
    Sender sender(arguments.last, shared.outputs[consumer]);
    wait_for_earlier_kernels();
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
      const bool is_cold = Config.form.reads_rows || tile == blockIdx.x;
      Rows<G, F>{g, f, consumer, tile * tile_m + 64 * consumer, is_cold, turn, x, w0, w1, {shared.held, consumer}}.run(
          sender);
      if constexpr (!Config.form.keeps_w0) w0.skip(Config.form.w0_steps());
      if constexpr (!Config.form.keeps_w1) w1.skip(Config.form.w1_steps());
    }
    sender.finish();
  }

 public:
  /// Launch with `Config.threads()` threads, `Config.shared_bytes()` and clusters of `Config.cluster`.
  template <class G, class F>
  HEDDLE_DEVICE static void run(const Arguments& arguments, const G& g, const F& f) {
    Shared& shared = dynamic_shared<Shared>();
    const int role = group_index<128>();
    const int operand = group_index<32>() - 4 * consumers;
    const bool is_producer = role == consumers && is_leader<32>() && operand < 3;
    if (is_producer) {
      prefetch(operand == 0 ? arguments.x : operand == 1 ? arguments.w0 : arguments.last.b);
      if (operand == 2 && !Config.plain_stores) prefetch(arguments.last.d);
    }
    shared.turns.init();
    shared.x.init();
    shared.w0.init();
    shared.w1.init();
    let_later_kernels_start();

    constexpr int few = 24;
    constexpr int many = (65536 / Config.threads() / 8 * 8 * (consumers + 1) - few) / consumers / 8 * 8;
    if (role == consumers) {
      if constexpr (consumers > 1) lower_registers_to<few>();
      wait_for_earlier_kernels();
      if (is_producer) produce(arguments, shared, operand);
    } else {
      if constexpr (consumers > 1) raise_registers_to<many>();
      consume(arguments, g, f, shared, role);
    }
  }
};

}  // namespace heddle
