// The mainloop for microscaled operands on sm_100, in which the tensor cores apply the scales.
//
// Each stage has columns of tensor memory to itself for its scales. They are then free whenever the stage is, where one
// set for all stages would rely on an order between tcgen05.mma and a later tcgen05.cp that PTX does not promise.
#pragma once

#include "heddle/kernel/mainloop/tcgen05.cuh"

namespace heddle::detail {

template <MicroscaledTcgen05MainloopConfig Config>
struct MicroscaledTcgen05Mainloop {
  using Mma = typename Tcgen05Mainloop<Config.product>::Mma;
  static constexpr int columns_per_stage = Config.columns_per_stage;

  template <class Stage, class Memory>
  HEDDLE_DEVICE static void start(typename Mma::Accumulator accumulator, const Stage& stage, bool accumulate,
                                  const Memory& memory, int column) {
    const auto of_a = memory.template at<typename decltype(stage.a)::InTensorMemory>(column);
    const auto of_b = memory.template at<typename decltype(stage.b)::InTensorMemory>(column + of_a.columns);
    Mma::copy_scales(stage.a.scales, of_a);
    Mma::copy_scales(stage.b.scales, of_b);
    // TMA has moved e2m1 as bytes.
    Mma::start(accumulator, scaled(recast<ElementOf<Mma::atom.a>>(stage.a.values), of_a),
               scaled(recast<ElementOf<Mma::atom.b>>(stage.b.values), of_b), accumulate);
  }
};

}  // namespace heddle::detail
