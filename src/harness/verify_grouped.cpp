// A group is a plain product of parts of the matrices, and a layer is two grouped products and a weighted sum.
#include "harness/verify_grouped.hpp"

#include <algorithm>
#include <span>

#include "harness/verify_epilogue.hpp"

namespace heddle::harness {
namespace {

/// The product of one group, which has `size` rows, columns or terms from `first` on.
ProductViews part_of(const ProductViews& whole, GroupsOf axis, i64 group, i64 first, i64 size) {
  ProductViews part = whole;
  part.a = matrix_at(whole.a, group);
  part.b = matrix_at(whole.b, group);
  for (ConstMatrixView* const view : part.elementwise_views()) {
    *view = matrix_at(*view, group);
    // The rows of B's scales lie along K.
    if (axis != GroupsOf::n && part.options.b_scale && view == &*part.options.b_scale) continue;
    if (axis != GroupsOf::k) *view = axis == GroupsOf::n ? columns_of(*view, first, size) : rows_of(*view, first, size);
  }
  if (axis == GroupsOf::k) {
    part.a = columns_of(part.a, first, size);
    part.b = rows_of(part.b, first, size);
  } else if (axis == GroupsOf::n) {
    part.b = columns_of(part.b, first, size);
  } else if (!whole.options.a_rows) {
    part.a = rows_of(part.a, first, size);
  }
  for (std::optional<Indices>* const indices : {&part.options.a_rows, &part.options.d_rows}) {
    if (indices->has_value()) *indices = {(*indices)->data + first, size};
  }
  if (whole.options.d_rows) part.results[0] = whole.results[0];
  return part;
}

bool is_zero(const ConstMatrixView& view) {
  const Operand stored = operand_of(view);
  for (i64 i = 0; i < view.rows * view.cols; ++i) {
    if (stored(0, i / view.cols, i % view.cols) != 0) return false;
  }
  return true;
}

/// The rows of a scattered D have no place for what is in no group, so they are left to the caller.
void check_rest(Verdict& verdict, const ProductViews& rest, bool zero_rest) {
  for (const ConstMatrixView& result : std::span(rest.results).subspan(rest.options.d_rows ? 1 : 0)) {
    verdict.elements += result.rows * result.cols;
    verdict.checked += result.rows * result.cols;
    if (zero_rest ? is_zero(result) : is_untouched(result)) continue;
    ++verdict.wrong;
    verdict.fault = zero_rest ? "an element that is in no group is not zero" : "an element in no group was written";
  }
}

/// The tokens' choices, sorted by expert and otherwise in their own order. Each choice is a row of the products.
struct SortedChoices {
  std::vector<std::int32_t> offsets, token_of_row, row_of_choice;

  SortedChoices(const ConstMatrixView& experts, i64 count)
      : token_of_row(experts.rows * experts.cols), row_of_choice(token_of_row.size(), -1) {
    const Operand chosen = operand_of(experts);
    std::vector<std::vector<std::int32_t>> choices_of(count);
    for (std::int32_t i = 0; i < std::ssize(token_of_row); ++i) {
      const auto expert = static_cast<i64>(chosen(0, i / experts.cols, i % experts.cols));
      if (expert >= 0 && expert < count) choices_of[expert].push_back(i);
    }
    std::int32_t row = 0;
    for (const std::vector<std::int32_t>& choices : choices_of) {
      for (const std::int32_t choice : choices) {
        token_of_row[row] = static_cast<std::int32_t>(choice / experts.cols);
        row_of_choice[choice] = row++;
      }
      offsets.push_back(row);
    }
  }
};

DeviceMatrix uploaded(runtime::Device& device, const std::vector<std::int32_t>& list) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(list));
  return DeviceMatrix::upload(device, {Type::s32, 1, std::ssize(list), Order::row, {bytes.begin(), bytes.end()}});
}

const std::int32_t* integers_of(const DeviceMatrix& list) { return static_cast<const std::int32_t*>(list.view().data); }

GemmOptions with_bias(const MoeOptions& layer, std::optional<ConstMatrixView> bias, i64 rows) {
  if (bias) std::tie(bias->rows, bias->row_stride) = std::pair(rows, 0);
  return {.beta = bias ? 1.0 : 0.0, .c = bias, .sum_order = layer.sum_order, .kernel = layer.kernel};
}

void run_with_plan(runtime::Device& device, const ops::GemmCall& call, const std::string& text) {
  const ops::GemmProblem problem = ops::describe(call);
  if (!problem.empty()) ops::run(device, call, ops::planner_for(problem, device.info()).complete(text));
  device.synchronize();
}

/// All three views are on the host.
void check_weighted_sum(Verdict& verdict, const SortedChoices& sorted, const ConstMatrixView& products,
                        const ConstMatrixView& weights, const ConstMatrixView& y) {
  const double unit = products.type == Type::f64 ? 0x1p-52 : 0x1p-23;
  const auto sum_at = [&, term = operand_of(products), weight = operand_of(weights)](i64 token, i64 col) {
    Estimate sum;
    for (i64 j = 0; j < weights.cols; ++j) {
      const i64 row = sorted.row_of_choice[token * weights.cols + j];
      if (row < 0) continue;
      const double weighted = weight(0, token, j) * term(0, row, col);
      sum.value += weighted;
      sum.error += unit * (std::fabs(weighted) + std::fabs(sum.value));
    }
    return is_finite(sum.value) ? sum : Estimate{sum.value};
  };
  check_elements(verdict, {"Y", y, y.rows, sum_at}, i64{1} << 18);
}

}  // namespace

