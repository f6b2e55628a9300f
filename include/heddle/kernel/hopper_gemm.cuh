// D = epilogue(A * B^T) on Hopper.
//
// Blocks are persistent: each cluster takes tile after tile of a schedule. In a block, one producer thread keeps a ring
// of stages filled by TMA, running on into the next tile, and multicasts what its neighbours in the cluster need too.
// Consumer warpgroups multiply the stages with wgmma. Where A's rows are the windows of a convolution, or are picked by
// index, TMA's im2col mode gathers them, or else the producer's whole warpgroup does, with cp.async.
//
// A sum leaves in one of three ways: to D in strips, to the workspace if its tile is shared, or by way of shared memory
// if warpgroups or the blocks of the cluster have each summed a part of K.
#pragma once

#include "heddle/kernel/hopper_mainloop.cuh"
#include "heddle/kernel/strip_sender.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/turns.cuh"

namespace heddle::detail {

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

  /// A tile wider than the widest wgmma takes two. A thread that loads A takes neighbouring rows: pairs of bytes for
  /// ldmatrix.trans, or of words in distinct banks.
  HEDDLE_HOST_DEVICE static constexpr auto make_mma() {
    constexpr auto plain = tiled_mma(wgmma_atom<cols / ceil_div(cols, 256), typename Outputs::Term, A, B>);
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
  using Sender = Either<Config.sends_strips(), StripSender<Config, Sum>, NoStrips>;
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
                                             .blocks = Config.cluster_m * Config.cluster_n,
                                             .copying_threads = Config.copies_a() ? 128 : 0}>;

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
    HEDDLE_DEVICE explicit Jobs(const Arguments& arguments)
        : arguments_(arguments), agenda_(arguments.output.schedule, blockIdx.x / blocks, gridDim.x / blocks) {}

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
      Place tile = arguments_.output.schedule.order.at(work.tile);
      int lead = 0;
      if constexpr (Config.combs > 1) {
        tile = {tile.row / Config.combs, tile.col, tile.row % Config.combs};
        lead = tile.batch * static_cast<int>(arguments_.output.d.batch_stride) & (arguments_.comb_alignment - 1);
      }
      return {(tile.row * Config.cluster_m + place_in_cluster().row) * Config.form.d_rows(),
              (tile.col * Config.cluster_n + place_in_cluster().col) * Config.form.d_cols() - lead, tile.batch};
    }

   private:
    static constexpr int blocks = Config.cluster_blocks();

    const Arguments& arguments_;
    Agenda<Config.form.sharing> agenda_;
  };

  /// Calls `visit(place, part of the stage, multicast)` for what a step needs of a plain operand. A gated one comes in
  /// two parts, which lie as far apart as D is wide.
  template <class Part, int Sharers, class Tile, class Visit>
  HEDDLE_DEVICE static void for_each_part(const Arguments& arguments, const TensorMap& map, Place at, const Tile& tile,
                                          Multicast<Sharers> multicast, Visit visit) {
    const int apart = Config.form.swapped ? arguments.output.d.rows : arguments.output.d.cols;
    const auto& tensor = TmaFor<Part, Sharers, 3>::from(map);
#pragma unroll
    for (int part = 0; part < Tile::rows / Part::rows; ++part) {
      visit(tensor.tile_at(at.row + part * apart, at.col, at.batch), tile.template tile<Part::rows, tile_k>(part, 0),
            multicast);
    }
  }

  HEDDLE_DEVICE static auto rows_to_gather(const Arguments& arguments, Place at) {
    if constexpr (Config.copies_a()) {
      const auto a = mapped_matrix_of<const A, Config.form.a_order, Config.form.a_map, true>(arguments.a_rows,
                                                                                             arguments.a_map, at.batch);
      return row_fetcher<ATile::rows, tile_k>(a, at.row / ATile::rows, by_threads<128>);
    } else {
      return 0;
    }
  }

  HEDDLE_DEVICE static void produce(const Arguments& arguments, Shared& shared, bool is_leader) {
    constexpr RowMapForm a_map = Config.form.a_map;
    const Coordinate mine = Jobs::place_in_cluster();
    const auto across = multicast_among<Config.cluster_n>(mine.col, mine.row, Config.cluster_m);
    const auto down = multicast_among<Config.cluster_m>(mine.row, mine.col * Config.cluster_m, 1);
    auto ring = shared.ring.producer();
    Jobs jobs(arguments);
    Work work;
    for (bool first = true, backwards = false; jobs.next(work); first = false, backwards ^= arguments.alternates) {
      const Place at = jobs.corner(work);
      const auto plain_operands = [&](int k, const Stage& stage, auto visit) {
        if constexpr (Config.form.a_map.plain()) {
          for_each_part<APart>(arguments, arguments.a, {at.row, k, arguments.a_is_batched ? at.batch : 0}, stage.a,
                               across, visit);
        }
        for_each_part<BPart>(arguments, arguments.b, {at.col, k, arguments.b_is_batched ? at.batch : 0}, stage.b, down,
                             visit);
      };
      if (first) {
        for (int step = 0; a_map.plain() && step < min(arguments.prefetch_steps, work.steps); ++step) {
          plain_operands(
              (work.first_step + step) * tile_k, shared.ring.template reused_as<Stage>(),
              []<class Tile>(const auto& place, const Tile&, auto multicast) { prefetch<Tile>(place, multicast); });
        }
        wait_for_earlier_kernels();
      }
      [[maybe_unused]] const auto gathered = rows_to_gather(arguments, at);
      for (int step = work.first_step; step < work.first_step + work.steps; ++step) {
        Stage& stage = ring.acquire();
        if (step + arguments.handover == work.first_step + work.steps) let_later_kernels_start();
        int k = (backwards && a_map.plain() ? 2 * work.first_step + work.steps - 1 - step : step) * tile_k;
        if constexpr (Config.im2col) {
          const auto tap =
              window_tap<a_map.axes>(arguments.a, arguments.a_map, at.row, step, arguments.steps_of_tap, tile_k);
          ring.copy(tap.place, stage.a);
          k = tap.k;
        } else if constexpr (Config.copies_a()) {
          gathered.copy_async(step, stage.a);
        }
        if (is_leader) plain_operands(k, stage, [&](const auto&... what) { ring.copy(what...); });
        if constexpr (Config.copies_a()) {
          ring.commit_group(is_leader);
        } else {
          ring.commit();
        }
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
      const auto start_part = [&](auto& product, const Stage& stage, int part) {
        start<64>(product, stage, mine.row * (rows / 64) + part, mine.col, false);
      };
      multiply_and_promote<Mma, Config.lag>(
          sum, steps, [&]() -> const Stage& { return ring.wait(); }, start_part, release, meanwhile);
    } else if (steps > 0) {
      const auto start_step = [&](int step) {
        start<rows>(sum, ring.wait(), mine.row, mine.col, step > 0);
        meanwhile(step);
      };
      multiply_steps<Mma, Config.lag>(sum, steps, start_step, release, [] {});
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
    // Threads take long over a strip that TMA cannot store, so the consumers do that at different steps.
    const int delay = Config.plain_stores ? consumer * arguments.strip_spacing / Config.consumers : 0;
    Sum sum = {};
    Jobs jobs(arguments);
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
        sender.send_due(step - delay);
      });
      sender.send_rest();

      if constexpr (Config.gathers()) {
        gather(arguments, epilogue, shared, work, sum, mine);
        break;
      } else if (Outputs::is_shared(work)) {
        const Coordinate block = Jobs::place_in_cluster();
        GemmOutputs<Config.cluster_form()>::store_partial(
            arguments.output, work.slot, sum, block.row * (Config.form.tile_m / rows) + mine.row, block.col);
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
    Shared& shared = kept_dynamic_shared<Shared>();
    const int role = group_index<128>();
    const bool is_producer = role == Config.consumers && is_leader<128>();
    if (is_producer) {
      if (arguments.output.schedule.steps > 0) {
        if (!Config.copies_a()) prefetch(arguments.a);
        prefetch(arguments.b);
      }
      if (Config.sends_strips() && !Config.plain_stores) prefetch(arguments.d);
      if (Config.sends_strips() && !Config.plain_stores && Config.margin_cols() > 0) prefetch(arguments.margin);
    }
    if constexpr (ping_pong) shared.turns.init();
    shared.ring.init();
    if (arguments.handover <= 0) let_later_kernels_start();

    constexpr bool trades = Config.trades_registers();
    if (role == Config.consumers) {
      if constexpr (trades) lower_registers_to<Config.producer_registers()>();
      if constexpr (Config.copies_a()) {
        produce(arguments, shared, is_producer);
      } else if (is_producer) {
        produce(arguments, shared, true);
      }
    } else {
      if constexpr (trades) raise_registers_to<Config.consumer_registers()>();
      consume(arguments, epilogue, shared, role);
    }
  }
};

}  // namespace heddle::detail
