// The loop along K of every kernel for sm_80 and later. A step is one stage of each operand.
//
// A warp multiplies a chunk of the step at a time, and loads the next chunk into a second set of registers meanwhile.
// The block meets once in each step, just before the last chunk is multiplied, so that the tensor cores have work while
// the next stage's first chunk is loaded.
#pragma once

#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

/// `stages.meet()` moves on to the next step, once the block has filled it. Of that step, `stages.a(chunk)` and
/// `stages.b(chunk, part)` are the warp's operands, in shared memory or in registers. A gated B has two parts, and two
/// sums.
template <class Mma, int Chunks, int Parts, class Stages>
class AmpereMainloop {
 public:
  /// Moves on to the first step.
  HEDDLE_DEVICE explicit AmpereMainloop(Stages& stages) : stages_(stages) {
    stages_.meet();
    load_chunk(0);
  }

  /// Multiplies a step, and unless it is the `Last`, moves on. `meanwhile(chunk)` may start copies.
  template <bool Last = false, class Sum, class Meanwhile>
  HEDDLE_DEVICE void step(Sum (&sums)[Parts], Meanwhile meanwhile) {
#pragma unroll
    for (int chunk = 0; chunk < Chunks; ++chunk) {
      const auto a = cast<ElementOf<Mma::atom.a>>(next_a_);
      const auto b = cast<ElementOf<Mma::atom.b>>(next_b_[0]);
      const auto up = cast<ElementOf<Mma::atom.b>>(next_b_[Parts - 1]);
      meanwhile(chunk);
      if (chunk + 1 == Chunks && !Last) stages_.meet();
      if (chunk + 1 < Chunks || !Last) load_chunk((chunk + 1) % Chunks);
      Mma::multiply(sums[0], a, b);
      if constexpr (Parts == 2) Mma::multiply(sums[1], a, up);
    }
  }

 private:
  HEDDLE_DEVICE void load_chunk(int chunk) {
    copy(stages_.a(chunk), next_a_);
    copy(stages_.b(chunk, 0), next_b_[0]);
    if constexpr (Parts == 2) copy(stages_.b(chunk, 1), next_b_[1]);
  }

  template <class Tile, class Operand>
  HEDDLE_DEVICE static auto fragment_for(const Tile& /*tile*/, Operand operand) {
    return fragment<typename Tile::Element, Tile::rows, Tile::cols>(operand);
  }

  Stages& stages_;
  decltype(fragment_for(stages_.a(0), Mma::a)) next_a_;
  decltype(fragment_for(stages_.b(0, 0), Mma::b)) next_b_[Parts];
};

/// A short product with wide operands, where `meet` starts the copies. Two chunks of such operands do not fit the
/// registers, as they would have to across a barrier, so each step is a loop by itself.
template <class Mma, int Chunks, int Steps, bool Unrolled = false, class Sum, int Parts, class Stages>
HEDDLE_DEVICE void multiply_apart(Sum (&sums)[Parts], Stages& stages) {
#pragma unroll(Unrolled ? Steps : 1)
  for (int step = 0; step < Steps; ++step)
    AmpereMainloop<Mma, Chunks, Parts, Stages>(stages).template step<true>(sums, [](int /*chunk*/) {});
}

}  // namespace heddle::detail
