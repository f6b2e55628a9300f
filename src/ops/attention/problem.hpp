// A call of any pass of attention, and its problem: the call with its arguments checked and its addresses left out.
#pragma once

#include <array>

#include "ops/attention/heads.hpp"

namespace heddle::ops {

enum class AttentionPass : std::uint8_t { forward, backward, paged };

/// The tensors of heads that a call may have. Only the backward pass has the last four.
enum class Heads : std::uint8_t { q, k, v, out, of_out, of_q, of_k, of_v };
inline constexpr std::array all_heads{Heads::q,      Heads::k,    Heads::v,    Heads::out,
                                      Heads::of_out, Heads::of_q, Heads::of_k, Heads::of_v};

template <class T>
struct ForEachHeads {
  std::array<T, all_heads.size()> all = {};

  T& operator[](Heads which) { return all.at(static_cast<std::size_t>(which)); }
  const T& operator[](Heads which) const { return all.at(static_cast<std::size_t>(which)); }
  bool operator==(const ForEachHeads&) const = default;
};

inline bool is_written(AttentionPass pass, Heads which) {
  return pass == AttentionPass::backward ? which >= Heads::of_q : which == Heads::out;
}

struct AttentionCall {
  AttentionCall(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v, const HeadsView& out,
                const AttentionOptions& given)
      : tensors{{q, k, v, out}}, options(given) {}
  AttentionCall(const ConstHeadsView& q, const ConstHeadsView& k, const ConstHeadsView& v, const ConstHeadsView& out,
                const AttentionGradients& all, const AttentionOptions& given)
      : pass(AttentionPass::backward),
        tensors{{q, k, v, out, all.of_out, all.of_q, all.of_k, all.of_v}},
        options(given),
        gradients(&all) {}
  AttentionCall(const ConstHeadsView& q, const PagedCache& pages, const HeadsView& out, const AttentionOptions& given)
      : pass(AttentionPass::paged), tensors{{q, pages.k, pages.v, out}}, options(given), cache(&pages) {}

  AttentionPass pass = AttentionPass::forward;
  ForEachHeads<ConstHeadsView> tensors;
  const AttentionOptions& options;
  const AttentionGradients* gradients = nullptr;
  const PagedCache* cache = nullptr;
};

struct AttentionProblem {
  /// Lengths, and a window's sides, stay far enough below 2^31 that a kernel can add them.
  static constexpr std::int64_t longest = std::int64_t{1} << 28;

  AttentionPass pass = AttentionPass::forward;
  Type type = Type::bf16;
  Type cache = Type::bf16;  ///< That of k and v.
  std::int64_t sequences = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t queries = 0;  ///< Those of each sequence with its padding, or of all if they are packed.
  std::int64_t keys = 0;     ///< The same, or the most that a row of the page table can name.
  std::int64_t size = 0;
  std::int64_t value_size = 0;
  bool packed = false;
  bool pads_queries = false;
  bool pads_keys = false;
  int left = BandedScores::unbounded;
  int right = BandedScores::unbounded;
  bool ends_at_bottom_right = true;
  bool changes_logits = false;  ///< With a soft cap, or a scale that cannot wait until after the mask.
  std::string functor = {};
  SumOrder sum_order = SumOrder::atomic;
  bool wants_sink_gradient = false;
  int cache_alignment = 16;
  ForEachHeads<bool> copied = {};  ///< Those that TMA cannot reach, and which go through the workspace.

  [[nodiscard]] bool empty() const;
  [[nodiscard]] std::int64_t group() const { return heads / kv_heads; }
  [[nodiscard]] std::int64_t batch() const { return packed ? 1 : sequences; }
  /// The size to which the backward and decode kernels pad a head.
  [[nodiscard]] int power_of_two_size() const;
  /// Whether the kernels may have to run a function on every logit, which takes them more registers.
  [[nodiscard]] bool may_change_logits() const { return changes_logits || !functor.empty(); }
  /// The keys that each query sees, apart from what a functor hides.
  [[nodiscard]] BandedScores band() const { return {left, right, ends_at_bottom_right}; }
  /// A dense view of one of its tensors, at no address.
  [[nodiscard]] ConstHeadsView shape_of(Heads which) const;
  bool operator==(const AttentionProblem&) const = default;
};

const char* name_of(AttentionPass pass);

/// Throws an Error that names the operation and the argument, if one is wrong.
AttentionProblem describe(const AttentionCall& call);
void check_workspace(std::size_t bytes, const AttentionCall& call);
AttentionProblem without_sizes(AttentionProblem problem);
std::size_t hash_of(const AttentionProblem& problem);
std::string tuning_key(const AttentionProblem& problem);

}  // namespace heddle::ops
