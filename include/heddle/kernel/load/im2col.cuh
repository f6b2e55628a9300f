// Loads a convolution's windows by TMA's im2col mode, and its filters in step with them.
#pragma once

#include "heddle/kernel/load/im2col.hpp"
#include "heddle/kernel/load/tma.cuh"
#include "heddle/tile/im2col.cuh"

namespace heddle::detail {

/// The window of an output pixel, at its first channel and tap.
template <int Axes>
HEDDLE_DEVICE WindowTap<Axes> window_of(const Im2colLoaderArguments& loader, u32 pixel) {
  WindowTap<Axes> place{&loader.map};
#pragma unroll
  for (int i = 0; i < Axes; ++i) {
    const WindowAxis& axis = loader.windows.axes[i];
    place.corner[i] = axis.outputs.take_from(pixel) * axis.stride - axis.padding;
  }
  place.image = static_cast<int>(pixel);
  return place;
}

template <Im2colLoaderConfig Config>
struct Im2colLoader : Im2colLoaderArguments {
  using Stage = HardwareTile<ElementOf<Config.tile.type>, Config.tile.rows, Config.tile.tile_k, Config.tile.order>;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Rows {
    const Im2colLoader& loader;
    int row;
    int first_channel;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      WindowTap<Config.axes> place = window_of<Config.axes>(loader, row);
      u32 rest = k_tile;
#pragma unroll
      for (int i = 0; i < Config.axes; ++i) {
        const WindowAxis& axis = loader.windows.axes[i];
        place.tap[i] = static_cast<u16>(axis.taps.take_from(rest) * axis.dilation);
      }
      place.channel = first_channel + static_cast<int>(rest) * Stage::cols;
      ring.copy(place, stage);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { prefetch(map); }
  HEDDLE_DEVICE Rows rows_at(const RangeOfA& range) const {
    return {*this, range.row, windows.bands.first_channel(range.col)};
  }
};

template <FilterLoaderConfig Config>
struct FilterLoader : FilterLoaderArguments<TmaLoader<Config.matrix>> {
  using Matrix = TmaLoader<Config.matrix>;
  using Stage = typename Matrix::Stage;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Rows {
    const FilterLoader& loader;
    typename Matrix::Rows filters;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      u32 rest = k_tile;
      const int tap = loader.taps.take_from(rest);
      filters.load_from(ring, stage, tap * loader.channels + static_cast<int>(rest) * Stage::cols);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->matrix.prefetch_descriptor(); }
  HEDDLE_DEVICE Rows rows_at(const OperandRange& range) const { return {*this, this->matrix.rows_at(range)}; }
};

template <FlippedFilterLoaderConfig Config>
struct FlippedFilterLoader : FlippedFilterLoaderArguments<TmaLoader<Config.matrix>> {
  using Matrix = TmaLoader<Config.matrix>;
  using Stage = typename Matrix::Stage;
  static constexpr int threads = 1;
  static constexpr bool reads_memory = false;

  struct Rows {
    const FlippedFilterLoader& loader;
    int row;

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool /*is_leader*/) const {
      u32 rest = k_tile;
      OperandRange tap{row + loader.rows.first_row};
#pragma unroll
      for (int i = 0; i < 3; ++i) tap.row += loader.taps[i].take_from(rest) * loader.rows.steps[i];
      loader.matrix.rows_at(tap).load_from(ring, stage, static_cast<int>(rest) * Stage::cols);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->matrix.prefetch_descriptor(); }
  HEDDLE_DEVICE Rows rows_at(const OperandRange& range) const { return {*this, range.row}; }
};

}  // namespace heddle::detail
