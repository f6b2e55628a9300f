// What a pipeline stage holds of a packed weight, for the loaders to fill and the mainloops to read.
#pragma once

#include "heddle/kernel/load/packed.hpp"
#include "heddle/tile/shared_tile.cuh"

namespace heddle::detail {

template <PackedTile Tile, Plane Which>
struct StagedPlane {
  static constexpr PlaneShape shape = shape_of(Tile.format, Which);
  static constexpr int lines = Tile.lines(Which), piece_rows = Tile.piece_rows(Which);
  static constexpr int pieces_in_half = Tile.rows / Tile.halves / piece_rows, count = pieces_in_half * Tile.halves;
  static constexpr int per_row = shape.per_row, k_per_line = shape.k_per_line;
  using Element = typename Unsigned<shape.element_bytes>::type;
  using Piece = SharedTile<Element, lines, piece_rows * per_row>;

  Piece pieces[count];

  /// Calls `load(piece, line, element of the line)` with the place of each piece in the plane.
  template <class Load>
  HEDDLE_DEVICE static void for_each_piece(int row, int half_offset, int k_tile, Load load) {
    const auto line =
        static_cast<int>(k_per_line > Tile.tile_k ? u32(k_tile) / ceil_div(k_per_line, Tile.tile_k) : k_tile * lines);
#pragma unroll
    for (int piece = 0; piece < count; ++piece)
      load(piece, line, (row + piece / pieces_in_half * half_offset + piece % pieces_in_half * piece_rows) * per_row);
  }

  /// The same memory as a tile of T with a row for each row of the weight, and the lines side by side.
  template <class T>
  HEDDLE_DEVICE auto by_rows() const {
    constexpr auto layout = lift([] {
      const int cell = per_row * bits_of<Element> / bits_of<T>, piece = 8 * sizeof(Piece) / bits_of<T>;
      return coalesce_modes(make_layout(make_layout(Layout(piece_rows, cell), Layout(count, piece)),
                                        make_layout(Layout(cell, 1), Layout(lines, piece_rows * cell))));
    });
    return SharedView<T, Mutable<decltype(layout)>>{pieces[0].view().base, 0};
  }

  /// The same for the metadata of a sparse weight.
  HEDDLE_DEVICE auto as_metadata() const {
    constexpr auto layout = lift([] {
      const Layout cell = stored_metadata_layout(Tile.format);
      const Layout rows = make_layout(Layout(piece_rows / 16, 256), Layout(count, 2 * sizeof(Piece)));
      return coalesce_modes(
          make_layout(make_layout(mode(cell, 0), rows), make_layout(mode(cell, 1), Layout(lines, 16 * piece_rows))));
    });
    return SharedView<u4, Mutable<decltype(layout)>>{pieces[0].view().base, 0};
  }
};

template <PackedTile Tile>
struct PackedStage {
  struct Absent {};
  template <Plane Which>
  using Staged = Either<Tile.has(Which), StagedPlane<Tile, Which>, Absent>;

  Staged<Plane::values> values;
  Staged<Plane::scales> scales;
  Staged<Plane::zeros> zeros;

  /// Calls `visit(staged plane, its number)` for those that the format has.
  template <class Visit>
  HEDDLE_DEVICE void for_each_plane(Visit visit) const {
    visit(values, 0);
    if constexpr (Tile.has(Plane::scales)) visit(scales, 1);
    if constexpr (Tile.has(Plane::zeros)) visit(zeros, 2);
  }
};

}  // namespace heddle::detail
