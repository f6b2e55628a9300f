// The product of one matrix by several weights, which the compiler's pass makes of layers that share an input.
#include "ops/gemm/joined.hpp"

#include "operands.hpp"
#include "ops/gemm/gemm.hpp"

namespace heddle::python {
namespace {

void joined_matmul(const Library& library, nb::handle a_object, const nb::tuple& weights, nb::handle out,
                   const nb::dict& given) {
  const Keywords keywords(given);
  GemmOptions options;
  keywords.read_plan_choices(options);
  options.epilogue.expression = keywords.words("epilogue");

  Call call(library, a_object);
  const ConstMatrixView a = matrices_of("a", call.input("a", a_object), 2);
  std::vector<ConstMatrixView> b;
  std::int64_t n = 0;
  for (const nb::handle weight : weights) n += b.emplace_back(matrices_of("b", call.input("b", weight), 2)).cols;
  const Product product{.extents = {a.rows, n}, .m = a.rows, .n = n}, result = product.after(options.epilogue);

  MatrixView d;
  Operands operands(call);
  operands.add(written("out", call.output("out", out), result), d);
  operands.add_epilogue(keywords, options.epilogue, product);
  const auto launch = [&](runtime::Device& device, Stream stream) {
    options.stream = stream;
    const ops::GemmCall product_call = ops::joined_call(a, b, d, options);
    call.lend(options.workspace, [&] { return ops::workspace_bytes(device, product_call); });
    ops::run(device, product_call);
  };
  operands.run(result, product.flops(a.cols), std::ref(launch));
}

}  // namespace

void bind_joined(nb::module_& module) { module.def("joined_matmul", joined_matmul); }

}  // namespace heddle::python
