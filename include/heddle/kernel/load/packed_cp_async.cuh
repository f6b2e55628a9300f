// Loads the k-tiles of a packed weight by cp.async, with all of a block's threads.
#pragma once

#include "heddle/kernel/load/packed_stage.cuh"
#include "heddle/kernel/matrix.cuh"
#include "heddle/tile/copy.cuh"

namespace heddle::detail {

template <PackedCpAsyncLoaderConfig Config>
struct PackedCpAsyncLoader : PackedCpAsyncLoaderArguments {
  template <class Operand>
  using StageFor = PackedStage<Config.tile>;

  /// The k-tiles of one job, in order. A load past the last reads nothing.
  struct Rows {
    const PackedCpAsyncLoader& loader;
    OperandRange left;

    /// The planes are small beside the other operand, so their edges are always tested, and put no limit on this.
    HEDDLE_DEVICE int interior_k_tiles() const { return left.k_tiles; }

    template <bool Interior>
    HEDDLE_DEVICE void load_next(const PackedStage<Config.tile>& stage) {
      stage.for_each_plane([&]<class Staged>(const Staged& staged, int plane) {
        using Piece = typename Staged::Piece;
        const auto matrix = matrix_of<const typename Staged::Element, Order::row>(loader.planes[plane], left.batch);
        Staged::for_each_piece(left.row, loader.half_offset, left.first_k_tile, [&](int piece, int line, int element) {
          const auto from = matrix.template tile_at<Piece::rows, Piece::cols>(line, element);
          const GlobalTile<const typename Staged::Element, Piece::rows, Piece::cols, Order::row, Promise{16}> aligned{
              from.data, from.row_stride, from.col_stride, left.k_tiles > 0 ? from.valid_rows : 0, from.valid_cols};
          copy_async(aligned, staged.pieces[piece], by_threads<Config.threads>);
        });
      });
      ++left.first_k_tile;
      --left.k_tiles;
    }
  };

  HEDDLE_DEVICE Rows rows_at(const OperandRange& range) const { return {*this, range}; }
};

}  // namespace heddle::detail
