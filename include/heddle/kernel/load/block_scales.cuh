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

/// The scales of one tile's rows. A producer's warp runs alone, so each instruction costs it several cycles. That is
/// why a thread finds its rows once for the tile, and only adds an offset for each k-tile.
template <BlockScalesLoaderConfig Config>
class ScaleRows {
 public:
  /// Past an edge of the matrix the last scale serves again, since the values there are zeros or are never stored.
  template <class Arguments>
  HEDDLE_DEVICE ScaleRows(const Arguments& arguments, const OperandRange& range) : scales_(arguments.scales) {
    constexpr int in_half = Config.count() / Config.halves;
    const float* const matrix = static_cast<const float*>(scales_.data) + range.batch * scales_.batch_stride;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      const int i = index_of(slot), half = Config.halves > 1 && i >= in_half ? 1 : 0;
      const int row = range.row + half * arguments.half_offset + (i - half * in_half) * Config.span;
      rows_[slot] = in_register(matrix + min(row >> arguments.row_shift, static_cast<int>(scales_.rows) - 1) *
                                             scales_.row_stride);
    }
  }

  template <class Tile>
  HEDDLE_DEVICE void copy_to(const Tile& stage, int k_tile) const {
    const i64 offset = static_cast<u32>(min(k_tile, static_cast<int>(scales_.cols) - 1)) * scales_.col_stride;
#pragma unroll
    for (int slot = 0; slot < slots; ++slot) {
      if ((slot + 1) * Config.threads <= Config.count() || index_of(slot) < Config.count())
        copy_async(rows_[slot] + offset, stage(index_of(slot), 0));
    }
  }

 private:
  static constexpr int slots = ceil_div(Config.count(), Config.threads);

  HEDDLE_DEVICE static int index_of(int slot) { return slot * Config.threads + thread_in_group<Config.threads>(); }

  const MatrixArgument& scales_;
  const float* rows_[slots];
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
    ScaleRows<Config> scales;

    HEDDLE_DEVICE void prefetch(int k_tile) const {
      if (thread_in_group<128>() == 0) values.prefetch(k_tile);
    }
    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool is_leader) const {
      values.load(ring, stage.values, k_tile, is_leader);
      if (!threads_copy_only_scales || !is_leader) scales.copy_to(stage.scales, k_tile);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->values.prefetch_descriptor(); }
  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    return Rows<decltype(this->values.rows_at(range))>{this->values.rows_at(range), {*this, range}};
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
    ScaleRows<Config> scales;
    int next;

    HEDDLE_DEVICE int interior_k_tiles() const { return values.interior_k_tiles(); }
    template <bool Interior, class Stage>
    HEDDLE_DEVICE void load_next(const Stage& stage) {
      values.template load_next<Interior>(stage.values);
      scales.copy_to(stage.scales, next++);
    }
  };

  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    return Rows<decltype(this->values.rows_at(range))>{this->values.rows_at(range), {*this, range}, range.first_k_tile};
  }
};

}  // namespace heddle::detail
