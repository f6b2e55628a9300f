// What ptxas makes of the kernels that the planner can choose, for every operation. It needs no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "ops/layer.hpp"
#include "runtime/environment.hpp"

namespace heddle::test {
namespace {

struct Sample {
  Layer layer;
  ops::Plan plan;
  bool stands_in = false;
};

bool has_groups(const Layer& layer) {
  return layer.operation == Operation::grouped || layer.operation == Operation::moe;
}

Layer with_sizes(Layer layer, std::mt19937& random) {
  const auto extent = [&] { return any_of(random, {8, 101, 700, 2000, 5000}); };
  layer.m = extent();
  layer.n = extent();
  layer.k = any_of(random, {4096, 4096, 1001});
  if (!layer.weights.empty()) layer.n = round_up(layer.n, 16);
  if (layer.operation == Operation::chain) {
    layer.m = 131072;
    layer.k = any_of(random, {64, 128});
    layer.inner = any_of(random, {128, 512});
    layer.n = any_of(random, {64, 128, 256});
  } else if (layer.operation == Operation::conv) {
    layer.m = any_of(random, {14, 56});
    layer.k = any_of(random, {3, 24, 256});
    layer.batch = 16;
  } else if (has_groups(layer)) {
    layer.inner = any_of(random, {256, 2048});
    const bool is_divided = layer.axis != GroupsOf::masked_m;
    (layer.axis == GroupsOf::n   ? layer.n
     : layer.axis == GroupsOf::k ? layer.k
                                 : layer.m) *= is_divided ? layer.batch : 1;
  }
  return layer;
}

/// What a kernel's registers go to: its operation, its family and its epilogue, and each part that it is made of.
std::vector<std::string> features_of(const Sample& sample) {
  const Layer& layer = sample.layer;
  const std::string family = sample.plan.family == KernelFamily::ampere ? "ampere " : "hopper ";
  const char* const finishes[] = {"plain", "bias", "C", "scales", "activation", "gated", "heavy"};
  const std::string finish = finishes[static_cast<int>(layer.finish)];
  if (layer.operation == Operation::chain && sample.plan.text == "gemms") return {};
  if (!layer.weights.empty())
    return sample.stands_in ? std::vector<std::string>() : std::vector{family + layer.weights};
  if (has_groups(layer)) {
    const char* const axes[] = {"M", "N", "K", "M"};
    const std::string groups = family + "groups of " + axes[static_cast<int>(layer.axis)];
    if (sample.stands_in) return {};
    if (layer.operation == Operation::moe) return {family + "moe"};
    return layer.finish == Finish::heavy ? std::vector{groups, family + "groups, heavy"} : std::vector{groups};
  }
  if (sample.stands_in) return {family + "stand-in " + (layer.finish >= Finish::gated ? finish : "light")};
  if (layer.operation == Operation::chain) {
    const bool through_shared = sample.plan.text.find("shared") != std::string::npos;
    return {family + "chain " + finish, family + (through_shared ? "chain in shared memory" : "chain in registers")};
  }
  std::vector<std::string> features = {family + finish, family + std::to_string(bits(layer.type)) + " bits"};
  if (layer.operation == Operation::conv) features.push_back(family + "conv");
  if (layer.gathers) features.push_back(family + "gathers");
  if (layer.scatters) features.push_back(family + "scatters");
  if (layer.type == Type::f32) features.push_back("f32 on sm_" + std::to_string(layer.arch));
  for (const runtime::KernelSource& source : sample.plan.kernels()) {
    for (const char* part : {"SplitKSchedule", "StreamKSchedule", "InterleavedSchedule", "Im2colLoader", "GatherLoader",
                             "PromotedMainloop", "TmaStore", "UnalignedStore", "StagedStore", "OnChipReduction"}) {
      if (source.text.find(part) != std::string::npos) features.push_back(family + part);
    }
  }
  for (const char* word : {"pingpong", "swap", "consumers=1", "consumers=2", "consumers=3", "cluster=", "repack"}) {
    if (sample.plan.text.find(word) != std::string::npos) features.push_back(family + word);
  }
  return features;
}

/// Kernels with large accumulators are the ones that may spill, so each feature is wanted both in one of those and not.
bool holds_much(const Sample& sample) {
  const std::string& text = sample.plan.text;
  const int elements = std::stoi(text) * std::stoi(text.substr(text.find('x') + 1));
  const bool needs_two_registers = detail::is_fp8(sample.layer.type) || bits(sample.layer.type) >= 32;
  return elements * (needs_two_registers ? 2 : 1) >= (sample.plan.family == KernelFamily::ampere ? 128 : 192) * 128;
}

/// There are millions of kernels, so it takes few plans that between them have each feature so many times.
std::vector<Sample> choose_samples(int times, std::map<std::string, int>& taken) {
  std::mt19937 random(static_cast<unsigned>(times));
  std::vector<std::pair<Sample, std::vector<std::string>>> pool;
  for (int round = 0; round < 1100 * times; ++round) {
    const auto draw = round < 600 * times   ? random_layer
                      : round < 800 * times ? random_layer_with_groups
                                            : random_quantized_layer;
    const Layer layer = with_sizes(draw(random), random);
    const runtime::DeviceInfo device = runtime::nominal_device(layer.arch);
    const ops::Planner planner = LayerCall(layer).planner(device);
    const std::vector<ops::Candidate> candidates = planner.rank(ops::Search::quick, 20);
    Sample sample{layer, planner.complete(candidates[random() % candidates.size()].text)};
    if (round % 8 == 0) sample = {layer, sample.plan.stand_in().value(), true};
    std::vector<std::string> features = features_of(sample);
    // Groups and quantised weights add some registers to parts that are sampled anyway, so only their large kernels are
    // wanted.
    if ((has_groups(layer) || !layer.weights.empty()) && !holds_much(sample)) continue;
    for (std::string& feature : features) {
      if (!sample.stands_in && layer.operation != Operation::chain && holds_much(sample)) feature += ", large";
    }
    pool.emplace_back(std::move(sample), std::move(features));
  }
  const auto gain = [&](const auto& entry) {
    return std::ranges::count_if(entry.second, [&](const std::string& feature) { return taken[feature] < times; });
  };
  std::vector<Sample> samples;
  for (auto best = std::ranges::max_element(pool, {}, gain); gain(*best) > 0;
       best = std::ranges::max_element(pool, {}, gain)) {
    for (const std::string& feature : std::exchange(best->second, {})) ++taken[feature];
    samples.push_back(best->first);
  }
  return samples;
}

/// A stand-in runs for only a few seconds, and reads every operand of its epilogue through general strides.
bool is_acceptable(const runtime::Resources& resources, const Sample& sample) {
  if (!sample.stands_in || sample.layer.finish < Finish::activation) return resources.clean();
  return !resources.serialized_wgmma && !resources.ignored_setmaxnreg && resources.stack_bytes <= 256;
}

// HEDDLE_TEST_FORMS sets how many kernels with each feature are compiled.
TEST(PlannedKernels, NeitherSpillNorSerialiseTheirWgmmas) {
  const std::string asked = runtime::environment("HEDDLE_TEST_FORMS");
  std::map<std::string, int> taken;
  std::vector<Sample> samples = choose_samples(asked.empty() ? 1 : std::stoi(asked), taken);
  // Its accumulators fill the registers, and its second product runs beside the first's epilogue.
  const Layer mlp{.operation = Operation::chain,
                  .m = 131072,
                  .n = 128,
                  .k = 128,
                  .inner = 512,
                  .output = Type::bf16,
                  .finish = Finish::activation};
  samples.push_back({mlp, LayerCall(mlp).planner(runtime::nominal_device()).best()});
  // These have kernels of their own, in which ptxas is quick to serialise or to spill.
  for (const auto& [pass, groups] : {std::pair{ops::ConvPass::forward, 1},
                                     {ops::ConvPass::weight_gradient, 1},
                                     {ops::ConvPass::weight_gradient, 64}}) {
    const Layer conv{.operation = Operation::conv,
                     .m = 56,
                     .n = 64,
                     .k = 64,
                     .batch = 256,
                     .taps = groups > 1 ? 7 : 3,
                     .output = Type::bf16,
                     .pass = pass,
                     .conv_groups = groups};
    samples.push_back({conv, LayerCall(conv).planner(runtime::nominal_device()).best()});
  }
  for (const std::string family : {"hopper ", "ampere "}) {
    for (const char* feature :
         {"bias, large", "activation, large", "gated, large", "heavy, large", "gathers, large", "scatters, large",
          "conv, large", "chain gated", "groups of M, large", "groups of K, large", "moe, large", "int4, large",
          "sparse, large", "fp8-blocks, large", "stand-in light", "stand-in heavy"})
      EXPECT_GT(taken[family + feature], 0) << family << feature;
  }

  std::vector<runtime::Compilation> in_parallel;
  for (const Sample& sample : samples) {
    for (const auto& launch : sample.plan.launches)
      in_parallel.emplace_back(launch.source, runtime::Target{sample.layer.arch});
  }
  for (const Sample& sample : samples) {
    SCOPED_TRACE(to_string(sample.layer) + (sample.stands_in ? " stand-in=" : " plan=") + sample.plan.text);
    for (const runtime::KernelSource& source : sample.plan.kernels()) {
      runtime::Resources resources;
      EXPECT_NO_THROW(resources = runtime::compile(source, {sample.layer.arch}).resources) << source.text;
      EXPECT_TRUE(is_acceptable(resources, sample)) << source.entry << ": " << to_string(resources);
    }
  }
}

}  // namespace
}  // namespace heddle::test
