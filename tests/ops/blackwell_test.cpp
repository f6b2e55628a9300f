// The kernels for sm_120 against exact answers, and what every operation does when it is asked for Blackwell's kernels.
// tests/cli/test_blackwell.py has the groups and the epilogues.
#include <cmath>
#include <map>

#include "ops/gemm_tables.hpp"
#include "ops/layer.hpp"
#include "ops/test_device.hpp"
#include "runtime/environment.hpp"

namespace heddle::test {
namespace {

bool runs_long() { return on_gpu() || !runtime::environment("HEDDLE_LONG_TESTS").empty(); }

class Sm120 : public testing::Test {
 protected:
  void SetUp() override {
    if (on_gpu() && device().info().arch != 90 && !runtime::is_sm120(device().info().arch))
      GTEST_SKIP() << "it needs a GPU of sm_90 or sm_120, or none";
  }
  static bool has_microscales() { return !on_gpu() || device().info().arch != 90; }

  /// The planner chooses for a line that has no plan.
  static testing::AssertionResult pass(const std::vector<std::string>& always, const std::vector<std::string>& more) {
    return all_pass(every({runs_long() ? always + more : always, {"kernel=blackwell arch=120"}}));
  }
};

TEST_F(Sm120, PlainOperands) {
  EXPECT_TRUE(pass({"200x136x200 A=col beta=1 plan=64x64,blackwell,pingpong,tile_k=32,blocks=2"},
                   every({{"130x72x300"}, {"f16", "bf16", "tf32", "e4m3", "e5m2 B=e4m3", "s8", "u8 B=s8"}}) +
                       every({{"300x264x136"},
                              {"plan=256x128,blackwell", "A=col B=row plan=128x128,blackwell,pingpong,blocks=2",
                               "D=col plan=128x48,blackwell,swap", "D=f32,offset:1 batch=3 B=one",
                               "s8 A=col B=row D=s8", "A=offset:1 B=step:2 a_scale= b_scale=", "alpha=0 beta=2",
                               "reduce=split", "order=atomic plan=128x64,blackwell,splits=2", "reduce=stream"}}) +
                       std::vector<std::string>{"1x200x1000", "0x8x8", "8x8x0"}));
}

TEST_F(Sm120, PlainOperandsOnHopper) {
  if (!runs_long()) GTEST_SKIP() << "HEDDLE_LONG_TESTS asks for none";
  EXPECT_TRUE(all_pass(every({{"200x136x200 kernel=blackwell"}, {"bf16", "e4m3", "s8 reduce=split"}})));
}

// Whatever lies round the scales is NaN, and on the emulator a read past their end is a fault.
TEST_F(Sm120, MicroscaledOperands) {
  if (!has_microscales()) GTEST_SKIP() << "it needs a GPU of sm_120, or none";
  EXPECT_TRUE(pass(
      {"70x40x600 e2m1 micro=e4m3 D=f32 b_scale=row,offset:1 plan=64x32,blackwell",
       "130x24x300 e4m3 B=e5m2 micro=e8m0 D=f32 batch=2 b_scale=one a_scale=pad:0 plan=64x16,blackwell,blocks=3"},
      every({{"200x136x800"},
             {"e4m3 micro=e8m0", "e2m1 micro=e8m0", "e2m1 micro=e4m3"},
             {"", "D=f32 plan=128x128,blackwell,pingpong,blocks=1",
              "D=f32 alpha=0.5 plan=128x32,blackwell,swap,splits=3"}}) +
          std::vector<std::string>{"70x40x330 e2m1 micro=e4m3 A=offset:2 B=pad:2,one a_scale=up b_scale=up batch=2",
                                   "70x40x300 e5m2 micro=e8m0 A=col B=row a_scale=col b_scale=same_cols",
                                   "200x136x2000 e2m1 micro=e4m3 reduce=stream", "9x9x2 e2m1 micro=e4m3",
                                   "16x16x64 e2m1 micro=e8m0 alpha=0 beta=1", "16x16x0 e2m1 micro=e4m3"}));
}

TEST_F(Sm120, ANegativeScaleMakesItsRowNan) {
  if (!has_microscales()) GTEST_SKIP() << "it needs a GPU of sm_120, or none";
  Trial trial("70x40x600 e2m1 micro=e4m3 D=f32 plan=64x32,blackwell arch=120 kernel=blackwell");
  trial.a_scale->set(0, 5, 17, -1);
  trial.upload();
  trial.launch();
  ASSERT_EQ(trial.finish(), "");
  for (i64 row = 0; row < 70; ++row) EXPECT_EQ(std::isnan(trial.d.found(0, row, 3)), row == 5) << row;
}

TEST_F(Sm120, AStandInGivesTheSameBits) {
  if (!runs_long()) GTEST_SKIP() << "HEDDLE_LONG_TESTS asks for none";
  runtime::Device& on = device(120);
  const std::pair<Layer, const char*> comparisons[] = {
      {{.m = 20, .n = 40}, "64x16,blackwell,swap"},
      {{.m = 20, .n = 40, .k = 2500}, "64x64,blackwell,splits=11"},
      {{.m = 20, .n = 40, .k = 1000, .type = Type::e4m3, .finish = Finish::gated},
       "128x32,blackwell,tile_k=64,splits=3"},
      {{.m = 130, .n = 40, .reduce = ShareK::stream}, ""},
      {{.operation = Operation::grouped, .batch = 3}, "64x32,blackwell,pingpong"}};
  for (auto [layer, text] : comparisons) {
    layer.kernel = KernelFamily::blackwell;
    const LayerCall call(layer, &on);
    const ops::Planner planner = call.planner(on.info());
    const ops::Plan plan = *text == '\0' ? planner.best() : planner.complete(text);
    const std::vector<std::byte> poison = call.take_results();
    call.run(plan);
    const std::vector<std::byte> own = call.take_results();
    call.run(plan.stand_in().value());
    finish(on);
    EXPECT_TRUE(own != poison && call.take_results() == own) << to_string(layer) << " plan=" << plan.text;
  }
}

std::string refusal_of(const std::function<void()>& plan) try {
  plan();
  return "nothing was thrown";
} catch (const Error& error) {
  return error.what();
}

void expect_refusal(const std::string& line, int arch, const char* words) {
  const std::string said = refusal_of([&] {
    Case test(line);
    const runtime::DeviceInfo info = runtime::nominal_device(arch);
    const ops::Planner planner = ops::planner_for(test.problem(), info);
    std::ignore = test.plan_text.empty() ? planner.best() : planner.complete(test.plan_text);
  });
  EXPECT_NE(said.find(words), std::string::npos) << line << " on sm_" << arch << ": " << said;
}

TEST(Microscales, OnlyBlackwellsKernelsTakeThem) {
  const std::string line = "64x64x256 e4m3 micro=e8m0 ";
  for (const char* kernel : {"", "kernel=hopper", "kernel=blackwell"})
    expect_refusal(line + kernel, 90, "need a Blackwell GPU");
  expect_refusal(line + "plan=64x64", 90, "the Hopper kernel takes no microscaled");
  for (const int arch : {100, 120}) {
    expect_refusal(line, arch, "ask for kernel=blackwell, or run `heddle selftest`");
    expect_refusal(line + "kernel=ampere", arch, "only the Blackwell kernels");
    expect_refusal(line + "plan=64x64,ampere", arch, "the Ampere kernel takes no microscaled");
  }
}

TEST(Microscales, BadOperandsAreRefused) {
  for (const auto& [line, words] : {std::pair{"64x64x64 e2m1", "need both a_scale and b_scale"},
                                    {"64x64x64 e2m1 a_scale= b_scale=", "a_scale is f32"},
                                    {"64x64x64 e2m1 micro=e4m3 b_scale=e8m0", "of one type"},
                                    {"64x64x64 e4m3 micro=e8m0 a_scale=scalar", "a_scale is 1x1, but must be 64x2"},
                                    {"64x64x64 e2m1 micro=e4m3 B=row", "B is e2m1, so it must be contiguous along K"},
                                    {"64x64x63 e2m1 micro=e4m3", "K must be even"},
                                    {"64x64x64 e2m1 micro=e4m3 A=pad:1", "whole bytes"},
                                    {"64x64x64 e2m1 B=e4m3 micro=e8m0", "must have one type"},
                                    {"64x64x64 e4m3 micro=e4m3", "a_scale is e4m3"},
                                    {"64x64x64 bf16 micro=e8m0", "must be 1x1 or 64x1"},
                                    {"64x64x64 e4m3 D=e2m1", "D is e2m1"}})
    expect_refusal(line, 120, words);
}

TEST(Microscales, OneBlockOfFp8IsAScaleForEachRow) {
  EXPECT_FALSE(Case("64x64x32 e4m3 micro=e8m0").problem().microscaled);
  EXPECT_TRUE(Case("64x64x33 e4m3 micro=e8m0").problem().microscaled);
}

TEST(Microscales, EachFormatIsTunedApart) {
  EXPECT_EQ(ops::tuning_key(Case("64x64x64 e2m1 micro=e4m3 kernel=blackwell").problem()),
            "64x64x64 A=e2m1,row B=e2m1,col,microscaled:e4m3:16 D=bf16,row kernel=blackwell");
  EXPECT_NE(ops::without_sizes(Case("64x64x64 e2m1 micro=e4m3").problem()),
            ops::without_sizes(Case("64x64x64 e2m1 micro=e8m0").problem()));
}

TEST(BlackwellPlans, ARefusalSaysWhy) {
  expect_refusal("64x64x64 kernel=blackwell", 89, "not sm_89");
  expect_refusal("64x64x64 f32 kernel=blackwell", 120, "neither f32 nor f64");
  expect_refusal("64x64x64 reduce=sliced kernel=blackwell", 120, "does not slice K");
  expect_refusal("64x64x64 plan=64x64,blackwell,cluster=2x1", 120, "cluster");
  expect_refusal("64x64x64 plan=64x24,blackwell", 120, "multiple of 16");
  expect_refusal("64x64x64 plan=128x128,blackwell,tile_k=64,stages=3", 90, "has room for 2");
}

TEST(BlackwellPlans, NoOperationTakesAnotherFamilyInSilence) {
  std::mt19937 random(1);
  std::map<Operation, int> planned;
  for (int round = 0; round < 1500; ++round) {
    Layer layer = round % 3 == 0 ? random_layer_with_groups(random) : random_layer(random);
    layer.kernel = KernelFamily::blackwell;
    layer.arch = any_of(random, {90, 100, 120});
    layer.m = any_of(random, {8, 56, 3000});
    if (layer.operation == Operation::conv) {
      layer = {.operation = Operation::conv,
               .m = 56,
               .n = 64,
               .k = 64,
               .batch = 64,
               .taps = layer.taps,
               .arch = layer.arch,
               .stride = any_of(random, {1, 2}),
               .kernel = layer.kernel};
      layer.pass =
          any_of(random, {ops::ConvPass::forward, ops::ConvPass::input_gradient, ops::ConvPass::weight_gradient});
    }
    SCOPED_TRACE(to_string(layer));
    const runtime::DeviceInfo info = runtime::nominal_device(layer.arch);
    const LayerCall call(layer);
    std::optional<ops::Plan> plan;
    const std::string said = refusal_of([&] { plan = call.planner(info).best(); });
    if (!plan) {
      EXPECT_NE(said.find(" sm_1"), std::string::npos) << said;
      continue;
    }
    ++planned[layer.operation];
    EXPECT_TRUE(plan->stand_in()) << plan->text;
    for (const runtime::KernelSource& kernel : plan->kernels()) {
      for (const char* other : {"WgmmaMainloop", "PromotedMainloop", "PatchMainloop", "Sm80", "Chain"})
        EXPECT_EQ(kernel.text.find(other), std::string::npos) << plan->text;
    }
  }
  for (const Operation operation : {Operation::gemm, Operation::chain, Operation::grouped, Operation::moe})
    EXPECT_GT(planned[operation], 20);
}

}  // namespace
}  // namespace heddle::test
