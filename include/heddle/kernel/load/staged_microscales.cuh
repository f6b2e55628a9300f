// Adds an operand's microscales to what a TMA loader fetches of it, in the Hopper skeleton. The producer's warpgroup
// fetches them a k-tile ahead, and stores them in the stage.
#pragma once

#include "heddle/kernel/load/microscales.cuh"
#include "heddle/kernel/load/staged_microscales.hpp"
#include "heddle/tile/shared_tile.cuh"

namespace heddle::detail {

template <StagedMicroscalesLoaderConfig Config, class Loader>
struct StagedMicroscalesLoader : MicroscalesLoaderArguments<Loader> {
  static constexpr MicroscalesConfig shape = Config.scales;
  static constexpr int threads = shape.threads;
  static constexpr bool reads_memory = true;
  static_assert(threads == 128, "the group that stores the scales must include the producer's leader");

  /// The rows' words lie side by side, so that neither the stores nor the consumers' loads have bank conflicts.
  HEDDLE_HOST_DEVICE static constexpr auto scales_layout() {
    return lift([] {
      constexpr int rows = Config.scales.rows;
      return make_layout(Layout(rows, 4), make_layout(Layout(4, 1), Layout(Config.scales.words(), 4 * rows)));
    });
  }

  struct Stage {
    typename Loader::Stage values;
    SharedTile<ElementOf<shape.scaling.type>, shape.rows, 4 * shape.words(), scales_layout()> scales;
  };

  template <class ValueRows>
  struct Rows {
    ValueRows values;
    MicroscaleRows<shape> scales;
    int end_k_tile;
    mutable MicroscaleWords<shape> next = {};

    HEDDLE_DEVICE void prefetch(int /*k_tile*/) const {}

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, Stage& stage, int k_tile, bool is_leader) const {
      values.load(ring, stage.values, k_tile, is_leader);
#pragma unroll
      for (int slot = 0; slot < Config.scales.slots(); ++slot) {
        const int row = scales.row_of(thread_in_group<threads>(), slot);
        if (row >= Config.scales.rows) continue;
#pragma unroll
        for (int word = 0; word < Config.scales.words(); ++word)
          reinterpret_cast<u32&>(stage.scales(row, 4 * word)) = next(slot, word);
      }
      if (k_tile + 1 < end_k_tile) next = scales.fetch(k_tile + 1);
      // Of the arrivals at the stage's barrier, only the leader's releases ordinary stores.
      sync<threads>();
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->values.prefetch_descriptor(); }
  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    Rows<decltype(this->values.rows_at(range))> rows{
        this->values.rows_at(range),
        {this->scales, range, static_cast<int>(thread_in_group<threads>())},
        range.first_k_tile + range.k_tiles};
    if (range.k_tiles > 0) rows.next = rows.scales.fetch(range.first_k_tile);
    return rows;
  }
};

}  // namespace heddle::detail
