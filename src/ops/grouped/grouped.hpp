// A grouped product is a GEMM with groups, so it takes the GEMM's planner, families and tuning.
//
// heddle::grouped_gemm is `run(current_gpu(), grouped_call(a, b, d, groups, options))`.
#pragma once

#include "ops/gemm/gemm.hpp"

namespace heddle::ops {

inline constexpr std::int64_t most_groups = 1 << 20;

/// Checks what is particular to groups. The call refers to `groups` and `options`, which must outlive it.
GemmCall grouped_call(const ConstMatrixView& a, const RightFactor& b, const MatrixView& d, const Groups& groups,
                      const GemmOptions& options, const Names& names = {"grouped_gemm"});

void gemm_list(runtime::Device& device, std::span<const GemmArguments> list);

}  // namespace heddle::ops
