// Runs a chain on a given device. heddle::chain does this on the caller's GPU.
#pragma once

#include "ops/chain_plan.hpp"

namespace heddle::ops {

/// With the best plan, which is remembered.
void chain(runtime::Device& device, const ChainOperands& operands, const ChainOptions& options = {});

/// With a plan that was made for this problem.
void chain(runtime::Device& device, const ChainPlan& plan, const ChainOperands& operands,
           const ChainOptions& options = {});

std::size_t chain_workspace_bytes(runtime::Device& device, const ChainOperands& operands,
                                  const ChainOptions& options = {});

}  // namespace heddle::ops
