// How the block-scaled mainloops of both architectures read a stage, of whose operands either may have no scales.
#pragma once

#include "heddle/tile/broadcast.cuh"
#include "heddle/tile/elementwise.cuh"

namespace heddle::detail {

template <class Stage>
concept HasScales = requires(const Stage& stage) { stage.scales; };

template <class Stage>
HEDDLE_DEVICE const auto& values_of(const Stage& stage) {
  if constexpr (HasScales<Stage>) {
    return stage.values;
  } else {
    return stage;
  }
}

/// The scale of each element of a product, from the `index`th group of so many of an operand's rows.
template <Operand Which, class Product, class Stage>
HEDDLE_DEVICE auto scales_for(const Stage& stage, int index) {
  if constexpr (!HasScales<Stage>) {
    return 1.0F;
  } else if constexpr (Which == Operand::a) {
    return broadcast(stage.scales.template tile<Product::rows / Stage::span, 1>(index, 0), Product::owners);
  } else {
    return broadcast(stage.scales.template tile<Product::cols / Stage::span, 1>(index, 0).transposed(),
                     Product::owners);
  }
}

/// The two scales are multiplied first, so that the bits are the same whichever operand a kernel takes as A.
template <class Product, class ScalesOfA, class ScalesOfB>
HEDDLE_DEVICE Product add_scaled(const Product& sum, const Product& product, const ScalesOfA& of_a,
                                 const ScalesOfB& of_b) {
  const auto add = [](float total, float term, float a, float b) { return fmaf(term, __fmul_rn(a, b), total); };
  return map(add, sum, product, of_a, of_b);
}

}  // namespace heddle::detail
