// Loading, launch rules, tensor-map rules, source lines and the profile.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <random>

#include "rig.hpp"
#include "support.hpp"

namespace heddle::emulator::test {
namespace {

using heddle::test::throws;

TEST(Loading, RefusesWhatItCannotRunByNameAndLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"vmad.u32.u32.u32 %r1, %r2, %r3, %r4;", "ptx:12: cannot run vmad.u32.u32.u32, from k.cu:1"},
      {"add.rs.f32 %f1, %f2, %f3;", "the modifier .rs is not supported"},
      {"add.u32 %r1, %r2;", "too few operands"},
      {"add.u32 %r1, %r2, %r3, %r4;", "too many operands"},
      {"add.u64 %r1, %rd2, 1;", "does not have the size of .u64"},
      {"mov.u32 %r1, %r200;", "%r200 is not declared"},
      {"bra nowhere;", "no label nowhere"},
      {"add.u32 %r1, %r2, ;", "ptx:12: expected a number, found ';'"},
      {"/* open", "a comment is not closed"},
      {std::string(1000, '{'), "nest more than 200 deep"},
      {"mov.u32 %r1, " + std::string(1000, '('), "nests more than 200 deep"}};
  for (const auto& refusal : cases) EXPECT_TRUE(throws([&] { run(refusal.first); }, refusal.second));
  EXPECT_TRUE(throws([] { run("elect.sync _|%p1, -1;", {.arch = 80}); }, "it needs sm_90"));
  EXPECT_TRUE(throws([] { Machine({.arch = 86}).load(module_text("")); }, "code for sm_90a cannot run on sm_86"));
  EXPECT_TRUE(throws(
      [] {
        Machine().load(
            "\x7f"
            "ELF");
      },
      "cannot be part of PTX"));
}

TEST(Loading, RefusesOperandsThatHaveNoPlaceOfTheirOwn) {
  EXPECT_TRUE(throws([] { run("selp.b32 %r1, 1, 2, %p1 + 1;"); }, "a predicate takes no offset"));
  EXPECT_TRUE(throws([] { run("call (5), f;", {.outside = ".func (.param .b32 y) f() { ret; }"}); },
                     "a result should be a register or a parameter"));
  EXPECT_TRUE(
      throws([] { run(".local .u32 own<2>; st.local.u32 [own1], 7;"); }, "only registers can be declared as own<2>"));
}

TEST(Loading, RefusesMultipliesOfTypesThatTheyDoNotHave) {
  const std::string eight = "{%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}";
  const std::string predicates =
      "mma.sync.aligned.m8n8k4.row.col.pred.f16.f16.f32 "
      "{%p0, %p1, %p2, %p3, %p4, %p5, %p6, %p7}, {%r0, %r1}, {%r2, %r3}, ";
  const std::string fp8 = "wmma.mma.sync.aligned.row.col.m32n8k16.f32.e4m3.e4m3.f32 ";
  EXPECT_TRUE(throws([&] { run(predicates + eight + ";"); }, "these types do not go together"));
  EXPECT_TRUE(throws([&] { run(fp8 + eight + ", {%r0, %r1, %r2, %r3}, {%r4}, " + eight + ";"); }, "no fp8 form"));
}

std::string repeated(const std::string& words, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += words;
  return all;
}

TEST(Loading, RefusesWhatIsPastALimitBeforeTakingMemory) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {".local .b8 a[2][1 << 35] = {{1}, {2}};", "initial values exceed 128 MiB"},
      {".local .b8 a[1 << 20][1 << 20];", "exceeds 64 GiB"},
      {".local .b8 a" + repeated("[1]", 1025) + ";", "more than 1024 dimensions"},
      {".param .b8 a[1 << 35];", "more than 524288 bytes of local memory and arguments"},
      {".reg .b32 %many<16777217>;", "more than 16777216 registers"},
      {"ret" + repeated(".uni", 1025) + ";", "more than 1024 modifiers"},
      {"ret 0" + repeated(",0", 1024) + ";", "more than 1024 operands"},
      {"ret {0" + repeated(",0", 1024) + "};", "more than 1024 elements"},
      {repeated(".loc 1 2 3, inlined_at 1 2 3 ", 1025), "more than 1024 levels of inlining"},
      {"} .file 2 \"" + std::string(4097, 'a') + '"', "more than 4096 bytes"},
      {".local .pred a = 0xFF(tile);", "takes no initial value"},
      {"ret \"\x1b[2J\";", "found '?[2J'"}};
  for (const auto& refusal : cases) EXPECT_TRUE(throws([&] { run(refusal.first); }, refusal.second));
  EXPECT_EQ(
      run_clean(".reg .b32 %most<16777216>; mov.b32 %most16777215, 7; st.global.u32 [%mine], %most16777215;").data[0],
      7);

  // Memory that cannot be read shows that the length alone is looked at.
  constexpr std::size_t too_long = (std::size_t{256} << 20) + 1;
  void* const text = mmap(nullptr, too_long, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(text, MAP_FAILED);
  EXPECT_TRUE(throws([&] { Machine().load({static_cast<const char*>(text), too_long}); }, "limit of 256 MiB"));
  munmap(text, too_long);
}

