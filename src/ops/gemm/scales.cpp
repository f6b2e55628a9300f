#include "ops/gemm/scales.hpp"

#include "heddle/kernel/load/block_scales.hpp"
#include "ops/core/refusals.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/microscales.hpp"
#include "ops/gemm/quantize.hpp"

namespace heddle::ops {
namespace {

/// It is empty if the scales do not change along K.
BlockScales block_scales_of(const GemmProblem& problem, const GemmCall& call, bool of_b) {
  const std::optional<ConstMatrixView>& given = of_b ? call.options.b_scale : call.options.a_scale;
  if (!given) return {};
  const char* const name = of_b ? "b_scale" : "a_scale";
  check_scales(name, *given);
  if (given->batch != 1 && given->batch != problem.batch)
    refuse(name, " has a batch of ", i64{given->batch}, " and D of ", i64{problem.batch}, ", but it must be D's or 1");
  const ConstMatrixView scales = of_b ? given->transposed() : *given;
  const i64 rows = of_b ? problem.n : problem.m, k_blocks = ceil_div(call.a.cols, scale_block);
  if (scales.cols == 1 && (scales.rows == 1 || scales.rows == rows)) return {};

  const auto shape = [&](i64 down, i64 along_k) { return of_b ? text(along_k, 'x', down) : text(down, 'x', along_k); };
  const bool takes_blocks = is_fp8(call.a.type) && call.packed == nullptr;
  const bool has_blocks =
      scales.cols == k_blocks && (scales.rows == rows || scales.rows == ceil_div(rows, scale_block));
  if (!takes_blocks) {
    refuse(name, " is ", size_of(*given), ", but must be 1x1 or ", shape(rows, 1),
           has_blocks ? "; only plain fp8 operands have block scales" : "");
  }
  if (!has_blocks) {
    refuse(name, " is ", size_of(*given), ", but must be 1x1 or ", shape(rows, 1), ", or for blocks ",
           shape(rows, k_blocks), " or ", shape(ceil_div(rows, scale_block), k_blocks));
  }
  const int rows_per_scale = scales.rows == rows ? 1 : scale_block;
  if (call.groups != nullptr &&
      (problem.groups.axis != GroupAxis::m || (!of_b && rows_per_scale > 1 && !problem.groups.masked)))
    refuse("with groups, block scales need the groups to divide M, and a_scale to have a row for each of A's");
  if (problem.k == 0) return {};
  return {rows_per_scale, scales.type != Type::f32, scales.batch > 1};
}

void describe_quantizing(GemmProblem& problem, const GemmCall& call) {
  const ConstMatrixView d = call.d, scales = *call.options.d_scale;
  check_quantized(call.names.d, d, "d_scale", scales, 1, quantized_block);
  if (!is_empty(d) && !has_order(d, Order::row)) refuse("a quantised result must be contiguous along its rows");
  if (call.options.d_rows || call.interleaved || (call.groups != nullptr && problem.groups.axis != GroupAxis::m))
    refuse("a quantised result is not scattered or interleaved, and its groups divide M");
  if (call.options.beta != 0 && !call.options.c)
    refuse("with d_scale, beta needs a C, since D's old scales are not read");
  problem.quantized = {d.type, scales.type};
  problem.linear.output = Type::f32;
}

Scaling scaling_of(const std::optional<ConstMatrixView>& scale) {
  return !scale ? Scaling::none : scale->rows * scale->cols == 1 ? Scaling::uniform : Scaling::each;
}

}  // namespace

void describe_scales(GemmProblem& problem, const GemmCall& call) {
  if (has_microscales(call)) {
    describe_microscales(problem, call);
  } else {
    problem.a_scales = block_scales_of(problem, call, false);
    problem.b_scales = block_scales_of(problem, call, true);
  }
  if (problem.block_scaled()) problem.fast_fp8 = false;
  if (call.options.d_scale) describe_quantizing(problem, call);
  const auto [a, b] = sum_scales(problem, call.options, call.packed);
  problem.linear.a_scale = scaling_of(a);
  problem.linear.b_scale = scaling_of(b);
  if (a) problem.linear.a_scale_type = a->type;
  if (b) problem.linear.b_scale_type = b->type;
}

void check_memory_of_d_scale(const GemmCall& call) {
  const ConstMatrixView scales = *call.options.d_scale;
  check_memory("d_scale", scales);
  if (overlaps_itself(scales)) refuse("d_scale's strides make it overlap itself");
  const auto keep_clear = [&](const char* name, const ConstMatrixView& view) {
    if (!is_empty(view) && overlap(scales, view)) refuse("d_scale overlaps ", name);
  };
  keep_clear(call.names.d, call.d);
  for_each_input(call, keep_clear);
  for_each_view(call.options.epilogue, keep_clear);
}

}  // namespace heddle::ops
