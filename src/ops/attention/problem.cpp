#include "ops/attention/problem.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

constexpr ForEachHeads<const char*> heads_names{
    {"q", "k", "v", "out", "the gradient of out", "the gradient of q", "the gradient of k", "the gradient of v"}};

bool has(const AttentionCall& call, Heads which) { return which <= Heads::out || call.pass == AttentionPass::backward; }

/// Calls `visit(name, view, whether it is written)` for all the memory of a call.
template <class Visit>
void for_each_argument(const AttentionCall& call, Visit visit) {
  const auto matrix = [&](const char* name, const auto& view, bool written = false) {
    if (view) visit(name, as_heads(*view), written);
  };
  const auto integers = [&](const char* name, const std::optional<IndexView>& view) {
    if (view) visit(name, as_heads(as_matrix(name, *view)), false);
  };
  for (const Heads which : all_heads) {
    if (has(call, which)) visit(heads_names[which], call.tensors[which], is_written(call.pass, which));
  }
  const AttentionOptions& options = call.options;
  matrix("sinks", options.sinks);
  matrix("log_sum_exp", options.log_sum_exp, call.pass != AttentionPass::backward);
  integers("query_lengths", options.query_lengths);
  integers("key_lengths", options.key_lengths);
  integers("query_offsets", options.query_offsets);
  integers("key_offsets", options.key_offsets);
  if (call.gradients != nullptr) {
    matrix("the gradient of sinks", call.gradients->of_sinks, true);
    matrix("the gradient of log_sum_exp", call.gradients->of_log_sum_exp);
  }
  if (call.cache != nullptr) {
    integers("page_table", call.cache->page_table);
    integers("lengths", call.cache->lengths);
    matrix("k_scale", call.cache->k_scale);
    matrix("v_scale", call.cache->v_scale);
  }
}

void check_addresses(const AttentionCall& call) {
  for_each_argument(call, [](const char* name, const ConstHeadsView& view, bool /*written*/) {
    if (!is_empty(view)) check_memory(name, view);
  });
  for_each_argument(call, [&](const char* name, const ConstHeadsView& view, bool written) {
    if (!written || is_empty(view)) return;
    if (overlaps_itself(view)) refuse("the strides of ", name, " make it overlap itself");
    for_each_argument(call, [&](const char* others_name, const ConstHeadsView& other, bool /*written*/) {
      if (std::string_view(name) != others_name && !is_empty(other) && overlap(view, other))
        refuse(name, " overlaps ", others_name);
    });
  });
}

void check_types_and_extents(const AttentionCall& call) {
  const ConstHeadsView &q = call.tensors[Heads::q], &k = call.tensors[Heads::k], &v = call.tensors[Heads::v];
  for (const Heads which : {Heads::q, Heads::k, Heads::v}) {
    const ConstHeadsView& view = call.tensors[which];
    if (static_cast<unsigned>(view.type) >= type_count) refuse(heads_names[which], " has no valid type");
    const auto [least, most] = std::minmax({view.batch, view.heads, view.length});
    if (least < 0 || most > AttentionProblem::longest ||
        static_cast<double>(view.batch * view.heads) * static_cast<double>(view.length) >= 0x1p40)
      refuse(heads_names[which], " is ", size_of(view), ", but extents go from 0 to ", i64{AttentionProblem::longest},
             ", with under 2^40 rows in all");
    if (view.size < 8 || view.size > 256 || view.size % 8 != 0)
      refuse("the heads of ", heads_names[which], " have a size of ", i64{view.size},
             ", but it must be a multiple of 8 up to 256");
  }
  if (q.type != Type::f16 && q.type != Type::bf16) refuse("q is ", q.type, ", but must be f16 or bf16");
  const bool is_paged = call.pass == AttentionPass::paged;
  if (k.type != v.type || (k.type != q.type && !(is_paged && is_fp8(k.type))))
    refuse("q, k and v are ", q.type, ", ", k.type, " and ", v.type, ", but must have one type",
           is_paged ? ", unless k and v have one of fp8" : "");
  if (k.size != q.size || (!is_paged && k.batch != q.batch))
    refuse("q is ", size_of(q), " and k is ", size_of(k), ", but they must have one ",
           k.size != q.size ? "size" : "batch");
  if (v.batch != k.batch || v.heads != k.heads || v.length != k.length)
    refuse("k is ", size_of(k), " and v is ", size_of(v), ", but they may differ only in their size");
  if (k.heads == 0 ? q.heads != 0 : q.heads % k.heads != 0 || q.heads == 0)
    refuse("q has ", i64{q.heads}, " heads, but must have a multiple of the ", i64{k.heads}, " of k");
}

void check_list(const char* name, const std::optional<IndexView>& list, std::int64_t count) {
  if (list && (list->rows != count || list->cols != 1))
    refuse(name, " has ", i64{list->rows * list->cols}, " numbers, but must be a list of ", i64{count});
}

