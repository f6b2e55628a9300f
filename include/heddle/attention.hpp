// Attention on Hopper: forward, backward, and over a paged cache. See docs/attention.md. Link heddle::heddle.
//
//   attention(heads_view(q, Type::bf16, batch, heads, length, 128), k, v, out, {.causal = Causal::top_left});
#pragma once

#include <string>

#include "heddle/gemm.hpp"
#include "heddle/index_view.hpp"

namespace heddle {

/// Batch x heads x length x size in device memory that someone else owns. Strides count elements, and may be anything.
template <class Void>
struct BasicHeadsView {
  Void* data = nullptr;
  Type type = Type::bf16;
  std::int64_t batch = 0;
  std::int64_t heads = 0;
  std::int64_t length = 0;
  std::int64_t size = 0;
  std::int64_t batch_stride = 0;
  std::int64_t head_stride = 0;
  std::int64_t row_stride = 0;  ///< From one token to the next.
  std::int64_t col_stride = 1;

  // Implicit, like T* to const T*.
  operator BasicHeadsView<const void>() const
    requires detail::same<Void, void>
  {
    return {data, type, batch, heads, length, size, batch_stride, head_stride, row_stride, col_stride};
  }
};

/// Heads that an operation writes.
using HeadsView = BasicHeadsView<void>;
/// Heads that an operation reads.
using ConstHeadsView = BasicHeadsView<const void>;

/// A dense view in which a token's heads are adjacent, as a projection leaves them: batch x length x heads x size.
inline HeadsView heads_view(void* data, Type type, std::int64_t batch, std::int64_t heads, std::int64_t length,
                            std::int64_t size) {
  return {data, type, batch, heads, length, size, length * heads * size, size, heads * size};
}

inline ConstHeadsView heads_view(const void* data, Type type, std::int64_t batch, std::int64_t heads,
                                 std::int64_t length, std::int64_t size) {
  return heads_view(const_cast<void*>(data), type, batch, heads, length, size);
}

/// Which key is the last that a query sees.
enum class Causal : std::uint8_t {
  none,
  top_left,      ///< Query i sees keys up to i, as in PyTorch.
  bottom_right,  ///< The last query sees the last key, as in FlashAttention.
};

/// The keys that a query sees before and after its own, which is where `Causal` puts it, or else at the bottom right.
struct AttentionWindow {
  std::optional<std::int64_t> left = {};
  std::optional<std::int64_t> right = {};
};

/// Masks and changes of the logits that the other options cannot express.
struct ScoreFunctor {
  /// CUDA source that defines `struct Scores`, as heddle/kernel/attention/scores.hpp describes. It is compiled as code.
  std::string source = {};
  const void* data = nullptr;  ///< The functor finds this in its member of the same name.
};

/// The options of `attention`, `attention_backward` and `paged_attention`.
struct AttentionOptions {
  Causal causal = Causal::none;
  std::optional<double> scale = {};  ///< Of the products of queries and keys. Without it, 1 over the size's root.
  AttentionWindow window = {};
  std::optional<double> soft_cap = {};        ///< With c, a logit x becomes c * tanh(x / c).
  std::optional<ConstMatrixView> sinks = {};  ///< Heads x 1: a logit that joins only the softmax's denominator.
  /// How many of each sequence's rows are real. The rest are padding, which is never used, and whose results are zero.
  std::optional<IndexView> query_lengths = {};
  std::optional<IndexView> key_lengths = {};
  /// With these the batch is 1, and its rows are packed sequences. Each list has where they start, and then their end.
  std::optional<IndexView> query_offsets = {};
  std::optional<IndexView> key_offsets = {};
  /// A batch of heads x queries in f32, in natural logarithms. The backward pass needs what the forward pass wrote
  /// here.
  std::optional<MatrixView> log_sum_exp = {};
  ScoreFunctor scores = {};
  /// Only the backward pass ever adds atomically. With `batch_invariant`, a sequence's bits do not depend on the
  /// others.
  SumOrder sum_order = SumOrder::atomic;
  std::optional<Workspace> workspace = {};  ///< Without it, one is allocated and freed on the stream.
  Stream stream = nullptr;
};

/// Queues out = softmax(scale * q * k^T) * v for each head. All are f16 or all bf16, and their sizes are multiples of 8
/// up to 256. k and v may have fewer heads, each of which serves a run of q's. A query that sees no key gives zeros.
/// Throws heddle::Error, with nothing written, if an argument is wrong or the GPU is not sm_90.
void attention(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v, const HeadsView& out,
               const AttentionOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t attention_workspace_bytes(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v,
                                      const HeadsView& out, const AttentionOptions& options = {});

/// The gradients that `attention_backward` reads and writes. Each has the shape of the tensor that it is named for.
struct AttentionGradients {
  ConstHeadsView of_out = {};
  HeadsView of_q = {};
  HeadsView of_k = {};
  HeadsView of_v = {};
  std::optional<MatrixView> of_sinks = {};             ///< It is written in f32.
  std::optional<ConstMatrixView> of_log_sum_exp = {};  ///< It is read in f32, if that result was used too.
};

/// Queues the backward pass of the call of `attention` that had these arguments.
void attention_backward(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v,
                        const ConstHeadsView& out, const AttentionGradients& gradients,
                        const AttentionOptions& options);
/// The workspace that this call needs on the current GPU.
std::size_t attention_backward_workspace_bytes(const ConstHeadsView& q, const ConstHeadsView& k,
                                               const ConstHeadsView& v, const ConstHeadsView& out,
                                               const AttentionGradients& gradients, const AttentionOptions& options);

/// Keys and values in pages. In their views the batch counts the pages, and the length is that of one page.
struct PagedCache {
  ConstHeadsView k = {};  ///< Both have q's type, or both are e4m3 or e5m2.
  ConstHeadsView v = {};
  IndexView page_table = {};                    ///< A row of page numbers for each sequence.
  IndexView lengths = {};                       ///< Each sequence's keys, with those of its new tokens.
  std::optional<ConstMatrixView> k_scale = {};  ///< 1 x 1, or a row for each of the cache's heads.
  std::optional<ConstMatrixView> v_scale = {};
};

/// As `attention` with `Causal::bottom_right`, for a few new tokens of each sequence. A sequence that needs a page
/// which the cache or the table lacks gives NaN, and nothing is read out of bounds.
void paged_attention(const ConstHeadsView& q, const PagedCache& cache, const HeadsView& out,
                     const AttentionOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t paged_attention_workspace_bytes(const ConstHeadsView& q, const PagedCache& cache, const HeadsView& out,
                                            const AttentionOptions& options = {});

}  // namespace heddle
