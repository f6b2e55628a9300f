// The loop along K of every Hopper kernel. A step is one stage of each operand, and one group of wgmmas.
#pragma once

#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

/// Stands in for `release` where the operands stay in place, so that no step has to be waited for but the last.
struct NothingToRelease {
  HEDDLE_DEVICE void operator()() const {}
};

/// Makes the sum of one or more steps. `start(step)` waits for a step's stages and starts its product, and `release()`
/// gives up the oldest stages held. With a `Lag` of 1, each step still runs as the next is started, and `at_last()`
/// runs beside the last one.
template <class Mma, int Lag, int Unrolled = 1, class Sum, class Start, class Release, class AtLast>
HEDDLE_DEVICE void multiply_steps(Sum& sum, int steps, Start start, Release release, AtLast at_last) {
  int step = 0;
#pragma unroll(Unrolled)
  do {
    start(step);
    if constexpr (!same<Release, NothingToRelease>) Mma::template wait<Lag>(sum);
    if (step >= Lag) release();
  } while (++step < steps);
  if constexpr (Lag > 0) {
    at_last();
    Mma::wait(sum);
    release();
  }
}

/// The same for fp8, whose wgmmas keep only 14 bits: each step's product is made from zero, 64 rows at a time, and is
/// added to the sum by ordinary arithmetic. `wait()` gives the next stage, and `start(product, stage, part)` starts on
/// some of its rows. `meanwhile(step)` runs beside the products.
template <class Mma, int Lag, class Sum, class Wait, class Start, class Release, class Meanwhile>
HEDDLE_DEVICE void multiply_and_promote(Sum& sum, int steps, Wait wait, Start start, Release release,
                                        Meanwhile meanwhile) {
  constexpr int parts = Sum::rows / 64;
  sum = {};
  auto product = Mma::template accumulator<64, Sum::cols>();
  int step = 0;
  if constexpr (Lag > 0) {
    // One product runs while the other is added. ptxas allows that only if none is left running as a loop turns.
    Sum other = {};
    for (; step + 4 <= steps; step += 4) {
      start(product, wait(), 0);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        Sum& oldest = i % 2 == 0 ? product : other;
        if (i < 3) start(i % 2 == 0 ? other : product, wait(), 0);
        if (i == 2) meanwhile(step + 3);
        i < 3 ? Mma::template wait<1>(oldest) : Mma::wait(oldest);
        release();
        sum += oldest;
      }
    }
  }
  for (; step < steps; ++step) {
    const auto& stage = wait();
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      start(product, stage, part);
      if (part + 1 == parts) meanwhile(step);
      Mma::wait(product);
      if (part + 1 == parts) release();
      sum.set_tile(part, 0, sum.template tile<64, Sum::cols>(part, 0) + product);
    }
  }
}

}  // namespace heddle::detail
