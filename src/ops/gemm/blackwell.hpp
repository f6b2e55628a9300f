// When the planner may use the kernels for Blackwell, which have never run on the GPUs that they are for.
#pragma once

#include "ops/gemm/problem.hpp"

namespace heddle::ops {

inline bool may_use_blackwell(const GemmProblem& problem, const runtime::DeviceInfo& /*device*/) {
  return problem.family == KernelFamily::blackwell;
}

}  // namespace heddle::ops
