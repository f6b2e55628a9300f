// A plan in words: for people, and for `parse_plan`.
#include <fmt/format.h>

#include "ops/gemm_plan.hpp"
#include "ops/plan_words.hpp"

namespace heddle::ops {
namespace {

constexpr PlanField<GemmChoice> fields[] = {
    {"ampere", &GemmChoice::ampere},       {"swap", &GemmChoice::swapped},
    {"repack", &GemmChoice::repack},       {"cluster", &GemmChoice::cluster_m, &GemmChoice::cluster_n},
    {"combs", &GemmChoice::combs},         {"pingpong", &GemmChoice::ping_pong},
    {"slices", &GemmChoice::slices},       {"cluster_k", &GemmChoice::cluster_k},
    {"splits", &GemmChoice::splits},       {"stream", &GemmChoice::stream},
    {"consumers", &GemmChoice::consumers}, {"warps", &GemmChoice::warps_m, &GemmChoice::warps_n},
    {"step", &GemmChoice::step_bytes},     {"fma", &GemmChoice::fma},
    {"stages", &GemmChoice::stages},       {"lag", &GemmChoice::lag},
    {"staged", &GemmChoice::staged},       {"band", &GemmChoice::band},
    {"blocks", &GemmChoice::blocks},       {"strip", &GemmChoice::strip},
    {"defer", &GemmChoice::deferred},      {"spacing", &GemmChoice::strip_spacing},
    {"prefetch", &GemmChoice::prefetch},   {"handover", &GemmChoice::handover},
    {"im2col", &GemmChoice::im2col}};

std::string describe(const HopperGemm& kernel) {
  const GemmForm& form = kernel.form;
  const char* const teamwork = kernel.teamwork == Teamwork::tiles ? " in ping-pong" : "";
  return fmt::format(
      "Hopper kernel, tile {}x{}x{}{}, cluster {}x{}\n1 producer and {}{}, {} stages, {} KiB of shared memory{}{}",
      form.tile_m, form.tile_n, kernel.tile_k(), form.swapped ? " of the transposed product" : "", kernel.cluster_m,
      kernel.cluster_n, counted(kernel.consumers, "consumer warpgroup"), teamwork, kernel.stages,
      kernel.shared_bytes() / 1024,
      kernel.loads_a() ? fmt::format("\n{} is transposed on its way into registers", form.swapped ? 'B' : 'A') : "",
      kernel.promotes ? "\neach step's product is added to a full f32 sum" : "");
}

std::string describe(const AmpereGemm& kernel) {
  return fmt::format("Ampere kernel, tile {}x{}x{}, {}\n{}x{} warps, {} stages, {} KiB of shared memory, {} stores",
                     kernel.form.tile_m, kernel.form.tile_n, kernel.tile_k, text(kernel.atom).c_str(), kernel.warps_m,
                     kernel.warps_n, kernel.stages, kernel.shared_bytes() / 1024, kernel.staged ? "staged" : "direct");
}

}  // namespace

std::string to_string(const GemmPlan& plan) { return write_choice(plan.choice, fields); }

GemmPlan parse_plan(std::string_view words, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  GemmPlan plan;
  plan.problem = problem;
  plan.choice = read_choice(words, fields, "128x256,cluster=2x1,stages=4");
  if (const Refusal why = complete(plan, device)) throw Error(text("gemm: the plan is illegal: ", why));
  return plan;
}

std::string summary(const GemmPlan& plan) {
  if (plan.problem.empty()) return "nothing to compute";
  const GemmChoice& choice = plan.choice;
  const Schedule& schedule = plan.schedule;
  const int multicast = choice.cluster_m * choice.cluster_n;
  std::string lines = std::visit([](const auto& kernel) { return describe(kernel); }, plan.kernel);
  lines += fmt::format("\n{} on {}",
                       counted((std::int64_t{schedule.whole_tiles} + schedule.shared_tiles) * multicast, "tile"),
                       counted(std::int64_t{plan.workers} * multicast * choice.cluster_k, "block"));
  if (!plan.form().a_map.plain())
    lines += choice.im2col == 1 ? "\nTMA gathers the rows of A" : "\nthreads gather the rows of A";
  if (plan.repacks()) {
    lines += fmt::format("\n{} repacked first", choice.repack == 3   ? "A and B are"
                                                : choice.repack == 1 ? "A is"
                                                                     : "B is");
  }
  if (choice.combs > 1) lines += fmt::format("\nD's lines are taken as {} combs, each of them aligned", choice.combs);
  if (choice.slices > 1) lines += fmt::format("\nK is sliced {} ways within a block", choice.slices);
  if (choice.cluster_k > 1)
    lines += fmt::format("\nK is split {} ways through a cluster's shared memory", choice.cluster_k);
  if (plan.form().sharing == Sharing::all) {
    lines += fmt::format("\nK is split into {} through the workspace",
                         counted(schedule.span.value / schedule.run.value, "run"));
  } else if (plan.form().sharing == Sharing::some) {
    lines += fmt::format("\nstream-K: the last {} in {}", counted(schedule.shared_tiles, "tile"),
                         counted(schedule.runs(), "run"));
  }
  if (schedule.atomic) lines += ", added atomically";
  if (plan.workspace_bytes > 0) lines += fmt::format("\n{} KiB of workspace", ceil_div(plan.workspace_bytes, 1024));
  return lines;
}

}  // namespace heddle::ops
