// D = epilogue(A * B^T) on Hopper.
//
// Blocks are persistent: each cluster takes tile after tile of a schedule. In a block, one producer thread keeps a ring
// of stages filled by TMA, running on into the next tile, and multicasts what its neighbours in the cluster need too.
// Consumer warpgroups multiply the stages with wgmma.
//
// A sum leaves in one of three ways: to D in strips, to the workspace if its tile is shared, or by way of shared memory
// if warpgroups or the blocks of the cluster have each summed a part of K.
#pragma once

#include "heddle/kernel/strip_sender.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/tiled_mma.cuh"
#include "heddle/tile/turns.cuh"

namespace heddle {

template <HopperGemm Config>
class HopperGemmKernel {
  using A = ElementOf<Config.form.a>;
  using B = ElementOf<Config.form.b>;
  using Outputs = GemmOutputs<Config.form>;
  using Arguments = HopperGemmArguments;

  static constexpr int tile_k = Config.tile_k();
  static constexpr int rows = Config.consumer_rows();
  static constexpr int cols = Config.form.tile_n;
  static constexpr int depth = tile_k / Config.slices();
  static constexpr bool ping_pong = Config.teamwork == Teamwork::tiles;
  /// Steps left running. Consumers that work together fill one another's gaps, and gain more from freeing a stage at
  /// once.
  static constexpr int lag = (Config.consumers == 1 || ping_pong) && !Config.promotes && !Config.loads_a() ? 1 : 0;

  /// A thread that loads A takes neighbouring rows: pairs of bytes for ldmatrix.trans, or of words in distinct banks.
  HEDDLE_HOST_DEVICE static constexpr auto make_mma() {
    constexpr auto plain = tiled_mma(wgmma_atom<cols, typename Outputs::Term, A, B>);
    if constexpr (!Config.loads_a()) {
      return plain;
    } else if constexpr (bits_of<A> == 8) {
      return plain.permute_m("(8,2):(2,1)"_layout);
    } else {
      return plain.permute_m("(2,2,2,2,2):(2,16,4,1,8)"_layout);
    }
  }

  using Mma = decltype(make_mma());
  using Sum = decltype(Mma::template accumulator<rows, cols>());
  using Sender = detail::Either<Config.sends_strips(), StripSender<Config, Sum>, NoStrips>;
  using ATile = HardwareTile<A, Config.form.tile_m, tile_k, Config.form.a_order>;
  using BTile = HardwareTile<B, cols, tile_k, Config.form.b_order>;
  using APart = HardwareTile<A, Config.form.d_rows(), tile_k, Config.form.a_order>;
  using BPart = HardwareTile<B, Config.form.d_cols(), tile_k, Config.form.b_order>;

  struct Stage {
    ATile a;
    BTile b;
  };

  using Ring = Pipeline<Stage, PipelineShape{.depth = Config.stages,
                                             .consumer_threads = ping_pong ? 128 : 128 * Config.consumers,
                                             .blocks = Config.cluster_m * Config.cluster_n}>;

  struct Shared {
    Ring ring;
    typename Sender::Queue outputs[Config.consumers];
    Turns<Config.consumers> turns;
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  /// This block's work, and the first element of each of its tiles. One that lies outside the matrix is visited all the
  /// same, since the rest of the cluster counts on this block's share of the loads.
  class Jobs {
   public:
    HEDDLE_DEVICE explicit Jobs(const Schedule& schedule)
        : schedule_(schedule), agenda_(schedule, blockIdx.x / blocks, gridDim.x / blocks) {}

    HEDDLE_DEVICE static Coordinate place_in_cluster() {
      const int rank = blockIdx.x % (Config.cluster_m * Config.cluster_n);
      return {rank % Config.cluster_m, rank / Config.cluster_m};
    }

    HEDDLE_DEVICE bool next(Work& work) {
      if (!agenda_.next(work)) return false;
      work = work.part(blockIdx.x % Config.cluster_k, Config.cluster_k);
      return true;
    }

    HEDDLE_DEVICE Place corner(const Work& work) const {
      const Place tile = schedule_.place(work.tile);
      return {(tile.row * Config.cluster_m + place_in_cluster().row) * Config.form.d_rows(),
              (tile.col * Config.cluster_n + place_in_cluster().col) * Config.form.d_cols(), tile.batch};
    }

