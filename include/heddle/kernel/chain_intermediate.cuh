// From the first product's sums to the second product's operand, in both chain kernels.
#pragma once

#include "heddle/kernel/chain_config.hpp"
#include "heddle/kernel/output.cuh"

namespace heddle::detail {

/// A part of the intermediate, rounded to its type. Past its last column it is zero: the weights there are zeros too,
/// but the epilogue may have made a NaN.
template <ChainForm Form, class Epilogue, class Sum>
HEDDLE_DEVICE auto intermediate(const Epilogue& epilogue, const Sum (&parts)[Form.first.parts()], Place at) {
  auto values = GemmOutputs<Form.first>::finish(epilogue, parts, at);
  if (const int inside = Form.inner - at.col; Form.inner % Form.chunk() != 0 && inside < Sum::cols) {
    using Inner = ElementOf<Form.second.a>;
    values = map_with_coordinates([&](Inner x, int /*row*/, int col) { return col < inside ? x : Inner{}; }, values);
  }
  return values;
}

}  // namespace heddle::detail
