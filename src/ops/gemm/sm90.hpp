// The family of GEMM kernels for Hopper: its choices, and the parts that a choice comes to.
#pragma once

#include "ops/core/planner.hpp"
#include "ops/gemm/costs.hpp"
#include "ops/gemm/frame.hpp"

namespace heddle::ops {

struct Sm90Choice : GemmChoice {
  bool ping_pong = false;
  bool tma_epilogue = false;  ///< Whether TMA moves the matrices of the epilogue that suit it.
  std::optional<int> consumers = {};
  std::optional<int> in_flight = {};
  std::optional<int> subtile_cols = {};
  std::optional<int> deferred = {};
  std::optional<int> subtile_spacing = {};
  std::optional<int> prefetch = {};
  std::optional<bool> im2col = {};
  int patch = 0;                   ///< The axes of the filter along which taps share their pixels in shared memory.
  std::optional<int> tile_k = {};  ///< On Hopper, only a packed weight has a choice.
  std::optional<bool> evict_first = {};
};

/// What fills one operand's part of a stage.
struct Sm90Loader {
  std::variant<TmaLoaderConfig, RaggedTmaLoaderConfig, Im2colLoaderConfig, FilterLoaderConfig, GatherLoaderConfig,
               PackedTmaLoaderConfig, JoinedTmaLoaderConfig, PatchLoaderConfig, Im2colColumnsLoaderConfig,
               FlippedFilterLoaderConfig>
      values = {};
  std::optional<BlockScalesLoaderConfig> scales = {};
  std::optional<StagedMicroscalesLoaderConfig> microscales = {};

  template <class Config>
  [[nodiscard]] bool has() const {
    return std::holds_alternative<Config>(values);
  }
  [[nodiscard]] Needs needs() const {
    return needs_of(values) + (scales ? scales->needs() : Needs{}) + (microscales ? microscales->needs() : Needs{});
  }
};

/// A choice, fitted within an SM. The last two mainloops are those of an Sm120Kernel.
struct Sm90Kernel {
  Sm90Choice choice;  ///< Nothing is left open that the kernel has a use for.
  GemmFrame frame = {};
  Sm90GemmConfig skeleton = {};
  WgmmaTile product = {};
  Sm90Loader a = {};
  Sm90Loader b = {};
  std::variant<WgmmaMainloopConfig, PromotedMainloopConfig, BlockScaledWgmmaMainloopConfig, PackedWgmmaMainloopConfig,
               SparseWgmmaMainloopConfig, PromotedSparseMainloopConfig, PatchMainloopConfig,
               ConsumerMmaSyncMainloopConfig, MicroscaledMmaSyncMainloopConfig>
      mainloop = {};
  bool shares_sm = false;  ///< Whether blocks of the reduction kernel fit on the SM beside it.
  bool may_spill = false;  ///< Such a plan is legal, but the planner never offers it.

  [[nodiscard]] int tile_k() const { return choice.tile_k.value_or(product.tile_k()); }
  /// Whether each k-tile's product is added to the accumulator by ordinary arithmetic.
  [[nodiscard]] bool promotes() const {
    return !std::holds_alternative<WgmmaMainloopConfig>(mainloop) &&
           !std::holds_alternative<PatchMainloopConfig>(mainloop) &&
           !std::holds_alternative<PackedWgmmaMainloopConfig>(mainloop) &&
           !std::holds_alternative<SparseWgmmaMainloopConfig>(mainloop);
  }
  [[nodiscard]] bool threads_gather() const { return a.has<GatherLoaderConfig>() || b.has<GatherLoaderConfig>(); }
  [[nodiscard]] int stage_bytes() const { return (a.needs() + b.needs()).stage_bytes; }
  /// The shared memory and registers that all the parts need together.
  [[nodiscard]] Needs needs() const {
    return needs_of(frame.schedule.part) + a.needs() + b.needs() + needs_of(mainloop) + frame.stores.needs();
  }
};

/// Whether the device and the types allow this family at all.
Refusal check_sm90(const GemmProblem& problem, const runtime::DeviceInfo& device);
/// Fills in a kernel whose choice is set, or says why that is illegal.
Refusal configure(Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The steps of `configure` that follow the choice of the mainloop.
Refusal choose_loaders(Sm90Kernel& kernel, const GemmProblem& problem);
Refusal choose_stores(Sm90Kernel& kernel, const GemmProblem& problem);
Refusal fit_shared_memory(Sm90Kernel& kernel, const GemmProblem& problem, int available);
Needs needs_with_epilogue(const Sm90Kernel& kernel, const GemmProblem& problem);

PartSource part_source(const Sm90Loader& loader);
decltype(ProductKernel::add_loader_arguments) loader_arguments(const Sm90Kernel& kernel, const GemmProblem& problem);

std::string to_text(Sm90Choice choice);
Sm90Choice read_sm90_choice(std::string_view text);

double predict_us(const Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
                  const GemmCosts& costs = {});
/// A rough figure for the best that a tile could do, which is cheap enough to compute for every tile. A grouped problem
/// must be given `as_even_batch`.
double estimate_us(const GemmChoice& tile, const GemmProblem& problem, const runtime::DeviceInfo& device);

void list_sm90(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device);

/// The stand-in for every kernel that splits K as this choice does. It depends only on how K is split and on `im2col`.
/// Stream-K is the exception, because its order of summation depends on its whole schedule.
std::optional<Sm90Kernel> sm90_stand_in(const Sm90Choice& choice, const GemmProblem& problem,
                                        const runtime::DeviceInfo& device);
/// The one tile, for all sizes, with which a call does stream-K.
std::optional<Sm90Choice> sm90_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device);

ProductKernel product_kernel(const Sm90Kernel& kernel, const GemmProblem& problem);
Plan plan_of(const Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated = {});

std::unique_ptr<Family> sm90_family(const GemmProblem& problem, const runtime::DeviceInfo& device);

/// Whether the epilogue has a matrix that TMA could move, and D lets it.
inline bool allows_tma_epilogue(const GemmProblem& problem) {
  return problem.formula != nullptr &&
         (!problem.formula->tma_inputs.empty() || !problem.formula->tma_outputs.empty()) && !problem.unaligned_d &&
         !problem.quantized && problem.m <= ragged_lines && (!problem.groups || problem.groups.axis != GroupAxis::n);
}

/// wgmma transposes only 16-bit operands.
inline bool needs_transposing(const Operand& operand) {
  return operand.order == Order::col && bits(operand.type) != 16;
}

/// TMA pads each tap's channels to whole k-tiles, and threads do not, so either may be the faster way to gather.
inline bool im2col_pads_taps(const GemmProblem& problem) {
  return problem.windows.suit_tma && !problem.windows.are_columns() && !problem.windows.flips_filters &&
         bytes_of(problem.a.type, problem.k / problem.windows.taps) % 128 != 0 &&
         problem.sum_order != SumOrder::batch_invariant;
}

}  // namespace heddle::ops
