// The families of kernels for a convolution.
#pragma once

#include "ops/conv/problem.hpp"
#include "ops/core/planner.hpp"

namespace heddle::ops {

/// The products of products.hpp, with the copies before and after them. Its plans' texts are the GEMM's. Where
/// `is_second_choice`, only an exhaustive search lists them.
std::unique_ptr<Family> products_family(const ConvProblem& problem, const runtime::DeviceInfo& device,
                                        bool is_second_choice);

/// Plain FMAs, for one filter to each channel.
bool suits_depthwise(const ConvCall& call);
DepthwisePixels depthwise_pixels(const ConvCall& call);
std::unique_ptr<Family> depthwise_family(const ConvProblem& problem, const runtime::DeviceInfo& device);

/// On Hopper, the gradient of 3 x 3 filters, whose nine taps share each patch of pixels.
bool suits_filter_rows(const ConvCall& call);
bool prefers_filter_rows(const ConvProblem& problem, const runtime::DeviceInfo& device);
std::unique_ptr<Family> filter_rows_family(const ConvProblem& problem, const runtime::DeviceInfo& device);

/// Both of those split a weight gradient's pixels among blocks, each of which leaves its sums in the workspace.
class PartialGradients {
 public:
  /// Whether the call's gradient can be made in this way.
  static bool suit(const ConvCall& call);

  PartialGradients(const ConvProblem& problem, int splits);

  /// The elements from one split's sums to the next's.
  [[nodiscard]] std::int64_t pitch() const { return round_up(elements_, 32); }
  [[nodiscard]] double sum_us() const;
  /// Adds the workspace, and the launch that adds up the splits.
  void add_to(Plan& plan) const;
  void queue_sum(Queue& queue, const ConvCall& call) const;

 private:
  Type result_;
  std::int64_t elements_;
  int splits_;
  int lanes_;
};

inline bool is_plain_float(Type type) { return type == Type::f16 || type == Type::bf16 || type == Type::f32; }

}  // namespace heddle::ops