Verdict verify_grouped(runtime::Device& device, const ops::GemmCall& call,
                       const std::vector<const DeviceMatrix*>& results, const std::function<void()>& run) {
  const Groups& groups = *call.groups;
  const GroupsOf axis = groups.axis;
  HostCopies copies(device);
  const ProductViews whole = copies.of(
      ProductViews{call.a_rows.storage, call.b, call.options, run_on_poison(device, results, run), call.interleaved});
  const Indices ends = copies.of(Indices{static_cast<const std::int32_t*>(groups.offsets.data), groups.offsets.rows});
  const bool masked = axis == GroupsOf::masked_m;
  const i64 extent = axis == GroupsOf::n ? call.b.cols : call.a.rows;

  Verdict verdict;
  i64 end = 0;
  for (i64 group = 0; group < ends.count; ++group) {
    const i64 first = masked ? 0 : end;
    end = ends.data[group];
    if (end > first || axis == GroupsOf::k) {
      const ProductViews part = part_of(whole, axis, group, first, end - first);
      const double of_its_matrix =
          axis == GroupsOf::k ? 1 : static_cast<double>(end - first) / static_cast<double>(extent);
      const double worst_before = std::max(verdict.worst, 1.0);
      check_product(verdict, part, moved_by_indices(part), of_its_matrix / static_cast<double>(call.d.batch));
      if (verdict.worst > worst_before) verdict.fault = "in group " + std::to_string(group) + ", " + verdict.fault;
    }
    if (masked) check_rest(verdict, part_of(whole, axis, group, end, extent - end), groups.zero_rest);
  }
  if (!masked && axis != GroupsOf::k) check_rest(verdict, part_of(whole, axis, 0, end, extent - end), groups.zero_rest);
  if (const std::optional<Indices> targets = whole.options.d_rows)
    check_rows_not_named(verdict, whole.results[0], {targets->data, targets->data + end});
  check_guards(verdict, results);
  return verdict;
}

Verdict verify_moe(runtime::Device& device, const ops::Plan& plan, const ops::MoeCall& call,
                   const std::vector<const DeviceMatrix*>& results, const std::function<void()>& run) {
  const MoeOptions& options = call.options;
  const IndexView& experts = call.experts;
  const i64 rows = experts.rows * experts.cols;
  HostCopies copies(device);
  const SortedChoices sorted(copies.of(ConstMatrixView{experts.data, Type::s32, experts.rows, experts.cols,
                                                       experts.row_stride, experts.col_stride}),
                             call.gate_up.batch);
  const DeviceMatrix offsets = uploaded(device, sorted.offsets), tokens = uploaded(device, sorted.token_of_row);
  const DeviceMatrix hidden(device, {call.x.type, rows, call.down.rows});
  const DeviceMatrix products(device, {call.x.type, rows, call.down.cols});
  const Groups groups = {.offsets = index_view(integers_of(offsets), call.gate_up.batch),
                         .zero_rest = results.size() > 1};
  GemmOptions first_options = with_bias(options, options.gate_up_bias, rows);
  first_options.epilogue = options.activation;
  first_options.a_rows = {integers_of(tokens), rows};
  const GemmOptions second_options = with_bias(options, options.down_bias, rows);
  ops::GemmCall first = ops::grouped_call(call.x, call.gate_up, hidden.view(), groups, first_options);
  first.interleaved = options.interleaved;
  const ops::GemmCall second = ops::grouped_call(hidden.view(), call.down, products.view(), groups, second_options);
  const std::size_t slash = plan.text.find('/');
  const auto within = [](const char* product, Verdict verdict) {
    verdict.fault = std::string("in the ") + product + " product, " + verdict.fault;
    return verdict;
  };

  // The activation's further outputs are checked as the layer leaves them, so it runs after the first product.
  std::vector<const DeviceMatrix*> first_results = results;
  first_results[0] = &hidden;
  const Verdict of_first = verify_grouped(device, first, first_results, [&] {
    run_with_plan(device, first, plan.text.substr(0, slash));
    run_on_poison(device, results, run);
  });
  if (!of_first.correct()) return within("first", of_first);
  const Verdict of_second =
      verify_grouped(device, second, {&products}, [&] { run_with_plan(device, second, plan.text.substr(slash + 1)); });
  if (!of_second.correct()) return within("second", of_second);

  Verdict verdict = {.worst = std::max(of_first.worst, of_second.worst)};
  check_weighted_sum(verdict, sorted, copies.of(products.view()), copies.of(call.weights), copies.of(call.y));
  check_guards(verdict, results);
  return verdict;
}

}  // namespace heddle::harness
