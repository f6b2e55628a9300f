#include "ops/chain/problem.hpp"

#include "ops/core/refusals.hpp"
#include "ops/core/repack.hpp"

namespace heddle::ops {
namespace {

template <class Visit>
void for_each_input(const ChainCall& call, Visit visit) {
  visit("X", call.x);
  visit("W0", call.w0);
  visit("W1", call.w1);
}

void check_shapes(const ChainCall& call) {
  const auto& [x, w0, w1, y, options] = call;
  check_extents_and_type("Y", y);
  for_each_input(call,
                 [&](const char* name, const ConstMatrixView& input) { check_input_shape(name, input, "Y", call.y); });
  if (x.cols != w0.rows)
    refuse("X is ", size_of(x), " and W0 is ", size_of(w0), ", but X's columns must match W0's rows");
  // Whether an epilogue halves the columns is for its own check to say.
  const auto may_give = [](const Epilogue& epilogue, std::int64_t cols, std::int64_t result) {
    return result == cols || (!epilogue.empty() && result == cols / 2);
  };
  if (!may_give(options.first, w0.cols, w1.rows))
    refuse("W0 is ", size_of(w0), " and W1 is ", size_of(w1), ", but W0's columns must match W1's rows");
  if (y.rows != x.rows || !may_give(options.second, w1.cols, y.cols))
    refuse("Y is ", size_of(y), ", but the chain gives ", i64{x.rows}, 'x', i64{w1.cols});

  const Type inner = options.intermediate.value_or(x.type);
  check_extents_and_type("the intermediate", ConstMatrixView{.type = inner});
  check_factors("X", x.type, "W0", w0.type);
  check_factors("the intermediate", inner, "W1", w1.type);
  if (static_cast<double>(x.rows) * static_cast<double>(w1.rows) * static_cast<double>(y.batch) > 0x1p36)
    refuse("the intermediate would have more than 2^36 elements");
  if (options.route > ChainRoute::two_gemms) refuse("route has no valid value");
  if (options.kernel > KernelFamily::blackwell) refuse("kernel has no valid value");
}

void check_addresses(const ChainCall& call) {
  if (!is_empty(call.y)) {
    check_memory("Y", call.y);
    if (overlaps_itself(call.y)) refuse("Y's strides make it overlap itself");
  }
  for_each_input(call, [&](const char* name, const ConstMatrixView& input) {
    if (is_empty(input)) return;
    check_memory(name, input);
    if (!is_empty(call.y) && overlap(call.y, input)) refuse("Y overlaps ", name);
  });
}

/// In one kernel the products run together, so neither may write what the other uses.
void check_epilogues_apart(const ChainCall& call) {
  const ChainOptions& options = call.options;
  for_each_input(call, [&](const char* name, const ConstMatrixView& input) {
    if (is_empty(input)) return;
    check_clear_of_outputs(options.first, name, input);
    check_clear_of_outputs(options.second, name, input);
  });
  for_each_view(options.first, [&](const char* name, const ConstMatrixView& view) {
    if (is_empty(view)) return;
    if (overlap(call.y, view)) refuse("Y overlaps the first epilogue's ", name);
    check_clear_of_outputs(options.second, name, view);
  });
  for_each_view(options.second, [&](const char* name, const ConstMatrixView& view) {
    check_clear_of_outputs(options.first, name, view);
  });
}

bool reads_rows(const Epilogue& epilogue) {
  for (const EpilogueInput& input : epilogue.inputs) {
    const auto* const view = std::get_if<ConstMatrixView>(&input.value);
    if (view != nullptr && view->rows > 1) return true;
  }
  return false;
}

}  // namespace

MatrixView intermediate_at(void* data, const ChainCall& call) {
  const ChainOptions& options = call.options;
  const Type type = options.intermediate.value_or(call.x.type);
  const std::int64_t rows = call.x.rows, pitch = aligned_pitch(type, call.w1.rows);
  return matrix_view(data, type, rows, call.w1.rows, Order::row, pitch).batched(call.y.batch, rows * pitch);
}

GemmOptions product_options(const Epilogue& epilogue, const ChainOptions& options) {
  return {.kernel = options.kernel, .epilogue = epilogue, .stream = options.stream};
}

ChainProblem describe(const ChainCall& call) {
  const ChainOptions& options = call.options;
  within("chain", [&] {
    check_shapes(call);
    check_addresses(call);
  });
  const MatrixView inner = intermediate_at(unallocated_workspace(), call);
  const auto first = [&] {
    return describe_product({call.x, call.w0, inner, product_options(options.first, options)});
  };
  const auto second = [&] {
    return describe_product({inner, call.w1, call.y, product_options(options.second, options)});
  };
  ChainProblem problem{within("chain, first product", first), within("chain, second product", second), options.route,
                       reads_rows(options.first) || reads_rows(options.second)};
  if (!problem.first.empty() && !problem.second.empty()) within("chain", [&] { check_epilogues_apart(call); });
  return problem;
}

ChainProblem without_sizes(const ChainProblem& problem) {
  return {without_sizes(problem.first), without_sizes(problem.second), problem.route};
}

std::size_t hash_of(const ChainProblem& problem) { return 31 * hash_of(problem.first) + hash_of(problem.second); }

std::string tuning_key(const ChainProblem& problem) {
  if (problem.first.empty() || problem.second.empty()) return {};
  const char* const routes[] = {"", " route=registers", " route=shared-memory", " route=two-gemms"};
  return "chain (" + tuning_key(problem.first) + ") (" + tuning_key(problem.second) + ")" +
         routes[static_cast<int>(problem.route)];
}

void check_workspace(std::size_t bytes, const ChainCall& call) {
  const ChainOptions& options = call.options;
  if (bytes == 0 || !options.workspace) return;
  within("chain", [&] {
    const auto keep_clear = check_room(*options.workspace, bytes);
    keep_clear("Y", call.y);
    for_each_input(call, keep_clear);
    for_each_view(options.first, keep_clear);
    for_each_view(options.second, keep_clear);
  });
}

}  // namespace heddle::ops
