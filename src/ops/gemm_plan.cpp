// From a choice to a whole plan: what is repacked, the kernel's configuration, its schedule and the workspace.
#include "ops/gemm_plan.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/gemm_kernels.hpp"

namespace heddle::ops {
namespace {

constexpr int open = GemmChoice::open;
constexpr std::int64_t most_blocks = (std::int64_t{1} << 31) - 1;
constexpr double most_workspace = 0x1p44;

/// Whether the Hopper kernel can read an operand where it lies. Of what wgmma cannot transpose, threads load only A.
bool hopper_reads(const OperandForm& operand, bool as_a) {
  return operand.alignment == 16 && (operand.order == Order::row || bits(operand.type) == 16 || as_a);
}

GemmForm form_of(const GemmProblem& problem, const GemmChoice& choice, OperandForm a, OperandForm b) {
  const bool swapped = choice.swapped != 0;
  if (swapped) std::swap(a, b);
  const Sharing sharing = problem.k == 0      ? Sharing::none
                          : choice.stream > 0 ? Sharing::some
                          : choice.splits > 1 ? Sharing::all
                                              : Sharing::none;
  return {.a = a.type,
          .b = b.type,
          .output = problem.output,
          .a_order = a.order,
          .b_order = b.order,
          .d_order = swapped ? opposite(problem.d_order) : problem.d_order,
          .swapped = swapped,
          .tile_m = choice.tile_m,
          .tile_n = choice.tile_n,
          .sharing = sharing,
          .atomic = sharing != Sharing::none && problem.sum_order == SumOrder::atomic,
          .gated = problem.gated(),
          .a_map = problem.a_map,
          .d_map = problem.d_map};
}

Refusal plan_kernel(GemmPlan& plan, const runtime::DeviceInfo& device) {
  const GemmProblem& problem = plan.problem;
  GemmChoice& choice = plan.choice;
  OperandForm a = problem.a, b = problem.b;
  if (choice.repack > 3) return {"repack is 1 for A, 2 for B or 3 for both, not {}", {choice.repack}};
  if (problem.mapped() && choice.swapped != 0) return {"a product whose rows are gathered or scattered is not swapped"};
  if (!problem.a_map.plain() && (choice.repack & 1) != 0) return {"an A that is gathered is not repacked"};
  if (choice.ampere == 0) {
    if (const Refusal why = check_hopper(problem, device)) return why;
    choice.repack |= (!problem.a_map.plain() || hopper_reads(a, choice.swapped == 0) ? 0 : 1) |
                     (hopper_reads(b, choice.swapped != 0) ? 0 : 2);
  }
  if (problem.k == 0 || problem.empty()) choice.repack = 0;
  if (const Refusal why = (choice.repack & 1) != 0 ? plan_repacking(plan.a, a, problem.m, problem) : Refusal{})
    return why;
  if (const Refusal why = (choice.repack & 2) != 0 ? plan_repacking(plan.b, b, problem.n, problem) : Refusal{})
    return why;

  const auto fit = [&](auto kernel) {
    const Refusal why = configure(kernel, choice, problem, device);
    if (!why) plan.at_once = running_at_once(kernel, device);
    plan.kernel = kernel;
    return why;
  };
  const GemmForm form = form_of(problem, choice, a, b);
  if (choice.ampere == 0) return fit(HopperGemm{.form = form});
  return fit(AmpereGemm{.form = form, .atom = {}, .a_alignment = a.alignment, .b_alignment = b.alignment});
}

/// The tiles of one wave should cover about as many rows as columns. If there is only one wave, neighbouring clusters
/// should share the operand that they do not multicast.
int choose_band(const GemmChoice& choice, std::int64_t rows, std::int64_t tiles, int running) {
  if (tiles <= running && choice.cluster_m > choice.cluster_n) return 1;
  const double square =
      std::sqrt(static_cast<double>(running) * choice.tile_n * choice.cluster_n / (choice.tile_m * choice.cluster_m));
  const std::int64_t bands = std::max<std::int64_t>(std::llround(static_cast<double>(rows) / square), 1);
  return static_cast<int>(std::min<std::int64_t>(ceil_div(rows, bands), 1 << 20));
}

/// A block that starts beside the kernel before it has time to ask L2 for a few steps. In any other, more than one
/// would only delay the real loads.
int choose_prefetch(const HopperGemm& kernel, const GemmChoice& choice) {
  const bool starts_early = choice.handover > 0 || kernel.shares_sm();
  return !starts_early ? 1 : kernel.form.tile_m + kernel.form.tile_n <= 128 ? 4 : 2;
}

Refusal plan_schedule(GemmPlan& plan) {
  const GemmProblem& problem = plan.problem;
  GemmChoice& choice = plan.choice;
  const GemmForm& form = plan.form();
  const HopperGemm* const hopper = std::get_if<HopperGemm>(&plan.kernel);
  const int tile_k = hopper != nullptr ? hopper->tile_k() : std::get<AmpereGemm>(plan.kernel).tile_k;
  const std::int64_t taps = hopper != nullptr && hopper->im2col ? problem.windows.taps : 1;
  const std::int64_t steps = taps * ceil_div(problem.k / taps, tile_k);
  const int lead = hopper != nullptr ? comb_alignment(*hopper, problem) - 1 : 0;
  const std::int64_t rows =
      choice.combs * ceil_div(problem.rows(form.swapped) / choice.combs, form.tile_m * choice.cluster_m);
  const std::int64_t cols = ceil_div(problem.cols(form.swapped) + lead, form.tile_n * choice.cluster_n);
  if (rows * cols > most_blocks / 8 / problem.batch) return {"there would be more than 2^28 tiles"};
  const std::int64_t tiles = rows * cols * problem.batch;

  // Ampere's blocks gain nothing from persisting, and those that gather their sums cannot.
  const bool one_each = form.sharing == Sharing::all || (hopper != nullptr && hopper->gathers());
  const bool persists = !one_each && (hopper != nullptr || form.sharing == Sharing::some);
  if (persists && choice.blocks == open) {
    choice.blocks =
        static_cast<int>(form.sharing == Sharing::some ? plan.at_once : ceil_div(tiles, ceil_div(tiles, plan.at_once)));
  }
  if (persists && choice.blocks < 1) return {"there must be a block"};

  std::int64_t shared = 0, span = 1, run = 1;
  if (form.sharing == Sharing::all) {
    shared = tiles;
    run = ceil_div(steps, choice.splits);
    span = round_up(steps, run);
  } else if (form.sharing == Sharing::some) {
    shared = (tiles - 1) % choice.blocks + 1;
    span = steps;
    run = ceil_div(shared * steps, choice.stream);
  }
  if (shared * span > most_blocks / 8) return {"there would be more than 2^28 shared steps"};
  const std::int64_t runs = ceil_div(shared * span, run);
  const std::int64_t whole = tiles - shared;
  plan.workers = static_cast<int>(std::max(persists ? std::min<std::int64_t>(choice.blocks, whole) : whole, runs));

  if (choice.band == open) choice.band = choose_band(choice, rows, tiles, std::min(plan.workers, plan.at_once));
  if (hopper != nullptr && choice.prefetch == open) choice.prefetch = choose_prefetch(*hopper, choice);
  plan.schedule = {.order = {static_cast<u32>(rows), static_cast<u32>(cols),
                             static_cast<u32>(std::clamp<std::int64_t>(choice.band, 1, rows))},
                   .steps = static_cast<u32>(steps),
                   .whole_tiles = static_cast<u32>(whole),
                   .shared_tiles = static_cast<u32>(shared),
                   .span = Divisor(static_cast<u32>(span)),
                   .run = Divisor(static_cast<u32>(run)),
                   .split_tiles = Divisor(static_cast<u32>(std::max<std::int64_t>(shared, 1))),
                   .atomic = form.atomic};
  if (shared > most_blocks / plan.sum_of_runs().blocks_per_tile()) return {"there would be too many shared tiles"};
  return {};
}

Refusal plan_workspace(GemmPlan& plan) {
  plan.partial_sum_bytes =
      std::size_t{plan.schedule.slots()} * static_cast<std::size_t>(plan.sum_of_runs().form.sum_bytes());
  plan.a.offset = plan.partial_sum_bytes;
  plan.b.offset = plan.a.offset + plan.a.bytes;
  const std::size_t bytes = plan.b.offset + plan.b.bytes;
  if (static_cast<double>(bytes) > most_workspace) return {"the workspace would be over 16 TiB"};
  plan.workspace_bytes = bytes == 0 ? 0 : bytes + GemmPlan::workspace_alignment;
  return {};
}

}  // namespace

Refusal plan_repacking(Repacking& copy, OperandForm& operand, std::int64_t rows, const GemmProblem& problem) {
  const int bytes = bits(operand.type) / 8;
  // Lines along N could not have both halves of a gated B aligned.
  const Order to = operand.order == Order::col && bytes == 2 && !problem.gated() ? Order::col : Order::row;
  const auto [lines, length] = to == Order::row ? std::pair{rows, problem.k} : std::pair{problem.k, rows};
  copy.config = {bytes, operand.order, to, length * bytes <= 16 && operand.order != opposite(to) ? 16 : 256};
  copy.pitch = aligned_pitch(length, bytes);
  const std::int64_t matrices = operand.batched ? problem.batch : 1;
  const Coordinate tile = copy.config.tile();
  const double blocks = static_cast<double>(ceil_div(rows, tile.row) * ceil_div(problem.k, tile.col));
  if (blocks * static_cast<double>(matrices) >= 0x1p30) return {"an operand is too large to repack"};
  copy.bytes = round_up(static_cast<std::size_t>(matrices * lines * copy.pitch * bytes), GemmPlan::workspace_alignment);
  operand.order = to;
  operand.alignment = 16;
  return {};
}

ShareK GemmPlan::share_k() const {
  if (choice.stream > 0) return ShareK::stream;
  if (choice.splits > 1 || choice.cluster_k > 1) return ShareK::split;
  return choice.slices > 1 ? ShareK::sliced : ShareK::none;
}

SumOfRuns GemmPlan::sum_of_runs() const {
  const u32 terms = schedule.atomic ? 1 : ceil_div(schedule.span.value, schedule.run.value);
  const GemmForm& full = form();
  // With few terms, larger pieces keep as many loads in flight, if the epilogue leaves registers for them.
  const bool lean = problem.formula == nullptr && !problem.linear.reads_memory() && !problem.linear.in_double &&
                    full.sum() != Type::f64;
  // Whatever does not matter to it is left out, so that fewer kernels are compiled.
  return {.form = {.a = full.sum(),
                   .output = full.output,
                   .d_order = full.d_order,
                   .swapped = full.swapped,
                   .tile_m = full.tile_m * choice.cluster_m,
                   .tile_n = full.tile_n * choice.cluster_n,
                   .gated = full.gated,
                   .d_map = full.d_map},
          .piece_size = !lean || terms > 5 ? 128
                        : terms > 2        ? 256
                                           : 512,
          .ways = terms <= 8    ? 1
                  : terms <= 16 ? 2
                  : terms <= 32 ? 4
                                : 8};
}

Refusal complete(GemmPlan& plan, const runtime::DeviceInfo& device) {
  if (plan.choice.splits < 1) return {"there must be at least one split"};
  if (plan.choice.splits > 1 && plan.choice.stream > 0) return {"K is either split or streamed, not both"};
  if (const Refusal why = plan_kernel(plan, device)) return why;
  if (plan.problem.empty()) return {};
  if (const Refusal why = plan_schedule(plan)) return why;
  if (const Refusal why = plan_workspace(plan)) return why;
  plan.predicted_us = predict_us(plan, device);
  return {};
}

}  // namespace heddle::ops
