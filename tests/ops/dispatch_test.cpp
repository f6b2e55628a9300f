// Which kernels a call waits for, through the public API on the mock GPU, which counts what is loaded and launched.
#include <algorithm>
#include <chrono>
#include <thread>

#include "heddle/warm_up.hpp"
#include "ops/core/dispatch.hpp"
#include "ops/layer.hpp"
#include "runtime/mock_driver.hpp"
#include "runtime/streams.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

using Bytes = std::vector<std::byte>;

runtime::Device& gpu() { return runtime::current_gpu(); }
int loaded() { return mock_record()->modules_loaded; }
ops::Plan plan_of(const LayerCall& call) { return call.planner(gpu().info()).best(); }

bool last_launched(const ops::Plan& plan) {
  const runtime::Kernel* const kernel = gpu().kernel_if_ready(plan.launches.back().source);
  return kernel != nullptr && kernel->handle == mock_record()->function;
}

/// Every test uses this one layer, so that its stand-ins are compiled once.
class Dispatch : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    LayerCall call({.m = 1, .n = 64, .k = 64}, &gpu());
    testing::internal::CaptureStderr();
    call.call();
    first_log = testing::internal::GetCapturedStderr();
  }

  /// A size whose plan is as wanted, and has a kernel that no call has needed yet. The model may choose as it likes.
  static Layer new_size(const std::function<bool(const ops::Plan&)>& wanted = [](const ops::Plan&) { return true; }) {
    for (const i64 k : {128, 512, 1024, 2048, 4096}) {
      for (const i64 m : {9, 17, 33, 65, 129}) {
        for (const i64 n : {8, 24, 64, 136}) {
          const Layer layer{.m = m, .n = n, .k = k};
          const ops::Plan plan = plan_of(LayerCall(layer));
          if (wanted(plan) && gpu().kernel_if_ready(plan.launches.front().source) == nullptr) return layer;
        }
      }
    }
    throw Error("no size has such a plan");
  }

  static Bytes result_of_the_best_plan(const LayerCall& call) {
    call.run(plan_of(call));
    return call.take_results();
  }

  static inline std::string first_log;
};

TEST_F(Dispatch, ANewSizeRunsAtOnceAndLaterTakesTheBestKernel) {
  LayerCall call(new_size(), &gpu());
  const ops::Plan best = plan_of(call);
  const int before = loaded();
  testing::internal::CaptureStderr();
  call.call();
  EXPECT_EQ(loaded(), before);
  EXPECT_TRUE(last_launched(best.stand_in().value()));
  const Bytes first = call.take_results();
  for (int tries = 0; tries < 1200 && !last_launched(best); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    call.call();
    EXPECT_TRUE(call.take_results() == first);
  }
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(last_launched(best));
  EXPECT_TRUE(contains(log, "a new size of gemm " + call.planner(gpu().info()).tuning_key() + ", plan " + best.text));
  EXPECT_TRUE(contains(first_log, "the first call of gemm 1x64x64"));
}

TEST_F(Dispatch, AnotherThreadDoesNotWaitEither) {
  LayerCall call(new_size(), &gpu());
  const int before = loaded();
  std::jthread([&] { EXPECT_NO_THROW(call.call()); }).join();
  EXPECT_EQ(loaded(), before);
  const Bytes first = call.take_results();
  EXPECT_TRUE(result_of_the_best_plan(call) == first);
}

TEST_F(Dispatch, ACapturedCallWaitsForTheBestKernel) {
  LayerCall call(new_size(), &gpu());
  const auto stream = new_stream();
  const auto graph = capture(stream.get(), [&] { call.call(stream.get()); });
  EXPECT_TRUE(last_launched(plan_of(call)));
}

