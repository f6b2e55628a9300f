// The plans of the backward pass. It finds the gradient of q in the same pass as the others, or in a second.
#include <fmt/format.h>

#include "ops/attention/attention.hpp"
#include "ops/attention/schedule.hpp"
#include "ops/attention/steps.hpp"
#include "ops/core/plan_words.hpp"

namespace heddle::ops {
namespace {

struct BackwardChoice {
  int queries = 80;
  int keys = 128;
  bool two_passes = false;
  int splits = 1;  ///< The jobs among which a group's heads are divided.
  std::optional<int> stages = {};
  std::optional<int> section = {};
  std::optional<int> blocks = {};

  std::string exchange(PlanWords words) {
    words.tile(queries, keys);
    words.marker("two_passes", two_passes);
    words.number("splits", splits, 1);
    words.number("stages", stages);
    words.number("section", section);
    words.number("blocks", blocks);
    return words.finish();
  }
};

/// The offsets of what the kernels of one plan hand to one another.
struct BackwardWorkspace {
  std::int64_t tiles = 0;  ///< Of queries, in each head.
  std::size_t counters = 0;
  std::size_t statistics = 0;
  std::optional<std::size_t> sums = {};

  [[nodiscard]] BackwardRowsArguments arguments(const QueuedAttention& queued) const {
    const auto given = [](const auto& view) { return view ? argument(*view) : MatrixArgument{}; };
    return {argument(queued.tensors[Heads::out]),
            argument(queued.tensors[Heads::of_out]),
            argument(queued.tensors[Heads::of_q]),
            given(queued.call.gradients->of_log_sum_exp),
            given(queued.call.gradients->of_sinks),
            {queued.workspace<float>(statistics)},
            sums ? queued.workspace<float>(*sums) : nullptr,
            queued.workspace<u32>(counters),
            static_cast<int>(tiles)};
  }
};

class BackwardFamily final : public Family {
 public:
  BackwardFamily(AttentionProblem problem, const runtime::DeviceInfo& device)
      : problem_(std::move(problem)), device_(device) {}

  void list(Ranking& ranking) const override {
    const int usual = usual_choice(true).queries;
    for (const bool two_passes : {true, false}) {
      for (int splits = 1; splits <= std::min<std::int64_t>(problem_.group(), 64); ++splits) {
        for (int queries = ranking.exhaustive() ? usual / 32 * 16 + 16 : usual; queries <= usual; queries += 16) {
          BackwardChoice choice{queries, usual_choice(true).keys, two_passes, splits};
          if (!check(choice)) ranking.offer(predict_us(choice), [&] { return choice.exchange({}); });
        }
      }
    }
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    BackwardChoice choice;
    choice.exchange({text, "80x128,two_passes"});
    choice.two_passes |= problem_.queries == 0;  // There are then no sums to add to.
    if (const Refusal why = check(choice)) refuse_plan("attention_backward", why);
    const AttentionBackwardConfig config = config_for(choice);
    choice.stages = config.stages;
    choice.blocks = std::clamp(choice.blocks.value_or(device_.sm_count), 1, 1 << 16);

    AttentionSteps steps(problem_);
    const std::int64_t tiles = tile_numbers(problem_, problem_.queries, config.queries),
                       rows = std::max<std::int64_t>(tiles, 1) * problem_.heads * config.queries;
    if (rows * config.size / 32 > max_extent) refuse_plan("attention_backward", {"q has more than 2^36 elements"});
    BackwardWorkspace workspace{tiles, steps.reserve(8), steps.reserve(8 * rows)};
    if (!choice.two_passes) workspace.sums = steps.reserve(4 * rows * config.size);
    const auto add_for_rows = [&](const char* entry, const char* name, std::int64_t blocks, int threads) {
      PartSource skeleton = part_source(config);
      skeleton.preamble = "#include \"heddle/kernel/attention/backward_rows.cuh\"\n";
      skeleton.name = name;
      steps.add({.entry = entry,
                 .skeleton = skeleton,
                 .values = {{"", "AttentionArguments"}, {"", "BackwardRowsArguments"}},
                 .most_threads = threads},
                blocks, [workspace](const QueuedAttention& queued) { queued.launch(workspace.arguments(queued)); });
    };
    add_for_rows("heddle_attention_begin_backward", "BeginBackward", tiles * problem_.heads, 128);
    add_keys_pass(steps, choice, workspace);
    if (choice.two_passes) {
      add_queries_pass(steps, choice, workspace);
    } else {
      add_for_rows("heddle_attention_round_gradient", "RoundQueryGradient", tiles * problem_.heads, 256);
    }
    add_for_rows("heddle_attention_sink_gradient", "SinkGradient", problem_.wants_sink_gradient ? problem_.heads : 0,
                 1024);
    const std::string summary = fmt::format(
        "backward kernel, with tiles of {} queries and {} keys, in {} stages\n{}", config.queries, config.keys(),
        config.stages,
        choice.two_passes ? "a second pass finds the gradient of q" : "the gradient of q is added up atomically");
    return std::move(steps).finish(choice.exchange({}), predict_us(choice), summary);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    const BackwardFamily any_size(without_sizes(problem_), device_);
    for (const bool two_passes : {true, false}) {
      BackwardChoice choice = usual_choice(two_passes);
      if (problem_.sum_order != SumOrder::batch_invariant) choice.splits = static_cast<int>(problem_.group());
      if (!any_size.check(choice)) any_size.complete(choice.exchange({}))->add_kernels_to(sources);
    }
  }

