// The parts that give all the phases of an input's gradient to one launch of the Hopper GEMM. A block takes every phase
// of a tile in turn, so the blocks' shares are even, and all but the first phase find their pixels of dY in L2.
//
// A job's batch is its phase. The loaders are those of a list, and the epilogue has nothing that depends on the row.
#pragma once

#include "heddle/kernel/conv/phases.hpp"
#include "heddle/kernel/gemm/listed.cuh"
#include "heddle/kernel/store/subtile_writer.cuh"

namespace heddle::detail {

template <class Tiles>
struct PhasedSchedule : PhasedScheduleArguments<Tiles> {
  static constexpr bool persistent = true;
  static constexpr bool reads_memory = false;

  template <class TileJobs>
  struct Jobs {
    const PhasedSchedule& schedule;
    TileJobs tiles;
    Job tile = {};
    int phase = 0;

    HEDDLE_DEVICE bool next(Job& job) {
      if (phase == 0 && !tiles.next(tile)) return false;
      job = tile;
      job.corner.batch = phase;
      job.k_tiles = schedule.k_tiles[phase];
      phase = (phase + 1) % joined_phases;
      return true;
    }
  };

  HEDDLE_DEVICE auto jobs(u32 block, u32 blocks) const {
    return Jobs<decltype(this->tiles.jobs(block, blocks))>{*this, this->tiles.jobs(block, blocks)};
  }
};

/// One writer serves all the phases, so that a subtile can still leave during the next job.
template <class Store>
struct PhasedStore : Listed<joined_phases, Store> {
  template <class Accumulator>
  HEDDLE_DEVICE SubtileWriter<Store::subtiles, PhasedStore, Accumulator> writer(typename Store::Shared& shared,
                                                                                GroupPosition position) const {
    return {*this, shared[position.index], position, this->spacing};
  }

  template <class Queue, class Subtile>
  HEDDLE_DEVICE void push(Queue& queue, const Subtile& subtile, Place at) const {
    this->of(at.batch).push(queue, subtile, at);
  }
};

}  // namespace heddle::detail
