// matmul and linear.
#include "operands.hpp"
#include "ops/gemm/gemm.hpp"
#include "packed.hpp"

namespace heddle::python {
namespace {

/// `transposed` takes b as a linear layer stores its weight. With the keyword `form`, b is the bytes of a packed one.
nb::object matmul(const Library& library, nb::handle a_object, nb::handle b_object, bool transposed, nb::object out,
                  const nb::dict& given) {
  const Keywords keywords(given);
  GemmOptions options{.alpha = keywords.number("alpha", 1), .beta = keywords.number("beta", 0)};
  keywords.read_plan_choices(options);
  options.epilogue.expression = keywords.words("epilogue");

  Call call(library, a_object);
  const char* const b_name = transposed ? "weight" : "b";
  const bool packed_form = keywords["form"].is_valid();
  const Array a = packed_form ? call.input("x", a_object) : call.factor(transposed ? "x" : "a", a_object);
  const Array b = packed_form ? call.input(b_name, b_object) : call.factor(b_name, b_object);
  std::optional<PackedWeight> packed;
  if (packed_form) packed = packed_weight(b_name, b, keywords["form"]);
  if (packed && b.rank != 1) raise_value_error("weight is a stack, which grouped_matmul and moe take");
  if (!packed) require_multipliable(a.factor_type(), b.factor_type());
  const Product product = packed ? product_of(a.shape(), std::array{packed->n, packed->k}, true)
                                 : product_of(a.shape(), b.shape(), transposed);
  const Product result = product.after(options.epilogue);
  const Type usual = usual_product_type(a.factor_type(), is_scaled(keywords) || (packed && packed->format.factors));
  const Array d = result_array(call, out, result, keywords, usual);

  ConstMatrixView a_view, b_view;
  MatrixView d_view;
  Operands operands(call);
  operands.add(operand_of("a", a, product.has_m, true, product), a_view);
  if (!packed) operands.add_weight(b_name, b, product, transposed, b_view);
  operands.add(written("out", d, result), d_view);
  for_each_scale_and_addend(call, keywords, transposed ? "bias" : "c", out, product, a.factor_type(), options,
                            [&](const Operand& operand, ConstMatrixView& view) { operands.add(operand, view); });
  if (const std::optional<Operand> scales = out_scale_of(call, keywords, result))
    operands.add(*scales, options.d_scale.emplace());
  operands.add_epilogue(keywords, options.epilogue, product);

  const bool as_tf32 = a.type == Type::f32 && !packed && keywords.flag("tf32");
  const auto launch = [&](runtime::Device& device, Stream stream) {
    // gemm repeats no row of A or C, but takes a stride of 0.
    a_view.rows = d_view.rows;
    if (options.c) options.c->rows = d_view.rows;
    if (as_tf32) a_view.type = b_view.type = Type::tf32;
    if (a.is_fp4) count_fp4_elements(a_view, b_view);
    options.stream = stream;
    const ops::GemmCall product_call =
        packed ? ops::gemm_call(a_view, *packed, d_view, options, {"linear", "x", "weight", "out"})
               : ops::gemm_call(a_view, b_view, d_view, options);
    call.lend(options.workspace, [&] { return ops::workspace_bytes(device, product_call); });
    ops::run(device, product_call);
  };
  operands.run(result, product.flops(a.shape().back()), std::ref(launch));
  return out;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("matmul", matmul, any, any, any, any, any, any);
  module.def("product_dtype", [](nb::handle a, nb::handle b, bool scaled) {
    const Type left = factor_dtype_named("a", a);
    require_multipliable(left, factor_dtype_named("b", b));
    return dtype_name(usual_product_type(left, scaled));
  });
}

}  // namespace heddle::python