 private:
  [[nodiscard]] int size() const { return problem_.power_of_two_size(); }
  /// The queries that the registers and shared memory have room for, if no logit is changed.
  [[nodiscard]] int most_queries() const { return size() > 128 ? 48 : size() == 128 ? 80 : 128; }

  [[nodiscard]] BackwardChoice usual_choice(bool two_passes) const {
    const int queries = size() > 128 || !problem_.may_change_logits() ? most_queries() : size() == 128 ? 64 : 96;
    return {queries, AttentionBackwardConfig{.size = size()}.keys(), two_passes};
  }

  [[nodiscard]] AttentionBackwardConfig config_for(const BackwardChoice& choice) const {
    AttentionBackwardConfig config{problem_.type, size(), choice.queries, choice.stages.value_or(4)};
    while (!choice.stages && config.stages > 2 &&
           config.shared_bytes(!choice.two_passes) > device_.shared_bytes_per_block)
      --config.stages;
    return config;
  }

  [[nodiscard]] Refusal check(const BackwardChoice& choice) const {
    const AttentionBackwardConfig config = config_for(choice);
    const int most = most_queries();
    if (choice.keys != config.keys() || choice.queries < 16 || choice.queries > most || choice.queries % 16 != 0)
      return {"with heads of this size, a tile has {} keys and a multiple of 16 queries up to {}",
              {config.keys(), most}};
    if (config.stages < 2 || config.stages > 8 ||
        config.shared_bytes(!choice.two_passes) > device_.shared_bytes_per_block)
      return {"it needs 2 to 8 stages that fit in shared memory, and {} do not", {config.stages}};
    if (!choice.two_passes && problem_.sum_order != SumOrder::atomic) return {"only two passes repeat bit for bit"};
    if (choice.splits < 1 || problem_.group() % choice.splits != 0)
      return {"splits must divide the {} heads that share their keys", {problem_.group()}};
    if (choice.splits == 1) return {};
    if (problem_.sum_order == SumOrder::batch_invariant) return {"a batch-invariant pass splits no group of heads"};
    const std::size_t bytes =
        std::max(dense_bytes(problem_.shape_of(Heads::k)), dense_bytes(problem_.shape_of(Heads::v)));
    return bytes * static_cast<std::size_t>(choice.splits) > std::size_t{1} << 34
               ? Refusal{"the shares of a gradient would take over 16 GiB"}
               : Refusal{};
  }

  [[nodiscard]] AttentionJobs jobs_of_keys(const BackwardChoice& choice) const {
    return {true, choice.keys, choice.queries, problem_.kv_heads * choice.splits};
  }
  [[nodiscard]] QueryGradientConfig second_config(const BackwardChoice& choice) const {
    return {problem_.type, size(), choice.queries};
  }
  [[nodiscard]] AttentionJobs jobs_of_queries(const BackwardChoice& choice) const {
    return {false, QueryGradientConfig::queries, second_config(choice).keys(), problem_.heads};
  }

