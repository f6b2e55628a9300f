// The solver against plain counting on random problems, and against exhaustive search on small ones.
#include <gtest/gtest.h>

#include "heddle/atom/names.hpp"
#include "runtime/compiler.hpp"
#include "solve/problems.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

using Kind = CopyAtom::Kind;

bool is_packed(const std::vector<i64>& offsets) {
  std::vector<char> taken(offsets.size());
  for (const i64 offset : offsets) {
    if (offset < 0 || offset >= std::ssize(taken) || taken[offset]++ != 0) return false;
  }
  return true;
}

/// Solves, and holds both answers to plain counting: no padding, every access legal, and the cost as claimed.
XorSolution verified(const Problem& problem, int effort = 1) {
  SCOPED_TRACE(problem.spelled());
  XorSolution solution = solve_fully(problem, effort);
  if (!solution.best.layout.ok()) {
    ADD_FAILURE() << text(solution.best).c_str();
    return solution;
  }
  const std::vector<i64> offsets = offsets_of(problem, solution.best);
  const BankCount count = count_plainly(problem, offsets);
  EXPECT_TRUE(is_packed(offsets));
  EXPECT_EQ(count.wavefronts, solution.wavefronts);
  EXPECT_EQ(count.wavefronts == count.ideal, solution.conflict_free);
  if (!solution.best.swizzles.empty()) {
    EXPECT_EQ(count_plainly(problem, offsets_of(problem, {solution.single.layout})).wavefronts,
              solution.single.wavefronts());
    EXPECT_LT(solution.wavefronts, solution.single.wavefronts());
  }
  return solution;
}

Problem power_of_two_problem(Random& random, int uses, Widths widths) {
  const int rows = random.pick({8, 16, 32, 64});
  const int cols = random.pick({16, 32, 64});
  return scattered_problem(random, rows, cols, random.pick({4, 8, 16, 32, 64}), uses, widths);
}

TEST(Solver, TwoAccessesOfOneWidthNeedOneSwizzleAtMost) {
  Random random(1);
  for (int round = 0; round < 1000; ++round) {
    const Problem problem = power_of_two_problem(random, 2, Widths::equal);
    EXPECT_EQ(verified(problem).best.layout, solve(problem).layout);
    EXPECT_TRUE(solve(problem).conflict_free()) << problem.spelled();
  }
}

TEST(Solver, ThreeAccessesOfOneWidthNeverConflict) {
  Random random(2);
  for (int round = 0; round < 700; ++round) {
    const Problem problem = power_of_two_problem(random, 3, Widths::equal);
    EXPECT_TRUE(verified(problem).conflict_free) << problem.spelled();
  }
}

TEST(Solver, MixedWidthsCostOnlyWhatTheWidestRunForces) {
  Random random(3);
  for (int round = 0; round < 1000; ++round) {
    const Problem problem = power_of_two_problem(random, 1 + round % 4, Widths::mixed);
    EXPECT_TRUE(verified(problem).meets_bound) << problem.spelled();
  }
}

TEST(Solver, OddWidthsGetAFormThatCuteHas) {
  Random random(4);
  for (int round = 0; round < 400; ++round) {
    const Problem problem = kernel_problem(random, random.pick({48, 80, 96, 112, 160, 192, 224}), 2 + round % 2);
    EXPECT_TRUE(verified(problem).conflict_free) << problem.spelled();
    EXPECT_TRUE(solve(problem).conflict_free()) << problem.spelled();
  }
}

TEST(Solver, CountsRightWhenLanesStepThroughOddDigits) {
  Random random(5);
  for (int round = 0; round < 300; ++round) {
    const int rows = random.pick({16, 24, 40});
    const int cols = random.pick({48, 80, 96});
    verified(scattered_problem(random, rows, cols, random.pick({8, 16, 32, 64}), 1 + round % 3, Widths::mixed));
  }
}

TEST(Solver, FindsAPerfectLayoutWhereOneWasPlanted) {
  Random random(6);
  for (int round = 0; round < 150; ++round) {
    const int rows = random.pick({16, 24, 32});
    const int cols = random.pick({48, 64, 80, 96});
    const Problem problem = planted_problem(random, rows, cols, random.pick({16, 32}), 2 + round % 3);
    EXPECT_TRUE(verified(problem, 12).conflict_free) << problem.spelled();
  }
}

