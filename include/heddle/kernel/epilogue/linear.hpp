// The configuration and arguments of the epilogue alpha * a_scale * b_scale * accumulator + beta * C.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

enum class Scaling { none, uniform, each };

/// Rows and columns are the caller's, even in a kernel that computes the transposed product.
struct LinearEpilogueConfig {
  Type output = Type::bf16;
  bool in_double = false;
  bool reads_c = false;
  Type c = Type::bf16;
  Order c_order = Order::row;
  bool c_is_row = false;  ///< Whether one row of C serves every row of D, as a bias does.
  Scaling a_scale = Scaling::none;
  Scaling b_scale = Scaling::none;
  Type a_scale_type = Type::f32;
  Type b_scale_type = Type::f32;

  constexpr bool operator==(const LinearEpilogueConfig&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool reads_memory() const {
    return reads_c || a_scale != Scaling::none || b_scale != Scaling::none;
  }
  /// What it loads waits in registers, and in f64 takes more of them.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr Needs needs() const {
    const bool scales_both_ways = a_scale == Scaling::each && b_scale == Scaling::each;
    return {.store_registers = !reads_memory() ? 0 : !in_double ? 32 : scales_both_ways ? 56 : 40};
  }
};

/// A number in both precisions, since a kernel would convert it slowly and often.
struct Factor {
  double wide = 1;
  float narrow = 1;
};

struct LinearArguments {
  Factor alpha;
  Factor beta;
  bool alpha_is_one = true;
  MatrixArgument c;
  MatrixArgument a_scale;
  MatrixArgument b_scale;
};

}  // namespace heddle::detail
