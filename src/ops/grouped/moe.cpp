// Makes a layer's plans from those of its two products: routing comes before them, and the weighted sum after.
#include "ops/grouped/moe.hpp"

#include "ops/core/single_kernel.hpp"

namespace heddle::ops {
namespace {

Launch routing_launch(const char* entry, const char* kernel, int chunks, int threads) {
  return {kernel_source({.entry = entry,
                         .skeleton = {"#include \"heddle/kernel/gemm/moe_routing.cuh\"\n", kernel},
                         .values = {{"", "RoutingArguments"}},
                         .most_threads = threads}),
          {static_cast<u32>(chunks)},
          threads};
}

constexpr int summing_threads = 32 * WeightedSumConfig::warps;

std::int64_t warps_per_token(std::int64_t width) { return ceil_div(width, WeightedSumConfig::cols); }
std::int64_t summing_blocks(std::int64_t tokens, std::int64_t width) {
  return ceil_div(tokens * warps_per_token(width), WeightedSumConfig::warps);
}

runtime::KernelSource sum_kernel(const WeightedSumConfig& config) {
  return kernel_source({.entry = "heddle_moe_sum",
                        .skeleton = part_source(config),
                        .values = {{"", "WeightedSumArguments"}},
                        .most_threads = summing_threads});
}

std::vector<Launch> launches_around(const MoeProblem& problem, const Plan& first, const Plan& second) {
  std::vector<Launch> launches{
      routing_launch("heddle_moe_count", "CountSlotsKernel", problem.chunks, 32),
      routing_launch("heddle_moe_place", "PlaceSlotsKernel", problem.chunks, RoutingArguments::placing_threads)};
  for (const Plan* const product : {&first, &second})
    launches.insert(launches.end(), product->launches.begin(), product->launches.end());
  launches.push_back({sum_kernel({problem.second.output, problem.weights, problem.result}),
                      {static_cast<u32>(summing_blocks(problem.tokens, problem.width))},
                      summing_threads});
  return launches;
}

template <class Arguments>
void launch_with(Queue& queue, const Arguments& arguments) {
  Parameters parameters;
  parameters.add(arguments);
  queue.launch(parameters);
}

Plan layer_of(const MoeProblem& problem, const Plan& first, const Plan& second) {
  const auto both = std::make_shared<const std::pair<Plan, Plan>>(first, second);
  Plan plan{.text = first.text + "/" + second.text,
            .predicted_us = first.predicted_us + second.predicted_us,
            .family = first.family,
            .used_bytes = problem.buffer_bytes + std::max(first.used_bytes, second.used_bytes),
            .launches = launches_around(problem, first, second),
            .problem = problem};
  plan.queue = [both, warps = Divisor(static_cast<u32>(std::max<std::int64_t>(warps_per_token(problem.width), 1)))](
                   Queue& queue, const std::any& any_call) {
    const MoeCall& call = *std::any_cast<const MoeCall*>(any_call);
    const MoeBuffers buffers(call, queue.workspace(0));
    const MoeProducts products(call, buffers);
    launch_with(queue, buffers.routing);  // This one counts the slots, and the next places them.
    launch_with(queue, buffers.routing);
    queue.nested(both->first, buffers.bytes, &products.first);
    queue.nested(both->second, buffers.bytes, &products.second);
    launch_with(queue, WeightedSumArguments{argument(buffers.results), argument(call.weights), argument(call.y),
                                            buffers.routing.row_of_slot, warps});
  };
  plan.summary = [both] {
    return "routing, two grouped products and a weighted sum\nfirst: " + both->first.summary() +
           "\nsecond: " + both->second.summary();
  };
  plan.stand_in = [both, problem]() -> std::optional<Plan> {
    const std::optional<Plan> one = stand_in_for(both->first), other = stand_in_for(both->second);
    if (!one || !other) return std::nullopt;
    return layer_of(problem, *one, *other);
  };
  return plan;
}

class MoeFamily final : public Family {
 public:
  MoeFamily(const MoeProblem& problem, const runtime::DeviceInfo& device)
      : problem_(problem), first_(planner_for(problem.first, device)), second_(planner_for(problem.second, device)) {
    first_.operation = second_.operation = "moe";
  }

