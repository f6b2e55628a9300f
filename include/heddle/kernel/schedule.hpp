// Which block works on which tile of the output, and on which of its steps along K.
//
// The first tiles are taken whole, round robin. The steps of the others are laid end to end and cut into equal runs,
// each of which leaves one partial sum for every tile that it touches. That is stream-K, and split-K is the case where
// no run crosses from one tile into the next. No worker ever waits for another: a later kernel adds up the sums.
#pragma once

#include "heddle/atom/ownership.hpp"
#include "heddle/kernel/divisor.hpp"

namespace heddle {

/// An element of a batch of matrices, or a tile of one.
struct Place {
  int row = 0;
  int col = 0;
  int batch = 0;
};

}  // namespace heddle

namespace heddle::detail {

/// Which tiles of a schedule are shared, so that a kernel can leave out the code that it has no use for.
enum class Sharing { none, some, all };

/// Tiles are taken down a band of rows and then across, so that those running together form a near square and share
/// their operands in L2. Every other band runs backwards, and so starts with the columns that are still there.
class TileOrder {
 public:
  TileOrder() = default;
  /// A band has 1 to `rows` rows.
  HEDDLE_HOST_DEVICE constexpr TileOrder(u32 rows, u32 cols, u32 band)
      : rows_(rows),
        cols_(cols),
        count_(rows * cols),
        in_band_(band * cols),
        band_(band),
        last_band_((rows - 1) % band + 1) {}

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 rows() const { return rows_; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 cols() const { return cols_; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 count() const { return count_.value; }

  /// The tile's place among the tiles of its matrix. One matrix of a batch follows another.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Place at(u32 tile) const {
    const u32 index = tile % count_;
    const u32 bands_before = index / in_band_, within = index % in_band_;
    const u32 top = bands_before * band_.value;
    const Divisor height = top + band_.value < rows_ ? band_ : last_band_;
    const u32 col = within / height;
    return {static_cast<int>(top + within % height), static_cast<int>(bands_before % 2 == 0 ? col : cols_ - 1 - col),
            static_cast<int>(tile / count_)};
  }

 private:
  u32 rows_ = 1;
  u32 cols_ = 1;
  Divisor count_;
  Divisor in_band_;
  Divisor band_;
  Divisor last_band_;
};

/// A tile and a range of its steps.
struct Work {
  static constexpr u32 whole = ~0U;

  u32 tile = 0;
  int first_step = 0;
  int steps = 0;
  u32 slot = whole;  ///< Where in the workspace its partial sum goes.

  /// One of `parts` nearly equal ranges, which may be empty.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Work part(int index, int parts) const {
    const int each = steps / parts, extra = steps % parts;
    return {tile, first_step + index * each + lesser(index, extra), each + (index < extra ? 1 : 0), slot};
  }
};

struct Schedule {
  TileOrder order;
  u32 steps = 0;  ///< In each tile.
  u32 whole_tiles = 0;
  u32 shared_tiles = 0;
  Divisor span = {};  ///< What a shared tile counts for: its steps, rounded up to whole runs for split-K.
  Divisor run = {};
  Divisor split_tiles = {};  ///< For split-K, the shared tiles again.
  bool atomic = false;       ///< Whether all runs of a tile add to one slot.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 runs() const {
    return (shared_tiles * span.value + run.value - 1) / run;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 slot(u32 run_index, u32 shared_tile) const {
    return atomic ? shared_tile : span.value % run == 0 ? run_index : run_index + shared_tile;
  }

  /// For split-K. Neighbouring workers take the same steps of different tiles: requests for one line from SMs that lie
  /// close together are merged on their way to L2.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 run_of(u32 worker) const {
    return worker % split_tiles * (span.value / run) + worker / split_tiles;
  }

  /// The slots of a shared tile are adjacent.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 first_slot(u32 shared_tile) const {
    return slot(shared_tile * span.value / run, shared_tile);
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 end_slot(u32 shared_tile) const {
    return slot((shared_tile * span.value + steps - 1) / run, shared_tile) + 1;
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr u32 slots() const {
    return shared_tiles == 0 ? 0 : end_slot(shared_tiles - 1);
  }
};

/// One worker's way through a schedule. If any tile is shared, there must be a worker for every run, and for split-K no
/// more.
template <Sharing Shared>
class Agenda {
 public:
  HEDDLE_HOST_DEVICE constexpr Agenda(const Schedule& schedule, u32 worker, u32 workers)
      : schedule_(schedule),
        run_(Shared == Sharing::all ? schedule.run_of(worker) : worker),
        workers_(workers),
        tile_(worker) {}

  /// False when there is no more.
  HEDDLE_HOST_DEVICE constexpr bool next(Work& work) {
    if (Shared != Sharing::all && tile_ < schedule_.whole_tiles) {
      work = {tile_, 0, static_cast<int>(schedule_.steps)};
      tile_ += workers_;
      return true;
    }
    if (Shared == Sharing::none || run_ >= schedule_.runs() || done_ == schedule_.run.value) return false;
    const u32 position = run_ * schedule_.run.value + done_;
    const u32 tile = position / schedule_.span;
    if (tile >= schedule_.shared_tiles) return false;
    const u32 first = position % schedule_.span;
    const u32 length = lesser(schedule_.run.value - done_, schedule_.span.value - first);
    work = {schedule_.whole_tiles + tile, static_cast<int>(first),
            static_cast<int>(lesser(length, schedule_.steps - first)), schedule_.slot(run_, tile)};
    done_ += length;
    return true;
  }

 private:
  const Schedule& schedule_;
  u32 run_;
  u32 workers_;
  u32 tile_;
  u32 done_ = 0;  ///< Steps of this worker's run.
};

}  // namespace heddle::detail
