// Sends fragments to global memory through a ring of shared tiles and TMA, without waiting for them to arrive.
#pragma once

#include "heddle/tile/tma.cuh"

namespace heddle {

/// It serves one group of threads, and lives in shared memory.
template <class Tile, int Depth>
struct StoreQueue {
  Tile tiles[Depth];

  template <int Threads>
  class Writer {
   public:
    HEDDLE_DEVICE explicit Writer(StoreQueue& queue) : queue_(queue), leader_(is_leader<Threads>()) {}

    template <class F, class To>
    HEDDLE_DEVICE void push(const F& from, const To& to) {
      static_assert(F::Holders::threads == Threads, "heddle: the fragment must belong to the writer's threads");
      if constexpr (Depth == 1) {
        if (leader_) wait_for_store_reads();
        sync<Threads>();
      }
      const Tile& tile = queue_.tiles[next_];
      copy(from, tile);
      fence_for_async();
      // Waiting here for the tile after this one lets one barrier say both that this is full and that that is free.
      if constexpr (Depth > 1) {
        if (leader_) wait_for_store_reads<Depth - 2>();
      }
      sync<Threads>();
      if (leader_) copy_async(tile, to);
      next_ = next_ + 1 == Depth ? 0 : next_ + 1;
    }

    /// Call it last: shared memory must outlive the stores that read it.
    HEDDLE_DEVICE void finish() {
      if (leader_) wait_for_store_reads();
    }

   private:
    StoreQueue& queue_;
    bool leader_;
    int next_ = 0;
  };

  template <int Threads>
  HEDDLE_DEVICE Writer<Threads> writer() {
    return Writer<Threads>(*this);
  }
};

}  // namespace heddle
