// D = epilogue(A * B^T) on sm_80 and later, for operands of any type, order and alignment.
//
// All threads keep a ring of stages filled by cp.async, and each warp multiplies its own part of the tile.
#pragma once

#include "heddle/kernel/ampere_gemm_config.hpp"
#include "heddle/kernel/ampere_mainloop.cuh"
#include "heddle/kernel/output.cuh"
#include "heddle/tile/prefetch.cuh"
#include "heddle/tile/staged_copy.cuh"

namespace heddle::detail {

template <AmpereGemm Config>
class AmpereGemmKernel {
  using A = ElementOf<Config.form.a>;
  using B = ElementOf<Config.form.b>;
  using Outputs = GemmOutputs<Config.form>;
  using Arguments = AmpereGemmArguments;

  static constexpr int tile_k = Config.tile_k;
  static constexpr int rows = Config.warp_rows();
  static constexpr int cols = Config.warp_cols();
  static constexpr int chunk_k = Config.chunk_k();
  static constexpr int chunks = tile_k / Config.slices / chunk_k;
  static constexpr Order a_order = Config.form.a_order == Order::col ? Order::col : Order::row;
  static constexpr Order b_order = Config.form.b_order == Order::col ? Order::col : Order::row;

  /// Gives a thread neighbouring rows of an operand in column order, where that widens its loads: pairs of bytes for
  /// ldmatrix.trans, pairs of words, and fours for plain FMAs.
  template <Order Along, int Lanes>
  HEDDLE_HOST_DEVICE static constexpr auto neighbours() {
    constexpr int run = Along == Order::row || bits_of<A> == 16 || bits_of<A> == 64 ? 1
                        : Config.atom.kind == MmaAtom::Kind::fma                    ? 4
                                                                                    : 2;
    return lift([] { return make_layout(Layout(Lanes, run), Layout(run, 1)); });
  }

  /// One warp's.
  HEDDLE_HOST_DEVICE static constexpr auto make_mma() {
    constexpr MmaAtom atom = Config.atom;
    constexpr StaticAtom<atom.kind, atom.m, atom.n, atom.k, atom.c, atom.a, atom.b> instruction;
    if constexpr (atom.kind == MmaAtom::Kind::fma) {
      return tiled_mma(instruction, grid<8, 4>).permute_m(neighbours<a_order, 8>()).permute_n(neighbours<b_order, 4>());
    } else {
      constexpr auto mma =
          tiled_mma(instruction).permute_m(neighbours<a_order, 8>()).permute_n(neighbours<b_order, 8>());
      // Bytes that are widened later are loaded four at a time. Any order of K will do, if A and B have the same.
      if constexpr (bits_of<A> == 8 && bits(atom.a) == 16) {
        return mma.permute_k("(2,4,2):(1,4,2)"_layout);
      } else {
        return mma;
      }
    }
  }

  using Mma = decltype(make_mma());
  using Sum = decltype(Mma::template accumulator<rows, cols>());
  using ATile = SharedTile<A, Config.form.tile_m, tile_k, global_order<a_order>, read_as(Mma::a)>;
  using BTile = SharedTile<B, Config.form.tile_n, tile_k, global_order<b_order>, read_as(Mma::b)>;

  union Shared {
    struct {
      ATile a[Config.stages];
      BTile b[Config.stages];
    } ring;
    Scratch<AmpereGemm::staging_bytes> staging[Config.warps()];
  };
  static_assert(sizeof(Shared) <= Config.shared_bytes());

  /// A warp's part of the tile, and of each step.
  struct Role {
    int row;
    int col;
    int slice;
  };

