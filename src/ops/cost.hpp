// What the models of a product's time and of a chain's have in common.
#pragma once

#include <cmath>
#include <initializer_list>

#include "ops/gemm_problem.hpp"

namespace heddle::ops {

/// A smooth maximum, so that the lesser bounds still break ties.
inline double longest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time * time * time;
  return std::cbrt(std::sqrt(sum));
}

/// Multiply-adds of 16-bit numbers by mma.sync, in one cycle of one SM.
inline double mma_rate(int arch) { return arch == 80 ? 1024 : arch == 90 ? 1300 : 512; }

/// The bits of other matrices that an epilogue moves for each element of the result.
inline int epilogue_bits(const GemmProblem& product) {
  return product.formula != nullptr ? product.formula->matrix_bits : 0;
}

}  // namespace heddle::ops
