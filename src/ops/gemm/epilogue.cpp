#include "ops/gemm/epilogue.hpp"

#include "ops/core/parts.hpp"
#include "ops/gemm/packed.hpp"

namespace heddle::ops {

SumScales sum_scales(const GemmProblem& problem, const GemmOptions& options, const PackedWeight* packed) {
  if (problem.k == 0 || problem.microscaled) return {};
  SumScales scales;
  if (!problem.a_scales) scales.a = options.a_scale;
  if (!problem.b_scales) scales.b = options.b_scale;
  if (packed != nullptr && packed->format.factors) scales.b = parts_of(*packed).factors;
  return scales;
}

ScaledEpilogue scaled_epilogue(const GemmProblem& problem, const ConstMatrixView& d, const GemmOptions& options,
                               const PackedWeight* packed) {
  ScaledEpilogue whole{options.epilogue};
  const auto add = [&](std::vector<std::string>& product, const char* name, const auto& value) {
    product.emplace_back(name);
    whole.epilogue.inputs.emplace_back(name, value);
  };
  const SumScales scales = sum_scales(problem, options, packed);
  // The usual alpha would cost an instruction and a register for each element. An empty sum is 0 whatever alpha is.
  if (options.alpha != 1 && problem.k > 0) add(whole.accumulator.factors, ".alpha", options.alpha);
  if (scales.a) add(whole.accumulator.factors, ".a_scale", *scales.a);
  if (scales.b) add(whole.accumulator.factors, ".b_scale", *scales.b);
  if (options.beta != 0) {
    ConstMatrixView c = options.c.value_or(d);
    if (c.row_stride == 0 && c.rows > 1) c.rows = 1;  // A bias is then read as a vector.
    add(whole.accumulator.addend, ".c", c);
    add(whole.accumulator.addend, ".beta", options.beta);
  }
  return whole;
}

std::vector<ConstMatrixView> matrices_for_tma(const GemmProblem& problem, const GemmCall& call) {
  const Epilogue with_scales = scaled_epilogue(problem, call.d, call.options, call.packed).epilogue;
  std::vector<ConstMatrixView> views;
  for (const auto* const slots : {&problem.formula->tma_outputs, &problem.formula->tma_inputs}) {
    for (const int slot : *slots) views.push_back(view_in(problem.formula->matrices[slot], with_scales));
  }
  return views;
}

PartSource epilogue_source(const GemmProblem& problem, Coordinate partial) {
  PartSource inner =
      problem.formula != nullptr ? problem.formula->source("Formula", partial) : part_source(problem.linear);
  if (!problem.quantized) return inner;
  PartSource outer = part_source(*problem.quantized);
  return outer += inner;
}

void add_epilogue_arguments(Parameters& parameters, const GemmProblem& problem, const ConstMatrixView& d,
                            const GemmOptions& options, const PackedWeight* packed) {
  const auto add = [&]<class Inner>(const Inner& inner) {
    if (!problem.quantized) return parameters.add(inner);
    parameters.add(QuantizingEpilogueArguments<Inner>{inner, argument(*options.d_scale), static_cast<int>(d.cols)});
  };
  if (problem.formula != nullptr) {
    const Epilogue with_scales = scaled_epilogue(problem, d, options, packed).epilogue;
    return add(arguments_for(*problem.formula, with_scales, problem.m, problem.n, problem.interleaved));
  }
  const auto factor = [](double value) { return Factor{value, static_cast<float>(value)}; };
  const double alpha = problem.k > 0 ? options.alpha : 1;  // An empty sum is 0, even if alpha is not finite.
  const SumScales scales = sum_scales(problem, options, packed);
  add(LinearArguments{.alpha = factor(alpha),
                      .beta = factor(options.beta),
                      .alpha_is_one = alpha == 1,
                      .c = argument(options.c.value_or(d)),
                      .a_scale = broadcast_argument(scales.a.value_or(ConstMatrixView{}), problem.m, 1),
                      .b_scale = broadcast_argument(scales.b.value_or(ConstMatrixView{}), 1, problem.n)});
}

}  // namespace heddle::ops
