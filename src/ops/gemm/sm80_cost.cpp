// The model of the Ampere kernel's time.
#include <algorithm>

#include "ops/gemm/cost.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm80.hpp"

namespace heddle::ops {
namespace {

/// The multiply-adds in one cycle of one SM.
double rate(const MmaAtom& atom, int arch, const GemmCosts& costs) {
  if (atom.kind == MmaAtom::Kind::fma) return arch == 80 ? 55 : 100;
  if (atom.a == Type::f64) return arch == 80 ? 64 : arch == 90 ? costs.f64_rate_on_hopper : 2;
  return mma_rate(arch) * (atom.is_sparse() ? 32 : 16) / bits(atom.a);
}

}  // namespace

double predict_us(const Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
                  const GemmCosts& costs) {
  const GemmFrame& frame = kernel.frame;
  const GemmProblem even = as_even_batch(problem);
  const FrameCost common{frame, even, device, costs};
  const MmaSyncMainloopConfig& mainloop = kernel.warps;
  const Load load = load_of(frame.schedule, device.sm_count);
  const double resident = std::min(frame.schedule.clusters, frame.schedule.at_once);
  const double per_sm = std::ceil(resident / device.sm_count);

  const double row_bytes = *kernel.choice.k_tile_bytes;
  const double multiplying = 1.0 * mainloop.a.rows * mainloop.b.rows * mainloop.a.tile_k /
                             rate(mainloop.atom, device.arch, costs) * std::max(4 / (mainloop.warps() * per_sm), 1.0);
  const double b_share = problem.packed ? bits_per_weight(*problem.packed) / bits(problem.b.type) : 1;
  // Each of an SM's four schedulers issues one instruction in a cycle.
  const double unpacking =
      mainloop.warps_m * mainloop.b.rows * mainloop.a.tile_k * unpacking_instructions(problem) / 128;
  const double reading =
      row_bytes * mainloop.warps_m * mainloop.warps_n * (mainloop.warp_rows() + b_share * mainloop.warp_cols()) / 128 +
      unpacking;
  const auto fetching = [&](double rows, int alignment) {
    return rows * row_bytes / std::min(64.0, costs.narrow_load_bytes * alignment);
  };
  const double loading =
      fetching(mainloop.a.rows, frame.a.alignment) + fetching(b_share * mainloop.b.rows, frame.b.alignment);
  // Without cp.async, a block waits for each operand's loads as it makes them.
  const int waits = (frame.a.alignment < 4 ? 1 : 0) + (frame.b.alignment < 4 ? 1 : 0);
  const double latency = waits > 0 ? waits * costs.narrow_load_latency + loading * costs.narrow_load_time
                                   : costs.ampere_load_latency / kernel.skeleton.stages;
  const double k_tile = std::max(
      costs.ampere_cycle_time * (longest({multiplying, reading + loading}) + costs.ampere_k_tile_cycles / per_sm),
      latency / per_sm);

  const double accumulator_bytes = frame.output.accumulator_bytes();
  const double ends = costs.ampere_tile_time +
                      (frame.stores.on_chip ? costs.on_chip_byte_time * accumulator_bytes * mainloop.slices : 0);
  const double byte_time = problem.unaligned_d ? costs.ampere_unaligned_byte_time : costs.ampere_output_byte_time;
  const double stores = load.whole_jobs * (ends + byte_time * common.output_bytes() + common.formula_time()) +
                        load.split_jobs * (ends + costs.slot_byte_time * accumulator_bytes);
  const double in_flight =
      resident * (kernel.skeleton.stages - 1) * (mainloop.a.bytes() + b_share * mainloop.b.bytes());
  const double streaming =
      (waits > 0 ? costs.narrow_memory_factor : costs.ampere_memory_factor) * common.streaming_time(in_flight);
  return common.total_us(longest({load.k_tiles * k_tile + stores / per_sm, streaming}));
}

}  // namespace heddle::ops