TEST(Loading, AnUnsupportedKernelLeavesTheOthersUsable) {
  EXPECT_EQ(run_clean("st.global.u32 [%mine], 5;", {.outside = ".entry other() { tex.1d.v4.s32.s32 {a}, [b, {c}]; }"})
                .data[0],
            5);
}

TEST(Loading, TextVariantsAreTheSameModule) {
  const std::string plain = module_text("st.global.u32 [%mine], (1 << 4) + 010 - 0b11 * 0x1U;");
  std::string windows, spaced;
  for (const char c : plain) {
    windows += c == '\n' ? "\r\n" : std::string(1, c);
    spaced += c == '\n' ? " \t/* note */ // note\n\n" : std::string(1, c);
  }
  std::string old_mac = spaced;
  std::ranges::replace(old_mac, '\n', '\r');
  for (const std::string& text :
       {plain, windows, spaced, old_mac, "\xEF\xBB\xBF" + plain, plain + '\0', plain.substr(0, plain.size() - 1)}) {
    Machine machine;
    std::uint32_t word = 0;
    void* address = &word;
    TensorMap map;
    machine.attach(&word, sizeof word);
    machine.launch(machine.load(text).kernel("k"), {}, std::array<void*, 2>{&address, &map}.data());
    EXPECT_EQ(word, 21);
  }
}

TEST(Loading, DamagedTextIsRefusedOrRuns) {
  const std::string whole = module_text(
      R"(
    .local .b64 own[2]; st.local.v2.u32 [own + 8], {%t, 7}; mov.b64 {%r1, %r2}, %mine; cvt.rn.f16x2.f32 %r3, %f1, %f2;
    shfl.sync.up.b32 %r4|%p1, %r3, 1, 0, -1; @!%p1 atom.shared.cas.b32 %r5, [%smine], 0, 1; bar.red.popc.u32 %r6, 0, %p1;
    mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r1, %r2}, {%r3, %r4}, {%r5}, {%r1, %r2}; call (%r1), f, (%r2);)",
      {.outside = ".const .u16 table[2][2] = {{1, 2}, {3}}; .func (.param .b32 y) f(.param .b32 x) { ret; }"});
  std::mt19937 random(whole.size());
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string text = whole;
    const std::size_t at = random() % text.size();
    text.replace(at, random() % 6, whole.substr(random() % whole.size(), random() % 6));
    try {
      Machine machine;
      void* data = machine.allocate(128);
      std::array<TensorMap, 256> room{};  // for a parameter that has grown
      std::memcpy(room[0].bytes.data(), static_cast<const void*>(&data), sizeof data);
      machine.launch(machine.load(text).kernel("k"), {.block = {32}},
                     std::array<void*, 2>{room.data(), room.data()}.data());
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Launching, KeepsToTheArchitecture) {
  const auto launch = [](int arch, const LaunchConfig& config, std::size_t opt_in = 0) {
    return [=] {
      Machine machine({.arch = arch, .sm_count = 1});
      Kernel& kernel = machine.load(".version 8.0 .target sm_80 .entry k() { .shared .b8 s[1024]; }").kernel("k");
      if (opt_in != 0) kernel.max_dynamic_shared_bytes = opt_in;
      machine.launch(kernel, config, nullptr);
    };
  };
  EXPECT_TRUE(throws(launch(90, {.grid = {0}}), "the grid 0x1x1 is empty"));
  EXPECT_TRUE(throws(launch(90, {.block = {33, 32}}), "1056 threads"));
  EXPECT_TRUE(throws(launch(90, {.shared_bytes = 48128 + 1}), "MaxDynamicSharedMemorySize"));
  EXPECT_TRUE(throws(launch(86, {.shared_bytes = 100352 + 1}, 200000), "the 101376 that sm_86 allows"));
  EXPECT_TRUE(throws(launch(80, {.grid = {2}, .cluster = Dim3{2}}), "allowed on sm_80"));
  EXPECT_TRUE(throws(launch(90, {.grid = {9}, .cluster = Dim3{9}}), "the 8 blocks allowed"));
  EXPECT_TRUE(throws(launch(90, {.grid = {3}, .cluster = Dim3{2}}), "does not divide"));
  EXPECT_TRUE(throws(launch(90, {.grid = {3}, .block = {1024}, .cooperative = true}), "the 2 that can run at once"));
  EXPECT_NO_THROW(launch(90, {.shared_bytes = 232448 - 1024}, 232448)());
}

