// The mainloop for sm_80 and later.
//
// A warp multiplies one k-block of a k-tile at a time, and meanwhile loads the next into a second set of registers. The
// block synchronises once in each k-tile, just before the last k-block is multiplied, so that the tensor cores have
// work while the next stage's first k-block is loaded. CUTLASS's multistage mainloop is the source of that order.
#pragma once

#include "heddle/kernel/mainloop/mma_sync.hpp"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/shared_tile.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

/// The solver lays a stage out for the loader's writes and for the reads of the MMA's operand.
template <class Loader, class Operand>
using SolvedStage = SharedTile<typename Loader::Element, Loader::rows, Loader::tile_k,
                               global_order<Loader::stage_order>, read_as(Operand{})>;

/// `stages.advance()` moves on to the next k-tile, once the block has filled it. Of that k-tile, `stages.a(k_block)`
/// and `stages.b(k_block, half)` are the warp's operands, in shared memory or in registers. A B in two halves has two
/// accumulators.
template <class Mma, int KBlocks, int Halves, class Stages>
class KBlockPipeline {
 public:
  /// Moves on to the first k-tile.
  HEDDLE_DEVICE explicit KBlockPipeline(Stages& stages) : stages_(stages) {
    stages_.advance();
    load_k_block(0);
  }

  /// Multiplies a k-tile and, unless it is the `Last`, moves on. `meanwhile(k_block)` may start copies.
  template <bool Last = false, class Accumulator, class Meanwhile>
  HEDDLE_DEVICE void multiply(Accumulator (&accumulators)[Halves], Meanwhile meanwhile) {
#pragma unroll
    for (int k_block = 0; k_block < KBlocks; ++k_block) {
      const auto a = cast<ElementOf<Mma::atom.a>>(next_a_);
      const auto b = cast<ElementOf<Mma::atom.b>>(next_b_[0]);
      const auto up = cast<ElementOf<Mma::atom.b>>(next_b_[Halves - 1]);
      meanwhile(k_block);
      if (k_block + 1 == KBlocks && !Last) stages_.advance();
      if (k_block + 1 < KBlocks || !Last) load_k_block((k_block + 1) % KBlocks);
      Mma::multiply(accumulators[0], a, b);
      if constexpr (Halves == 2) Mma::multiply(accumulators[1], a, up);
    }
  }

 private:
  HEDDLE_DEVICE void load_k_block(int k_block) {
    copy(stages_.a(k_block), next_a_);
    copy(stages_.b(k_block, 0), next_b_[0]);
    if constexpr (Halves == 2) copy(stages_.b(k_block, 1), next_b_[1]);
  }

  template <class Tile, class Operand>
  HEDDLE_DEVICE static auto fragment_for(const Tile& /*tile*/, Operand operand) {
    return fragment<typename Tile::Element, Tile::rows, Tile::cols>(operand);
  }

  Stages& stages_;
  decltype(fragment_for(stages_.a(0), Mma::a)) next_a_;
  decltype(fragment_for(stages_.b(0, 0), Mma::b)) next_b_[Halves];
};

/// A short product of wide operands, in which `stages.advance()` starts the copies. There are not enough registers to
/// hold a second k-block of such operands across the barrier, so nothing is carried from one k-tile into the next.
template <class Mma, int KBlocks, int KTiles, bool Unrolled = false, class Accumulator, int Halves, class Stages>
HEDDLE_DEVICE void multiply_without_carrying(Accumulator (&accumulators)[Halves], Stages& stages) {
#pragma unroll(Unrolled ? KTiles : 1)
  for (int k_tile = 0; k_tile < KTiles; ++k_tile)
    KBlockPipeline<Mma, KBlocks, Halves, Stages>(stages).template multiply<true>(accumulators, [](int /*k_block*/) {});
}

template <MmaSyncMainloopConfig Config>
HEDDLE_DEVICE GroupPosition position_of_warp(int warp) {
  return {warp, warp % Config.warps_m, warp / Config.warps_m % Config.warps_n,
          Config.slices == 1 ? 0 : warp / (Config.warps_m * Config.warps_n)};
}

template <MmaSyncMainloopConfig Config>
struct MmaSyncMainloop {
  static constexpr int warps = Config.warps();
  static constexpr int rows = Config.warp_rows();
  static constexpr int cols = Config.warp_cols();
  static constexpr int k_block = Config.k_block();
  static constexpr int k_blocks = Config.a.tile_k / Config.slices / k_block;

  /// Gives a thread neighbouring rows of an MN-major operand where that widens its loads: pairs of bytes for
  /// ldmatrix.trans, pairs of words, and fours for plain FMAs.
  template <Order Along, int Lanes>
  HEDDLE_HOST_DEVICE static constexpr auto neighbouring_rows() {
    constexpr int width = bits(Config.a.type);
    constexpr bool fma = Config.atom.kind == MmaAtom::Kind::fma;
    constexpr int together = Along != Order::col || width == 16 || width == 64 ? 1 : fma ? 4 : 2;
    return lift([] { return make_layout(Layout(Lanes, together), Layout(together, 1)); });
  }

  /// The tiled MMA of one warp.
  HEDDLE_HOST_DEVICE static constexpr auto make_mma() {
    constexpr MmaAtom atom = Config.atom;
    constexpr StaticAtom<atom.kind, atom.m, atom.n, atom.k, atom.c, atom.a, atom.b> instruction;
    constexpr auto a_rows = neighbouring_rows<Config.a.order, 8>();
    if constexpr (atom.kind == MmaAtom::Kind::fma) {
      return tiled_mma(instruction, grid<8, 4>).permute_m(a_rows).permute_n(neighbouring_rows<Config.b.order, 4>());
    } else {
      constexpr auto mma = tiled_mma(instruction).permute_m(a_rows).permute_n(neighbouring_rows<Config.b.order, 8>());
      // Bytes that are widened later are loaded four at a time. Any order of K will do, if A and B have the same.
      if constexpr (bits(Config.a.type) == 8 && bits(atom.a) == 16) {
        return mma.permute_k("(2,4,2):(1,4,2)"_layout);
      } else {
        return mma;
      }
    }
  }

  using Mma = decltype(make_mma());
  using Accumulator = decltype(Mma::template accumulator<rows, cols>());
  template <class Stages>
  using Pipeline = KBlockPipeline<Mma, k_blocks, 1, Stages>;

  HEDDLE_DEVICE static GroupPosition position_of(int warp) { return position_of_warp<Config>(warp); }

  /// A warp's operands for one k-block of a stage.
  template <class Tile>
  HEDDLE_DEVICE static auto a_of(const Tile& stage, GroupPosition position, int block) {
    return stage.template tile<rows, k_block>(position.row, position.slice * k_blocks + block);
  }
  template <class Tile>
  HEDDLE_DEVICE static auto b_of(const Tile& stage, GroupPosition position, int block) {
    return stage.template tile<cols, k_block>(position.col, position.slice * k_blocks + block);
  }

  /// f32 products may have been added up in f64, and are rounded once, here.
  HEDDLE_DEVICE static auto result(const Accumulator& accumulator) {
    return cast<ElementOf<accumulator_type(Config.a.type)>>(accumulator);
  }
};

}  // namespace heddle::detail