void check_for_each_head(const char* name, const std::optional<ConstMatrixView>& view, std::int64_t heads,
                         bool may_be_one) {
  if (!view) return;
  check_scales(name, *view);
  if ((view->rows != heads && !(may_be_one && view->rows == 1)) || view->cols != 1 || view->batch != 1)
    refuse(name, " is ", size_of(*view), ", but must be ", may_be_one ? "1x1 or " : "", i64{heads}, "x1");
}

void check_for_each_query(const char* name, const std::optional<ConstMatrixView>& view, const ConstHeadsView& q) {
  if (view && (view->type != Type::f32 || view->batch != q.batch || view->rows != q.heads || view->cols != q.length))
    refuse(name, " must be ", i64{q.batch}, 'x', i64{q.heads}, 'x', i64{q.length}, " in f32");
}

void describe_sequences(AttentionProblem& problem, const AttentionCall& call) {
  const AttentionOptions& options = call.options;
  problem.packed = options.query_offsets.has_value();
  problem.pads_queries = options.query_lengths.has_value();
  problem.pads_keys = options.key_lengths.has_value();
  if (problem.packed != options.key_offsets.has_value()) refuse("query_offsets and key_offsets go together");
  if (call.cache != nullptr) {
    if (problem.packed || problem.pads_queries || problem.pads_keys)
      refuse("the cache has the lengths, so the options take no lengths or offsets");
    const IndexView& table = call.cache->page_table;
    if (table.rows != problem.sequences || table.cols < 0)
      refuse("page_table has ", i64{table.rows}, " rows, but q has a batch of ", i64{problem.sequences});
    check_list("lengths", call.cache->lengths, problem.sequences);
    problem.keys = std::min(problem.keys * std::min(table.cols, AttentionProblem::longest), AttentionProblem::longest);
    problem.pads_keys = true;
  }
  if (problem.packed) {
    if (problem.sequences != 1)
      refuse("packed sequences have a batch of 1, but q is ", size_of(call.tensors[Heads::q]));
    problem.sequences = std::clamp<std::int64_t>(options.query_offsets->rows - 1, 0, AttentionProblem::longest);
    check_list("query_offsets", options.query_offsets, problem.sequences + 1);
    check_list("key_offsets", options.key_offsets, problem.sequences + 1);
  }
  check_list("query_lengths", options.query_lengths, problem.sequences);
  check_list("key_lengths", options.key_lengths, problem.sequences);
}

void describe_scores(AttentionProblem& problem, const AttentionOptions& options) {
  if (options.causal > Causal::bottom_right) refuse("causal has no valid value");
  if (options.sum_order > SumOrder::atomic) refuse("sum_order has no valid value");
  if (problem.pass == AttentionPass::paged && options.causal == Causal::top_left)
    refuse("new tokens are the last of their sequence, so the mask cannot start at the top left");
  const auto side = [](const char* name, std::optional<std::int64_t> keys) {
    if (keys && *keys < 0) refuse("the window's ", name, " side is ", i64{*keys}, ", but must not be negative");
    return !keys || *keys >= AttentionProblem::longest ? BandedScores::unbounded : static_cast<int>(*keys);
  };
  problem.left = side("left", options.window.left);
  problem.right = side("right", options.window.right);
  if (options.causal != Causal::none || problem.pass == AttentionPass::paged) problem.right = 0;
  problem.ends_at_bottom_right = options.causal != Causal::top_left;
  const auto is_usable = [](double number) { return std::abs(number) < 1e30; };
  if (!is_usable(options.scale.value_or(1))) refuse("scale must be a finite number, under 1e30");
  if (options.soft_cap && !(*options.soft_cap > 1e-30 && is_usable(*options.soft_cap)))
    refuse("soft_cap must be a positive number, under 1e30");
  problem.changes_logits = options.soft_cap || options.scale.value_or(1) < 1e-30;
  problem.functor = options.scores.source;
  if (problem.changes_logits && !problem.functor.empty())
    refuse("with a functor of your own, the scale must be positive, and a soft cap is the functor's to apply");
}

