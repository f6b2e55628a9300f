#include "ops/epilogue.hpp"

#include <mutex>
#include <unordered_map>

#include "ops/views.hpp"
#include "runtime/in_quotes.hpp"

namespace heddle::ops {
namespace {

using expression::Formula;
using expression::Side;
using expression::Signature;

static_assert(expression::max_numbers <= FormulaArguments::capacity &&
              2 * expression::max_matrices <= FormulaArguments::capacity);

expression::Operand operand_of(const std::string& name, const ConstMatrixView& view, bool is_output,
                               const EpilogueSite& site) {
  check_extents_and_type(in_quotes(name).c_str(), view);
  if (view.batch != site.result.batch && (is_output || view.batch != 1)) {
    throw Error(text(in_quotes(name).c_str(), " has a batch of ", i64{view.batch}, ", but it must be ",
                     i64{site.result.batch}, is_output ? "" : " or 1"));
  }
  // One row or column could pass for either order. It gets that of its length, wherever it starts.
  const Order order = view.rows == 1 && (view.col_stride == 1 || view.cols == 1) ? Order::row
                      : view.cols == 1 && view.row_stride == 1                   ? Order::col
                                                                                 : order_of(view);
  return {name, false, view.type, view.rows, view.cols, order};
}

Signature signature_of(const ScaledEpilogue& scaled, const EpilogueSite& site) {
  const Epilogue& epilogue = scaled.epilogue;
  Signature signature{site.role, epilogue.expression, scaled.accumulator, site.result.rows, site.cols,
                      site.sum,  site.result.type};
  signature.inputs.reserve(epilogue.inputs.size());
  for (const auto& [name, value] : epilogue.inputs) {
    const auto* const view = std::get_if<ConstMatrixView>(&value);
    signature.inputs.push_back(view != nullptr ? operand_of(name, *view, false, site)
                                               : expression::Operand{name, true});
  }
  for (const auto& [name, view] : epilogue.outputs) signature.outputs.push_back(operand_of(name, view, true, site));
  return signature;
}

const Formula& interned(Formula formula) {
  static std::mutex mutex;
  // Never destroyed, since other threads may still be launching as the process ends.
  static auto& all = *new std::unordered_multimap<std::size_t, Formula>;
  const std::size_t hash = std::hash<std::string>{}(formula.body);
  const std::scoped_lock lock(mutex);
  for (auto [known, end] = all.equal_range(hash); known != end; ++known) {
    if (known->second == formula) return known->second;
  }
  return all.emplace(hash, std::move(formula))->second;
}

struct HashSignature {
  std::size_t operator()(const Signature& signature) const noexcept {
    return std::hash<std::string>{}(signature.expression) + signature.rows * 0x9e3779b97f4a7c15 + signature.cols;
  }
};

}  // namespace

const Formula& formula_for(const ScaledEpilogue& scaled, const EpilogueSite& site) {
  constexpr std::size_t capacity = 4096;
  thread_local std::unordered_map<Signature, const Formula*, HashSignature> known;
  Signature signature = signature_of(scaled, site);
  auto found = known.find(signature);
  if (found == known.end()) {
    const Formula& formula = interned(expression::generate(signature));
    if (known.size() == capacity) known.clear();
    found = known.emplace(std::move(signature), &formula).first;
  }
  const Formula& formula = *found->second;
  if (const i64 cols = site.cols / (formula.gated ? 2 : 1); site.result.cols != cols) {
    throw Error(text("the ", site.role, " gives ", cols, " columns", formula.gated ? ", half of the product's" : "",
                     ", but its result has ", i64{site.result.cols}));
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

FormulaArguments arguments_for(const Formula& formula, const Epilogue& epilogue) {
  FormulaArguments arguments;
  for (std::size_t i = 0; i < formula.numbers.size(); ++i) {
    const double number = std::get<double>(epilogue.inputs[formula.numbers[i]].value);
    arguments.numbers[i] = {number, static_cast<float>(number)};
  }
  for (std::size_t i = 0; i < formula.matrices.size(); ++i) {
    const auto& [is_output, operand, side] = formula.matrices[i];
    const ConstMatrixView view = is_output ? ConstMatrixView(epilogue.outputs[operand].view)
                                           : std::get<ConstMatrixView>(epilogue.inputs[operand].value);
    arguments.matrices[i] = argument(side == Side::gate ? gate_half(view) : side == Side::up ? up_half(view) : view);
  }
  return arguments;
}

}  // namespace heddle::ops

bool heddle::is_gated(std::string_view expression) {
  return !expression.empty() && expression::parse(expression).gated();
}
