// D = alpha * A * B + beta * C on Hopper.
//
// Blocks are persistent: each cluster takes tile after tile. In a block, one producer thread keeps a ring of stages
// filled by TMA, running on into the next tile, and multicasts what its neighbours in the cluster need too. Each
// consumer warpgroup multiplies its rows of every stage with wgmma.
//
// Tensor cores idle only while a finished sum is rounded. The result then waits in registers, and leaves strip by strip
// between the first steps of the next tile, so that the whole GPU does not write at the same moment.
#pragma once

#include "heddle/kernel/hopper_gemm_config.hpp"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle {

template <HopperGemm Config>
class HopperGemmKernel {
  using Input = ElementOf<Config.input>;
  using Output = ElementOf<Config.output>;
  using Arguments = HopperGemmArguments;

  static constexpr int tile_k = Config.tile_k();
  static constexpr int rows = Config.consumer_rows();
  static constexpr int cols = Config.tile_n;
  static constexpr int strip_cols = Config.strip_cols();
  static constexpr int strips_across = cols / strip_cols;
  static constexpr int strips = Config.strips();
  static constexpr int blocks = Config.cluster_blocks();
  /// Steps left running. Several consumers fill one another's gaps, and gain more from freeing a stage at once.
  static constexpr int lag = Config.consumers == 1 ? 1 : 0;

  using Mma = decltype(tiled_mma(wgmma_atom<cols, float, Input>));
  using ATile = HardwareTile<Input, Config.tile_m, tile_k, Config.a_order>;
  using BTile = HardwareTile<Input, cols, tile_k, opposite(Config.b_order)>;
  using StripTile = HardwareTile<Output, 64, strip_cols, Config.d_order>;
  using Sum = decltype(Mma::template accumulator<rows, cols>());
  using Strip = decltype(cast<Output>(Sum{}.template tile<64, strip_cols>(0, 0)));

  struct Stage {
    ATile a;
    BTile b;
  };

  static constexpr PipelineShape ring_shape{
      .depth = Config.stages, .consumer_threads = 128 * Config.consumers, .blocks = blocks};

  struct Shared {
    Pipeline<Stage, ring_shape> ring;
    StoreQueue<StripTile, Config.store_depth> outputs[Config.consumers];
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  /// This block's place in its cluster.
  HEDDLE_DEVICE static Coordinate place_in_cluster() {
    const int rank = blockIdx.x % blocks;
    return {rank % Config.cluster_m, rank / Config.cluster_m};
  }

  /// Calls `visit(first row, first column)` for each of this block's tiles. One that lies outside the matrix is visited
  /// all the same, since the rest of the cluster counts on this block's share of the loads.
  template <class Visit>
  HEDDLE_DEVICE static void for_each_tile(const Arguments& arguments, Visit visit) {
    const Coordinate mine = place_in_cluster();
    for (u32 index = blockIdx.x / blocks; index < arguments.order.count(); index += gridDim.x / blocks) {
      const auto [i, j] = arguments.order.at(index);
      visit((i * Config.cluster_m + mine.row) * Config.tile_m, (j * Config.cluster_n + mine.col) * cols);
    }
  }

  HEDDLE_DEVICE static void produce(const Arguments& arguments, Shared& shared) {
    const auto& a = TmaFor<ATile, Config.cluster_n>::from(arguments.a);
    const auto& b = TmaFor<BTile, Config.cluster_m>::from(arguments.b);
    const Coordinate mine = place_in_cluster();
    const auto across = multicast_among<Config.cluster_n>(mine.col, mine.row, Config.cluster_m);
    const auto down = multicast_among<Config.cluster_m>(mine.row, mine.col * Config.cluster_m, 1);
    auto ring = shared.ring.producer();
    for_each_tile(arguments, [&](int row, int col) {
      for (int step = 0; step < arguments.steps; ++step) {
        Stage& stage = ring.acquire();
        ring.copy(a.tile_at(row, step * tile_k), stage.a, across);
        ring.copy(b.tile_at(col, step * tile_k), stage.b, down);
        ring.commit();
      }
    });
    ring.drain();
  }

  /// Where a strip starts in the consumer's part of the tile.
  HEDDLE_DEVICE static Coordinate strip_corner(int strip) {
    return {strip / strips_across * 64, strip % strips_across * strip_cols};
  }

