#include "ops/grouped/moe_problem.hpp"

#include <algorithm>

#include "ops/core/refusals.hpp"
#include "ops/core/repack.hpp"

namespace heddle::ops {
namespace {

/// Every block of the second routing kernel reads the counts of all chunks, so there are few.
constexpr std::int64_t most_chunks = 64;

bool is_wide_float(Type type) { return !is_integer(type) && bits(type) >= 16; }

template <class Visit>
void for_each_input(const MoeCall& call, Visit visit) {
  const auto unless_empty = [&](const char* name, const ConstMatrixView& view) {
    if (!is_empty(view)) visit(name, view);
  };
  unless_empty("x", call.x);
  unless_empty("gate_up", call.first_factor().memory());
  unless_empty("down", call.second_factor().memory());
  unless_empty("experts", as_matrix("experts", call.experts));
  unless_empty("weights", call.weights);
  if (call.options.gate_up_bias) unless_empty("gate_up_bias", *call.options.gate_up_bias);
  if (call.options.down_bias) unless_empty("down_bias", *call.options.down_bias);
}

void check_bias(const char* name, const std::optional<ConstMatrixView>& bias, const ConstMatrixView& weights) {
  if (!bias) return;
  check_extents_and_type(name, *bias);
  if (bias->rows != 1 || bias->cols != weights.cols || bias->batch != weights.batch) {
    refuse(name, " is a batch of ", i64{bias->batch}, " of ", size_of(*bias), ", but must have a row of ",
           i64{weights.cols}, " for each of the ", i64{weights.batch}, " experts");
  }
}

void check_types(const MoeCall& call) {
  if (!is_wide_float(call.x.type)) refuse("x is ", call.x.type, ", but must be a float of 16 bits or more");
  check_factors("x", call.x.type, "gate_up", call.gate_up.type);
  check_factors("x", call.x.type, "down", call.down.type);
  for (const auto& [name, type] : {std::pair{"weights", call.weights.type}, {"y", call.y.type}}) {
    if (!is_wide_float(type)) refuse(name, " is ", type, ", but must be a float of 16 bits or more");
  }
}

void check_shapes(const MoeCall& call) {
  const ConstMatrixView &x = call.x, &gate_up = call.gate_up, &down = call.down, y = call.y;
  const ConstMatrixView experts = as_matrix("experts", call.experts);
  check_extents_and_type("gate_up", gate_up);
  check_extents_and_type("down", down);
  for (const auto& [name, view] : {std::pair{"x", x}, {"experts", experts}, {"weights", call.weights}, {"y", y}}) {
    check_extents_and_type(name, view);
    if (view.batch != 1 || view.rows != x.rows)
      refuse(name, " must be one matrix with a row for each of the ", i64{x.rows}, " tokens, but is ", size_of(view));
  }
  if (call.weights.cols != experts.cols)
    refuse("weights is ", size_of(call.weights), " and experts is ", size_of(experts), ", but they must be alike");
  if (x.rows * experts.cols > ragged_lines)
    refuse("the tokens make ", i64{x.rows * experts.cols}, " choices, and there may be 2^30");
  if (gate_up.batch != down.batch || gate_up.batch < 1 || gate_up.batch > RoutingArguments::most_experts) {
    refuse("gate_up has ", i64{gate_up.batch}, " experts and down has ", i64{down.batch},
           ", but they must have the same number, from 1 to ", RoutingArguments::most_experts);
  }
  if (gate_up.rows != x.cols) refuse("x has ", i64{x.cols}, " columns, but gate_up takes ", i64{gate_up.rows});
  const bool gated = is_gated(call.options.activation.expression);
  if (gate_up.cols != down.rows * (gated ? 2 : 1)) {
    refuse("gate_up gives ", i64{gate_up.cols}, " columns and down takes ", i64{down.rows}, ", but the activation ",
           gated ? "halves them" : "is not gated");
  }
  if (y.cols != down.cols) refuse("y has ", i64{y.cols}, " columns, but down gives ", i64{down.cols});
  if (call.options.interleaved && !gated) refuse("only a gated activation has halves to interleave");
  check_bias("gate_up_bias", call.options.gate_up_bias, gate_up);
  check_bias("down_bias", call.options.down_bias, down);
}

/// Only the last kernel writes Y, when X has been read, so Y may be X.
void check_addresses(const MoeCall& call) {
  const Epilogue& activation = call.options.activation;
  check_memory("y", call.y);
  if (overlaps_itself(call.y)) refuse("y's strides make it overlap itself");
  check_clear_of_outputs(activation, "y", call.y);
  for_each_input(call, [&](const char* name, const ConstMatrixView& input) {
    check_memory(name, input);
    check_clear_of_outputs(activation, name, input);
    if (overlap(call.y, input) && *name != 'x') refuse("y overlaps ", name);
  });
}

GemmOptions product_options(const MoeOptions& options, const std::optional<ConstMatrixView>& bias, std::int64_t rows) {
  GemmOptions product{.sum_order = options.sum_order, .kernel = options.kernel, .stream = options.stream};
  if (bias) {
    product.beta = 1;
    product.c = *bias;
    product.c->rows = rows;
    product.c->row_stride = 0;
  }
  return product;
}

GemmOptions first_options(const MoeCall& call, const MoeBuffers& buffers) {
  GemmOptions product = product_options(call.options, call.options.gate_up_bias, buffers.hidden.rows);
  product.epilogue = call.options.activation;
  product.a_rows = {buffers.routing.token_of_row, buffers.hidden.rows};
  return product;
}

}  // namespace

MoeCall moe_call(const ConstMatrixView& x, const RightFactor& gate_up, const RightFactor& down,
                 const IndexView& experts, const ConstMatrixView& weights, const MatrixView& y,
                 const MoeOptions& options) {
  return within("moe", [&] {
    return MoeCall{x,
                   gate_up.view("gate_up", "x", x.type),
                   down.view("down", "x", x.type),
                   experts,
                   weights,
                   y,
                   options,
                   gate_up.packed,
                   down.packed};
  });
}

MoeBuffers::MoeBuffers(const MoeCall& call, std::byte* workspace) {
  const auto take = [&](std::int64_t size) {
    return workspace + std::exchange(bytes, bytes + round_up(static_cast<std::size_t>(size), workspace_alignment));
  };
  const auto integers = [&](std::int64_t count) { return reinterpret_cast<int*>(take(4 * count)); };
  const std::int64_t slots = call.experts.rows * call.experts.cols, experts = call.gate_up.batch;
  const auto matrix = [&](std::int64_t cols) {
    const std::int64_t pitch = aligned_pitch(call.x.type, cols);
    return matrix_view(take(bytes_of(call.x.type, slots * pitch)), call.x.type, slots, cols, Order::row, pitch);
  };
  const std::int64_t slots_per_chunk = round_up(std::max<std::int64_t>(ceil_div(slots, most_chunks), 1), 256);
  chunks = static_cast<int>(std::max<std::int64_t>(ceil_div(slots, slots_per_chunk), 1));
  routing = {.chosen = argument(call.experts),
             .top = Divisor(static_cast<u32>(std::max<std::int64_t>(call.experts.cols, 1))),
             .slots = static_cast<int>(slots),
             .experts = static_cast<int>(experts),
             .slots_per_chunk = static_cast<int>(slots_per_chunk),
             .counts = integers(chunks * experts),
             .row_of_slot = integers(slots),
             .token_of_row = integers(slots),
             .offsets = integers(experts)};
  hidden = matrix(call.down.rows);
  results = matrix(call.down.cols);
}

// Nothing reads the rows that no expert has, but the activation's further outputs must not leave them unwritten.
MoeProducts::MoeProducts(const MoeCall& call, const MoeBuffers& buffers)
    : groups_{.offsets = index_view(buffers.routing.offsets, buffers.routing.experts),
              .zero_rest = !call.options.activation.outputs.empty()},
      first_options_(first_options(call, buffers)),
      second_options_(product_options(call.options, call.options.down_bias, buffers.hidden.rows)),
      first(
          grouped_call(call.x, call.first_factor(), buffers.hidden, groups_, first_options_, {"moe", "x", "gate_up"})),
      second(grouped_call(buffers.hidden, call.second_factor(), buffers.results, groups_, second_options_,
                          {"moe", "the activation", "down"})) {
  first.interleaved = call.options.interleaved;
}

MoeProblem describe(const MoeCall& call) {
  within("moe", [&] {
    check_shapes(call);
    check_types(call);
    if (!is_empty(call.y)) check_addresses(call);
  });
  const MoeBuffers buffers(call, unallocated_workspace());
  const MoeProducts products(call, buffers);
  return {.first = describe(products.first),
          .second = describe(products.second),
          .tokens = call.x.rows,
          .top = call.experts.cols,
          .width = call.y.cols,
          .weights = call.weights.type,
          .result = call.y.type,
          .chunks = buffers.chunks,
          .buffer_bytes = buffers.bytes};
}

MoeProblem without_sizes(const MoeProblem& problem) {
  return {.first = without_sizes(problem.first),
          .second = without_sizes(problem.second),
          .weights = problem.weights,
          .result = problem.result};
}

std::size_t hash_of(const MoeProblem& problem) { return 31 * hash_of(problem.first) + hash_of(problem.second); }

std::string tuning_key(const MoeProblem& problem) {
  const std::string first = tuning_key(problem.first), second = tuning_key(problem.second);
  return first.empty() || second.empty() ? "" : first + " then " + second;
}

void check_workspace(std::size_t bytes, const MoeCall& call) {
  if (!call.options.workspace) return;
  within("moe", [&] {
    const auto keep_clear = check_room(*call.options.workspace, bytes);
    keep_clear("y", call.y);
    for_each_view(call.options.activation, keep_clear);
    for_each_input(call, keep_clear);
  });
}

}  // namespace heddle::ops
