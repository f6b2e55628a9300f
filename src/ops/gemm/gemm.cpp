#include "ops/gemm/gemm.hpp"

#include "ops/gemm/sm100.hpp"
#include "ops/gemm/sm120.hpp"
#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {

Planner planner_for(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Planner planner{"gemm", device, [problem] { return tuning_key(problem); }};
  if (runtime::is_sm100(device.arch)) planner.families.push_back(sm100_family(problem, device));
  planner.families.push_back(sm90_family(problem, device));
  if (!runtime::is_sm100(device.arch)) planner.families.push_back(sm120_family(problem, device));
  planner.families.push_back(sm80_family(problem, device));
  return planner;
}

void gemm(runtime::Device& device, const ConstMatrixView& a, const RightFactor& b, const MatrixView& d,
          const GemmOptions& options) {
  run(device, gemm_call(a, b, d, options));
}

void gemm(runtime::Device& device, const Plan& plan, const ConstMatrixView& a, const RightFactor& b,
          const MatrixView& d, const GemmOptions& options) {
  run(device, gemm_call(a, b, d, options), plan);
}

std::size_t gemm_workspace_bytes(runtime::Device& device, const ConstMatrixView& a, const RightFactor& b,
                                 const MatrixView& d, const GemmOptions& options) {
  return workspace_bytes(device, gemm_call(a, b, d, options));
}

}  // namespace heddle::ops

void heddle::gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options) {
  ops::gemm(runtime::current_gpu(options.stream), a, b, d, options);
}

std::size_t heddle::gemm_workspace_bytes(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                                         const GemmOptions& options) {
  return ops::gemm_workspace_bytes(runtime::current_gpu(options.stream), a, b, d, options);
}

void heddle::gemm(const ConstMatrixView& a, const PackedWeight& weight, const MatrixView& d,
                  const GemmOptions& options) {
  ops::gemm(runtime::current_gpu(options.stream), a, weight, d, options);
}

std::size_t heddle::gemm_workspace_bytes(const ConstMatrixView& a, const PackedWeight& weight, const MatrixView& d,
                                         const GemmOptions& options) {
  return ops::gemm_workspace_bytes(runtime::current_gpu(options.stream), a, weight, d, options);
}
