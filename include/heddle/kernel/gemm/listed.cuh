// The parts of a kernel for a list of unrelated products. Each holds the stock part of every product, and a job's batch
// says whose turn it is. Every product is one matrix, so the stock loaders ignore the batch.
#pragma once

#include "heddle/kernel/store/output.cuh"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

/// It derives from the first product's part in order to have that part's types and constants.
template <int Count, class Part>
struct Listed : Part {
  Part others[Count - 1];

  HEDDLE_DEVICE const Part& of(int product) const {
    return product == 0 ? static_cast<const Part&>(*this) : others[product - 1];
  }
};

/// The tiles of all products are laid end to end, and blocks take them round robin. An unused place has no tiles.
template <int Count, class Schedule>
struct ListedSchedule : Listed<Count, Schedule> {
  static constexpr bool persistent = true;

  struct Jobs {
    const ListedSchedule& list;
    u32 tile;  ///< It counts from the first tile of `product`.
    u32 blocks;
    int product = 0;

    HEDDLE_DEVICE bool next(Job& job) {
      while (product < Count && tile >= list.of(product).tile_count()) tile -= list.of(product++).tile_count();
      if (product == Count) return false;
      job = list.of(product).job(tile, 0);
      job.corner.batch = product;
      tile += blocks;
      return true;
    }
  };

  HEDDLE_DEVICE Jobs jobs(u32 block, u32 blocks) const { return {*this, block, blocks}; }
};

template <int Count, class Loader>
struct ListedLoader : Listed<Count, Loader> {
  HEDDLE_DEVICE auto rows_at(const RangeOfA& range) const { return this->of(range.batch).rows_at(range); }
};

/// It takes a `Listed` of epilogues.
template <int Count, class Store>
struct ListedStore : Listed<Count, Store> {
  template <class Accumulator>
  HEDDLE_DEVICE ImmediateWriter<ListedStore> writer(typename Store::Shared& shared, GroupPosition position) const {
    return {*this, shared, position};
  }

  template <class Accumulator, class Epilogues>
  HEDDLE_DEVICE void write(Job job, GroupPosition position, const Accumulator& accumulator, const Epilogues& epilogues,
                           typename Store::Shared& shared) const {
    const int product = job.corner.batch;
    job.corner.batch = 0;
    auto own = this->of(product).template writer<Accumulator>(shared, position);
    own.write(job, accumulator, epilogues.of(product));
    own.finish();
    // The next job's writer starts again at the first buffer, which a slower warp could still be reading.
    sync<Accumulator::Holders::threads>();
  }
};

}  // namespace heddle::detail
