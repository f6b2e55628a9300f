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

}  // namespace heddle::ops
