// Differentiates an expression. The result is more text in the same language, so it can be any product's epilogue.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace heddle::expression {

/// Names that have a value for each half: one, or two for what is as wide as a gated product. An empty one is zero.
using Halves = std::vector<std::string>;

/// Steps that work out an expression's values again, and its gradients. None is gated, and none has a name of the
/// caller's. They read these, where a name that has two halves ends in `_gate` or `_up`:
///
///   pre   the pre-activation      x0, x1, ...   the inputs
///   g     the result's gradient   g0, g1, ...   the further outputs' gradients, or for a reduction its argument's
struct Derivative {
  std::map<std::string, std::string> steps;  ///< Each name's expression. The caller picks the steps that it needs.
  std::string value;                         ///< The result.
  Halves of_acc;
  std::vector<Halves> of_inputs;

  struct Output {
    std::size_t halves = 0;  ///< It is 0 if the expression does not assign this name.
    Halves maximum_of = {};  ///< The argument of a maximum, whose gradient the caller must work out from this.
  };
  std::vector<Output> outputs;
};

struct DifferentiatedInput {
  std::string name;
  bool is_full_width = false;  ///< Whether it has all the product's columns.
};

/// Rounding passes the gradient straight through, and where a function has a corner, its slope is PyTorch's. `outputs`
/// are the further outputs that have a gradient. Throws an Error if it does not parse, or reads an input not listed.
Derivative differentiate(std::string_view expression, const std::vector<DifferentiatedInput>& inputs,
                         const std::vector<std::string>& outputs);

}  // namespace heddle::expression
