// Sums and maxima as further outputs of an epilogue.
#include "ops/fused_trial.hpp"
#include "ops/grouped/grouped.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

double plus(double a, double b) { return a + b; }
double larger(double a, double b) { return std::max(a, b); }

/// The terms of the maxima are all negative, and those of the sums are not 0 where a tile overhangs.
Fused every_reduction(const std::string& m, const std::string& n, const std::string& storage = "f32") {
  const Reference term = [](const Element& e) { return e.acc(false) + 1; };
  const Reference negative = [](const Element& e) { return -std::fabs(e.acc(false)) - 1; };
  return {"cols = sum(acc + 1); rows = sum(acc + 1); low = -abs(acc) - 1; tops = max(low); top = max(low); acc",
          [](const Element& e) { return e.acc(false); },
          {},
          {{"cols", "1x" + n, storage, term, plus},
           {"rows", m + "x1", "f16", term, plus},
           {"tops", "1x" + n, "bf16,step:2", negative, larger},
           {"top", "1x1", storage, negative, larger}}};
}

TEST(Reductions, AlongEachAxisInEveryKernel) {
  check("150x100x24 batch=2 plan=128x64,pingpong,blocks=1", every_reduction("150", "100"));
  check("21x131x200 batch=2 plan=64x16,swap,splits=2", every_reduction("21", "131", "f32,one"));
  check("40x70x16 f64 arch=80 plan=32x64,ampere", every_reduction("40", "70", "f64"));
}

TEST(Reductions, OfTheHalvesOfAGatedProduct) {
  const Reference whole = [](const Element& e) { return e.acc(false); };
  const Reference pair = [](const Element& e) { return e.acc(false) * e.acc(true); };
  check("70x208x8 plan=64x128,tma_epilogue",
        {"cols = sum(acc); rows = max(acc); y = gate(acc) * up(acc); halves = sum(y); y * x",
         [=](const Element& e) { return pair(e) * e[0]; },
         {{"x", "70x104"}},
         {{"cols", "1x208", "f32", whole, plus},
          {"rows", "70x1", "f32", whole, larger},
          {"halves", "1x104", "f32", pair, plus, true}}});
}

TEST(Reductions, OverMoreRowsThanOneBlockTakes) {
  const Reference term = [](const Element& e) { return e[0]; };
  check("33000x8x0 plan=128x8", {"cols = sum(x); all = sum(x); acc",
                                 [](const Element&) { return 0; },
                                 {{"x", "33000x8"}},
                                 {{"cols", "1x8", "f32", term, plus}, {"all", "1x1", "f32", term, plus}}});
}

/// A stand-in may hold its accumulator in another way than the kernel that it stands in for.
TEST(Reductions, GiveTheSameBitsUnderEveryPlan) {
  constexpr i64 m = 75, n = 200;
  harness::DeviceMatrix x(device(), {Type::f32, m, n});
  x.randomize(1);
  const harness::DeviceMatrix d(device(), {Type::bf16, m, n}), cols(device(), {Type::f32, 1, n}),
      rows(device(), {Type::f32, m, 1});
  const MatrixView a{nullptr, Type::f16, m, 0}, b{nullptr, Type::f16, 0, n};
  const GemmOptions options = {.epilogue = {"y = x * x * x; cols = sum(y); rows = sum(y); acc",
                                            {{"x", x.view()}},
                                            {{"cols", cols.view()}, {"rows", rows.view()}}}};
  const ops::Planner planner = ops::planner_for(ops::describe_gemm(a, b, d.view(), options), device().info());
  std::vector<std::pair<std::vector<std::byte>, std::vector<std::byte>>> bits;
  for (const char* plan : {"64x96", "64x24", "64x16,swap", "64x64,ampere"}) {
    const harness::Verdict verdict = harness::verify_epilogue(device(), a, b, {&d, &cols, &rows}, options, [&] {
      ops::gemm(device(), planner.complete(plan), a, b, d.view(), options);
      finish();
    });
    EXPECT_TRUE(verdict.correct()) << plan << ": " << to_string(verdict);
    bits.emplace_back(cols.download().bytes, rows.download().bytes);
    EXPECT_TRUE(bits.back() == bits.front()) << plan;
  }
}

TEST(Reductions, MistakesAreRefused) {
  const auto somewhere = [](unsigned slot, i64 rows, i64 cols, Type type = Type::bf16) {
    return harness::MatrixShape{type, rows, cols}.placeholder(slot);
  };
  const auto summed_to = [](const MatrixView& view) {
    return GemmOptions{.epilogue = {"s = sum(acc); acc", {}, {{"s", view}}}};
  };
  const auto refuses = [&](i64 m, const MatrixView& sums, const char* words) {
    return throws(
        [&] { ops::describe_gemm(somewhere(0, m, 8), somewhere(1, 8, 64), somewhere(2, m, 64), summed_to(sums)); },
        words);
  };
  EXPECT_TRUE(refuses(40, somewhere(3, 2, 64), "'s' is 1x64, 40x1 or 1x1, but its output is 2x64"));
  EXPECT_TRUE(refuses(40, somewhere(3, 1, 64, Type::s32), "must be f16, bf16, f32 or f64"));
  EXPECT_TRUE(refuses(0, somewhere(3, 1, 64), "the product is empty, so 's' has no terms"));

  const Groups groups{.offsets = index_view(static_cast<const int*>(somewhere(4, 1, 8).data), 2)};
  const GemmOptions options = summed_to(somewhere(3, 1, 64));
  const ops::GemmCall call = ops::grouped_call(somewhere(0, 40, 8), somewhere(1, 8, 64).batched(2, 512),
                                               somewhere(2, 40, 64), groups, options);
  EXPECT_TRUE(throws([&] { ops::describe(call); }, "along the axis that the groups divide"));
}

}  // namespace
}  // namespace heddle::test
