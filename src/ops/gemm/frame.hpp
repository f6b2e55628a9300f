// What the plans of all families of GEMM kernels have in common: the repacking before the product, its schedule and
// stores, and the reduction after it. A family adds its skeleton, its loaders and its mainloop.
#pragma once

#include "ops/core/repack.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/prepare.hpp"
#include "ops/gemm/reductions.hpp"
#include "ops/gemm/schedule.hpp"
#include "ops/gemm/stores.hpp"

namespace heddle::ops {

struct GemmFrame {
  Repacking repack_a;  ///< This is the caller's A, whether or not the kernel swaps the operands.
  Repacking repack_b;
  Operand a;  ///< This is the kernel's A, after any repacking and swap.
  Operand b;
  OutputTile output;
  TileSchedule schedule;
  Stores stores;
  /// The rows of a column, and the columns of a row, that the kernel combines into a reduction's partial result.
  Coordinate partial = {1, 1};
  /// The workspace has the slots, the repacked operands, what prepare.hpp writes, the groups' table and the reductions'
  /// partial results, in that order.
  std::size_t slot_bytes = 0;
  std::size_t preparation_offset = 0;
  std::size_t table_offset = 0;
  std::size_t reductions_offset = 0;
  std::size_t workspace_bytes = 0;

  [[nodiscard]] bool repacks() const { return repack_a || repack_b; }
};

/// Plans the copy of an operand of `rows` x K, all but its offset, and changes the operand to what the copy is. The
/// copy gets the order `needed`, unless that is `any`.
Refusal plan_repacking(Repacking& copy, Operand& operand, std::int64_t rows, const GemmProblem& problem,
                       Order needed = Order::any);

/// Sets the operands, the output and the kind of schedule, on which a family's parts depend.
Refusal begin_frame(GemmFrame& frame, GemmChoice& choice, const GemmProblem& problem, bool can_persist);
/// Lets the kernel combine the terms of reductions, if its epilogue always gets subtiles of the tensor cores' own
/// accumulator. `width` must divide the width of each.
void reduce_in_accumulator(GemmFrame& frame, int width);
/// Lays out the schedule and the workspace, once the family has set the stores and what `lay_out_schedule` needs.
Refusal finish_frame(GemmFrame& frame, GemmChoice& choice, const GemmProblem& problem);

/// The mainloop for a packed weight, with the template that reads its format.
PartSource with_weights(PartSource mainloop, const PackedFormat& format);

/// The order in which this frame's kernels add up the ranges of K, for a stand-in that has a slot for each range.
SlotGrouping grouping_for_stand_in(const GemmFrame& frame);

/// The product's own kernel, as a family describes it.
struct ProductKernel {
  const char* entry;
  PartSource skeleton;
  PartSource load_a;
  PartSource load_b;
  PartSource mainloop;
  int tile_k = 0;
  int threads = 0;
  int most_threads = 0;
  int blocks_per_sm = 1;
  int shared_bytes = 0;
  bool shares_sm = false;  ///< Whether blocks of the reduction kernel are to fit on the SM beside it.
  int subtile_spacing = 0;
  /// Adds the arguments of both loaders. The operands are the kernel's A and B.
  std::function<void(Parameters&, const Queue&, const GemmCall&, const LoadedOperand& a, const LoadedOperand& b)>
      add_loader_arguments = {};
};

/// Sets a plan's launches, workspace and `queue`. A stand-in gives the grouping that it must imitate.
void assemble(Plan& plan, const GemmFrame& frame, const GemmChoice& choice, const GemmProblem& problem,
              ProductKernel product, std::optional<SlotGrouping> imitated);

/// Lets the plan of a family's kernel make its stand-in, when a call first needs one. `stand_in_for` is the family's
/// function from a choice to the stand-in's kernel, if there is one.
template <class Kernel, class StandInFor>
void set_stand_in(Plan& plan, const Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
                  StandInFor stand_in_for) {
  if (problem.for_stand_in || problem.empty()) return;
  auto as_run = kernel.choice;
  if (!kernel.frame.schedule.streams()) as_run.splits = kernel.frame.schedule.splits;
  plan.stand_in = [=, grouping = grouping_for_stand_in(kernel.frame)]() -> std::optional<Plan> {
    const std::optional<Kernel> stand_in = stand_in_for(as_run, problem, device);
    if (!stand_in) return std::nullopt;
    return plan_of(*stand_in, for_any_size(problem), device, grouping);
  };
}

/// The lines of a plan's summary that say how the work is divided.
std::string describe_frame(const GemmFrame& frame, const GemmChoice& choice);

}  // namespace heddle::ops
