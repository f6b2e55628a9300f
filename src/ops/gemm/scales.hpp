// A product's scales: those of a whole sum, those of blocks along K, and those that quantising its result gives.
#pragma once

#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// Tells the kinds of the call's scales by their shapes, and notes them in a problem that has its extents and groups.
/// Throws if one has no such shape.
void describe_scales(GemmProblem& problem, const GemmCall& call);

void check_memory_of_d_scale(const GemmCall& call);

}  // namespace heddle::ops
