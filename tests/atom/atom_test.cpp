// Atoms by name, and the ownerships of tiled MMAs and tiled copies against their definitions.
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "heddle/atom/names.hpp"
#include "heddle/atom/tiled_copy.hpp"
#include "support.hpp"

namespace heddle {
namespace {

using test::contains;

static_assert(find_atom("SM80_16x8x16_F32F16F16F32_TN").mma == find_atom("mma.m16n8k16.f32.f16.f16.f32").mma);

std::string name_of(const char* spelling) {
  const NamedAtom found = find_atom(spelling);
  return (found.refusal                        ? text(found.refusal)
          : found.kind == NamedAtom::Kind::mma ? text(found.mma)
                                               : text(found.copy))
      .c_str();
}

TEST(AtomNames, TakeEverySpelling) {
  const std::pair<const char*, const char*> cases[] = {
      {"mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.u8.s32", "mma.m16n8k32.s32.s8.u8.s32"},
      {"MMA.M16N8K8.F32.TF32.TF32.F32", "mma.m16n8k8.f32.tf32.tf32.f32"},
      {"SM80_16x8x32_S32S8S8S32_TN_SATURATE", "mma.m16n8k32.s32.s8.s8.s32"},
      {"cute::MMA_Atom<cute::SM75_16x8x8_F32F16F16F32_TN>", "mma.m16n8k8.f32.f16.f16.f32"},
      {"wgmma.mma_async.sync.aligned.m64n40k32.f16.e4m3.e5m2", "wgmma.m64n40k32.f16.e4m3.e5m2"},
      {"SM90_64x104x16_F32BF16BF16_SS<GMMA::Major::K, GMMA::Major::MN>", "wgmma.m64n104k16.f32.bf16.bf16"},
      {"SM90::GMMA::MMA_64x48x32_S32U8S8_SS_TN", "wgmma.m64n48k32.s32.u8.s8"},
      {"UniversalFMA<double, double, double>", "fma.f64"},
      {"fma", "fma.f32"},
      {"ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16", "ldmatrix.x2.trans"},
      {"Copy_Atom<SM90_U16x8_STSM_T, half_t>", "stmatrix.x4.trans"},
      {"ld.shared.v4.f32", "ld.b128"},
      {"UniversalCopy<uint64_t>", "ld.b64"},
      {"SM80_CP_ASYNC_CACHEGLOBAL<cute::uint128_t>", "cp.async.b128"}};
  for (const auto& [spelling, name] : cases) EXPECT_EQ(name_of(spelling), name);
}

TEST(AtomNames, SayWhatTheHardwareLacks) {
  const std::pair<const char*, const char*> cases[] = {{"mma.m16n8k32.f32.f16.f16.f32", "the usual one is m16n8k16"},
                                                       {"mma.m16n8k8.f32.f32.f32.f32", "use tf32"},
                                                       {"mma.m16n8k16.f32.f16.bf16.f32", "one type"},
                                                       {"mma.m16n8k16.f32.f16.f16.f16", "must be the same"},
                                                       {"wgmma.m64n40k32.s32.s8.s8", "multiple of 16"},
                                                       {"SM70_8x8x4_F32F16F16F32_NT", "only the _TN form"},
                                                       {"ldmatrix.x3", "1, 2 or 4 matrices"},
                                                       {"cp.async.b16", "from 4 to 16 bytes"},
                                                       {"ld.b32x", "no atom has such a name"},
                                                       {"ld.b99999999999999", "no atom has such a name"}};
  for (const auto& [spelling, words] : cases) EXPECT_TRUE(contains(name_of(spelling), words));
}

// The PTX manual's figure of the accumulator, for every width.
TEST(Wgmma, HasEveryLegalWidth) {
  for (int n = 8; n <= 256; n += 8) {
    const NamedAtom found = find_atom(text("SM90_64x", n, "x16_F32F16F16_RS").c_str());
    ASSERT_FALSE(found.refusal);
    EXPECT_TRUE(cute_name(found.mma) == text("SM90_64x", n, "x16_F32F16F16_RS").c_str());
    const Ownership sum = ownership(found.mma, Operand::c);
    ASSERT_EQ(sum.values(), n / 2);
    for (const int thread : {0, 5, 37, 127}) {
      for (int v = 0; v < n / 2; ++v) {
        const Coordinate wanted{16 * (thread / 32) + thread % 32 / 4 + 8 * (v / 2 % 2),
                                8 * (v / 4) + thread % 4 * 2 + v % 2};
        EXPECT_EQ(sum.at(thread, v), wanted);
      }
    }
    EXPECT_EQ(!find_atom(text("wgmma.m64n", n, "k32.s32.s8.s8").c_str()).refusal, n <= 24 || n % 16 == 0);
  }
}

/// Along one axis: the index that an atom's own index has, at a position of the grid and a repeat.
int place_on_axis(const TiledMma& mma, int axis, int in_atom, int position, int repeat) {
  const int extent = axis == 0 ? mma.atom.m : axis == 1 ? mma.atom.n : mma.atom.k;
  const i64 index = in_atom + extent * (position + size(mode(mma.grid, axis)) * repeat);
  const i64 period = size(mma.permutations[axis]);
  return static_cast<int>(mma.permutations[axis](index % period) + index / period * period);
}

TEST(TiledMma, FollowsItsDefinition) {
  const char* const atoms[] = {
      "mma.m16n8k16.f32.f16.f16.f32", "mma.m8n8k4.f32.f16.f16.f32", "fma.f32",
      "mma.m16n8k32.s32.s8.s8.s32",   "mma.m8n8k4.f64.f64.f64.f64", "wgmma.m64n24k8.f32.tf32.tf32"};
  const char* const grids[] = {"(2,2,1):(2,1,0)", "(1,2,2):(0,1,2)", "(2,1,2):(2,0,1)", "(4,1,1)",
                               "((2,2),2,1):((1,4),2,0)"};
  const char* const permutations[] = {"1:0", "1:0", "32:1", "(8,2):(2,1)", "(2,4,4):(1,8,2)"};
  std::mt19937 random(3);
  int checked = 0;
  for (int round = 0; round < 200; ++round) {
    TiledMma mma{find_atom(atoms[random() % 6]).mma, parse_layout(grids[random() % 5])};
    for (Layout& permutation : mma.permutations) permutation = parse_layout(permutations[random() % 5]);
    const auto operand = static_cast<Operand>(random() % 3);
    const int axes[] = {operand == Operand::b ? 1 : 0, operand == Operand::c ? 1 : 2};
    const Ownership owners =
        ownership(mma, operand, detail::least_extent(mma, axes[0]), 2 * detail::least_extent(mma, axes[1]));
    if (!owners.ok()) {
      EXPECT_EQ(mma.atom.n, 24) << text(owners.tv).c_str();  // Only there does a permutation cut across an atom.
      continue;
    }
    const Ownership own = ownership(mma.atom, operand);
    const int down = owners.rows / own.rows / static_cast<int>(size(mode(mma.grid, axes[0])));
    for (int sample = 0; sample < 50; ++sample, ++checked) {
      int position[3] = {};
      for (int axis = 0; axis < 3; ++axis) position[axis] = static_cast<int>(random() % size(mode(mma.grid, axis)));
      const auto number = static_cast<int>(mma.grid(position[0], position[1], position[2]));
      const auto lane = static_cast<int>(random() % own.threads());
      const int thread = mma.atom.is_volta() ? 32 * (number / 4) + 4 * (number % 4) + lane % 4 + lane / 4 * 16
                                             : number * own.threads() + lane;
      const auto value = static_cast<int>(random() % owners.values());
      const Coordinate in_atom = own.at(lane, value % own.values());
      const int repeat = value / own.values();
      const Coordinate wanted{place_on_axis(mma, axes[0], in_atom.row, position[axes[0]], repeat % down),
                              place_on_axis(mma, axes[1], in_atom.col, position[axes[1]], repeat / down)};
      ASSERT_EQ(owners.at(thread, value), wanted) << text(mma.atom, ' ', mma.grid, ' ', owners).c_str();
      EXPECT_EQ(owners.partial() ? owners.terms(thread) : 0, operand == Operand::c ? position[2] : 0);
    }
  }
  EXPECT_GT(checked, 8000);
}

TEST(TiledCopy, GivesEachThreadItsPatch) {
  for (const Layout& threads : {row_major(4, 8), col_major(16, 2), parse_layout("((2,3),4):((1,8),2)")}) {
    for (const Layout& values : {row_major(1, 8), col_major(4, 1), row_major(2, 3)}) {
      const Ownership owners = tiled_copy(threads, values);
      const auto patch_rows = static_cast<int>(size(mode(values, 0)));
      const auto patch_cols = static_cast<int>(size(mode(values, 1)));
      ASSERT_EQ(owners.rows * owners.cols, size(threads) * size(values));
      for (int row = 0; row < owners.rows; ++row) {
        for (int col = 0; col < owners.cols; ++col) {
          EXPECT_EQ(owners.tv(threads(row / patch_rows, col / patch_cols), values(row % patch_rows, col % patch_cols)),
                    row + owners.rows * col);
        }
      }
    }
  }
  EXPECT_TRUE(contains(text(tiled_copy(parse_layout("(4,8):(1,8)"), row_major(1, 8)).tv).c_str(), "each number once"));
}

TEST(TiledCopy, ComesFromAnOperand) {
  const TiledMma mma{find_atom("mma.m16n8k16.f32.f16.f16.f32").mma, col_major(2, 2, 1), {{}, Layout(32, 1), {}}};
  EXPECT_TRUE(same_ownership(tiled_copy(mma, Operand::b), ownership(mma, Operand::b, 32, 16)));
  EXPECT_TRUE(same_ownership(tiled_copy(mma, Operand::a), ownership(mma, Operand::a, 32, 16)));
}

TEST(TiledCopy, CoalescedCoversTheTileInRuns) {
  for (const int threads : {32, 96, 128}) {
    for (const int width : {6, 48, 64, 160}) {
      const Ownership owners = coalesced(threads, 24, width, Order::row, 8);
      const int run = width == 6 ? 2 : 8;
      std::set<i64> covered;
      for (i64 i = 0; i < size(owners.tv); ++i) covered.insert(owners.tv(i));
      EXPECT_EQ(covered.size(), 24 * width);
      EXPECT_EQ(owners.at(0, run - 1), (Coordinate{0, run - 1}));
      EXPECT_TRUE(same_ownership(transpose(owners), coalesced(threads, width, 24, Order::col, 8)));
    }
  }
  EXPECT_EQ(coalesced(128, 64, 64, Order::row, 8).at(9, 0), (Coordinate{1, 8}));
}

}  // namespace
}  // namespace heddle