TEST(Solver, EqualsExhaustiveSearch) {
  Random random(7);
  for (int round = 0; round < 40; ++round) {
    const Problem problem = scattered_problem(random, 8, round < 8 ? 16 : 8, 64, 3 + round % 12, Widths::all_16_bytes);
    const XorSolution solution = verified(problem);
    EXPECT_EQ(solution.single.wavefronts(), least_with_one_swizzle(problem, 1)) << problem.spelled();
    EXPECT_EQ(solution.wavefronts, least_with_any_xor(problem)) << problem.spelled();
  }
  for (int round = 0; round < 20; ++round) {
    const Problem problem =
        scattered_problem(random, 8, random.pick({12, 20}), 64, 2 + round % 2, Widths::all_16_bytes);
    EXPECT_LE(verified(problem).wavefronts, least_with_one_swizzle(problem, 1)) << problem.spelled();
  }
}

/// One bit is common to all, and each pair of four others makes an access. Two bank bits cannot tell four apart.
Problem six_accesses() {
  Problem problem{32, 4, 32};
  for (int a = 1; a < 5; ++a) {
    for (int b = a + 1; b < 5; ++b) {
      problem.uses.push_back(accessed_by({Kind::store, 16}, make_tv({{2, 1}, {2, 1 << a}, {2, 1 << b}}, {{4, 32}})));
    }
  }
  return problem;
}

TEST(Solver, SaysWhichAccessesCollideAndWhatEachWayOutCosts) {
  Problem problem = six_accesses();
  problem.uses.insert(problem.uses.begin() + 2, accessed_by({Kind::load, 16}, make_tv({{2, 1}}, {{4, 32}})));
  EXPECT_EQ(verified(problem).wavefronts, 8);
  EXPECT_EQ(least_with_any_xor(problem), 8);
  const std::vector<int> colliding = detail::colliding_uses(problem.tile());
  EXPECT_EQ(colliding, (std::vector{0, 1, 3, 4, 5, 6}));

  const std::vector<detail::WayOut> ways = detail::ways_out(problem.tile(), colliding);
  EXPECT_TRUE(
      std::ranges::any_of(ways, [](const detail::WayOut& way) { return way.total.wavefronts == way.total.ideal; }));
  EXPECT_EQ(std::ranges::count(ways, detail::WayOut::Kind::padding, &detail::WayOut::kind), 1);
  for (const detail::WayOut& way : ways) {
    if (way.kind != detail::WayOut::Kind::narrower && way.kind != detail::WayOut::Kind::padding) continue;
    Problem changed = problem;
    for (std::size_t i = 0; i < way.uses.size(); ++i) changed.uses[way.uses[i]].atom = way.atoms[i];
    EXPECT_EQ(count_plainly(changed, offsets_of(changed, way.layout)), way.total);
  }
}

TEST(Solver, LoadsAndStoresGetWhatItClaimsFromPlanCopy) {
  Random random(8);
  for (int round = 0; round < 300; ++round) {
    Problem problem{random.pick({16, 32, 48}), 32, random.pick({8, 16, 32})};
    problem.uses = {stored_from(random_ownership(random, problem.rows, 32, 32, false), random.pick({80, 90})),
                    round % 3 == 0 ? copied_with(random.pick({Order::row, Order::col}))
                                   : loaded_as(random_ownership(random, problem.rows, 32, 64, true))};
    const Solution solution = solve(problem);
    ASSERT_TRUE(solution.layout.ok());
    const std::vector<i64> offsets = offsets_of(problem, {solution.layout});
    EXPECT_TRUE(is_packed(offsets));
    for (int i = 0; i < 2; ++i) {
      const UseCost& cost = solution.costs[i];
      const detail::Access access = detail::access_of(problem.uses[i], {solution.layout}, problem.element_bits);
      EXPECT_EQ(access.atom, cost.atom) << problem.spelled();
      EXPECT_EQ(count_plainly(access.atom, access.tv, problem.element_bits, offsets),
                (BankCount{cost.wavefronts, cost.ideal}))
          << problem.spelled();
    }
    if (round % 3 == 0) {
      EXPECT_EQ(solution.costs[1].atom, (CopyAtom{Kind::async, 16}));
    }
  }
}

std::string layout_for(int rows, int cols, int element_bits, std::vector<Use> uses) {
  return text(solve({rows, cols, element_bits, std::move(uses)}).layout).c_str();
}

Use access(const char* op, const char* tv) { return accessed_by(find_atom(op).copy, parse_layout(tv)); }

