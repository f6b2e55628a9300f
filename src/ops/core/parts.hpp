// Every part's configuration, with its header and the one list of its fields. A new part gets a line here.
#pragma once

#include <variant>

#include "heddle/kernel/attention/decode.hpp"
#include "heddle/kernel/chain/tiling.hpp"
#include "heddle/kernel/epilogue/linear.hpp"
#include "heddle/kernel/gemm/moe.hpp"
#include "heddle/kernel/gemm/pack.hpp"
#include "heddle/kernel/gemm/quantize.hpp"
#include "heddle/kernel/gemm/sm100.hpp"
#include "heddle/kernel/gemm/sm80.hpp"
#include "heddle/kernel/gemm/sm90.hpp"
#include "heddle/kernel/gemm/split_k_reduction.hpp"
#include "heddle/kernel/load/block_scales.hpp"
#include "heddle/kernel/load/cp_async.hpp"
#include "heddle/kernel/load/gather.hpp"
#include "heddle/kernel/load/half_of_pair.hpp"
#include "heddle/kernel/load/im2col.hpp"
#include "heddle/kernel/load/joined.hpp"
#include "heddle/kernel/load/microscales.hpp"
#include "heddle/kernel/load/packed.hpp"
#include "heddle/kernel/load/patch.hpp"
#include "heddle/kernel/load/staged_microscales.hpp"
#include "heddle/kernel/load/tcgen05_scales.hpp"
#include "heddle/kernel/load/window_columns.hpp"
#include "heddle/kernel/mainloop/block_scaled.hpp"
#include "heddle/kernel/mainloop/consumer_mma_sync.hpp"
#include "heddle/kernel/mainloop/mma_sync.hpp"
#include "heddle/kernel/mainloop/packed.hpp"
#include "heddle/kernel/mainloop/patch.hpp"
#include "heddle/kernel/mainloop/tcgen05.hpp"
#include "heddle/kernel/mainloop/wgmma.hpp"
#include "heddle/kernel/repack.hpp"
#include "heddle/kernel/schedule/grouped.hpp"
#include "heddle/kernel/schedule/interleaved.hpp"
#include "heddle/kernel/schedule/split_k.hpp"
#include "heddle/kernel/schedule/stream_k.hpp"
#include "heddle/kernel/store/direct.hpp"
#include "heddle/kernel/store/fused_tma.hpp"
#include "heddle/kernel/store/on_chip.hpp"
#include "heddle/kernel/store/subtiles.hpp"
#include "heddle/kernel/store/workspace.hpp"
#include "ops/core/fields.hpp"
#include "ops/core/kernel_source.hpp"

