// Y = f(g(X * W0^T) * W1^T) on sm_80 and later. chain_config.hpp tells how the work is cut up.
//
// Blocks are persistent, and the steps of both products of all their tiles form one sequence. At each step the block
// meets, and starts the copies that a later one will read, so fetching runs on through the epilogues and into the next
// tile. X, W0 and W1 each have a ring of stages. Weights that are kept fill theirs during the first tile.
#pragma once

#include "heddle/kernel/ampere_mainloop.cuh"
#include "heddle/kernel/chain_intermediate.cuh"
#include "heddle/tile/staged_copy.cuh"

namespace heddle::detail {

template <AmpereChain Config>
class AmpereChainKernel {
  using Arguments = AmpereChainArguments;
  using Outputs = GemmOutputs<Config.form.second>;
  using Inner = ElementOf<Config.form.second.a>;
  using X = ElementOf<Config.form.first.a>;
  using W0 = ElementOf<Config.form.first.b>;
  using W1 = ElementOf<Config.form.second.b>;

  static constexpr int tile_m = Config.form.first.tile_m;
  static constexpr int tile_k = Config.form.tile_k;
  static constexpr int steps = Config.form.steps;
  static constexpr int chunk_cols = Config.form.chunk();
  static constexpr int chunks = Config.form.chunks();
  static constexpr int parts = Config.form.first.parts();
  static constexpr int inner_step = Config.form.inner_step();
  static constexpr int piece_cols = Config.form.second.tile_n;
  static constexpr bool folds = Config.form.folds();

  // A warp's part of a chunk and of a piece, and what one instruction takes along K.
  static constexpr int rows = Config.warp_rows();
  static constexpr int hidden_cols = chunk_cols / Config.warps_n;
  static constexpr int sum_cols = piece_cols / Config.warps_n;
  static constexpr int depth = 256 / bits_of<X>;

  using First = decltype(tiled_mma(mma_atom<16, 8, depth, typename Outputs::Term, X, W0>));
  using Second = decltype(tiled_mma(mma_atom<16, 8, depth, typename Outputs::Term, Inner, W1>));
  using Hidden = decltype(First::template accumulator<rows, hidden_cols>());
  using Sum = decltype(Second::template accumulator<rows, sum_cols>());

  using XTile = SharedTile<X, tile_m, tile_k, global_order<Config.form.first.a_order>, read_as(First::a)>;
  using W0Tile = SharedTile<W0, chunk_cols, tile_k, global_order<Config.form.first.b_order>, read_as(First::b)>;
  using W1Tile = SharedTile<W1, piece_cols, inner_step, global_order<Config.form.second.b_order>, read_as(Second::b)>;

  // The two places for the intermediate. `operand` gives a warp's A for one instruction's share of what is held.

  struct InRegisters {
    struct Storage {};
    decltype(fragment<Inner, rows, chunk_cols>(Second::a)) values;

    template <class F>
    HEDDLE_DEVICE void put(Storage& /*storage*/, Coordinate /*warp*/, int /*chunk*/, const F& chunk) {
      copy(chunk, values);
    }
    HEDDLE_DEVICE auto operand(Storage& /*storage*/, Coordinate /*warp*/, int k) const {
      return values.template tile<rows, depth>(0, k);
    }
  };

  /// The block meets between the two products anyway.
  struct InSharedMemory {
    using Storage = HardwareTile<Inner, tile_m, chunk_cols, Order::row>[folds ? 1 : chunks];

    template <class F>
    HEDDLE_DEVICE void put(Storage& tiles, Coordinate warp, int chunk, const F& values) {
      copy(values, tiles[folds ? 0 : chunk].template tile<rows, hidden_cols>(warp.row, warp.col));
    }
    HEDDLE_DEVICE auto operand(Storage& tiles, Coordinate warp, int k) const {
      return tiles[k / (chunk_cols / depth)].template tile<rows, depth>(warp.row, k % (chunk_cols / depth));
    }
  };

