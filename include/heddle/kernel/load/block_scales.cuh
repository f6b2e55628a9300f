// Adds an operand's block scales to what another loader fetches of it, in either skeleton.
//
// Threads copy the scales one at a time by cp.async, so they may have any strides, where TMA would need one order.
#pragma once

#include "heddle/kernel/load/block_scales.hpp"
#include "heddle/tile/copy.cuh"
#include "heddle/tile/shared_tile.cuh"

namespace heddle::detail {

template <class Values, BlockScalesLoaderConfig Config>
struct StageWithScales {
  static constexpr int span = Config.span;

  Values values;
  SharedTile<float, Config.count(), 1> scales;
};

/// The scales of one tile's rows.
template <BlockScalesLoaderConfig Config, class Arguments>
struct ScaleRows {
  const Arguments& arguments;
  int row;
  int batch;

  /// Past an edge of the matrix the last scale serves again, since the values there are zeros or are never stored.
  template <class Tile>
  HEDDLE_DEVICE void copy_to(const Tile& stage, int k_tile) const {
    constexpr int in_half = Config.count() / Config.halves;
    const MatrixArgument& scales = arguments.scales;
    const float* const column = static_cast<const float*>(scales.data) + batch * scales.batch_stride +
                                min(k_tile, static_cast<int>(scales.cols) - 1) * scales.col_stride;
#pragma unroll
    for (int first = 0; first < Config.count(); first += Config.threads) {
      const int i = first + thread_in_group<Config.threads>();
      const int half = Config.halves > 1 && i >= in_half ? 1 : 0;
      const int at = (row + half * arguments.half_offset + (i - half * in_half) * Config.span) >> arguments.row_shift;
      if (first + Config.threads <= Config.count() || i < Config.count())
        copy_async(column + min(at, static_cast<int>(scales.rows) - 1) * scales.row_stride, stage(i, 0));
    }
  }
};

/// For the Hopper skeleton.
template <BlockScalesLoaderConfig Config, class Loader>
struct BlockScalesLoader : BlockScalesLoaderArguments<Loader> {
  using Stage = StageWithScales<typename Loader::Stage, Config>;
  static constexpr int threads = Config.threads;
  static constexpr bool reads_memory = Loader::reads_memory;
  static constexpr bool threads_copy_only_scales = Loader::threads == 1;

  template <class ValueRows>
  struct Rows {
    ValueRows values;
    ScaleRows<Config, BlockScalesLoader> scales;

    HEDDLE_DEVICE void prefetch(int k_tile) const {
      if (thread_in_group<128>() == 0) values.prefetch(k_tile);
    }
    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool is_leader) const {
      values.load(ring, stage.values, k_tile, is_leader);
      scales.copy_to(stage.scales, k_tile);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->values.prefetch_descriptor(); }
  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    return Rows<decltype(this->values.rows_at(range))>{this->values.rows_at(range), {*this, range.row, range.batch}};
  }
};

/// For the Ampere skeleton.
template <BlockScalesLoaderConfig Config, class Loader>
struct InOrderBlockScalesLoader : BlockScalesLoaderArguments<Loader> {
  template <class Operand>
  using StageFor = StageWithScales<SharedTile<typename Loader::Element, Loader::rows, Loader::tile_k,
                                              global_order<Loader::stage_order>, read_as(Operand{})>,
                                   Config>;

  template <class ValueRows>
  struct Rows {
    ValueRows values;
    ScaleRows<Config, InOrderBlockScalesLoader> scales;
    int next;

    HEDDLE_DEVICE int interior_k_tiles() const { return values.interior_k_tiles(); }
    template <bool Interior, class Stage>
    HEDDLE_DEVICE void load_next(const Stage& stage) {
      values.template load_next<Interior>(stage.values);
      scales.copy_to(stage.scales, next++);
    }
  };

  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    return Rows<decltype(this->values.rows_at(range))>{
        this->values.rows_at(range), {*this, range.row, range.batch}, range.first_k_tile};
  }
};

}  // namespace heddle::detail
