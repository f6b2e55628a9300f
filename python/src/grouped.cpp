// grouped_matmul and moe.
#include "operands.hpp"
#include "ops/grouped/moe.hpp"
#include "packed.hpp"

namespace heddle::python {
namespace {

std::optional<Indices> row_indices(Call& call, const Keywords& keywords, const char* name) {
  if (!keywords[name].is_valid()) return std::nullopt;
  const IndexView view = call.indices(name, keywords[name], 1);
  if (view.bits != 32 || (view.rows > 1 && view.row_stride != 1))
    raise_type_error(name, " must be int32 and contiguous");
  return Indices{static_cast<const std::int32_t*>(view.data), view.rows};
}

GroupsOf axis_of(bool a_is_batch, bool b_is_batch) {
  if (a_is_batch) return b_is_batch ? GroupsOf::masked_m : GroupsOf::n;
  return b_is_batch ? GroupsOf::m : GroupsOf::k;
}

/// A plain weight, or if the keyword has its form, a stack of packed ones.
struct Weights {
  Weights(const char* name, const Array& array, nb::handle form, Type inputs, int rank) {
    if (!form.is_valid()) {
      require_multipliable(inputs, array.factor_type());
      view = matrices_of(name, array, rank);
    } else if (array.rank != 2) {
      raise_value_error(name, " is one packed weight, but must be a stack of them");
    } else {
      packed = packed_weight(name, array, form);
      view = {nullptr, inputs, packed->k, packed->n, 0, 0, packed->batch};
    }
  }

  [[nodiscard]] ops::RightFactor factor() const { return packed ? ops::RightFactor(*packed) : view; }

