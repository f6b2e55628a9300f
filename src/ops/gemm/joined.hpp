// A product whose B is several matrices side by side, such as the weights of q, k and v. It runs only on Hopper.
#pragma once

#include "heddle/kernel/load/joined.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// Each matrix but the first starts on a multiple of so many columns, which the tiles of the stand-ins divide. The two
/// halves of a gated product may have any width.
inline constexpr int joined_alignment = 128;

/// The matrices must outlive the call.
GemmCall joined_call(const ConstMatrixView& a, std::span<const ConstMatrixView> b, const MatrixView& d,
                     const GemmOptions& options);

/// Sets the problem's B. Throws unless the matrices are alike, and TMA can read each where it lies.
void describe_joined(GemmProblem& problem, const GemmCall& call);

detail::JoinedTmaLoaderArguments joined_arguments(const Queue& queue, const TmaBox& box, const GemmCall& call);

}  // namespace heddle::ops
