// Each value is worked out in double, together with how far rounding may have taken the kernel's from it.
#include "harness/verify_epilogue.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numbers>

#include "ops/expression/epilogue.hpp"

namespace heddle::harness {
namespace {

using expression::Node;
using Arguments = std::array<double, 3>;
using Definition = double (*)(const Arguments&);

double rounded(Type type, double x) { return decode(type, encode(type, saturated(type, x))); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double gelu_tanh_slope(double x) {
  const double scale = std::sqrt(8 / std::numbers::pi), cubic = scale * (x + 0.044715 * x * x * x);
  return logistic(cubic) * (1 + x * logistic(-cubic) * scale * (1 + 3 * 0.044715 * x * x));
}
double most(double a, double b) { return a < b || is_nan(b) ? b : a; }
double least(double a, double b) { return -most(-a, -b); }

Definition definition_of(std::string_view name) {
  // clang-format off
#define HEDDLE_DEFINE(name, value) {name, [](const Arguments& all) -> double { [[maybe_unused]] const auto [x, y, z] = all; return value; }}
  static const std::map<std::string_view, Definition> definitions = {
      HEDDLE_DEFINE("+", x + y), HEDDLE_DEFINE("-", x - y), HEDDLE_DEFINE("*", x * y), HEDDLE_DEFINE("/", x / y),
      HEDDLE_DEFINE("-x", -x), HEDDLE_DEFINE("<", x < y), HEDDLE_DEFINE("<=", x <= y), HEDDLE_DEFINE(">", x > y),
      HEDDLE_DEFINE(">=", x >= y), HEDDLE_DEFINE("==", x == y), HEDDLE_DEFINE("!=", x != y),
      HEDDLE_DEFINE("where", x != 0 ? y : z), HEDDLE_DEFINE("abs", std::fabs(x)), HEDDLE_DEFINE("min", least(x, y)),
      HEDDLE_DEFINE("max", most(x, y)), HEDDLE_DEFINE("clamp", least(most(x, y), z)),
      HEDDLE_DEFINE("round", std::rint(x)), HEDDLE_DEFINE("floor", std::floor(x)), HEDDLE_DEFINE("ceil", std::ceil(x)),
      HEDDLE_DEFINE("sqrt", std::sqrt(x)), HEDDLE_DEFINE("rsqrt", 1 / std::sqrt(x)), HEDDLE_DEFINE("exp", std::exp(x)),
      HEDDLE_DEFINE("log", std::log(x)), HEDDLE_DEFINE("pow", std::pow(x, y)), HEDDLE_DEFINE("tanh", std::tanh(x)),
      HEDDLE_DEFINE("erf", std::erf(x)), HEDDLE_DEFINE("relu", most(x, 0)), HEDDLE_DEFINE("sigmoid", logistic(x)),
      HEDDLE_DEFINE("leaky_relu", x < 0 ? x * y : x), HEDDLE_DEFINE("silu", x * logistic(x)),
      HEDDLE_DEFINE("gelu", x * std::erfc(-x / std::numbers::sqrt2) / 2),
      HEDDLE_DEFINE("gelu_tanh", x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x))),
      HEDDLE_DEFINE("dgelu", std::erfc(-x / std::numbers::sqrt2) / 2 + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi)),
      HEDDLE_DEFINE("dgelu_tanh", gelu_tanh_slope(x)),
      HEDDLE_DEFINE("hardswish", x * std::clamp(x + 3, 0.0, 6.0) / 6),
      HEDDLE_DEFINE("softplus", x > 40 ? x : std::log1p(std::exp(x))), HEDDLE_DEFINE("f32", rounded(Type::f32, x)),
      HEDDLE_DEFINE("f16", rounded(Type::f16, x)), HEDDLE_DEFINE("bf16", rounded(Type::bf16, x)),
      HEDDLE_DEFINE("e4m3", rounded(Type::e4m3, x)), HEDDLE_DEFINE("e5m2", rounded(Type::e5m2, x)),
      HEDDLE_DEFINE("s8", rounded(Type::s8, x)), HEDDLE_DEFINE("u8", rounded(Type::u8, x))};
#undef HEDDLE_DEFINE
  // clang-format on
  return definitions.at(name);
}

