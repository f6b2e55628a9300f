#include "ops/gemm/reductions.hpp"

#include <algorithm>
#include <bit>

#include "ops/core/refusals.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::ops {
namespace {

using expression::Kept;

/// How many partial results of a column one block takes. A long column is reduced in chunks, and the chunks' results by
/// one more launch. Those chunks are short, so that even a narrow product has a block for most SMs.
std::int64_t chunk_of(std::int64_t partial_results) { return partial_results <= 2048 ? partial_results : 512; }

}  // namespace

void describe_reductions(GemmProblem& problem, const GemmCall& call) {
  if (problem.formula == nullptr) return;
  for (const expression::Reduction& reduction : problem.formula->reductions) {
    const auto& [name, view] = call.options.epilogue.outputs[reduction.output];
    if (problem.empty() && !is_empty(view))
      refuse("the product is empty, so ", in_quotes(name).c_str(), " has no terms");
    const bool over_rows = view.rows != problem.m, over_cols = reduction.kept == Kept::each_row && problem.n != 1;
    const bool over_batch = view.batch != call.d.batch;
    if (problem.groups.divides_d() && (over_batch || (problem.groups.axis == GroupAxis::m ? over_rows : over_cols)))
      refuse(in_quotes(name).c_str(), " reduces along the axis that the groups divide, but can only reduce across it");
    if (over_rows && reduction.kept == Kept::each_row) problem.reduces_all_rows |= 1U << reduction.output;
    if (over_batch) problem.reduces_batch |= 1U << reduction.output;
  }
}

Reductions::Reductions(const GemmProblem& problem, Coordinate partial, std::size_t offset)
    : offset_(offset), end_(offset) {
  if (problem.formula == nullptr) return;
  real_ = problem.formula->in_double ? Type::f64 : Type::f32;
  const std::int64_t batch = problem.groups.divides_d() && !problem.groups.masked ? 1 : problem.batch;
  for (const expression::Reduction& reduction : problem.formula->reductions) {
    const bool down = reduction.kept == Kept::each_col;
    const std::int64_t cols = reduction.is_halved ? problem.n / 2 : problem.n;
    const std::int64_t length = down ? problem.m : cols, width = down ? cols : problem.m;
    const int combined = down ? partial.row : partial.col;
    Terms terms = allocate(batch, ceil_div(length, combined), width);
    partial_results_.push_back({reduction, terms, length});

    const bool all_rows = (problem.reduces_all_rows >> reduction.output & 1) != 0;
    const bool all_matrices = (problem.reduces_batch >> reduction.output & 1) != 0;
    const int block = (down ? rows_per_partial_result : cols_per_partial_result) / combined;
    std::size_t next_launch = 0;
    terms = add_steps(reduction, terms, block, !all_rows && !all_matrices, next_launch);
    if (all_rows) terms = add_steps(reduction, {terms.offset, batch, terms.cols, 1}, 1, !all_matrices, next_launch);
    if (all_matrices) add_steps(reduction, {terms.offset, 1, batch, terms.cols}, 1, true, next_launch);
  }
}

Reductions::Terms Reductions::allocate(std::int64_t batch, std::int64_t rows, std::int64_t cols) {
  const auto bytes = static_cast<std::size_t>(bytes_of(real_, batch * rows * cols));
  return {std::exchange(end_, end_ + round_up(bytes, workspace_alignment)), batch, rows, cols};
}

Reductions::Terms Reductions::add_steps(const expression::Reduction& reduction, Terms from, int block, bool is_last,
                                        std::size_t& next_launch) {
  const std::int64_t count = ceil_div(from.rows, block), chunks = ceil_div(count, chunk_of(count));
  while (next_launch < launches_.size() && launches_[next_launch].size() == FinishReductionArguments::most_steps)
    ++next_launch;
  if (next_launch == launches_.size()) launches_.emplace_back();
  Step& step = launches_[next_launch++].emplace_back(Step{reduction, from, block});
  if (chunks == 1 && is_last) return {};
  step.to = allocate(from.batch, chunks, from.cols);
  return chunks == 1 ? *step.to : add_steps(reduction, *step.to, 1, is_last, next_launch);
}

MatrixView Reductions::view_of(const Terms& terms, std::byte* workspace) const {
  return matrix_view(workspace + terms.offset, real_, terms.rows, terms.cols)
      .batched(terms.batch, terms.rows * terms.cols);
}

ReductionStep Reductions::arguments_of(const Step& step, std::byte* workspace) const {
  const auto chunk = static_cast<int>(chunk_of(ceil_div(step.from.rows, step.block)));
  // Each warp takes at least one batch of loads.
  const auto ways = static_cast<int>(std::bit_floor(static_cast<unsigned>(chunk / 8)));
  ReductionStep arguments{.terms = argument(view_of(step.from, workspace)),
                          .results = step.to ? argument(view_of(*step.to, workspace)) : MatrixArgument{.rows = 1},
                          .result_type = real_,
                          .block = step.block,
                          .chunk = chunk,
                          .ways = std::clamp(ways, 1, ReductionStep::warps),
                          .is_maximum = step.reduction.is_maximum};
  arguments.blocks = static_cast<u32>(step.from.batch * arguments.results.rows * arguments.blocks_per_chunk());
  return arguments;
}

void Reductions::add_launches(std::vector<Launch>& launches) const {
  constexpr int threads = 32 * ReductionStep::warps;
  for (const std::vector<Step>& steps : launches_) {
    u32 blocks = 0;
    for (const Step& step : steps) blocks = std::max(blocks, arguments_of(step, unallocated_workspace()).blocks);
    const PartSource kernel{"#include \"heddle/kernel/gemm/finish_reduction.cuh\"\n", "FinishReduction",
                            real_ == Type::f64 ? "double" : "float"};
    launches.push_back({kernel_source({.entry = "heddle_finish_reduction",
                                       .skeleton = kernel,
                                       .values = {{"", "FinishReductionArguments"}},
                                       .most_threads = threads}),
                        {blocks, static_cast<u32>(steps.size())},
                        threads});
  }
}

Epilogue Reductions::with_partial_results(Epilogue epilogue, const Queue& queue) const {
  for (const auto& [reduction, terms, length] : partial_results_) {
    MatrixView view = view_of(terms, queue.workspace(0));
    view.rows = length;  // The kernel needs the value's own extent, to leave out what overhangs it.
    epilogue.outputs[reduction.output].view = reduction.kept == Kept::each_col ? view : view.transposed();
  }
  return epilogue;
}

void Reductions::finish(Queue& queue, const Epilogue& epilogue) const {
  for (const std::vector<Step>& steps : launches_) {
    FinishReductionArguments arguments;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      ReductionStep& step = arguments.steps[i] = arguments_of(steps[i], queue.workspace(0));
      if (steps[i].to) continue;
      const MatrixView& output = epilogue.outputs[steps[i].reduction.output].view;
      step.results = argument(steps[i].reduction.kept == Kept::each_col ? output : output.transposed());
      step.result_type = output.type;
    }
    Parameters parameters;
    parameters.add(arguments);
    queue.launch(parameters);
  }
}

}  // namespace heddle::ops
