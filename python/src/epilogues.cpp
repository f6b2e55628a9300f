// What Python asks of an epilogue's expression.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "keywords.hpp"
#include "ops/expression/derivative.hpp"

namespace heddle::python {
namespace {

nb::tuple differentiate(const nb::str& text, const std::vector<std::pair<std::string, bool>>& named,
                        const std::vector<std::string>& seeded) {
  std::vector<expression::DifferentiatedInput> inputs;
  inputs.reserve(named.size());
  for (const auto& [name, is_full_width] : named) inputs.push_back({name, is_full_width});
  const expression::Derivative derivative = expression::differentiate(string_of(text), inputs, seeded);
  nb::list outputs;
  for (const auto& [halves, maximum_of] : derivative.outputs) outputs.append(nb::make_tuple(halves, maximum_of));
  return nb::make_tuple(derivative.steps, derivative.value, derivative.of_acc, derivative.of_inputs, outputs);
}

}  // namespace

void bind_epilogues(nb::module_& module) {
  module.def("is_gated", [](const nb::str& expression) { return is_gated(string_of(expression)); });
  module.def("differentiate", differentiate);
}

}  // namespace heddle::python
