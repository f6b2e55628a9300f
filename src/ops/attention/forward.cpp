// The plans of the forward kernel.
#include <fmt/format.h>

#include "ops/attention/attention.hpp"
#include "ops/attention/schedule.hpp"
#include "ops/attention/steps.hpp"
#include "ops/core/plan_words.hpp"

namespace heddle::ops {
namespace {

struct ForwardChoice {
  int queries = 128;
  int keys = 128;
  std::optional<int> stages = {};
  std::optional<int> section = {};
  std::optional<int> blocks = {};

  std::string exchange(PlanWords words) {
    words.tile(queries, keys);
    words.number("stages", stages);
    words.number("section", section);
    words.number("blocks", blocks);
    return words.finish();
  }
};

class ForwardFamily final : public Family {
 public:
  ForwardFamily(AttentionProblem problem, const runtime::DeviceInfo& device)
      : problem_(std::move(problem)), device_(device) {}

  void list(Ranking& ranking) const override {
    for (ForwardChoice choice : usual_choices()) ranking.offer(predict_us(choice), [&] { return choice.exchange({}); });
    for (const int queries : {128, 192}) {
      for (int keys = 64; ranking.exhaustive() && keys <= 192; keys += 16) {
        ForwardChoice choice{queries, keys};
        if (!check(config_for(choice))) ranking.offer(1.05 * predict_us(choice), [&] { return choice.exchange({}); });
      }
    }
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (PlanWords::has_flag(text, "decode")) return std::nullopt;
    ForwardChoice choice;
    choice.exchange({text, "128x128,stages=4"});
    const AttentionForwardConfig config = config_for(choice);
    if (const Refusal why = check(config)) refuse_plan("attention", why);
    const AttentionSchedule schedule = schedule_for(problem_, jobs_of(choice), device_, choice.section);
    choice.stages = config.stages;
    choice.blocks = std::clamp(choice.blocks.value_or(device_.sm_count), 1, std::max(schedule.jobs, 1));

    AttentionSteps steps(problem_);
    const bool counts_jobs = jobs_differ(problem_) && schedule.jobs > *choice.blocks;
    const std::size_t counter = steps.reserve(counts_jobs ? 4 : 0);
    steps.add({.entry = "heddle_attention",
               .skeleton = part_source(config),
               .values = {{"", "AttentionArguments"}, {"", "AttentionForwardArguments"}},
               .parts = {scores_source(problem_)},
               .most_threads = 128 * (config.consumers() + 1),
               .shared_bytes = config.shared_bytes()},
              *choice.blocks, [=](const QueuedAttention& queued) {
                AttentionForwardArguments arguments{
                    queued.map(Heads::q, config.queries), queued.map(Heads::k, config.keys),
                    queued.map(Heads::v, config.keys), queued.map(Heads::out, 64), schedule};
                if (counts_jobs) {
                  queued.queue.clear_workspace(counter, 4);
                  arguments.schedule.counter = queued.workspace<u32>(counter);
                }
                queued.launch(arguments, queued.scores);
              });
    const std::string summary =
        fmt::format("forward kernel, with tiles of {} queries and {} keys, in {} stages\n{} jobs on {} blocks",
                    config.queries, config.keys, config.stages, schedule.jobs, *choice.blocks);
    return std::move(steps).finish(choice.exchange({}), predict_us(choice), summary);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    for (ForwardChoice choice : usual_choices()) complete(choice.exchange({}))->add_kernels_to(sources);
  }

 private:
  [[nodiscard]] int size() const {
    return static_cast<int>(round_up(std::max(problem_.size, problem_.value_size), 64));
  }

  /// The tile decides the order of the sums, so a batch-invariant call has no choice.
  [[nodiscard]] std::vector<ForwardChoice> usual_choices() const {
    // Small heads have more exponentials for each product, and a third consumer helps to hide them. Their sequences
    // are often short, as in a vision transformer, where a second width of tile saves much padding.
    if (size() == 64 && !problem_.may_change_logits() && problem_.sum_order != SumOrder::batch_invariant)
      return {{192, 128}, {128, 128}, {128, 112}};
    return {{128, size() <= 128 ? 128 : size() == 192 ? 96 : 64}};
  }

  [[nodiscard]] AttentionForwardConfig config_for(const ForwardChoice& choice) const {
    AttentionForwardConfig config{problem_.type, size(), choice.queries, choice.keys, choice.stages.value_or(8)};
    while (!choice.stages && config.stages > 3 && config.shared_bytes() > device_.shared_bytes_per_block)
      --config.stages;
    return config;
  }

  [[nodiscard]] Refusal check(const AttentionForwardConfig& config) const {
    if (config.queries != 128 && config.queries != 192)
      return {"a tile has 128 or 192 queries, not {}", {config.queries}};
    if (config.keys < 16 || config.keys > 256 || config.keys % 16 != 0)
      return {"a tile's keys are a multiple of 16 up to 256, not {}", {config.keys}};
    if (config.registers() > config.most_registers() + 4)
      return {"it would take {} registers a thread, and there is room for {}",
              {config.registers(), config.most_registers() + 4}};
    if (config.stages < 3 || config.stages > 16 || config.shared_bytes() > device_.shared_bytes_per_block)
      return {"it needs 3 to 16 stages that fit in shared memory, and {} do not", {config.stages}};
    return {};
  }

  [[nodiscard]] AttentionJobs jobs_of(const ForwardChoice& choice) const {
    return {false, choice.queries, choice.keys, problem_.heads};
  }

  /// The times of a logit are an H100's.
  [[nodiscard]] double predict_us(const ForwardChoice& choice) const {
    const double logit_ns = size() > 64 ? 0.00066 * size() : choice.queries == 192 ? 0.0555 : 0.0635;
    return 4 + tiles_of_busiest_block(problem_, jobs_of(choice), device_, 0.4) * choice.queries * choice.keys *
                   logit_ns / 1000;
  }

  AttentionProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::unique_ptr<Family> forward_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<ForwardFamily>(problem, device);
}

}  // namespace heddle::ops