  /// The rows of an operand that a tile needs, step by step as far as the work goes. Past that, a fetch reads nothing.
  /// A gated tile has `Rows` from each of two parts.
  template <class T, Order Along, int Alignment, int Rows, int Parts = 1>
  class Source {
   public:
    HEDDLE_DEVICE Source(const MatrixArgument& matrices, int first_row, int batch, const Work& work) {
      auto matrix = matrix_of<const T, Along>(matrices, batch);
      matrix.extents[0] /= Parts;
      part_stride_ = matrix.rows() * matrices.row_stride;
      const auto start = matrix.template tile<Rows, tile_k>(first_row / Rows, work.first_step);
      next_ = {start.data, start.row_stride, start.col_stride, start.valid_rows,
               static_cast<int>(min(matrix.cols() - i64{work.first_step} * tile_k, i64{work.steps} * tile_k))};
    }

    /// How many of the coming steps touch no edge.
    HEDDLE_DEVICE int whole_steps() const { return next_.valid_rows == Rows ? next_.valid_cols / tile_k : 0; }

    template <bool Whole, class Tile>
    HEDDLE_DEVICE void fetch(const Tile& to) {
      constexpr Coalesced<Config.threads(), Along, Alignment / sizeof(T)> who;
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        auto from = next_;
        from.data += part * part_stride_;
        // Without cp.async the block waits for each load, so that had better not go all the way to memory.
        if constexpr (Alignment < 4 && Along != Order::any)
          prefetch(from.shifted(0, 3 * tile_k), by_threads<Config.threads()>);
        if constexpr (Whole) {
          copy_async(from.whole(), to.template tile<Rows, tile_k>(part, 0), who);
        } else {
          copy_async(from, to.template tile<Rows, tile_k>(part, 0), who);
        }
      }
      next_ = next_.shifted(0, tile_k);
    }

   private:
    GlobalTile<const T, Rows, tile_k, Along, Promise{Along == Order::any ? 0 : Alignment}> next_;
    i64 part_stride_;
  };

  /// The same for an A whose rows are mapped.
  template <class Fetcher>
  struct MappedSource {
    Fetcher rows;
    int step;

    HEDDLE_DEVICE int whole_steps() const { return 0; }

    template <bool Whole>
    HEDDLE_DEVICE void fetch(const ATile& to) {
      rows.copy_async(step++, to);
    }
  };

  HEDDLE_DEVICE static auto a_source(const Arguments& arguments, Place corner, const Work& work) {
    constexpr GemmForm form = Config.form;
    if constexpr (form.a_map.plain()) {
      return Source<A, form.a_order, Config.a_alignment, form.tile_m>(arguments.a, corner.row, corner.batch, work);
    } else {
      auto a = mapped_matrix_of<const A, form.a_order, form.a_map, true>(arguments.a, arguments.a_map, corner.batch);
      a.extents[1] = min(a.cols(), (work.first_step + work.steps) * tile_k);
      const auto rows = row_fetcher<ATile::rows, tile_k>(a, corner.row / ATile::rows, by_threads<Config.threads()>);
      return MappedSource<decltype(rows)>{rows, work.first_step};
    }
  }

  /// The ring, as one warp sees it.
  struct Stages {
    Shared& shared;
    Role mine;
    int stage = Config.stages - 1;
    int spent = 0;

    /// Afterwards the next stage is full, and nobody reads the one before.
    HEDDLE_DEVICE void meet() {
      wait_copies<Config.stages - 2>();
      __syncthreads();
      spent = stage;
      stage = stage + 1 == Config.stages ? 0 : stage + 1;
    }
    HEDDLE_DEVICE auto a(int chunk) const {
      return shared.ring.a[stage].template tile<rows, chunk_k>(mine.row, mine.slice * chunks + chunk);
    }
    HEDDLE_DEVICE auto b(int chunk, int /*part*/) const {
      return shared.ring.b[stage].template tile<cols, chunk_k>(mine.col, mine.slice * chunks + chunk);
    }
  };

