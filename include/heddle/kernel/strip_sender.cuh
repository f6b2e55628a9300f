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

/// The owners of `count` tiles side by side, each held like the given one.
HEDDLE_HOST_DEVICE constexpr Ownership side_by_side(const Ownership& one, int count) {
  const Layout values = make_layout(mode(one.tv, 1), Layout(count, one.rows * one.cols));
  return {one.rows, one.cols * count, make_layout(mode(one.tv, 0), coalesce(values))};
}

/// A comb's first strip starts left of column 0, in memory that belongs to another row.
struct FromColumnZero {
  i64 pitch;

  HEDDLE_DEVICE Location operator()(int row, int col) const { return {row * pitch + col, col >= 0}; }
};

template <HopperGemm Config, class Sum>
class StripSender {
  using Outputs = GemmOutputs<Config.form>;
  using Output = typename Outputs::Output;

  static constexpr int cols = Config.strip_cols();
  static constexpr int margin = Config.margin_cols();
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

  /// Part of the sum. Its first column need not be a multiple of its width.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static auto cut(const Sum& sum, int row, int col) {
    constexpr int unit = static_cast<int>(gcd(Cols, gcd(Config.form.d_cols(), cols)));
    using Unit = decltype(sum.template tile<Rows, unit>(0, 0));
    auto part =
        zeros<typename Sum::Element>(lift_owners([] { return side_by_side(Unit::Holders::value(), Cols / unit); }));
#pragma unroll
    for (int j = 0; j < Cols / unit; ++j) {
      const Unit one = sum.template tile<Rows, unit>(row / Rows, col / unit + j);
#pragma unroll
      for (int word = 0; word < Unit::word_count; ++word) part.words[j * Unit::word_count + word] = one.words[word];
    }
    return part;
  }

  template <int Cols>
  using Tile = HardwareTile<Output, 64, Cols, Config.form.tile_order()>;
  using Strip = decltype(cast<Output>(cut<64, cols>(Sum{}, 0, 0)));

 public:
  using Queue = StoreQueue<Tile<cols>, Config.store_depth>;

  HEDDLE_DEVICE StripSender(const HopperGemmArguments& arguments, Queue& queue)
      : arguments_(arguments), writer_(queue.template writer<128>()) {}

  /// `corner` is the place of the sum's first element. Nothing may be waiting.
  template <class Epilogue>
  HEDDLE_DEVICE void take(const Sum& sum, Place corner, const Epilogue& epilogue) {
    corner_ = corner;
    if constexpr (margin > 0) {
#pragma unroll
      for (int row = 0; row < 64 * Config.strips_down(); row += 64) {
        send(finished<64, margin>(sum, row, across * cols, epilogue), arguments_.margin, row, across * cols);
      }
    }
#pragma unroll
    for (int top = 0; top < strips / stacked; ++top) {
      const auto stack = finished<64 * stacked, cols>(sum, top / across * 64, top % across * cols, epilogue);
#pragma unroll
      for (int i = 0; i < stacked; ++i) {
        const int strip = top + i * across;
        const Strip result = stack.template tile<64, cols>(i, 0).template relabelled<Output>(Strip::owners);
        if (strip < first_deferred) {
          send(result, strip);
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
  HEDDLE_DEVICE Place place_of(int row, int col) const { return {corner_.row + row, corner_.col + col, corner_.batch}; }

  template <int Rows, int Cols, class Epilogue>
  HEDDLE_DEVICE auto finished(const Sum& sum, int row, int col, const Epilogue& epilogue) const {
    decltype(cut<Rows, Cols>(sum, 0, 0)) parts[Config.form.parts()];
#pragma unroll
    for (int part = 0; part < Config.form.parts(); ++part) {
      const Coordinate at = Outputs::template piece_in<1, 1>(part, row, col);
      parts[part] = cut<Rows, Cols>(sum, at.row, at.col);
    }
    return Outputs::finish(epilogue, parts, place_of(row, col)).template relabelled<Output>(parts[0].owners);
  }

  /// A strip that may start before its rows do.
  template <int Cols>
  HEDDLE_DEVICE auto edge_of_comb(Place at) const {
    const auto d = matrix_of<Output, Order::row>(arguments_.output.d, at.batch);
    return GatheredTile<Output, 64, Cols, FromColumnZero, Promise{sizeof(Output)}>{
        d.data, {d.strides[0]}, at.row, at.col, d.rows() - at.row, d.cols() - at.col};
  }

  template <class Result>
  HEDDLE_DEVICE void send(const Result& result, const TensorMap& d, int row, int col) {
    using Staged = Tile<Result::cols>;
    const Place at = place_of(row, col);
    const auto& tensor = TmaFor<Staged, 1, 3>::from(d);
    if constexpr (Config.combs > 1) {
      if (at.col >= 0 && at.col + Result::cols <= arguments_.output.d.cols) {
        const int comb = at.batch * static_cast<int>(arguments_.output.d.batch_stride);
        writer_.template push<Staged>(result, tensor.tile_at(at.row, comb + at.col, 0));
      } else if (at.col < arguments_.output.d.cols) {
        writer_.template push<Staged>(result, edge_of_comb<Result::cols>(at));
      }
      return;
    } else if constexpr (Config.plain_stores) {
      if ((Config.form.d_order == Order::col ? at.row + 64 : at.col + Result::cols) > arguments_.tma_reach) {
        writer_.template push<Staged>(result, Outputs::template d_tile<64, Result::cols>(arguments_.output, at));
        return;
      }
    }
    writer_.template push<Staged>(result, tensor.tile_at(at.row, at.col, at.batch));
  }
  HEDDLE_DEVICE void send(const Strip& result, int strip) {
    send(result, arguments_.d, strip / across * 64, strip % across * cols);
  }

  // Registers cannot be picked by a run-time index, so every waiting strip has a branch of its own.
  HEDDLE_DEVICE void send_until(int end) {
#pragma unroll
    for (int i = 0; i < Config.deferred_strips; ++i) {
      if (i >= sent_ && i < end) send(waiting_[i], first_deferred + i);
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
