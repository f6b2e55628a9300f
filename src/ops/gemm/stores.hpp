// The stores of one kernel, put together: as a type in its source, and as its arguments.
#pragma once

#include "ops/core/parts.hpp"
#include "ops/core/queue.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {

using StoreToD = std::variant<TmaStoreConfig, RaggedTmaStoreConfig, Im2colStoreConfig, UnalignedStoreConfig,
                              InterleavedStoreConfig, FusedTmaStoreConfig, DirectStoreConfig, StagedStoreConfig>;

/// Accumulators go through the reduction on chip if there is one, and then to D or to the workspace. A kernel that has
/// both of those chooses for each job.
struct Stores {
  std::optional<OnChipReductionConfig> on_chip = {};
  std::optional<StoreToD> to_d = {};
  std::optional<WorkspaceStoreConfig> to_workspace = {};

  [[nodiscard]] Needs needs() const;
  [[nodiscard]] Refusal check() const;
  /// How the store to D cuts up a tile, if it is one of Hopper's.
  [[nodiscard]] const Subtiles* subtiles() const;
  [[nodiscard]] Subtiles* subtiles() { return const_cast<Subtiles*>(std::as_const(*this).subtiles()); }
  [[nodiscard]] const FusedTmaStoreConfig* fused() const {
    return to_d ? std::get_if<FusedTmaStoreConfig>(&*to_d) : nullptr;
  }
  template <class Config>
  [[nodiscard]] bool has() const {
    return to_d && std::holds_alternative<Config>(*to_d);
  }
};

PartSource part_source(const Stores& stores, Spelling how = Spelling::source);

/// Writes the arguments of a kernel's stores. What does not depend on the call is worked out once, here.
class StoreArguments {
 public:
  /// Deferred subtiles leave `spacing` k-tiles apart. `sets` counts the sets of interleaved rows.
  explicit StoreArguments(const Stores& stores, int spacing = 0, int sets = 1);

  /// `d` is in the kernel's orientation. The slots are at the start of the queue's workspace. `operands` are
  /// the epilogue's matrices, for a store that moves them.
  void add(Parameters& parameters, const Queue& queue, const ConstMatrixView& d, const Rows& rows,
           std::span<const ConstMatrixView> operands = {}) const;

 private:
  [[nodiscard]] TmaStoreArguments tma_arguments(const Queue& queue, const ConstMatrixView& d) const;

  Stores stores_;
  int spacing_;
  int sets_;
  TmaBox box_ = {};
  TmaBox remainder_box_ = {};
};

/// A matrix whose rows may be mapped, for a kernel.
MatrixArgument mapped_argument(const ConstMatrixView& view, const Rows& rows);

}  // namespace heddle::ops
