// The layout algebra as `heddle eval` has it, and the answers of the commands that analyse and draw.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "cli/eval_functions.hpp"
#include "cli/program.hpp"

namespace heddle::python {
namespace {

struct Value {
  eval::Value value;
};

/// Nothing here can fail but through its input.
template <class Action>
auto refusing(Action action) try {
  return action();
} catch (const eval::SyntaxError& error) {
  throw std::invalid_argument(error.what() + ("\n" + error.excerpt()));
} catch (const Error& error) {
  throw std::invalid_argument(error.what());
} catch (const std::runtime_error& error) {
  throw std::invalid_argument(error.what());
}

eval::Values unwrap(const std::vector<Value>& wrapped) {
  eval::Values values;
  values.reserve(wrapped.size());
  for (const Value& each : wrapped) values.push_back(each.value);
  return values;
}

nb::object to_python(const Tuple& tuple) {
  if (depth(tuple) == 0) return tuple == Tuple(_) ? nb::none() : nb::cast(tuple.tree.leaves[0].extent);
  nb::list modes;
  for (int i = 0; i < rank(tuple); ++i) modes.append(to_python(mode(tuple, i)));
  return nb::tuple(modes);
}

nb::object to_python(const Swizzle& swizzle) { return nb::make_tuple(swizzle.bits, swizzle.base, swizzle.shift); }

/// What Python's own types can say of a value: for a layout, its swizzle and its origin.
nb::object contents(const Value& wrapped) {
  const eval::Value& value = wrapped.value;
  if (const auto* number = std::get_if<i64>(&value)) return nb::cast(*number);
  if (const auto* truth = std::get_if<bool>(&value)) return nb::cast(*truth);
  if (const auto* tuple = std::get_if<Tuple>(&value)) return to_python(*tuple);
  if (const auto* swizzle = std::get_if<Swizzle>(&value)) return to_python(*swizzle);
  if (const auto* layout = std::get_if<Layout>(&value))
    return nb::make_tuple(to_python(layout->swizzle), layout->origin);
  return nb::cast(eval::to_string(value));
}

std::vector<i64> offsets(const Value& wrapped) {
  constexpr i64 most = i64{1} << 24;
  const Layout layout = eval::to_layout(wrapped.value);
  if (size(layout) > most) throw std::invalid_argument(text("at most ", most, " offsets can be listed").c_str());
  std::vector<i64> list(static_cast<std::size_t>(size(layout)));
  for (std::size_t i = 0; i < list.size(); ++i) list[i] = layout(static_cast<i64>(i));
  return list;
}

}  // namespace

void bind_layouts(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Value>(module, "Value")
      .def_prop_ro("kind", [](const Value& self) { return eval::kind(self.value); })
      .def("contents", contents)
      .def("offsets", offsets)
      .def("__str__", [](const Value& self) { return refusing([&] { return eval::to_string(self.value); }); });
  module.def("integer", [](i64 number) { return Value{number}; });
  module.def("join", [](const std::vector<Value>& entries) {
    return refusing([&] { return Value{eval::join(unwrap(entries))}; });
  });
  module.def("evaluate", [](const std::string& source, const std::vector<i64>& integers) {
    return refusing([&] { return Value{eval::evaluate(source, integers)}; });
  });
  module.def("call", [](const std::string& name, const std::vector<Value>& arguments) {
    return refusing([&] { return Value{eval::call(name, unwrap(arguments))}; });
  });
  module.def(
      "query",
      [](const std::string& command, const std::vector<std::string>& words) {
        return refusing([&] { return cli::query(command, words); });
      },
      unlocked);
}

}  // namespace heddle::python
