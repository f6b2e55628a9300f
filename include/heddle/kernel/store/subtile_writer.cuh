// How a consumer warpgroup gets its accumulator to D, one subtile at a time.
//
// The tensor cores are idle while the accumulator goes through the epilogue. To keep that short, as many finished
// subtiles as there are registers for stay in registers, and leave between the first k-tiles of the next tile. That
// also keeps the whole GPU from writing at once.
#pragma once

#include "heddle/kernel/store/output.cuh"
#include "heddle/kernel/store/subtiles.hpp"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/regroup.cuh"
#include "heddle/tile/store_queue.cuh"

namespace heddle::detail {

template <Subtiles Config, int Cols>
using StagedSubtile = HardwareTile<ElementOf<Config.tile.site.result>, Config.height, Cols, Config.tile.tile_order()>;

template <Subtiles Config>
using SubtileQueue = StoreQueue<StagedSubtile<Config, Config.cols>, Config.buffers>;

/// Where a subtile of this width goes by TMA.
template <Subtiles Config, int Cols>
HEDDLE_DEVICE auto tma_place(const TmaStoreArguments& tma, Place at) {
  return TmaFor<StagedSubtile<Config, Cols>, 1, 3>::from(Cols == Config.cols ? tma.map : tma.remainder_map)
      .tile_at(at.row, at.col, at.batch);
}

/// `store.push(queue, subtile, place)` sends one finished subtile on its way.
template <Subtiles Config, class Store, class Accumulator>
class SubtileWriter {
  using Result = ElementOf<Config.tile.site.result>;

  static constexpr int height = Config.height;
  static constexpr int cols = Config.cols;
  static constexpr int remainder = Config.remainder_cols();
  static constexpr int d_cols = Config.tile.d_cols();
  static constexpr int across = d_cols / cols;
  static constexpr int down = Config.down();
  static constexpr int first_deferred = Config.full_count() - Config.deferred;

  template <int Cols>
  HEDDLE_DEVICE static auto cut(const Accumulator& accumulator, int row, int col) {
    return subtile_at<height, Cols, static_cast<int>(gcd(Cols, gcd(d_cols, cols)))>(accumulator, row, col);
  }

  using Finished = decltype(cast<Result>(cut<cols>(Accumulator{}, 0, 0)));

 public:
  /// Deferred subtiles leave `spacing` k-tiles apart, starting with k-tile `delay`.
  HEDDLE_DEVICE SubtileWriter(const Store& store, SubtileQueue<Config>& queue, GroupPosition position,
                              const int& spacing, int delay = 0)
      : store_(store),
        queue_(queue.template writer<128>()),
        first_row_(position.row * Accumulator::rows),
        spacing_(spacing),
        delay_(delay) {}

  template <class Epilogue>
  HEDDLE_DEVICE void prefetch(const Job& job, const Epilogue& epilogue) const {
    prefetch_for_epilogue<Config.tile.site, height * down, d_cols, 128>(epilogue, corner_of(job));
  }

  /// Call it while a k-tile's wgmmas run.
  HEDDLE_DEVICE void overlap(int k_tile) {
    if (sent_ < Config.deferred && k_tile - delay_ >= sent_ * spacing_) send_deferred(sent_ + 1);
  }
  /// Sends every subtile that still waits.
  HEDDLE_DEVICE void flush() { send_deferred(Config.deferred); }

  template <class Epilogue>
  HEDDLE_DEVICE void write(const Job& job, const Accumulator& accumulator, const Epilogue& epilogue) {
    flush();
    corner_ = corner_of(job);
    if constexpr (remainder > 0) {
#pragma unroll
      for (int row = 0; row < height * down; row += height)
        store_.push(queue_, finished<remainder>(accumulator, row, across * cols, epilogue), place(row, across * cols));
    }
#pragma unroll
    for (int index = 0; index < down * across; ++index) {
      const Finished subtile = finished<cols>(accumulator, index / across * height, index % across * cols, epilogue);
      if (index < first_deferred) {
        send(subtile, index);
      } else {
        waiting_[index - first_deferred] = subtile;
      }
    }
    sent_ = 0;
  }

  HEDDLE_DEVICE void finish() {
    flush();
    queue_.finish();
  }

 private:
  HEDDLE_DEVICE BoundedPlace corner_of(const Job& job) const { return BoundedPlace(job).moved(first_row_, 0); }
  HEDDLE_DEVICE BoundedPlace place(int row, int col) const { return corner_.moved(row, col); }

  template <int Cols, class Epilogue>
  HEDDLE_DEVICE auto finished(const Accumulator& accumulator, int row, int col, const Epilogue& epilogue) const {
    constexpr OutputTile tile = Config.tile;
    using Subtile = decltype(cut<Cols>(accumulator, 0, 0));
    if constexpr (tile.site.interleaved) {
      const auto both = cut<2 * Cols>(accumulator, row, 2 * col);
      const decltype(half_of_pairs(both, 0)) halves[] = {half_of_pairs(both, 0), half_of_pairs(both, 1)};
      // Each pair has become one element, so shuffles give the threads pairs again, as stmatrix needs.
      return convert(apply_epilogue<Config.tile.site>(epilogue, halves, place(row, col)), Subtile::owners);
    } else {
      constexpr int count = tile.site.halves();
      Subtile halves[count];
#pragma unroll
      for (int half = 0; half < count; ++half)
        halves[half] = cut<Cols>(accumulator, row + tile.start_of(half).row, col + tile.start_of(half).col);
      // Transposing for the epilogue and back gives the same owners under another type.
      return apply_epilogue<Config.tile.site>(epilogue, halves, place(row, col))
          .template relabelled<Result>(halves[0].owners);
    }
  }

  HEDDLE_DEVICE void send(const Finished& subtile, int index) {
    store_.push(queue_, subtile, place(index / across * height, index % across * cols));
  }

  // Registers cannot be picked by a run-time index, so every waiting subtile has a branch of its own.
  HEDDLE_DEVICE void send_deferred(int end) {
#pragma unroll
    for (int i = 0; i < Config.deferred; ++i) {
      if (i >= sent_ && i < end) send(waiting_[i], first_deferred + i);
    }
    sent_ = end;
  }

  const Store& store_;
  typename SubtileQueue<Config>::template Writer<128> queue_;
  int first_row_;
  const int& spacing_;
  int delay_;
  BoundedPlace corner_;
  Finished waiting_[greater(Config.deferred, 1)];
  int sent_ = Config.deferred;
};

}  // namespace heddle::detail
