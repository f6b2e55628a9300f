// Stores every subtile by TMA's im2col mode, for a D whose rows are pixels that do not lie evenly, as one phase's do.
#pragma once

#include "heddle/kernel/store/subtile_writer.cuh"
#include "heddle/tile/im2col.cuh"

namespace heddle::detail {

template <Im2colStoreConfig Config>
struct Im2colStore : Im2colStoreArguments {
  static constexpr Subtiles subtiles = Config.subtiles;
  static constexpr int axes = Config.subtiles.tile.map.axes;
  using Shared = SubtileQueue<Config.subtiles>[Config.subtiles.consumers];
  static constexpr bool reuses_stages = false;

  HEDDLE_DEVICE void prefetch_descriptor() const { prefetch(map); }

  template <class Accumulator>
  HEDDLE_DEVICE SubtileWriter<Config.subtiles, Im2colStore, Accumulator> writer(Shared& shared,
                                                                                GroupPosition position) const {
    return {*this, shared[position.index], position, spacing};
  }

  template <class Queue, class Subtile>
  HEDDLE_DEVICE void push(Queue& queue, const Subtile& subtile, Place at) const {
    WindowTap<axes> first{&map, at.col};
    u32 pixel = at.row;
#pragma unroll
    for (int i = 0; i < axes; ++i) first.corner[i] = extents[i].take_from(pixel);
    first.image = static_cast<int>(pixel);
    queue.push(subtile, first);
  }
};

}  // namespace heddle::detail
