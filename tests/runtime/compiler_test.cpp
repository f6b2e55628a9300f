// NVRTC, with the embedded headers and the disk cache behind it.
#include "runtime/compiler.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "runtime/headers.hpp"
#include "support.hpp"

namespace heddle::runtime {
namespace {

using test::contains;

KernelSource store(int value) {
  return {.text = "#include \"heddle/atom/element.hpp\"\nextern \"C\" __global__ void store(int* x) { *x = " +
                  std::to_string(value) + " + heddle::bits(heddle::Type::bf16); }",
          .entry = "store"};
}

class Compiler : public testing::Test {
 protected:
  test::ScratchFolder folder;
  test::ScopedVariable cache{"HEDDLE_CACHE_DIR", folder.path()};
  test::ScopedVariable debug{"HEDDLE_DEBUG", "0"};
};

TEST_F(Compiler, GivesACubinWithItsFigures) {
  const Compiled compiled = compile(store(1));
  EXPECT_TRUE(compiled.image.starts_with("\177ELF"));
  EXPECT_GT(compiled.resources.registers, 0);
  EXPECT_TRUE(compiled.resources.clean()) << compiled.log;
}

TEST_F(Compiler, GivesPtxWithLines) {
  const Compiled compiled = compile(store(1000), {.arch = 90, .format = Format::ptx});
  for (const char* words : {".target sm_90a", ".entry store", ".loc", " \"store.cu\"", "1016"})
    EXPECT_TRUE(contains(compiled.image, words));
  EXPECT_EQ(compiled.image.find('\0'), std::string::npos);
  EXPECT_TRUE(contains(compile(store(1), {.arch = 80, .format = Format::ptx}).image, ".target sm_80"));
}

TEST_F(Compiler, TargetsEveryArchitectureThatItKnowsAndNamesTheRest) {
  for (const int arch : {87, 100, 103, 120, 121}) {
    EXPECT_TRUE(
        contains(compile(store(1), {.arch = arch}).log, text("for 'sm_", arch, arch < 90 ? "'" : "a'").c_str()));
  }
  EXPECT_TRUE(test::throws([] { compile(store(1), {.arch = 990}); }, "cannot compile for sm_990, only for sm_"));
}

TEST_F(Compiler, CachesOnSourceOptionsAndTarget) {
  const Compiled first = compile(store(1));
  const Compiled second = compile(store(1));
  EXPECT_FALSE(first.from_cache);
  EXPECT_TRUE(second.from_cache);
  EXPECT_EQ(second.image, first.image);
  EXPECT_EQ(second.resources.registers, first.resources.registers);

  KernelSource with_option = store(1);
  with_option.options = {"-DUNUSED"};
  EXPECT_FALSE(compile(with_option).from_cache);
  EXPECT_FALSE(compile(store(2)).from_cache);
  EXPECT_FALSE(compile(store(1), {.arch = 80}).from_cache);
  EXPECT_FALSE(compile(store(1), {.format = Format::ptx}).from_cache);
}

TEST_F(Compiler, DebugSettingReachesTheKernelAndTheKey) {
  const KernelSource source = {.text = "#ifdef HEDDLE_DEBUG\n#error debugging\n#endif\n" + store(1).text,
                               .entry = "store"};
  EXPECT_FALSE(compile(source).image.empty());
  const test::ScopedVariable on("HEDDLE_DEBUG", "1");
  EXPECT_TRUE(test::throws([&] { compile(source); }, "debugging"));
}

TEST_F(Compiler, ErrorsNameTheLine) {
  EXPECT_TRUE(test::throws([] { compile({.text = "\nint x = nonsense;", .entry = "broken"}); }, "broken.cu(2): error"));
}

TEST_F(Compiler, ABadOptionIsNotBlamedOnTheKernel) {
  const test::ScopedVariable options("HEDDLE_NVRTC_OPTIONS", "--nonsense");
  EXPECT_TRUE(test::throws([] { compile(store(1)); }, "failed: nvrtc: error: unrecognized option --nonsense"));
}

TEST_F(Compiler, SeesRealSpillsAndIgnoredRegisterCounts) {
  const Resources spilling = compile({.text = R"(
    extern "C" __global__ void __maxnreg__(24) spill(volatile float* x) {
      float kept[64];
      for (int i = 0; i < 64; ++i) kept[i] = x[i];
      for (int i = 0; i < 64; ++i) x[i] = kept[63 - i];
    })",
                                      .entry = "spill"})
                                 .resources;
  EXPECT_GT(spilling.spill_store_bytes, 0);
  EXPECT_GT(spilling.spill_load_bytes, 0);
  EXPECT_GT(spilling.stack_bytes, 0);
  EXPECT_FALSE(spilling.clean());

  const Compiled unbounded = compile({.text = R"(
    extern "C" __global__ void shrink() { asm volatile("setmaxnreg.dec.sync.aligned.u32 24;"); })",
                                      .entry = "shrink"});
  EXPECT_TRUE(unbounded.resources.ignored_setmaxnreg) << unbounded.log;
}

TEST_F(Compiler, SeesRealSerializedWgmma) {
  const Compiled compiled = compile({.text = R"(
    extern "C" __global__ void serial(float* x, unsigned long long tile) {
      float d[4] = {x[0], x[1], x[2], x[3]};
      asm volatile("wgmma.fence.sync.aligned;");
      for (int i = 0; i < 2; ++i) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1, 1, 1, 0, 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(tile));
        d[0] *= 2;
      }
      asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;");
      for (int i = 0; i < 4; ++i) x[i] = d[i];
    })",
                                     .entry = "serial"});
  EXPECT_TRUE(compiled.resources.serialized_wgmma) << compiled.log;
  EXPECT_TRUE(contains(to_string(compiled.resources), "wgmma serialized"));
}

TEST_F(Compiler, ThreadsEachGetTheirOwnKernel) {
  std::vector<std::string> images(6);
  {
    std::jthread threads[6];
    for (int i = 0; i < 6; ++i) {
      threads[i] = std::jthread([&, i] { images[i] = compile(store(7000 + i / 2), {.format = Format::ptx}).image; });
    }
  }
  for (int i = 0; i < 6; ++i) EXPECT_TRUE(contains(images[i], std::to_string(7016 + i / 2)));
}

TEST(Headers, AreThoseOfTheSourceTree) {
  const std::filesystem::path include = HEDDLE_SOURCE_DIR "/include";
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(include))
    count += entry.is_regular_file() ? 1 : 0;
  EXPECT_EQ(embedded_headers().size(), count);
  for (const EmbeddedFile& file : embedded_headers())
    EXPECT_TRUE(file.text == test::read(include / file.name)) << file.name;
}

}  // namespace
}  // namespace heddle::runtime