TEST_F(Dispatch, AStandInNeverOverrunsTheCallersWorkspace) {
  const auto needs_more = [](const ops::Plan& plan) { return plan.stand_in()->used_bytes > plan.workspace_bytes(); };
  LayerCall call(new_size(needs_more), &gpu());
  const ops::Plan best = plan_of(call), stand_in = best.stand_in().value();
  const runtime::Buffer memory(gpu(), stand_in.workspace_bytes());
  memory.fill(0xfe);
  const int allocations = mock_record()->live_allocations;
  call.call(nullptr, Workspace{memory.data(), best.workspace_bytes()});
  EXPECT_TRUE(last_launched(stand_in));
  EXPECT_EQ(mock_record()->live_allocations, allocations);
  const Bytes first = call.take_results();
  std::vector<u8> found(memory.size());
  memory.download(found.data());
  found.erase(found.begin(), found.begin() + static_cast<i64>(best.workspace_bytes()));
  EXPECT_EQ(std::ranges::count(found, 0xfe), std::ssize(found));
  EXPECT_TRUE(result_of_the_best_plan(call) == first);
}

TEST_F(Dispatch, WarmingUpLaunchesNothingAndLeavesNothingToCompile) {
  LayerCall call(new_size(), &gpu());
  const Bytes poison = call.take_results();
  const int launches = mock_record()->launches;
  std::pair<std::size_t, std::size_t> progress;
  EXPECT_GE(warm_up([&] { call.call(); }, [&](std::size_t ready, std::size_t total) { progress = {ready, total}; }),
            1U);
  EXPECT_TRUE(progress.first > 0 && progress.first == progress.second);
  EXPECT_EQ(mock_record()->launches, launches);
  EXPECT_TRUE(call.take_results() == poison);
  const int before = loaded();
  call.call();
  EXPECT_EQ(loaded(), before);
  EXPECT_TRUE(last_launched(plan_of(call)));
}

TEST_F(Dispatch, AWarmUpForFixedSizesSparesEveryThreadTheStandIns) {
  LayerCall call({.m = 1, .n = 64, .k = 64, .type = Type::f16, .output = Type::f32}, &gpu());
  const int before = loaded();
  {
    ops::KernelCollector collector(ops::Sizes::fixed);
    call.call();
    collector.start();
    EXPECT_EQ(loaded(), before);
    collector.prepare({});
  }
  call.call();
  std::jthread([&] { EXPECT_NO_THROW(call.call()); }).join();
  EXPECT_TRUE(last_launched(plan_of(call)));
  EXPECT_EQ(loaded() - before, std::ssize(plan_of(call).launches));

  // A call with another size still counts as the layer's first.
  LayerCall other({.m = 2, .n = 64, .k = 64, .type = Type::f16, .output = Type::f32}, &gpu());
  const auto stop = [&](std::size_t, std::size_t total) {
    EXPECT_GT(total, plan_of(other).launches.size());
    throw Error("stopped");
  };
  EXPECT_TRUE(throws([&] { warm_up([&] { other.call(); }, stop); }, "stopped"));
}

TEST_F(Dispatch, ACallFromTheProgressOfAWarmUpLaunches) {
  LayerCall small({.m = 1, .n = 64, .k = 64}, &gpu()),
      other({.m = 1, .n = 64, .k = 64, .type = Type::s8, .output = Type::s32}, &gpu());
  small.call();
  const int launches = mock_record()->launches;
  warm_up([&] { other.call(); }, [&](std::size_t, std::size_t) { small.call(); });
  EXPECT_GT(mock_record()->launches, launches);
}

TEST_F(Dispatch, CallsLaunchAgainAfterAWarmUpThatThrew) {
  EXPECT_TRUE(throws([] { warm_up([] { gemm({nullptr, Type::bf16, 2, 3}, ConstMatrixView{}, {}); }); }, "gemm"));
  const int launches = mock_record()->launches;
  LayerCall({.m = 1, .n = 64, .k = 64}, &gpu()).call();
  EXPECT_GT(mock_record()->launches, launches);
}

// The variable is read once, so this needs a process of its own.
TEST(DispatchDeathTest, WithoutStandInsACallLoadsOnlyItsOwnKernels) {
  const auto call_twice = [] {
    const ScopedVariable off("HEDDLE_STAND_INS", "0");
    bool as_expected = true;
    for (const Layer& layer : {Layer{.m = 1, .n = 64, .k = 64}, Layer{.m = 9, .n = 8, .k = 128}}) {
      LayerCall call(layer, &gpu());
      const int before = loaded();
      call.call();
      as_expected &= last_launched(plan_of(call)) && loaded() - before <= std::ssize(plan_of(call).launches);
    }
    std::_Exit(as_expected ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(call_twice(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace heddle::test
