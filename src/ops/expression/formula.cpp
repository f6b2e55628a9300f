#include "ops/expression/formula.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <map>
#include <utility>

#include "heddle/kernel/epilogue/formula.hpp"

namespace heddle::expression {
namespace {

using Kind = Node::Kind;
using std::to_string;

/// One of the CUDA patterns of functions.hpp, applied to the variables that hold its arguments.
std::string call_of(std::string_view pattern, std::vector<std::string> arguments) {
  arguments.resize(max_arity);
  return fmt::format(fmt::runtime(pattern), arguments[0], arguments[1], arguments[2]);
}

/// The item's index in the list, to which it is added if it is new.
template <class T>
int index_in(std::vector<T>& list, const T& item) {
  const auto index = std::ranges::find(list, item) - list.begin();
  if (index == std::ssize(list)) list.push_back(item);
  return static_cast<int>(index);
}

/// Results of 32-bit integers are computed in double, because a float cannot hold every such integer exactly.
bool needs_double(const Signature& signature) {
  const auto is_wide = [](Type type) { return type == Type::f64 || (is_integer(type) && bits(type) == 32); };
  return signature.sum == Type::f64 || is_wide(signature.result) ||
         std::ranges::any_of(signature.outputs, is_wide, &Operand::type);
}

/// The fast forms of functions have errors of up to 2^-11. They are allowed only if every matrix is rounded to a float
/// of 16 bits or fewer, which hides such an error, and no discontinuous function can enlarge it.
bool allows_fast_math(const Signature& signature, const Checked& checked) {
  const auto discontinuous = [](const Node& node) { return node.function != nullptr && node.function->discontinuous; };
  const auto is_narrow = [](Type type) { return !is_integer(type) && bits(type) <= 16; };
  for (std::size_t i = 0; i < checked.outputs.size(); ++i) {
    if (checked.outputs[i].kept == Kept::all && !is_narrow(signature.outputs[i].type)) return false;
  }
  return !needs_double(signature) && is_narrow(signature.result) &&
         std::ranges::none_of(checked.program.nodes, discontinuous);
}

class Generator {
 public:
  Generator(const Signature& signature, bool general)
      : signature_(signature),
        general_(general),
        checked_(check(signature)),
        in_double_(needs_double(signature)),
        fast_math_(allows_fast_math(signature, checked_)) {}

