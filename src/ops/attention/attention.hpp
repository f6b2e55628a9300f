// Attention as an operation. heddle::attention is `run(current_gpu(), AttentionCall(...))`, and so are the other
// passes.
#pragma once

#include "ops/attention/problem.hpp"
#include "ops/core/dispatch.hpp"

namespace heddle::ops {

/// Throws if the device is not sm_90.
Planner planner_for(const AttentionProblem& problem, const runtime::DeviceInfo& device);

/// No kernel of these families depends on a length, so their few kernels are all that a layer ever needs, and none has
/// a stand-in.
std::unique_ptr<Family> forward_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device);
std::unique_ptr<Family> decode_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device);
std::unique_ptr<Family> backward_attention_family(const AttentionProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
