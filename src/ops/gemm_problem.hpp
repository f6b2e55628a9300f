// A product as the planner sees it: checked, and without its addresses.
#pragma once

#include <cstdint>

#include "heddle/atom/tensor_map.hpp"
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
  int pitch_alignment = 128;  ///< In bytes, up to a cache line. TMA is slower over lines that straddle.

  bool operator==(const OperandForm&) const = default;
};

/// For lines in the workspace. Long ones start on cache lines, and short ones on vectors.
inline std::int64_t aligned_pitch(std::int64_t length, int element_bytes) {
  return round_up(length, (length * element_bytes >= 512 ? 128 : 16) / element_bytes);
}

/// What a planner needs to know of a convolution's windows.
struct WindowsForm {
  std::int64_t taps = 1;
  bool suit_tma = false;
  double overlap = 1;  ///< How many windows an input pixel is in, on average.

  bool operator==(const WindowsForm&) const = default;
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
  /// In bytes, up to a cache line, if D could be taken as combs of aligned lines. Otherwise 0.
  int d_pitch_alignment = 0;
  LinearForm linear = {};
  const expression::Formula* formula = nullptr;  ///< With an epilogue, this takes the place of `linear`.
  bool fast_fp8 = false;
  ShareK reduce = ShareK::automatic;
  SumOrder sum_order = SumOrder::repeatable;
  KernelFamily family = KernelFamily::automatic;
  RowMapForm a_map = {};
  RowMapForm d_map = {};
  WindowsForm windows = {};

  bool operator==(const GemmProblem&) const = default;

  [[nodiscard]] bool empty() const { return m == 0 || n == 0 || batch == 0; }
  /// The product's rows and columns as a kernel sees them.
  [[nodiscard]] std::int64_t rows(bool swapped) const { return swapped ? n : m; }
  [[nodiscard]] std::int64_t cols(bool swapped) const { return swapped ? m : n; }
  [[nodiscard]] bool mapped() const { return !a_map.plain() || !d_map.plain(); }
  [[nodiscard]] bool gated() const { return formula != nullptr && formula->gated; }
};

/// Where the rows of A or D lie.
struct Rows {
  ConstMatrixView storage;  ///< The operand itself, or if it is mapped, a view that covers all that it may reach.
  RowMapForm form = {};
  RowMap map = {};
};

/// What errors call an operation and its operands.
struct Names {
  const char* operation = "gemm";
  const char* a = "A";
  const char* b = "B";
  const char* d = "D";
};

/// A product's arguments. Of a mapped A or D, the view gives the extents, the pointer, and the strides within `Rows`.
struct GemmCall {
  ConstMatrixView a;
  ConstMatrixView b;
  MatrixView d;
  const GemmOptions& options;
  Rows a_rows = {a};
  Rows d_rows = {d};
  WindowsForm windows = {};
  TensorMapSpec im2col = {};  ///< If the windows suit TMA. The box is left to the plan.
  Names names = {};
};

inline bool may_multiply(Type a, Type b) {
  return a != Type::s32 && (a == b || (bits(a) == 8 && bits(b) == 8 && is_integer(a) == is_integer(b)));
}

/// The call that `gemm` makes of its arguments, with any row indices.
GemmCall gemm_call(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options);

/// These throw an Error that names the argument, if one is wrong.
GemmProblem describe(const GemmCall& call);
inline GemmProblem describe_gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                                 const GemmOptions& options) {
  return describe(gemm_call(a, b, d, options));
}

/// For a problem that has a formula.
FormulaArguments formula_arguments(const GemmProblem& problem, const ConstMatrixView& d, const GemmOptions& options);

/// Throws if the caller's workspace cannot serve a plan that needs this many bytes of it.
void check_workspace(std::size_t bytes, const GemmCall& call);

}  // namespace heddle::ops
