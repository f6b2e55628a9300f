// D = epilogue(A * B^T) on sm_80 and later, for operands of any type, order and alignment.
//
// All threads keep a ring of stages filled by cp.async. Each warp multiplies its own part of the tile, a chunk of K at
// a time, and loads the next chunk into a second set of registers meanwhile. The block meets once in each step, just
// before the last chunk is multiplied: by then it has read all of this stage, so the stage can be refilled at once.
#pragma once

#include "heddle/kernel/ampere_gemm_config.hpp"
#include "heddle/kernel/output.cuh"
#include "heddle/tile/staged_copy.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle {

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
  /// ldmatrix.trans, pairs of wider elements, and fours for plain FMAs.
  template <Order Along, int Lanes>
  HEDDLE_HOST_DEVICE static constexpr auto neighbours() {
    constexpr int run = Along == Order::row || bits_of<A> == 16 ? 1 : Config.atom.kind == MmaAtom::Kind::fma ? 4 : 2;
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

  /// The rows of an operand that a tile needs, as far along K as the work goes, so that fetches past it read nothing.
  template <class T, Order Along, int Alignment, int Rows>
  HEDDLE_DEVICE static auto fetcher(const MatrixArgument& matrices, int first_row, int batch, const Work& work) {
    auto matrix = matrix_of<const T, Along>(matrices, batch);
    matrix.extents[1] = min(matrix.cols(), i64{work.first_step + work.steps} * tile_k);
    return [matrix, i = first_row / Rows, first = work.first_step](int step, const auto& to) {
      constexpr Coalesced<Config.threads(), Along, Alignment / sizeof(T)> who;
      if constexpr (Along == Order::any) {
        copy_async(matrix.template tile<Rows, tile_k>(i, first + step), to, who);
      } else {
        copy_async(matrix.template aligned<Alignment>().template tile<Rows, tile_k>(i, first + step), to, who);
      }
    };
  }

  HEDDLE_DEVICE static Sum multiply(const Arguments& arguments, Shared& shared, const Work& work, Place corner,
                                    Role mine) {
    constexpr GemmForm form = Config.form;
    const auto fetch_a =
        fetcher<A, form.a_order, Config.a_alignment, form.tile_m>(arguments.a, corner.row, corner.batch, work);
    const auto fetch_b =
        fetcher<B, form.b_order, Config.b_alignment, form.tile_n>(arguments.b, corner.col, corner.batch, work);
    const auto fetch = [&](int step, int stage) {
      fetch_a(step, shared.ring.a[stage]);
      fetch_b(step, shared.ring.b[stage]);
      commit_copies();
    };
    const auto load_a = [&](int stage, int chunk) {
      return load(shared.ring.a[stage].template tile<rows, chunk_k>(mine.row, mine.slice * chunks + chunk), Mma::a);
    };
    const auto load_b = [&](int stage, int chunk) {
      return load(shared.ring.b[stage].template tile<cols, chunk_k>(mine.col, mine.slice * chunks + chunk), Mma::b);
    };

    Sum sum = {};
    if (work.steps == 0) return sum;
#pragma unroll 1
    for (int stage = 0; stage < Config.stages; ++stage) fetch(stage, stage);
    wait_copies<Config.stages - 1>();
    __syncthreads();
    auto next_a = load_a(0, 0);
    auto next_b = load_b(0, 0);
#pragma unroll 1
    for (int step = 0, stage = 0; step < work.steps; ++step) {
#pragma unroll
      for (int chunk = 1; chunk <= chunks; ++chunk) {
        const auto a = cast<ElementOf<Config.atom.a>>(next_a);
        const auto b = cast<ElementOf<Config.atom.b>>(next_b);
        const int spent = stage;
        if (chunk == chunks) {
          wait_copies<Config.stages - 2>();
          __syncthreads();
          stage = stage + 1 == Config.stages ? 0 : stage + 1;
        }
        next_a = load_a(stage, chunk % chunks);
        next_b = load_b(stage, chunk % chunks);
        if (chunk == chunks) fetch(step + Config.stages, spent);
        Mma::multiply(sum, a, b);
      }
    }
    wait_copies();
    __syncthreads();
    return sum;
  }

  /// A few rows at a time, so that the epilogue needs few registers.
  template <class Total, class Epilogue>
  HEDDLE_DEVICE static void store(const Arguments& arguments, const Epilogue& epilogue, const Total& sum, Place corner,
                                  Scratch<AmpereGemm::staging_bytes>& staging) {
    constexpr int strip_rows = Config.atom.kind == MmaAtom::Kind::fma ? 32 : 16;
#pragma unroll
    for (int strip = 0; strip < rows / strip_rows; ++strip) {
      const Place at{corner.row + strip * strip_rows, corner.col, corner.batch};
      const auto result = Outputs::finish(epilogue, sum.template tile<strip_rows, cols>(strip, 0), at);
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
      if constexpr (Config.slices > 1) {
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
      __syncthreads();
    }
  }
};

}  // namespace heddle
