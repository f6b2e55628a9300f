// An epilogue's expression, from its text to its CUDA source. Each name's first letter says what its operand is.
#include <fmt/format.h>

#include "fuzz.hpp"
#include "ops/expression/derivative.hpp"
#include "ops/expression/formula.hpp"

namespace heddle::fuzz {
namespace {

using namespace expression;

constexpr std::int64_t rows = 24, cols = 64;

/// A row, a column, a matrix, a half-wide matrix, or else a number. Outputs are y, the half-wide z, the row x and the
/// column w.
Operand operand_named(const std::string& name) {
  switch (name[0]) {
    case 'r':
    case 'x': return {name, false, Type::bf16, 1, cols};
    case 'c':
    case 'w': return {name, false, Type::f32, rows, 1, Order::col};
    case 'm':
    case 'y': return {name, false, Type::f16, rows, cols};
    case 'h':
    case 'z': return {name, false, Type::e4m3, rows, cols / 2};
    default: return {name, true};
  }
}

Signature signature_for(const Program& program, Type type) {
  Signature signature{.expression = program.text, .rows = rows, .cols = cols, .result = type};
  for (const Node& node : program.nodes) {
    if (node.kind == Node::Kind::input) signature.inputs.push_back(operand_named(node.name));
  }
  for (const Assignment& assignment : program.assignments) {
    if (assignment.name[0] >= 'w') signature.outputs.push_back(operand_named(assignment.name));
  }
  return signature;
}

std::string spelled(const Node& node) {
  const auto argument = [&](std::size_t i) { return fmt::format("_{}", node.arguments[i]); };
  switch (node.kind) {
    case Node::Kind::product: return "acc";
    case Node::Kind::input: return node.name;
    case Node::Kind::number: return fmt::to_string(node.number);
    case Node::Kind::gate: return "gate(" + argument(0) + ")";
    case Node::Kind::up: return "up(" + argument(0) + ")";
    case Node::Kind::reduction: return (node.function->name == "max" ? "max(" : "sum(") + argument(0) + ")";
    case Node::Kind::call: break;
  }
  const std::string name(node.function->name);
  if (name == "-x") return "-" + argument(0);
  if (name[0] < 'a') return argument(0) + name + argument(1);
  std::string call = name + "(" + argument(0);
  for (std::size_t i = 1; i < node.arguments.size(); ++i) call += "," + argument(i);
  return call + ")";
}

/// Written out with one assignment to a node, it parses to the same graph.
void check_graph(const Program& program) {
  std::string plain;
  for (int i = 0; i < std::ssize(program.nodes); ++i) {
    const Node& node = program.nodes[i];
    require(std::ranges::all_of(node.arguments, [i](int from) { return from >= 0 && from < i; }),
            "arguments come first");
    if (node.name.starts_with('_')) return;
    plain += fmt::format("_{}={};", i, spelled(node));
  }
  plain += fmt::format("_{}", program.result);
  if (plain.size() > max_length) return;
  const auto same = [](const Node& a, const Node& b) {
    return a.kind == b.kind && a.arguments == b.arguments && a.function == b.function && a.number == b.number &&
           a.name == b.name;
  };
  const Program again = parse(plain);
  require(again.result == program.result && std::ranges::equal(again.nodes, program.nodes, same), "one graph", plain);
}

/// Whatever has code has a derivative, each of whose steps is an expression.
void check_derivative(const Signature& signature) {
  std::vector<DifferentiatedInput> inputs;
  std::vector<std::string> outputs;
  inputs.reserve(signature.inputs.size());
  outputs.reserve(signature.outputs.size());
  for (const Operand& input : signature.inputs) inputs.push_back({input.name, input.cols == cols});
  for (const Operand& output : signature.outputs) outputs.push_back(output.name);
  for (const auto& [name, step] : differentiate(signature.expression, inputs, outputs).steps) {
    if (step.size() < max_length / 16) parse(step + "+acc");
  }
}

}  // namespace

bool epilogue(std::string_view bytes) {
  Program program;
  if (!accepts([&] { program = parse(bytes); })) return false;
  check_graph(program);
  accepts([&] { generate({.expression = program.text, .rows = rows, .cols = cols - 1}); });  // With no operands.

  Signature signature = signature_for(program, bytes.size() % 2 == 0 ? Type::bf16 : Type::f64);
  Formula formula;
  if (!accepts([&] { formula = generate(signature); })) return false;
  check_derivative(signature);
  for (const std::string_view pair : {"()", "{}"}) {
    require(std::ranges::count(formula.body, pair[0]) == std::ranges::count(formula.body, pair[1]), "brackets match");
  }
  require(formula.matrices.size() <= std::size_t{max_matrices}, "the operands fit the kernel's arguments");
  require(formula.body.find("secret") == std::string::npos, "the source has none of the caller's names");
  return true;
}

}  // namespace heddle::fuzz
