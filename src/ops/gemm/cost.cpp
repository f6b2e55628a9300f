#include "ops/gemm/cost.hpp"

#include <algorithm>

namespace heddle::ops {

Load load_of(const TileSchedule& schedule, int places) {
  const auto rounds_of = [](std::int64_t jobs, int at_once) { return std::ceil(static_cast<double>(jobs) / at_once); };
  Load load{.running = static_cast<double>(std::min(schedule.clusters, places))};
  load.whole_jobs = rounds_of(schedule.clusters, places) * rounds_of(schedule.whole_tiles, schedule.clusters);
  load.split_jobs = rounds_of(schedule.shares, places);
  load.k_tiles = load.whole_jobs * schedule.k_tiles + load.split_jobs * schedule.k_tiles_per_share;
  load.all_k_tiles = static_cast<double>(schedule.tiles()) * schedule.k_tiles;
  return load;
}

double FrameCost::output_bytes() const {
  return bytes_of(problem.output, frame.output.d_rows() * frame.output.d_cols());
}

double FrameCost::streaming_time(double in_flight) const {
  const auto batch = static_cast<double>(problem.batch);
  const auto m = static_cast<double>(problem.m), n = static_cast<double>(problem.n);
  const auto row_bytes = static_cast<double>(bytes_of(problem.a.type, problem.k));
  const double a = row_bytes * m * (problem.a.batched ? batch : 1) / problem.windows.overlap;
  const double b = problem.b_row_bytes() * n * (problem.b.batched ? batch : 1);
  auto down = static_cast<double>(frame.schedule.tiles_down), across = static_cast<double>(frame.schedule.tiles_across);
  if (frame.output.site.swapped) std::swap(down, across);
  const auto cost_with = [&](double readers) {
    return 1 + (readers > 1 ? costs.refetch_cost + costs.refetch_cost_of_many * (1 - 2 / readers) : 0) +
           costs.reread_cost * readers;
  };
  const double written = m * n * batch *
                         (bits(problem.output) + costs.epilogue_traffic_factor * epilogue_bits(problem)) /
                         (problem.gated() ? 16 : 8);
  const double moved = a * cost_with(across) + b * cost_with(down) + written +
                       costs.slot_write_share * static_cast<double>(frame.slot_bytes);
  return longest(
      {moved / (costs.memory_efficiency * device.memory_bytes_per_ns), (a + b) / in_flight * costs.memory_latency});
}

double FrameCost::formula_time() const {
  if (problem.formula == nullptr) return 0;
  return frame.output.d_rows() * frame.output.d_cols() *
         (costs.instruction_time * problem.formula->cost + costs.epilogue_bit_time * problem.formula->matrix_bits);
}

double FrameCost::total_us(double product_time) const {
  double time = costs.launch_time + product_time;
  if (frame.repacks()) {
    const auto bytes = static_cast<double>(frame.repack_a.bytes + frame.repack_b.bytes);
    time += costs.repack_time + 2 * bytes / (costs.memory_efficiency * device.memory_bytes_per_ns);
  }
  if (const TileSchedule& schedule = frame.schedule; schedule.writes_slots) {
    const auto writes = static_cast<double>(schedule.shares + (schedule.streams() ? schedule.split_tiles : 0));
    const double slot_bytes = static_cast<double>(frame.slot_bytes) / static_cast<double>(schedule.slots_per_rank());
    // Slots that are added to atomically must be cleared first, which is one more launch.
    time += costs.reduction_time * (schedule.atomic ? 2 : 1) + writes * slot_bytes / costs.slot_bytes_per_ns;
  }
  if (problem.has_reductions()) {
    const auto bytes = static_cast<double>(frame.workspace_bytes - frame.reductions_offset);
    time += costs.reduction_time + 2 * bytes / (costs.memory_efficiency * device.memory_bytes_per_ns);
  }
  return time / 1000;
}

}  // namespace heddle::ops
