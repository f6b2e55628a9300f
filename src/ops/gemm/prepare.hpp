// The launch that readies a quantised product's operands in the workspace, if they need one. Block scales that are not
// f32 are widened. A weight whose K is permuted gets a copy of A in the same order.
#pragma once

#include "ops/core/parts.hpp"
#include "ops/gemm/microscales.hpp"

namespace heddle::ops {

/// A as M x K or B as N x K, as a loader reads it.
struct LoadedOperand {
  ConstMatrixView values;
  ConstMatrixView block_scales = {};  ///< With a column for each 128 of K. It is empty if there are none.
  int rows_per_scale = 1;
  std::optional<ConstMatrixView> microscales = {};  ///< With these, `values` is `as_stored`.
};

std::size_t preparation_bytes(const GemmProblem& problem);
/// Adds nothing if the problem needs no such launch.
void add_preparation_launch(Plan& plan, const GemmProblem& problem);
/// Queues that launch, which writes from `offset` on in the workspace. Gives A and B as they then are.
std::pair<LoadedOperand, LoadedOperand> queue_preparation(Queue& queue, const GemmProblem& problem, std::size_t offset,
                                                          const GemmCall& call);

/// Adds a loader's arguments, with those of its block scales or microscales if it has any.
template <class Arguments>
void add_with_scales(Parameters& parameters, const Arguments& values, const LoadedOperand& operand, bool gated) {
  if (operand.microscales)
    return parameters.add(
        MicroscalesLoaderArguments<Arguments>{values, microscales_argument(*operand.microscales, gated)});
  if (is_empty(operand.block_scales)) return parameters.add(values);
  parameters.add(BlockScalesLoaderArguments<Arguments>{values, argument(operand.block_scales),
                                                       floor_log2(operand.rows_per_scale),
                                                       gated ? static_cast<int>(operand.values.rows / 2) : 0});
}

/// The loader of one operand's block scales, for a tile whose mainloop scales `product_rows` of them at a time.
std::optional<BlockScalesLoaderConfig> block_scales_loader(const GemmProblem& problem, bool of_b,
                                                           const OperandTile& tile, int product_rows, int threads);

}  // namespace heddle::ops
