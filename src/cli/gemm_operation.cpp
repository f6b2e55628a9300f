#include "cli/gemm_operation.hpp"

#include <fmt/format.h>

#include <numeric>
#include <random>

#include "cli/json.hpp"
#include "cli/plan_choices.hpp"
#include "harness/verify_epilogue.hpp"
#include "harness/verify_grouped.hpp"

namespace heddle::cli {
namespace {

std::vector<std::int32_t> permutation(std::int64_t count, std::uint64_t seed) {
  std::vector<std::int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::shuffle(indices, std::mt19937_64(seed));
  return indices;
}

}  // namespace

Items GemmOperation::description() const { return {{"problem", product_in_words(inputs_.problem)}}; }
Json GemmOperation::fields() const { return product_fields(inputs_.problem); }
double GemmOperation::flops(int tile) const { return product_flops(inputs_.problem, tile); }

void GemmOperation::check_given_plan(const std::string& text, const ops::Plan& plan) const {
  const auto require = [&]<class Enum>(const char* option, Enum asked, Enum given) {
    if (asked == Enum::automatic || asked == given) return;
    throw Error(fmt::format("--plan {} means {} {}, not {}", text, option, word_for(given), word_for(asked)));
  };
  require("--reduce", variant_.options.reduce, plan.share_k);
  require("--kernel", variant_.options.kernel, plan.family);
}

ops::Planner GemmOperation::planner(const runtime::DeviceInfo& device) const {
  Addresses nowhere;
  return ops::planner_for(ops::describe(call_at(nowhere).view()), device);
}

void GemmOperation::run(Placement& placement, int set, const ops::Plan& plan, Workspace workspace,
                        Stream stream) const {
  Addresses addresses(placement, set);
  Call call = call_at(addresses);
  call.options.workspace = workspace;
  call.options.stream = stream;
  ops::run(placement.device, call.view(), plan);
}

Operation::Verify GemmOperation::verifier(Placement& placement) const {
  Addresses addresses(placement);
  return verifier_of(placement, call_at(addresses));
}

Operation::Verify GemmOperation::verifier_of(Placement& placement, const Call& call) const {
  if (!call.groups && epilogue_.expression.empty() && !variant_.gather && !variant_.scatter) {
    const auto verifier = std::make_shared<const harness::Verifier>(placement.device, call.a, call.b,
                                                                    placement.outputs.front(), call.options);
    return [verifier](const ops::Plan&, const std::function<void()>& once) { return verifier->verify(once); };
  }
  return [&placement, call](const ops::Plan&, const std::function<void()>& once) {
    if (call.groups) return harness::verify_grouped(placement.device, call.view(), placement.results(), once);
    return harness::verify_epilogue(placement.device, call.a, call.b, placement.results(), call.options, once);
  };
}

void GemmOperation::save(const Placement& placement, const std::string& path) const {
  epilogue_.save(placement, path, inputs_.has_batch_dimension);
}

ops::GemmCall GemmOperation::Call::view() const {
  if (packed) return ops::gemm_call(a, *packed, d, options);
  return groups ? ops::grouped_call(a, b, d, *groups, options) : ops::gemm_call(a, b, d, options);
}

GemmOperation::Call GemmOperation::call_at(Addresses& addresses) const {
  constexpr harness::Pitch tight = harness::Pitch::tight;
  const harness::Problem& problem = inputs_.problem;
  Call call = {addresses.input(inputs_.a), addresses.input(inputs_.b), addresses.output(epilogue_.result),
               variant_.options};
  GemmOptions& options = call.options;
  options.beta = inputs_.beta;
  if (inputs_.c) options.c = addresses.input(*inputs_.c);
  if (variant_.bias) {
    ConstMatrixView bias = addresses.input({{problem.d_type(), 1, problem.n, Order::row, tight, inputs_.biases}});
    bias.rows = problem.m;
    bias.row_stride = 0;
    options.c = bias.batch > 1 ? bias : bias.batched(problem.batch, 0);
    options.beta = 1;
  }
  if (inputs_.a_scale) options.a_scale = addresses.input(*inputs_.a_scale);
  if (inputs_.b_scale) options.b_scale = addresses.input(*inputs_.b_scale);
  options.epilogue = epilogue_.placed(addresses);
  const auto shuffled_rows = [&] {
    const InputMatrix indices = {.shape = {Type::s32, 1, problem.m, Order::row, tight},
                                 .integers = std::bind_front(permutation, problem.m)};
    return Indices{static_cast<const std::int32_t*>(addresses.input(indices).data), problem.m};
  };
  if (variant_.gather) options.a_rows = shuffled_rows();
  if (variant_.scatter) options.d_rows = shuffled_rows();
  return call;
}

void GemmVariant::declare(Arguments& arguments) {
  declare_without_sums(arguments);
  add_sum_choices(arguments, options);
}

void GemmVariant::declare_without_sums(Arguments& arguments) {
  arguments.add("--bias", bias, "Add a random row of D's type, as a linear layer does");
  arguments.add("--gather", gather, "Take the rows of A by indices, in a random order");
  arguments.add("--scatter", scatter, "Store the rows of D by indices, likewise");
  epilogue.declare(arguments);
  arguments.add("--fast-fp8", options.fast_fp8, "Leave fp8 sums to the tensor cores, which keep 14 bits");
}

EpilogueFiles GemmVariant::read_epilogue(const GemmInputs& inputs, const std::string& output) const {
  if (inputs.a.given && (bias || gather || scatter))
    throw Error("--bias, --gather and --scatter are random, so they go with a shape; --epilogue can add a file's bias");
  if (bias && inputs.beta != 0) throw Error("--bias takes the place of --beta; an epilogue can add a residual");
  return epilogue.read(result_shape(inputs.problem), output);
}

std::shared_ptr<const Operation> GemmVariant::operation(GemmInputs inputs, const std::string& output) const {
  EpilogueFiles files = read_epilogue(inputs, output);
  return std::make_shared<const GemmOperation>(*this, std::move(inputs), std::move(files));
}

std::string product_in_words(const harness::Problem& problem) {
  std::string types = name(problem.type);
  if (problem.b_type() != problem.type) types += fmt::format(" by {}", name(problem.b_type()));
  if (problem.d_type() != problem.type) types += fmt::format(" to {}", name(problem.d_type()));
  return fmt::format("{}{} {}, A in {} order, B in {} order",
                     problem.batch == 1 ? "" : fmt::format("{} of ", problem.batch), problem.shape(), types,
                     harness::name(problem.a), harness::name(problem.b));
}

Json product_fields(const harness::Problem& problem) {
  return {{"type", name(problem.type)},
          {"b_type", name(problem.b_type())},
          {"out_type", name(problem.d_type())},
          {"m", problem.m},
          {"n", problem.n},
          {"k", problem.k},
          {"batch", problem.batch},
          {"a", harness::name(problem.a)},
          {"b", harness::name(problem.b)}};
}

double product_flops(harness::Problem problem, int tile) {
  for (std::int64_t* extent : {&problem.m, &problem.n, &problem.k}) *extent = round_up(*extent, tile);
  return problem.flops();
}

}  // namespace heddle::cli