TEST(Launching, KeepsToTheKernelsLargestCluster) {
  Machine machine;
  const Kernel& kernel = machine.load(".version 8.0 .target sm_90 .entry k() .maxclusterrank 2 {}").kernel("k");
  EXPECT_EQ(machine.launch(kernel, {.grid = {4}, .cluster = Dim3{2}}, nullptr), Outcome::completed);
  EXPECT_TRUE(throws([&] { machine.launch(kernel, {.grid = {4}, .cluster = Dim3{4}}, nullptr); }, "at most 2 blocks"));
}

TEST(Memory, AModulesVariableCannotBeFreed) {
  Machine machine;
  const auto variable = machine.load(".version 8.0 .target sm_90 .global .u32 count;").find_symbol("count");
  EXPECT_TRUE(throws([&] { machine.free(variable.value_or(Symbol{}).address); }, "not the start of an allocation"));
}

TEST(Memory, AttachedRangesMergeAndDetach) {
  Machine machine;
  std::array<char, 100> host{};
  machine.attach(host.data(), 60);
  machine.attach(&host[40], 60);
  EXPECT_EQ(machine.find(&host[5])->size, 100);
  machine.detach(host.data());
  EXPECT_FALSE(machine.find(&host[5]));
  EXPECT_EQ(machine.find(&host[99])->address, &host[40]);
  EXPECT_TRUE(throws([&] { machine.free(&host[40]); }, "not the start of an allocation"));
}

TEST(Memory, SharedVariablesKeepLargeAlignments) {
  const Result result = run_clean(R"(
    .shared .align 2048 .b8 first[4]; .shared .align 8192 .b8 second[4];
    mov.u32 %r1, first; mov.u32 %r2, second; st.shared.u32 [first], %r1; st.shared.u32 [second], %r2;
    ld.shared.u32 %r1, [first]; ld.shared.u32 %r2, [second]; st.global.v2.u32 [%data], {%r1, %r2};)",
                                  {.threads = 1});
  EXPECT_EQ(result.data[0] % 2048, 0);
  EXPECT_EQ(result.data[1] % 8192, 0);
  EXPECT_LT(result.data[0], result.data[1]);
}

TEST(TensorMaps, NameTheBrokenRule) {
  alignas(16) static std::array<char, 32> base{};
  const TensorDescription good{.type = TensorType::f16, .address = base.data(), .extents = {100, 50}, .strides = {208}};
  const auto refused = [&](const auto& change, const std::vector<std::uint32_t>& box, const char* words) {
    TensorDescription tensor = good;
    change(tensor);
    EXPECT_TRUE(throws([&] { encode_tiled(tensor, box); }, words));
  };
  const auto same = [](TensorDescription&) {};
  EXPECT_NO_THROW(encode_tiled(good, {256, 256}));
  refused(same, {64, 0}, "box side 1 is 0; it must be from 1 to 256");
  refused(same, {64, 257}, "box side 1 is 257");
  refused(same, {12, 8}, "24 bytes; it must be a multiple of 16");
  refused([](auto& tensor) { tensor.strides = {200}; }, {64, 8}, "200 bytes; it must be a multiple of 16");
  refused([](auto& tensor) { tensor.address = &base[8]; }, {64, 8}, "address must be a multiple of 16");
  refused([](auto& tensor) { tensor.extents[0] = 0; }, {64, 8}, "extent 0 is 0");
  refused([](auto& tensor) { tensor.steps = {1, 9}; }, {64, 8}, "element stride 1 is 9");
  refused([](auto& tensor) { tensor.swizzle = Swizzle::b64; }, {64, 8}, "no wider than the 64-byte swizzle");
  const TensorDescription images{.address = base.data(), .extents = {16, 4, 4, 1}, .strides = {16, 64, 256}};
  EXPECT_TRUE(throws([&] { encode_im2col(images, {{-129, 0}, {0, 0}, 16, 8}); }, "from -128 to 127"));
  EXPECT_TRUE(throws([&] { encode_im2col(images, {{0, 2}, {0, -2}, 16, 8}); }, "leave dimension 2 empty"));
  EXPECT_TRUE(throws([&] { encode_im2col(images, {{0, 0}, {0, 0}, 16, 1025}); }, "1025 pixels"));
}

