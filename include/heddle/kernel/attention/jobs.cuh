// What the attention kernels have in common: taking their roles, finding the next job, and naming a sequence's rows.
#pragma once

#include "heddle/kernel/attention/arguments.hpp"
#include "heddle/kernel/matrix.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/ragged_tma.cuh"

namespace heddle::detail {

/// A tile that a block keeps, and the tiles of the other axis that it streams past it.
struct AttentionJob {
  int head = -1;  ///< It is negative once there are no more jobs.
  int sequence = 0;
  int first = 0;  ///< The kept tile's first row within its sequence.
  SequenceRows queries;
  SequenceRows keys;
  Interval tiles;
  int first_numbered_tile = 0;  ///< The number of the sequence's first streamed tile, among those of all sequences.
  Interval unmasked;            ///< The streamed rows that every kept row meets.

  HEDDLE_DEVICE AttentionSequence lengths(const AttentionArguments& call) const {
    return {call.queries.callers_index(sequence), queries.real, keys.real};
  }
};

/// The producer finds the jobs, and the consumers read them from here, which saves both their time and their registers.
template <int Consumers>
using JobQueue = Pipeline<AttentionJob, PipelineShape{.depth = 3, .consumer_threads = 128 * Consumers}>;

/// Gives up a stage that a warp's threads have read, if TMA never writes it or its producer has the proxy fence.
template <class Consumer>
HEDDLE_DEVICE void release_after_reads(Consumer& stages) {
  __syncwarp();
  stages.release_after_wgmma();
}

/// Runs the kernel's `consume` in the first warpgroups, and its `produce` in one thread of the last. That warpgroup
/// gives most of its registers to the others, and the two counts are those that each thread then has.
template <int Consumers, int ProducerRegisters, int ConsumerRegisters, class Kernel>
HEDDLE_DEVICE void run_warp_specialized(const Kernel& kernel) {
  auto& shared = dynamic_shared_in_register<typename Kernel::Shared>();
  const int warpgroup = group_index<128>();
  if (warpgroup == Consumers && is_leader<128>()) kernel.prefetch_descriptors();
  shared.init();
  let_later_kernels_start();
  wait_for_earlier_kernels();
  if (warpgroup == Consumers) {
    lower_registers_to<ProducerRegisters>();
    // Only a branch straight on the election tells ptxas that one thread runs, so that it can use uniform registers.
    if (is_leader<128>()) kernel.produce(shared);
  } else {
    raise_registers_to<ConsumerRegisters>();
    kernel.consume(shared, warpgroup);
  }
}

enum class Kept { queries, keys };

template <Kept Axis, int KeptRows, int StreamedRows>
class JobFinder {
 public:
  HEDDLE_DEVICE JobFinder(const AttentionArguments& call, const AttentionSchedule& schedule)
      : call_(call), schedule_(schedule) {}

  /// Writes the block's next job, and says whether there was one.
  template <class Scores>
  HEDDLE_DEVICE bool next(AttentionJob& job, const Scores& scores) {
    for (;;) {
      index_ = index_ < 0 ? blockIdx.x
                          : gridDim.x + (schedule_.counter != nullptr ? atomicAdd(schedule_.counter, 1) : index_);
      if (index_ >= schedule_.jobs) break;
      if (!locate(job)) continue;
      find_tiles(job, scores);
      return true;
    }
    job.head = -1;
    return false;
  }

 private:
  /// False for a number that the last section or packed sequences leave unused.
  HEDDLE_DEVICE bool locate(AttentionJob& job) const {
    const SequenceAxis& axis = Axis == Kept::queries ? call_.queries : call_.keys;
    u32 rest = index_;
    const int in_section = schedule_.section.take_from(rest), rank = schedule_.tiles.take_from(rest);
    u32 head = rest * schedule_.section.value + in_section;
    if (head >= schedule_.all_heads) return false;
    job.head = schedule_.heads.take_from(head);
    const int tile =
        head * schedule_.tiles.value + (schedule_.last_tile_first ? schedule_.tiles.value - 1 - rank : rank);
    const int sequence = axis.is_packed() ? axis.sequence_of(tile, KeptRows) : head;
    job.sequence = sequence;
    job.first = (tile - axis.first_tile_of(sequence, KeptRows)) * KeptRows;
    job.first_numbered_tile =
        (Axis == Kept::queries ? call_.keys : call_.queries).first_tile_of(sequence, StreamedRows);
    job.queries = call_.queries.rows_of(sequence);
    job.keys = call_.keys.rows_of(sequence);
    return job.first < (Axis == Kept::queries ? job.queries : job.keys).all;
  }

  /// Every job streams at least one tile, if only a masked one, so that no kernel needs a case for none.
  template <class Scores>
  HEDDLE_DEVICE void find_tiles(AttentionJob& job, const Scores& scores) const {
    const AttentionSequence sequence = job.lengths(call_);
    const auto met_by = [&](int row) {
      return Axis == Kept::queries ? scores.keys_of(sequence, row) : scores.queries_of(sequence, row);
    };
    const int end = min(job.first + KeptRows, Axis == Kept::queries ? sequence.queries : sequence.keys);
    const Interval top = end > job.first ? met_by(job.first) : Interval{},
                   bottom = end > job.first ? met_by(end - 1) : Interval{};
    const int first_tile = bottom.end > top.begin ? top.begin / StreamedRows : 0;
    job.tiles = {first_tile, bottom.end > top.begin ? ceil_div(bottom.end, StreamedRows) : 1};
    // Queries past the end are left out of every sum in other ways, but keys past the end must be masked.
    job.unmasked =
        Axis == Kept::keys && end < job.first + KeptRows ? Interval{bottom.begin, 0} : Interval{bottom.begin, top.end};
  }

  const AttentionArguments& call_;
  const AttentionSchedule& schedule_;
  int index_ = -1;
};

/// The first `count` of a sequence's rows in one head. Those after them load as zeros, and are not stored.
template <class Tile>
HEDDLE_DEVICE typename RaggedTmaFor<Tile>::Run rows_in(const HeadsMap& tensor, int head, const SequenceRows& rows,
                                                       int count) {
  const int end =
      rows.batch * tensor.batch_stride + head * tensor.head_stride + (rows.first + count) * tensor.row_stride;
  return {tensor.map, end, count};
}

template <class Tile>
HEDDLE_DEVICE auto tile_to_load(const HeadsMap& tensor, int head, const SequenceRows& rows, int row) {
  return rows_in<Tile>(tensor, head, rows, rows.real).tile_at(row, 0);
}

template <class Tile>
HEDDLE_DEVICE auto tile_to_store(const HeadsMap& tensor, int head, const SequenceRows& rows, int row, int col) {
  return rows_in<Tile>(tensor, head, rows, rows.all).tile_at(row, col);
}

template <class... Maps>
HEDDLE_DEVICE void prefetch_maps(const Maps&... tensors) {
  (prefetch(tensors.map), ...);
}

template <class T, Order Along>
HEDDLE_DEVICE GlobalTensor<T, Along> head_of(const HeadsArgument& tensor, int batch, int head) {
  GlobalTensor<T, Along> matrix = matrix_of<T, Along>(tensor.rows, batch);
  matrix.data += head * tensor.head_stride;
  return matrix;
}

}  // namespace heddle::detail
