// The epilogue of BLAS, with scales: alpha * a_scale * b_scale * accumulator + beta * C.
#pragma once

#include "heddle/kernel/epilogue/linear.hpp"
#include "heddle/kernel/epilogue/operand.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

template <LinearEpilogueConfig Config>
struct LinearEpilogue : LinearArguments {
  using Output = ElementOf<Config.output>;
  using Real = ElementOf<Config.in_double ? Type::f64 : Type::f32>;
  static constexpr bool keeps_bounds = true;

  template <class Accumulator>
  HEDDLE_DEVICE auto operator()(const Accumulator& accumulator, BoundedPlace at) const {
    // The usual case costs no arithmetic, and alpha's value still needs no kernel of its own.
    if constexpr (!Config.reads_memory()) {
      if (alpha_is_one) return cast<Output>(accumulator);
    }
    auto result = cast<Real>(accumulator) * real(alpha);
    scale<Config.a_scale, Config.a_scale_type, Accumulator::rows, 1>(result, a_scale, at.moved(0, -at.col), each_row);
    scale<Config.b_scale, Config.b_scale_type, 1, Accumulator::cols>(result, b_scale, at.moved(-at.row, 0), each_col);
    if constexpr (Config.reads_c) {
      const auto part = cast<Real>(read_c(accumulator, at));
      // The FMA is spelled out, so that every kernel rounds alike whatever its compiler would have fused.
      result = map([&](Real x, Real y) { return fma(y, real(beta), x); }, result, part);
    }
    return cast<Output>(result);
  }

  template <int Rows, int Cols, int Threads>
    requires(Config.c_is_row)
  HEDDLE_DEVICE void prefetch(BoundedPlace at) const {
    Bias{c}.template prefetch<Rows, Cols, Threads>(at);
  }

 private:
  using Bias = EpilogueOperand<ElementOf<Config.c>, Extent::row, Config.c_order>;

  template <class Accumulator>
  HEDDLE_DEVICE auto read_c(const Accumulator& accumulator, BoundedPlace at) const {
    if constexpr (Config.c_is_row) {
      return Bias{c}.read(accumulator, at);
    } else {
      const auto old = matrix_of<const ElementOf<Config.c>, Config.c_order>(c, at);
      return load(old.template tile_at<Accumulator::rows, Accumulator::cols>(at.row, at.col), accumulator.owners);
    }
  }

  HEDDLE_DEVICE static Real real(const Factor& factor) {
    if constexpr (Config.in_double) return factor.wide;
    return factor.narrow;
  }

  template <Scaling How, Type Stored, int Rows, int Cols, class Result, class Line>
  HEDDLE_DEVICE static void scale(Result& result, const MatrixArgument& scales, BoundedPlace at, Line each) {
    const auto vector = matrix_of<const ElementOf<Stored>, Order::any>(scales, at);
    if constexpr (How == Scaling::uniform) result *= number_cast<Real>(*vector.data);
    if constexpr (How == Scaling::each) {
      result *= cast<float>(load(vector.template tile_at<Rows, Cols>(at.row, at.col), owners(result.owners, each)));
    }
  }
};

}  // namespace heddle::detail
