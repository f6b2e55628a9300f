// Products by packed weights, from C++. Values and inputs are small integers and scales are powers of two, so every
// sum is exact. The readers of checkpoints and the other formats are tested from Python.
#include "ops/gemm/pack.hpp"

#include "ops/gemm/gemm.hpp"
#include "ops/guarded_memory.hpp"
#include "ops/test_device.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

/// Weights from 0 to 15, with a zero point and a scale for each group of 64.
class Int4Trial {
 public:
  static constexpr i64 group = 64;

  Int4Trial(i64 m, i64 n, i64 k, int arch = 90)
      : on_(device(arch)),
        x(on_, Type::bf16, m, k),
        values(on_, Type::u8, n, k),
        zeros(on_, Type::u8, n, ceil_div(k, group), Order::col),
        scales(on_, Type::bf16, n, ceil_div(k, group)),
        y(on_, Type::f32, m, n) {
    x.randomize(random_);
    for (GuardedMatrix* const codes : {&values, &zeros}) codes->fill([&](i64, i64, i64) { return random_() % 16; });
    scales.fill([&](i64, i64, i64) { return 0.25 * (1 << random_() % 3); });
  }

  [[nodiscard]] QuantizedWeight source() const {
    return {.n = values.view().rows,
            .k = values.view().cols,
            .values = {values.view()},
            .scales = scales.view(),
            .zeros = Codes{zeros.view()},
            .group = group};
  }

  PackedWeight pack(const QuantizedWeight& from) {
    PackedWeight weight = ops::packed_like(on_, from);
    bytes_ = runtime::Buffer(on_, packed_bytes(weight));
    weight.data = bytes_.data();
    ops::pack(on_, from, weight, nullptr);
    return weight;
  }

  void check(const std::vector<std::string>& plans) {
    const PackedWeight weight = pack(source());
    const GemmOptions options;
    const ops::GemmCall call = ops::gemm_call(x.view(), weight, y.view(), options);
    const ops::Planner planner = ops::planner_for(ops::describe(call), on_.info());
    for (const std::string& text : plans) {
      SCOPED_TRACE(text);
      y.fill([](i64, i64, i64) { return NAN; });
      ops::run(on_, call, text.empty() ? planner.best() : planner.complete(text));
      finish(on_);
      for (i64 i = 0; i < y.view().rows * weight.n; ++i)
        y.set(0, i / weight.n, i % weight.n, sum(i / weight.n, i % weight.n));
      EXPECT_TRUE(y.memory().matches());
    }
  }

 private:
  [[nodiscard]] double sum(i64 row, i64 col) const {
    double total = 0;
    for (i64 k = 0; k < x.view().cols; ++k)
      total += x(0, row, k) * (values(0, col, k) - zeros(0, col, k / group)) * scales(0, col, k / group);
    return total;
  }

  runtime::Device& on_;
  runtime::Buffer bytes_;
  std::mt19937 random_{5};  // NOLINT(bugprone-random-generator-seed)

 public:
  GuardedMatrix x, values, zeros, scales, y;
};

TEST(PackedGemm, EveryWayToShareKOnHopper) {
  if (device().info().arch != 90) GTEST_SKIP() << "the GPU is not sm_90";
  Int4Trial(13, 150, 1099).check({"", "128x16,swap,stream=3,stages=2", "64x16,swap,slices=2"});
}

TEST(PackedGemm, SplitKOnAmpere) { Int4Trial(13, 150, 1099, 80).check({"64x16,ampere,splits=3"}); }

TEST(PackedGemm, RefusesWhatCannotBeRight) {
  Int4Trial trial(3, 20, 130);
  const auto refuses = [&](auto change, const char* words) {
    QuantizedWeight source = trial.source();
    change(source);
    return throws([&] { trial.pack(source); }, words);
  };
  EXPECT_TRUE(refuses([](QuantizedWeight& source) { source.group = 32; }, "scales is 20x3, but must be 20x5"));
  EXPECT_TRUE(refuses([](QuantizedWeight& source) { source.group = 24; }, "a multiple of 16"));
  EXPECT_TRUE(refuses([](QuantizedWeight& source) { source.type = Type::f32; }, "f32"));

  const PackedWeight weight = trial.pack(trial.source());
  ConstMatrixView wide = trial.x.view();
  wide.type = Type::f32;
  EXPECT_TRUE(
      throws([&] { ops::gemm(device(), wide, weight, trial.y.view(), {}); }, "narrow weights multiply f16 or bf16"));
  EXPECT_TRUE(trial.y.memory().matches());

  trial.values.set(0, 7, 101, 16);
  trial.values.memory().upload();
  EXPECT_TRUE(refuses([](QuantizedWeight&) {}, "row 7"));
}

}  // namespace
}  // namespace heddle::test
