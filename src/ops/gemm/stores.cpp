#include "ops/gemm/stores.hpp"

namespace heddle::ops {

Needs Stores::needs() const {
  return (on_chip ? on_chip->needs() : Needs{}) + (to_d ? needs_of(*to_d) : Needs{}) +
         (to_workspace ? WorkspaceStoreConfig::needs() : Needs{});
}

Refusal Stores::check() const {
  if (const Refusal why = on_chip ? on_chip->check() : Refusal{}) return why;
  return to_d ? check_part(*to_d) : Refusal{};
}

const Subtiles* Stores::subtiles() const {
  const auto of_one = [](const auto& config) -> const Subtiles* {
    if constexpr (requires { config.subtiles; }) return &config.subtiles;
    return nullptr;
  };
  return to_d ? std::visit(of_one, *to_d) : nullptr;
}

PartSource part_source(const Stores& stores, Spelling how) {
  PartSource last = stores.to_d ? part_source(*stores.to_d, how) : part_source(stores.to_workspace.value(), how);
  if (stores.to_d && stores.to_workspace) {
    PartSource either{"", "EitherStore"};
    either += last;
    either += part_source(*stores.to_workspace, how);
    last = std::move(either);
  }
  if (!stores.on_chip) return last;
  PartSource first = part_source(*stores.on_chip, how);
  return first += last;
}

StoreArguments::StoreArguments(const Stores& stores, int spacing, int sets)
    : stores_(stores), spacing_(spacing), sets_(sets) {
  if (stores.fused() != nullptr) box_ = stores.fused()->box();
  const Subtiles* const subtiles = stores.subtiles();
  if (subtiles == nullptr) return;
  box_ = subtiles->box(subtiles->cols);
  if (subtiles->remainder_cols() > 0) remainder_box_ = subtiles->box(subtiles->remainder_cols());
}

TmaStoreArguments StoreArguments::tma_arguments(const Queue& queue, const ConstMatrixView& d) const {
  const auto map = [&](const TmaBox& box) {
    return box.inner > 0 ? queue.encode(box, d, stores_.has<RaggedTmaStoreConfig>()) : TensorMap{};
  };
  return {map(box_), map(remainder_box_), spacing_, d.batch > 1};
}

void StoreArguments::add(Parameters& parameters, const Queue& queue, const ConstMatrixView& d, const Rows& rows,
                         std::span<const ConstMatrixView> operands) const {
  const WorkspaceStoreArguments slots{stores_.to_workspace ? queue.workspace(0) : nullptr};
  const auto add_to_d = [&]<class Arguments>(const Arguments& to_d) {
    if (!stores_.to_workspace) return parameters.add(to_d);
    parameters.add(EitherStoreArguments<Arguments>{to_d, slots});
  };
  if (!stores_.to_d) return parameters.add(slots);
  if (stores_.has<TmaStoreConfig>() || stores_.has<RaggedTmaStoreConfig>()) return add_to_d(tma_arguments(queue, d));
  if (stores_.fused() != nullptr) {
    FusedTmaStoreArguments arguments{.maps = {}, .rows = static_cast<int>(d.rows)};
    for (std::size_t i = 0; i <= operands.size(); ++i) {
      const ConstMatrixView& matrix = i == 0 ? d : operands[i - 1];
      arguments.maps[i] = queue.encode(box_, matrix, true);
      if (matrix.batch > 1 && matrix.batch_stride != 0) arguments.batched |= 1U << i;
    }
    return add_to_d(arguments);
  }
  if (stores_.has<Im2colStoreConfig>()) {
    TensorMapSpec pixels = rows.im2col;
    pixels.box[0] = box_.inner;
    pixels.box[1] = box_.outer;
    pixels.swizzle_bytes = box_.swizzle_bytes;
    const auto& [across, down, deep] = rows.map.axes;
    return add_to_d(Im2colStoreArguments{queue.encode(pixels), {across.outputs, down.outputs, deep.outputs}, spacing_});
  }

  const OutputArguments output{mapped_argument(sets_ > 1 ? interleaved_sets(d, sets_) : d, rows), rows.map};
  const Subtiles* const subtiles = stores_.subtiles();
  if (subtiles == nullptr) return add_to_d(output);
  const ConstMatrixView for_tma = sets_ > 1 ? interleaved_sets_side_by_side(d, sets_) : d;
  const auto reach = static_cast<int>(rows.config.plain() ? tma_reach(for_tma, subtiles->tile.order) : 0);
  add_to_d(UnalignedStoreArguments{reach > 0 ? tma_arguments(queue, for_tma) : TmaStoreArguments{{}, {}, spacing_},
                                   output, reach});
}

MatrixArgument mapped_argument(const ConstMatrixView& view, const Rows& rows) {
  MatrixArgument matrices = argument(view);
  // Even one picked row needs the stride of the matrix that it is picked from.
  if (rows.config.indexed) matrices.row_stride = argument(rows.storage).row_stride;
  return matrices;
}

}  // namespace heddle::ops
