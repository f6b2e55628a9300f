// The epilogue of BLAS, with scales: alpha * a_scale * b_scale * sum + beta * C.
#pragma once

#include "heddle/kernel/epilogue_operand.cuh"
#include "heddle/kernel/linear_epilogue.hpp"
#include "heddle/kernel/output.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

template <LinearForm Form>
struct LinearEpilogue : LinearArguments {
  using Output = ElementOf<Form.output>;
  using Real = ElementOf<Form.in_double ? Type::f64 : Type::f32>;

  template <class Sum>
  HEDDLE_DEVICE auto operator()(const Sum& sum, Place at) const {
    // The usual case costs no arithmetic, and alpha's value still needs no kernel of its own.
    if constexpr (!Form.reads_memory()) {
      if (alpha_is_one) return cast<Output>(sum);
    }
    auto result = cast<Real>(sum) * real(alpha);
    scale<Form.a_scale, Sum::rows, 1>(result, a_scale, {at.row, 0, at.batch}, each_row);
    scale<Form.b_scale, 1, Sum::cols>(result, b_scale, {0, at.col, at.batch}, each_col);
    if constexpr (Form.reads_c) {
      const auto part = cast<Real>(read_c(sum, at));
      // Spelled out, so that every kernel rounds alike whatever its compiler would have fused.
      result = map([&](Real x, Real y) { return fma(y, real(beta), x); }, result, part);
    }
    return cast<Output>(result);
  }

  template <int Rows, int Cols, int Threads>
    requires(Form.c_is_row)
  HEDDLE_DEVICE void prefetch(Place at) const {
    Bias{c}.template prefetch<Rows, Cols, Threads>(at);
  }

 private:
  using Bias = EpilogueOperand<ElementOf<Form.c>, Extent::row, Form.c_order>;

  template <class Sum>
  HEDDLE_DEVICE auto read_c(const Sum& sum, Place at) const {
    if constexpr (Form.c_is_row) {
      return Bias{c}.read(sum, at);
    } else {
      const auto old = matrix_of<const ElementOf<Form.c>, Form.c_order>(c, at.batch);
      return load(old.template tile_at<Sum::rows, Sum::cols>(at.row, at.col), sum.owners);
    }
  }

  HEDDLE_DEVICE static Real real(const Factor& factor) {
    if constexpr (Form.in_double) return factor.wide;
    return factor.narrow;
  }

  template <Scaling How, int Rows, int Cols, class Result, class Line>
  HEDDLE_DEVICE static void scale(Result& result, const MatrixArgument& scales, Place at, Line each) {
    const auto vector = matrix_of<const float, Order::any>(scales, at.batch);
    if constexpr (How == Scaling::uniform) result *= Real{*vector.data};
    if constexpr (How == Scaling::each) {
      result *= load(vector.template tile_at<Rows, Cols>(at.row, at.col), owners(result.owners, each));
    }
  }
};

}  // namespace heddle::detail