   private:
    static constexpr int blocks = Config.cluster_blocks();

    const Schedule& schedule_;
    Agenda<Config.form.sharing> agenda_;
  };

  HEDDLE_DEVICE static void produce(const Arguments& arguments, Shared& shared) {
    const Coordinate mine = Jobs::place_in_cluster();
    const auto across = multicast_among<Config.cluster_n>(mine.col, mine.row, Config.cluster_m);
    const auto down = multicast_among<Config.cluster_m>(mine.row, mine.col * Config.cluster_m, 1);
    const int up_start = Config.form.swapped ? arguments.output.d.rows : arguments.output.d.cols;
    auto ring = shared.ring.producer();
    Jobs jobs(arguments.output.schedule);
    Work work;
    for (bool first = true; jobs.next(work); first = false) {
      const Place at = jobs.corner(work);
      const auto a = TmaFor<APart, Config.cluster_n, 3>::from(arguments.a)
                         .tile_at(at.row, work.first_step * tile_k, arguments.a_is_batched ? at.batch : 0)
                         .evicted(arguments.a_is_read_once ? Eviction::first : Eviction::normal);
      const auto b = TmaFor<BPart, Config.cluster_m, 3>::from(arguments.b)
                         .tile_at(at.col, work.first_step * tile_k, arguments.b_is_batched ? at.batch : 0)
                         .evicted(arguments.b_is_read_once ? Eviction::first : Eviction::normal);
      if (first) {
        for (int step = 0; step < min(arguments.prefetch_steps, work.steps); ++step) {
          for (int part = 0; part < Config.form.a_parts(); ++part)
            prefetch<APart>(a.moved(part * up_start, step * tile_k), across);
          for (int part = 0; part < Config.form.b_parts(); ++part)
            prefetch<BPart>(b.moved(part * up_start, step * tile_k), down);
        }
        wait_for_earlier_kernels();
      }
      for (int step = 0; step < work.steps; ++step) {
        Stage& stage = ring.acquire();
        for (int part = 0; part < Config.form.a_parts(); ++part) {
          ring.copy(a.moved(part * up_start, step * tile_k), stage.a.template tile<APart::rows, tile_k>(part, 0),
                    across);
        }
        for (int part = 0; part < Config.form.b_parts(); ++part) {
          ring.copy(b.moved(part * up_start, step * tile_k), stage.b.template tile<BPart::rows, tile_k>(part, 0), down);
        }
        ring.commit();
      }
    }
    ring.drain();
  }

  /// Starts the product of `Rows` rows of a stage's A, or of their slice along K.
  template <int Rows, class Product>
  HEDDLE_DEVICE static void start(Product& product, const Stage& stage, int part, int slice, bool accumulate) {
    const auto a = stage.a.template tile<Rows, depth>(part, slice);
    const auto b = stage.b.template tile<cols, depth>(0, slice);
    if constexpr (Config.loads_a()) {
      Mma::start(product, load(a, Mma::a), b, accumulate);
    } else {
      Mma::start(product, a, b, accumulate);
    }
  }

  /// The sum of `steps` stages. `meanwhile(step)` runs beside each step's products.
  template <class Meanwhile>
  HEDDLE_DEVICE static void multiply(Sum& sum, typename Ring::Consumer& ring, int steps, Coordinate mine,
                                     Meanwhile meanwhile) {
    const auto release = [&] { Config.loads_a() ? ring.release() : ring.release_after_wgmma(); };
    if constexpr (Config.promotes) {
      sum = {};
      auto product = Mma::template accumulator<64, cols>();
      for (int step = 0; step < steps; ++step) {
        const Stage& stage = ring.wait();
#pragma unroll
        for (int part = 0; part < rows / 64; ++part) {
          start<64>(product, stage, mine.row * (rows / 64) + part, mine.col, false);
          if (part + 1 == rows / 64) meanwhile(step);
          Mma::wait(product);
          if (part + 1 == rows / 64) release();
          sum.set_tile(part, 0, sum.template tile<64, cols>(part, 0) + product);
        }
      }
    } else if (steps > 0) {
      int step = 0;
      do {
        start<rows>(sum, ring.wait(), mine.row, mine.col, step > 0);
        meanwhile(step);
        Mma::template wait<lag>(sum);
        if (step >= lag) release();
      } while (++step < steps);
      if constexpr (lag > 0) {
        Mma::wait(sum);
        release();
      }
    }
  }

