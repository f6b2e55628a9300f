// A pass of a convolution as the planner sees it: checked, and without its addresses.
#pragma once

#include "ops/conv/products.hpp"

namespace heddle::ops {

/// Kernels that are no products of the GEMM's families, and serve only some convolutions.
enum class OwnKernel : std::uint8_t { none, depthwise, filter_rows };

/// What a depthwise kernel knows of the images when it is compiled.
struct DepthwisePixels {
  int lane_channels = 1;  ///< How many channels every pixel is aligned to: 1 or 2.
  int x_pitch = 0;
  int y_pitch = 0;

  bool operator==(const DepthwisePixels&) const = default;
};

struct ConvProblem {
  ConvShape shape;
  Type type = Type::bf16;  ///< That of the images that are read.
  Type filter_type = Type::bf16;
  Type result_type = Type::bf16;
  ConvLayout layout = {};
  std::vector<GemmProblem> products = {};  ///< Any convolution can run as these. There are none if it is empty.

  bool can_flip_in_place = false;
  OwnKernel own_kernel = OwnKernel::none;
  DepthwisePixels depthwise = {};
  std::optional<GemmProblem> epilogue = {};  ///< For depthwise kernels, the product that would run it alone.

  bool operator==(const ConvProblem&) const = default;

  [[nodiscard]] bool empty() const { return products.empty(); }
  /// The product with the longest K, whose plan is the one that a plan's text gives.
  [[nodiscard]] const GemmProblem& main_product() const;
};

/// Throws an Error that names the operation and the argument, if one is wrong.
ConvProblem describe(const ConvCall& call);
inline void check_workspace(std::size_t bytes, const ConvCall& call) { call.check_workspace(bytes); }
std::size_t hash_of(const ConvProblem& problem);
ConvProblem without_sizes(const ConvProblem& problem);
std::string tuning_key(const ConvProblem& problem);

}  // namespace heddle::ops
