#include "ops/gemm/problem.hpp"

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "ops/core/parts.hpp"
#include "ops/core/refusals.hpp"
#include "ops/gemm/epilogue.hpp"
#include "ops/gemm/joined.hpp"
#include "ops/gemm/microscales.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/reductions.hpp"
#include "ops/gemm/scales.hpp"

namespace heddle::ops {

void for_each_input(const GemmCall& call, const std::function<void(const char*, const ConstMatrixView&)>& visit) {
  const GemmOptions& options = call.options;
  const auto indices = [&](const char* name, const RowMap& map) {
    if (map.index_count > 0) visit(name, matrix_view(map.indices, Type::s32, 1, map.index_count));
  };
  indices("the indices that scatter", call.d_rows.map);
  if (call.groups != nullptr && call.groups->offsets.rows > 0)
    visit("offsets", as_matrix("offsets", call.groups->offsets));
  if (call.a.cols > 0 && options.alpha != 0) {
    indices("the indices that gather", call.a_rows.map);
    if (!is_empty(call.a_rows.storage)) visit(call.names.a, as_stored(call.a_rows.storage));
    for (const ConstMatrixView& matrix : call.joined) visit(call.names.b, matrix);
    if (!is_empty(call.b) && call.joined.empty())
      visit(call.names.b,
            call.packed != nullptr ? memory_of(*call.packed) : as_stored(call.b.transposed()).transposed());
    if (options.a_scale) visit("a_scale", *options.a_scale);
    if (options.b_scale) visit("b_scale", *options.b_scale);
  }
  if (options.beta != 0 && options.c) visit("C", *options.c);
}

namespace {

void check_shapes(const ConstMatrixView& a, const ConstMatrixView& b, const ConstMatrixView& d,
                  const GemmOptions& options) {
  check_extents_and_type("D", d);
  for (auto [name, operand] : {std::pair{"A", a}, {"B", b}}) {
    operand.type = stored_type(operand.type);
    check_input_shape(name, operand, "D", d);
  }
  if (a.cols != b.rows) refuse("A is ", size_of(a), " and B is ", size_of(b), ", but A's columns must match B's rows");
  if (d.rows != a.rows || (d.cols != b.cols && options.epilogue.empty())) {
    refuse("D is ", size_of(d), ", but A times B is ", i64{a.rows}, 'x', i64{b.cols});
  }
  check_factors("A", a.type, "B", b.type);
  if (options.beta != 0 && options.c) {
    check_input_shape("C", *options.c, "D", d);
    if (options.c->rows != d.rows || options.c->cols != b.cols) {
      refuse("C is ", size_of(*options.c), ", but ", d.cols == b.cols ? "D" : "A times B", " is ", i64{a.rows}, 'x',
             i64{b.cols});
    }
  }
}

void check_choices(const GemmOptions& options) {
  if (options.reduce > ShareK::stream) refuse("reduce has no valid value");
  if (options.sum_order > SumOrder::atomic) refuse("sum_order has no valid value");
  if (options.kernel > KernelFamily::blackwell) refuse("kernel has no valid value");
  if (options.sum_order == SumOrder::batch_invariant && options.reduce == ShareK::stream) {
    refuse("stream-K cuts K by the number of tiles, so it cannot be batch-invariant; choose another way to reduce");
  }
}

Operand operand_of(const ConstMatrixView& given) {
  const ConstMatrixView operand = as_stored(given);
  const Order order = order_of(operand);
  const bool has_pitch = order != Order::any && line_length(operand, opposite(order)) > 1;
  const std::int64_t pitch_bytes = has_pitch ? pitch(operand, order) * element_bytes(operand) : 0;
  return {given.type, order, alignment(operand, order), operand.batch > 1 && operand.batch_stride != 0,
          static_cast<int>(std::gcd(pitch_bytes, 128))};
}

void check_addresses(const GemmCall& call) {
  const ConstMatrixView& d = call.d_rows.storage;
  const char* const written = call.names.d;
  const bool scatters = !call.d_rows.config.plain();
  if (is_empty(d))
    return for_each_input(call, [](const char* name, const ConstMatrixView& input) { check_memory(name, input); });
  check_memory(written, d);
  if (overlaps_itself(d)) {
    refuse(written, "'s strides (", i64{d.row_stride}, ", ", i64{d.col_stride}, ", ", i64{d.batch_stride},
           ") make its ",
           overlaps_itself(d.batched(1, 0)) ? order_of(d) == Order::col ? "columns" : "rows" : "matrices", " overlap");
  }
  if (scatters && call.options.beta != 0 && !call.options.c)
    refuse("with d_rows, beta needs a C, in the product's order of rows");
  for_each_input(call, [&](const char* name, const ConstMatrixView& input) {
    check_memory(name, input);
    if (overlap(d, input) && (scatters || *name != 'C' || !same_elements(input, d)))
      refuse(written, " overlaps ", name);
    check_clear_of_outputs(call.options.epilogue, name, input);
  });
  check_memory(call.options.epilogue, d);
  if (call.packed != nullptr) check_memory(call.names.b, *call.packed);
  if (call.options.d_scale) check_memory_of_d_scale(call);
  if (!scatters) return;
  for_each_view(call.options.epilogue, [&](const char* name, const ConstMatrixView& view) {
    if (overlap(d, view)) refuse(written, " overlaps ", name);
  });
}

/// A single column would pass for row order whatever its stride, and so need other kernels than its wider sizes do.
Order order_of_mapped(const ConstMatrixView& view) { return view.col_stride == 1 ? Order::row : Order::any; }

/// The view becomes that of the rows picked.
template <class View>
Rows picked_rows(const char* name, View& view, const heddle::Indices& picked) {
  check_extents_and_type(name, view);
  if (picked.count < 0 || picked.count > max_extent)
    refuse(name, " has ", i64{picked.count}, " row indices, but extents go from 0 to ", i64{max_extent});
  const int bytes = alignment(view, order_of_mapped(view));
  const Rows rows{view,
                  {.indexed = true, .alignment = bytes},
                  {.indices = picked.data, .index_count = picked.count, .indexed_rows = view.rows}};
  view.rows = picked.count;
  return rows;
}

Grouping grouping_of(const Groups& groups, const GemmProblem& problem) {
  // With nothing to multiply, groups along K are a plain batch.
  if (groups.axis == GroupsOf::k && problem.k == 0) return {};
  const bool masked = groups.axis == GroupsOf::masked_m;
  const GroupAxis axis = groups.axis == GroupsOf::k   ? GroupAxis::k
                         : groups.axis == GroupsOf::n ? GroupAxis::n
                                                      : GroupAxis::m;
  const auto extent = static_cast<double>(axis == GroupAxis::m   ? problem.m
                                          : axis == GroupAxis::n ? problem.n
                                                                 : problem.k);
  const double if_full = masked ? extent : extent / static_cast<double>(std::max<std::int64_t>(problem.batch, 1));
  const double mean = groups.expected_size ? std::min(static_cast<double>(*groups.expected_size), if_full) : if_full;
  return {axis, masked, groups.zero_rest && axis != GroupAxis::k, mean};
}

void describe_packed(GemmProblem& problem, const GemmCall& call) {
  const PackedWeight& weight = *call.packed;
  if (call.groups != nullptr && call.groups->axis != GroupsOf::m && call.groups->axis != GroupsOf::masked_m)
    refuse("a packed weight needs groups of rows");
  if (is_gated(call.options.epilogue.expression) && !call.interleaved && weight.n % (2 * packed_row_alignment) != 0)
    refuse("a gated epilogue needs a packed weight's halves to have a multiple of 16 rows, and they have ",
           i64{weight.n / 2});
  if (weight.format.factors && call.options.b_scale)
    refuse("the packed weight has a factor for each row already, so it takes no b_scale");
  if (problem.k > 0) problem.packed = weight.format;
}

/// A group may start at any element. So a matrix whose lines it cuts through is aligned only to its elements.
void allow_any_start(GemmProblem& problem) {
  for (Operand* const operand : {&problem.a, &problem.b}) {
    const Order needed = problem.order_for_groups(operand == &problem.b);
    if (problem.k > 0 && needed != Order::any && operand->order != needed)
      operand->alignment = bytes_of(operand->type, 1);
  }
  if (problem.groups.divides_d())
    problem.unaligned_d |= problem.d_order != (problem.groups.axis == GroupAxis::m ? Order::row : Order::col);
  problem.d_pitch_alignment = 0;
}

}  // namespace

GemmProblem describe_product(const GemmCall& call) {
  const ConstMatrixView &a = call.a, &b = call.b, d = call.d;
  const GemmOptions& options = call.options;
  // Each group counts as a matrix of a batch, even where all of them share one D.
  const std::int64_t batch = call.groups != nullptr ? call.groups->offsets.rows : d.batch;
  check_shapes(a, b, d.batched(batch, 0), options);
  check_choices(options);
  GemmProblem problem{
      .m = d.rows,
      .n = b.cols,
      .k = options.alpha == 0 ? 0 : a.cols,
      .batch = batch,
      .a = {a.type},
      .b = {b.type},
      .output = d.type,
      .linear = {.output = d.type, .in_double = a.type == Type::f64 || d.type == Type::f64 || d.type == Type::s32},
      .fast_fp8 = options.fast_fp8 && detail::is_fp8(a.type),
      .reduce = options.reduce,
      .sum_order = options.sum_order,
      .family = options.kernel,
      .interleaved = call.interleaved};
  if (call.groups != nullptr) problem.groups = grouping_of(*call.groups, problem);
  if (call.packed != nullptr) describe_packed(problem, call);
  describe_scales(problem, call);
  if (!options.epilogue.empty()) {
    if (options.beta != 0 && !options.c && d.cols != b.cols)
      refuse("beta needs a C as wide as A times B, which D is not");
    problem.formula =
        &fused_epilogue(scaled_epilogue(problem, d, options, call.packed), {.cols = b.cols,
                                                                            .sum = accumulator_type(a.type),
                                                                            .result = d,
                                                                            .groups = batch,
                                                                            .interleaved = call.interleaved});
  }
  for (const auto& [name, factor] : {std::pair{"alpha", options.alpha}, {"beta", options.beta}}) {
    if (!problem.linear.in_double && std::isfinite(factor) && std::abs(factor) > std::numeric_limits<float>::max()) {
      refuse(name, " is too large for f32, in which it is applied");
    }
  }
  describe_reductions(problem, call);
  if (problem.empty()) return problem;

  check_addresses(call);
  problem.d_map = call.d_rows.config;
  problem.d_suits_im2col = call.d_rows.im2col.rank > 0;
  problem.d_order = problem.d_map.plain() ? order_of(d) : order_of_mapped(d);
  problem.unaligned_d = !problem.d_map.plain() || tma_reach(d, problem.d_order) < line_length(d, problem.d_order);
  if (problem.d_map.plain()) problem.d_pitch_alignment = pitch_alignment_for_interleaving(d, problem.d_order);
  if (options.beta != 0) {
    const ConstMatrixView c = options.c.value_or(d);
    problem.linear.reads_c = true;
    problem.linear.c = c.type;
    problem.linear.c_is_row = c.row_stride == 0;
    problem.linear.c_order = c.row_stride != 0 ? order_of(c) : c.col_stride == 1 ? Order::row : Order::any;
  }
  if (problem.k > 0) {
    problem.a = operand_of(a);
    problem.a_map = call.a_rows.config;
    problem.windows = call.windows;
    if (!problem.a_map.plain()) problem.a = {a.type, order_of_mapped(a), problem.a_map.alignment, problem.a.batched};
    if (problem.windows.are_columns()) problem.a.order = Order::col;
    problem.b = call.packed != nullptr ? Operand{b.type, Order::row, 16, b.batch > 1} : operand_of(b.transposed());
    if (problem.packed && problem.packed->permuted) {
      // The product reads a copy of A, which is made for each weight and has its rows gathered already.
      const bool for_each_weight = problem.b.batched && (!problem.groups || problem.groups.masked);
      problem.a = {a.type, Order::row, 16, problem.a.batched || for_each_weight};
      problem.a_map = {};
    }
    if (problem.gated() && !problem.interleaved && !problem.packed) {
      const int up = alignment(up_half(as_stored(b.transposed()).transposed()).transposed(), problem.b.order);
      problem.b.alignment = detail::lesser(problem.b.alignment, up);
    }
    if (!call.joined.empty()) describe_joined(problem, call);
  }
  if (problem.groups) allow_any_start(problem);
  return problem;
}

double GemmProblem::b_row_bytes() const {
  return static_cast<double>(k) * (packed ? bits_per_weight(*packed) : bits(b.type)) / 8;
}

ConstMatrixView RightFactor::view(const char* name, const char* inputs_name, Type inputs) const {
  return packed != nullptr ? as_factor(name, *packed, inputs_name, inputs) : matrix;
}

ConstMatrixView RightFactor::memory() const { return packed != nullptr ? memory_of(*packed) : matrix; }

GemmCall gemm_call(const ConstMatrixView& a, const RightFactor& b, const MatrixView& d, const GemmOptions& options,
                   const Names& names) {
  GemmCall call{.a = a, .b = b.matrix, .d = d, .options = options, .names = names, .packed = b.packed};
  within(names.operation, [&] {
    call.b = b.view(names.b, names.a, a.type);
    if (options.a_rows && a.type == Type::e2m1) refuse("a microscaled A is not gathered");
    if (options.a_rows) call.a_rows = picked_rows("A", call.a, *options.a_rows);
    if (options.d_rows) call.d_rows = picked_rows("D", call.d, *options.d_rows);
  });
  return call;
}

GemmProblem describe(const GemmCall& call) {
  return within(call.names.operation, [&] { return describe_product(call); });
}

void check_workspace(std::size_t bytes, const GemmCall& call) {
  const GemmOptions& options = call.options;
  if (bytes == 0 || !options.workspace) return;
  within(call.names.operation, [&] {
    const auto keep_clear = check_room(*options.workspace, bytes);
    keep_clear(call.names.d, call.d_rows.storage);
    if (options.d_scale) keep_clear("d_scale", *options.d_scale);
    for_each_view(options.epilogue, keep_clear);
    for_each_input(call, keep_clear);
  });
}

}  // namespace heddle::ops
