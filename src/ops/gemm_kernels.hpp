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

/// Whether threads may have to store whole tiles, and not just the edges of combs.
inline bool realigns(const HopperGemm& kernel) { return kernel.plain_stores && kernel.combs == 1; }

/// The elements on a multiple of which the tiles of a comb start in memory. Without combs it is 1.
int comb_alignment(const HopperGemm& kernel, const GemmProblem& problem);

/// How many clusters, or blocks, should run together.
int running_at_once(const HopperGemm& kernel, const runtime::DeviceInfo& device);
int running_at_once(const AmpereGemm& kernel, const runtime::DeviceInfo& device);

/// For a plan that is complete in all else.
double predict_us(const GemmPlan& plan, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
