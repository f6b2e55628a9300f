// Chooses a kernel for a problem: list the candidates, drop the illegal ones, and rank the rest by a model of their
// time. It is plain host code and needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "heddle/kernel/hopper_gemm_config.hpp"
#include "ops/gemm_problem.hpp"
#include "runtime/device.hpp"

namespace heddle::ops {

struct GemmPlan {
  GemmProblem problem;
  HopperGemm kernel;
  bool swapped = false;  ///< Whether the kernel computes the transposed product, so that its rows are D's columns.
  TileOrder order;
  int clusters = 0;  ///< How many are launched, if the device runs that many at once.
  int waves = 0;
  int strip_spacing = 0;
  double predicted_us = 0;
};

/// What a candidate chooses. `complete_plan` works out whatever is 0.
struct GemmChoice {
  int tile_m = 128;
  int tile_n = 256;
  int cluster_m = 1;
  int cluster_n = 1;
  int swapped = 0;
  int consumers = 0;
  int stages = 0;
  int band = 0;
  int clusters = 0;
  int deferred = -1;
  int strip_spacing = -1;
};

/// Throws if the choice is illegal.
GemmPlan complete_plan(const GemmChoice& choice, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The legal plans, fastest first. Throws if the device has no kernel.
std::vector<GemmPlan> plan_gemm(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The short form, such as "128x256,cluster=2x1,stages=4", which `parse_plan` reads. Only the tile is required.
std::string to_string(const GemmPlan& plan);
GemmPlan parse_plan(std::string_view words, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// A few lines for people.
std::string summary(const GemmPlan& plan);

runtime::KernelSource kernel_source(const GemmPlan& plan);

}  // namespace heddle::ops
