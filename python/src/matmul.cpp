// matmul, linear and chain.
#include <cctype>

#include "operands.hpp"
#include "ops/chain.hpp"
#include "ops/gemm.hpp"

namespace heddle::python {
namespace {

/// The right-hand factor, whose rows are K and so have nothing to do with the result's.
Operand weight(const char* name, const Array& array, const Product& product, bool transposed = false) {
  Operand operand = operand_of(name, array, true, product.has_n, product);
  if (transposed && product.has_n) operand.matrix = operand.matrix.transposed();
  operand.has_m = false;
  return operand;
}

Operand addend(const char* name, const Array& array, const Product& product) {
  Operand operand = broadcast(name, array, product);
  if (operand.matrix.cols != 1 && operand.matrix.cols != product.n) {
    raise_value_error(name, " has ", i64{operand.matrix.cols}, " columns, but the product has ", i64{product.n});
  }
  operand.matrix.cols = product.n;
  return operand;
}

/// A vector can only mean one number for each row.
Operand row_scales(const Array& array, const Product& product) {
  const Operand operand = operand_of("a_scale", array, true, array.rank > 1, product);
  if (operand.matrix.cols != 1 || (operand.matrix.rows != 1 && operand.matrix.rows != product.m)) {
    raise_value_error("a_scale has the shape ", shape_text(array.shape()).c_str(),
                      ", but must have one number, or one for each of the ", i64{product.m}, " rows");
  }
  return operand;
}

/// `transposed` takes b as a linear layer stores its weight.
nb::object matmul(const Library& library, nb::handle a_object, nb::handle b_object, bool transposed, nb::object out,
                  const nb::dict& given) {
  const Keywords keywords(given);
  GemmOptions options{.alpha = keywords.number("alpha", 1), .beta = keywords.number("beta", 0)};
  keywords.read_plan_choices(options);
  options.epilogue.expression = keywords.words("epilogue");
  const nb::handle c = keywords["c"], a_scale = keywords["a_scale"], b_scale = keywords["b_scale"];

  Call call(library, a_object);
  const char* const b_name = transposed ? "weight" : "b";
  const Array a = call.input(transposed ? "x" : "a", a_object);
  const Array b = call.input(b_name, b_object);
  require_multipliable(a.type, b.type);
  const Product product = product_of(a.shape(), b.shape(), transposed);
  const Product result = product.after(options.epilogue);
  const Type usual = !is_integer(a.type) ? a.type : a_scale.is_valid() || b_scale.is_valid() ? Type::f32 : Type::s32;
  const Array d = result_array(call, out, result, keywords, usual);

  ConstMatrixView a_view, b_view;
  MatrixView d_view;
  Operands operands(call);
  operands.add(operand_of("a", a, product.has_m, true, product), a_view);
  operands.add(weight(b_name, b, product, transposed), b_view);
  operands.add(written("out", d, result), d_view);
  if (c.is_valid() && !c.is(out)) {
    const char* const name = transposed ? "bias" : "c";
    operands.add(addend(name, call.input(name, c), product), options.c.emplace());
  }
  if (a_scale.is_valid()) operands.add(row_scales(call.input("a_scale", a_scale), product), options.a_scale.emplace());
  if (b_scale.is_valid()) {
    Operand scales = operand_of("b_scale", call.input("b_scale", b_scale), true, true, product);
    scales.has_m = false;
    operands.add(scales, options.b_scale.emplace());
  }
  operands.add_epilogue(keywords, options.epilogue, product, [](const std::string&) { return true; });

  const bool as_tf32 = a.type == Type::f32 && keywords.flag("tf32");
  const auto launch = [&](runtime::Device& device, Stream stream) {
    // gemm repeats no row of A or C, but takes a stride of 0.
    a_view.rows = d_view.rows;
    if (options.c) options.c->rows = d_view.rows;
    if (as_tf32) a_view.type = b_view.type = Type::tf32;
    options.stream = stream;
    call.lend(options.workspace, [&] { return ops::gemm_workspace_bytes(device, a_view, b_view, d_view, options); });
    ops::gemm(device, a_view, b_view, d_view, options);
  };
  operands.run(result, product.flops(a.shape().back()), std::ref(launch));
  return out;
}

bool mentions(const std::string& expression, const std::string& name) {
  const auto is_letter = [&](std::size_t at) {
    return at < expression.size() &&
           (std::isalnum(static_cast<unsigned char>(expression[at])) != 0 || expression[at] == '_');
  };
  for (std::size_t at = expression.find(name); at != std::string::npos; at = expression.find(name, at + 1)) {
    if (!is_letter(at - 1) && !is_letter(at + name.size())) return true;
  }
  return false;
}

nb::object chain(const Library& library, nb::handle x_object, nb::handle w0_object, nb::handle w1_object,
                 nb::object out, const nb::dict& given) {
  const Keywords keywords(given);
  ChainOptions options{
      .first = {keywords.words("first")},
      .second = {keywords.words("second")},
      .intermediate = keywords.dtype("intermediate"),
      .route = keywords.choice<ChainRoute>("route", {"auto", "registers", "shared_memory", "two_gemms"}),
      .kernel = keywords.kernel()};

  Call call(library, x_object);
  const Array x = call.input("x", x_object), w0 = call.input("w0", w0_object), w1 = call.input("w1", w1_object);
  if (w0.rank < 2 || w1.rank < 2) raise_value_error("w0 and w1 need at least two dimensions");
  const Type inner_type = options.intermediate.value_or(x.type);
  require_multipliable(x.type, w0.type);
  require_multipliable(inner_type, w1.type);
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
  const Array y = result_array(call, out, result, keywords,
                               is_integer(inner_type) ? Type::s32
                               : is_integer(x.type)   ? inner_type
                                                      : x.type);

  ops::ChainOperands views;
  Operands operands(call);
  operands.add(operand_of("x", x, first.has_m, true, first), views.x);
  operands.add(weight("w0", w0, first), views.w0);
  operands.add(weight("w1", w1, second), views.w1);
  operands.add(written("out", y, result), views.y);
  // What neither names goes to the first, which says so.
  const auto in_second = [&](const std::string& name) { return mentions(options.second.expression, name); };
  const auto in_first = [&](const std::string& name) {
    return mentions(options.first.expression, name) || !in_second(name);
  };
  operands.add_epilogue(keywords, options.first, first, in_first);
  operands.add_epilogue(keywords, options.second, second, in_second);

  operands.run(result, first.flops(x.shape().back()) + second.flops(hidden),
               [&](runtime::Device& device, Stream stream) {
                 views.x.rows = views.y.rows;
                 options.stream = stream;
                 call.lend(options.workspace, [&] { return ops::chain_workspace_bytes(device, views, options); });
                 ops::chain(device, views, options);
               });
  return out;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("matmul", matmul, any, any, any, any, any, any);
  module.def("chain", chain, any, any, any, any, any, any);
  module.def("is_gated", [](const char* expression) { return is_gated(expression); });
}

}  // namespace heddle::python
