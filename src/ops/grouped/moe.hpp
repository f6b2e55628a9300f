// The mixture-of-experts layer as an operation. heddle::moe is `run(current_gpu(), MoeCall{...})`.
#pragma once

#include "ops/grouped/moe_problem.hpp"

namespace heddle::ops {

/// The text of a plan is that of each product's, with a slash between them.
Planner planner_for(const MoeProblem& problem, const runtime::DeviceInfo& device);

/// The layer's last step by itself. `row_of_slot` has the row of each of a token's choices in turn, or -1, and the rows
/// must start on multiples of 16 bytes.
void sum_by_token(runtime::Device& device, const ConstMatrixView& rows, const int* row_of_slot,
                  const ConstMatrixView& weights, const MatrixView& sums, Stream stream);

}  // namespace heddle::ops
