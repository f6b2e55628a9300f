// The family of GEMM kernels for sm_80 and later: its choices, and the parts that a choice comes to.
#pragma once

#include "ops/core/planner.hpp"
#include "ops/gemm/costs.hpp"
#include "ops/gemm/frame.hpp"

namespace heddle::ops {

struct Sm80Choice : GemmChoice {
  std::optional<int> warps_m = {};
  std::optional<int> warps_n = {};
  std::optional<int> k_tile_bytes = {};
  std::optional<bool> staged = {};
  std::optional<bool> fma = {};
};

/// A choice, fitted within an SM.
struct Sm80Kernel {
  Sm80Choice choice;  ///< Nothing is left open that the kernel has a use for.
  GemmFrame frame = {};
  Sm80GemmConfig skeleton = {};
  std::variant<CpAsyncLoaderConfig, BlockGatherLoaderConfig, GatherColumnsLoaderConfig> load_a = {};
  std::variant<CpAsyncLoaderConfig, PackedCpAsyncLoaderConfig> load_b = {};
  std::optional<BlockScalesLoaderConfig> a_scales = {};
  std::optional<BlockScalesLoaderConfig> b_scales = {};
  MmaSyncMainloopConfig warps = {};  ///< How the warps divide the tile, which every mainloop here has.
  std::variant<MmaSyncMainloopConfig, PackedMmaSyncMainloopConfig, BlockScaledMmaSyncMainloopConfig> mainloop = {};
  int blocks_per_sm = 1;   ///< What the compiler must leave registers for.
  bool may_spill = false;  ///< Such a plan is legal, but the planner never offers it.

  /// The shared memory and registers that all the parts need together.
  [[nodiscard]] Needs needs() const {
    const auto of_scales = [](const auto& scales) { return scales ? scales->needs() : Needs{}; };
    return needs_of(load_a) + needs_of(load_b) + of_scales(a_scales) + of_scales(b_scales) + needs_of(mainloop) +
           frame.stores.needs();
  }
};

/// Fills in a kernel whose choice is set, or says why that is illegal.
Refusal configure(Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);

std::string to_text(Sm80Choice choice);
Sm80Choice read_sm80_choice(std::string_view text);

double predict_us(const Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
                  const GemmCosts& costs = {});

/// Whether this family competes for the problem. It also serves where the Hopper family finds nothing.
bool sm80_competes(const GemmProblem& problem, const runtime::DeviceInfo& device);
void list_sm80(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The stand-in for every kernel that splits K as this choice does. It depends only on how K is split and on `fma`.
/// Stream-K is the exception, because its order of summation depends on its whole schedule.
std::optional<Sm80Kernel> sm80_stand_in(const Sm80Choice& choice, const GemmProblem& problem,
                                        const runtime::DeviceInfo& device);
/// The one tile, for all sizes, with which a call does stream-K.
std::optional<Sm80Choice> sm80_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device);

ProductKernel product_kernel(const Sm80Kernel& kernel, const GemmProblem& problem);
Plan plan_of(const Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated = {});

std::unique_ptr<Family> sm80_family(const GemmProblem& problem, const runtime::DeviceInfo& device);

}  // namespace heddle::ops
