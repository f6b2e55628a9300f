// The configurations and arguments of the attention kernels that take whole sequences.
#pragma once

#include "heddle/atom/tensor_map.hpp"
#include "heddle/kernel/attention/sequences.hpp"
#include "heddle/kernel/typed_matrix.hpp"

namespace heddle::detail {

/// Batch x heads x length x size, for threads.
struct HeadsArgument {
  MatrixArgument rows;  ///< Those of the first head.
  i64 head_stride = 0;
};

/// The same for TMA. It is a ragged map, whose coordinate for a run's end counts units of 16 bytes and not rows. So
/// that one coordinate can also carry the batch and the head, for which TMA has too few dimensions.
struct HeadsMap {
  TensorMap map = {};
  int batch_stride = 0;  ///< These count such units too.
  int head_stride = 0;
  int row_stride = 0;
};

/// What all the passes of one call know.
struct AttentionArguments {
  SequenceAxis queries;
  SequenceAxis keys;
  Divisor group;  ///< The heads of q that share one of k and v.
  int heads = 0;
  float scale = 1;
  TypedMatrix sinks;
  MatrixArgument log_sum_exp;
};

/// The room that a kernel's barriers and jobs take, with the gaps that its tiles' alignment leaves.
inline constexpr int attention_overhead_bytes = 3072;

struct AttentionForwardConfig {
  Type type = Type::bf16;
  int size = 128;  ///< A head's, rounded up to 64.
  int queries = 128;
  int keys = 128;
  int stages = 5;  ///< Each holds keys or values.

  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int consumers() const { return queries / 64; }
  /// What a thread holds of the accumulator, the logits and the probabilities.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int registers() const { return size / 2 + keys / 2 + keys / 4; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int most_registers() const { return consumers() == 2 ? 192 : 128; }
  /// wgmma then reads a third less of shared memory for the first product. They come through a stage of keys.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr bool queries_in_registers() const {
    return queries == keys && registers() + size / 4 <= most_registers();
  }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int query_stages() const { return size == 64 ? 2 : 1; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return 2 * size * ((queries_in_registers() ? 0 : query_stages() * queries) + stages * keys) + 256 * queries +
           attention_overhead_bytes;
  }
};

struct AttentionForwardArguments {
  HeadsMap q, k, v, out;
  AttentionSchedule schedule;
};

/// The tiles of the kernel that keeps a tile of keys, and finds the gradients of k and v.
struct AttentionBackwardConfig {
  Type type = Type::bf16;
  int size = 128;  ///< A head's, rounded up to a power of two from 64.
  int queries = 80;
  int stages = 2;

  /// The two consumers take 64 keys each. Past a size of 128 both take the same ones, and each half of the columns.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int keys() const { return size > 128 ? 64 : 128; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int cols() const { return lesser(size, 128); }
  /// A consumer's part of the transposed gradient of q is half of its rows, unless there are only wgmma's 64.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int part_rows() const { return greater(size / 2, 64); }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int part_cols() const { return size == 64 ? queries / 2 : queries; }
  /// Such a part is added up as its threads hold it, in lines of 32 floats.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int part_lines() const { return part_rows() * part_cols() / 32; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes(bool adds_query_gradient) const {
    const int staging =
        adds_query_gradient ? greater(4 * size * queries, 256 * cols()) + 2 * queries * keys() : 256 * cols();
    return 4 * size * keys() + stages * round_up(4 * size * queries + 8 * queries + 16, 1024) + staging +
           attention_overhead_bytes + 1024;
  }
};

/// For each tile of queries and each head, in that order, the log-sum-exp of every row in base 2, and then its delta,
/// which is the dot product of the result and its gradient.
struct RowStatistics {
  float* data = nullptr;
};

struct AttentionBackwardArguments {
  HeadsMap q, k, v, of_out, of_k, of_v;
  TensorMap statistics = {};
  AttentionSchedule schedule;
  Divisor job_heads;  ///< Those of q in each job. Below a whole group, each job writes its sums as a head of their own.
};

/// The tiles of the kernel that keeps 128 queries, and finds their gradient with no atomic.
struct QueryGradientConfig {
  Type type = Type::bf16;
  int size = 128;
  int statistics_rows = 80;

  static constexpr int queries = 128;
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int keys() const { return size > 128 ? 32 : 128; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int stages() const { return size == 64 ? 4 : 2; }
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes() const {
    return 4 * size * (queries + stages() * keys()) + 256 * queries + attention_overhead_bytes;
  }
};

struct QueryGradientArguments {
  HeadsMap q, k, v, of_out, of_q;
  RowStatistics statistics;
  AttentionSchedule schedule;
};

/// For the small kernels before and after the backward pass, in which a block takes one tile of queries of one head.
struct BackwardRowsArguments {
  HeadsArgument out, of_out, of_q;
  MatrixArgument of_log_sum_exp, of_sinks;
  RowStatistics statistics;
  float* sums = nullptr;    ///< Those of q's gradient, if it is added up atomically.
  u32* counters = nullptr;  ///< Those of the two schedules.
  int tiles = 0;
};

struct CopyHeadsConfig {
  Type type = Type::bf16;

  static constexpr int threads = 256, rows = 64, cols = 64;
};

struct CopyHeadsArguments {
  HeadsArgument from, to;
  Divisor across, down, heads;
  int terms = 1;  ///< So many adjacent heads are added up into one.
};

}  // namespace heddle::detail
