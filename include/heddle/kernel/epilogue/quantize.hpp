// The configuration and arguments of the epilogue that quantises.
#pragma once

#include "heddle/kernel/epilogue/site.hpp"

namespace heddle::detail {

struct QuantizingEpilogueConfig {
  Type values = Type::e4m3;
  Type scales = Type::f32;

  constexpr bool operator==(const QuantizingEpilogueConfig&) const = default;
};

template <class Inner>
struct QuantizingEpilogueArguments {
  Inner inner;
  MatrixArgument scales;
  int cols = 0;  ///< Those of D. What an epilogue gives past them must not count in the last block's scale.
};

}  // namespace heddle::detail