class Evaluator {
 public:
  Evaluator(const Product& product, const Epilogue& epilogue, bool interleaved, bool narrow_results)
      : program_(expression::parse(epilogue.empty() ? "acc" : epilogue.expression)),
        product_(product),
        unit_(product.d.type == Type::f64 ? 0x1p-52 : 0x1p-23),
        interleaved_(interleaved),
        narrow_results_(narrow_results) {
    for (const auto& [name, value] : epilogue.inputs) {
      const double* const number = std::get_if<double>(&value);
      inputs_[name] = number != nullptr ? Operand{number, Type::f64, 64} : operand_of(std::get<ConstMatrixView>(value));
    }
  }

  /// The node that an output stores. D has no name.
  [[nodiscard]] int node_of(const std::string& name) const {
    return name.empty() ? program_.result : program_.node_of(name);
  }
  [[nodiscard]] const Node& node(int index) const { return program_.nodes[index]; }

  /// The columns of a value that depends on the product.
  [[nodiscard]] i64 cols_of(int index) const {
    std::vector<bool> is_full;
    for (const Node& each : program_.nodes) {
      const bool takes_half = each.kind == Node::Kind::gate || each.kind == Node::Kind::up;
      const bool reads_full = std::ranges::any_of(each.arguments, [&](int i) -> bool { return is_full[i]; });
      is_full.push_back(each.kind == Node::Kind::product || (reads_full && !takes_half));
    }
    return is_full[index] || !program_.gated() ? product_.n : product_.n / 2;
  }

  /// Adds a term to a reduction.
  void combine(const Node& reduction, Estimate& total, const Estimate& term) const {
    if (reduction.function->name == "max") {
      total = {most(total.value, term.value), most(total.error, term.error)};
    } else {
      // No term goes through more than a few hundred additions.
      total = {total.value + term.value, total.error + term.error + 256 * unit_ * std::fabs(term.value)};
    }
  }

  /// `row` counts through the whole batch.
  Estimate at(int node, i64 row, i64 col) {
    known_.clear();
    row_ = row;
    return value(node, col);
  }

  std::function<void(i64 row, i64 col)> before_sum;

 private:
  Estimate value(int index, i64 col) {
    const auto found = known_.find({index, col});
    return found != known_.end() ? found->second : known_[{index, col}] = compute(program_.nodes[index], col);
  }

  Estimate compute(const Node& node, i64 col) {
    const auto given = [&](double x) {
      return Estimate{x, is_finite(x) ? std::fabs(x - rounded(product_.d.type, x)) : 0};
    };
    switch (node.kind) {
      case Node::Kind::number: return given(node.number);
      case Node::Kind::input: return given(inputs_.at(node.name)(row_ / product_.m, row_ % product_.m, col));
      case Node::Kind::gate: return value(node.arguments[0], interleaved_ ? 2 * col : col);
      case Node::Kind::up: return value(node.arguments[0], interleaved_ ? 2 * col + 1 : col + product_.n / 2);
      case Node::Kind::call: return call(node, col);
      case Node::Kind::product:
      case Node::Kind::reduction: break;
    }
    if (before_sum) before_sum(row_, col);
    const Sample sum = work_out(product_, row_, col);
    return {sum.exact, sum.bound};
  }

