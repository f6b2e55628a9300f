// Reverse-mode differentiation. Each node's arguments come before it, so one pass backwards finds all the gradients.
#include "ops/expression/derivative.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "ops/expression/formula.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::expression {
namespace {

using Kind = Node::Kind;

const char* suffix_of(Side side) { return side == Side::gate ? "_gate" : side == Side::up ? "_up" : ""; }

std::string call_of(const Function& function) {
  if (function.name == "-x") return "-{0}";
  if (std::isalpha(function.name[0]) == 0) return fmt::format("{{0}}{}{{1}}", function.name);
  const char* const arguments[] = {"({0})", "({0},{1})", "({0},{1},{2})"};
  return std::string(function.name) + arguments[function.arity - 1];
}

class Differentiator {
 public:
  Differentiator(std::string_view expression, const std::vector<DifferentiatedInput>& inputs)
      : program_(parse(expression)), inputs_(inputs), pre_activation_(program_.pre_activation()) {
    for (const Node& node : program_.nodes) {
      const bool is_full = node.kind == Kind::product ||
                           (node.kind == Kind::input && inputs[input_of(node)].is_full_width) ||
                           std::ranges::any_of(node.arguments, [&](int i) -> bool { return has_halves_[i]; });
      has_halves_.push_back(program_.gated() && is_full && node.kind != Kind::gate && node.kind != Kind::up);
    }
  }

  Derivative run(const std::vector<std::string>& outputs) && {
    result_.value = value(program_.result, Side::whole);
    terms_[{program_.result, Side::whole}].emplace_back("g");
    for (const std::string& name : outputs) result_.outputs.push_back(seed(program_.node_of(name)));
    result_.of_inputs.resize(inputs_.size());
    for (auto index = static_cast<int>(program_.nodes.size()) - 1; index >= 0; --index) {
      const Node& node = program_.nodes[index];
      for (const Side side : sides_of(index)) {
        const std::string gradient = total(terms_[{index, side}]);
        if (node.kind == Kind::product) result_.of_acc.push_back(gradient);
        if (node.kind == Kind::input) result_.of_inputs[input_of(node)].push_back(gradient);
        if (!gradient.empty()) pass_back(index, side, gradient);
      }
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::size_t input_of(const Node& node) const {
    const auto found = std::ranges::find(inputs_, node.name, &DifferentiatedInput::name);
    if (found == inputs_.end()) program_.fail(node.position, "there is no input " + in_quotes(node.name));
    return found - inputs_.begin();
  }

  [[nodiscard]] std::vector<Side> sides_of(int index) const {
    return has_halves_[index] ? std::vector{Side::gate, Side::up} : std::vector{Side::whole};
  }

  /// A node with no halves has one value, whichever half it is used for.
  [[nodiscard]] std::pair<int, Side> key_of(int index, Side side) const {
    return {index, has_halves_[index] ? side : Side::whole};
  }

  Derivative::Output seed(int index) {
    if (index < 0) return {};
    const Node& node = program_.nodes[index];
    const int seeded = node.kind == Kind::reduction ? node.arguments[0] : index;
    Derivative::Output output{sides_of(seeded).size()};
    for (const Side side : sides_of(seeded)) {
      terms_[{seeded, side}].push_back(fmt::format("g{}{}", result_.outputs.size(), suffix_of(side)));
      if (seeded != index && node.function->name == "max") output.maximum_of.push_back(value(seeded, side));
    }
    return output;
  }

  void pass_back(int index, Side side, const std::string& gradient) {
    const Node& node = program_.nodes[index];
    if (node.kind == Kind::gate || node.kind == Kind::up)
      return terms_[key_of(node.arguments[0], node.kind == Kind::gate ? Side::gate : Side::up)].push_back(gradient);
    for (std::size_t i = 0; i < node.arguments.size(); ++i) {
      if (const std::string_view rule = node.function->slopes[i]; !rule.empty())
        terms_[key_of(node.arguments[i], side)].push_back(filled(rule, index, side, gradient));
    }
  }

  /// A gradient that is passed on unchanged keeps its name, so that the caller can tell and need not store it again.
  std::string total(const std::vector<std::string>& terms) {
    const std::string sum = fmt::format("{}", fmt::join(terms, "+"));
    return sum.find_first_of("+-*/(") == std::string::npos ? sum : assign(sum);
  }

  std::string assign(const std::string& expression) {
    std::string name = fmt::format("v{}", result_.steps.size());
    result_.steps[name] = expression;
    return name;
  }

  std::string value(int index, Side asked) {
    const Node& node = program_.nodes[index];
    const Side side = key_of(index, asked).second;
    if (index == pre_activation_) return fmt::format("pre{}", suffix_of(side));
    if (node.kind == Kind::number) return fmt::format("{}", node.number);
    if (node.kind == Kind::input) return fmt::format("x{}{}", input_of(node), suffix_of(side));
    if (node.kind != Kind::call) return value(node.arguments[0], node.kind == Kind::gate ? Side::gate : Side::up);
    std::string& name = values_[{index, side}];
    if (name.empty()) name = assign(filled(call_of(*node.function), index, side, ""));
    return name;
  }

  /// One of the patterns that functions.hpp describes, for a call in the program.
  std::string filled(std::string_view pattern, int index, Side side, const std::string& gradient) {
    const auto if_used = [&](std::string_view field, int node) {
      return pattern.find(field) == std::string_view::npos ? "" : value(node, side);
    };
    std::vector<int> arguments = program_.nodes[index].arguments;
    arguments.resize(max_arity);
    // These are named first, since the order in which arguments are evaluated would vary between compilers.
    const std::string first = if_used("{0}", arguments[0]), second = if_used("{1}", arguments[1]);
    const std::string third = if_used("{2}", arguments[2]), own = if_used("{y}", index);
    return fmt::format(fmt::runtime(pattern), first, second, third, fmt::arg("y", own), fmt::arg("d", gradient));
  }

  Program program_;
  const std::vector<DifferentiatedInput>& inputs_;
  int pre_activation_;
  std::vector<bool> has_halves_;
  Derivative result_;
  std::map<std::pair<int, Side>, std::string> values_;
  std::map<std::pair<int, Side>, std::vector<std::string>> terms_;
};

}  // namespace

Derivative differentiate(std::string_view expression, const std::vector<DifferentiatedInput>& inputs,
                         const std::vector<std::string>& outputs) {
  return Differentiator(expression, inputs).run(outputs);
}

}  // namespace heddle::expression
