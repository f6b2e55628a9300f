// Sharing K among warps and blocks: workspaces, graphs, streams, and what is promised of the last bits.
#include <memory>

#include "ops/gemm.hpp"
#include "ops/gemm_tables.hpp"
#include "ops/test_device.hpp"
#include "runtime/driver.hpp"

namespace heddle::test {
namespace {

namespace cuda = runtime::cuda;
using Lines = std::vector<std::string>;

// With beta, an epilogue that ran twice or a partial sum that passed through D would show.
const Cases ways(every({{"150x140x700 D=f32 beta=1 workspace=0"},
                        {"plan=64x64,slices=2", "plan=64x64,cluster_k=4", "plan=64x64,splits=3", "plan=64x64,stream=4",
                         "plan=64x64,stream=4 order=atomic", "arch=80 plan=64x64,ampere,slices=2",
                         "arch=80 plan=64x64,ampere,stream=4"}}),
                 every({{"400x300x2000 beta=1 workspace=0 sms=14"},
                        {"bf16", "s8", "f64"},
                        {"reduce=sliced", "reduce=split", "reduce=stream", "reduce=split order=atomic"}}) +
                     every({{"400x300x2000 beta=1 workspace=0 sms=14 arch=80"},
                            {"reduce=sliced", "reduce=split", "reduce=stream"}}));
TEST(Sharing, EachWayKeepsTheSumsPrecisionAndFinishesOnce) { EXPECT_TRUE(ways.pass()); }

const Cases multicast(every({{"150x140x700 D=f32 beta=1 workspace=0"},
                             {"plan=64x64,cluster=2x2,splits=3", "plan=64x64,cluster=2x1,stream=4"}}),
                      every({{"400x300x2000 beta=1", "400x300x2000 s8 order=atomic"},
                             {"plan=128x128,cluster=1x2,splits=5", "plan=128x128,cluster=2x2,stream=7"}}));
TEST(Sharing, BlocksThatMulticastShareKToo) { EXPECT_TRUE(multicast.pass()); }

const Cases runs(every({{"150x140x700 D=f32 beta=1"},
                        {"plan=64x64,stream=2", "plan=64x64,stream=7", "plan=64x64,stream=7 batch=2",
                         "plan=64x64,stream=200", "plan=64x64,splits=3,blocks=1", "plan=64x64,splits=3 workspace=1",
                         "plan=64x64,splits=3 workspace=250"}}));
TEST(Sharing, AnyNumberOfRunsAndAnyWorkspace) { EXPECT_TRUE(runs.pass()); }

const Cases from_the_field({"16x160x2048 reduce=split", "8x128x1024 D=f32 beta=1 plan=64x64,cluster_k=4",
                            "64x64x2048 D=f32 beta=1 plan=64x64,splits=74",
                            "64x64x100 D=f32 beta=1 plan=64x64,cluster_k=4"},
                           {"16x2560x8192", "16x2560x8192 reduce=split", "8x8192x8192 plan=64x8,swap=1,cluster_k=4",
                            "64x64x2048 beta=1 arch=80 plan=64x64,ampere,splits=74",
                            "1024x1024x1024 beta=1 workspace=0 plan=128x128,splits=2"});
TEST(Sharing, CasesThatUsersHaveMet) { EXPECT_TRUE(from_the_field.pass()); }

TEST(Sharing, AnOptionForcesItsKindOfPlan) {
  for (const std::string& line : every({{"200x300x2000"},
                                        {"bf16", "s8 B=row", "e4m3", "tf32", "f32", "f64"},
                                        {"reduce=none", "reduce=sliced", "reduce=split", "reduce=stream"},
                                        {"", "kernel=ampere", "arch=86"}})) {
    const Case test(line);
    const ops::GemmPlan plan = test.plan();
    EXPECT_EQ(plan.share_k(), test.options.reduce) << line;
    EXPECT_TRUE(plan.family() == KernelFamily::ampere ||
                (test.arch == 90 && test.options.kernel != KernelFamily::ampere))
        << line;
  }
}

std::vector<u8> bits_of_a_direct_call(Trial& trial) {
  trial.upload();
  trial.launch();
  EXPECT_EQ(trial.finish(), "") << trial.test.line;
  return trial.d.found_bytes();
}

const Cases inexact({"150x140x700 D=f32 beta=1 values=real plan=64x64,stream=4"},
                    every({{"300x400x2000 D=f32 beta=1 values=real"},
                           {"", "workspace=0"},
                           {"plan=128x128,splits=5", "plan=128x128,stream=29", "plan=128x128,cluster_k=4",
                            "arch=80 plan=128x64,ampere,stream=29", "A=pad:1 plan=128x128,splits=5"}}));
TEST(Sharing, TheSameCallGivesTheSameBits) {
  for (const std::string& line : inexact.lines()) {
    Trial trial(line);
    const std::vector<u8> first = bits_of_a_direct_call(trial);
    for (int again = 0; again < (on_gpu() ? 10 : 1); ++again)
      EXPECT_TRUE(bits_of_a_direct_call(trial) == first) << line;
  }
}

template <class Object>
using Owned = std::unique_ptr<Object, cuda::Result (*)(Object*)>;

Owned<CUstream_st> new_stream() {
  Stream stream = nullptr;
  cuda::check(cuda::driver().cuStreamCreate(&stream, cuda::stream_non_blocking), "make a stream");
  return {stream, cuda::driver().cuStreamDestroy_v2};
}

Owned<cuda::OpaqueGraphExec> capture(Trial& trial, Stream stream) {
  const cuda::Driver& driver = cuda::driver();
  constexpr int strictest_mode = 0;
  cuda::check(driver.cuStreamBeginCapture_v2(stream, strictest_mode), "begin a graph");
  EXPECT_NO_THROW(trial.launch(stream)) << trial.test.line;
  cuda::Graph graph = nullptr;
  cuda::check(driver.cuStreamEndCapture(stream, &graph), "capture a graph");
  const Owned<cuda::OpaqueGraph> owner(graph, driver.cuGraphDestroy);
  cuda::GraphExec executable = nullptr;
  cuda::check(driver.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiate a graph");
  return {executable, driver.cuGraphExecDestroy};
}

const Cases atomic({}, every({{"300x400x2000 D=f32 beta=1 order=atomic plan=128x128,splits=5"}, {"", "workspace=0"}}));
TEST(Sharing, AGraphReplaysADirectCallsBitsOverADirtyWorkspace) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  const auto stream = new_stream();
  for (const std::string& line : inexact.lines() + atomic.lines()) {
    Trial trial(line);
    trial.upload();
    const auto graph = capture(trial, stream.get());
    const std::vector<u8> direct = bits_of_a_direct_call(trial);
    for (int replay = 0; replay < 3; ++replay) {
      trial.upload();
      cuda::check(cuda::driver().cuGraphLaunch(graph.get(), stream.get()), "replay a graph");
      ASSERT_EQ(trial.finish(), "") << line;
      EXPECT_TRUE(trial.d.found_bytes() == direct) << line;
    }
  }
}

const Cases concurrent({}, every({{"300x500x1000 D=f32 beta=1 values=small"},
                                  {"plan=128x128,splits=5", "plan=128x128,stream=29", "plan=128x128,cluster_k=4",
                                   "plan=128x128,splits=5 order=atomic", "arch=80 plan=128x64,ampere,stream=29"}}));
TEST(Sharing, TwoStreamsOfThousandsOfProductsBothFinish) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  constexpr int calls = 2000;
  for (const std::string& line : concurrent.lines()) {
    Trial trials[] = {Trial(line), Trial(line)};
    trials[1].a.fill([&](i64 row, i64 k) { return -trials[0].a.get(0, row, k); });
    const Owned<CUstream_st> streams[] = {new_stream(), new_stream()};
    for (Trial& trial : trials) trial.upload();
    in_parallel(2, [&](std::size_t i) {
      for (int call = 0; call < calls; ++call) ASSERT_NO_THROW(trials[i].launch(streams[i].get())) << line;
    });
    for (Trial& trial : trials) {
      ASSERT_EQ(trial.finish(), "") << line;
      trial.options.alpha = calls;  // Each call added its product to D, so every one of them is checked.
      EXPECT_EQ(trial.verdict(), "") << line;
    }
  }
}

// The last M is the largest. Each of the others takes some rows from the middle of it.
void expect_the_same_rows(const std::vector<i64>& ms, const std::string& rest) {
  Lines lines;
  for (const i64 m : ms) lines.push_back(std::to_string(m) + rest + " order=invariant values=real");
  compile_all(lines);
  Trial whole(lines.back() + " batch=2 B=one");
  bits_of_a_direct_call(whole);
  for (const std::string& line : lines) {
    Trial part(line);
    const i64 first = (whole.test.m - part.test.m) / 3;
    part.a.fill([&](i64 row, i64 k) { return whole.a.get(1, first + row, k); });
    part.b.fill([&](i64 k, i64 col) { return whole.b.get(0, k, col); });
    bits_of_a_direct_call(part);
    i64 different = 0;
    for (i64 row = 0; row < part.test.m; ++row) {
      for (i64 col = 0; col < part.test.n; ++col)
        different += part.d.found(0, row, col) == whole.d.found(1, first + row, col) ? 0 : 1;
    }
    EXPECT_EQ(different, 0) << line << ": " << ops::to_string(part.plan) << " against " << ops::to_string(whole.plan);
  }
}

TEST(Sharing, ABatchInvariantRowIsTheSameInAnyCompany) {
  if (on_gpu()) {
    expect_the_same_rows({1, 2, 17, 33, 128, 257, 1024}, "x2048x2048");
    expect_the_same_rows({1, 33, 257}, "x128x8192 D=f32");
  } else {
    expect_the_same_rows({1, 130}, "x64x1024 D=f32");
  }
}

}  // namespace
}  // namespace heddle::test