  /// The function is tried at every corner of the box in which its arguments may lie.
  Estimate call(const Node& node, i64 col) {
    const std::string_view name = node.function->name;
    const Definition function = definition_of(name);
    // Beyond plain arithmetic, a function's own error is a few units, both in its result and in its argument.
    const bool is_function = node.function->cost > 2 && !node.function->discontinuous;
    Arguments middle = {}, errors = {};
    for (int i = 0; i < node.function->arity; ++i) {
      const Estimate argument = value(node.arguments[i], col);
      middle[i] = argument.value;
      errors[i] =
          argument.error + (is_function && is_finite(argument.value) ? 4 * unit_ * std::fabs(argument.value) : 0);
    }
    Estimate result{function(middle)};
    for (int corner = 0; corner < 1 << node.function->arity; ++corner) {
      Arguments moved = middle;
      for (int i = 0; i < 3; ++i) moved[i] += (corner >> i & 1) != 0 ? errors[i] : -errors[i];
      // A condition is most in doubt at 0, and an exponent may have to stay whole.
      if (name == "where" && std::fabs(middle[0]) <= errors[0] && (corner & 1) == 0) moved[0] = 0;
      if (name == "pow" && middle[0] < 0) moved[1] = middle[1];
      const double other = function(moved);
      if (other != result.value && !(is_nan(other) && is_nan(result.value))) {
        result.error = most(result.error, std::fabs(other - result.value));
      }
    }
    if ((name == "==" || name == "!=") && std::fabs(middle[0] - middle[1]) < errors[0] + errors[1]) result.error = 1;
    if (node.function->discontinuous || !is_finite(result.value)) return result;
    const double size = std::fabs(result.value);
    result.error += is_function ? 8 * unit_ * size + 0x1p-119 : unit_ * size;
    // These are differences, so their errors do not shrink with their values.
    if (name.starts_with("dgelu")) result.error += name == "dgelu" && narrow_results_ ? 0x1p-11 : 16 * unit_;
    if (name == "gelu" && narrow_results_) result.error += 0x1p-12 * (size + 1e-6);
    if (unit_ == 0x1p-23 && size + result.error >= 0x1p128) result.error = power_of_two(1024);
    return result;
  }

  expression::Program program_;
  const Product& product_;
  double unit_;
  bool interleaved_;
  bool narrow_results_;
  std::map<std::string, Operand> inputs_;
  std::map<std::pair<int, i64>, Estimate> known_;
  i64 row_ = 0;
};

/// Changes what is expected from a value to its reduction, whose shape the result has. Returns the terms of each
/// element.
i64 reduce(ExpectedResult& expected, const Evaluator& evaluator, int node, i64 batch) {
  const ConstMatrixView& stored = expected.stored;
  const i64 m = std::exchange(expected.rows, stored.rows);
  const i64 matrices = batch / stored.batch, rows = m / stored.rows,
            cols = stored.cols == 1 ? evaluator.cols_of(node) : 1;
  expected.value = [=, &evaluator, term = expected.value](i64 row, i64 col) {
    const auto term_at = [&](i64 i) {
      return term((row / stored.rows + i / cols / rows) * m + row % stored.rows + i / cols % rows, col + i % cols);
    };
    Estimate total = term_at(0);
    for (i64 i = 1; i < matrices * rows * cols; ++i) evaluator.combine(evaluator.node(node), total, term_at(i));
    return total;
  };
  return matrices * rows * cols;
}

}  // namespace

MovedRows moved_by_indices(const ProductViews& views) {
  MovedRows moved;
  const ConstMatrixView a = views.a, d = views.results[0];
  if (const std::optional<Indices> sources = views.options.a_rows) {
    moved.gather = [a, picked = *sources](std::int64_t row, std::byte* elements) {
      const ConstMatrixView line = rows_of(matrix_at(a, row / picked.count), picked.data[row % picked.count], 1);
      for (i64 col = 0; col < a.cols; ++col)
        store_bits(bits(a.type), elements, col, load_bits(bits(a.type), line.data, col * a.col_stride));
    };
  }
  if (const std::optional<Indices> targets = views.options.d_rows) {
    std::vector<std::int64_t>& all = moved.scatter.emplace();
    for (i64 i = 0; i < d.batch; ++i) all.insert(all.end(), targets->data, targets->data + targets->count);
  }
  return moved;
}

