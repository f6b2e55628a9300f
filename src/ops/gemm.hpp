// Runs a product on a given device. heddle::gemm does this on the caller's GPU.
#pragma once

#include "ops/gemm_plan.hpp"

namespace heddle::ops {

/// With the best plan, which is remembered.
void gemm(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
          const GemmOptions& options = {});

/// With a plan that was made for this problem.
void gemm(runtime::Device& device, const GemmPlan& plan, const ConstMatrixView& a, const ConstMatrixView& b,
          const MatrixView& d, const GemmOptions& options = {});

std::size_t gemm_workspace_bytes(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                                 const MatrixView& d, const GemmOptions& options = {});

/// What the above come down to, and other operations too. Without a plan it takes the usual one.
void run(runtime::Device& device, const GemmCall& call, const GemmPlan* plan = nullptr);
/// The reference lasts until this thread's next call of any function here.
const GemmPlan& usual_plan(const runtime::Device& device, const GemmProblem& problem);

}  // namespace heddle::ops