  template <class Epilogue>
  HEDDLE_DEVICE static void gather(const Arguments& arguments, const Epilogue& epilogue, Shared& shared,
                                   const Work& work, const Sum& sum, Coordinate mine) {
    auto& tiles = shared.ring.template reused_as<typename Outputs::SumTile[Config.slices()]>();
    sync<128 * Config.consumers>();
    copy(sum, tiles[mine.col].template tile<rows, cols>(mine.row, 0));
    Config.cluster_k > 1 ? sync_cluster() : sync<128 * Config.consumers>();
    Outputs::template gather<4 * Config.consumers, Config.slices(), Config.cluster_k>(arguments.output, epilogue, work,
                                                                                      tiles);
    if constexpr (Config.cluster_k > 1) sync_cluster();
  }

  template <class Epilogue>
  HEDDLE_DEVICE static void consume(const Arguments& arguments, const Epilogue& epilogue, Shared& shared,
                                    int consumer) {
    // Which rows of a stage this consumer takes, and which slice along K.
    const Coordinate mine{Config.teamwork == Teamwork::rows ? consumer : 0, Config.slices() > 1 ? consumer : 0};
    auto ring = shared.ring.consumer();
    auto turn = shared.turns.of(consumer);
    Sender sender(arguments, shared.outputs[consumer]);
    Sum sum = {};
    Jobs jobs(arguments.output.schedule);
    Work work;
    wait_for_earlier_kernels();
    for (int index = 0; jobs.next(work); ++index) {
      if (ping_pong && index % Config.consumers != consumer) {
        ring.skip(work.steps);
        continue;
      }
      Place corner = jobs.corner(work);
      corner.row += mine.row * rows;
      if (Config.sends_strips() && !Outputs::is_shared(work)) {
        Outputs::template prefetch<rows / Config.form.a_parts(), Config.form.d_cols(), 128>(epilogue, corner);
      }
      if (ping_pong && work.steps > 0) turn.wait();
      multiply(sum, ring, work.steps, mine, [&](int step) {
        if (ping_pong && step + 1 == work.steps) turn.pass();
        sender.send_due(step);
      });
      sender.send_rest();

      if constexpr (Config.gathers()) {
        gather(arguments, epilogue, shared, work, sum, mine);
        break;
      } else if (Outputs::is_shared(work)) {
        Outputs::store_partial(arguments.output, work.slot, sum, mine.row, 0);
      } else if constexpr (Config.sends_strips()) {
        sender.take(sum, corner, epilogue);
      }
    }
    sender.finish();
  }

 public:
  /// Launch with `Config.threads()` threads, `Config.shared_bytes()` and clusters of `Config.cluster_blocks()`.
  template <class Epilogue>
  HEDDLE_DEVICE static void run(const Arguments& arguments, const Epilogue& epilogue) {
    Shared& shared = dynamic_shared<Shared>();
    const int role = group_index<128>();
    const bool is_producer = role == Config.consumers && is_leader<128>();
    if (is_producer) {
      if (arguments.output.schedule.steps > 0) {
        prefetch(arguments.a);
        prefetch(arguments.b);
      }
      if (Config.sends_strips() && !Config.plain_stores) prefetch(arguments.d);
    }
    if constexpr (ping_pong) shared.turns.init();
    shared.ring.init();
    let_later_kernels_start();

    // With several consumers, the accumulators need the registers that the producer's warpgroup has no use for.
    constexpr bool trades = Config.consumers > 1;
    constexpr int needed = Config.sum_registers() + (PrefetchingEpilogue<Epilogue> ? 16 : 0);
    constexpr int few = Config.consumers == 2 && needed <= 192 && !Config.promotes ? 40 : 24;
    constexpr int many = (65536 / Config.threads() / 8 * 8 * (Config.consumers + 1) - few) / Config.consumers / 8 * 8;
    if (role == Config.consumers) {
      if constexpr (trades) lower_registers_to<few>();
      if (is_producer) produce(arguments, shared);
    } else {
      if constexpr (trades) raise_registers_to<many>();
      consume(arguments, epilogue, shared, role);
    }
  }
};

}  // namespace heddle
