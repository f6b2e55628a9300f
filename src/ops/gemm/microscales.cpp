#include "ops/gemm/microscales.hpp"

#include "ops/core/refusals.hpp"
#include "ops/gemm/blackwell.hpp"

namespace heddle::ops {
namespace {

constexpr int mx_block = 32;
constexpr int nvfp4_block = 16;

/// Two neighbours along K share a byte, so every row must start on a byte and end on one.
void check_e2m1(const char* name, const ConstMatrixView& operand) {
  if (is_empty(operand)) return;
  if (operand.col_stride != 1)
    refuse(name, " is e2m1, so it must be contiguous along K, but its stride there is ", i64{operand.col_stride});
  if (operand.cols % 2 != 0) refuse(name, " is e2m1, so K must be even, but it is ", i64{operand.cols});
  const MatrixArgument strides = argument(operand);
  for (const i64 stride : {strides.row_stride, strides.batch_stride}) {
    if (stride % 2 != 0) refuse(name, " is e2m1, so its strides must be whole bytes, but one is ", stride, " elements");
  }
}

void check_microscales(const GemmProblem& problem, const GemmCall& call, const Microscaling& scaling, bool of_b) {
  const char* const name = of_b ? "b_scale" : "a_scale";
  const ConstMatrixView& given = of_b ? *call.options.b_scale : *call.options.a_scale;
  if (given.type != scaling.type) refuse("microscaled operands need an a_scale and a b_scale of one type");
  const i64 blocks = ceil_div(call.a.cols, scaling.block);
  const i64 rows = of_b ? blocks : problem.m, cols = of_b ? problem.n : blocks;
  if (given.rows != rows || given.cols != cols) {
    refuse(name, " is ", size_of(given), ", but must be ", rows, 'x', cols, ", with an ", scaling.type, " for each ",
           scaling.block, " along K");
  }
  if (given.batch != 1 && given.batch != problem.batch)
    refuse(name, " has a batch of ", i64{given.batch}, " and D of ", i64{problem.batch}, ", but it must be D's or 1");
}

}  // namespace

ConstMatrixView as_stored(const ConstMatrixView& operand) {
  if (operand.type != Type::e2m1) return operand;
  return {operand.data,           Type::u8, operand.rows,  operand.cols / 2,
          operand.row_stride / 2, 1,        operand.batch, operand.batch_stride / 2};
}

bool has_microscales(const GemmCall& call) {
  if (call.a.type == Type::e2m1) return true;
  // With one block, a scale for each block is one for each row, which every family takes.
  const i64 blocks = ceil_div(call.a.cols, mx_block);
  const auto &a = call.options.a_scale, &b = call.options.b_scale;
  return is_fp8(call.a.type) && call.packed == nullptr && blocks > 1 &&
         ((a && a->type == Type::e8m0 && a->cols == blocks) || (b && b->type == Type::e8m0 && b->rows == blocks));
}

void describe_microscales(GemmProblem& problem, const GemmCall& call) {
  const GemmOptions& options = call.options;
  const bool is_e2m1 = call.a.type == Type::e2m1;
  if (!options.a_scale || !options.b_scale)
    refuse(is_e2m1 ? "e2m1" : "microscaled", " operands need both a_scale and b_scale, for each block along K");
  Microscaling scaling{Type::e8m0, mx_block};
  if (is_e2m1) {
    const Type type = options.a_scale->type;
    if (type != Type::e8m0 && type != Type::e4m3)
      refuse("a_scale is ", type, ", but e2m1 operands need scales of e4m3 (NVFP4) or e8m0 (MXFP4)");
    if (type == Type::e4m3) scaling = {type, nvfp4_block};
    check_e2m1(call.names.a, call.a);
    check_e2m1(call.names.b, call.b.transposed());
  }
  for (const bool of_b : {false, true}) check_microscales(problem, call, scaling, of_b);
  if (options.a_rows || !call.joined.empty()) refuse("a microscaled A is not gathered, nor is a microscaled B joined");
  if (call.groups != nullptr && problem.groups.axis != GroupAxis::m)
    refuse("with microscaled operands, the groups must divide M");

  problem.fast_fp8 = false;
  if (problem.k > 0) {
    problem.microscaled = scaling;
  } else if (is_e2m1) {
    problem.a = problem.b = {Type::e4m3};  // Nothing is read of the operands, so any family can do the rest.
  }
}

Refusal check_microscaling(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (!runtime::is_sm100(device.arch) && !runtime::is_sm120(device.arch))
    return {"microscaled operands need a Blackwell GPU, sm_100 or sm_120, not sm_{}", {device.arch}};
  if (!problem.allows(KernelFamily::blackwell)) return {"only the Blackwell kernels take microscaled operands"};
  if (may_use_blackwell(problem, device)) return {};
  return {
      "only the Blackwell kernels take microscaled operands, and they are untried on this GPU; "
      "ask for kernel=blackwell, or run `heddle selftest`"};
}

MicroscalesArguments microscales_argument(const ConstMatrixView& scales, bool gated) {
  const MatrixArgument bytes = argument(scales);
  const auto offsets = reinterpret_cast<std::intptr_t>(bytes.data) | bytes.row_stride | bytes.batch_stride | 16;
  return {bytes, gated ? static_cast<int>(scales.rows / 2) : 0,
          bytes.col_stride == 1 ? static_cast<int>(offsets & -offsets) : 1};
}

}  // namespace heddle::ops
