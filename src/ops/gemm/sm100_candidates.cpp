// Lists the plans for sm_100, and estimates their times.
//
// No such GPU has timed them. The estimate takes the instruction's published rate and the H100's constants for memory,
// and only has to keep the planner from absurd tiles. `heddle tune` measures instead.
#include <algorithm>

#include "ops/gemm/cost.hpp"
#include "ops/gemm/sm100.hpp"

namespace heddle::ops {
namespace {

/// The ranges of K that are worth trying for this tile.
std::vector<int> splits_for(const Sm100Kernel& whole, const GemmProblem& problem) {
  const TileSchedule& schedule = whole.frame.schedule;
  std::vector<int> splits;
  if (allows(problem, ShareK::none)) splits.push_back(1);
  if (!allows(problem, ShareK::split)) return splits;
  if (problem.sum_order == SumOrder::batch_invariant) return {batch_invariant_splits(schedule.k_tiles)};
  const auto filling = static_cast<int>(schedule.at_once / std::max<std::int64_t>(schedule.tiles(), 1));
  const int useful = std::min({filling, schedule.k_tiles / 4, 32});
  if (useful > 1 || problem.reduce == ShareK::split) splits.push_back(std::max(useful, 2));
  return splits;
}

void offer_tile(Ranking& ranking, const Sm100Choice& tile, const GemmProblem& problem,
                const runtime::DeviceInfo& device) {
  Sm100Kernel whole{tile};
  if (const Refusal why = configure(whole, problem, device)) return ranking.refuse(why, 1);
  // Scales can leave a wide tile room for so few stages that they would not hide the memory's latency.
  if (whole.skeleton.stages < 4 && !ranking.exhaustive()) return;
  for (const int splits : splits_for(whole, problem)) {
    Sm100Kernel kernel = splits == 1 ? whole : Sm100Kernel{tile};
    kernel.choice.splits = splits;
    if (splits > 1 && configure(kernel, problem, device)) continue;
    ranking.offer(problem.empty() ? 0 : predict_us(kernel, problem, device), [&] { return to_text(kernel.choice); });
  }
}

}  // namespace

double predict_us(const Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  // In one cycle an SM multiplies a column of the tile by 64 bytes of K, and takes about 64 bytes from L2.
  constexpr double l2_bytes_per_cycle = 64, cycles_per_stored_column = 16;
  const GemmCosts costs;
  const GemmProblem even = as_even_batch(problem);
  const FrameCost common{kernel.frame, even, device, costs};
  const Load load = load_of(kernel.frame.schedule, kernel.frame.schedule.at_once);
  const double cols = kernel.choice.tile_n, stage_bytes = kernel.needs().stage_bytes;
  const double multiplying =
      load.k_tiles * longest({2 * cols, stage_bytes / l2_bytes_per_cycle}) / device.cycles_per_ns;
  const double store = cols * cycles_per_stored_column / device.cycles_per_ns + common.formula_time();
  const double in_flight = load.running * kernel.choice.cluster_m * kernel.skeleton.stages * stage_bytes;
  // The second accumulator hides every store but the last.
  return common.total_us(
      store + longest({multiplying, (load.whole_jobs + load.split_jobs) * store, common.streaming_time(in_flight)}));
}

void list_sm100(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  for (const bool swapped : {false, true}) {
    // A tile cannot have fewer than 128 rows, so only a product with few rows gains by being transposed.
    if (swapped && as_even_batch(problem).m >= 128 && !ranking.exhaustive()) continue;
    for (const int cols : {256, 192, 128, 64, 32, 16}) {
      for (const int blocks : {2, 1}) {
        Sm100Choice tile;
        tile.tile_n = cols;
        tile.cluster_m = blocks;
        tile.swapped = swapped;
        offer_tile(ranking, tile, problem, device);
      }
    }
  }
}

}  // namespace heddle::ops