  ConstMatrixView view;
  std::optional<PackedWeight> packed;
};

/// The shape of the result, or with `for_each_group`, the one to which the other inputs broadcast.
Product grouped_shape(std::int64_t m, std::int64_t n, std::int64_t groups, bool for_each_group) {
  if (for_each_group) return {.batch_rank = 1, .extents = {groups, m, n}, .m = m, .n = n};
  return {.extents = {m, n}, .m = m, .n = n};
}

MatrixView view_of(const Operand& operand, const Product& product) {
  const bool is_batch = product.batch_rank == 1 && operand.steps[0] != 0;
  return is_batch ? operand.matrix.batched(product.extents[0], operand.steps[0]) : operand.matrix;
}

nb::object grouped_matmul(const Library& library, nb::handle a_object, nb::handle b_object, nb::handle offsets,
                          nb::object out, const nb::dict& given) {
  const Keywords keywords(given);
  GemmOptions options{.alpha = keywords.number("alpha", 1),
                      .beta = keywords.number("beta", 0),
                      .epilogue = {keywords.words("epilogue")}};
  keywords.read_plan_choices(options);

  Call call(library, a_object);
  const bool packed_form = keywords["form"].is_valid();
  const Array a = packed_form ? call.input("a", a_object) : call.factor("a", a_object);
  const Array b = packed_form ? call.input("b", b_object) : call.factor("b", b_object);
  Weights weights("b", b, keywords["form"], a.factor_type(), 0);
  ConstMatrixView a_view = matrices_of("a", a);
  ConstMatrixView& b_view = weights.view;
  if (a.type == Type::f32 && keywords.flag("tf32")) a_view.type = b_view.type = Type::tf32;
  if (a.is_fp4) count_fp4_elements(a_view, b_view);
  const GroupsOf axis = axis_of(a.rank == 3, b.rank == 3 || weights.packed);
  Groups groups{axis, call.indices(axis == GroupsOf::masked_m ? "counts" : "offsets", offsets, 1),
                !keywords.flag("keep_rest")};
  if (keywords["expected_size"].is_valid()) groups.expected_size = std::llround(keywords.number("expected_size", 0));
  options.a_rows = row_indices(call, keywords, "a_rows");
  options.d_rows = row_indices(call, keywords, "d_rows");

  const std::int64_t m = options.a_rows ? options.a_rows->count : a_view.rows, count = groups.offsets.rows;
  const Product inputs = grouped_shape(m, b_view.cols, count, true);
  const Product product = grouped_shape(m, b_view.cols, count, axis == GroupsOf::k || axis == GroupsOf::masked_m);
  Product result = product.after(options.epilogue);
  const Array d = result_array(
      call, out, result, keywords,
      usual_product_type(a.factor_type(), is_scaled(keywords) || (weights.packed && weights.packed->format.factors)));
  if (options.d_rows && d.rank == 2) result.extents[0] = result.m = d.extents[0];
  written("out", d, result);

  for_each_scale_and_addend(call, keywords, "c", out, inputs, a.factor_type(), options,
                            [&](const Operand& operand, ConstMatrixView& view) { view = view_of(operand, inputs); });
  if (const std::optional<Operand> scales = out_scale_of(call, keywords, result))
    options.d_scale = view_of(*scales, result);
  if (options.c) options.c->rows = m;  // gemm repeats no row of C, but takes a stride of 0.
  read_epilogue(keywords, options.epilogue, all_wanted,
                [&]<class View>(const char* name, nb::handle object, View& view) {
                  if constexpr (std::is_same_v<View, MatrixView>) {
                    const Array array = call.output(name, object);
                    view = view_of(further_output(name, array, product, options.epilogue), product);
                  } else {
                    view = view_of(broadcast(name, call.input(name, object), inputs), inputs);
                  }
                });

  const double flops = 2.0 * static_cast<double>(a_view.rows * a_view.cols) * static_cast<double>(b_view.cols);
  call.run(flops, [&](runtime::Device& device, Stream stream) {
    options.stream = stream;
    const ops::GemmCall product_call = ops::grouped_call(a_view, weights.factor(), matrices_of("out", d), groups,
                                                         options, {"grouped_matmul", "a", "b", "out"});
    call.lend(options.workspace, [&] { return ops::workspace_bytes(device, product_call); });
    ops::run(device, product_call);
  });
  return out;
}

std::optional<ConstMatrixView> bias_of(Call& call, const Keywords& keywords, const char* name) {
  if (!keywords[name].is_valid()) return std::nullopt;
  const MatrixView rows = matrices_of(name, call.input(name, keywords[name]), 2);
  return ConstMatrixView{rows.data, rows.type, 1, rows.cols, 0, rows.col_stride, rows.rows, rows.row_stride};
}

/// `arrays` are x, gate_up, down, experts and weights.
nb::object moe(const Library& library, const nb::tuple& arrays, nb::object out, const nb::dict& given) {
  const Keywords keywords(given);
  Call call(library, arrays[0]);
  const auto matrices = [&](const char* name, int index, int rank) {
    return matrices_of(name, call.input(name, arrays[index]), rank);
  };
  const ConstMatrixView x = matrices("x", 0, 2);
  Weights first("gate_up", call.input("gate_up", arrays[1]), keywords["gate_up_form"], x.type, 3);
  Weights second("down", call.input("down", arrays[2]), keywords["down_form"], x.type, 3);
  for (Weights* const each : {&first, &second}) {
    if (!keywords.flag("transposed") && !each->packed) each->view = each->view.transposed();
  }
  const ConstMatrixView &gate_up = first.view, &down = second.view;
  const IndexView experts = call.indices("experts", arrays[3], 2);
  const ConstMatrixView weights = matrices("weights", 4, 2);
  MoeOptions options{.activation = {keywords.words("activation")},
                     .interleaved = keywords.flag("interleaved"),
                     .gate_up_bias = bias_of(call, keywords, "gate_up_bias"),
                     .down_bias = bias_of(call, keywords, "down_bias"),
                     .sum_order = keywords.choice<SumOrder>("sum_order"),
                     .kernel = keywords.kernel()};
  if (const nb::handle saved = keywords["saved"]; saved.is_valid()) {
    options.activation.outputs = {
        {std::string(expression::pre_activation_name), matrices_of("saved", call.output("saved", saved), 2)}};
  }
  const Product result = grouped_shape(x.rows, down.cols, 0, false);
  const Array y = result_array(call, out, result, keywords, x.type);
  const ops::MoeCall layer =
      ops::moe_call(x, first.factor(), second.factor(), experts, weights, written("out", y, result).matrix, options);

  const auto for_each_choice = static_cast<double>(gate_up.rows * gate_up.cols + down.rows * down.cols);
  call.run(2 * for_each_choice * static_cast<double>(experts.rows * experts.cols),
           [&](runtime::Device& device, Stream stream) {
             options.stream = stream;
             call.lend(options.workspace, [&] { return ops::workspace_bytes(device, layer); });
             ops::run(device, layer);
           });
  return out;
}

/// The last step of `moe`, which its backward pass takes too. `row_of_slot` is a contiguous vector of int32.
nb::object sum_by_token(const Library& library, nb::handle rows_object, nb::handle row_of_slot,
                        nb::handle weights_object) {
  Call call(library, rows_object);
  const ConstMatrixView rows = matrices_of("rows", call.input("rows", rows_object), 2);
  const ConstMatrixView weights = matrices_of("weights", call.input("weights", weights_object), 2);
  const IndexView slots = call.indices("row_of_slot", row_of_slot, 1);
  nb::object out = call.new_array(std::array{weights.rows, rows.cols}, rows.type);
  const MatrixView sums = matrices_of("out", call.output("out", out));
  call.run(0, [&](runtime::Device& device, Stream stream) {
    ops::sum_by_token(device, rows, static_cast<const int*>(slots.data), weights, sums, stream);
  });
  return out;
}

}  // namespace

void bind_grouped(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("grouped_matmul", grouped_matmul, any, any, any, any, any, any);
  module.def("moe", moe, any, any, any, any);
  module.def("sum_by_token", sum_by_token, any, any, any, any);
}

}  // namespace heddle::python
