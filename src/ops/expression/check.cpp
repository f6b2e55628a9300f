#include "ops/expression/check.hpp"

#include <algorithm>
#include <string_view>

#include "heddle/layout/error.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::expression {
namespace {

using Kind = Node::Kind;

std::string size_of(std::int64_t rows, std::int64_t cols) { return std::to_string(rows) + "x" + std::to_string(cols); }

class Checker {
 public:
  explicit Checker(const Signature& signature)
      : signature_(signature),
        checked_{parse(signature.expression, signature.role, signature.accumulator)},
        gated_(program().gated()) {}

  Checked run() && {
    check_names();
    for (const Node& node : program().nodes) {
      checked_.inputs.push_back(node.kind == Kind::input ? find_input(node) : -1);
      checked_.widths.push_back(width_of(node, checked_.inputs.back()));
    }
    if (gated_ && checked_.widths[program().result] == Width::full) {
      program().fail(program().nodes[program().result].position,
                     "the expression takes halves, so its result must be half as wide as the product");
    }
    for (const Operand& output : signature_.outputs) checked_.outputs.push_back(stored(output));
    check_uses();
    return std::move(checked_);
  }

 private:
  [[nodiscard]] const Program& program() const { return checked_.program; }
  [[noreturn]] void refuse(const std::string& problem) const { throw Error(signature_.role + ": " + problem); }

  [[nodiscard]] std::int64_t columns(Width width) const { return signature_.cols / (width == Width::half ? 2 : 1); }

  void check_names() const {
    const auto numbers = std::ranges::count(signature_.inputs, true, &Operand::is_number);
    const auto is_in_halves = [&](const Operand& operand) { return gated_ && operand.cols == signature_.cols; };
    const auto matrices = std::ssize(signature_.inputs) - numbers + std::ssize(signature_.outputs) +
                          std::ranges::count_if(signature_.inputs, is_in_halves) +
                          std::ranges::count_if(signature_.outputs, is_in_halves);
    if (numbers > max_numbers) refuse("there may be at most " + std::to_string(max_numbers) + " numbers");
    if (matrices > max_matrices) {
      refuse("there may be at most " + std::to_string(max_matrices) + " inputs in device memory and further outputs" +
             (gated_ ? ", where one that is as wide as the product counts twice" : ""));
    }
    std::vector<std::string_view> seen;
    for (const auto* operands : {&signature_.inputs, &signature_.outputs}) {
      for (const Operand& operand : *operands) {
        if (std::ranges::count(seen, operand.name) > 0) refuse(in_quotes(operand.name) + " is given twice");
        if (operand.name == "acc" || operand.name == "inf") refuse("the name " + in_quotes(operand.name) + " is taken");
        seen.push_back(operand.name);
      }
    }
  }

  [[nodiscard]] int find_input(const Node& node) const {
    const auto& inputs = signature_.inputs;
    const auto found = std::ranges::find(inputs, node.name, &Operand::name);
    if (found != inputs.end()) return static_cast<int>(found - inputs.begin());
    std::vector<std::string_view> known = {"acc"};
    for (const Operand& input : inputs) known.push_back(input.name);
    for (const Assignment& assignment : program().assignments) known.push_back(assignment.name);
    const bool is_function = node.name == "gate" || node.name == "up" || find_function(node.name) != nullptr;
    program().fail(node.position, "there is no input " + in_quotes(node.name) +
                                      (is_function ? "; the function is called as " + node.name + "(...)"
                                                   : suggestion(node.name, known)));
  }

  [[nodiscard]] Width width_of_input(const Node& node, const Operand& input) const {
    if (input.rows == 1 || input.rows == signature_.rows) {
      if (input.cols == 1 || (input.cols == 0 && signature_.cols == 0)) return Width::any;
      if (input.cols == columns(Width::full)) return Width::full;
      if (gated_ && input.cols == columns(Width::half)) return Width::half;
    }
    const std::int64_t rows = signature_.rows, cols = signature_.cols;
    program().fail(node.position, in_quotes(input.name) + " is " + size_of(input.rows, input.cols) + ", but must be " +
                                      size_of(rows, cols) + ", a row of " + size_of(1, cols) + ", a column of " +
                                      size_of(rows, 1) + " or 1x1" + (gated_ ? ", or half as wide" : ""));
  }