TEST(SourceLines, AreTheUsersOwnThroughInlinedLibraries) {
  const auto blamed = [](const std::string& middle) {
    const std::string inlined = ", function_name $L, inlined_at ";
    const Rig rig{.outside = ".file 2 \"" + middle + R"(" .file 3 "/usr/local/cuda/include/cuda_fp16.hpp")"};
    return to_text(run(".loc 1 7 1 .loc 2 20 1" + inlined + "1 7 1 .loc 3 30 1" + inlined + "2 20 1 trap;", rig)
                       .report.faults.at(0));
  };
  const std::string traps = ": illegal: warp 0 of block 0 runs trap at ";
  for (const char* library : {"heddle/tile/copy.cuh", "/src/include/heddle/ptx/tma.cuh", "/x/include/cute/tensor.hpp",
                              "/x/include/cccl/cub/block.cuh"}) {
    EXPECT_EQ(blamed(library), "k.cu:7" + traps + "k.cu:7");
  }
  EXPECT_EQ(blamed("/me/cutlass/helpers.cuh"), "k.cu:7" + traps + "k.cu:7 (in /me/cutlass/helpers.cuh:20)");
  EXPECT_EQ(blamed("heddle/kernel/gemm.cuh"), "heddle/kernel/gemm.cuh:20" + traps + "heddle/kernel/gemm.cuh:20");
}

TEST(Profile, WavefrontsAreThoseThatAnH100Counted) {
  std::ifstream file(HEDDLE_SOURCE_DIR "/tests/data/wavefronts.tsv");
  int rows = 0;
  std::uint64_t expected = 0;
  for (std::string name, addresses; file >> name >> addresses >> expected; ++rows) {
    Rig rig{.outside = ".extern .shared .align 1024 .b8 dynamic[];", .dynamic_shared = 65536};
    std::istringstream list(addresses);
    for (std::string address; std::getline(list, address, ',');) rig.data.push_back(std::stoi(address));
    const bool matrix = name.find("matrix") != std::string::npos;
    const int size = std::stoi(name.substr(name.find('.') + 2));  // in bits, or in matrices
    const int words = matrix ? size : std::max(size / 32, 1);
    const std::string values = std::string("{%r2, %r3, %r4, %r5").substr(0, 5 * words - 1) + "}";
    std::string instruction = name + ".sync.aligned.m8n8.shared.b16 ";
    if (!matrix)
      instruction =
          name.substr(0, 2) + ".shared" + (words > 1 ? ".v" + std::to_string(words) + ".b32 " : name.substr(2) + " ");
    const Result result = run("ld.global.u32 %r1, [%mine]; setp.ge.s32 %p1, %r1, 0; add.u32 %r1, %r1, dynamic;" +
                                  std::string(matrix ? "" : "@%p1 ") + instruction +
                                  (name[0] == 'l' ? values + ", [%r1];" : "[%r1], " + values + ";"),
                              rig);
    ASSERT_EQ(result.report.shared.size(), 1) << to_text(result.report);
    EXPECT_EQ(result.report.shared[0].wavefronts, expected) << name << " " << addresses;
  }
  EXPECT_GT(rows, 300);
}

TEST(Profile, AddsUpByLineAgainstTheIdeal) {
  const Report report = run_clean(R"(
    mad.lo.u32 %r1, %t, 16, %s; st.shared.u32 [%r1], 0; st.shared.v2.u64 [%r1 + 2048], {0, 0};
    mad.wide.u32 %rd1, %t, 64, %data; ld.global.u32 %r2, [%rd1];
    ld.global.u32 %r2, [%mine + 4]; ld.global.u32 %r2, [%data];)",
                                  {.threads = 64})
                            .report;
  ASSERT_EQ(report.shared.size(), 1);
  EXPECT_EQ(std::tuple(report.shared[0].where.line, report.shared[0].wavefronts, report.shared[0].ideal),
            std::tuple(1, 16, 10));
  ASSERT_EQ(report.global.size(), 2);
  EXPECT_EQ(std::pair(report.global[0].sectors, report.global[0].ideal), std::pair(64UL, 8UL));
  EXPECT_EQ(std::pair(report.global[1].sectors, report.global[1].ideal), std::pair(12UL, 10UL));
}

}  // namespace
}  // namespace heddle::emulator::test