TEST(Solver, PrefersThePlainestLayout) {
  EXPECT_EQ(layout_for(32, 32, 32, {}), "(32,32):(32,1)");
  EXPECT_EQ(layout_for(32, 32, 32, {access("ld.b32", "(32,32):(1,32)")}), "(32,32):(1,32)");
  EXPECT_EQ(layout_for(32, 33, 32, {access("ld.b32", "(32,33):(1,32)"), access("st.b32", "(32,32):(32,1)")}),
            "(32,33):(33,1)");
  EXPECT_EQ(layout_for(32, 32, 32, {access("ld.b32", "(32,32):(1,32)"), access("st.b32", "(32,32):(32,1)")}),
            "Sw<5,0,5>o(32,32):(32,1)");
  // Lanes on a diagonal, and runs that go on from one column into the next.
  EXPECT_EQ(layout_for(32, 32, 32, {access("ld.b32", "(32,1):(33,0)")}), "(32,32):(32,1)");
  EXPECT_EQ(layout_for(12, 64, 16, {access("st.b128", "(96,8):(8,1)")}), "(12,64):(1,12)");
}

TEST(Solver, PadsOnlyWhereNothingElseIsLegal) {
  EXPECT_EQ(layout_for(32, 5, 32, {access("ld.b128", "(32,4):(1,32)")}), "Sw<1,2,3>o(32,5):(8,1)");
}

TEST(Solver, KeepsToWhatTmaAndWgmmaAccept) {
  const TiledMma mma{find_atom("wgmma.m64n128k16.f32.bf16.bf16").mma, col_major(2, 1, 1)};
  EXPECT_EQ(layout_for(128, 64, 16, {read_by_wgmma(mma, Operand::a)}), "Sw<3,3,3>o(128,64):(64,1)");
  EXPECT_EQ(layout_for(128, 64, 16, {read_by_wgmma(mma, Operand::b), copied_with(Order::col)}),
            "Sw<3,3,3>o((64,2),64):((1,4096),64)");
  EXPECT_EQ(layout_for(128, 64, 16, {moved_by_tma(Order::row), copied_with(Order::row)}), "(128,64):(64,1)");
  const Solution staged =
      solve({128, 128, 16, {stored_from(ownership(mma, Operand::c, 128, 128)), moved_by_tma(Order::col)}});
  EXPECT_TRUE(staged.conflict_free());
  EXPECT_EQ(staged.costs[0].atom, (CopyAtom{Kind::store_matrix, 16, true}));

  const TiledMma bytes{find_atom("wgmma.m64n128k32.s32.s8.s8").mma};
  EXPECT_TRUE(contains(layout_for(128, 128, 8, {moved_by_tma(Order::col), read_by_wgmma(bytes, Operand::b)}),
                       "need K contiguous"));
  EXPECT_TRUE(contains(layout_for(64, 64, 16, {moved_by_tma(Order::row), moved_by_tma(Order::col)}), "not transpose"));
}

TEST(Solver, RefusesWithTheReason) {
  EXPECT_TRUE(contains(layout_for(32, 32, 32, {access("ld.b64", "(32,2):(1,32)"), access("st.b64", "(32,2):(32,1)")}),
                       "different elements next to each other"));
  EXPECT_TRUE(
      contains(layout_for(32, 32, 32, {access("ld.b128", "(32,6):(1,32)")}), "6 values are not a whole number"));
  EXPECT_TRUE(contains(layout_for(32, 32, 32, {access("ld.b16", "(32,2):(1,32)")}), "less than one element"));
  EXPECT_TRUE(contains(layout_for(32, 32, 16, {access("ldmatrix.x4", "(16,8):(1,32)")}), "whole warps"));
  EXPECT_TRUE(contains(layout_for(32, 32, 32, {access("ld.b32", "(32,33):(1,32)")}), "outside a 32x32 tile"));
  EXPECT_TRUE(contains(layout_for(32, 32, 24, {}), "not 24"));
  EXPECT_TRUE(contains(layout_for(32, 32, 32, std::vector(17, copied_with(Order::row))), "at most 16 uses"));
}

TEST(Solver, RunsWithinTheLimitsOfNvrtc) {
  const runtime::KernelSource source{read(HEDDLE_SOURCE_DIR "/tests/solve/compile_time.cu"), "solved_offset"};
  EXPECT_TRUE(contains(runtime::compile_uncached(source, {.format = runtime::Format::ptx}).image, ", 72;"));
}

}  // namespace
}  // namespace heddle::test
