// The convolution as an operation. heddle::conv is `run(current_gpu(), ConvCall(x, w, y, options))`.
#pragma once

#include "ops/conv/problem.hpp"
#include "ops/core/dispatch.hpp"

namespace heddle::ops {

Planner planner_for(const ConvProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
