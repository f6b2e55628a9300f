// What each family of kernels contributes to a plan.
#pragma once

#include "ops/gemm_plan.hpp"

namespace heddle::ops {

/// Whether the device and the types allow the Hopper kernel.
Refusal check_hopper(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// Each settles what is open in the choice for a kernel whose form is set, or says why it is illegal.
Refusal configure(HopperGemm& kernel, GemmChoice& choice, const GemmProblem& problem,
                  const runtime::DeviceInfo& device);
Refusal configure(AmpereGemm& kernel, GemmChoice& choice, const GemmProblem& problem,
                  const runtime::DeviceInfo& device);

/// How many clusters, or blocks, should run together.
int running_at_once(const HopperGemm& kernel, const runtime::DeviceInfo& device);
int running_at_once(const AmpereGemm& kernel, const runtime::DeviceInfo& device);

/// Whether a block of the next kernel fits on the SM beside one of this, and so can start early.
inline bool leaves_room(const HopperGemm& kernel, const runtime::DeviceInfo& device) {
  return kernel.consumers == 1 && kernel.sum_registers() <= 64 &&
         kernel.shared_bytes() + 512 <= device.shared_bytes_per_block / 2;
}

/// For a plan that is complete in all else.
double predict_us(const GemmPlan& plan, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
