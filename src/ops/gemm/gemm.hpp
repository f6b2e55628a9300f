// The GEMM as an operation. heddle::gemm is `run(current_gpu(), gemm_call(a, b, d, options))`.
#pragma once

#include "ops/core/dispatch.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {

Planner planner_for(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// With the usual plan, which is remembered.
void gemm(runtime::Device& device, const ConstMatrixView& a, const RightFactor& b, const MatrixView& d,
          const GemmOptions& options = {});
/// With a plan that was made for this problem.
void gemm(runtime::Device& device, const Plan& plan, const ConstMatrixView& a, const RightFactor& b,
          const MatrixView& d, const GemmOptions& options = {});

std::size_t gemm_workspace_bytes(runtime::Device& device, const ConstMatrixView& a, const RightFactor& b,
                                 const MatrixView& d, const GemmOptions& options = {});

inline GemmProblem describe_gemm(const ConstMatrixView& a, const RightFactor& b, const MatrixView& d,
                                 const GemmOptions& options) {
  return describe(gemm_call(a, b, d, options));
}

}  // namespace heddle::ops
