// The two stores for a D that TMA cannot write by itself, in which threads store some of the subtiles.
#pragma once

#include "heddle/kernel/store/subtile_writer.cuh"

namespace heddle::detail {

template <Subtiles Config, class Store>
struct StoreWithThreads : UnalignedStoreArguments {
  using Shared = SubtileQueue<Config>[Config.consumers];
  static constexpr bool reuses_stages = false;

  HEDDLE_DEVICE void prefetch_descriptor() const {}

  template <class Accumulator>
  using Writer = SubtileWriter<Config, Store, Accumulator>;

  /// Threads take long over a subtile, so the consumers send their deferred ones during different k-tiles.
  template <class Accumulator>
  HEDDLE_DEVICE Writer<Accumulator> writer(Shared& shared, GroupPosition position) const {
    return {static_cast<const Store&>(*this), shared[position.index], position, tma.spacing,
            position.index * tma.spacing / Config.consumers};
  }
};

template <UnalignedStoreConfig Config>
struct UnalignedStore : StoreWithThreads<Config.subtiles, UnalignedStore<Config>> {
  template <class Queue, class Subtile>
  HEDDLE_DEVICE void push(Queue& queue, const Subtile& subtile, BoundedPlace at) const {
    using Staged = StagedSubtile<Config.subtiles, Subtile::cols>;
    constexpr bool down = Config.subtiles.tile.order == Order::col;
    const Coordinate end{at.row + Subtile::rows, at.col + Subtile::cols};
    // A group that starts within a line is not aligned, and TMA knows nothing of where any group ends.
    const int group_lines = down ? at.end_col : at.end_row;
    const bool leaves_group = (down ? at.end_row : at.end_col) != Bounds::none ||
                              (group_lines != Bounds::none && (down ? end.col : end.row) > group_lines);
    if (leaves_group || (down ? end.row : end.col) > this->tma_reach) {
      queue.template push<Staged>(subtile,
                                  tile_of_d<Config.subtiles.tile, Subtile::rows, Subtile::cols>(this->output, at));
    } else {
      // A job's batch is its group, whether or not each group has a D of its own.
      if (group_lines != Bounds::none && !this->tma.batched) at.batch = 0;
      queue.template push<Staged>(subtile, tma_place<Config.subtiles, Subtile::cols>(this->tma, at));
    }
  }
};

/// The first subtile of a set of interleaved rows starts left of column 0, in memory that belongs to another row.
struct FromColumnZero {
  i64 pitch;

  HEDDLE_DEVICE Location operator()(int row, int col) const { return {row * pitch + col, col >= 0}; }
};

template <InterleavedStoreConfig Config>
struct InterleavedStore : StoreWithThreads<Config.subtiles, InterleavedStore<Config>> {
  template <class Queue, class Subtile>
  HEDDLE_DEVICE void push(Queue& queue, const Subtile& subtile, Place at) const {
    using Result = typename Subtile::Element;
    using Staged = StagedSubtile<Config.subtiles, Subtile::cols>;
    const MatrixArgument& sets = this->output.d;
    if (at.col >= 0 && at.col + Subtile::cols <= sets.cols) {
      const Place side_by_side{at.row, at.batch * static_cast<int>(sets.batch_stride) + at.col};
      queue.template push<Staged>(subtile, tma_place<Config.subtiles, Subtile::cols>(this->tma, side_by_side));
    } else if (at.col < sets.cols) {
      const auto d = matrix_of<Result, Order::row>(sets, at.batch);
      queue.template push<Staged>(subtile,
                                  GatheredTile<Result, 64, Subtile::cols, FromColumnZero, Promise{sizeof(Result)}>{
                                      d.data, {d.strides[0]}, at.row, at.col, d.rows() - at.row, d.cols() - at.col});
    }
  }
};

}  // namespace heddle::detail
