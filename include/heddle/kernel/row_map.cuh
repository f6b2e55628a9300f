// A RowMap as a gathered tensor.
#pragma once

#include "heddle/kernel/part.hpp"
#include "heddle/kernel/row_map.hpp"
#include "heddle/tile/gathered.cuh"

namespace heddle::detail {

/// Locates the elements of windows, or with no taps, of pixels.
template <RowMapConfig Config, bool HasTaps>
struct Windows {
  /// A vector of channels is present whole or not at all.
  static constexpr bool whole_vectors = HasTaps;
  static constexpr bool safe_past_extents = true;

  /// A window's first pixel, which may lie in the padding.
  struct Corner {
    i64 offset;
    int at[Config.axes];
  };

  const RowMap* map;
  i64 row_stride;  ///< The indexed matrix's row stride.

  HEDDLE_DEVICE Corner find(int row) const {
    u32 pixel = row;
    Corner corner{};
#pragma unroll
    for (int i = 0; i < Config.axes; ++i) {
      const WindowAxis& axis = map->axes[i];
      const int output = axis.outputs.take_from(pixel);
      corner.at[i] = HasTaps ? output * axis.stride - axis.padding : output;
      corner.offset += corner.at[i] * axis.pitch;
    }
    corner.offset += pixel * map->image_pitch;
    return corner;
  }

  HEDDLE_DEVICE Location within(const Corner& corner, int col) const {
    u32 tap = col;
    const int channel = HasTaps ? map->channels.take_from(tap) : col;
    i64 further = 0;
    bool present = true;
#pragma unroll
    for (int i = 0; HasTaps && i < Config.axes; ++i) {
      const WindowAxis& axis = map->axes[i];
      const int step = axis.taps.take_from(tap) * axis.dilation;
      present &= static_cast<u32>(corner.at[i] + step) < static_cast<u32>(axis.extent);
      further += step * axis.pitch;
    }
    if constexpr (Config.indexed) {
      const i64 pixel = corner.offset + further;
      present &= static_cast<u64>(pixel) < static_cast<u64>(map->index_count);
      const i64 index = present ? map->indices[pixel] : -1;
      return {index * row_stride + channel, static_cast<u64>(index) < static_cast<u64>(map->indexed_rows)};
    }
    return {corner.offset + (further + channel), present};
  }

  HEDDLE_DEVICE Location operator()(int row, int col) const { return within(find(row), col); }
};

/// One matrix of a batch, whose rows lie as the map says. Unless `Along` is row order, the alignment is an element's.
template <class T, Order Along, RowMapConfig Config, bool HasTaps>
HEDDLE_DEVICE auto mapped_matrix_of(const MatrixArgument& matrices, const RowMap& map, int batch) {
  T* const data = static_cast<T*>(matrices.data) + batch * matrices.batch_stride;
  const int rows = static_cast<int>(matrices.rows), cols = static_cast<int>(matrices.cols);
  if constexpr (Config.axes == 0) {
    const RowIndices locate{map.indices, rows, map.indexed_rows, matrices.row_stride,
                            Along == Order::row ? 1 : matrices.col_stride};
    return GatheredTensor<T, RowIndices, Config.alignment>{data, locate, {rows, cols}};
  } else {
    return GatheredTensor<T, Windows<Config, HasTaps>, Config.alignment>{
        data, {&map, matrices.row_stride}, {rows, cols}};
  }
}

/// The A of one job: its matrix of the batch and, if its rows are windows, the channels of its band.
template <class T, Order Along, RowMapConfig Config>
HEDDLE_DEVICE auto windows_of_band(const MatrixArgument& matrices, const RowMap& map, const RangeOfA& range) {
  auto a = mapped_matrix_of<T, Along, Config, true>(matrices, map, range.batch);
  if constexpr (Config.axes > 0) a.data += map.bands.first_channel(range.col);
  return a;
}

/// The number of the tile of `Rows` rows that starts at `row`. A group's tile may start at any row, so the tensor is
/// first narrowed to the rows from there to the group's end.
template <int Rows, class T, class Locate, int Alignment>
HEDDLE_DEVICE int tile_starting_at(GatheredTensor<T, Locate, Alignment>& tensor, int row, int end_row) {
  if constexpr (same<Locate, RowIndices>) {
    if (end_row != Bounds::none) {
      tensor.locate.indices += row;
      tensor.locate.count = tensor.extents[0] = end_row - row;
      return 0;
    }
  }
  return row / Rows;
}

}  // namespace heddle::detail
