#include "ops/expression/epilogue.hpp"

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "runtime/in_quotes.hpp"
#include "runtime/locks.hpp"

namespace heddle::ops {
namespace {

using expression::Formula;
using expression::Side;
using expression::Signature;

constexpr std::size_t cache_capacity = 4096;

static_assert(expression::max_numbers <= FormulaArguments::number_capacity &&
              expression::max_matrices <= FormulaArguments::matrix_capacity);

expression::Operand operand_of(const std::string& name, const ConstMatrixView& view, bool is_output,
                               const std::string& expression, const EpilogueUse& use) {
  (view.type == Type::e8m0 && !is_output ? check_scales : check_extents_and_type)(in_quotes(name).c_str(), view);
  const i64 batch = is_output || use.groups == 0 ? use.result.batch : use.groups;
  if (view.batch != batch) {
    const bool may_be_one = !is_output || ((view.rows == 1 || view.cols == 1) && outline_of(expression).reduces(name));
    if (view.batch != 1 || !may_be_one) {
      throw Error(text(in_quotes(name).c_str(), " has a batch of ", i64{view.batch}, ", but it must be ", batch,
                       may_be_one ? " or 1" : ""));
    }
  }
  // A kernel takes every other column of an interleaved operand, so it never finds two side by side.
  if (use.interleaved && view.cols == use.cols) return {name, false, view.type, view.rows, view.cols, Order::any};
  // A single row or column fits either order. A row counts as row-major and a column as column-major, at any alignment.
  const Order order = view.rows == 1 && (view.col_stride == 1 || view.cols == 1) ? Order::row
                      : view.cols == 1 && view.row_stride == 1                   ? Order::col
                                                                                 : order_of(view);
  const bool suits_tma = bits(view.type) == 16 && view.rows > 1 && view.cols > 1 && order == Order::row &&
                         tma_reach(view, order) == view.cols;
  return {name, false, view.type, view.rows, view.cols, order, suits_tma};
}

Signature signature_of(const ScaledEpilogue& scaled, const EpilogueUse& use) {
  const Epilogue& epilogue = scaled.epilogue;
  Signature signature{use.role, epilogue.expression, scaled.accumulator, use.result.rows, use.cols,
                      use.sum,  use.result.type};
  signature.inputs.reserve(epilogue.inputs.size());
  for (const auto& [name, value] : epilogue.inputs) {
    const auto* const view = std::get_if<ConstMatrixView>(&value);
    signature.inputs.push_back(view != nullptr ? operand_of(name, *view, false, epilogue.expression, use)
                                               : expression::Operand{name, true});
  }
  for (const auto& [name, view] : epilogue.outputs)
    signature.outputs.push_back(operand_of(name, view, true, epilogue.expression, use));
  return signature;
}

const FusedEpilogue& interned(FusedEpilogue epilogue) {
  const std::size_t hash = std::hash<std::string>{}(epilogue.body);
  const auto lock = runtime::lock_tables();
  // It is never destroyed, since other threads may still be launching as the process ends.
  static auto& all = *new std::unordered_multimap<std::size_t, FusedEpilogue>;
  for (auto [known, end] = all.equal_range(hash); known != end; ++known) {
    if (known->second == epilogue) return known->second;
  }
  return all.emplace(hash, std::move(epilogue))->second;
}

std::string key_of(const Signature& signature) {
  std::string key = signature.expression;
  std::erase_if(key, [](unsigned char c) { return std::isspace(c) != 0; });
  std::vector<std::string> operands;
  for (const auto* const list : {&signature.inputs, &signature.outputs}) {
    for (const expression::Operand& operand : *list) {
      // The rest of the problem's key covers the operands that heddle adds itself.
      if (operand.is_number || operand.name.starts_with('.')) continue;
      const char* const extents[2][2] = {{"matrix", "column"}, {"row", "scalar"}};
      operands.push_back(" " + operand.name + "=" + name(operand.type) + "," +
                         extents[operand.rows == 1][operand.cols == 1]);
    }
  }
  std::ranges::sort(operands);
  for (const std::string& operand : operands) key += operand;
  return key;
}

/// The generated code depends only on which operands have all the rows, so one entry of the cache serves every M.
Signature with_two_rows(Signature signature) {
  if (signature.rows <= 2) return signature;
  for (auto* const list : {&signature.inputs, &signature.outputs}) {
    for (expression::Operand& operand : *list) {
      if (operand.rows != 1) operand.rows = operand.rows == signature.rows ? 2 : -1;
    }
  }
  signature.rows = 2;
  return signature;
}

struct HashSignature {
  std::size_t operator()(const Signature& signature) const noexcept {
    return std::hash<std::string>{}(signature.expression) + signature.rows * 0x9e3779b97f4a7c15 + signature.cols;
  }
};

}  // namespace

const ExpressionOutline& outline_of(const std::string& expression) {
  thread_local std::unordered_map<std::string, ExpressionOutline> known;
  if (const auto found = known.find(expression); found != known.end()) return found->second;
  ExpressionOutline outline;
  if (!expression.empty()) {
    const expression::Program program = expression::parse(expression);
    outline.gated = program.gated();
    for (const expression::Assignment& assignment : program.assignments) {
      if (program.nodes[assignment.node].kind == expression::Node::Kind::reduction)
        outline.reductions.push_back(assignment.name);
    }
  }
  if (known.size() == cache_capacity) known.clear();
  return known[expression] = std::move(outline);
}

const FusedEpilogue& fused_epilogue(const ScaledEpilogue& scaled, const EpilogueUse& use) {
  thread_local std::unordered_map<Signature, const FusedEpilogue*, HashSignature> known;
  Signature for_any_m = with_two_rows(signature_of(scaled, use));
  auto found = known.find(for_any_m);
  if (found == known.end()) {
    const Signature signature = signature_of(scaled, use);
    const FusedEpilogue& general = interned({expression::generate_for_any_shapes(signature)});
    const FusedEpilogue& exact = interned({expression::generate(signature), key_of(signature), &general});
    if (known.size() == cache_capacity) known.clear();
    found = known.emplace(std::move(for_any_m), &exact).first;
  }
  const FusedEpilogue& formula = *found->second;
  if (const i64 cols = use.cols / (formula.gated ? 2 : 1); use.result.cols != cols) {
    throw Error(text("the ", use.role, " gives ", cols, " columns", formula.gated ? ", half of the product's" : "",
                     ", but its result has ", i64{use.result.cols}));
  }
  return formula;
}

void for_each_view(const Epilogue& epilogue, const std::function<void(const char*, const ConstMatrixView&)>& visit) {
  for (const auto& [name, value] : epilogue.inputs) {
    if (const auto* const view = std::get_if<ConstMatrixView>(&value)) visit(in_quotes(name).c_str(), *view);
  }
  for (const auto& [name, view] : epilogue.outputs) visit(in_quotes(name).c_str(), view);
}

void check_clear_of_outputs(const Epilogue& epilogue, const char* name, const ConstMatrixView& operand) {
  for (const EpilogueOutput& output : epilogue.outputs) {
    check_memory(in_quotes(output.name).c_str(), output.view);
    if (overlap(output.view, operand)) throw Error(text(in_quotes(output.name).c_str(), " overlaps ", name));
  }
}

void check_memory(const Epilogue& epilogue, const ConstMatrixView& result) {
  check_clear_of_outputs(epilogue, "the result", result);
  for (const auto& [name, value] : epilogue.inputs) {
    const auto* const view = std::get_if<ConstMatrixView>(&value);
    if (view == nullptr) continue;
    check_memory(in_quotes(name).c_str(), *view);
    check_clear_of_outputs(epilogue, in_quotes(name).c_str(), *view);
    const bool in_place = same_elements(*view, result) && view->cols == result.cols;
    if (!in_place && overlap(result, *view)) {
      throw Error(text("the result overlaps ", in_quotes(name).c_str(), " without being it"));
    }
  }
  for (const EpilogueOutput& output : epilogue.outputs) {
    const std::string name = in_quotes(output.name);
    if (overlaps_itself(output.view)) throw Error("the strides of " + name + " make it overlap itself");
    for (const EpilogueOutput* other = epilogue.outputs.data(); other != &output; ++other) {
      if (overlap(output.view, other->view)) throw Error(name + " overlaps " + in_quotes(other->name));
    }
  }
}

ConstMatrixView view_in(const expression::MatrixSlot& slot, const Epilogue& epilogue, bool interleaved) {
  const ConstMatrixView view = slot.is_output ? ConstMatrixView(epilogue.outputs[slot.operand].view)
                                              : std::get<ConstMatrixView>(epilogue.inputs[slot.operand].value);
  return slot.side == Side::gate ? gate_half(view, interleaved)
         : slot.side == Side::up ? up_half(view, interleaved)
                                 : view;
}

FormulaArguments arguments_for(const Formula& formula, const Epilogue& epilogue, std::int64_t rows, std::int64_t cols,
                               bool interleaved) {
  FormulaArguments arguments;
  for (std::size_t i = 0; i < formula.numbers.size(); ++i) {
    const double number = std::get<double>(epilogue.inputs[formula.numbers[i]].value);
    arguments.numbers[i] = {number, static_cast<float>(number)};
  }
  for (std::size_t i = 0; i < formula.matrices.size(); ++i) {
    const ConstMatrixView view = view_in(formula.matrices[i], epilogue, interleaved);
    arguments.matrices[i] = broadcast_argument(view, rows, formula.gated ? cols / 2 : cols);
  }
  return arguments;
}

}  // namespace heddle::ops

bool heddle::is_gated(std::string_view expression) {
  return !expression.empty() && ops::outline_of(std::string(expression)).gated;
}
