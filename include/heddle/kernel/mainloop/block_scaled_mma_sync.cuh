// The mainloop for fp8 with block scales on sm_80 and later. Each k-tile's product is made from zero, and is scaled as
// it is added to the accumulator.
#pragma once

#include "heddle/kernel/mainloop/block_scaled.hpp"
#include "heddle/kernel/mainloop/mma_sync.cuh"
#include "heddle/kernel/mainloop/stage_scales.cuh"

namespace heddle::detail {

template <BlockScaledMmaSyncMainloopConfig Config>
struct BlockScaledMmaSyncMainloop : MmaSyncMainloop<Config.warps> {
  using Plain = MmaSyncMainloop<Config.warps>;
  using Accumulator = typename Plain::Accumulator;

  template <class Stages>
  class Pipeline {
   public:
    HEDDLE_DEVICE explicit Pipeline(Stages& stages) : stages_(stages), products_(stages) {}

    /// The scales are read first, because the stage is given up before its last k-block is multiplied.
    template <class Meanwhile>
    HEDDLE_DEVICE void multiply(Accumulator (&accumulator)[1], Meanwhile meanwhile) {
      const auto of_a = scales_for<Operand::a, Accumulator>(stages_.stage_of_a(), stages_.position.row);
      const auto of_b = scales_for<Operand::b, Accumulator>(stages_.stage_of_b(), stages_.position.col);
      Accumulator product[1] = {};
      products_.multiply(product, meanwhile);
      accumulator[0] = add_scaled(accumulator[0], product[0], of_a, of_b);
    }

   private:
    Stages& stages_;
    typename Plain::template Pipeline<Stages> products_;
  };

  template <class Stage>
  HEDDLE_DEVICE static auto a_of(const Stage& stage, GroupPosition position, int block) {
    return Plain::a_of(values_of(stage), position, block);
  }
  template <class Stage>
  HEDDLE_DEVICE static auto b_of(const Stage& stage, GroupPosition position, int block) {
    return Plain::b_of(values_of(stage), position, block);
  }
};

}  // namespace heddle::detail
