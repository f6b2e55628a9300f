// Y = f(g(X * W0^T) * W1^T) on Hopper. chain_config.hpp tells how the work is cut up.
//
// Blocks are persistent. X, W0 and W1 each have a ring of stages, and a producer thread that fills it by TMA and runs
// on into the next tile. Weights that are kept fill theirs once. Each consumer warpgroup takes 64 rows of a tile
// through both products. Its epilogues run beside the others' wgmmas and, where registers allow, beside its own: each
// part of a chunk is multiplied while the next goes through g, and a piece of Y leaves during the following product.
#pragma once

#include "heddle/kernel/chain_intermediate.cuh"
#include "heddle/kernel/hopper_mainloop.cuh"
#include "heddle/kernel/strip_sender.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/pipeline.cuh"

namespace heddle::detail {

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
  static constexpr int held_steps = Config.form.held_steps();
  static constexpr int piece_cols = Config.form.second.tile_n;
  static constexpr bool reads_rows = Config.form.reads_rows;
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
    using Storage = Tile[consumers][held_steps];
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

  using Held = Either<Config.form.through_shared, InSharedMemory, InRegisters>;

  struct Shared {
    W0Ring w0;
    W1Ring w1;
    [[no_unique_address]] typename Held::Storage held;
    typename Sender::Queue outputs[consumers];
    XRing x;
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  HEDDLE_DEVICE static void produce_x(const Arguments& arguments, Shared& shared) {
    const auto& x = TmaFor<XTile, 1, 3>::from(arguments.x);
    // L2 fetches a step's neighbour with it, and must not drop that before its turn.
    constexpr Eviction eviction = Config.form.x_steps() == 1 ? Eviction::first : Eviction::normal;
    constexpr int early_steps = lesser(steps, 4);
    for (int step = 0; step < early_steps; ++step) prefetch<XTile>(x.tile(blockIdx.x, step, 0));
    wait_for_earlier_kernels();
    auto ring = shared.x.producer();
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
#pragma unroll 1
      for (int i = 0; i < Config.form.x_steps(); ++i) ring.push(x.tile(tile, i % steps, 0).evicted(eviction));
      // Nothing can start without the first tile and the weights, so the rest of the ring must not hold them up.
      if (Config.form.x_steps() < Config.form.x_stages && tile == blockIdx.x) shared.x.consumer().wait();
    }
  }

  /// Every tile reads `Steps` stages, each made of `Parts` of type `Part`, which lie at `place(step, part)`.
  template <int Steps, bool Kept, class Part, int Parts, class Ring, class Where>
  HEDDLE_DEVICE static void produce_weights(const Arguments& arguments, Ring& ring, Where place) {
    // Between them the blocks bring all into L2 at once, or the first tile would wait for memory at every step.
    for (int i = blockIdx.x; i < lesser(Steps * Parts, 256); i += gridDim.x) {
      for (int share = 0; share < Config.cluster; ++share)
        prefetch<Part>(place(i / Parts, i % Parts), Multicast<Config.cluster>{share});
    }
    wait_for_earlier_kernels();
    const auto among = multicast_among<Config.cluster>(blockIdx.x % Config.cluster);
    auto producer = ring.producer();
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) {
#pragma unroll 1
      for (int step = 0; step < Steps; ++step) {
        const auto& stage = producer.acquire();
        for (int part = 0; part < Parts; ++part)
          producer.copy(place(step, part), stage.template tile<Part::rows, Part::cols>(part, 0), among);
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
      produce_weights<Config.form.w0_steps(), Config.form.keeps_w0, W0Part, parts>(
          arguments, shared.w0, [&](int step, int part) {
            return w0.tile(step / steps, step % steps, 0).moved(part * Config.form.inner, 0);
          });
    } else {
      const auto& w1 = TmaFor<W1Tile, Config.cluster, 3>::from(arguments.last.b);
      constexpr int across = Config.form.w1_steps() / Config.form.pieces;
      produce_weights<Config.form.w1_steps(), Config.form.keeps_w1, W1Tile, 1>(
          arguments, shared.w1, [&](int step, int /*part*/) { return w1.tile(step / across, step % across, 0); });
    }
  }