AttentionProblem describe_attention(const AttentionCall& call) {
  check_types_and_extents(call);
  const ConstHeadsView &q = call.tensors[Heads::q], &k = call.tensors[Heads::k], &v = call.tensors[Heads::v];
  AttentionProblem problem{call.pass, q.type, k.type, q.batch, q.heads, k.heads, q.length, k.length, q.size, v.size};
  describe_sequences(problem, call);
  describe_scores(problem, call.options);
  problem.sum_order = call.options.sum_order;
  if (problem.pass != AttentionPass::backward && problem.sum_order == SumOrder::atomic)
    problem.sum_order = SumOrder::repeatable;

  for (const Heads which : all_heads) {
    if (!has(call, which) || which < Heads::out) continue;
    const ConstHeadsView &view = call.tensors[which], wanted = problem.shape_of(which);
    if (view.type != wanted.type || view.batch != wanted.batch || view.heads != wanted.heads ||
        view.length != wanted.length || view.size != wanted.size)
      refuse(heads_names[which], " must be ", size_of(wanted), " in ", wanted.type, ", but its shape is ",
             size_of(view), view.type != wanted.type ? " and its type differs" : "");
  }
  check_for_each_head("sinks", call.options.sinks, q.heads, false);
  check_for_each_query("log_sum_exp", call.options.log_sum_exp, q);
  if (call.gradients != nullptr) {
    if (!call.options.log_sum_exp) refuse("it needs the log_sum_exp that the forward pass wrote");
    const std::optional<ConstMatrixView> of_sinks = call.gradients->of_sinks;
    if (of_sinks && (!call.options.sinks || of_sinks->type != Type::f32))
      refuse("the gradient of sinks needs sinks, and is f32");
    check_for_each_head("the gradient of sinks", of_sinks, q.heads, false);
    check_for_each_query("the gradient of log_sum_exp", call.gradients->of_log_sum_exp, q);
    problem.wants_sink_gradient = of_sinks.has_value();
  }
  if (call.cache != nullptr) {
    check_for_each_head("k_scale", call.cache->k_scale, k.heads, true);
    check_for_each_head("v_scale", call.cache->v_scale, k.heads, true);
  }
  check_addresses(call);

  if (call.cache != nullptr && !is_empty(k)) problem.cache_alignment = std::min(alignment(k), alignment(v));
  for (const Heads which : all_heads) {
    if (call.cache != nullptr && which != Heads::q) break;
    problem.copied[which] = has(call, which) && !is_empty(call.tensors[which]) && !suits_tma(call.tensors[which]);
    if (problem.copied[which] && !suits_tma(problem.shape_of(which))) refuse(heads_names[which], " has 32 GiB or more");
  }
  return problem;
}

}  // namespace

bool AttentionProblem::empty() const {
  const bool writes_more = pass == AttentionPass::backward && (batch() * keys > 0 || wants_sink_gradient);
  return heads == 0 || (batch() * queries == 0 && !writes_more);
}

int AttentionProblem::power_of_two_size() const {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::max({size, value_size, std::int64_t{64}}))));
}

ConstHeadsView AttentionProblem::shape_of(Heads which) const {
  const bool of_keys = which == Heads::k || which == Heads::v || which >= Heads::of_k;
  const bool of_values = which == Heads::v || which == Heads::out || which == Heads::of_out || which == Heads::of_v;
  return heads_view(static_cast<const void*>(nullptr), type, batch(), of_keys ? kv_heads : heads,
                    of_keys ? keys : queries, of_values ? value_size : size);
}

const char* name_of(AttentionPass pass) {
  return pass == AttentionPass::forward    ? "attention"
         : pass == AttentionPass::backward ? "attention_backward"
                                           : "paged_attention";
}

AttentionProblem describe(const AttentionCall& call) {
  return within(name_of(call.pass), [&] { return describe_attention(call); });
}

void check_workspace(std::size_t bytes, const AttentionCall& call) {
  if (!call.options.workspace || bytes == 0) return;
  within(name_of(call.pass), [&] {
    check_room(*call.options.workspace, bytes);
    const ConstHeadsView used =
        as_heads(matrix_view(call.options.workspace->data, Type::u8, 1, static_cast<std::int64_t>(bytes)));
    for_each_argument(call, [&](const char* name, const ConstHeadsView& view, bool /*written*/) {
      if (!is_empty(view) && overlap(view, used)) refuse("the workspace overlaps ", name);
    });
  });
}

AttentionProblem without_sizes(AttentionProblem problem) {
  problem.sequences = problem.queries = problem.keys = 1;
  return problem;
}

std::size_t hash_of(const AttentionProblem& problem) {
  auto hash = static_cast<std::size_t>(problem.pass);
  for (const std::int64_t number :
       {problem.sequences, problem.heads, problem.queries, problem.keys, problem.size, std::int64_t{problem.left}})
    hash = 1000003 * hash + static_cast<std::size_t>(number);
  return hash;
}

// Users' tuning files hold this text.
std::string tuning_key(const AttentionProblem& problem) {
  if (problem.empty() || problem.sum_order == SumOrder::batch_invariant || !problem.functor.empty()) return "";
  const auto side = [](int keys) { return keys == BandedScores::unbounded ? "all" : std::to_string(keys); };
  const auto word = [](bool is_so, const char* text) { return is_so ? text : ""; };
  std::string copies;
  for (const bool is_copied : problem.copied.all) copies += is_copied ? 'c' : '-';
  return fmt::format("{} {}x{}x{}x{} on {}x{}x{} {} {} window={},{}{}{}{}{}{}{} align={} {}", name_of(problem.pass),
                     problem.sequences, problem.heads, problem.queries, problem.size, problem.kv_heads, problem.keys,
                     problem.value_size, name(problem.type), name(problem.cache), side(problem.left),
                     side(problem.right), word(!problem.ends_at_bottom_right, " top-left"),
                     word(problem.packed, " packed"), word(problem.pads_queries, " query-lengths"),
                     word(problem.pads_keys, " key-lengths"), word(problem.changes_logits, " capped"),
                     word(problem.sum_order == SumOrder::atomic, " atomic"), problem.cache_alignment, copies);
}

}  // namespace heddle::ops
