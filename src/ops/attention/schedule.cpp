#include "ops/attention/schedule.hpp"

#include <algorithm>
#include <cmath>

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

/// Packed sequences are taken to have equal lengths.
AttentionSequence usual_sequence(const AttentionProblem& problem) {
  const std::int64_t sharing = problem.packed ? std::max<std::int64_t>(problem.sequences, 1) : 1;
  return {0, static_cast<int>(ceil_div(problem.queries, sharing)), static_cast<int>(ceil_div(problem.keys, sharing))};
}

}  // namespace

std::int64_t tile_numbers(const AttentionProblem& problem, std::int64_t length, int rows) {
  if (length == 0) return 0;
  return problem.packed ? length / rows + problem.sequences + 2 : problem.sequences * ceil_div(length, rows);
}

bool jobs_differ(const AttentionProblem& problem) {
  return problem.packed || problem.pads_queries || problem.pads_keys || !problem.functor.empty() ||
         std::min(problem.left, problem.right) < BandedScores::unbounded;
}

AttentionSchedule schedule_for(const AttentionProblem& problem, const AttentionJobs& jobs,
                               const runtime::DeviceInfo& device, std::optional<int>& section) {
  const std::int64_t all_heads = problem.batch() * jobs.heads;
  const std::int64_t tiles = tile_numbers(problem, jobs.keeps_keys ? problem.keys : problem.queries, jobs.kept_rows) /
                             std::max<std::int64_t>(problem.batch(), 1);
  if (tiles == 0) return {};
  if (!section) {
    // Each half of L2 keeps its own copy of what its SMs read. A query takes twice a key's room, with its sums in f32.
    const std::int64_t token_bytes = 2 * (problem.size + problem.value_size);
    const std::int64_t bytes = jobs.keeps_keys ? 2 * token_bytes * problem.queries * problem.heads
                                               : token_bytes * problem.keys * problem.kv_heads;
    const std::int64_t fitting = device.l2_bytes / 3 * jobs.heads / std::max<std::int64_t>(bytes, 1);
    // With fewer than two jobs for each block, the longest of the last section would end well after the rest.
    const std::int64_t least =
        std::max(ceil_div(2 * std::int64_t{device.sm_count}, tiles), jobs.keeps_keys ? 1 : problem.group());
    const std::int64_t most = jobs_differ(problem) ? std::max(fitting, least) : 1;
    section = static_cast<int>(std::min(ceil_div(all_heads, ceil_div(all_heads, most)), max_extent));
  }
  if (*section < 1 || *section > all_heads)
    refuse(name_of(problem.pass), ": a section has 1 to ", i64{all_heads}, " heads");
  const std::int64_t count = round_up(all_heads, *section) * tiles;
  if (count > max_extent) refuse(name_of(problem.pass), ": there would be more than 2^31 tiles");
  const bool later_queries_see_more = problem.right <= problem.left;
  return {nullptr,
          static_cast<int>(count),
          static_cast<int>(all_heads),
          Divisor(static_cast<u32>(jobs.heads)),
          Divisor(static_cast<u32>(*section)),
          Divisor(static_cast<u32>(tiles)),
          later_queries_see_more != jobs.keeps_keys};
}

double tiles_of_busiest_block(const AttentionProblem& problem, const AttentionJobs& jobs,
                              const runtime::DeviceInfo& device, double overhead) {
  const AttentionSequence sequence = usual_sequence(problem);
  const BandedScores scores = problem.band();
  const auto met_by = [&](int row) {
    return jobs.keeps_keys ? scores.queries_of(sequence, row) : scores.keys_of(sequence, row);
  };
  const int length = jobs.keeps_keys ? sequence.keys : sequence.queries, tiles = ceil_div(length, jobs.kept_rows);
  const int samples = std::min(tiles, 16);
  const double heads_per_job =
      jobs.keeps_keys ? static_cast<double>(problem.heads) / static_cast<double>(jobs.heads) : 1;
  double mean = 0, longest = 0;
  for (int i = 0; i < samples; ++i) {
    const int first = (2 * i + 1) * tiles / (2 * samples) * jobs.kept_rows,
              last = std::min(first + jobs.kept_rows, length) - 1;
    const int streamed = ceil_div(met_by(last).end, jobs.streamed_rows) - met_by(first).begin / jobs.streamed_rows;
    const double work = std::max(streamed, 1) * heads_per_job + overhead;
    mean += work / samples;
    longest = std::max(longest, work);
  }
  const double waves = static_cast<double>(problem.sequences * jobs.heads) * tiles / device.sm_count;
  // Jobs that differ fill the gaps of the last wave, as far as they are shorter than the longest.
  const double evenness = longest > 0 ? std::max(2 * mean / longest - 1, 0.2) : 1;
  return std::max(longest, mean * std::lerp(waves, std::ceil(waves), evenness));
}

}  // namespace heddle::ops
