// The base of every epilogue that is generated from an expression.
#pragma once

#include "heddle/kernel/epilogue/formula.hpp"
#include "heddle/kernel/epilogue/operand.cuh"
#include "heddle/tile/math.cuh"

namespace heddle::detail {

template <class Arithmetic>
struct FormulaEpilogue : FormulaArguments {
  using Real = Arithmetic;
  static constexpr bool keeps_bounds = true;

  HEDDLE_DEVICE Real number(int index) const {
    if constexpr (same<Real, double>) return numbers[index].wide;
    return numbers[index].narrow;
  }

  template <Type Format, Order Along, Extent Spans, int TmaIndex>
  HEDDLE_DEVICE EpilogueOperand<ElementOf<Format>, Spans, Along, TmaIndex> operand(int index) const {
    return {matrices[index]};
  }

  /// A sum that no compiler fuses with a product.
  HEDDLE_DEVICE static float add(float a, float b) { return __fadd_rn(a, b); }
  HEDDLE_DEVICE static double add(double a, double b) { return __dadd_rn(a, b); }
};

}  // namespace heddle::detail
