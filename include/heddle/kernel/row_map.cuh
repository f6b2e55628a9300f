// A RowMap as a gathered tensor, or as places for TMA's im2col mode.
#pragma once

#include "heddle/kernel/gemm_form.hpp"
#include "heddle/tile/gathered.cuh"
#include "heddle/tile/im2col.cuh"

namespace heddle {

/// What depends on the row and what on the column are summed apart, so that a mainloop does the first only once.
template <RowMapForm Form, bool HasTaps>
struct Windows {
  /// A vector of channels is present whole or not at all.
  static constexpr bool whole_vectors = HasTaps;

  const RowMap* map;
  i64 row_stride;  ///< Of the indexed matrix.

  HEDDLE_DEVICE Location operator()(int row, int col) const {
    u32 pixel = row, tap = col;
    const int channel = HasTaps ? map->channels.take_from(tap) : col;
    i64 corner = 0, within = 0;
    bool present = true;
#pragma unroll
    for (int i = 0; i < Form.axes; ++i) {
      const WindowAxis& axis = map->axes[i];
      const int output = axis.outputs.take_from(pixel);
      const int start = HasTaps ? output * axis.stride - axis.padding : output;
      const int step = HasTaps ? axis.taps.take_from(tap) * axis.dilation : 0;
      if constexpr (HasTaps) present &= static_cast<u32>(start + step) < static_cast<u32>(axis.extent);
      corner += start * axis.pitch;
      within += step * axis.pitch;
    }
    corner += pixel * map->image_pitch;
    if constexpr (Form.indexed) {
      present &= static_cast<u64>(corner + within) < static_cast<u64>(map->index_count);
      const i64 index = present ? __ldg(map->indices + (corner + within)) : -1;
      return {index * row_stride + channel, static_cast<u64>(index) < static_cast<u64>(map->indexed_rows)};
    }
    return {corner + (within + channel), present};
  }
};

/// One matrix of a batch, whose rows lie as the map says. Unless `Along` is row order, the alignment is an element's.
template <class T, Order Along, RowMapForm Form, bool HasTaps>
HEDDLE_DEVICE auto mapped_matrix_of(const MatrixArgument& matrices, const RowMap& map, int batch) {
  T* const data = static_cast<T*>(matrices.data) + batch * matrices.batch_stride;
  const int rows = static_cast<int>(matrices.rows), cols = static_cast<int>(matrices.cols);
  if constexpr (Form.axes == 0) {
    const RowIndices locate{map.indices, rows, map.indexed_rows, matrices.row_stride,
                            Along == Order::row ? 1 : matrices.col_stride};
    return GatheredTensor<T, RowIndices, Form.alignment>{data, locate, {rows, cols}};
  } else {
    return GatheredTensor<T, Windows<Form, HasTaps>, Form.alignment>{data, {&map, matrices.row_stride}, {rows, cols}};
  }
}

template <int Axes>
struct TapStep {
  WindowTap<Axes> place;
  int k;  ///< Where its channels start among B's.
};

/// What a step loads of the windows from row `first_row` on. Channels past a tap's last arrive as zeros.
template <int Axes>
HEDDLE_DEVICE TapStep<Axes> window_tap(const TensorMap& tensor, const RowMap& map, int first_row, int step,
                                       const Divisor& steps_of_tap, int step_channels) {
  u32 pixel = first_row, tap = step;
  const int channel = steps_of_tap.take_from(tap) * step_channels;
  TapStep<Axes> result{{&tensor, channel, {}, 0, {}}, static_cast<int>(tap * map.channels.value) + channel};
#pragma unroll
  for (int i = 0; i < Axes; ++i) {
    const WindowAxis& axis = map.axes[i];
    result.place.corner[i] = axis.outputs.take_from(pixel) * axis.stride - axis.padding;
    result.place.tap[i] = static_cast<u16>(axis.taps.take_from(tap) * axis.dilation);
  }
  result.place.image = static_cast<int>(pixel);
  return result;
}

}  // namespace heddle
