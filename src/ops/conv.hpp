// Runs a convolution on a given device. heddle::conv does this on the caller's GPU.
#pragma once

#include "heddle/conv.hpp"
#include "ops/gemm_plan.hpp"

namespace heddle::ops {

/// A convolution is one product, for which `plan_gemm` and `parse_plan` give plans. Where pixels are too narrow or too
/// misaligned to be fetched in vectors, X and W are first copied with zeros added to their channels.
struct ConvProblem {
  GemmProblem product;
  Repacking x = {};
  Repacking w = {};

  [[nodiscard]] bool pads() const { return w.bytes > 0; }
  [[nodiscard]] std::size_t workspace_bytes(const GemmPlan& plan) const {
    return plan.workspace_bytes + (pads() ? x.bytes + w.bytes + GemmPlan::workspace_alignment : 0);
  }
};

/// Throws an Error that names the argument, if one is wrong.
ConvProblem describe_conv(const ConstImageView& x, const ConstImageView& w, const ImageView& y,
                          const ConvOptions& options);

std::vector<runtime::KernelSource> kernel_sources(const ConvProblem& problem, const GemmPlan& plan);

/// Without a plan it takes the best, which is remembered.
void conv(runtime::Device& device, const ConstImageView& x, const ConstImageView& w, const ImageView& y,
          const ConvOptions& options = {}, const GemmPlan* plan = nullptr);

std::size_t conv_workspace_bytes(runtime::Device& device, const ConstImageView& x, const ConstImageView& w,
                                 const ImageView& y, const ConvOptions& options = {});

}  // namespace heddle::ops
