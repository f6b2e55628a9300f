// How an epilogue sits in a kernel, which it need not know itself.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

/// The columns of D that share a scale, where the epilogue quantises.
inline constexpr int quantized_block = 128;

struct EpilogueSite {
  Type result = Type::bf16;
  bool swapped = false;  ///< Whether the kernel computes the transpose of the caller's product.
  /// Whether the epilogue pairs the gate and up halves of the caller's columns. A tile then takes half of its columns
  /// from each, and gives half as many columns of D.
  bool gated = false;
  /// Whether the gate is the even columns instead, and the up half the odd ones. Such a product is never swapped.
  bool interleaved = false;
  /// Whether each subtile must be one block of D's columns wide, and have each of its rows within one warp.
  bool whole_blocks = false;

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int halves() const { return gated ? 2 : 1; }
  /// How many halves a tile joins of the kernel's A, and of its B.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int a_halves() const { return swapped ? halves() : 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int b_halves() const { return swapped ? 1 : halves(); }
  /// How many separate runs of B's rows a tile takes.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int b_runs() const { return interleaved ? 1 : b_halves(); }
};

}  // namespace heddle::detail
