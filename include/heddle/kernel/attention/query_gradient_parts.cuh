// What the backward kernel does about q's gradient, to which every tile of keys adds a term.
#pragma once

#include "heddle/kernel/attention/arguments.hpp"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

/// Leaves it to a kernel of its own.
struct NoQueryGradient {
  template <class OutputTile>
  using Staging = OutputTile;

  struct Shared {
    HEDDLE_DEVICE void init() {}
  };
  struct Adder {
    template <class Gradients>
    HEDDLE_DEVICE void share(const Gradients& /*of_logits*/) {}
    template <class Keys>
    HEDDLE_DEVICE void start(const Keys& /*keys*/) {}
    template <class Writer>
    HEDDLE_DEVICE void add(Writer /*output*/, int /*tile*/) {}
  };

  HEDDLE_DEVICE Adder adder(Shared& /*shared*/, int /*consumer*/) const { return {}; }
};

/// Computes each term, transposed, and has TMA add it to sums in f32. Those stay in the order in which the threads hold
/// them, so that every access is a whole vector.
template <AttentionBackwardConfig Config>
struct AddedQueryGradient {
  using T = ElementOf<Config.type>;
  static constexpr int rows = Config.part_rows(), cols = Config.part_cols(), keys = Config.keys();

  using Mma = decltype(tiled_mma(wgmma_atom<cols, float, T>));
  using Term = decltype(Mma::template accumulator<rows, cols>());
  using Lines = decltype(fragment<float, Config.part_lines(), 32>(Coalesced<128, Order::row, 4>{}));
  using LinesTile = HardwareTile<float, Config.part_lines(), 32, Order::row>;

  template <class OutputTile>
  using Staging = Either<(sizeof(OutputTile) > sizeof(LinesTile)), OutputTile, LinesTile>;

  /// Where a consumer's part lies among the rows and columns of parts.
  HEDDLE_DEVICE static Coordinate part_of(int consumer) {
    return rows < Config.size ? Coordinate{consumer, 0} : Coordinate{0, consumer};
  }

  /// A term takes the logits' gradient of both consumers, as wgmma's B.
  struct Shared {
    HardwareTile<T, Config.queries, keys, Order::row> of_logits;
    Barrier written, read;

    HEDDLE_DEVICE void init() {
      if (thread_in_block() != 0) return;
      written.init(8);
      read.init(8);
    }
  };

  struct Adder {
    const AddedQueryGradient& arguments;
    Shared& shared;
    int consumer;
    int parity = 0;
    Term term;

    template <class Gradients>
    HEDDLE_DEVICE void share(const Gradients& of_logits) {
      shared.read.wait(parity ^ 1);
      if (keys == 128 || consumer == 0)
        copy(of_logits.transposed(), shared.of_logits.template tile<Config.queries, 64>(0, consumer));
      fence_for_async();
      arrive_as_warp(shared.written);
    }

    template <class Keys>
    HEDDLE_DEVICE void start(const Keys& all_keys) {
      const Coordinate part = part_of(consumer);
      shared.written.wait(parity);
      parity ^= 1;
      Mma::start(term, all_keys.transposed().template tile<rows, keys>(part.row, 0),
                 shared.of_logits.template tile<cols, keys>(part.col, 0), false);
    }

    /// One product has been started since this term's.
    template <class Writer>
    HEDDLE_DEVICE void add(Writer output, int tile) {
      Mma::template wait<1>(term);
      arrive_as_warp(shared.read);
      output.template push<LinesTile>(term.template relabelled<float>(Lines::owners),
                                      TmaFor<LinesTile>::from(arguments.sums).tile(2 * tile + consumer, 0), Plus{});
    }

    HEDDLE_DEVICE static void arrive_as_warp(Barrier& barrier) {
      __syncwarp();
      if (thread_in_group<32>() == 0) barrier.arrive();
    }
  };

  HEDDLE_DEVICE Adder adder(Shared& shared, int consumer) const { return {*this, shared, consumer}; }

  TensorMap sums;
};

}  // namespace heddle::detail
