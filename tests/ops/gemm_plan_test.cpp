// The planner, and what ptxas makes of the kernels that it can choose. None of this needs a GPU.
#include "ops/gemm_plan.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <random>
#include <set>
#include <thread>

#include "support.hpp"

namespace heddle::ops {
namespace {

using test::throws;

const runtime::DeviceInfo& h100() {
  static const runtime::DeviceInfo info = runtime::nominal_device(90);
  return info;
}

GemmProblem linear_layer(std::int64_t m, std::int64_t n, std::int64_t k) {
  return {.m = m, .n = n, .k = k, .b_order = Order::col};
}

TEST(Planner, FillsTheLastWave) {
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    const GemmProblem problem =
        linear_layer(2048 + 64 * static_cast<int>(random() % 100), 2048 + 64 * static_cast<int>(random() % 100), 4096);
    const GemmPlan plan = plan_gemm(problem, h100()).front();
    const double room = static_cast<double>(plan.waves) * h100().sm_count * plan.kernel.tile_m * plan.kernel.tile_n;
    EXPECT_GT(static_cast<double>(problem.m * problem.n) / room, 0.82)
        << problem.m << 'x' << problem.n << ' ' << to_string(plan);
  }
}

TEST(Planner, ReadsTheDevice) {
  runtime::DeviceInfo smaller = h100();
  smaller.sm_count = 114;
  for (const GemmPlan& plan : plan_gemm(linear_layer(4096, 4096, 4096), smaller)) {
    EXPECT_LE(plan.clusters * plan.kernel.cluster_blocks(), 114);
    EXPECT_LE(plan.kernel.shared_bytes(), smaller.shared_bytes_per_block);
  }
  EXPECT_TRUE(throws([] { plan_gemm(linear_layer(8, 8, 8), runtime::nominal_device(80)); }, "needs sm_90"));
}

TEST(Planner, APlanSurvivesItsText) {
  const GemmProblem problem = linear_layer(3000, 5000, 700);
  for (const GemmPlan& plan : plan_gemm(problem, h100())) {
    const GemmPlan again = parse_plan(to_string(plan), problem, h100());
    ASSERT_EQ(again.kernel, plan.kernel) << to_string(plan);
    ASSERT_EQ(to_string(again), to_string(plan));
  }
  const auto refused = [&](const char* words, const char* why) {
    return throws([&] { parse_plan(words, problem, h100()); }, why);
  };
  EXPECT_TRUE(refused("", "cannot read"));
  EXPECT_TRUE(refused("128x256,colour=3", "'colour=3'"));
  EXPECT_TRUE(refused("128x256,stages=-1", "'stages=-1'"));
  EXPECT_TRUE(refused("128x256,stages=5", "room for 2 to 4 stages"));
  EXPECT_TRUE(refused("256x256", "256 registers"));
  EXPECT_TRUE(refused("128x100", "16 to 256 by 16"));
  EXPECT_TRUE(refused("128x128,cluster=0x1", "1, 2 or 4"));
}

TEST(TileOrder, VisitsEveryTileOnce) {
  for (const TileOrder order : {TileOrder{1, 1, 1}, {7, 5, 3}, {16, 16, 8}, {3, 9, 3}, {10, 1, 4}}) {
    std::set<std::pair<int, int>> seen;
    for (u32 i = 0; i < order.count(); ++i) {
      const auto [row, col] = order.at(i);
      EXPECT_TRUE(row >= 0 && row < static_cast<int>(order.rows) && col >= 0 && col < static_cast<int>(order.cols));
      seen.emplace(row, col);
    }
    EXPECT_EQ(seen.size(), order.count());
  }
}

/// Every kernel that is a candidate for any problem. The extents do not change the list, and f16 compiles as bf16 does.
std::vector<GemmPlan> every_planned_kernel() {
  std::map<std::string, GemmPlan> kernels;
  for (int form = 0; form < 128; ++form) {
    const auto order = [&](int bit) { return (form >> bit & 1) == 0 ? Order::row : Order::col; };
    GemmProblem problem = linear_layer(4096, 4096, 4096);
    problem.a_order = order(0);
    problem.b_order = order(1);
    problem.d_order = order(2);
    problem.output = order(3) == Order::row ? Type::bf16 : Type::f32;
    problem.plain_stores = order(4) == Order::col;
    problem.reads_c = form / 32 > 0;
    problem.c_order = static_cast<Order>(std::max(form / 32 - 1, 0));
    for (const GemmPlan& plan : plan_gemm(problem, h100())) kernels.emplace(kernel_source(plan).text, plan);
  }
  std::vector<GemmPlan> plans;
  plans.reserve(kernels.size());
  for (const auto& [source, plan] : kernels) plans.push_back(plan);
  return plans;
}

// There are thousands, so each tile shape is compiled in a few of its forms: one with plain accesses and one without,
// or HEDDLE_TEST_FORMS of each.
TEST(PlannedKernels, NeitherSpillNorSerialiseTheirWgmmas) {
  const char* const asked = std::getenv("HEDDLE_TEST_FORMS");
  const int forms = asked == nullptr ? 1 : std::stoi(asked);
  std::vector<GemmPlan> plans = every_planned_kernel();
  std::shuffle(plans.begin(), plans.end(), std::mt19937(1));
  std::map<std::tuple<int, int, bool>, int> taken;
  std::erase_if(plans, [&](const GemmPlan& plan) {
    return taken[{plan.kernel.tile_m, plan.kernel.tile_n, plan.kernel.reads_c || plan.kernel.plain_stores}]++ >= forms;
  });
  ASSERT_GT(plans.size(), 20);

  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> workers(std::max(std::thread::hardware_concurrency(), 1U));
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (std::size_t i = next++; i < plans.size(); i = next++) {
        const runtime::KernelSource source = kernel_source(plans[i]);
        runtime::Resources resources;
        EXPECT_NO_THROW(resources = runtime::compile(source).resources) << source.text;
        EXPECT_TRUE(resources.clean()) << to_string(resources) << '\n' << source.text;
      }
    });
  }
}

}  // namespace
}  // namespace heddle::ops
