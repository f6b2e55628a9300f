#include "harness/verify_attention.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "harness/numbers.hpp"

namespace heddle::harness {
namespace {

using ops::Heads;
using Doubles = std::vector<double>;

/// The host's copy of a view.
class HostHeads {
 public:
  HostHeads() = default;
  HostHeads(runtime::Device& device, const ConstHeadsView& view) : view_(view) {
    if (ops::is_empty(view)) return;
    i64 last = 0;
    for (const i64 reach : {(view.batch - 1) * view.batch_stride, (view.heads - 1) * view.head_stride,
                            (view.length - 1) * view.row_stride, (view.size - 1) * view.col_stride})
      (reach < 0 ? first_ : last) += reach;
    numbers_.resize(bits(view.type) <= 16 ? 1 << bits(view.type) : 0);
    for (std::size_t i = 0; i < numbers_.size(); ++i) numbers_[i] = decode(view.type, i);
    const i64 width = detail::bytes_of(view.type, 1);
    bytes_.resize((last - first_ + 1) * width);
    device.download(bytes_.data(), static_cast<const std::byte*>(view.data) + first_ * width, bytes_.size());
  }

  explicit operator bool() const { return !bytes_.empty(); }
  [[nodiscard]] u64 bits_at(i64 batch, i64 head, i64 row, i64 col) const {
    const i64 offset =
        batch * view_.batch_stride + head * view_.head_stride + row * view_.row_stride + col * view_.col_stride;
    return load_bits(bits(view_.type), bytes_.data(), offset - first_);
  }
  double operator()(i64 batch, i64 head, i64 row, i64 col) const {
    return decode(view_.type, bits_at(batch, head, row, col));
  }
  /// An element of a matrix, where a single row serves for all.
  [[nodiscard]] double of_matrix(i64 row, i64 col = 0, i64 batch = 0) const {
    return (*this)(batch, 0, row % view_.length, col);
  }
  [[nodiscard]] Doubles row(i64 batch, i64 head, i64 row, double factor = 1) const {
    Doubles values(view_.size);
    const i64 first = batch * view_.batch_stride + head * view_.head_stride + row * view_.row_stride - first_;
    const auto read = [&]<class Word>(const Word* words) {
      for (i64 col = 0; col < view_.size; ++col) values[col] = factor * numbers_[words[col * view_.col_stride]];
    };
    bits(view_.type) == 16 ? read(reinterpret_cast<const std::uint16_t*>(bytes_.data()) + first)
                           : read(reinterpret_cast<const std::uint8_t*>(bytes_.data()) + first);
    return values;
  }

 private:
  ConstHeadsView view_;
  i64 first_ = 0;
  std::vector<std::byte> bytes_;
  Doubles numbers_;  ///< The value of every pattern of bits, for the narrow types that `row` reads so often.
};

double dot(const Doubles& one, const Doubles& other) {
  return std::transform_reduce(one.begin(), one.end(), other.begin(), 0.0);
}

/// A sum of rows whose weights a kernel rounds to 16 bits, with the error that this allows in each element.
struct WeightedRows {
  Doubles values, bounds;

  explicit WeightedRows(i64 size) : values(size), bounds(size) {}

  /// `doubt` is what the weight may be wrong by before it is rounded.
  void add(double weight, double doubt, const Doubles& row, Type type) {
    const double error =
        doubt + (type == Type::f16 ? 0x1p-11 * 3 * std::abs(weight) + 0x1p-25 : 0x1p-8 * 3 * std::abs(weight));
    for (std::size_t col = 0; col < values.size(); ++col) {
      values[col] += weight * row[col];
      bounds[col] += error * std::abs(row[col]);
    }
  }
};

class AttentionDefinition {
 public:
  /// Where a sequence's real rows lie.
  struct Sequence {
    i64 index = 0, batch = 0, first_query = 0, queries = 0, first_key = 0, keys = 0;
  };

