// A product's epilogue as a part of its kernel: alpha, the scales, C, the caller's expression, and quantisation.
#pragma once

#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// The scales that multiply a whole sum. Block scales are not among them, and a packed weight's factors are.
struct SumScales {
  std::optional<ConstMatrixView> a;
  std::optional<ConstMatrixView> b;
};
SumScales sum_scales(const GemmProblem& problem, const GemmOptions& options, const PackedWeight* packed);

/// The caller's epilogue with alpha, the scales, beta and C among its inputs, under names that no expression can spell.
ScaledEpilogue scaled_epilogue(const GemmProblem& problem, const ConstMatrixView& d, const GemmOptions& options,
                               const PackedWeight* packed);

/// The epilogue's matrices that suit TMA: the further outputs, and then the inputs.
std::vector<ConstMatrixView> matrices_for_tma(const GemmProblem& problem, const GemmCall& call);

/// The epilogue's type in a kernel, and its bytes for one call. `partial` is as for `Reductions`.
PartSource epilogue_source(const GemmProblem& problem, Coordinate partial = {1, 1});
void add_epilogue_arguments(Parameters& parameters, const GemmProblem& problem, const ConstMatrixView& d,
                            const GemmOptions& options, const PackedWeight* packed = nullptr);

}  // namespace heddle::ops
