// The candidates for a chain, and a model of their time. The model only has to rank them, and to compare with two
// GEMMs. Its constants were fitted to timings on an H100.
#include "ops/chain_plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "ops/cost.hpp"
#include "ops/tuning.hpp"

namespace heddle::ops {
namespace {

// Times are in nanoseconds.
constexpr double launch_time = 2800;
constexpr double repack_time = 2000;
constexpr double cycle_time = 0.57;
constexpr double memory_efficiency = 0.88;
constexpr double memory_latency = 900;
constexpr double l2_latency = 500;
constexpr double l2_bytes_per_ns = 70;       ///< For each SM.
constexpr double loaded_byte_time = 0.0015;  ///< What a load takes from the products: power, and shared memory's turns.
constexpr double cluster_factor = 1.03;      ///< Blocks that share their loads wait for one another.
constexpr double chunk_time = 150;
constexpr double piece_time = 60;
constexpr double inner_step_time = 70;
constexpr double strip_time = 290;
constexpr double ampere_cycle_time = 0.69;

constexpr int both_weights = ChainChoice::keep_w0 + ChainChoice::keep_w1;

/// What one tile asks of a block, whichever the kernel.
struct Demands {
  double first_products;  ///< Multiply-adds, counted as of 16 bits.
  double second_products;
  double g_instructions;  ///< For each row.
  double f_instructions;
  double x_bytes;
  double w0_bytes;  ///< None if they are kept.
  double w1_bytes;
};

Demands demands_of(const ChainForm& form, const ChainProblem& problem) {
  const auto work = [](const GemmProblem& product) {
    return (product.formula != nullptr ? product.formula->cost : 0) + (bits(product.output) == 8 ? 1.5 : 0.5);
  };
  const double rows = form.first.tile_m;
  const double w0 = 1.0 * form.w0_steps() * form.w0_stage_bytes(), w1 = 1.0 * form.w1_steps() * form.w1_stage_bytes();
  return {.first_products = rows * w0 / 2,
          .second_products = rows * w1 / 2,
          .g_instructions = form.chunks() * form.chunk() * (work(problem.first) + (form.through_shared ? 0.25 : 0)),
          .f_instructions = form.pieces * form.second.tile_n * work(problem.second),
          .x_bytes = 1.0 * form.x_stage_bytes() * form.x_steps(),
          .w0_bytes = form.keeps_w0 ? 0 : w0,
          .w1_bytes = form.keeps_w1 ? 0 : w1};
}

/// Consumers that share their stages drift little apart, so a tile takes all their products and one's epilogues.
double tile_time(const HopperChain& kernel, const ChainProblem& problem) {
  const ChainForm& form = kernel.form;
  const Demands demands = demands_of(form, problem);
  // A narrow wgmma waits for shared memory, the more so if its A is there too.
  const auto product_time = [](double products, int cols, bool shared_a) {
    return cycle_time * products / 2048 * std::max(1.0, shared_a ? 0.5 + 64.0 / cols : 48.0 / cols);
  };
  const double first = product_time(demands.first_products, form.first.tile_n, true);
  const double second = product_time(demands.second_products, form.second.tile_n, form.through_shared);

  const double g = cycle_time * demands.g_instructions / 2 + inner_step_time * form.chunks() * form.chunk_steps();
  const double beside_g = second / form.pieces;
  const double hidden = kernel.interleaves ? 0.7 * std::min(g, beside_g) * (1 - 1.0 / form.chunk_steps()) : 0;
  const double strips =
      kernel.last_product().strips() * (kernel.store_depth > 1 ? 1 : 1.4) * (kernel.plain_stores ? 2.5 : 1);
  const double f =
      cycle_time * demands.f_instructions / 2 + strip_time * form.pieces * (strips - 0.5 * kernel.deferred_strips);
  const double epilogues =
      g - hidden + f + piece_time * form.pieces + chunk_time * form.chunks() * (form.through_shared ? 1.7 : 1);

  // A ring fills during the other product. From then on only its spare stages hide the time of a load.
  const auto stalls = [](int steps, int in_a_row, int stages, int stage_bytes, double time) {
    const double wait = (l2_latency + stage_bytes / l2_bytes_per_ns) / (stages - 1) - time / steps;
    return std::max(wait, 0.0) * std::max(in_a_row - stages, 0) * steps / in_a_row;
  };
  const double stalling =
      (form.keeps_w0 ? 0 : stalls(form.w0_steps(), form.steps, form.w0_stages, form.w0_stage_bytes(), first)) +
      (form.keeps_w1 ? 0 : stalls(form.w1_steps(), form.held_steps(), form.w1_stages, form.w1_stage_bytes(), second)) +
      (form.x_stages > form.steps || !form.keeps_x ? 0 : memory_latency / 2);
  // TMA works line by line, and a chunk that is no multiple of 128 bytes cuts W1 into short ones.
  const double weights = demands.w0_bytes + demands.w1_bytes * 1024 / (form.inner_step() * bits(form.second.b));
  const double fetched = demands.x_bytes + weights / kernel.cluster;
  const double issuing = cycle_time * kernel.consumers() * (demands.g_instructions + demands.f_instructions) * 0.7;
  return longest({first + second + epilogues + stalling + loaded_byte_time * (demands.x_bytes + weights), issuing,
                  fetched / l2_bytes_per_ns}) *
         (kernel.cluster > 1 ? cluster_factor : 1);
}

/// For one of `together` blocks on an SM.
double tile_time(const AmpereChain& kernel, const ChainProblem& problem, int arch, double together) {
  const ChainForm& form = kernel.form;
  const Demands demands = demands_of(form, problem);
  const double multiplying = (demands.first_products + demands.second_products) / mma_rate(arch);
  // Each warp loads its own operands: two bytes for every so many multiply-adds.
  const double rows = kernel.warp_rows(), across = kernel.warps_n;
  const double reading =
      (demands.first_products * (1 / rows + across / form.first.tile_n) +
       demands.second_products * (1 / rows + (form.through_shared ? across / form.second.tile_n : 0))) /
      64;
  const double bytes = demands.x_bytes + demands.w0_bytes + demands.w1_bytes;
  const double issuing = (demands.g_instructions + demands.f_instructions) * form.first.tile_m / 128 + bytes / 200;
  const double steps = form.w0_steps() + form.w1_steps();
  const double busy = longest({multiplying, reading + bytes / 128}) + issuing * (together > 1 ? 0.5 : 1);
  const double alone = busy * std::max(4.0 / kernel.warps(), 1.0) + steps * (kernel.warps() > 4 ? 120 : 200);
  return longest({ampere_cycle_time * together * busy, ampere_cycle_time * alone, together * bytes / l2_bytes_per_ns,
                  steps * memory_latency / kernel.lead});
}

/// The least that cuts an extent into as few parts as `most` would, in multiples of `unit`.
int even_share(std::int64_t extent, int most, int unit) {
  return static_cast<int>(round_up(ceil_div(extent, ceil_div(extent, most)), unit));
}

std::vector<int> widths_for(std::int64_t extent, int unit, bool powers_of_two) {
  std::vector<int> widths;
  for (const int most : {256, 128, 64, 32}) {
    const int even = even_share(std::max<std::int64_t>(extent, 1), most, unit);
    // Whole lines of 64 columns take fewer steps and strips.
    const int whole =
        powers_of_two ? static_cast<int>(std::bit_ceil(unsigned(even))) : std::min(round_up(even, 64), most);
    for (const int width : {powers_of_two ? whole : even, whole}) {
      if (std::ranges::find(widths, width) == widths.end()) widths.push_back(width);
    }
  }
  return widths;
}

/// Calls `visit` with each choice of everything but what is kept.
void for_each_shape(const ChainProblem& problem, bool ampere, const std::function<void(ChainChoice)>& visit) {
  for (const int chunk : widths_for(problem.second.k, 256 / bits(problem.second.a.type), ampere)) {
    for (const int cols : widths_for(problem.second.n, 16, ampere)) {
      for (const int shared : {0, 1}) {
        if (problem.route == (shared != 0 ? ChainRoute::registers : ChainRoute::shared_memory)) continue;
        ChainChoice choice{.tile_n = cols, .chunk = chunk, .ampere = ampere ? 1 : 0, .shared = shared};
        for (choice.tile_m = 64; choice.tile_m <= 256; choice.tile_m += ampere ? choice.tile_m : 64) {
          if (!ampere) {
            for (choice.cluster = 1; choice.cluster <= 2; ++choice.cluster) visit(choice);
            continue;
          }
          for (const Coordinate warps : {Coordinate{4, 1}, {8, 1}, {2, 2}, {4, 2}, {2, 4}}) {
            choice.warps_m = warps.row;
            choice.warps_n = warps.col;
            for (choice.lead = 1; choice.lead <= 4 && (shared != 0 || warps.col == 1); choice.lead *= 2) visit(choice);
          }
        }
      }
    }
  }
}

}  // namespace

double predict_us(const ChainPlan& plan, const runtime::DeviceInfo& device) {
  const GemmProblem &first = plan.problem.first, &second = plan.problem.second;
  const auto* const hopper = std::get_if<HopperChain>(&plan.kernel);
  const ChainForm& form = hopper != nullptr ? hopper->form : std::get<AmpereChain>(plan.kernel).form;
  const double tile = hopper != nullptr ? tile_time(*hopper, plan.problem)
                                        : tile_time(std::get<AmpereChain>(plan.kernel), plan.problem, device.arch,
                                                    ceil_div(plan.blocks, device.sm_count));
  const double rate = memory_efficiency * device.memory_bytes_per_ns;
  // Nothing hides the first tile's loads.
  const double starting = memory_latency + 1.0 * plan.blocks * form.x_stage_bytes() * std::min(form.steps, 4) / rate;
  const double computing = starting + ceil_div(plan.tiles, plan.blocks) * tile;

  const auto read = static_cast<double>((first.m + first.n) * first.k + second.k * second.n) * bits(first.a.type) / 8;
  const auto written = static_cast<double>(first.m * (second.k * epilogue_bits(first) +
                                                      second.n * (bits(second.output) + epilogue_bits(second)))) /
                       8;
  const double in_flight =
      1.0 * plan.blocks * form.x_stage_bytes() * (hopper != nullptr ? form.x_stages : std::max(form.x_stages - 1, 1));
  double time = launch_time + longest({computing, (read + written) / rate, read / in_flight * memory_latency});
  for (const std::size_t copied : {plan.x.bytes, plan.w0.bytes + plan.w1.bytes}) {
    if (copied > 0) time += repack_time + 2 * static_cast<double>(copied) / rate;
  }
  return time / 1000;
}

ChainPlan plan_two_gemms(const ChainProblem& problem, const runtime::DeviceInfo& device) {
  const GemmProblem& second = problem.second;
  const int bytes_of_one = bits(second.a.type) / 8;
  const std::int64_t row_bytes = aligned_pitch(second.k, bytes_of_one) * bytes_of_one;
  const std::int64_t inner_bytes = problem.first.batch * problem.first.m * row_bytes;
  const TwoGemms both{plan_for_call(problem.first, device), plan_for_call(second, device),
                      round_up(static_cast<std::size_t>(inner_bytes), GemmPlan::workspace_alignment)};
  const std::size_t bytes = both.intermediate_bytes + std::max(both.first.workspace_bytes, both.second.workspace_bytes);
  return {.problem = problem,
          .kernel = both,
          .workspace_bytes = bytes == 0 ? 0 : bytes + GemmPlan::workspace_alignment,
          .predicted_us = both.first.predicted_us + both.second.predicted_us};
}

std::vector<ChainPlan> plan_chain(const ChainProblem& problem, const runtime::DeviceInfo& device, std::size_t most) {
  std::vector<ChainPlan> plans;
  const bool is_empty = problem.first.empty() && problem.second.empty();
  if (problem.route == ChainRoute::automatic || problem.route == ChainRoute::two_gemms || is_empty)
    plans.push_back(plan_two_gemms(problem, device));
  if (problem.route == ChainRoute::two_gemms || is_empty) return plans;

  Refusal last_reason;
  const KernelFamily family = problem.first.family;
  const bool ampere = family == KernelFamily::ampere || (family == KernelFamily::automatic && device.arch != 90);
  ChainPlan plan{problem};
  for_each_shape(problem, ampere, [&](ChainChoice choice) {
    const auto consider = [&](int keep) {
      plan.choice = choice;
      plan.choice.keep = keep;
      if (const Refusal why = complete(plan, device)) {
        last_reason = why;
        return false;
      }
      const bool gains_nothing = choice.cluster > 1 && (keep & both_weights) == both_weights;
      if (!gains_nothing && (plans.size() < most || plan.predicted_us < plans.back().predicted_us)) {
        plans.insert(std::ranges::upper_bound(plans, plan.predicted_us, {}, &ChainPlan::predicted_us), plan);
        if (plans.size() > most) plans.pop_back();
      }
      return true;
    };
    // Weights that fit are kept. If only one fits, its room may be better spent on deeper rings.
    for (int x = choice.chunk < problem.second.k ? ChainChoice::keep_x : 0; x >= 0; x -= ChainChoice::keep_x) {
      if (consider(x + both_weights) || !consider(x)) continue;
      consider(x + ChainChoice::keep_w0);
      consider(x + ChainChoice::keep_w1);
    }
  });
  if (plans.empty()) throw Error(text("chain: the route that was asked for is not possible: ", last_reason));
  return plans;
}

}  // namespace heddle::ops