  HEDDLE_DEVICE static Sum multiply(const Arguments& arguments, Shared& shared, const Work& work, Place corner,
                                    Role mine) {
    auto a = a_source(arguments, corner, work);
    Source<B, Config.form.b_order, Config.b_alignment, Config.form.d_cols(), Config.form.parts()> b(
        arguments.b, corner.col, corner.batch, work);
    Sum sum[1] = {};
#pragma unroll 1
    for (int stage = 0; stage < Config.stages - 1; ++stage) {
      a.template fetch<false>(shared.ring.a[stage]);
      b.template fetch<false>(shared.ring.b[stage]);
      commit_copies();
    }
    Stages stages{shared, mine};
    AmpereMainloop<Mma, chunks, 1, Stages> loop(stages);
    const auto step = [&]<bool Whole>() {
      loop.step(sum, [&](int chunk) {
        if (chunk == 0) a.template fetch<Whole>(shared.ring.a[stages.spent]);
        if (chunk == (chunks - 1) / 2) {
          b.template fetch<Whole>(shared.ring.b[stages.spent]);
          commit_copies();
        }
      });
    };
    // Tests for edges would take a third of the instructions, so the steps that need none have a loop of their own.
    const int whole = Config.a_alignment < 16 || Config.b_alignment < 16 ? 0 : min(a.whole_steps(), b.whole_steps());
    int done = 0;
#pragma unroll 1
    for (; done < whole; ++done) step.template operator()<true>();
#pragma unroll 1
    for (; done < work.steps; ++done) step.template operator()<false>();
    wait_copies();
    __syncthreads();
    return sum[0];
  }

  /// A few rows at a time, so that the epilogue needs few registers.
  template <class Total, class Epilogue>
  HEDDLE_DEVICE static void store(const Arguments& arguments, const Epilogue& epilogue, const Total& sum, Place corner,
                                  Scratch<AmpereGemm::staging_bytes>& staging) {
    constexpr int strip_rows = Config.atom.kind == MmaAtom::Kind::fma ? 32 : 16;
#pragma unroll
    for (int strip = 0; strip < rows / strip_rows; ++strip) {
      const Place at{corner.row + strip * strip_rows, corner.col, corner.batch};
      const auto piece = sum.template tile<strip_rows, cols>(strip, 0);
      const auto result = Outputs::finish(epilogue, {piece}, at);
      const auto to = Outputs::template d_tile<strip_rows, cols>(arguments.output, at);
      if constexpr (Config.staged) {
        copy(result, to, staging);
      } else {
        copy(result, to);
      }
    }
  }

 public:
  /// Launch with `Config.threads()` threads and `Config.shared_bytes()`.
  template <class Epilogue>
  HEDDLE_DEVICE static void run(const Arguments& arguments, const Epilogue& epilogue) {
    Shared& shared = dynamic_shared<Shared>();
    const int warp = group_index<32>();
    const Role mine{warp % Config.warps_m, warp / Config.warps_m % Config.warps_n,
                    Config.slices == 1 ? 0 : warp / (Config.warps_m * Config.warps_n)};
    Agenda<Config.form.sharing> agenda(arguments.output.schedule, blockIdx.x, gridDim.x);
    wait_for_earlier_kernels();
    for (Work work; agenda.next(work);) {
      const Place corner = Outputs::corner_of(arguments.output, work.tile);
      const auto sum = cast<typename Outputs::Term>(multiply(arguments, shared, work, corner, mine));
      let_later_kernels_start();
      if constexpr (Config.gathers()) {
        auto& tiles = dynamic_shared<typename Outputs::SumTile[Config.slices]>();
        copy(sum, tiles[mine.slice].template tile<rows, cols>(mine.row, mine.col));
        __syncthreads();
        Outputs::template gather<Config.warps(), Config.slices, 1>(arguments.output, epilogue, work, tiles);
      } else if (Outputs::is_shared(work)) {
        Outputs::store_partial(arguments.output, work.slot, sum, mine.row, mine.col);
      } else {
        store(arguments, epilogue, sum, {corner.row + mine.row * rows, corner.col + mine.col * cols, corner.batch},
              shared.staging[warp]);
      }
      // Only stream-K gives a block more than one piece of work. A loop costs registers, for all that it hoists.
      if constexpr (Config.form.sharing != Sharing::some) break;
      __syncthreads();
    }
  }
};

}  // namespace heddle::detail