  using Held = Either<Config.form.through_shared, InSharedMemory, InRegisters>;

  struct Shared {
    [[no_unique_address]] typename Held::Storage held;
    XTile x[Config.form.x_stages];
    W0Tile w0[Config.form.w0_stages][parts];
    W1Tile w1[Config.form.w1_stages];
    Scratch<AmpereChain::staging_bytes> staging[Config.warps()];
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  /// The next stage of each ring. Weights that are kept have a stage for each of their steps, so theirs come round too.
  struct Stages {
    int x = 0;
    int w0 = 0;
    int w1 = 0;

    HEDDLE_DEVICE int next_x() { return advance(x, Config.form.x_stages); }
    HEDDLE_DEVICE int next_w0() { return advance(w0, Config.form.w0_stages); }
    HEDDLE_DEVICE int next_w1() { return advance(w1, Config.form.w1_stages); }

    HEDDLE_DEVICE static int advance(int& stage, int count) {
      const int now = stage;
      stage = now + 1 == count ? 0 : now + 1;
      return now;
    }
  };

  /// Goes through the same steps as the products do.
  class Fetcher {
   public:
    HEDDLE_DEVICE Fetcher(const Arguments& arguments, Shared& shared) : arguments_(arguments), shared_(shared) {}

    HEDDLE_DEVICE void fetch() {
      if (tile_ < arguments_.tiles) {
        constexpr u32 round = steps + (folds ? Config.form.chunk_steps() : 0);
        const u32 chunk = step_ / round, within = step_ % round;
        if (chunk < chunks && within < steps) {
          fetch_first(chunk, within);
        } else {
          fetch_second(folds ? chunk * Config.form.chunk_steps() + within - steps : step_ - Config.form.w0_steps());
        }
        if (++step_ == Config.form.w0_steps() + Config.form.w1_steps()) {
          step_ = 0;
          tile_ += gridDim.x;
        }
      }
      commit_copies();
    }

   private:
    template <Order Along, class Tile>
    HEDDLE_DEVICE static void start(const MatrixArgument& from, u32 i, u32 j, const Tile& to) {
      const auto matrix = matrix_of<const typename Tile::Element, Along>(from, 0).template aligned<16>();
      copy_async(matrix.template tile<Tile::rows, Tile::cols>(i, j), to, by_threads<Config.threads()>);
    }

    HEDDLE_DEVICE void fetch_first(u32 chunk, u32 step) {
      if (!Config.form.keeps_x || chunk == 0)
        start<Config.form.first.a_order>(arguments_.x, tile_, step, shared_.x[stages_.next_x()]);
      if (Config.form.keeps_w0 && tile_ != blockIdx.x) return;
      const int stage = stages_.next_w0();
#pragma unroll
      for (int part = 0; part < parts; ++part)
        start<Config.form.first.b_order>(arguments_.w0[part], chunk, step, shared_.w0[stage][part]);
    }

    HEDDLE_DEVICE void fetch_second(u32 step) {
      if (Config.form.keeps_w1 && tile_ != blockIdx.x) return;
      constexpr u32 across = Config.form.w1_steps() / Config.form.pieces;
      start<Config.form.second.b_order>(arguments_.w1, step / across, step % across, shared_.w1[stages_.next_w1()]);
    }

    const Arguments& arguments_;
    Shared& shared_;
    Stages stages_;
    int tile_ = blockIdx.x;
    u32 step_ = 0;
  };

  class Warp {
   public:
    HEDDLE_DEVICE Warp(const Arguments& arguments, Shared& shared)
        : arguments_(arguments), shared_(shared), fetcher_(arguments, shared), index_(group_index<32>()) {
#pragma unroll 1
      for (int step = 0; step < Config.lead; ++step) fetcher_.fetch();
    }

