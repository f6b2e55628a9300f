#include "ops/gemm_plan.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

namespace heddle::ops {
namespace {

constexpr int max_stages = 8;

GemmProblem transposed(GemmProblem problem) {
  std::swap(problem.m, problem.n);
  const Order a_order = problem.a_order;
  problem.a_order = opposite(problem.b_order);
  problem.b_order = opposite(a_order);
  problem.c_order = opposite(problem.c_order);
  problem.d_order = opposite(problem.d_order);
  return problem;
}

/// The registers that a consumer has for sums and finished strips, after addresses, counters and any plain access to C
/// or D.
int data_registers(const HopperGemm& kernel) {
  const int for_plain = kernel.reads_c || kernel.plain_stores ? 32 : 0;
  return (kernel.consumers == 3 ? 132 : 208) - for_plain;
}

bool can_defer(const HopperGemm& kernel) {
  return kernel.sum_registers() + kernel.sum_registers() * bits(kernel.output) / 32 <= data_registers(kernel);
}

Refusal check_shape(const HopperGemm& kernel) {
  if (kernel.consumers < 1 || kernel.consumers > 3) return {"a block has 1 to 3 consumers, not {}", {kernel.consumers}};
  if (kernel.tile_m < 64 || kernel.tile_m > 512 || kernel.tile_m % (64 * kernel.consumers) != 0) {
    return {"the tile's rows must be a multiple of 64 for each of {} consumers, up to 512, not {}",
            {kernel.consumers, kernel.tile_m}};
  }
  if (kernel.tile_n < 16 || kernel.tile_n > 256 || kernel.tile_n % 16 != 0) {
    return {"the tile's columns must be 16 to 256 by 16, not {}", {kernel.tile_n}};
  }
  // ptxas holds each wgmma to the registers that a thread starts with, whatever setmaxnreg adds.
  if (kernel.consumers == 3 && kernel.tile_n > 192) return {"with 3 consumers a tile has at most 192 columns"};
  if (kernel.sum_registers() > data_registers(kernel)) {
    return {"the sum would take {} registers a thread, and there is room for {}",
            {kernel.sum_registers(), data_registers(kernel)}};
  }
  for (const auto& [blocks, shared_extent] :
       {std::pair{kernel.cluster_m, kernel.tile_n}, {kernel.cluster_n, kernel.tile_m}}) {
    if (blocks != 1 && blocks != 2 && blocks != 4) return {"a side of the cluster is 1, 2 or 4, not {}", {blocks}};
    if (shared_extent % (8 * blocks) != 0)
      return {"{} blocks cannot share {} lines in eights", {blocks, shared_extent}};
  }
  if (kernel.cluster_blocks() > 8) return {"a cluster has at most 8 blocks"};
  return {};
}

/// Stages come first, and what is left goes to the output.
Refusal fit_shared_memory(HopperGemm& kernel, const GemmChoice& choice, int available) {
  kernel.store_depth = 1;
  kernel.stages = 0;
  const int most = std::min((available - kernel.shared_bytes()) / kernel.stage_bytes(), max_stages);
  kernel.stages = choice.stages == 0 ? most : choice.stages;
  if (kernel.stages < 2 || kernel.stages > most)
    return {"there is room for 2 to {} stages, not {}", {most, kernel.stages}};
  const int spare = (available - kernel.shared_bytes()) / (kernel.consumers * kernel.strip_bytes());
  kernel.store_depth = std::min({1 + spare, kernel.strips() + 1, 8});
  return {};
}

/// The cycles of one step: the longest of the tensor cores', shared memory's, TMA's and L2's.
double step_cycles(const HopperGemm& kernel, double running_blocks) {
  const double rows = kernel.tile_m;
  const double cols = kernel.tile_n;
  const double multiplying = rows * cols / 32 * (kernel.tile_n % 32 == 0 ? 1 : 1.028);  // As measured.
  const double reading = rows / 64 * (64 + cols);
  // TMA works line by line, and an N-contiguous B whose width is no multiple of 64 has short ones.
  const double lines = rows + (kernel.b_order == Order::row ? cols * 64 / std::gcd(kernel.tile_n, 64) : cols);
  const double loading = std::max(2 * (rows + cols), 1.65 * lines);
  const double fetching = 128 * (rows / kernel.cluster_n + cols / kernel.cluster_m) * running_blocks / 7000;
  return std::max({multiplying, reading, loading, fetching});
}

/// The constants, in nanoseconds, were fitted to timings on an H100.
double predict_us(const GemmPlan& plan, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  const HopperGemm& kernel = plan.kernel;
  const auto steps = static_cast<double>(ceil_div(problem.k, kernel.tile_k()));
  const double area = static_cast<double>(kernel.tile_m) * kernel.tile_n;
  const double tiles = static_cast<double>(plan.order.count()) * kernel.cluster_blocks();
  const double running = std::min<double>(plan.clusters * kernel.cluster_blocks(), tiles);

  const double mainloops = plan.waves * steps * (0.465 * step_cycles(kernel, running) + 10);
  // Power limits the clock, so every line that is loaded costs time, even on an SM that others need not wait for.
  const double energy = 0.46 * tiles * steps * (kernel.tile_m + kernel.tile_n) / device.sm_count;
  // A deferred store is hidden behind as many steps as there are, except in the last wave.
  const double store = 100.0 * kernel.strips() + 0.025 * area;
  const double hidden = kernel.deferred_store ? std::min(steps / (2.0 * kernel.strips()), 1.0) : 0;
  const double stores = store * (1 + (plan.waves - 1) * (1 - hidden));
  // The blocks of a cluster wait for one another, which costs a little more than multicast saves on large tiles.
  const double computing = (mainloops + energy + stores) * (kernel.cluster_blocks() > 1 ? 1.003 : 1);

  const auto [m, n, k] =
      std::array{static_cast<double>(problem.m), static_cast<double>(problem.n), static_cast<double>(problem.k)};
  const double bytes = ((m + n) * k * bits(problem.input) + m * n * bits(problem.output)) / 8;
  const double streaming = bytes / 2700 * std::max(1.0, 0.6 * device.sm_count / running);
  // A smooth maximum, so that the lesser bound still breaks ties.
  return (2800 + std::pow(std::pow(computing, 6) + std::pow(streaming, 6), 1.0 / 6)) / 1000;
}

Refusal build_plan(GemmPlan& plan, const GemmChoice& choice, const runtime::DeviceInfo& device) {
  plan.swapped = choice.swapped != 0;
  const GemmProblem problem = plan.swapped ? transposed(plan.problem) : plan.problem;
  HopperGemm& kernel = plan.kernel;
  kernel = {.input = problem.input,
            .output = problem.output,
            .a_order = problem.a_order,
            .b_order = problem.b_order,
            .c_order = problem.reads_c ? problem.c_order : Order::row,
            .d_order = problem.d_order,
            .reads_c = problem.reads_c,
            .plain_stores = problem.plain_stores,
            .tile_m = choice.tile_m,
            .tile_n = choice.tile_n,
            .consumers = choice.consumers != 0      ? choice.consumers
                         : choice.tile_m % 128 == 0 ? 2
                         : choice.tile_m % 192 == 0 ? 3
                                                    : 1,
            .cluster_m = choice.cluster_m,
            .cluster_n = choice.cluster_n};
  if (const Refusal why = check_shape(kernel)) return why;
  if (const Refusal why = fit_shared_memory(kernel, choice, device.shared_bytes_per_block)) return why;
  if (choice.deferred == 1 && !can_defer(kernel))
    return {"there are too few registers to defer the store of this tile"};
  kernel.deferred_store = choice.deferred != 0 && can_defer(kernel);

  const std::int64_t rows = ceil_div(problem.m, kernel.tile_m * kernel.cluster_m);
  const std::int64_t cols = ceil_div(problem.n, kernel.tile_n * kernel.cluster_n);
  if (rows * cols >= std::int64_t{1} << 31) return {"{} by {} tiles are more than 2^31", {rows, cols}};
  // Clusters of more than two blocks leave about a tenth of the SMs unused, as a cluster must fit one group of them.
  const int usable = kernel.cluster_blocks() > 2 ? device.sm_count * 10 / 11 : device.sm_count;
  const std::int64_t slots = choice.clusters != 0 ? choice.clusters : std::max(usable / kernel.cluster_blocks(), 1);
  plan.waves = static_cast<int>(ceil_div(rows * cols, slots));
  plan.clusters = static_cast<int>(choice.clusters != 0 || plan.waves == 0 ? slots : ceil_div(rows * cols, plan.waves));

  // The tiles of one wave should cover about as many rows as columns.
  const double square = std::sqrt(static_cast<double>(plan.clusters) * kernel.tile_n * kernel.cluster_n /
                                  (kernel.tile_m * kernel.cluster_m));
  const std::int64_t bands = std::max<std::int64_t>(std::llround(static_cast<double>(rows) / square), 1);
  const std::int64_t band = choice.band != 0 ? choice.band : ceil_div(rows, bands);
  plan.order = {static_cast<u32>(rows), static_cast<u32>(cols),
                static_cast<u32>(std::max<std::int64_t>(std::min(band, rows), 1))};

  const std::int64_t steps = ceil_div(problem.k, kernel.tile_k());
  plan.strip_spacing = choice.strip_spacing >= 0 ? choice.strip_spacing
                                                 : static_cast<int>(std::min<std::int64_t>(steps / kernel.strips(), 4));
  plan.predicted_us = plan.waves == 0 ? 0 : predict_us(plan, problem, device);
  return {};
}

void check_device(const runtime::DeviceInfo& device) {
  if (device.arch == 90) return;
  throw Error(text("gemm: ", device.name.c_str(), " is sm_", device.arch, ", but the kernel needs sm_90 (H100, H200)"));
}

}  // namespace

GemmPlan complete_plan(const GemmChoice& choice, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  check_device(device);
  GemmPlan plan;
  plan.problem = problem;
  if (const Refusal why = build_plan(plan, choice, device)) throw Error(text("gemm: the plan is illegal: ", why));
  return plan;
}

std::vector<GemmPlan> plan_gemm(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  check_device(device);
  std::vector<GemmPlan> plans;
  Refusal last;
  for (const int swapped : {0, 1}) {
    for (const int tile_m : {128, 256, 192, 64}) {
      for (int tile_n = 256; tile_n >= 16; tile_n -= 16) {
        for (const auto& [cluster_m, cluster_n] : {std::pair{1, 1}, {2, 1}, {1, 2}}) {
          GemmPlan plan;
          plan.problem = problem;
          const Refusal why = build_plan(plan, {tile_m, tile_n, cluster_m, cluster_n, swapped}, device);
          if (why) last = why;
          if (!why) plans.push_back(plan);
        }
      }
    }
  }
  if (plans.empty()) throw Error(text("gemm: no kernel fits: ", last));
  std::ranges::stable_sort(plans, {}, &GemmPlan::predicted_us);
  return plans;
}

}  // namespace heddle::ops
