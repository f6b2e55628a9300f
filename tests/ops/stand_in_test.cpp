// A plan and its stand-in must give the same bits, on inputs whose sums depend on the order of their terms.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "ops/layer.hpp"
#include "ops/test_device.hpp"
#include "runtime/environment.hpp"

namespace heddle::test {
namespace {

using enum Finish;
using enum Operation;

/// The plans of one layer share its stand-ins, so each further plan costs only its own kernels.
struct Comparison {
  Layer layer;
  std::vector<std::string> plans;  ///< An empty text stands for the planner's choice.
};

std::vector<ops::Plan> plans_of(const Comparison& comparison, const LayerCall& call) {
  const ops::Planner planner = call.planner(device(comparison.layer.arch).info());
  std::vector<ops::Plan> plans;
  plans.reserve(comparison.plans.size());
  for (const std::string& text : comparison.plans)
    plans.push_back(text.empty() ? planner.best() : planner.complete(text));
  return plans;
}

void expect_the_same_bits(const LayerCall& call, const ops::Plan& plan, runtime::Device& on) {
  const std::vector<std::byte> poison = call.take_results();
  call.run(plan);
  finish(on);
  const std::vector<std::byte> own = call.take_results();
  const ops::Plan stand_in = plan.stand_in().value();
  call.run(stand_in);
  finish(on);
  EXPECT_TRUE(own != poison) << "nothing was written";
  EXPECT_TRUE(call.take_results() == own) << "the stand-in " << stand_in.text << " gives other bits";
}

void compare_all(std::vector<Comparison> comparisons) {
  if (device().info().arch != 90)
    std::erase_if(comparisons, [](const Comparison& one) { return one.layer.arch == 90; });
  if (comparisons.empty()) GTEST_SKIP() << "the GPU is not sm_90";
  std::deque<LayerCall> calls;
  std::map<runtime::Device*, std::vector<runtime::KernelSource>> sources;
  for (const Comparison& comparison : comparisons) {
    runtime::Device& on = device(comparison.layer.arch);
    SCOPED_TRACE(to_string(comparison.layer));
    for (const ops::Plan& plan : plans_of(comparison, calls.emplace_back(comparison.layer, &on))) {
      const std::optional<ops::Plan> stand_in = plan.stand_in();
      ASSERT_TRUE(stand_in) << plan.text << " has no stand-in";
      plan.add_kernels_to(sources[&on]);
      stand_in->add_kernels_to(sources[&on]);
    }
  }
  for (const auto& [on, kernels] : sources) on->prepare(kernels);
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (const ops::Plan& plan : plans_of(comparisons[i], calls[i])) {
      SCOPED_TRACE(to_string(comparisons[i].layer) + " plan=" + plan.text);
      EXPECT_NO_THROW(expect_the_same_bits(calls[i], plan, device(comparisons[i].layer.arch)));
    }
  }
}

// Without this, the other tests could pass on inputs that any order adds up alike.
TEST(StandIn, TheInputsTellOneOrderOfSumsFromAnother) {
  const LayerCall call({.arch = 80}, &device(80));
  std::set<std::vector<std::byte>> results;
  for (const ops::Plan& plan : plans_of({{.arch = 80}, {"64x64,ampere,splits=2", "64x64,ampere,splits=3"}}, call)) {
    call.run(plan);
    results.insert(call.take_results());
  }
  EXPECT_EQ(results.size(), 2U);
}

// With more than 8 slots, several warps of the reduction kernel share them. A K of 100 leaves some ranges empty.
TEST(StandIn, EveryWayToSplitKOnHopper) {
  compare_all({{{.m = 20, .n = 40, .k = 2500, .finish = c},
                {"64x24,swap", "64x64,cluster_k=3", "64x64,splits=11", "64x64,cluster_k=2,splits=9", "64x64,slices=2"}},
               {{.m = 20, .n = 40, .k = 100, .finish = c}, {"64x64,cluster_k=3"}},
               {{.m = 130, .n = 40, .type = Type::e4m3, .finish = scales, .reduce = ShareK::stream}, {""}}});
}

TEST(StandIn, EveryWayToSplitKOnAmpere) {
  compare_all({{{.m = 20, .n = 40, .k = 1000, .type = Type::f16, .finish = bias, .arch = 80},
                {"32x32,ampere,step=64,splits=11", "32x32,ampere,slices=2", "128x64,ampere,stream=5,blocks=3"}}});
}

TEST(StandIn, EpiloguesAndRowMaps) {
  compare_all({{{.m = 20, .n = 40, .finish = gated}, {"64x64,cluster_k=2"}},
               {{.m = 20, .n = 40, .k = 100, .finish = heavy, .gathers = true, .scatters = true}, {"64x48"}}});
}

TEST(StandIn, ChainAndConv) {
  compare_all(
      {{{.operation = chain, .n = 40, .k = 100, .finish = activation}, {"64x48,chunk=48"}},
       {{.operation = conv, .m = 6, .n = 16, .k = 24}, {"64x16,im2col=1,cluster_k=2", "64x16,im2col=0"}},
       {{.operation = conv, .m = 6, .n = 16, .k = 128}, {"64x16,patch=2"}},
       {{.operation = conv, .m = 8, .n = 128, .k = 16, .pass = ops::ConvPass::input_gradient, .stride = 2}, {""}}});
}

TEST(StandIn, GroupsAndExperts) {
  compare_all({{{.operation = grouped, .m = 40, .n = 24, .k = 200, .batch = 3, .axis = GroupsOf::k}, {"64x24"}},
               {{.operation = moe, .m = 20, .n = 40, .k = 136, .batch = 3, .inner = 40, .finish = gated}, {""}}});
}

TEST(StandIn, QuantizedWeights) {
  compare_all({{{.m = 9, .n = 40, .k = 1100, .weights = "int4"}, {"64x16,swap,tile_k=128,cluster_k=3"}},
               {{.m = 9, .n = 40, .k = 300, .type = Type::e4m3, .weights = "fp8-blocks"}, {"64x16,swap"}}});
}

/// Of the candidates that a call could take, one for each of a few ways to split K.
std::vector<std::string> varied_plans(const Layer& layer, std::mt19937& random) {
  runtime::Device& on = device(layer.arch);
  std::vector<ops::Candidate> candidates = LayerCall(layer, &on).planner(on.info()).rank();
  std::ranges::shuffle(candidates, random);
  std::map<std::string, std::string> by_way;
  for (const ops::Candidate& candidate : candidates) {
    std::string way;
    for (const char* word : {"cluster_k=", "splits=", "slices=", "stream=", "gemms", "shared"})
      way += candidate.text.find(word) != std::string::npos ? word : "";
    if (by_way.size() < 3) by_way.try_emplace(way, candidate.text);
  }
  std::vector<std::string> plans;
  plans.reserve(by_way.size());
  for (const auto& [way, text] : by_way) plans.push_back(text);
  return plans;
}

// HEDDLE_TEST_LAYERS sets how many layers there are, which is also the seed.
TEST(StandIn, RandomLayers) {
  const std::string asked = runtime::environment("HEDDLE_TEST_LAYERS");
  if (asked.empty() && !on_gpu()) GTEST_SKIP() << "needs a GPU, or HEDDLE_TEST_LAYERS";
  std::vector<Comparison> comparisons(asked.empty() ? 24 : std::stoul(asked));
  std::mt19937 random(comparisons.size());
  for (auto& [layer, plans] : comparisons) {
    layer = random() % 4 == 0 ? random_layer_with_groups(random) : random_layer(random);
    if (device().info().arch != 90) layer.arch = 80;
    layer.m = layer.operation == conv ? any_of(random, {5, 12}) : any_of(random, {1, 20, 150});
    layer.n = any_of(random, {24, 72, 135});
    layer.k = layer.operation == gemm ? any_of(random, {520, 1001, 2500}) : any_of(random, {40, 64, 99});
    layer.batch = layer.operation != chain && random() % 4 == 0 ? 2 : 1;
    plans = varied_plans(layer, random);
  }
  compare_all(comparisons);
}

}  // namespace
}  // namespace heddle::test
