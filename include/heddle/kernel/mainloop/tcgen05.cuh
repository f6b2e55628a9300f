// The mainloop for sm_100, which is one thread's tcgen05.mmas for each k-tile.
#pragma once

#include "heddle/kernel/mainloop/tcgen05.hpp"
#include "heddle/tile/tcgen05_mma.cuh"

namespace heddle::detail {

template <Tcgen05MainloopConfig Config>
struct Tcgen05Mainloop {
  using Mma = decltype(tiled_mma(tcgen05_atom<Config.atom.m, Config.atom.n, ElementOf<Config.atom.c>,
                                              ElementOf<Config.atom.a>, ElementOf<Config.atom.b>>));
  static constexpr int columns_per_stage = 0;

  /// Starts the products of one stage, which has the columns of `memory` from `column` on to itself.
  template <class Stage, class Memory>
  HEDDLE_DEVICE static void start(typename Mma::Accumulator accumulator, const Stage& stage, bool accumulate,
                                  const Memory& /*memory*/, int /*column*/) {
    Mma::start(accumulator, stage.a, stage.b, accumulate);
  }
};

}  // namespace heddle::detail
