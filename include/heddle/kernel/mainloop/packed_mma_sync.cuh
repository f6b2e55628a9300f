// The mainloop for a packed weight on sm_80 and later. Its order of loads and barriers is that of mma_sync.cuh.
#pragma once

#include "heddle/kernel/mainloop/mma_sync.cuh"
#include "heddle/kernel/mainloop/packed.hpp"

namespace heddle::detail {

template <PackedMmaSyncMainloopConfig Config, template <PackedFormat, class, int, int> class Weights>
struct PackedMmaSyncMainloop {
  static constexpr MmaAtom atom = Config.warps.atom;
  static constexpr int warps = Config.warps.warps(), rows = Config.warps.warp_rows(), cols = Config.warps.warp_cols();
  static constexpr int k_block = Config.k_block(), k_blocks = Config.warps.a.tile_k / Config.warps.slices / k_block;

  using Mma = decltype(tiled_mma(StaticAtom<atom.kind, atom.m, atom.n, atom.k, atom.c, atom.a, atom.b>{}));
  using Accumulator = decltype(Mma::template accumulator<cols, rows>());

  template <class Stages>
  class Pipeline {
   public:
    HEDDLE_DEVICE explicit Pipeline(Stages& stages) : stages_(stages) {
      stages_.advance();
      load_k_block(0);
    }

    /// Multiplies a k-tile and moves on. `meanwhile(k_block)` may start copies.
    template <class Meanwhile>
    HEDDLE_DEVICE void multiply(Accumulator (&accumulator)[1], Meanwhile meanwhile) {
#pragma unroll
      for (int block = 0; block < k_blocks; ++block) {
        const auto weights = next_weights_;
        const auto inputs = next_inputs_;
        meanwhile(block);
        if (block + 1 == k_blocks) stages_.advance();
        load_k_block((block + 1) % k_blocks);
        if constexpr (is_fp8(atom.a)) {
          // The tensor cores keep only 14 bits of a sum of fp8 products, so each k-block is added by ordinary
          // arithmetic.
          Accumulator product = {};
          Mma::multiply(product, weights.unpacked(), inputs);
          accumulator[0] += product;
        } else {
          Mma::multiply(accumulator[0], weights.unpacked(), inputs);
        }
      }
    }

   private:
    HEDDLE_DEVICE void load_k_block(int block) {
      const GroupPosition position = stages_.position;
      const int j = position.slice * k_blocks + block;
      copy(stages_.stage_of_a().template tile<rows, k_block>(position.row, j), next_inputs_);
      next_weights_.load(stages_.stage_of_b(), position.col, j);
    }

    Stages& stages_;
    Weights<Config.format, Mma, cols, k_block> next_weights_;
    decltype(fragment<ElementOf<atom.b>, rows, k_block>(Mma::b)) next_inputs_;
  };

  HEDDLE_DEVICE static GroupPosition position_of(int warp) { return position_of_warp<Config.warps>(warp); }
  HEDDLE_DEVICE static auto result(const Accumulator& accumulator) { return accumulator.transposed(); }
};

}  // namespace heddle::detail
