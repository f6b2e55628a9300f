#include "ops/attention/steps.hpp"

#include <algorithm>
#include <cmath>

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

/// Where a tensor's copy lies in the workspace, if it has one.
struct HeadsCopy {
  std::optional<ConstHeadsView> shape = {};
  std::size_t offset = 0;
};

SequenceAxis axis_of(const AttentionProblem& problem, std::int64_t length, const std::optional<IndexView>& lengths,
                     const std::optional<IndexView>& offsets) {
  const auto given = [](const std::optional<IndexView>& view) { return view ? argument(*view) : IndexArgument{}; };
  return {given(lengths), given(offsets), static_cast<int>(length),
          static_cast<int>(problem.sequences + (problem.packed ? 2 : 0))};
}

AttentionArguments arguments_of(const AttentionProblem& problem, const AttentionCall& call) {
  const AttentionOptions& options = call.options;
  return {axis_of(problem, problem.queries, options.query_lengths, options.query_offsets),
          axis_of(problem, problem.keys, call.cache != nullptr ? call.cache->lengths : options.key_lengths,
                  options.key_offsets),
          Divisor(static_cast<u32>(problem.group())),
          static_cast<int>(problem.heads),
          static_cast<float>(options.scale.value_or(1 / std::sqrt(problem.size))),
          options.sinks ? typed_argument(*options.sinks) : TypedMatrix{},
          options.log_sum_exp ? argument(*options.log_sum_exp) : MatrixArgument{}};
}

}  // namespace

HeadsMap QueuedAttention::map(Heads which, int tile_rows) const {
  if (!is_empty(tensors[which])) return heads_map(queue, tensors[which], tile_rows);
  // No row of an empty tensor is ever reached, but a map must have an address.
  const void* const any = tensors[is_empty(tensors[Heads::q]) ? Heads::k : Heads::q].data;
  return heads_map(queue, heads_view(any, tensors[which].type, 1, 1, 1, 8), tile_rows);
}

std::size_t AttentionSteps::reserve(std::int64_t bytes) {
  return std::exchange(used_bytes_, used_bytes_ + round_up(static_cast<std::size_t>(bytes), workspace_alignment));
}

void AttentionSteps::add(const KernelOfParts& kernel, std::int64_t blocks, Start start) {
  if (blocks > max_extent) refuse(name_of(problem_.pass), ": there would be more than 2^31 blocks");
  if (blocks > 0)
    steps_.emplace_back(Launch{kernel_source(kernel), {static_cast<u32>(blocks)}, kernel.most_threads},
                        std::move(start));
}

void AttentionSteps::add_copy(Heads which) {
  const ConstHeadsView shape = problem_.shape_of(which);
  const std::int64_t across = ceil_div(shape.size, CopyHeadsConfig::cols),
                     down = ceil_div(shape.length, CopyHeadsConfig::rows);
  const bool is_result = is_written(problem_.pass, which);
  const int terms = std::max(shares_[which], 1);
  add({.entry = "heddle_copy_heads",
       .skeleton = part_source(CopyHeadsConfig{problem_.type}),
       .values = {{"", "CopyHeadsArguments"}},
       .most_threads = CopyHeadsConfig::threads},
      across * down * shape.heads * shape.batch, [=](const QueuedAttention& queued) {
        const HeadsArgument callers = argument(queued.call.tensors[which]), copy = argument(queued.tensors[which]);
        Parameters parameters;
        parameters.add(CopyHeadsArguments{is_result ? copy : callers, is_result ? callers : copy,
                                          Divisor(static_cast<u32>(across)), Divisor(static_cast<u32>(down)),
                                          Divisor(static_cast<u32>(shape.heads)), terms});
        queued.queue.launch(parameters);
      });
  if (!is_result) std::ranges::rotate(steps_, steps_.end() - 1);
}

Plan AttentionSteps::finish(std::string text, double predicted_us, std::string summary) && {
  ForEachHeads<HeadsCopy> copies;
  for (const Heads which : all_heads) {
    ConstHeadsView shape = problem_.shape_of(which);
    if ((!problem_.copied[which] && shares_[which] <= 1) || is_empty(shape)) continue;
    shape = heads_view(shape.data, shape.type, shape.batch, shape.heads * std::max(shares_[which], 1), shape.length,
                       shape.size);
    copies[which] = {shape, reserve(static_cast<std::int64_t>(dense_bytes(shape)))};
    add_copy(which);
  }
  Plan plan{.text = std::move(text),
            .predicted_us = predicted_us,
            .family = KernelFamily::hopper,
            .used_bytes = used_bytes_,
            .problem = problem_};
  std::vector<Start> starts;
  for (auto& [launch, start] : steps_) {
    plan.launches.push_back(std::move(launch));
    starts.push_back(std::move(start));
  }
  plan.queue = [problem = problem_, copies, starts = std::move(starts)](Queue& queue, const std::any& any_call) {
    const AttentionCall& call = *std::any_cast<const AttentionCall*>(any_call);
    BandedScores scores = problem.band();
    scores.soft_cap = static_cast<float>(call.options.soft_cap.value_or(0));
    scores.data = call.options.scores.data;
    QueuedAttention queued{queue, call, call.tensors, arguments_of(problem, call), scores};
    for (const Heads which : all_heads) {
      const auto& [shape, offset] = copies[which];
      if (!shape) continue;
      queued.tensors[which] = *shape;
      queued.tensors[which].data = queue.workspace(offset);
    }
    for (const Start& start : starts) start(queued);
  };
  plan.summary = [summary = std::move(summary)] { return summary; };
  return plan;
}

PartSource scores_source(const AttentionProblem& problem) {
  if (problem.functor.empty()) return {"", problem.changes_logits ? "CappedScores" : "BandedScores"};
  return {"using namespace heddle;\n#line 1 \"scores\"\n" + problem.functor +
              "\n#line 1 \"attention\"\nstatic_assert(sizeof(Scores) == sizeof(BandedScores), \"heddle: Scores derives "
              "from BandedScores and adds no data\");\n",
          "Scores"};
}

}  // namespace heddle::ops
