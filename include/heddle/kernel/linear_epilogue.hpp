// What the host and the kernels must agree on about alpha * a_scale * b_scale * sum + beta * C.
#pragma once

#include "heddle/kernel/gemm_form.hpp"

namespace heddle::detail {

enum class Scaling { none, uniform, each };

/// Fixed when the kernel is compiled. Rows and columns are the caller's.
struct LinearForm {
  Type output = Type::bf16;
  bool in_double = false;
  bool reads_c = false;
  Type c = Type::bf16;
  Order c_order = Order::row;
  bool c_is_row = false;  ///< All its rows are one, as with a bias.
  Scaling a_scale = Scaling::none;
  Scaling b_scale = Scaling::none;

  constexpr bool operator==(const LinearForm&) const = default;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool reads_memory() const {
    return reads_c || a_scale != Scaling::none || b_scale != Scaling::none;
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
