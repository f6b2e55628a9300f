// Runs the four phases of an input's gradient under a stride of 2 as one launch on Hopper. Apart, each would read dY
// from device memory again.
#pragma once

#include "ops/conv/problem.hpp"

namespace heddle::ops {

bool can_join_phases(const ConvProblem& problem, const runtime::DeviceInfo& device);

/// A product like the phases, with their mean K. What suits it suits the launch that takes them all.
GemmProblem mean_phase(const ConvProblem& problem);

/// `text` is a plan for the mean phase. The plan's call is a `std::vector<GemmCall>` of the phases.
Plan plan_for_all_phases(const ConvProblem& problem, std::string_view text, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
