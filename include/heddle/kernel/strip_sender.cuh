// How a consumer of the Hopper GEMM gets its part of a finished tile to D.
//
// Tensor cores idle only while the sum goes through the epilogue. As many strips of the result as there are registers
// for then wait there, and leave between the first steps of the next tile, so that the whole GPU does not write at
// once.
#pragma once

#include "heddle/kernel/hopper_gemm_config.hpp"
#include "heddle/kernel/output.cuh"
#include "heddle/tile/store_queue.cuh"

namespace heddle::detail {

template <HopperGemm Config, class Sum>
class StripSender {
  using Outputs = GemmOutputs<Config.form>;
  using Output = typename Outputs::Output;

  static constexpr int cols = Config.strip_cols();
  static constexpr int across = Config.form.d_cols() / cols;
  static constexpr int strips = Config.strips();
  static constexpr int first_deferred = strips - Config.deferred_strips;

  /// Strips that go through the epilogue together, one below another, so that it waits only once for a bias. That suits
  /// one which loads only vectors, and a consumer that has no other to cover its waits.
  static constexpr int stacked = Config.teamwork == Teamwork::tiles && !Config.form.swapped && Sum::rows == 128 &&
                                         Config.store_depth > 1 && Config.epilogue_registers >= 8 &&
                                         Config.epilogue_registers <= 16
                                     ? 2
                                     : 1;

  using Tile = HardwareTile<Output, 64, cols, Config.form.tile_order()>;
  using Piece = decltype(Sum{}.template tile<64, cols>(0, 0));
  using Strip = decltype(cast<Output>(Piece{}));

 public:
  using Queue = StoreQueue<Tile, Config.store_depth>;

  HEDDLE_DEVICE StripSender(const HopperGemmArguments& arguments, Queue& queue)
      : arguments_(arguments), writer_(queue.template writer<128>()) {}

  /// `corner` is the place of the sum's first element. Nothing may be waiting.
  template <class Epilogue>
  HEDDLE_DEVICE void take(const Sum& sum, Place corner, const Epilogue& epilogue) {
    corner_ = corner;
#pragma unroll
    for (int top = 0; top < strips / stacked; ++top) {
      decltype(sum.template tile<64 * stacked, cols>(0, 0)) parts[Config.form.parts()];
#pragma unroll
      for (int part = 0; part < Config.form.parts(); ++part) {
        const Coordinate which = Outputs::template piece_in<64 * stacked, cols>(part, top / across, top % across);
        parts[part] = sum.template tile<64 * stacked, cols>(which.row, which.col);
      }
      const auto stack = Outputs::finish(epilogue, parts, place_of(top)).template relabelled<Output>(parts[0].owners);
#pragma unroll
      for (int i = 0; i < stacked; ++i) {
        const int strip = top + i * across;
        const Strip result = stack.template tile<64, cols>(i, 0).template relabelled<Output>(typename Piece::Holders{});
        if (strip < first_deferred) {
          send(strip, result);
        } else {
          waiting_[strip - first_deferred] = result;
        }
      }
    }
    sent_ = 0;
  }

  /// Call it while a step's products run.
  HEDDLE_DEVICE void send_due(int step) {
    if (sent_ < Config.deferred_strips && step >= sent_ * arguments_.strip_spacing) send_until(sent_ + 1);
  }
  HEDDLE_DEVICE void send_rest() { send_until(Config.deferred_strips); }

  HEDDLE_DEVICE void finish() {
    send_rest();
    writer_.finish();
  }

 private:
  HEDDLE_DEVICE Place place_of(int strip) const {
    return {corner_.row + strip / across * 64, corner_.col + strip % across * cols, corner_.batch};
  }

  HEDDLE_DEVICE void send(int strip, const Strip& result) {
    const Place at = place_of(strip);
    if constexpr (Config.plain_stores) {
      if ((Config.form.d_order == Order::col ? at.row + 64 : at.col + cols) > arguments_.tma_reach) {
        writer_.push(result, Outputs::template d_tile<64, cols>(arguments_.output, at));
        return;
      }
    }
    writer_.push(result, TmaFor<Tile, 1, 3>::from(arguments_.d).tile_at(at.row, at.col, at.batch));
  }

  // Registers cannot be picked by a run-time index, so every waiting strip has a branch of its own.
  HEDDLE_DEVICE void send_until(int end) {
#pragma unroll
    for (int i = 0; i < Config.deferred_strips; ++i) {
      if (i >= sent_ && i < end) send(first_deferred + i, waiting_[i]);
    }
    sent_ = end;
  }

  const HopperGemmArguments& arguments_;
  typename Queue::template Writer<128> writer_;
  Place corner_;
  Strip waiting_[greater(Config.deferred_strips, 1)];
  int sent_ = Config.deferred_strips;
};

/// For a kernel whose sums all leave by another way.
struct NoStrips {
  struct Queue {};

  HEDDLE_DEVICE NoStrips(const HopperGemmArguments& /*arguments*/, Queue& /*queue*/) {}
  HEDDLE_DEVICE void send_due(int /*step*/) {}
  HEDDLE_DEVICE void send_rest() {}
  HEDDLE_DEVICE void finish() {}
};

}  // namespace heddle::detail
