// A product as the planner sees it: checked, and without its addresses.
#pragma once

#include <cstdint>

#include "heddle/gemm.hpp"
#include "heddle/kernel/linear_epilogue.hpp"
#include "ops/epilogue.hpp"

namespace heddle::ops {

/// A as M x K, or B as N x K. So in row order, K is contiguous.
struct OperandForm {
  Type type = Type::bf16;
  Order order = Order::row;
  int alignment = 16;  ///< Of every line, in bytes. It is 16 only where TMA can read the operand.
  bool batched = false;

  bool operator==(const OperandForm&) const = default;
};

struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  OperandForm a = {};
  OperandForm b = {};
  Type output = Type::bf16;
  Order d_order = Order::row;
  bool plain_stores = false;  ///< Whether any of D is beyond TMA's reach.
  LinearForm linear = {};
  const expression::Formula* formula = nullptr;  ///< With an epilogue, this takes the place of `linear`.
  bool fast_fp8 = false;
  ShareK reduce = ShareK::automatic;
  SumOrder order = SumOrder::repeatable;
  KernelFamily family = KernelFamily::automatic;

  bool operator==(const GemmProblem&) const = default;

  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || batch == 0; }
  [[nodiscard]] bool gated() const { return formula != nullptr && formula->gated; }
};

/// Throws an Error that names the argument, if one is wrong.
GemmProblem describe_gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                          const GemmOptions& options);

/// For a problem that has a formula.
FormulaArguments formula_arguments(const GemmProblem& problem, const ConstMatrixView& d, const GemmOptions& options);

/// Throws if the caller's workspace cannot serve a plan that needs this many bytes of it.
void check_workspace(std::size_t bytes, const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                     const GemmOptions& options);

}  // namespace heddle::ops
