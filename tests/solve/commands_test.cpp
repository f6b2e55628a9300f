// `heddle banks` against an H100's counters, and `heddle solve` and `heddle explain` as programs.
#include "atom/program.hpp"
#include "heddle/atom/names.hpp"
#include "solve/problems.hpp"

namespace heddle::test {
namespace {

using Json = nlohmann::json;

const std::string halves = " --mma mma.m16n8k16.f32.f16.f16.f32 ";
const std::string bytes = " --mma mma.m16n8k32.s32.s8.s8.s32 --atoms 4x1x1 --operand B ";

TEST(BanksCommand, MatchesEveryMeasuredPattern) {
  const std::vector<std::string> lines = data_lines("wavefronts.tsv");
  ASSERT_EQ(lines.size(), 321);
  for (const std::string& line : lines) {
    std::istringstream fields(line);
    std::string op;
    std::string list;
    int wavefronts = 0;
    fields >> op >> list >> wavefronts;
    EXPECT_EQ(json_of("banks --op " + op + " --addresses=" + list)["wavefronts"], wavefronts) << line;
  }
}

TEST(BanksCommand, NamesTheLanesAndRefusesBadAddresses) {
  EXPECT_TRUE(contains(run_heddle("banks --op ld.b32 --stride 8").out, "lanes 0 and 16 ask bank 0"));
  EXPECT_EQ(json_of("banks --op ldmatrix.x1 --addresses '[0, 128, 16, 32, 48, 64, 80, 96]'")["wavefronts"], 2);
  EXPECT_TRUE(refuses("banks --op ld.b64 --stride 4", "aligned to 8 bytes, but lane 1 has 4"));
  EXPECT_TRUE(refuses("banks --op ld.b32 --stride=-4", "lane 1 has -4"));
  EXPECT_TRUE(refuses("banks --op ld.b32 --addresses=0,4", "32 lanes"));
  EXPECT_TRUE(refuses("banks --op ld.b32 --addresses=0,four", "lane 1: 'four' is not an integer"));
  EXPECT_TRUE(refuses("banks --op fma --stride 4", "moves data"));
}

TEST(SolveCommand, GivesOffsetsThatCostWhatItSays) {
  Random random(21);
  for (int round = 0; round < 60; ++round) {
    const int cols = random.pick({32, 48, 64});
    const Problem problem = scattered_problem(random, 32, cols, random.pick({8, 16, 32}), 1 + round % 4, Widths::mixed);
    const Json answer = json_of("solve " + problem.spelled());
    const auto offsets = answer["offsets"].get<std::vector<i64>>();
    for (std::size_t i = 0; i < problem.uses.size(); ++i) {
      const Use& use = problem.uses[i];
      const Json& access = answer["accesses"][i];
      EXPECT_EQ(count_plainly(use.atom, use.owners.tv, problem.element_bits, offsets),
                (BankCount{access["wavefronts"], access["ideal"]}))
          << problem.spelled();
    }
    if (answer["cute"].is_null()) continue;
    EXPECT_EQ(offsets_of(problem, {parse_layout(answer["layout"].get<std::string>().c_str())}), offsets);
    EXPECT_EQ(json_of("eval " + answer["cute"].dump())["value"], answer["layout"]);
  }
}

TEST(SolveCommand, NeedsNoHandWrittenOwnership) {
  EXPECT_EQ(json_of("solve" + halves + "--atoms 2x2x1 --operand A --tile 128x96 --global k")["layout"],
            "Sw<2,3,3>o(128,96):(96,1)");
  const Json staged = json_of("solve" + halves + "--operand C --type f16 --tile 64x64 --global row --arch sm_80");
  EXPECT_EQ(staged["accesses"][0]["op"], "ld.b128");
  EXPECT_EQ(staged["accesses"][1]["op"], "st.b32");
  EXPECT_TRUE(
      contains(run_heddle("solve --mma wgmma.m64n96k16.f32.f16.f16 --operand B --tile 96x64 --global n --tma").out,
               "3 boxes of 32x64, 64-byte swizzle"));
}

TEST(SolveCommand, OffersAPermutationThatWorks) {
  const std::string start = "solve" + bytes + "--tile 128x64 --global n ";
  EXPECT_TRUE(contains(run_heddle(start).out, "--permutation '<_,(8,2):(2,1),_>', for ldmatrix.x4.trans"));
  for (const std::string given : {"", "--permutation '<_,(2,4,2,2):(1,4,2,16),_>'"}) {
    const std::string change = json_of(start + given)["ways_out"][0]["change"];
    const std::size_t option = change.find("--permutation");
    const Json answer = json_of(start + change.substr(option, change.find(">'") + 2 - option));
    EXPECT_EQ(answer["accesses"][1]["op"], "ldmatrix.x4.trans");
    EXPECT_EQ(answer["conflict_free"], true);
  }
}

TEST(SolveCommand, SaysWhatCollides) {
  const std::string rows = "solve --type f16 --tile 64x64 --access 'ld.b128=((8,4),(8,16)):((512,1),(64,4))' ";
  const Outcome narrow = run_heddle(rows + "--access 'st.b32=(32,(2,32,2)):(1,(64,128,32))'");
  EXPECT_EQ(narrow.status, 0);
  EXPECT_TRUE(contains(narrow.out, "No layout avoids conflicts for access 1 and access 2 together."));
  EXPECT_TRUE(contains(narrow.out, "narrow access 1 to ld.b32:\n    128 instructions, 128 wavefronts (no conflict)"));
  const std::string crossed = rows + "--access 'st.b128=((8,4),(8,16)):((8,64),(1,256))'";
  EXPECT_TRUE(refuses(crossed, "access 2 (st.b128) needs (0,0) (1,0) (2,0)"));
  EXPECT_TRUE(refuses(crossed, "narrow access 2 to st.b16"));
}

TEST(SolveCommand, NamesWhatIsWrong) {
  const std::string start = "solve --type f32 --tile 32x32 ";
  EXPECT_TRUE(refuses(start, "say what is done with the tile"));
  EXPECT_TRUE(refuses(start + "--access ld.b32", "OP=TV"));
  EXPECT_TRUE(refuses(start + "--access 'ld.b32=32:1'", "access 1: an ownership has the two modes"));
  EXPECT_TRUE(refuses(start + "--access 'ld.b32=(32,32):(1,33)'", "outside a 32x32 tile"));
  EXPECT_TRUE(refuses(start + "--access 'ld.b64=(32,2):(1,0)'", "no layout serves access 1"));
  EXPECT_TRUE(refuses(start + "--access 'ld.b32=(1024,1000000):(1,0)'", "at most"));
  EXPECT_TRUE(refuses(start + "--global k", "say row or col"));
  EXPECT_TRUE(refuses("solve --type f17 --tile 32x32 --global row", "--type is one of"));
  EXPECT_TRUE(refuses("solve" + halves + "--operand A --instruction st.b32", "does not load"));
  EXPECT_TRUE(
      refuses("solve --mma wgmma.m64n8k32.s32.s8.s8 --operand B --tile 64x64 --global n --tma", "K contiguous"));
}

TEST(ExplainCommand, JudgesALayoutAndGivesTheFix) {
  const std::string start = "explain" + halves + "--operand A --global k --layout ";
  const Json plain = json_of(start + "'(64,32):(32,1)'");
  EXPECT_EQ(plain["legal"], true);
  EXPECT_EQ(plain["accesses"][1]["conflict"]["lanes"], (Json{0, 2, 4, 6}));
  EXPECT_EQ(plain["fix"]["layout"], "Sw<2,3,3>o(64,32):(32,1)");
  const Json fixed = json_of(start + "'Sw<2,3,3> o _0 o (_64,_32):(_32,_1)'");
  EXPECT_EQ(fixed["conflict_free"], true);
  EXPECT_TRUE(fixed["fix"].is_null());
  EXPECT_TRUE(refuses(start + "'(64,32):(16,1)'", "two elements the same offset"));
  EXPECT_TRUE(refuses(start + "'(64,32):(32,1)' --tile 32x32", "32 rows and 32 columns"));

  const Outcome padded = run_heddle("explain --type f16 --access 'ld.b128=(32,8):(1,32)' --layout '(32,8):(12,1)'");
  EXPECT_EQ(padded.status, 1);
  EXPECT_TRUE(contains(padded.out, "thread 1's (1,0) starts 8 bytes off a boundary"));
}

TEST(ExplainCommand, GivesTheCompilersSentences) {
  const TiledMma mma{find_atom("mma.m16n8k32.s32.s8.s8.s32").mma, col_major(4, 1, 1)};
  const Ownership operand = ownership(mma, Operand::b, 32, 32);
  const CopyRequest request{.element_bits = 8, .demand = {CopyDemand::Method::transposed_matrix, 16}};
  EXPECT_TRUE(contains(run_heddle("explain" + bytes + "--instruction ldmatrix.x4.trans --layout '(32,32):(1,32)'").out,
                       explain_copy(operand, col_major(32, 32), request).c_str()));

  const std::string sum = "explain" + halves + "--operand C --tile 128x64 ";
  EXPECT_TRUE(contains(run_heddle(sum + "--atoms 2x2x1 --wanted '((16,8),(8,8)):((1,128),(16,1024))'").out, "8176 of"));
  EXPECT_TRUE(contains(run_heddle(sum + "--atoms 2x2x1 --global row --direct --instruction st.b128").out,
                       "permute the MMA by (2,8,2):(1,4,2)"));
  EXPECT_EQ(run_heddle(sum + "--atoms 2x2x2 --global row --direct").status, 1);
}

}  // namespace
}  // namespace heddle::test
