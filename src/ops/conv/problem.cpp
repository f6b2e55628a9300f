#include "ops/conv/problem.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/conv/families.hpp"
#include "ops/core/refusals.hpp"

namespace heddle::ops {

const GemmProblem& ConvProblem::main_product() const {
  return *std::ranges::max_element(products, {}, &GemmProblem::k);
}

ConvProblem describe(const ConvCall& call) {
  ConvProblem problem{call.shape, call.source().type, call.w.type, call.result().type};
  const bool is_forward = call.shape.pass == ConvPass::forward;
  if (call.empty()) {
    if (call.shape.pass != ConvPass::weight_gradient) describe(epilogue_alone(call, call.options));
    return problem;
  }
  problem.layout = within(name_of(call.shape.pass), [&] { return lay_out(call); });
  // A product checks the addresses of what it is given, which may be copies or parts of the caller's arrays.
  if (!is_forward || problem.layout.bytes() > 0) call.check_addresses();
  for_each_product(call, problem.layout, unallocated_workspace(),
                   [&](const GemmCall& product) { problem.products.push_back(describe(product)); });
  problem.can_flip_in_place =
      can_flip_in_place(call, problem.layout) && std::ranges::all_of(problem.products, [](const GemmProblem& product) {
        return product.a_map.plain() || product.windows.suit_tma;
      });
  if (suits_depthwise(call)) {
    problem.own_kernel = OwnKernel::depthwise;
    problem.depthwise = depthwise_pixels(call);
    if (!call.options.epilogue.empty()) problem.epilogue = describe(epilogue_alone(call, call.options));
  } else if (suits_filter_rows(call)) {
    problem.own_kernel = OwnKernel::filter_rows;
  }
  return problem;
}

std::size_t hash_of(const ConvProblem& problem) { return problem.empty() ? 0 : hash_of(problem.products.back()); }

ConvProblem without_sizes(const ConvProblem& problem) {
  ConvProblem layer = problem;
  layer.shape.images = 0;
  for (ConvAxis& axis : layer.shape.axes) axis.extent = axis.outputs = 0;
  layer.layout.padded = {problem.layout.padded.config};
  layer.layout.sums_bytes = 0;
  for (GemmProblem& product : layer.products) product = without_sizes(product);
  if (layer.epilogue) layer.epilogue = without_sizes(*layer.epilogue);
  return layer;
}

// Users' files hold these keys, so the key of a problem that has one must never change.
std::string tuning_key(const ConvProblem& problem) {
  const ConvShape& shape = problem.shape;
  std::string key = problem.empty() ? "" : tuning_key(problem.main_product());
  if (key.empty() || (shape.pass == ConvPass::forward && shape.groups == 1)) return key;
  key += fmt::format(" pass={} groups={} channels={} axes=", name_of(shape.pass), shape.groups, shape.channels);
  for (const ConvAxis& axis : shape.axes)
    key += fmt::format("({},{},{},{},{})", axis.extent, axis.taps, axis.stride, axis.padding, axis.dilation);
  return key;
}

}  // namespace heddle::ops
