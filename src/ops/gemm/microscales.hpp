// Microscaled operands: MXFP8, MXFP4 and NVFP4, whose scales the tensor cores of Blackwell apply themselves.
#pragma once

#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// An operand, given as rows by K, as loaders move it. e2m1 becomes bytes, and any other type stays as it is.
ConstMatrixView as_stored(const ConstMatrixView& operand);

/// Whether the call has e2m1 operands, or a scale that is of a microscaled format by its type and its shape.
bool has_microscales(const GemmCall& call);
/// For such a call, with a problem that has its extents and groups. Throws if its operands or scales do not suit.
void describe_microscales(GemmProblem& problem, const GemmCall& call);

/// Why no family may list a plan for this microscaled problem, if the GPU or the caller's options are the reason.
Refusal check_microscaling(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// `scales` has a row for each of the operand's.
MicroscalesArguments microscales_argument(const ConstMatrixView& scales, bool gated);

}  // namespace heddle::ops