  void add_keys_pass(AttentionSteps& steps, BackwardChoice& choice, const BackwardWorkspace& workspace) const {
    const AttentionBackwardConfig config = config_for(choice);
    const AttentionSchedule schedule = schedule_for(problem_, jobs_of_keys(choice), device_, choice.section);
    PartSource of_queries{"#include \"heddle/kernel/attention/query_gradient_parts.cuh\"\n", "NoQueryGradient"};
    if (workspace.sums) of_queries = {of_queries.preamble, "AddedQueryGradient", part_source(config).arguments};
    for (const Heads which : {Heads::of_k, Heads::of_v}) steps.write_in_shares(which, choice.splits);
    const Divisor job_heads(static_cast<u32>(problem_.group() / choice.splits));
    const std::int64_t tiles = std::max<std::int64_t>(workspace.tiles, 1) * problem_.heads;
    // With no queries, no kernel has cleared the counter.
    const bool counts_jobs = jobs_differ(problem_) && workspace.tiles > 0;
    steps.add({.entry = "heddle_attention_backward",
               .skeleton = part_source(config),
               .values = {{"", "AttentionArguments"}, {"", "AttentionBackwardArguments"}},
               .parts = {scores_source(problem_), of_queries},
               .most_threads = 384,
               .shared_bytes = config.shared_bytes(!choice.two_passes)},
              std::min(schedule.jobs, *choice.blocks), [=](const QueuedAttention& queued) {
                const auto matrix = [&](std::size_t offset, const TmaBox& box, std::int64_t count) {
                  return queued.queue.encode(tensor_map_spec(box, queued.queue.workspace(offset), Type::f32,
                                                             count * box.outer, box.inner, box.inner));
                };
                AttentionBackwardArguments arguments{
                    queued.map(Heads::q, config.queries),
                    queued.map(Heads::k, config.keys()),
                    queued.map(Heads::v, config.keys()),
                    queued.map(Heads::of_out, config.queries),
                    queued.map(Heads::of_k, 64),
                    queued.map(Heads::of_v, 64),
                    matrix(workspace.statistics, {Order::row, config.queries, 2}, tiles),
                    schedule,
                    job_heads};
                if (counts_jobs) arguments.schedule.counter = queued.workspace<u32>(workspace.counters);
                if (!workspace.sums) return queued.launch(arguments, queued.scores, char{});
                queued.launch(arguments, queued.scores,
                              matrix(*workspace.sums, {Order::row, 32, config.part_lines(), 128}, 2 * tiles));
              });
  }

  void add_queries_pass(AttentionSteps& steps, const BackwardChoice& choice, const BackwardWorkspace& workspace) const {
    const QueryGradientConfig config = second_config(choice);
    std::optional<int> section;
    const AttentionSchedule schedule = schedule_for(problem_, jobs_of_queries(choice), device_, section);
    const bool counts_jobs = jobs_differ(problem_);
    steps.add({.entry = "heddle_attention_query_gradient",
               .skeleton = part_source(config),
               .values = {{"", "AttentionArguments"}, {"", "QueryGradientArguments"}},
               .parts = {scores_source(problem_)},
               .most_threads = 384,
               .shared_bytes = config.shared_bytes()},
              std::min(schedule.jobs, *choice.blocks), [=](const QueuedAttention& queued) {
                QueryGradientArguments arguments{queued.map(Heads::q, config.queries),
                                                 queued.map(Heads::k, config.keys()),
                                                 queued.map(Heads::v, config.keys()),
                                                 queued.map(Heads::of_out, config.queries),
                                                 queued.map(Heads::of_q, 64),
                                                 {queued.workspace<float>(workspace.statistics)},
                                                 schedule};
                if (counts_jobs) arguments.schedule.counter = queued.workspace<u32>(workspace.counters) + 1;
                queued.launch(arguments, queued.scores);
              });
  }

  /// The times of a logit in each kernel are an H100's.
  [[nodiscard]] double predict_us(const BackwardChoice& choice) const {
    const double scale = size() == 64 ? 0.6 : size() == 128 ? 1 : 3;
    const auto time_of = [&](const AttentionJobs& jobs, double overhead, double logit_ns) {
      return tiles_of_busiest_block(problem_, jobs, device_, overhead) * jobs.kept_rows * jobs.streamed_rows *
             logit_ns * scale;
    };
    const auto bytes = [&](Heads which) { return static_cast<double>(dense_bytes(problem_.shape_of(which))); };
    const double moved = bytes(Heads::q) * (choice.two_passes ? 2 : 7) +
                         (choice.splits > 1 ? 2 * (choice.splits + 1) * bytes(Heads::k) : 0);
    // Jobs of unequal lengths drift apart, and with several heads each their sums then outgrow L2.
    const double adding = jobs_differ(problem_) && choice.splits < problem_.group() ? 0.26 : 0.23;
    const double products =
        choice.two_passes ? time_of(jobs_of_keys(choice), 1.5, 0.175) + time_of(jobs_of_queries(choice), 0.6, 0.13)
                          : time_of(jobs_of_keys(choice), 1.2, adding);
    return (choice.splits > 1 ? 13 : 9) + (products + moved / (0.9 * device_.memory_bytes_per_ns)) / 1000;
  }

  AttentionProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::unique_ptr<Family> backward_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<BackwardFamily>(problem, device);
}

}  // namespace heddle::ops