  AttentionDefinition(runtime::Device& device, const ops::AttentionCall& call)
      : options_(call.options),
        is_paged_(call.cache != nullptr),
        q_(call.tensors[Heads::q]),
        k_(call.tensors[Heads::k]) {
    const auto matrix = [&](const auto& view) { return view ? HostHeads(device, ops::as_heads(*view)) : HostHeads(); };
    const auto integers = [&](const std::optional<IndexView>& view) {
      return view ? HostHeads(device, ops::as_heads(ops::as_matrix("", *view))) : HostHeads();
    };
    for (const Heads which : ops::all_heads) {
      if (!ops::is_written(call.pass, which)) inputs_[which] = HostHeads(device, call.tensors[which]);
    }
    sinks_ = matrix(options_.sinks);
    if (call.gradients != nullptr) {
      log_sum_exp_ = matrix(options_.log_sum_exp);
      of_log_sum_exp_ = matrix(call.gradients->of_log_sum_exp);
    }
    if (is_paged_) {
      page_table_ = integers(call.cache->page_table);
      k_scale_ = matrix(call.cache->k_scale);
      v_scale_ = matrix(call.cache->v_scale);
    }
    const HostHeads query_offsets = integers(options_.query_offsets), key_offsets = integers(options_.key_offsets);
    const HostHeads query_lengths = integers(options_.query_lengths),
                    key_lengths = integers(is_paged_ ? call.cache->lengths : options_.key_lengths);
    for (i64 i = 0; i < (query_offsets ? options_.query_offsets->rows - 1 : q_.batch); ++i) {
      Sequence sequence{i, i, 0, q_.length, 0, k_.length};
      if (query_offsets) {
        sequence = {i,
                    0,
                    integer(query_offsets, i),
                    integer(query_offsets, i + 1) - integer(query_offsets, i),
                    integer(key_offsets, i),
                    integer(key_offsets, i + 1) - integer(key_offsets, i)};
      }
      if (query_lengths) sequence.queries = integer(query_lengths, i);
      if (key_lengths) sequence.keys = integer(key_lengths, i);
      sequences_.push_back(sequence);
    }
  }

  /// The sequence that has this row as a real one, if any does.
  [[nodiscard]] const Sequence* sequence_at(i64 batch, i64 row, bool of_keys) const {
    const auto found = std::ranges::find_if(sequences_, [&](const Sequence& each) {
      const i64 within = row - (of_keys ? each.first_key : each.first_query);
      return each.batch == batch && within >= 0 && within < (of_keys ? each.keys : each.queries);
    });
    return found == sequences_.end() ? nullptr : &*found;
  }

  /// Gives the row's log-sum-exp.
  double forward(const Sequence& sequence, i64 head, i64 query, WeightedRows& out) const {
    const Doubles q = of_query(Heads::q, sequence, head, query);
    Doubles logits(sequence.keys, -HUGE_VAL);
    for (i64 key = 0; key < sequence.keys; ++key) {
      if (sees(sequence, query, key)) logits[key] = logit(q, of_key(Heads::k, sequence, head, key));
    }
    if (sinks_) logits.push_back(sinks_.of_matrix(head));
    const double most = logits.empty() ? -HUGE_VAL : std::ranges::max(logits);
    if (most == -HUGE_VAL) return most;
    double sum = 0;
    for (const double each : logits) sum += std::exp(each - most);
    for (i64 key = 0; key < sequence.keys; ++key) {
      const double weight = std::exp(logits[key] - most) / sum;
      if (weight != 0) out.add(weight, 1e-4 * weight, of_key(Heads::v, sequence, head, key), q_.type);
    }
    return most + std::log(sum);
  }

  /// Adds one pair's term to one of the three gradients.
  void backward(Heads which, const Sequence& sequence, i64 head, i64 query, i64 key, WeightedRows& gradient) const {
    if (!sees(sequence, query, key)) return;
    const Doubles q = of_query(Heads::q, sequence, head, query), k = of_key(Heads::k, sequence, head, key);
    const Doubles of_out = of_query(Heads::of_out, sequence, head, query), v = of_key(Heads::v, sequence, head, key);
    const double capped = logit(q, k),
                 probability =
                     std::exp(capped - log_sum_exp_.of_matrix(head, sequence.first_query + query, sequence.batch));
    if (which == Heads::of_v) return gradient.add(probability, 1e-4 * probability, of_out, q_.type);
    const double slope = options_.soft_cap ? 1 - std::pow(capped / *options_.soft_cap, 2) : 1;
    Doubles scaled = which == Heads::of_q ? k : q;
    for (double& each : scaled) each *= scale();
    gradient.add(probability * slope * (dot(of_out, v) - delta(sequence, head, query)),
                 1e-4 * probability * std::sqrt(dot(of_out, of_out) * dot(v, v)), scaled, q_.type);
  }

