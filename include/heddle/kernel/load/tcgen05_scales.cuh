// Adds an operand's microscales to what another loader fetches of it. A warpgroup writes them in tcgen05.cp's order.
#pragma once

#include "heddle/kernel/load/microscales.cuh"
#include "heddle/kernel/load/tcgen05_scales.hpp"
#include "heddle/tile/tmem_scales.cuh"

namespace heddle::detail {

template <Tcgen05ScalesLoaderConfig Config, class Loader>
struct Tcgen05ScalesLoader : MicroscalesLoaderArguments<Loader> {
  using Scale = ElementOf<Config.scales.scaling.type>;
  static constexpr int threads = Config.scales.threads;
  static constexpr int count = 4 * Config.scales.words();
  static_assert(threads == 128);

  struct Stage {
    using InTensorMemory = TmemScales<Scale, Config.rows(), count>;

    typename Loader::Stage values;
    SharedScales<Scale, Config.rows(), count> scales;
  };

  /// Rows 32 apart are neighbours in shared memory, so neighbouring threads take those, and meet in no bank.
  HEDDLE_DEVICE static int first_row() { return thread_in_group<128>() % 4 * 32 + thread_in_group<128>() / 4; }

  template <class ValueRows>
  struct Rows {
    ValueRows values;
    MicroscaleRows<Config.scales> scales;

    template <class Producer>
    HEDDLE_DEVICE void load(Producer& ring, const Stage& stage, int k_tile, bool is_leader) const {
      values.load(ring, stage.values, k_tile, is_leader);
    }
  };

  HEDDLE_DEVICE void prefetch_descriptor() const { this->values.prefetch_descriptor(); }
  HEDDLE_DEVICE auto rows_at(const OperandRange& range) const {
    return Rows<decltype(this->values.rows_at(range))>{this->values.rows_at(range), {this->scales, range, first_row()}};
  }

  HEDDLE_DEVICE static void write_scales(const MicroscaleWords<Config.scales>& words, const Stage& stage) {
#pragma unroll
    for (int slot = 0; slot < Config.scales.slots(); ++slot) {
#pragma unroll
      for (int word = 0; word < count / 4; ++word)
        reinterpret_cast<u32&>(stage.scales(slot * threads + first_row(), 4 * word)) = words(slot, word);
    }
  }
};

}  // namespace heddle::detail
