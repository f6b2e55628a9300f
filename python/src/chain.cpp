// chain: two products, each with an epilogue that takes its share of the caller's inputs and outputs.
#include "ops/chain/chain.hpp"

#include <algorithm>

#include "operands.hpp"
#include "ops/expression/program.hpp"

namespace heddle::python {
namespace {

/// The names that an expression reads from its caller, and those that it gives a value to.
class Names {
 public:
  /// `which` ends the name of the output that stores this expression's pre-activation.
  Names(const std::string& text, const char* which)
      : pre_activation_(std::string(expression::pre_activation_name) + which) {
    if (!text.empty()) program_ = expression::parse(text);
  }

  [[nodiscard]] bool has(const std::string& name, bool is_output) const {
    if (name == pre_activation_) return is_output;
    if (is_output) return std::ranges::count(program_.assignments, name, &expression::Assignment::name) > 0;
    return std::ranges::any_of(program_.nodes, [&](const expression::Node& node) {
      return node.kind == expression::Node::Kind::input && node.name == name;
    });
  }

 private:
  std::string pre_activation_;
  expression::Program program_;
};

Type usual_chain_type(Type x, Type w0, Type intermediate, Type w1) {
  require_multipliable(x, w0);
  require_multipliable(intermediate, w1);
  return is_integer(intermediate) ? Type::s32 : is_integer(x) ? intermediate : x;
}

nb::object chain(const Library& library, nb::handle x_object, nb::handle w0_object, nb::handle w1_object,
                 nb::object out, const nb::dict& given) {
  const Keywords keywords(given);
  ChainOptions options{.first = {keywords.words("first")},
                       .second = {keywords.words("second")},
                       .intermediate = keywords.dtype("intermediate"),
                       .route = keywords.choice<ChainRoute>("route"),
                       .kernel = keywords.kernel()};
  const Names of_first(options.first.expression, "0"), of_second(options.second.expression, "1");

  Call call(library, x_object);
  const Array x = call.input("x", x_object), w0 = call.input("w0", w0_object), w1 = call.input("w1", w1_object);
  if (w0.rank < 2 || w1.rank < 2) raise_value_error("w0 and w1 need at least two dimensions");
  const Type usual = usual_chain_type(x.type, w0.type, options.intermediate.value_or(x.type), w1.type);
  Product first = product_of(x.shape(), w0.shape());
  // A vector's product is one row, even where the weights' batch gives it more dimensions.
  const std::int64_t hidden = first.after(options.first).n;
  std::vector<std::int64_t> inner(first.batch().begin(), first.batch().end());
  inner.insert(inner.end(), {first.m, hidden});
  Product second = product_of(inner, w1.shape());
  second.has_m = first.has_m;
  second = second.with_cols(second.n);
  first = second.with_cols(first.n);
  const Product result = second.after(options.second);
  const Array y = result_array(call, out, result, keywords, usual);

  ops::ChainCall views{{}, {}, {}, {}, options};
  Operands operands(call);
  operands.add(operand_of("x", x, first.has_m, true, first), views.x);
  operands.add_weight("w0", w0, first, false, views.w0);
  operands.add_weight("w1", w1, second, false, views.w1);
  operands.add(written("out", y, result), views.y);
  const auto in_second = [&](const std::string& name, bool is_output) { return of_second.has(name, is_output); };
  const auto in_first = [&](const std::string& name, bool is_output) {
    // What neither expression names goes to the first, which refuses it.
    if (!of_first.has(name, is_output)) return !of_second.has(name, is_output);
    if (is_output && of_second.has(name, true))
      raise_value_error("first and second both give a value to the output '", name.c_str(), "'; rename one");
    return true;
  };
  operands.add_epilogue(keywords, options.first, first, in_first);
  operands.add_epilogue(keywords, options.second, second, in_second);

  operands.run(result, first.flops(x.shape().back()) + second.flops(hidden),
               [&](runtime::Device& device, Stream stream) {
                 views.x.rows = views.y.rows;
                 options.stream = stream;
                 call.lend(options.workspace, [&] { return ops::workspace_bytes(device, views); });
                 ops::run(device, views);
               });
  return out;
}

}  // namespace

void bind_chain(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("chain", chain, any, any, any, any, any, any);
  module.def("chain_dtype", [](nb::handle x, nb::handle w0, nb::handle intermediate, nb::handle w1) {
    return dtype_name(usual_chain_type(dtype_named("x", x), dtype_named("w0", w0),
                                       dtype_named("intermediate", intermediate), dtype_named("w1", w1)));
  });
}

}  // namespace heddle::python