/// `Name` is the template in `heddle/kernel/header`, and its configuration is `NameConfig`.
#define HEDDLE_PART(Name, header, ...)                                                         \
  HEDDLE_FIELDS(Name##Config, __VA_ARGS__)                                                     \
  inline PartSource part_source(const Name##Config& config, Spelling how = Spelling::source) { \
    PartSource part{"#include \"heddle/kernel/" header "\"\n", #Name};                         \
    if (how == Spelling::source) part.arguments = #Name "Config";                              \
    spell(part.arguments, how, config);                                                        \
    return part;                                                                               \
  }

namespace heddle::ops {

using namespace detail;

HEDDLE_ENUMERATORS(ConsumerMode, cooperative, ping_pong, sliced_k)
HEDDLE_ENUMERATORS(MmaAtom::Kind, fma, mma, wgmma, sparse_mma, sparse_wgmma, tcgen05)
HEDDLE_ENUMERATORS(Scaling, none, uniform, each)

HEDDLE_FIELDS(MmaAtom, kind, m, n, k, c, a, b)
HEDDLE_FIELDS(RowMapConfig, axes, indexed, alignment)
HEDDLE_FIELDS(ClusterTile, block_rows, block_cols, cluster_m, cluster_n)
HEDDLE_FIELDS(OperandTile, type, order, rows, tile_k, halves)
HEDDLE_FIELDS(Microscaling, type, block)
HEDDLE_FIELDS(MicroscalesConfig, values, scaling, rows, halves, threads)
HEDDLE_FIELDS(PackedFormat, values, sparse, group, scales, zeros, factors, permuted)
HEDDLE_FIELDS(PackedTile, format, rows, tile_k, halves)
HEDDLE_FIELDS(WgmmaTile, a, b, a_order, b_order, tile_m, tile_n, consumers, mode)
HEDDLE_FIELDS(EpilogueSite, result, swapped, gated, interleaved, whole_blocks)
HEDDLE_FIELDS(OutputTile, accumulator, tile_m, tile_n, site, order, map)
HEDDLE_FIELDS(Subtiles, tile, consumers, rows, cols, buffers, deferred, height)
HEDDLE_FIELDS(Repack, element_bytes, from, to, line_bytes)
HEDDLE_FIELDS(ChainTiling, x, w0, w1, g, y, k_tiles, inner, y_tiles, through_shared, reads_rows, resident_x,
              resident_w0, resident_w1, x_stages, w0_stages, w1_stages)

HEDDLE_PART(DenseSchedule, "schedule/dense.hpp", tile, persistent)
HEDDLE_PART(GroupedSchedule, "schedule/grouped.hpp", tile, along_cols, persistent)
HEDDLE_PART(KGroupedSchedule, "schedule/grouped.hpp", tile, persistent)
HEDDLE_PART(InterleavedSchedule, "schedule/interleaved.hpp", tile, sets)
HEDDLE_PART(SplitKSchedule, "schedule/split_k.hpp", tile, cluster_k)
HEDDLE_PART(StreamKSchedule, "schedule/stream_k.hpp", tile)

HEDDLE_PART(TmaLoader, "load/tma.cuh", tile, multicast, multicast_stride, cluster_blocks, evict_first)
HEDDLE_PART(RaggedTmaLoader, "load/tma.cuh", matrix)
HEDDLE_PART(HalfOfPairLoader, "load/half_of_pair.cuh", gated)
HEDDLE_PART(Tcgen05ScalesLoader, "load/tcgen05_scales.cuh", scales)
HEDDLE_PART(JoinedTmaLoader, "load/joined.cuh", matrix)
HEDDLE_PART(Im2colLoader, "load/im2col.cuh", tile, axes)
HEDDLE_PART(FilterLoader, "load/im2col.cuh", matrix)
HEDDLE_PART(FlippedFilterLoader, "load/im2col.cuh", matrix)
HEDDLE_PART(PatchLoader, "load/patch.cuh", tile, taps_across, taps_down, taps_deep, axes, reach)
HEDDLE_PART(Im2colColumnsLoader, "load/window_columns.cuh", tile, axes, box_channels)
HEDDLE_PART(GatherColumnsLoader, "load/window_columns.cuh", tile, map, threads)
HEDDLE_PART(GatherLoader, "load/gather.cuh", tile, map)
HEDDLE_PART(BlockGatherLoader, "load/gather.cuh", tile, map, threads)
HEDDLE_PART(CpAsyncLoader, "load/cp_async.cuh", tile, alignment, threads)
HEDDLE_PART(StagedMicroscalesLoader, "load/staged_microscales.cuh", scales)
HEDDLE_PART(PackedTmaLoader, "load/packed_tma.cuh", tile, evict_first)
HEDDLE_PART(PackedCpAsyncLoader, "load/packed_cp_async.cuh", tile, threads)
HEDDLE_PART(BlockScalesLoader, "load/block_scales.cuh", rows, halves, span, threads)

HEDDLE_PART(WgmmaMainloop, "mainloop/wgmma.cuh", tile, in_flight)
HEDDLE_PART(Tcgen05Mainloop, "mainloop/tcgen05.cuh", atom)
HEDDLE_PART(MicroscaledTcgen05Mainloop, "mainloop/microscaled_tcgen05.cuh", product, columns_per_stage)
HEDDLE_PART(PatchMainloop, "mainloop/patch.cuh", tile)
HEDDLE_PART(PromotedMainloop, "mainloop/promoted.cuh", tile, in_flight)
HEDDLE_PART(MmaSyncMainloop, "mainloop/mma_sync.cuh", a, b, atom, warps_m, warps_n, slices)
HEDDLE_PART(ConsumerMmaSyncMainloop, "mainloop/consumer_mma_sync.cuh", tile, tile_k, warps_n)
HEDDLE_PART(MicroscaledMmaSyncMainloop, "mainloop/microscaled_mma_sync.cuh", warps, scaling)
HEDDLE_PART(BlockScaledWgmmaMainloop, "mainloop/block_scaled_wgmma.cuh", tile, column_span, in_flight)
HEDDLE_PART(BlockScaledMmaSyncMainloop, "mainloop/block_scaled_mma_sync.cuh", warps)
HEDDLE_PART(PackedWgmmaMainloop, "mainloop/packed_wgmma.cuh", tile, format, tile_k)
HEDDLE_PART(PackedMmaSyncMainloop, "mainloop/packed_mma_sync.cuh", warps, format)
HEDDLE_PART(SparseWgmmaMainloop, "mainloop/sparse_wgmma.cuh", packed)
HEDDLE_PART(PromotedSparseMainloop, "mainloop/promoted_sparse.cuh", packed)

HEDDLE_PART(LinearEpilogue, "epilogue/linear.cuh", output, in_double, reads_c, c, c_order, c_is_row, a_scale, b_scale,
            a_scale_type, b_scale_type)
HEDDLE_PART(QuantizingEpilogue, "epilogue/quantize.cuh", values, scales)

HEDDLE_PART(TmaStore, "store/tma.cuh", subtiles)
HEDDLE_PART(RaggedTmaStore, "store/tma.cuh", subtiles)
HEDDLE_PART(Im2colStore, "store/im2col.cuh", subtiles)
HEDDLE_PART(UnalignedStore, "store/unaligned.cuh", subtiles)
HEDDLE_PART(InterleavedStore, "store/unaligned.cuh", subtiles)
HEDDLE_PART(FusedTmaStore, "store/fused_tma.cuh", tile, consumers, rows, cols, inputs, outputs, input_buffers,
            output_buffers)
HEDDLE_PART(DirectStore, "store/direct.cuh", tile, subtile_rows)
HEDDLE_PART(StagedStore, "store/direct.cuh", tile, subtile_rows, warps)
HEDDLE_PART(WorkspaceStore, "store/workspace.cuh", tile, atomic)
HEDDLE_PART(OnChipReduction, "store/on_chip.cuh", tile, warps, slices, cluster_k, whole_block)

// A skeleton is spelled like a part, whose further template arguments are the parts.
HEDDLE_PART(Sm90Gemm, "gemm/sm90.cuh", stages, multicast_blocks, prefetch, producer_registers, consumer_registers)
HEDDLE_PART(Sm80Gemm, "gemm/sm80.cuh", stages)
HEDDLE_PART(Sm100Gemm, "gemm/sm100.cuh", stages)
HEDDLE_PART(SplitKReduction, "gemm/split_k_reduction.cuh", tile, subtile_size, warps_per_subtile)
HEDDLE_PART(WeightedSum, "gemm/moe_sum.cuh", rows, weights, result)
HEDDLE_PART(Pack, "gemm/pack.cuh", format)
HEDDLE_PART(Unpack, "gemm/unpack.cuh", format, result, codes)
HEDDLE_PART(QuantizeRows, "gemm/quantize.cuh", input, output)
HEDDLE_PART(QuantizeBlocks, "gemm/quantize.cuh", input, output)
HEDDLE_PART(Sm90Chain, "chain/sm90.cuh", tiling, cluster, interleaves)
HEDDLE_PART(Sm80Chain, "chain/sm80.cuh", tiling, warps_m, warps_n, lead)
HEDDLE_PART(AttentionForward, "attention/forward.cuh", type, size, queries, keys, stages)
HEDDLE_PART(AttentionBackward, "attention/backward.cuh", type, size, queries, stages)
HEDDLE_PART(QueryGradient, "attention/query_gradient.cuh", type, size, statistics_rows)
HEDDLE_PART(AttentionDecode, "attention/decode.cuh", type, cache, size, alignment, keys, warps, stages)
HEDDLE_PART(MergePieces, "attention/merge_pieces.cuh", type, size)
HEDDLE_PART(CopyHeads, "attention/copy_heads.cuh", type)

// These let a std::variant of configurations be used like any one of them.

template <class... Configs>
PartSource part_source(const std::variant<Configs...>& part, Spelling how = Spelling::source) {
  return std::visit([how](const auto& config) { return part_source(config, how); }, part);
}

template <class... Configs>
Needs needs_of(const std::variant<Configs...>& part) {
  return std::visit([](const auto& config) { return config.needs(); }, part);
}

template <class... Configs>
Refusal check_part(const std::variant<Configs...>& part) {
  const auto check_one = [](const auto& config) -> Refusal {
    if constexpr (requires { config.check(); }) return config.check();
    return {};
  };
  return std::visit(check_one, part);
}

}  // namespace heddle::ops