  Formula run() && {
    formula_.gated = checked_.program.gated();
    formula_.in_double = in_double_;
    for (int i = 0; i < std::ssize(checked_.outputs); ++i) checked_.outputs[i].kept == Kept::all ? store(i) : reduce(i);
    const std::string result = fragment(checked_.program.result, Side::whole);
    if (in_double_) formula_.cost *= 3;
    formula_.registers += in_double_ || formula_.cost > 32 ? 32 : 0;
    formula_.registers = std::max(formula_.registers, 4);
    formula_.body = fmt::format(
        R"(: FormulaEpilogue<{0}> {{
  template <int Rows, int Cols, int Threads, class At>
  HEDDLE_DEVICE void prefetch(const At& at) const {{
{1}  }}
  template <class Sum, class At>
  HEDDLE_DEVICE auto operator()(const Sum& sum, {2}const At& at) const {{
{3}{4}{5}    return {6};
  }}
}})",
        in_double_ ? "double" : "float", prefetches_, formula_.gated ? "const Sum& up, " : "", loads_, maps_, stores_,
        result);
    return std::move(formula_);
  }

 private:
  /// One call of `map`, which is a loop over the elements that a thread holds.
  struct Loop {
    std::vector<std::string> fragments = {"sum"};
    std::string lines;
    std::map<std::pair<int, Side>, std::string> variables;
  };

  [[nodiscard]] const Node& node(int index) const { return checked_.program.nodes[index]; }

  [[nodiscard]] std::string matrix(int index) const {
    const MatrixSlot& slot = formula_.matrices[index];
    const Operand& operand = (slot.is_output ? signature_.outputs : signature_.inputs)[slot.operand];
    const char* const orders[] = {"row", "col", "any"};
    const char* const extents[2][2] = {{"matrix", "column"}, {"row", "scalar"}};
    const std::vector<int>& by_tma = slot.is_output ? formula_.tma_outputs : formula_.tma_inputs;
    const auto place = std::ranges::find(by_tma, index);
    return fmt::format("operand<Type::{}, Order::{}, Extent::{}, {}>({})", name(operand.type),
                       general_ ? "any" : orders[static_cast<int>(operand.order)],
                       general_ || slot.is_output ? "matrix" : extents[operand.rows == 1][operand.cols == 1],
                       place == by_tma.end() ? -1 : place - by_tma.begin(), index);
  }

  /// Counts what threads need to move a whole matrix, and offers the matrix to TMA if that can move it instead.
  void add_matrix(int index, const Operand& operand) {
    const MatrixSlot& slot = formula_.matrices[index];
    const int registers = (slot.is_output ? 24 : 8) + bits(operand.type);
    formula_.matrix_bits += bits(operand.type);
    formula_.registers += registers;
    std::vector<int>& by_tma = slot.is_output ? formula_.tma_outputs : formula_.tma_inputs;
    // The up half must start on 16 bytes too.
    if (general_ || !operand.suits_tma || (slot.side != Side::whole && operand.cols % 16 != 0)) return;
    if (std::ssize(by_tma) == detail::most_tma_operands) return;
    by_tma.push_back(index);
    formula_.tma_registers += registers;
  }

  [[nodiscard]] std::vector<Side> sides_of(const Stored& output) const {
    return formula_.gated && output.width == Width::full ? std::vector{Side::gate, Side::up} : std::vector{Side::whole};
  }

  void store(int index) {
    for (const Side side : sides_of(checked_.outputs[index])) {
      const std::string values = fragment(checked_.outputs[index].node, side);
      const int slot = index_in(formula_.matrices, {true, index, side});
      add_matrix(slot, signature_.outputs[index]);
      stores_ += "    " + matrix(slot) + ".write(" + values + ", at);\n";
      formula_.cost += 3;
    }
  }

  void reduce(int index) {
    const Stored& output = checked_.outputs[index];
    const char* const combine = output.is_maximum ? "Largest" : "Total";
    const auto write = [&](Side side, const std::string& values) {
      stores_ += fmt::format("    write_partial_results<{}, {}>(matrices[{}], {}, at);\n", combine,
                             output.kept == Kept::each_col ? "partial.row, Order::row" : "partial.col, Order::col",
                             index_in(formula_.matrices, {true, index, side}), values);
      formula_.cost += output.kept == Kept::each_col ? 3 : 2;
    };
    const std::vector<Side> sides = sides_of(output);
    // A row's two halves end in the same result, so they are combined first.
    const bool joins_halves = sides.size() == 2 && output.kept == Kept::each_row;
    if (joins_halves) {
      const std::string gate = fragment(output.node, Side::gate), up = fragment(output.node, Side::up);
      write(Side::whole, fmt::format("map({}{{}}, {}, {})", combine, gate, up));
    } else {
      for (const Side side : sides) write(side, fragment(output.node, side));
    }
    formula_.registers += 8;
    formula_.reductions.push_back({index, output.kept, joins_halves || output.width == Width::half, output.is_maximum});
  }

  /// The name of a fragment that holds the node's values.
  std::string fragment(int index, Side side) {
    Loop loop;
    const std::string result = variable(loop, index, side);
    std::string parameters, arguments;
    for (int i = 0; i < std::ssize(loop.fragments); ++i) {
      parameters += (i == 0 ? "auto e" : ", auto e") + to_string(i);
      arguments += ", " + loop.fragments[i];
    }
    std::string values = fmt::format("y{}", loops_++);
    maps_ += fmt::format("    const auto {} = map([&]({}) {{\n{}      return {};\n    }}{});\n", values, parameters,
                         loop.lines, result, arguments);
    return values;
  }

  /// The name of a variable that holds the node's value for one element.
  std::string variable(Loop& loop, int index, Side side) {
    if (node(index).kind == Kind::gate) return variable(loop, node(index).arguments[0], Side::gate);
    if (node(index).kind == Kind::up) return variable(loop, node(index).arguments[0], Side::up);
    const std::pair key{index, checked_.widths[index] == Width::full ? side : Side::whole};
    if (!loop.variables.contains(key)) {
      // A value that several loops compute is costed once, because the compiler computes it once.
      const bool is_new = std::ssize(costed_) == index_in(costed_, key);
      const auto [text, cost] = value(loop, index, key.second);
      formula_.cost += is_new ? cost : 0;
      const std::string name = fmt::format("v{}", loop.variables.size());
      loop.lines += "      const Real " + name + " = " + text + ";\n";
      loop.variables[key] = name;
    }
    return loop.variables[key];
  }

  struct Value {
    std::string text;
    int cost = 0;
  };

  static std::string element_of(Loop& loop, const std::string& fragment) {
    return "number_cast<Real>(e" + to_string(index_in(loop.fragments, fragment)) + ")";
  }

  Value value(Loop& loop, int index, Side side) {
    const Node& at = node(index);
    if (at.kind == Kind::product)
      return {element_of(loop, side == Side::up ? "up" : "sum"), is_integer(signature_.sum)};
    if (at.kind == Kind::number) return {literal(at)};
    if (at.kind == Kind::input) return input(loop, checked_.inputs[index], side);
    const Function& function = *at.function;
    const auto is_call = [&](int other, std::string_view name) { return node(other).function == find_function(name); };
    const auto argument = [&](int of, int i) { return variable(loop, node(of).arguments[i], side); };

    // A product that is added becomes an explicit fma. The compiler may not fuse any other addition, so every kernel
    // rounds the expression in the same way.
    for (int i = 0; i < 2 && (is_call(index, "+") || is_call(index, "-")); ++i) {
      const int product = at.arguments[i];
      if (!is_call(product, "*")) continue;
      const char* const pattern = is_call(index, "+") ? "fma({0}, {1}, {2})"
                                  : i == 0            ? "fma({0}, {1}, -{2})"
                                                      : "fma(-{0}, {1}, {2})";
      return {call_of(pattern, {argument(product, 0), argument(product, 1), argument(index, 1 - i)}), 1};
    }
    std::vector<std::string> arguments(function.arity);
    for (int i = 0; i < function.arity; ++i) arguments[i] = argument(index, i);
    if (fast_math_ && !function.fast_cuda.empty()) return {call_of(function.fast_cuda, arguments), function.fast_cost};
    return {call_of(function.cuda, arguments), function.cost};
  }

  [[nodiscard]] std::string literal(const Node& at) const {
    if (std::isinf(at.number)) return "__int_as_float(0x7f800000)";
    if (!in_double_ && at.number > std::numeric_limits<float>::max()) {
      checked_.program.fail(at.position, "this number is too large for f32");
    }
    const double rounded = in_double_ ? at.number : static_cast<float>(at.number);
    char digits[32] = {};
    std::to_chars(digits, digits + sizeof digits - 1, rounded, std::chars_format::hex);
    return fmt::format("Real(0x{})", std::string_view(digits));
  }

  Value input(Loop& loop, int index, Side side) {
    const Operand& operand = signature_.inputs[index];
    if (operand.is_number) return {"number(" + to_string(index_in(formula_.numbers, index)) + ")"};
    const bool is_matrix = general_ || (operand.rows != 1 && operand.cols != 1);
    const auto known = std::ssize(formula_.matrices);
    const int slot = index_in(formula_.matrices, {false, index, side});
    const std::string name = fmt::format("x{}", slot);
    if (slot == known) {
      if (is_matrix) add_matrix(slot, operand);
      if (!is_matrix) formula_.registers += operand.rows * operand.cols == 1 ? 1 : bits(operand.type) / 2;
      prefetches_ += "    " + matrix(slot) + ".prefetch<Rows, Cols, Threads>(at);\n";
      loads_ += "    const auto " + name + " = " + matrix(slot) + ".read(sum, at);\n";
    }
    return {element_of(loop, name), is_matrix ? 3 : operand.cols != 1 ? 1 : 0};
  }

  const Signature& signature_;
  const bool general_;
  const Checked checked_;
  const bool in_double_;
  const bool fast_math_;
  Formula formula_;
  std::string prefetches_;
  std::string loads_;
  std::string maps_;
  std::string stores_;
  int loops_ = 0;
  std::vector<std::pair<int, Side>> costed_;
};

}  // namespace

std::string Formula::definition(std::string_view name, Coordinate partial) const {
  const std::string for_reductions = fmt::format(
      "#include \"heddle/kernel/epilogue/partial_results.cuh\"\nconstexpr heddle::Coordinate partial{{{}, {}}};\n",
      partial.row, partial.col);
  return fmt::format(
      "#include \"heddle/kernel/epilogue/formula.cuh\"\n{}namespace heddle::detail {{\nstruct {} {};\n}}\n",
      reductions.empty() ? "" : for_reductions, name, body);
}

Formula generate(const Signature& signature) { return Generator(signature, false).run(); }
Formula generate_for_any_shapes(const Signature& signature) { return Generator(signature, true).run(); }

}  // namespace heddle::expression