  /// The products' times add up, so a search varies one at a time.
  void list(Ranking& ranking) const override {
    const Search search = ranking.exhaustive() ? Search::exhaustive : Search::quick;
    const std::size_t most = ranking.exhaustive() ? 16 : 1;
    const std::vector<Candidate> firsts = first_.rank(search, most), seconds = second_.rank(search, most);
    const auto offer = [&](const Candidate& first, const Candidate& second) {
      ranking.offer(first.predicted_us + second.predicted_us, [&] { return first.text + "/" + second.text; });
    };
    for (const Candidate& first : firsts) offer(first, seconds.front());
    for (const Candidate& second : std::span(seconds).subspan(1)) offer(firsts.front(), second);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    const std::size_t slash = text.find('/');
    if (slash == std::string_view::npos)
      refuse_plan("moe", {"it names each product's plan, as in 128x256/128x192,pingpong"});
    return layer_of(problem_, first_.complete(text.substr(0, slash)), second_.complete(text.substr(slash + 1)));
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    for (const Launch& launch : launches_around(problem_, {}, {})) sources.push_back(launch.source);
    for (const Planner* const planner : {&first_, &second_}) {
      for (const auto& family : planner->families) family->add_stand_ins(sources);
    }
  }

 private:
  MoeProblem problem_;
  Planner first_;
  Planner second_;
};

}  // namespace

Planner planner_for(const MoeProblem& problem, const runtime::DeviceInfo& device) {
  Planner planner{"moe", device, [problem] { return tuning_key(problem); }};
  planner.families.push_back(std::make_unique<MoeFamily>(problem, device));
  return planner;
}

void sum_by_token(runtime::Device& device, const ConstMatrixView& rows, const int* row_of_slot,
                  const ConstMatrixView& weights, const MatrixView& sums, Stream stream) {
  if (is_empty(sums)) return;
  if (!is_empty(rows) && alignment(rows, Order::row) < 16) throw Error("moe: the rows to add up are not aligned");
  Parameters parameters;
  parameters.add(WeightedSumArguments{argument(rows), argument(weights), argument(sums), row_of_slot,
                                      Divisor(static_cast<u32>(warps_per_token(sums.cols)))});
  const KernelKey key{"heddle_moe_sum",
                      {static_cast<int>(rows.type), static_cast<int>(weights.type), static_cast<int>(sums.type)}};
  run_kernel(
      device, key, [&] { return sum_kernel({rows.type, weights.type, sums.type}); },
      summing_blocks(sums.rows, sums.cols), summing_threads, parameters, stream);
}

}  // namespace heddle::ops

void heddle::moe(const ConstMatrixView& x, const ConstMatrixView& gate_up, const ConstMatrixView& down,
                 const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                 const MoeOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ops::MoeCall{x, gate_up, down, experts, weights, y, options});
}

std::size_t heddle::moe_workspace_bytes(const ConstMatrixView& x, const ConstMatrixView& gate_up,
                                        const ConstMatrixView& down, const IndexView& experts,
                                        const ConstMatrixView& weights, const MatrixView& y,
                                        const MoeOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream),
                              ops::MoeCall{x, gate_up, down, experts, weights, y, options});
}

void heddle::moe(const ConstMatrixView& x, const PackedWeight& gate_up, const PackedWeight& down,
                 const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                 const MoeOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ops::moe_call(x, gate_up, down, experts, weights, y, options));
}

std::size_t heddle::moe_workspace_bytes(const ConstMatrixView& x, const PackedWeight& gate_up, const PackedWeight& down,
                                        const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                                        const MoeOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream),
                              ops::moe_call(x, gate_up, down, experts, weights, y, options));
}