  [[nodiscard]] Width width_of(const Node& node, int input) const {
    if (node.kind == Kind::product) return Width::full;
    if (node.kind == Kind::input) return width_of_input(node, signature_.inputs[input]);
    Width width = Width::any;
    for (const int argument : node.arguments) {
      const Width other = checked_.widths[argument];
      if (width != Width::any && other != Width::any && other != width) {
        program().fail(node.position, in_quotes(node.function->name) + " joins " + std::to_string(columns(width)) +
                                          " columns with " + std::to_string(columns(other)) +
                                          "; gate(x) and up(x) take the halves of the wider");
      }
      if (other != Width::any) width = other;
    }
    if (node.kind != Kind::gate && node.kind != Kind::up) return width;
    if (width == Width::half) program().fail(node.position, "the argument has been halved already");
    if (signature_.cols % 2 != 0) {
      program().fail(node.position, "the product's " + std::to_string(signature_.cols) + " columns have no halves");
    }
    return Width::half;
  }

  [[nodiscard]] Stored stored(const Operand& output) const {
    const int index = program().node_of(output.name);
    if (index < 0) {
      refuse("the output " + in_quotes(output.name) + " is given no value, as 'y = acc + 1; relu(y)' gives one to 'y'");
    }
    const Node& node = program().nodes[index];
    const bool reduces = node.kind == Kind::reduction;
    Stored stored{reduces ? node.arguments[0] : index, checked_.widths[index]};
    if (stored.width == Width::any) stored.width = gated_ && output.cols != signature_.cols ? Width::half : Width::full;
    const std::int64_t rows = signature_.rows, cols = columns(stored.width);
    if ((output.rows != rows && (!reduces || output.rows != 1)) ||
        (output.cols != cols && (!reduces || output.cols != 1))) {
      const auto assignment = std::ranges::find(program().assignments, output.name, &Assignment::name);
      program().fail(assignment == program().assignments.end() ? node.position : assignment->position,
                     in_quotes(output.name) + " is " +
                         (reduces ? size_of(1, cols) + ", " + size_of(rows, 1) + " or 1x1" : size_of(rows, cols)) +
                         ", but its output is " + size_of(output.rows, output.cols));
    }
    if (!reduces) return stored;
    if (is_integer(output.type) || bits(output.type) < 16 || output.type == Type::tf32)
      refuse("the reduction " + in_quotes(output.name) + " is " + name(output.type) +
             ", but must be f16, bf16, f32 or f64");
    stored.kept = output.cols == 1 ? Kept::each_row : output.rows == 1 ? Kept::each_col : Kept::all;
    stored.is_maximum = node.function->name == "max";
    return stored;
  }

  /// An input or an assignment that is never used is most likely a mistake, so it is refused.
  void check_uses() const {
    for (const Assignment& assignment : program().assignments) {
      if (std::ranges::count(signature_.inputs, assignment.name, &Operand::name) > 0) {
        program().fail(assignment.position, in_quotes(assignment.name) + " is an input; choose a new name");
      }
      if (!assignment.read && std::ranges::count(signature_.outputs, assignment.name, &Operand::name) == 0) {
        program().fail(assignment.position, in_quotes(assignment.name) + " is neither used nor an output");
      }
    }
    for (int i = 0; i < std::ssize(signature_.inputs); ++i) {
      if (std::ranges::count(checked_.inputs, i) == 0) {
        refuse("the expression does not use the input " + in_quotes(signature_.inputs[i].name));
      }
    }
  }

  const Signature& signature_;
  Checked checked_;
  bool gated_;
};

}  // namespace

Checked check(const Signature& signature) { return Checker(signature).run(); }

}  // namespace heddle::expression
