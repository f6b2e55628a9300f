// Leaves partial accumulators in the workspace, for the reduction kernel.
#pragma once

#include "heddle/kernel/store/output.cuh"
#include "heddle/kernel/store/workspace.hpp"
#include "heddle/tile/between_blocks.cuh"
#include "heddle/tile/regroup.cuh"

namespace heddle::detail {

/// A slot holds its tile as panels 8 elements wide, so that a warp writes an accumulator's 8 x 8 block as whole cache
/// lines. The panels are `Length` long, and lie along D's non-contiguous axis.
template <int Length, bool ColumnMajor>
struct PanelOffsets {
  HEDDLE_DEVICE Location operator()(int row, int col) const {
    const u32 along = ColumnMajor ? col : row, across = ColumnMajor ? row : col;
    return {across / 8 * (8 * Length) + along * 8 + across % 8, true};
  }
};

/// A subtile of a slot. A thread's own offset and those of its values never carry from one panel into the next, so they
/// can be added, and the second is then a constant in each instruction.
template <class T, int Rows, int Cols, class Offsets, Order Along>
struct PanelTile : GatheredTile<T, Rows, Cols, Offsets, Promise{16, true}, Along> {
  HEDDLE_DEVICE PanelTile shifted(int row, int col) const { return {{this->pointer(row, col), {}, 0, 0, Rows, Cols}}; }
};

/// The subtile of a slot whose first element is `at`.
template <OutputTile Tile, int Rows, int Cols>
HEDDLE_DEVICE auto subtile_of_slot(void* slots, u32 slot, Coordinate at) {
  constexpr bool down = Tile.order == Order::col;
  static_assert((down ? Rows : Cols) % 8 == 0);
  using Sum = ElementOf<Tile.accumulator>;
  using Offsets = PanelOffsets<down ? Tile.tile_n : Tile.tile_m, down>;
  Sum* const first =
      static_cast<Sum*>(slots) + i64{slot} * (Tile.tile_m * Tile.tile_n) + Offsets{}(at.row, at.col).offset;
  return PanelTile<Sum, Rows, Cols, Offsets, down ? Order::col : Order::row>{{first, {}, 0, 0, Rows, Cols}};
}

template <WorkspaceStoreConfig Config>
struct WorkspaceStore : WorkspaceStoreArguments {
  using Shared = NoSharedMemory;
  static constexpr bool reuses_stages = false;

  HEDDLE_DEVICE void prefetch_descriptor() const {}
  template <class Accumulator>
  HEDDLE_DEVICE ImmediateWriter<WorkspaceStore> writer(Shared& shared, GroupPosition position) const {
    return {*this, shared, position};
  }

  template <class Accumulator, class Epilogue>
  HEDDLE_DEVICE void write(const Job& job, GroupPosition position, const Accumulator& accumulator,
                           const Epilogue& /*epilogue*/, const Shared& /*shared*/) const {
    const Coordinate corner{position.row * Accumulator::rows, position.col * Accumulator::cols};
    if constexpr (requires { Accumulator::owners; }) {
      put(job, corner, accumulator);
    } else {
      // An accumulator in tensor memory may be too large for the registers, so it passes through them in parts.
      constexpr int cols = static_cast<int>(gcd(Accumulator::cols, 32));
#pragma unroll 1
      for (int col = 0; col < Accumulator::cols; col += cols)
        put(job, {corner.row, corner.col + col}, subtile_at<Accumulator::rows, cols, cols>(accumulator, 0, col));
    }
  }

  /// For OnChipReduction, which hands over the sums of both halves for the subtile at `offset` in the tile of D.
  template <class Subtile, int Halves, class Epilogue>
  HEDDLE_DEVICE void write_reduced(const Job& job, Coordinate offset, const Subtile (&halves)[Halves],
                                   const Epilogue& /*epilogue*/) const {
    constexpr OutputTile tile = Config.tile;
#pragma unroll
    for (int half = 0; half < Halves; ++half)
      put(job, {offset.row + tile.start_of(half).row, offset.col + tile.start_of(half).col}, halves[half]);
  }

 private:
  template <class Subtile>
  HEDDLE_DEVICE void put(const Job& job, Coordinate at, const Subtile& subtile) const {
    const auto to = subtile_of_slot<Config.tile, Subtile::rows, Subtile::cols>(slots, job.slot, at);
    if constexpr (Config.atomic) {
      add_atomically(subtile, to);
    } else {
      copy(subtile, to);
    }
  }
};

/// For stream-K: a job that has all of its tile's K goes to the first store, and any other to the second.
template <class Whole, class Split>
struct EitherStore : EitherStoreArguments<Whole, Split> {
  using Shared = typename Whole::Shared;
  static constexpr bool reuses_stages = Whole::reuses_stages;

  template <class WholeWriter>
  struct Writer {
    WholeWriter whole;
    const Split& split;
    GroupPosition position;

    template <class Epilogue>
    HEDDLE_DEVICE void prefetch(const Job& job, const Epilogue& epilogue) {
      if (job.slot == Job::no_slot) whole.prefetch(job, epilogue);
    }
    HEDDLE_DEVICE void overlap(int k_tile) { whole.overlap(k_tile); }
    template <class Accumulator, class Epilogue>
    HEDDLE_DEVICE void write(const Job& job, const Accumulator& accumulator, const Epilogue& epilogue) {
      if (job.slot == Job::no_slot) {
        whole.write(job, accumulator, epilogue);
      } else {
        split.write(job, position, accumulator, epilogue, {});
      }
    }
    HEDDLE_DEVICE void finish() { whole.finish(); }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->whole.prefetch_descriptor(); }
  template <class Accumulator>
  HEDDLE_DEVICE auto writer(Shared& shared, GroupPosition position) const {
    using WholeWriter = decltype(this->whole.template writer<Accumulator>(shared, position));
    return Writer<WholeWriter>{this->whole.template writer<Accumulator>(shared, position), this->split, position};
  }

  template <class Subtile, int Halves, class Epilogue>
  HEDDLE_DEVICE void write_reduced(const Job& job, Coordinate offset, const Subtile (&halves)[Halves],
                                   const Epilogue& epilogue) const {
    if (job.slot == Job::no_slot) {
      this->whole.write_reduced(job, offset, halves, epilogue);
    } else {
      this->split.write_reduced(job, offset, halves, epilogue);
    }
  }
};

}  // namespace heddle::detail
