// A tuning file, and the text of the plans in it. A legal plan's own text gives that plan again.
#include <fstream>

#include "fuzz.hpp"
#include "ops/attention/attention.hpp"
#include "ops/chain/chain.hpp"
#include "ops/conv/conv.hpp"
#include "ops/core/tuning.hpp"
#include "ops/gemm/gemm.hpp"

namespace heddle::fuzz {
namespace {

template <class Problem>
bool check(const std::string& words, const Problem& problem, const runtime::DeviceInfo& device) {
  const ops::Planner planner = ops::planner_for(problem, device);
  std::string spelled;
  const bool legal = accepts([&] {
    const ops::Plan plan = planner.complete(words);
    spelled = plan.text;
    require(!plan.summary().empty() && !plan.launches.empty(), "a plan has kernels", words);
    if (const std::optional<ops::Plan> stand_in = ops::stand_in_for(plan))
      require(!stand_in->launches.empty(), "a stand-in has kernels", words);
  });
  require(!legal || planner.complete(spelled).text == spelled, "a plan reads back", words);
  return legal;
}

// Planning reads no element, so the images only need addresses that are aligned and apart.
ops::ConvProblem convolution(ops::ConvPass pass, int groups) {
  alignas(256) static char images[3][1 << 17];
  const ConstImageView x{images[0], Type::bf16, {2, 14, 14, 64}}, w{images[1], Type::bf16, {64, 3, 3, 64 / groups}},
      y{images[2], Type::bf16, {2, 14, 14, 64}};
  const ConvOptions options = {.padding = {1}, .groups = groups};
  return ops::describe(ops::ConvCall(pass, x, w, y, options));
}

ops::AttentionProblem attention(ops::AttentionPass pass, std::int64_t queries) {
  return {.pass = pass,
          .sequences = 2,
          .heads = 4,
          .kv_heads = 2,
          .queries = queries,
          .keys = 300,
          .size = 64,
          .value_size = 64};
}

}  // namespace

bool plan(std::string_view bytes) {
  static const runtime::DeviceInfo devices[] = {runtime::nominal_device(90), runtime::nominal_device(80),
                                                runtime::nominal_device(100), runtime::nominal_device(120)};
  const ops::GemmProblem products[] = {
      {.m = 4096, .n = 4096, .k = 4096},
      {.m = 7, .n = 1000, .k = 100000, .a = {Type::s8, Order::col, 1}, .b = {Type::s8}, .output = Type::s32},
      {.m = 300, .n = 70, .k = 9, .batch = 5, .a = {Type::f32}, .b = {Type::f32, Order::col}, .output = Type::f32}};
  const ops::ChainProblem chain{{.m = 5000, .n = 128, .k = 256}, {.m = 5000, .n = 64, .k = 128}};
  static const ops::ConvProblem convolutions[] = {convolution(ops::ConvPass::forward, 1),
                                                  convolution(ops::ConvPass::forward, 64),
                                                  convolution(ops::ConvPass::weight_gradient, 1)};
  const ops::AttentionProblem attentions[] = {attention(ops::AttentionPass::forward, 200),
                                              attention(ops::AttentionPass::backward, 200),
                                              attention(ops::AttentionPass::paged, 1)};

  const ScratchFile scratch;
  std::ofstream(scratch.path, std::ios::binary) << bytes;
  ops::Tuning tuning;
  if (!accepts([&] { tuning = ops::read_tuning(scratch.path); })) return false;
  bool legal = false;
  for (const ops::TunedEntry& entry : tuning.entries) {
    for (const runtime::DeviceInfo& device : devices) {
      for (const ops::GemmProblem& product : products) legal = check(entry.plan, product, device) || legal;
      legal = check(entry.plan, chain, device) || legal;
      for (const ops::ConvProblem& each : convolutions) legal = check(entry.plan, each, device) || legal;
    }
    for (const ops::AttentionProblem& each : attentions) legal = check(entry.plan, each, devices[0]) || legal;
  }
  return legal;
}

}  // namespace heddle::fuzz
