// Merges the pieces that the decode kernel leaves, each weighted by its share of the softmax's denominator.
//
// A warp takes some columns of one row. Where sequences are few and so have many pieces, it takes fewer columns, and
// its lanes share the pieces.
#pragma once

#include "heddle/kernel/attention/decode.hpp"
#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/softmax.cuh"

namespace heddle::detail {

template <MergePiecesConfig Config>
struct MergePieces {
  using T = ElementOf<Config.type>;

  struct alignas(16) Sums {
    float of[4];
  };
  struct Merged {
    DecodePieces::Statistics row = {least_maximum, 0};
    Sums sums = {};

    HEDDLE_DEVICE void add(const Merged& other) {
      const float top = fmaxf(row.maximum, other.row.maximum);
      const float own = fast_exp2(row.maximum - top), others = fast_exp2(other.row.maximum - top);
      row = {top, row.sum * own + other.row.sum * others};
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.of[i] = sums.of[i] * own + other.sums.of[i] * others;
    }

    HEDDLE_DEVICE Merged of_lane_above(int distance) const {
      const auto fetch = [&](float x) { return __shfl_down_sync(~0U, x, distance); };
      return {{fetch(row.maximum), fetch(row.sum)},
              {{fetch(sums.of[0]), fetch(sums.of[1]), fetch(sums.of[2]), fetch(sums.of[3])}}};
    }
  };

  const AttentionArguments& call;
  const MergePiecesArguments& tensors;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    const DecodePieces& pieces = tensors.pieces;
    const u32 warp = blockIdx.x * Config.warps + group_index<32>(), lane = thread_in_group<32>();
    const u32 across = tensors.lanes_across, warps_per_row = Config.size / (4 * across);
    const int col = 4 * (warp % warps_per_row * across + lane % across);
    const int row = warp / warps_per_row % pieces.rows, sequence = warp / warps_per_row / pieces.rows;
    wait_for_earlier_kernels();
    if (warp >= tensors.warps) return;

    const Interval own = pieces.of_sequence[sequence];
    Merged merged;
    // Several pieces are read before any is added, so that their latencies overlap.
    constexpr int at_once = 4;
    for (int first = own.begin + lane / across; first < own.end; first += at_once * 32 / across) {
      Merged read[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const i64 piece = first + i * 32 / across, index = piece * pieces.rows + row;
        if (piece < own.end)
          read[i] = {pieces.statistics[index], *reinterpret_cast<const Sums*>(pieces.sums + index * Config.size + col)};
      }
#pragma unroll
      for (const Merged& each : read) merged.add(each);
    }
    for (int distance = 16; distance >= across; distance /= 2) merged.add(merged.of_lane_above(distance));
    if (lane < across) store(merged, sequence, row, col);
  }

  HEDDLE_DEVICE void store(const Merged& merged, int sequence, u32 row, int col) const {
    const int in_group = call.group.take_from(row), token = row % call.queries.length,
              cached_head = row / call.queries.length;
    const int head = cached_head * call.group.value + in_group;
    const auto [factor, log_sum_exp] = finish_row(merged.row.maximum, merged.row.sum, sink_of(call.sinks, head));
    const float scale = tensors.v_scale.matrix.data != nullptr ? number_at(tensors.v_scale, 0, cached_head, 0) : 1;
    if (col == 0 && call.log_sum_exp.data != nullptr)
      element_at<float>(call.log_sum_exp, sequence, head, token) = log_sum_exp;
    if (col >= tensors.out.rows.cols) return;
    const auto out = head_of<T, Order::any>(tensors.out, sequence, head);
#pragma unroll
    for (int i = 0; i < 4; ++i) out(token, col + i) = number_cast<T>(merged.sums.of[i] * factor * scale);
  }
};

}  // namespace heddle::detail
