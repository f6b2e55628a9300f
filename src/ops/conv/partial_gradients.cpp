#include <algorithm>
#include <bit>

#include "ops/conv/families.hpp"
#include "ops/conv/parts.hpp"

namespace heddle::ops {

bool PartialGradients::suit(const ConvCall& call) {
  const ShareK way = call.options.reduce;
  return is_plain_float(call.w.type) && call.w.even_pitch(true) == call.w.channels && call.shape.weights() < 1 << 30 &&
         (way == ShareK::automatic || way == ShareK::split) && call.options.sum_order != SumOrder::batch_invariant;
}

// So many threads share a vector that each has one batch of loads, as long as a warp still reads whole cache lines.
PartialGradients::PartialGradients(const ConvProblem& problem, int splits)
    : result_(problem.result_type),
      elements_(problem.shape.weights()),
      splits_(splits),
      lanes_(SumOfSplitsConfig::threads /
             std::min(static_cast<int>(std::bit_ceil(static_cast<u32>(ceil_div(splits, 8)))), 32)) {}

double PartialGradients::sum_us() const {
  constexpr double launch_us = 2.5, bytes_per_us = 2.2e6;  // They are written to L2, and then read from it.
  return launch_us + static_cast<double>(pitch()) * splits_ * sizeof(float) / bytes_per_us;
}

void PartialGradients::add_to(Plan& plan) const {
  plan.share_k = ShareK::split;
  plan.used_bytes = static_cast<std::size_t>(pitch()) * splits_ * sizeof(float);
  plan.launches.push_back({kernel_source({.entry = "heddle_sum_of_splits",
                                          .skeleton = part_source(SumOfSplitsConfig{result_}),
                                          .values = {{"", "SumOfSplitsArguments"}},
                                          .most_threads = SumOfSplitsConfig::threads,
                                          .blocks_per_sm = 4}),
                           {static_cast<u32>(ceil_div(elements_, lanes_ * SumOfSplitsConfig::width))},
                           SumOfSplitsConfig::threads});
}

void PartialGradients::queue_sum(Queue& queue, const ConvCall& call) const {
  Parameters parameters;
  parameters.add(SumOfSplitsArguments{reinterpret_cast<const float*>(queue.workspace(0)),
                                      const_cast<void*>(call.w.data), elements_, pitch(), splits_, lanes_});
  queue.launch(parameters);
}

}  // namespace heddle::ops
