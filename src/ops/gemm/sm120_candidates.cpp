// Lists the plans for sm_120, and estimates their times.
//
// No such GPU has timed them. The estimate takes the published rates of mma.sync and of shared memory, and the H100's
// constants for the rest. It only has to keep the planner from absurd tiles, and `heddle tune` measures instead.
#include <algorithm>

#include "ops/gemm/cost.hpp"
#include "ops/gemm/sm120.hpp"

namespace heddle::ops {
namespace {

class Sm120Lister {
 public:
  Sm120Lister(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device)
      : ranking_(ranking), problem_(problem), device_(device) {}

  void add_tile(Sm90Choice tile) {
    Sm120Kernel whole{{tile}};
    if (!fits(whole)) return;
    const TileSchedule& schedule = whole.frame.schedule;
    if (allows(problem_, ShareK::none)) offer(whole);
    // Where threads gather A, ptxas spills a few words of a ping-pong kernel, however many registers it has.
    if (allows(problem_, ShareK::none) && schedule.tiles() > schedule.at_once && !whole.threads_gather())
      add_with(tile, &Sm90Choice::ping_pong, true);
    if (const int splits = allows(problem_, ShareK::split) ? splits_for(schedule) : 1; splits > 1)
      add_with(tile, &Sm90Choice::splits, splits);
    if (!allows(problem_, ShareK::stream) || !ranking_.exhaustive()) return;
    for (const int shares : useful_stream_shares(schedule, problem_))
      add_with(tile, &Sm90Choice::stream_shares, shares);
  }

  void add(const Sm90Choice& choice) {
    if (Sm120Kernel kernel{{choice}}; fits(kernel)) offer(kernel);
  }

 private:
  template <class Field, class Value>
  void add_with(Sm90Choice choice, Field field, Value value) {
    choice.*field = value;
    add(choice);
  }

  /// As many ranges of K as fill the device, while each keeps a few k-tiles.
  [[nodiscard]] int splits_for(const TileSchedule& whole) const {
    const int units = ceil_div(whole.k_tiles, whole.k_tiles_per_unit);
    if (problem_.sum_order == SumOrder::batch_invariant) return batch_invariant_splits(units);
    const auto filling = static_cast<int>(whole.at_once / std::max<std::int64_t>(whole.tiles(), 1));
    return std::max(std::min(filling, units / 4), problem_.reduce == ShareK::split ? 2 : 1);
  }

  bool fits(Sm120Kernel& kernel) {
    const Refusal why = configure(kernel, problem_, device_);
    if (why) ranking_.refuse(why, 1);
    return !why;
  }

  void offer(const Sm120Kernel& kernel) {
    ranking_.offer(problem_.empty() ? 0 : predict_us(kernel, problem_, device_), [&] { return to_text(kernel); });
  }

  Ranking& ranking_;
  const GemmProblem& problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

double predict_us(const Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  constexpr double shared_bytes_per_cycle = 128, l2_bytes_per_cycle = 32, stored_elements_per_cycle = 16;
  const GemmCosts costs;
  const GemmProblem even = as_even_batch(problem);
  const FrameCost common{kernel.frame, even, device, costs};
  const Load load = load_of(kernel.frame.schedule, kernel.frame.schedule.at_once);
  const WgmmaTile& tile = kernel.product;

  // Every type multiplies the same bytes in a cycle.
  const double elements = tile.tile_m * tile.tile_n, k_bytes = bytes_of(tile.a, kernel.tile_k());
  const int warps = 4 * tile.tile_m / tile.rows();
  const double stage_bytes = kernel.stage_bytes(), read_bytes = warps * kernel.warps().warp_lines() * k_bytes;
  const double k_tile_cycles =
      longest({elements * k_bytes / 2 / mma_rate(device.arch), (stage_bytes + read_bytes) / shared_bytes_per_cycle,
               stage_bytes / l2_bytes_per_cycle});
  const double multiplying = load.k_tiles * k_tile_cycles / device.cycles_per_ns;
  const double store = elements / stored_elements_per_cycle / device.cycles_per_ns + common.formula_time();
  const double storing = (load.whole_jobs + load.split_jobs) * store;
  const double busy = kernel.choice.ping_pong ? store + longest({multiplying, storing}) : multiplying + storing;
  return common.total_us(longest({busy, common.streaming_time(load.running * kernel.skeleton.stages * stage_bytes)}));
}

void list_sm120(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm120Lister lister(ranking, problem, device);
  if (problem.reduce == ShareK::stream && !ranking.exhaustive()) {
    if (const std::optional<Sm90Choice> choice = sm120_stream_tile(problem, device)) return lister.add(*choice);
  }
  for (const bool swapped : {false, true}) {
    // A tile has at least 64 rows, so only a product with fewer gains by being transposed.
    if (swapped && as_even_batch(problem).m >= 64) continue;
    for (const auto& [rows, cols] :
         {std::pair{256, 128}, {128, 128}, {128, 64}, {64, 128}, {64, 64}, {128, 32}, {64, 32}, {128, 16}, {64, 16}})
      lister.add_tile({{.tile_m = rows, .tile_n = cols, .swapped = swapped}});
  }
}

}  // namespace heddle::ops
