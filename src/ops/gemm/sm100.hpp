// The family of GEMM kernels for sm_100 and sm_103: its choices, and the parts that a choice comes to.
#pragma once

#include "ops/core/planner.hpp"
#include "ops/gemm/frame.hpp"

namespace heddle::ops {

/// A block's tile has 128 rows. With a `cluster_m` of 2, the two blocks multiply as a pair.
struct Sm100Choice : GemmChoice {};

/// What fills one operand's part of a stage.
struct Sm100Loader {
  TmaLoaderConfig matrix = {};
  bool ragged = false;  ///< Whether groups divide the operand.
  std::optional<HalfOfPairLoaderConfig> half = {};
  std::optional<Tcgen05ScalesLoaderConfig> scales = {};

  [[nodiscard]] Needs needs() const { return matrix.needs() + (scales ? scales->needs() : Needs{}); }
};

/// A choice, fitted within an SM.
struct Sm100Kernel {
  Sm100Choice choice;  ///< Nothing is left open that the kernel has a use for.
  GemmFrame frame = {};
  Sm100GemmConfig skeleton = {};
  Sm100Loader a = {};
  Sm100Loader b = {};
  Tcgen05MainloopConfig product = {};

  [[nodiscard]] Needs needs() const { return a.needs() + b.needs() + frame.stores.needs(); }
  /// What each stage takes of tensor memory.
  [[nodiscard]] int scale_columns() const {
    return a.scales && b.scales ? a.scales->columns() + b.scales->columns() : 0;
  }
};

/// Whether the device and the problem allow this family at all.
Refusal check_sm100(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// Whether the planner gives the problem to this family.
bool sm100_takes(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// Fills in a kernel whose choice is set, or says why that is illegal.
Refusal configure(Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);

std::string to_text(Sm100Choice choice);

double predict_us(const Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);
void list_sm100(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device);

Plan plan_of(const Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated = {});

std::unique_ptr<Family> sm100_family(const GemmProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
