// Chooses the kernels for a problem: list the candidates, drop the illegal ones, and rank the rest by a model of their
// time. It is plain host code and needs no GPU.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "heddle/kernel/ampere_gemm_config.hpp"
#include "heddle/kernel/hopper_gemm_config.hpp"
#include "heddle/kernel/repack.hpp"
#include "ops/gemm_problem.hpp"
#include "runtime/device.hpp"

namespace heddle::ops {

/// What a candidate chooses. Whatever is `open` is worked out. docs/gemm.md describes each under its name in a plan's
/// text.
struct GemmChoice {
  static constexpr int open = -1;

  int tile_m = 128;
  int tile_n = 256;
  int ampere = 0;
  int repack = 0;  ///< A bit for A and one for B.
  int slices = 1;
  int splits = 1;
  int stream = 0;
  int stages = open;
  int band = open;
  int blocks = open;

  // The Hopper kernel's.
  int swapped = 0;
  int cluster_m = 1;
  int cluster_n = 1;
  int cluster_k = 1;
  int consumers = open;
  int ping_pong = 0;
  int lag = open;
  int strip = open;
  int deferred = open;
  int strip_spacing = open;
  int prefetch = open;
  int handover = open;
  int im2col = open;
  int combs = 1;

  // The Ampere kernel's.
  int warps_m = open;
  int warps_n = open;
  int step_bytes = open;
  int staged = open;
  int fma = open;

  bool operator==(const GemmChoice&) const = default;
};

/// An operand's way into the workspace.
struct Repacking {
  Repack config;
  std::int64_t pitch = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;  ///< 0 if the operand is read where it lies.
};

/// Plans the copy of an operand of `rows` x K, all but its offset, and gives the form that the product then sees.
Refusal plan_repacking(Repacking& copy, OperandForm& operand, std::int64_t rows, const GemmProblem& problem);

struct GemmPlan {
  /// Parts of the workspace start on multiples of this, wherever it starts itself.
  static constexpr std::size_t workspace_alignment = 256;

  GemmProblem problem;
  GemmChoice choice;  ///< With nothing left open that the kernel has a use for.
  std::variant<HopperGemm, AmpereGemm> kernel;
  Repacking a;  ///< The caller's A, whether or not the kernel swaps the operands.
  Repacking b;
  Schedule schedule;
  int workers = 0;                    ///< Blocks, or clusters of them.
  int at_once = 0;                    ///< How many of those the device should run together.
  std::size_t partial_sum_bytes = 0;  ///< They come first in the workspace.
  std::size_t workspace_bytes = 0;
  double predicted_us = 0;

  [[nodiscard]] const GemmForm& form() const {
    return std::visit([](const auto& config) -> const GemmForm& { return config.form; }, kernel);
  }
  [[nodiscard]] KernelFamily family() const { return choice.ampere != 0 ? KernelFamily::ampere : KernelFamily::hopper; }
  [[nodiscard]] ShareK share_k() const;
  [[nodiscard]] bool repacks() const { return a.bytes + b.bytes > 0; }
  /// The kernel that follows, if any tile is shared.
  [[nodiscard]] SumOfRuns sum_of_runs() const;
};

/// Fills in a plan whose problem and choice are set, or says why that is illegal.
Refusal complete(GemmPlan& plan, const runtime::DeviceInfo& device);

/// The legal plans, fastest first. Throws if there is none.
std::vector<GemmPlan> plan_gemm(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// The first of them.
GemmPlan best_plan(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The short form, such as "128x256,cluster=2x1,stages=4", which `parse_plan` reads. Only the tile is required.
std::string to_string(const GemmPlan& plan);
GemmPlan parse_plan(std::string_view words, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// A few lines for people.
std::string summary(const GemmPlan& plan);

/// In the order of their launches: the repacking if there is any, the product, and the sum of runs if there are any.
std::vector<runtime::KernelSource> kernel_sources(const GemmPlan& plan);

}  // namespace heddle::ops
