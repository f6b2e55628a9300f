// The small kernels before and after attention's backward pass, which are bound by memory.
#pragma once

#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/kernel/attention/query_gradient_parts.cuh"
#include "heddle/kernel/attention/softmax.cuh"
#include "heddle/tile/staged_copy.cuh"

namespace heddle::detail {

/// A block's tile of queries. Its number among the tiles of all heads is the block's.
template <int Rows>
struct BlocksQueries {
  int head;
  int first;
  SequenceRows rows;

  HEDDLE_DEVICE explicit BlocksQueries(const AttentionArguments& call) : head(blockIdx.x % call.heads) {
    const int tile = blockIdx.x / call.heads, sequence = call.queries.sequence_of(tile, Rows);
    first = (tile - call.queries.first_tile_of(sequence, Rows)) * Rows;
    rows = call.queries.rows_of(sequence);
  }

  /// Its rows among the first `count` of its sequence.
  template <class T, int Cols>
  HEDDLE_DEVICE auto tile_of(const HeadsArgument& tensor, int count, int j = 0) const {
    auto matrix = head_of<T, Order::row>(tensor, rows.batch, head);
    matrix.data += (rows.first + first) * tensor.rows.row_stride;
    matrix.extents[0] = max(count - first, 0);
    return matrix.template aligned<16>().template tile<Rows, Cols>(0, j);
  }
};

/// Writes the rows' statistics, and clears the sums of q's gradient and the schedules' counters.
template <AttentionBackwardConfig Config>
struct BeginBackward {
  using T = ElementOf<Config.type>;
  static constexpr int rows = Config.queries;

  const AttentionArguments& call;
  const BackwardRowsArguments& tensors;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (blockIdx.x == 0 && threadIdx.x < 2) tensors.counters[threadIdx.x] = 0;
    const BlocksQueries<rows> own(call);
    const auto read = [&](const HeadsArgument& tensor) {
      return load(own.template tile_of<const T, Config.size>(tensor, own.rows.real), Coalesced<128, Order::row, 8>{});
    };
    const auto out = read(tensors.out), of_out = read(tensors.of_out);
    const auto of_query = [&](const MatrixArgument& matrix, int row, float otherwise) {
      const bool is_there = matrix.data != nullptr && own.first + row < own.rows.real;
      return is_there ? element_at<const float>(matrix, own.rows.batch, own.head, own.rows.first + own.first + row)
                      : otherwise;
    };
    float* const statistics = tensors.statistics.data + i64{blockIdx.x} * 2 * rows;
    if (threadIdx.x < rows) {
      // An infinite total makes all the probabilities zero, as they are for padding and for a query with no keys.
      const float total = of_query(call.log_sum_exp, threadIdx.x, minus_infinity);
      statistics[threadIdx.x] = total == minus_infinity ? -total : total * log2_e;
    }
    if (tensors.sums != nullptr) {
      const auto sums = global_tensor(tensors.sums + i64{blockIdx.x} * rows * Config.size, rows, Config.size);
      copy(fragment<float, rows, Config.size>(Coalesced<128, Order::row, 4>{}),
           sums.template aligned<16>().template tile<rows, Config.size>(0, 0).whole());
    }
    const auto deltas = map_with_coordinates(
        [&](float dot, int row, int /*col*/) { return dot - of_query(tensors.of_log_sum_exp, row, 0); },
        reduce(cast<float>(out) * cast<float>(of_out), each_row, Plus{}));
    copy(deltas, global_tensor<Order::col>(statistics + rows, rows, 1).template tile<rows, 1>(0, 0).whole());
  }
};

/// Scales and rounds the sums of q's gradient. Each warpgroup takes the part that one consumer added up.
template <AttentionBackwardConfig Config>
struct RoundQueryGradient {
  using T = ElementOf<Config.type>;
  using Added = AddedQueryGradient<Config>;

  const AttentionArguments& call;
  const BackwardRowsArguments& tensors;

  HEDDLE_DEVICE void run() const {
    __shared__ Scratch<2 * Added::rows * Added::cols> scratch[2];
    constexpr int lines = Config.part_lines();
    let_later_kernels_start();
    wait_for_earlier_kernels();
    const int consumer = group_index<128>();
    const auto sums = global_tensor<Order::row>(
        static_cast<const float*>(tensors.sums) + (2 * i64{blockIdx.x} + consumer) * lines * 32, lines, 32);
    const auto part = load(sums.template aligned<16>().template tile<lines, 32>(0, 0).whole(), Added::Lines::owners);
    const BlocksQueries<Config.queries> own(call);
    const Coordinate at = Added::part_of(consumer);
    copy(cast<T>(part.template relabelled<float>(Added::Term::owners) * call.scale).transposed(),
         own.template tile_of<T, Config.size>(tensors.of_q, own.rows.all)
             .template tile<Added::cols, Added::rows>(at.col, at.row),
         scratch[consumer]);
  }
};

/// A sink takes its share of each row's probability, and has no value. A block adds up one head's rows, in a fixed
/// order.
template <AttentionBackwardConfig Config>
struct SinkGradient {
  static constexpr int threads = 1024, rows = Config.queries;

  const AttentionArguments& call;
  const BackwardRowsArguments& tensors;

  HEDDLE_DEVICE void run() const {
    __shared__ BlockScratch<4096> scratch;
    let_later_kernels_start();
    wait_for_earlier_kernels();
    const float sink = sink_of(call.sinks, blockIdx.x);
    float sum = 0;
#pragma unroll 4
    for (i64 i = threadIdx.x; i < i64{tensors.tiles} * rows; i += threads) {
      const float* const row = tensors.statistics.data + (i / rows * call.heads + blockIdx.x) * 2 * rows + i % rows;
      sum -= fast_exp2(sink - row[0]) * row[rows];
    }
    const auto total =
        reduce(fragment<float, 1, threads>(Coalesced<threads, Order::row, 1>{}) + sum, each_row, Plus{}, scratch);
    if (threadIdx.x == 0) element_at<float>(tensors.of_sinks, 0, blockIdx.x, 0) = total[0];
  }
};

}  // namespace heddle::detail