  /// One strip of the sum: scaled, added to C, and rounded.
  template <bool Scaled>
  HEDDLE_DEVICE static Strip finish(const Arguments& arguments, const Sum& sum, Coordinate corner, int strip) {
    auto part = sum.template tile<64, strip_cols>(strip / strips_across, strip % strips_across);
    if constexpr (Scaled) part *= arguments.alpha;
    if constexpr (Config.reads_c) {
      const GlobalTensor<const Output, Config.c_order> c{static_cast<const Output*>(arguments.c),
                                                         {arguments.m, arguments.n},
                                                         {arguments.c_row_stride, arguments.c_col_stride}};
      const auto [row, col] = strip_corner(strip);
      part += cast<float>(load(c.template tile_at<64, strip_cols>(corner.row + row, corner.col + col), part.owners)) *
              arguments.beta;
    }
    return cast<Output>(part);
  }

  HEDDLE_DEVICE static void consume(const Arguments& arguments, Shared& shared, int consumer) {
    const auto& d = TmaFor<StripTile>::from(arguments.d);
    auto ring = shared.ring.consumer();
    auto output = shared.outputs[consumer].template writer<128>();
    Sum sum = {};

    Coordinate corner;
    const auto send = [&](int strip, const Strip& result) {
      const int row = corner.row + strip_corner(strip).row;
      const int col = corner.col + strip_corner(strip).col;
      if constexpr (Config.plain_stores) {
        if ((Config.d_order == Order::row ? col + strip_cols : row + 64) > arguments.tma_reach) {
          const auto plain = global_tensor<Config.d_order>(static_cast<Output*>(arguments.d_data), arguments.m,
                                                           arguments.n, arguments.d_pitch);
          copy(result, plain.template tile_at<64, strip_cols>(row, col));
          return;
        }
      }
      output.push(result, d.tile_at(row, col));
    };

    // Registers cannot be picked by a run-time index, so every waiting strip has a branch of its own.
    Strip waiting[strips];
    int sent = strips;
    const auto send_waiting_until = [&](int end) {
#pragma unroll
      for (int strip = 0; strip < strips; ++strip) {
        if (Config.deferred_store && strip >= sent && strip < end) send(strip, waiting[strip]);
      }
      sent = end;
    };

    for_each_tile(arguments, [&](int row, int col) {
      for (int step = 0; step < arguments.steps; ++step) {
        const Stage& stage = ring.wait();
        Mma::start(sum, stage.a.template tile<rows, tile_k>(consumer, 0), stage.b, step > 0);
        if (sent < strips && step >= sent * arguments.strip_spacing) send_waiting_until(sent + 1);
        Mma::template wait<lag>(sum);
        if (step >= lag) ring.release_after_wgmma();
      }
      send_waiting_until(strips);
      if constexpr (lag > 0) {
        Mma::wait(sum);
        if (arguments.steps > 0) ring.release_after_wgmma();
      }

      corner = {row + consumer * rows, col};
      if constexpr (!Config.deferred_store) {
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) send(strip, finish<true>(arguments, sum, corner, strip));
      } else if (Config.reads_c || arguments.alpha != 1) {
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) waiting[strip] = finish<true>(arguments, sum, corner, strip);
      } else {
#pragma unroll
        for (int strip = 0; strip < strips; ++strip) waiting[strip] = finish<false>(arguments, sum, corner, strip);
      }
      if constexpr (Config.deferred_store) sent = 0;
    });
    send_waiting_until(strips);
    output.finish();
  }

 public:
  /// Launch with `Config.threads()` threads, `Config.shared_bytes()` and clusters of `Config.cluster_blocks()`.
  HEDDLE_DEVICE static void run(const Arguments& arguments) {
    Shared& shared = dynamic_shared<Shared>();
    const int role = group_index<128>();
    const bool is_producer = role == Config.consumers && is_leader<128>();
    if (is_producer) {
      if (arguments.steps > 0) {
        prefetch(arguments.a);
        prefetch(arguments.b);
      }
      if (!Config.plain_stores) prefetch(arguments.d);
    }
    shared.ring.init();
    let_later_kernels_start();
    wait_for_earlier_kernels();

    // With several consumers, the accumulators need the registers that the producer's warpgroup has no use for.
    constexpr bool trades = Config.consumers > 1;
    constexpr int few = Config.consumers == 2 && Config.sum_registers() <= 192 ? 40 : 24;
    constexpr int many = (65536 / Config.threads() / 8 * 8 * (Config.consumers + 1) - few) / Config.consumers / 8 * 8;
    if (role == Config.consumers) {
      if constexpr (trades) lower_registers_to<few>();
      if (is_producer) produce(arguments, shared);
    } else {
      if constexpr (trades) raise_registers_to<many>();
      consume(arguments, shared, role);
    }
  }
};

}  // namespace heddle
