// When the planner may use the kernels for Blackwell, which have never run on the GPUs that they are for.
#pragma once

#include "ops/core/selftest_record.hpp"
#include "ops/gemm/problem.hpp"
#include "runtime/compiler.hpp"

namespace heddle::ops {

/// If the call asks for them, or once `heddle selftest` has verified them on this model of GPU. A process may
/// have an older NVRTC than the self-test had, as under PyTorch for CUDA 12.8, and one before 12.9 cannot compile them.
inline bool may_use_blackwell(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (problem.family != KernelFamily::automatic) return problem.family == KernelFamily::blackwell;
  return (runtime::is_sm100(device.arch) || runtime::is_sm120(device.arch)) &&
         has_passed_selftest(device, "blackwell") && runtime::compiler_version_number() >= 1209;
}

}  // namespace heddle::ops
