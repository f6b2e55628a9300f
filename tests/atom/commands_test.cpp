// `heddle atom` and `heddle partition` against the oracle, and what they say to bad input.
#include "atom/program.hpp"

namespace heddle::test {
namespace {

using Json = nlohmann::json;

TEST(AtomCommand, MatchesTheOracleByEitherName) {
  const std::vector<std::string> lines = data_lines("atoms.jsonl");
  ASSERT_EQ(lines.size(), 86);
  for (const std::string& line : lines) {
    Json expected = Json::parse(line);
    const std::string cute = expected["cute_name"];
    expected.erase("cute_name");
    EXPECT_EQ(json_of("atom " + expected["name"].get<std::string>()), expected);
    EXPECT_EQ(json_of("atom " + cute), expected);
    EXPECT_TRUE(contains(run_heddle("atom " + cute).out, "CuTe: " + cute + "\n"));
  }
}

TEST(AtomCommand, ListsAtomsAndHelpsWithNearMisses) {
  EXPECT_TRUE(contains(run_heddle("atom").out, "wgmma.m64nNk16.f32.bf16.bf16"));
  EXPECT_EQ(json_of("atom SM90_64x8x16_F32F16F16_SS")["a"], "(128,(64,16)):(0,(1,64))");
  EXPECT_TRUE(refuses("atom mma.m16n8k16", "did you mean mma.m16n8k16.f32.f16.f16.f32?"));
  EXPECT_TRUE(refuses("atom SM75_U32x4_LDSM", "did you mean SM75_U32x4_LDSM_N?"));
  EXPECT_TRUE(refuses("atom wgmma.m64n260k16.f32.f16.f16", "8 to 256 by 8, not 260"));
  EXPECT_TRUE(refuses("atom banana", "'banana'; `heddle atom` lists them"));
  EXPECT_TRUE(refuses("atom ''", "there is no atom"));
}

// The layouts are those of CuTe's Copy_Traits for these names, with each mode coalesced.
TEST(AtomCommand, KnowsTheCopiesOfTensorMemory) {
  EXPECT_EQ(json_of("atom SM100_TMEM_LOAD_16dp256b1x")["dst_bits"], "(32,(64,2)):(64,(1,2048))");
  EXPECT_EQ(json_of("atom tcgen05.ld.16x64b")["dst_bits"], "((2,16),32):((512,32),1)");
  EXPECT_EQ(json_of("atom tcgen05.st.sync.aligned.32x32b.x4.b32")["src_bits"], "(32,128):(128,1)");
  EXPECT_TRUE(contains(run_heddle("atom tcgen05.st.16x128b.x2").out, "CuTe: SM100_TMEM_STORE_16dp128b2x\n"));
  EXPECT_TRUE(contains(run_heddle("draw tcgen05.ld.16x256b").out, "lanes of tensor memory"));
  EXPECT_TRUE(refuses("atom tcgen05.ld.16x256b.x64", "at most 128 registers"));
  EXPECT_TRUE(refuses("atom tcgen05.ld.32x64b", "not 32x64b"));
}

TEST(AtomCommand, KnowsTcgen05) {
  const std::string pair = "tcgen05.mma.m256n64k16.f32.bf16.bf16";
  EXPECT_EQ(json_of("atom " + pair)["c"], "(256,64):(1,256)");
  EXPECT_TRUE(contains(run_heddle("atom " + pair).out, "for a pair of blocks, on sm_100a"));
  EXPECT_TRUE(contains(run_heddle("draw " + pair).out, "lane of tensor memory"));
  EXPECT_TRUE(refuses("atom tcgen05.mma.m256n24k16.f32.f16.f16", "a multiple of 16 up to 256, not 24"));
  EXPECT_TRUE(refuses("atom SM100_MMA_F16BF16_SS", "by its shape and types"));
  EXPECT_TRUE(refuses("partition --operand C --atoms 2x1x1 --mma " + pair, "no grid and no permutation"));

  // A block has half of B. Unlike wgmma, the instruction can transpose bytes.
  const std::string half_of_b = "explain --operand B --tile 32x64 --mma " + pair + " --layout ";
  EXPECT_EQ(run_heddle(half_of_b + "'Sw<3,3,3>o(32,64):(64,1)'").status, 0);
  EXPECT_EQ(run_heddle(half_of_b + "'(32,64):(72,1)'").status, 1);
  EXPECT_EQ(run_heddle("explain --operand A --tile 128x32 --layout 'Sw<3,4,3>o(128,32):(1,128)' "
                       "--mma tcgen05.mma.m128n64k32.s32.s8.s8")
                .status,
            0);
}

TEST(PartitionCommand, MatchesTheOracle) {
  const std::vector<std::string> lines = data_lines("partitions.jsonl");
  ASSERT_EQ(lines.size(), 152);
  for (const std::string& line : lines) {
    const Json row = Json::parse(line);
    std::string arguments = "partition --tile " + row["tile"][0].dump() + "x" + row["tile"][1].dump();
    for (const std::string key : {"mma", "atoms", "permutation", "operand", "thread"}) {
      arguments.append(" --").append(key).append(" ").append(row[key].dump());
    }
    EXPECT_EQ(json_of(arguments)["coords"], row["coords"]) << arguments;
  }
}

TEST(PartitionCommand, TakesPastedCuteTypes) {
  const std::string rest = " --operand b --tile 32x32 --thread 37";
  EXPECT_EQ(json_of("partition --mma 'MMA_Atom<SM80_16x8x16_F32F16F16F32_TN>' --atoms 'Layout<Shape<_2,_2>>' "
                    "--permutation 'Tile<_32,Layout<Shape<_2,_4,_4>,Stride<_1,_8,_2>>,Underscore>'" +
                    rest),
            json_of("partition --mma mma.m16n8k16.f32.f16.f16.f32 --atoms 2x2x1 --permutation '<_,(2,4,4):(1,8,2),_>'" +
                    rest));
}

TEST(PartitionCommand, NamesWhatIsWrong) {
  const std::string start = "partition --mma mma.m16n8k16.f32.f16.f16.f32 --operand A ";
  EXPECT_TRUE(refuses(start + "--thread 32", "--thread is 0 to 31"));
  EXPECT_TRUE(refuses(start + "--tile 24x16", "not a whole number of the 16x16"));
  EXPECT_TRUE(refuses(start + "--tile 16", "as in 64x32"));
  EXPECT_TRUE(refuses(start + "--tile 65536x65536", "at most 1048576 elements"));
  EXPECT_TRUE(refuses(start + "--atoms 8x8x1", "1024 threads"));
  EXPECT_TRUE(refuses(start + "--atoms '(2,2,1):(1,1,0)'", "each once"));
  EXPECT_TRUE(refuses(start + "--permutation '<(4,4):(1,2),_,_>'", "--permutation: a permutation of size 16"));
  EXPECT_TRUE(refuses(start + "--permutation '<_,(8,2:(2,1),_>'", "--permutation: column"));
  EXPECT_TRUE(refuses("partition --mma ld.b32 --operand A", "takes an MMA atom"));
}

}  // namespace
}  // namespace heddle::test
