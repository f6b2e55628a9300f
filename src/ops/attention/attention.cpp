#include "ops/attention/attention.hpp"

#include "ops/core/refusals.hpp"

namespace heddle::ops {

Planner planner_for(const AttentionProblem& problem, const runtime::DeviceInfo& device) {
  if (device.arch != 90)
    refuse(name_of(problem.pass), ": its kernels need Hopper, sm_90, and this GPU is sm_", device.arch);
  Planner planner{name_of(problem.pass), device, [problem] { return tuning_key(problem); }};
  if (problem.pass == AttentionPass::backward) planner.families.push_back(backward_attention_family(problem, device));
  if (problem.pass == AttentionPass::forward) planner.families.push_back(forward_attention_family(problem, device));
  if (problem.pass != AttentionPass::backward) planner.families.push_back(decode_attention_family(problem, device));
  return planner;
}

namespace {

void run_on_gpu(const AttentionCall& call) { run(runtime::current_gpu(call.options.stream), call); }
std::size_t workspace_on_gpu(const AttentionCall& call) {
  return workspace_bytes(runtime::current_gpu(call.options.stream), call);
}

}  // namespace
}  // namespace heddle::ops

void heddle::attention(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v, const HeadsView& out,
                       const AttentionOptions& options) {
  ops::run_on_gpu({q, k, v, out, options});
}

std::size_t heddle::attention_workspace_bytes(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v,
                                              const HeadsView& out, const AttentionOptions& options) {
  return ops::workspace_on_gpu({q, k, v, out, options});
}

void heddle::attention_backward(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v,
                                const ConstHeadsView& out, const AttentionGradients& gradients,
                                const AttentionOptions& options) {
  ops::run_on_gpu({q, k, v, out, gradients, options});
}

std::size_t heddle::attention_backward_workspace_bytes(const ConstHeadsView& q, const ConstHeadsView& k,
                                                       const ConstHeadsView& v, const ConstHeadsView& out,
                                                       const AttentionGradients& gradients,
                                                       const AttentionOptions& options) {
  return ops::workspace_on_gpu({q, k, v, out, gradients, options});
}

void heddle::paged_attention(const ConstHeadsView& q, const PagedCache& cache, const HeadsView& out,
                             const AttentionOptions& options) {
  ops::run_on_gpu({q, cache, out, options});
}

std::size_t heddle::paged_attention_workspace_bytes(const ConstHeadsView& q, const PagedCache& cache,
                                                    const HeadsView& out, const AttentionOptions& options) {
  return ops::workspace_on_gpu({q, cache, out, options});
}