  /// Its value and its bound.
  [[nodiscard]] std::pair<double, double> sink_gradient(i64 head) const {
    double sum = 0, bound = 1e-6;
    for (const Sequence& sequence : sequences_) {
      for (i64 query = 0; query < sequence.queries; ++query) {
        const double share = std::exp(sinks_.of_matrix(head) -
                                      log_sum_exp_.of_matrix(head, sequence.first_query + query, sequence.batch));
        const double term = share * delta(sequence, head, query);
        sum -= term;
        bound += 1e-4 * (std::abs(term) + share);
      }
    }
    return {sum, bound};
  }

  [[nodiscard]] i64 group() const { return q_.heads / k_.heads; }

 private:
  /// The view of 64-bit integers is one of doubles, and its bits are the numbers.
  static i64 integer(const HostHeads& list, i64 row, i64 col = 0) {
    return static_cast<int>(list.bits_at(0, 0, row, col));
  }

  [[nodiscard]] double scale() const { return options_.scale.value_or(1 / std::sqrt(q_.size)); }

  [[nodiscard]] bool sees(const Sequence& sequence, i64 query, i64 key) const {
    const i64 own = options_.causal == Causal::top_left ? query : query + sequence.keys - sequence.queries;
    const bool is_causal = options_.causal != Causal::none || is_paged_;
    return !(is_causal && key > own) && own - key <= options_.window.left.value_or(own - key) &&
           key - own <= options_.window.right.value_or(key - own);
  }

  [[nodiscard]] double logit(const Doubles& q, const Doubles& k) const {
    const double plain = scale() * dot(q, k);
    return options_.soft_cap ? *options_.soft_cap * std::tanh(plain / *options_.soft_cap) : plain;
  }

  [[nodiscard]] double delta(const Sequence& sequence, i64 head, i64 query) const {
    return dot(of_query(Heads::out, sequence, head, query), of_query(Heads::of_out, sequence, head, query)) -
           (of_log_sum_exp_ ? of_log_sum_exp_.of_matrix(head, sequence.first_query + query, sequence.batch) : 0);
  }

  [[nodiscard]] Doubles of_query(Heads which, const Sequence& sequence, i64 head, i64 query) const {
    return inputs_[which].row(sequence.batch, head, sequence.first_query + query);
  }

  /// The head is one of q's.
  [[nodiscard]] Doubles of_key(Heads which, const Sequence& sequence, i64 head, i64 key) const {
    if (!is_paged_) return inputs_[which].row(sequence.batch, head / group(), sequence.first_key + key);
    const HostHeads& scales = which == Heads::k ? k_scale_ : v_scale_;
    return inputs_[which].row(integer(page_table_, sequence.index, key / k_.length), head / group(), key % k_.length,
                              scales ? scales.of_matrix(head / group()) : 1);
  }