void check_product(Verdict& verdict, const ProductViews& views, const MovedRows& moved, double share) {
  const auto any_result = [&](auto test) { return std::ranges::any_of(views.results, test, &ConstMatrixView::type); };
  const ConstMatrixView& a = views.a;
  const GemmOptions& options = views.options;
  const bool in_double =
      a.type == Type::f64 || any_result([](Type type) { return type == Type::f64 || type == Type::s32; });
  Product product =
      product_of(a, views.b, {.type = in_double ? Type::f64 : Type::f32, .batch = views.results[0].batch}, options);
  std::vector<std::byte> gathered(moved.gather || moved.terms ? bytes_of(a.type, 1, a.cols) : 0), of_b = gathered;
  if (moved.gather || moved.terms) product.a = {gathered.data(), a.type, bits(a.type), 0, 1};
  if (moved.terms) product.b = {of_b.data(), views.b.type, bits(views.b.type), 1, 0};
  if (options.a_rows) product.m = options.a_rows->count;
  const auto name_of = [&](std::size_t i) { return i == 0 ? "" : options.epilogue.outputs[i - 1].name; };
  bool narrow_results = true;
  for (std::size_t i = 0; i < views.results.size(); ++i) {
    const Type type = views.results[i].type;
    narrow_results &=
        (!is_integer(type) && bits(type) <= 16) || ops::outline_of(options.epilogue.expression).reduces(name_of(i));
  }
  Evaluator evaluator(product, options.epilogue, views.interleaved, narrow_results);
  if (moved.terms)
    evaluator.before_sum = [&](i64 row, i64 col) { moved.terms(row, col, gathered.data(), of_b.data()); };

  const i64 for_whole = std::clamp((i64{1} << 24) / std::max(product.k, i64{1}), i64{1} << 10, i64{1} << 16);
  const i64 most_samples = std::max(static_cast<i64>(std::ceil(share * static_cast<double>(for_whole))), i64{16});
  for (std::size_t i = 0; i < views.results.size(); ++i) {
    const std::string name = name_of(i);
    const int node = evaluator.node_of(name);
    const bool reduces = evaluator.node(node).kind == Node::Kind::reduction;
    const auto value = [&, stored = reduces ? evaluator.node(node).arguments[0] : node](i64 row, i64 col) {
      if (moved.gather) moved.gather(row, gathered.data());
      return evaluator.at(stored, row, col);
    };
    ExpectedResult expected{i == 0 ? "D" : name, views.results[i], product.m, value};
    if (reduces) {
      const i64 terms = reduce(expected, evaluator, node, views.results[0].batch);
      if (static_cast<double>(terms) * static_cast<double>(product.k) > 0x1p32)
        throw Error("the reduction '" + name + "' has too many terms for the host to verify; use a smaller product");
      check_elements(verdict, expected, ceil_div(most_samples, terms));
      continue;
    }
    if (i == 0 && moved.scatter) expected.scatter = *moved.scatter;
    check_elements(verdict, expected, most_samples);
  }
}

void check_rows_not_named(Verdict& verdict, const ConstMatrixView& d, const std::vector<std::int64_t>& named) {
  std::vector<bool> is_named(d.rows);
  for (const std::int64_t row : named) {
    if (row >= 0) is_named[row] = true;
  }
  for (i64 row = 0; row < d.rows; ++row) {
    if (!is_named[row] && !is_untouched(rows_of(d, row, 1))) verdict.fault = "a row that no index names was written";
  }
}

Verdict verify_epilogue(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                        const std::vector<const DeviceMatrix*>& results, const GemmOptions& options,
                        const std::function<void()>& run, const std::optional<MovedRows>& given) {
  HostCopies copies(device);
  const ProductViews views = copies.of(ProductViews{a, b, options, run_on_poison(device, results, run)});
  const MovedRows by_indices = moved_by_indices(views);
  const MovedRows& moved = given ? *given : by_indices;
  Verdict verdict;
  check_product(verdict, views, moved, 1);
  if (moved.scatter) check_rows_not_named(verdict, views.results[0], *moved.scatter);
  check_guards(verdict, results);
  return verdict;
}

}  // namespace heddle::harness
