// Chooses how to run a chain: in one kernel, in one of many ways, or as two GEMMs. It needs no GPU.
#pragma once

#include <array>

#include "heddle/kernel/chain_config.hpp"
#include "ops/chain_problem.hpp"
#include "ops/gemm_plan.hpp"

namespace heddle::ops {

/// What a candidate for one kernel chooses. Whatever is `open` is worked out. docs/chain.md describes each under its
/// name in a plan's text.
struct ChainChoice {
  static constexpr int open = -1;
  static constexpr int keep_w0 = 1, keep_w1 = 2, keep_x = 4;

  int tile_m = 128;
  int tile_n = 128;
  int chunk = open;
  int ampere = 0;
  int shared = 0;
  int keep = 0;
  int step_bytes = open;
  int blocks = open;

  // The Hopper kernel's.
  int cluster = 1;
  int interleave = open;
  int deferred = open;
  int x_stages = open;
  int w0_stages = open;
  int w1_stages = open;
  int store_depth = open;

  // The Ampere kernel's.
  int warps_m = open;
  int warps_n = open;
  int lead = open;
};

/// The intermediate comes first in the workspace, and the products take turns with the rest.
struct TwoGemms {
  GemmPlan first;
  GemmPlan second;
  std::size_t intermediate_bytes = 0;
};

struct ChainPlan {
  ChainProblem problem;
  ChainChoice choice = {};
  std::variant<HopperChain, AmpereChain, TwoGemms> kernel = {};
  // The rest, but for the last two, is of one kernel.
  Repacking x = {};
  Repacking w0 = {};
  Repacking w1 = {};
  int tiles = 0;
  int blocks = 0;
  std::size_t workspace_bytes = 0;
  double predicted_us = 0;

  [[nodiscard]] ChainRoute route() const {
    if (std::holds_alternative<TwoGemms>(kernel)) return ChainRoute::two_gemms;
    return choice.shared != 0 ? ChainRoute::shared_memory : ChainRoute::registers;
  }
  /// Of one kernel.
  [[nodiscard]] KernelFamily family() const { return choice.ampere != 0 ? KernelFamily::ampere : KernelFamily::hopper; }
};

/// Fills in a plan for one kernel whose problem and choice are set, or says why that is illegal.
Refusal complete(ChainPlan& plan, const runtime::DeviceInfo& device);
ChainPlan plan_two_gemms(const ChainProblem& problem, const runtime::DeviceInfo& device);

/// The fastest of the legal plans, up to `most` of them, in order. Throws if there is none.
std::vector<ChainPlan> plan_chain(const ChainProblem& problem, const runtime::DeviceInfo& device, std::size_t most = 1);

/// For a plan of one kernel that is complete in all else.
double predict_us(const ChainPlan& plan, const runtime::DeviceInfo& device);

/// The short form, such as "128x64,chunk=128,keep=7" or "gemms", which `parse_plan` reads.
std::string to_string(const ChainPlan& plan);
ChainPlan parse_plan(std::string_view words, const ChainProblem& problem, const runtime::DeviceInfo& device);

/// A few lines for people.
std::string summary(const ChainPlan& plan);

/// In the order of their launches. For one kernel: the repacking of X, that of the weights, and the chain itself.
std::vector<runtime::KernelSource> kernel_sources(const ChainPlan& plan);

}  // namespace heddle::ops
