// The jobs of a kernel that keeps a tile of queries or of keys: their order, and how long they take.
#pragma once

#include "ops/attention/problem.hpp"

namespace heddle::ops {

struct AttentionJobs {
  bool keeps_keys = false;
  int kept_rows = 128;
  int streamed_rows = 128;
  std::int64_t heads = 0;  ///< Each has a job for every kept tile.
};

/// How many numbers the tiles of so many rows take in all sequences, where each has `length` or all have together.
std::int64_t tile_numbers(const AttentionProblem& problem, std::int64_t length, int rows);

/// Whether some jobs stream more tiles than others, so that blocks must take them from a counter.
bool jobs_differ(const AttentionProblem& problem);

/// The counter is left for the call. Without a `section`, it takes as many heads as suit L2.
AttentionSchedule schedule_for(const AttentionProblem& problem, const AttentionJobs& jobs,
                               const runtime::DeviceInfo& device, std::optional<int>& section);

/// The tiles that the busiest block streams, where starting and ending a job counts as `overhead` tiles.
double tiles_of_busiest_block(const AttentionProblem& problem, const AttentionJobs& jobs,
                              const runtime::DeviceInfo& device, double overhead);

}  // namespace heddle::ops