  /// A consumer's view of the weights, of which a tile reads `Steps` stages in order.
  template <class Ring, class Tile, int Steps, bool Kept>
  class Weights {
   public:
    HEDDLE_DEVICE explicit Weights(Ring& ring) : ring_(ring), consumer_(ring.consumer()) {}

    HEDDLE_DEVICE const Tile& wait(int step, bool in_first_tile) {
      if constexpr (Kept) {
        if (in_first_tile) consumer_.wait();
        return ring_.template reused_as<Tile[Steps]>()[step];
      } else {
        return consumer_.wait();
      }
    }
    HEDDLE_DEVICE void release() {
      if constexpr (!Kept) consumer_.release_after_wgmma();
    }

   private:
    Ring& ring_;
    typename Ring::Consumer consumer_;
  };

  template <class G, class F>
  class Consumer {
   public:
    HEDDLE_DEVICE Consumer(const Arguments& arguments, const G& g, const F& f, Shared& shared, int index)
        : g_(g),
          f_(f),
          shared_(shared),
          index_(index),
          x_(shared.x.consumer()),
          w0_(shared.w0),
          w1_(shared.w1),
          sender_(arguments.last, shared.outputs[index]) {}

    HEDDLE_DEVICE void run(int tiles) {
      // Biases come into L1 while the first stages fill, and stay there. What differs by row is asked for as it nears.
      if constexpr (!reads_rows) {
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; ++chunk) ask_for_inputs<Config.form.first>(g_, chunk);
#pragma unroll 1
        for (int piece = 0; piece < Config.form.pieces; ++piece) ask_for_inputs<Config.form.second>(f_, piece);
      }
      for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x, in_first_tile_ = false) {
        row_ = tile * tile_m + 64 * index_;
        Held held(shared_.held, index_);
        Sum sum = {};
        if constexpr (reads_rows) ask_for_inputs<Config.form.second>(f_, 0);
#pragma unroll 1
        for (int chunk = 0; chunk < chunks; ++chunk) make_chunk(chunk, held, sum);
        constexpr int begun = folds || Config.interleaves ? 1 : 0;
        if constexpr (begun > 0) send(sum, 0);
#pragma unroll 1
        for (int piece = begun; piece < Config.form.pieces; ++piece) {
          if constexpr (reads_rows) ask_for_inputs<Config.form.second>(f_, piece);
          sum = {};
          multiply_second(sum, held, piece, [](int /*step*/) {}, [&] { sender_.send_rest(); });
          send(sum, piece);
        }
      }
      sender_.finish();
    }

   private:
    template <GemmForm Form, class Epilogue>
    HEDDLE_DEVICE void ask_for_inputs(const Epilogue& epilogue, int index) const {
      GemmOutputs<Form>::template prefetch<64, Form.d_cols(), 128>(epilogue, {row_, index * Form.d_cols()});
    }

    HEDDLE_DEVICE void send(const Sum& sum, int piece) { sender_.take(sum, {row_, piece * piece_cols}, f_); }

    HEDDLE_DEVICE Hidden multiply_first(int chunk) {
      const bool last_use_of_x = !Config.form.keeps_x || chunk + 1 == chunks;
      auto x = x_;  // A copy, so that stages which it does not release can be read again.
      Hidden hidden = {};
      const auto start = [&](int step) {
        const auto a = x.wait().template tile<64, tile_k>(index_, 0);
        First::start(hidden, a, w0_.wait(chunk * steps + step, in_first_tile_), step > 0);
      };
      const auto release = [&] {
        if (last_use_of_x) x.release_after_wgmma();
        w0_.release();
      };
      multiply_steps<First, 1, steps <= 4 ? steps : 1>(hidden, steps, start, release, [&] { sender_.send_rest(); });
      if (last_use_of_x) x_.skip(steps);
      return hidden;
    }

    HEDDLE_DEVICE void make_chunk(int chunk, Held& held, Sum& sum) {
      if constexpr (reads_rows) ask_for_inputs<Config.form.first>(g_, chunk);
      const Hidden hidden = multiply_first(chunk);
      if (folds || chunk == 0) held.open();
      const auto make = [&](int step) {
        decltype(hidden.template tile<64, inner_step>(0, 0)) sums[parts];
#pragma unroll
        for (int part = 0; part < parts; ++part)
          sums[part] = hidden.template tile<64, inner_step>(0, part * Config.form.chunk_steps() + step);
        held.put(chunk, step, intermediate<Config.form>(g_, sums, {row_, chunk * chunk_cols + step * inner_step}));
      };
      if constexpr (Config.interleaves) {
        multiply_second(sum, held, chunk, make, [] {});
      } else {
#pragma unroll
        for (int step = 0; step < Config.form.chunk_steps(); ++step) make(step);
        if (folds || chunk + 1 == chunks) held.publish();
        if constexpr (folds) multiply_second(sum, held, chunk, [](int /*step*/) {}, [] {});
      }
    }

    /// A round is one pass over what is held: for a chunk if they are folded, and otherwise for a piece.
    template <class Before, class AtLast>
    HEDDLE_DEVICE void multiply_second(Sum& sum, const Held& held, int round, Before before, AtLast at_last) {
      const auto start = [&](int step) {
        before(step);
        const W1Tile& w1 = w1_.wait(round * held_steps + step, in_first_tile_);
        Second::start(sum, held.operands[step], w1, step > 0 || (folds && chunks > 1));
      };
      if constexpr (Config.form.keeps_w1) {
        multiply_steps<Second, 1, held_steps>(sum, held_steps, start, NothingToRelease{}, at_last);
      } else {
        multiply_steps<Second, 1, held_steps>(sum, held_steps, start, [&] { w1_.release(); }, at_last);
      }
    }

    const G& g_;
    const F& f_;
    Shared& shared_;
    int index_;
    typename XRing::Consumer x_;
    Weights<W0Ring, W0Tile, Config.form.w0_steps(), Config.form.keeps_w0> w0_;
    Weights<W1Ring, W1Tile, Config.form.w1_steps(), Config.form.keeps_w1> w1_;
    Sender sender_;
    int row_ = 0;
    bool in_first_tile_ = true;
  };

 public:
  /// Launch with `Config.threads()` threads, `Config.shared_bytes()` and clusters of `Config.cluster`.
  template <class G, class F>
  HEDDLE_DEVICE static void run(const Arguments& arguments, const G& g, const F& f) {
    Shared& shared = kept_dynamic_shared<Shared>();
    const int role = group_index<128>();
    const int operand = group_index<32>() - 4 * consumers;
    const bool is_producer = role == consumers && is_leader<32>() && operand < 3;
    if (is_producer) {
      prefetch(operand == 0 ? arguments.x : operand == 1 ? arguments.w0 : arguments.last.b);
      if (operand == 2 && !Config.plain_stores) prefetch(arguments.last.d);
    }
    shared.x.init();
    shared.w0.init();
    shared.w1.init();
    let_later_kernels_start();

    constexpr int few = 24;
    if (role == consumers) {
      if constexpr (consumers > 1) lower_registers_to<few>();
      if (is_producer) produce(arguments, shared, operand);
    } else {
      if constexpr (consumers > 1) raise_registers_to<registers_left(consumers, few)>();
      Consumer<G, F> consumer(arguments, g, f, shared, role);
      wait_for_earlier_kernels();
      consumer.run(arguments.tiles);
    }
  }
};

}  // namespace heddle::detail
