// The epilogue that quantises another's result in blocks of 1 x 128, and stores the blocks' scales.
#pragma once

#include "heddle/kernel/epilogue/quantize.hpp"
#include "heddle/kernel/matrix.cuh"
#include "heddle/tile/copy.cuh"
#include "heddle/tile/math.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

/// The scale, as it is stored, that brings a block's largest magnitude to the largest number of the values' type. The
/// floor keeps its reciprocal finite, and is the one that DeepGEMM has. A NaN in the block gives NaN.
template <QuantizingEpilogueConfig Config>
HEDDLE_DEVICE ElementOf<Config.scales> scale_for(float largest) {
  constexpr float top = Config.values == Type::e4m3 ? 448 : Config.values == Type::e5m2 ? 57344 : 127;
  return number_cast<ElementOf<Config.scales>>(maximum(largest, 1e-4F) / top);
}

/// Divides each row of a tile in f32 by its scale, which goes to `scales`. Each row must lie within one warp.
template <QuantizingEpilogueConfig Config, class Tile, class Scales>
HEDDLE_DEVICE auto quantize_rows(const Tile& tile, int cols, const Scales& scales) {
  const auto magnitude = [cols](float x, int /*row*/, int col) { return col < cols ? fabsf(x) : 0.0F; };
  const auto largest =
      reduce(map_with_coordinates(magnitude, tile), each_row, [](float a, float b) { return maximum(a, b); });
  const auto scale = map([](float x) { return scale_for<Config>(x); }, largest);
  copy(scale, scales);
  return tile * map([](float x) { return 1 / x; }, cast<float>(scale));
}

/// The stores give it subtiles that are exactly one block wide.
template <QuantizingEpilogueConfig Config, class Inner>
struct QuantizingEpilogue : QuantizingEpilogueArguments<Inner> {
  static constexpr bool keeps_bounds = true;

  template <class Accumulator>
  HEDDLE_DEVICE auto operator()(const Accumulator& accumulator, BoundedPlace at) const {
    return quantized(this->inner(accumulator, at), at);
  }
  template <class Accumulator>
  HEDDLE_DEVICE auto operator()(const Accumulator& gate, const Accumulator& up, BoundedPlace at) const {
    return quantized(this->inner(gate, up, at), at);
  }

 private:
  template <class Result>
  HEDDLE_DEVICE auto quantized(const Result& result, BoundedPlace at) const {
    static_assert(Result::cols == quantized_block);
    const auto scales = matrix_of<ElementOf<Config.scales>, Order::any>(this->scales, BoundedPlace(at, at.end_row));
    return quantize_rows<Config>(cast<float>(result), this->cols - at.col,
                                 scales.template tile_at<Result::rows, 1>(at.row, at.col / quantized_block));
  }
};

}  // namespace heddle::detail
