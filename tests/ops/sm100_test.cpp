// The GEMM for sm_100, on the emulator with all its checks. gemm_case.hpp explains the lines.
#include "ops/fused_trial.hpp"
#include "ops/gemm_tables.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

class Sm100 : public testing::Test {
 protected:
  void SetUp() override {
    if (device(100).info().arch != 100) GTEST_SKIP() << "the GPU is not sm_100";
  }

  static testing::AssertionResult pass(std::vector<std::string> always, const std::vector<std::string>& wide = {}) {
    if (runs_wide()) always = always + wide;
    return all_pass(every({always, {"arch=100 kernel=blackwell"}}));
  }
};

// One block or pair takes three tiles or more, so that it uses an accumulator again, and K passes the stages.
TEST_F(Sm100, AloneAndInPairs) {
  EXPECT_TRUE(pass({"300x150x200 plan=128x64,blackwell,blocks=1,stages=2",
                    "300x264x200 f16 A=col B=row D=col plan=128x192,blackwell,cluster=2x1,blocks=1,stages=3"},
                   every({{"600x520x300"},
                          {"A=row", "A=col"},
                          {"B=row", "B=col"},
                          {"plan=128x256,blackwell,cluster=2x1,blocks=2", "plan=128x48,blackwell,swap"}})));
}

TEST_F(Sm100, EveryInputType) {
  EXPECT_TRUE(pass({"140x90x300 A=e5m2,col B=e4m3,row D=f32 plan=128x64,blackwell,cluster=2x1",
                    "140x90x300 A=u8 B=s8 plan=128x32,blackwell"},
                   {"140x90x100 tf32 B=row", "140x90x300 s8 A=col B=row", "140x90x300 e4m3 D=e4m3 a_scale= b_scale="}));
}

TEST_F(Sm100, MicroscaledOperands) {
  EXPECT_TRUE(pass({"300x200x800 e2m1 micro=e4m3 a_scale=col plan=128x128,blackwell,cluster=2x1,blocks=1,stages=2",
                    "140x200x420 A=e5m2 B=e4m3 micro=e8m0 b_scale=offset:1 plan=128x192,blackwell"},
                   every({{"20x300x1100 batch=2"},
                          {"e2m1 micro=e8m0", "e2m1 micro=e4m3", "e4m3 micro=e8m0 A=col,pad:1"},
                          {"", "plan=128x32,blackwell,swap,cluster=2x1,splits=2"}})));
}

TEST_F(Sm100, UnalignedBatchedAndEmpty) {
  EXPECT_TRUE(pass({"131x71x137 batch=2 A=pad:0 B=pad:2,offset:3 D=pad:0,offset:1 beta=2", "300x40x0 beta=1 C="},
                   {"0x40x16", "1x1x1", "9x300x64 batch=3 B=one D=f32,step:2"}));
}

TEST_F(Sm100, SplitsK) {
  EXPECT_TRUE(pass({"20x260x900 plan=128x32,blackwell,swap,cluster=2x1,splits=3"},
                   {"200x100x70 plan=128x64,blackwell,splits=4", "20x100x3000 order=atomic reduce=split",
                    "20x100x3000 order=invariant reduce=split"}));
}

TEST_F(Sm100, RunsEpilogues) {
  const Reference product = [](const Element& e) { return e.acc(false) * e.acc(true); };
  const auto plus = [](double a, double b) { return a + b; };
  const Fused gated{"y = gate(acc) * up(acc); cols = sum(y); rows = sum(y); y + bias",
                    [=](const Element& e) { return product(e) + e[0]; },
                    {{"bias", "1x72"}},
                    {{"cols", "1x72", "f32", product, plus, true}, {"rows", "270x1", "f32", product, plus, true}}};
  check("270x144x16 D=f32 arch=100 plan=128x128,blackwell,cluster=2x1", gated);
  if (runs_wide()) check("270x144x16 D=f32 B=row arch=100 plan=128x128,blackwell", gated);
}

TEST_F(Sm100, AStandInGivesTheSameBits) {
  Trial trial("20x260x900 values=real D=f32 arch=100 plan=128x32,blackwell,swap,cluster=2x1,splits=3");
  std::vector<std::vector<u8>> results;
  for (const ops::Plan& plan : {trial.plan, trial.plan.stand_in().value()}) {
    trial.upload();
    const MatrixView d = trial.d.view();
    const ops::GemmCall call = ops::gemm_call(trial.a.view(), trial.b.view(), d, trial.options);
    ops::LoadedPlan loaded{plan};
    loaded.load(trial.test.device());
    loaded.run(trial.test.device(), &call, nullptr, std::nullopt);
    ASSERT_EQ(trial.finish(), "") << plan.text;
    results.push_back(trial.d.found_bytes());
  }
  EXPECT_TRUE(results[0] == results[1]);
}

TEST_F(Sm100, RunsOnlyWhenAskedForAndSaysWhatItLacks) {
  const auto refuses = [](const std::string& line, const char* words) {
    return throws([&] { std::ignore = Case("256x256x256 " + line).plan(); }, words);
  };
  EXPECT_EQ(Case("256x256x256 arch=100").plan().family, KernelFamily::ampere);
  EXPECT_EQ(Case("256x256x256 arch=100 kernel=blackwell").plan().family, KernelFamily::blackwell);
  EXPECT_TRUE(refuses("arch=100 kernel=blackwell f64", "neither f32 nor f64"));
  EXPECT_TRUE(refuses("arch=100 kernel=blackwell reduce=stream", "neither sliced-K nor stream-K"));
  EXPECT_TRUE(refuses("arch=100 plan=64x64,blackwell", "has 128 rows, not 64"));
  EXPECT_TRUE(refuses("arch=100 plan=128x64,blackwell,cluster=1x2", "one block, or a pair"));
  EXPECT_TRUE(refuses("arch=100 plan=128x272,blackwell", "up to 256, not 272"));
  EXPECT_TRUE(refuses("arch=100 plan=128x256,blackwell,stages=5", "has room for 4"));
  EXPECT_TRUE(refuses("arch=100 e2m1 micro=e4m3 plan=128x256,blackwell", "leave 0 columns of tensor memory"));
  if (!on_gpu()) {
    EXPECT_TRUE(refuses("arch=103 kernel=blackwell s8", "takes no integers"));
  }
}

}  // namespace
}  // namespace heddle::test