    template <class G, class F>
    HEDDLE_DEVICE void run(int tile, const G& g, const F& f) {
      const int row = tile * tile_m + mine().row * rows;
      Sum sum[1] = {};
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; ++chunk) {
        make_chunk(g, row, chunk);
        if constexpr (folds) multiply_second(sum);
      }
#pragma unroll 1
      for (int piece = 0; piece < Config.form.pieces; ++piece) {
        if constexpr (!folds) {
          sum[0] = {};
          multiply_second(sum);
        }
#pragma unroll
        for (int strip = 0; strip < rows / 16; ++strip) {
          const Place at{row + 16 * strip, piece * piece_cols + mine().col * sum_cols};
          copy(Outputs::finish(f, {sum[0].template tile<16, sum_cols>(strip, 0)}, at),
               Outputs::template d_tile<16, sum_cols>(arguments_.output, at), shared_.staging[index_]);
        }
      }
    }

   private:
    HEDDLE_DEVICE Coordinate mine() const {
      return {index_ % Config.warps_m, Config.warps_n == 1 ? 0 : index_ / Config.warps_m};
    }

    /// Afterwards this step's stages are full, and nobody reads those of the steps before.
    HEDDLE_DEVICE void meet() {
      wait_copies<Config.lead - 1>();
      __syncthreads();
      fetcher_.fetch();
    }

    // Each product's operands, as the mainloop takes them.

    struct FirstStages {
      Warp& warp;
      int x = 0;
      int w0 = 0;

      HEDDLE_DEVICE void meet() {
        warp.meet();
        x = warp.stages_.next_x();
        w0 = warp.stages_.next_w0();
      }
      HEDDLE_DEVICE auto a(int k) const { return warp.shared_.x[x].template tile<rows, depth>(warp.mine().row, k); }
      HEDDLE_DEVICE auto b(int k, int part) const {
        return warp.shared_.w0[w0][part].template tile<hidden_cols, depth>(warp.mine().col, k);
      }
    };

    struct SecondStages {
      Warp& warp;
      int step = -1;
      int w1 = 0;

      HEDDLE_DEVICE void meet() {
        warp.meet();
        ++step;
        w1 = warp.stages_.next_w1();
      }
      HEDDLE_DEVICE auto a(int k) const {
        return warp.held_.operand(warp.shared_.held, warp.mine(), step * (inner_step / depth) + k);
      }
      HEDDLE_DEVICE auto b(int k, int /*part*/) const {
        return warp.shared_.w1[w1].template tile<sum_cols, depth>(warp.mine().col, k);
      }
    };

    template <class G>
    HEDDLE_DEVICE void make_chunk(const G& g, int row, int chunk) {
      const int first_x = stages_.x;
      Hidden hidden[parts] = {};
      FirstStages stages{*this};
      multiply_apart<First, tile_k / depth, steps>(hidden, stages);
      if (Config.form.keeps_x && chunk + 1 < chunks) stages_.x = first_x;
      const Place at{row, chunk * chunk_cols + mine().col * hidden_cols};
      held_.put(shared_.held, mine(), chunk, intermediate<Config.form>(g, hidden, at));
    }

    HEDDLE_DEVICE void multiply_second(Sum (&sum)[1]) {
      SecondStages stages{*this};
      // Registers cannot be picked by a run-time index.
      multiply_apart<Second, inner_step / depth, Config.form.held_steps(), !Config.form.through_shared>(sum, stages);
    }

    const Arguments& arguments_;
    Shared& shared_;
    Fetcher fetcher_;
    int index_;
    Stages stages_;
    Held held_;
  };

 public:
  /// Launch with `Config.threads()` threads and `Config.shared_bytes()`.
  template <class G, class F>
  HEDDLE_DEVICE static void run(const Arguments& arguments, const G& g, const F& f) {
    wait_for_earlier_kernels();
    Warp warp(arguments, dynamic_shared<Shared>());
    for (int tile = blockIdx.x; tile < arguments.tiles; tile += gridDim.x) warp.run(tile, g, f);
    let_later_kernels_start();
  }
};

}  // namespace heddle::detail