  const AttentionOptions& options_;
  bool is_paged_;
  ConstHeadsView q_, k_;
  ops::ForEachHeads<HostHeads> inputs_;
  HostHeads sinks_, log_sum_exp_, of_log_sum_exp_, page_table_, k_scale_, v_scale_;
  std::vector<Sequence> sequences_;
};

/// The first and the last are always among them.
std::vector<i64> rows_to_check(i64 rows, i64 work_of_each) {
  const i64 count = std::min(rows, std::max<i64>((i64{1} << 23) / std::max<i64>(work_of_each, 1), 3));
  std::mt19937_64 random(rows);
  std::vector<i64> chosen(count);
  for (i64 i = 0; i < count; ++i)
    chosen[i] = count == rows || i == 0 ? i : i == 1 ? rows - 1 : static_cast<i64>(random() % rows);
  return chosen;
}

}  // namespace

AttentionVerifier::AttentionVerifier(runtime::Device& device, const ops::AttentionCall& call) : device_(&device) {
  const ops::AttentionProblem problem = ops::describe(call);
  const AttentionDefinition definition(device, call);
  Result totals{"log_sum_exp", ops::as_heads(call.options.log_sum_exp.value_or(MatrixView{}))};
  for (const Heads which : ops::all_heads) {
    if (!ops::is_written(call.pass, which)) continue;
    const ConstHeadsView& view = call.tensors[which];
    const bool of_keys = which >= Heads::of_k;
    Result& result = results_.emplace_back(Result{which == Heads::out    ? "out"
                                                  : which == Heads::of_q ? "q's gradient"
                                                  : which == Heads::of_k ? "k's gradient"
                                                                         : "v's gradient",
                                                  view});
    for (const i64 i : rows_to_check(view.batch * view.heads * view.length,
                                     view.size * (of_keys ? problem.queries * problem.group() : problem.keys))) {
      const i64 row = i % view.length, head = i / view.length % view.heads, batch = i / view.length / view.heads;
      WeightedRows sum(view.size);
      double total = -HUGE_VAL;
      if (const auto* const sequence = definition.sequence_at(batch, row, of_keys); sequence != nullptr && of_keys) {
        for (i64 j = 0; j < sequence->queries * definition.group(); ++j)
          definition.backward(which, *sequence, head * definition.group() + j / sequence->queries,
                              j % sequence->queries, row - sequence->first_key, sum);
      } else if (sequence != nullptr && which == Heads::of_q) {
        for (i64 key = 0; key < sequence->keys; ++key)
          definition.backward(which, *sequence, head, row - sequence->first_query, key, sum);
      } else if (sequence != nullptr) {
        total = definition.forward(*sequence, head, row - sequence->first_query, sum);
      }
      for (i64 col = 0; col < view.size; ++col)
        result.elements.push_back(
            {{batch, head, row, col}, sum.values[col], sum.bounds[col] + (sum.bounds[col] > 0 ? 0x1p-24 : 0)});
      totals.elements.push_back({{batch, 0, head, row}, total, is_finite(total) ? 1e-4 * (1 + std::abs(total)) : 0});
    }
  }
  if (call.gradients == nullptr && call.options.log_sum_exp) results_.push_back(std::move(totals));
  if (call.gradients != nullptr && call.gradients->of_sinks) {
    Result& result = results_.emplace_back(Result{"the sinks' gradient", ops::as_heads(*call.gradients->of_sinks)});
    for (const i64 head : rows_to_check(problem.heads, problem.batch() * problem.queries * problem.size)) {
      const auto [value, bound] = definition.sink_gradient(head);
      result.elements.push_back({{0, 0, head, 0}, value, bound});
    }
  }
}

Verdict AttentionVerifier::verify(const std::vector<const DeviceMatrix*>& results,
                                  const std::function<void()>& run) const {
  for (const DeviceMatrix* const result : results) result->poison();
  run();
  device_->synchronize();
  Verdict verdict;
  for (const auto& [name, view, elements] : results_) {
    const HostHeads found(*device_, view);
    for (const auto& [at, value, bound] : elements) {
      const double got = found(at[0], at[1], at[2], at[3]), share = got == value ? 0 : std::abs(got - value) / bound;
      ++verdict.checked;
      verdict.worst = std::max(verdict.worst, share);
      if (!(share <= 1) && verdict.wrong++ == 0)
        verdict.fault = fmt::format("{} at [{}] is {}, not {}", name, fmt::join(at, ", "), got, value);
    }
    // Poison fills whole rows, so one element of each tells.
    const u64 poison = (u64{1} << bits(view.type)) - 1;
    for (i64 i = 0; verdict.correct() && i < view.batch * view.heads * view.length; ++i) {
      if (found.bits_at(i / view.length / view.heads, i / view.length % view.heads, i % view.length, i % view.size) ==
          poison)
        verdict.fault = fmt::format("a row of {} was not written", name);
    }
    verdict.elements += view.batch * view.heads * view.length * view.size;
  }
  if (!std::ranges::all_of(results, &DeviceMatrix::guards_intact)) verdict.fault = "memory around a result was written";
  return verdict;
}

}  // namespace heddle::harness
