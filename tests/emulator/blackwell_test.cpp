// Blackwell's instructions and their checks. Other authors' kernels test the layouts; see tests/peers/blackwell.
#include <bit>

#include "rig.hpp"

namespace heddle::emulator::test {
namespace {

bool mentions(const std::string& message, const std::string& words) { return message.find(words) != std::string::npos; }

std::uint32_t word_of(float value) { return std::bit_cast<std::uint32_t>(value); }

std::string first_fault(const std::string& body, const Rig& setup) {
  try {
    const Report report = run(body, setup).report;
    return report.faults.empty() ? "none"
                                 : std::string(name_of(report.faults[0].kind)) + ": " + report.faults[0].message;
  } catch (const Error& error) {
    return std::string("error: ") + error.what();
  }
}

// ---- Tensor memory ----

const Rig one_warpgroup{.threads = 128, .arch = 100};

// %r10 is the allocation, %r11 the same in the warp's own lanes, and %p0 is true in thread 0. The tile holds ones of
// f16, %rd10 describes them, and an mbarrier follows them.
std::string in_tensor_memory(const std::string& lines) {
  return R"(
    setp.eq.u32 %p0, %t, 0; setp.lt.u32 %p1, %t, 32; @%p0 mbarrier.init.shared.b64 [%s+2048], 1;
    @%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+2056], 32;
    mov.b32 %r9, 0x3C003C00; mad.lo.u32 %r8, %t, 16, %s; st.shared.v4.b32 [%r8], {%r9, %r9, %r9, %r9};
    fence.proxy.async; bar.sync 0; ld.shared.b32 %r10, [%s+2056]; and.b32 %r11, %t, 96; mad.lo.u32 %r11, %r11, 65536, %r10;
    shr.u32 %r8, %s, 4; cvt.u64.u32 %rd10, %r8; or.b64 %rd10, %rd10, 0x400800000000;
  )" + lines +
         R"(
    bar.sync 0; @%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;)";
}

// 128 by 8 by 16, in f16 with an f32 sum.
const std::string product_of_ones = in_tensor_memory(R"(
    @%p0 tcgen05.mma.cta_group::1.kind::f16 [%r10], %rd10, %rd10, 0x08020010, 0;
    @%p0 tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%s+2048];
    again: mbarrier.try_wait.parity.shared.b64 %p2, [%s+2048], 0; @!%p2 bra again;
    tcgen05.fence::after_thread_sync;
    tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r1}, [%r11+7]; tcgen05.wait::ld.sync.aligned;
    st.global.b32 [%mine], %r1;)");

std::string with_second_multiply(const std::string& operands) {
  return replaced(
      product_of_ones, "@%p0 tcgen05.commit",
      "@%p0 tcgen05.mma.cta_group::1.kind::f16 [%r10], %rd10, %rd10, " + operands + "; @%p0 tcgen05.commit");
}

TEST(Tcgen05, MultipliesNegatesScalesAndMasks) {
  EXPECT_EQ(run_clean(product_of_ones, one_warpgroup).first(128), Words(128, word_of(16)));
  EXPECT_EQ(run_clean(with_second_multiply("0x08022010, 1, 2"), one_warpgroup).first(128), Words(128, word_of(-12)));
  Words expected(128, word_of(32));
  expected[0] = expected[66] = word_of(16);
  EXPECT_EQ(run_clean(with_second_multiply("0x08020010, {1, 0, 4, 0}, 1"), one_warpgroup).first(128), expected);
}

TEST(Tcgen05, FindsEachFault) {
  const auto fault = [](const std::string& words, const std::string& with) {
    return first_fault(replaced(product_of_ones, words, with), one_warpgroup);
  };
  const std::string commit = "tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64";
  EXPECT_PRED2(mentions, fault(commit, "mbarrier.arrive.shared.b64 _,"), "must run tcgen05.commit");
  EXPECT_PRED2(mentions, fault("@%p0 tcgen05.commit", "setp.eq.u32 %p3, %t, 1; @%p3 tcgen05.commit"),
               "must run tcgen05.commit");
  EXPECT_PRED2(mentions,
               fault("mbarrier.try_wait.parity.shared.b64 %p2, [%s+2048], 0; @!%p2 bra again;", "bar.sync 0;"),
               "nothing here waited");
  EXPECT_PRED2(mentions, fault("again:", "st.shared.b32 [%smine], 0; again:"), "the tcgen05 read");
  EXPECT_PRED2(mentions, fault("tcgen05.wait::ld.sync.aligned;\n    st.global.b32 [%mine], %r1;", ""),
               "tcgen05.wait::ld");
  EXPECT_PRED2(mentions, fault("bar.sync 0; @%p1 tcgen05.dealloc", "@%p1 tcgen05.dealloc"), "tcgen05.dealloc");
  EXPECT_PRED2(mentions, fault("0x08020010, 0", "0x08020010, 1"), "uninitialized: the tcgen05.mma");
  EXPECT_PRED2(mentions, fault("[%r11+7]", "[%r11+8]"),
               "column 8 of tensor memory in block 0, which nothing has written");
  EXPECT_PRED2(mentions, fault("[%r11+7]", "[%r11+32]"), "out-of-bounds");
  EXPECT_PRED2(mentions, fault("f16 [%r10],", "f16 [%r10+2],"), "its D starts in column 2");
  EXPECT_PRED2(mentions, fault("[%r10], %rd10,", "[%r10], [%r10+9],"), "its A starts in column 9");
  EXPECT_PRED2(mentions, fault("[%r10], %rd10,", "[%r10], [%r10+4],"), "overlaps its D");
  EXPECT_PRED2(mentions, fault("[%r11+7]", "[%r11+0x200007]"), "reaches only lanes");
  EXPECT_PRED2(mentions, fault("@%p1 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r10, 32;", ""), "leaked");
  EXPECT_PRED2(mentions, fault("%r10, 32;", "%r10, 64;"), "frees 64 columns of an allocation of 32");
  EXPECT_PRED2(mentions, fault("2056], 32", "2056], 48"), "power of two");
  EXPECT_PRED2(
      mentions,
      fault("@%p1 tcgen05.alloc", "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned; @%p1 tcgen05.alloc"),
      "has run tcgen05.relinquish");
  EXPECT_PRED2(mentions,
               fault("@%p1 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+2056], 32",
                     "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%s+2056], 512"),
               "deadlock");
  EXPECT_PRED2(mentions, fault("alloc.cta_group::1", "alloc.cta_group::2"), "even number of blocks");
  EXPECT_PRED2(mentions, fault("0x08020010", "0x08000010"), "its N is 0");
  EXPECT_PRED2(mentions, fault("0x08020010", "0x08020090"), "mixes f16 and bf16");
}

TEST(Tcgen05, WhatProvenCodeDoesIsAWarning) {
  for (const auto& [words, with, warning] :
       std::vector<std::array<std::string, 3>>{{"tcgen05.fence::after_thread_sync;", "", "after_thread_sync"},
                                               {"tcgen05.wait::ld.sync.aligned;", "", "tcgen05.wait::ld"},
                                               {"fence.proxy.async;", "", "fence.proxy.async"},
                                               {"[%r11+7]", "[%r10+7]", "own lanes"}}) {
    const Result result = run(replaced(product_of_ones, words, with), one_warpgroup);
    EXPECT_TRUE(result.report.faults.empty()) << to_text(result.report);
    ASSERT_FALSE(result.report.warnings.empty()) << words;
    EXPECT_PRED2(mentions, result.report.warnings[0].message, warning);
    EXPECT_EQ(result.first(128), Words(128, word_of(16)));
  }
}

TEST(Tcgen05, AStoreNeedsItsWait) {
  const std::string body = in_tensor_memory(R"(
    mad.lo.u32 %r3, %t, 65536, 7; tcgen05.st.sync.aligned.32x32b.x1.unpack::16b.b32 [%r11], {%r3};
    tcgen05.wait::st.sync.aligned;
    tcgen05.ld.sync.aligned.32x32b.x2.b32 {%r1, %r2}, [%r11]; tcgen05.wait::ld.sync.aligned;
    mad.lo.u32 %r1, %r1, 1000, %r2; st.global.b32 [%mine], %r1;)");
  EXPECT_EQ(run_clean(body, one_warpgroup).data[101], 7101);
  const std::string unawaited = replaced(body, "tcgen05.wait::st.sync.aligned;");
  const Report own_warp = run(unawaited, one_warpgroup).report;
  EXPECT_TRUE(own_warp.faults.empty() && !own_warp.warnings.empty()) << to_text(own_warp);
  EXPECT_PRED2(
      mentions,
      first_fault(replaced(unawaited, "tcgen05.ld.sync.aligned.32x32b.x2.b32 {%r1, %r2}, [%r11];"), one_warpgroup),
      "must run tcgen05.wait::st");
}

TEST(Tcgen05, APairThatNeedsDeallocNotToBlockIsADeadlock) {
  const std::string body = R"(
    tcgen05.alloc.cta_group::2.sync.aligned.shared::cta.b32 [%s], 32; ld.shared.b32 %r1, [%s]; setp.eq.u32 %p0, %b, 9;
    @%p0 tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r1, 32;
    barrier.cluster.arrive; barrier.cluster.wait;
    @!%p0 tcgen05.dealloc.cta_group::2.sync.aligned.b32 %r1, 32;)";
  const Rig pair{.blocks = 2, .cluster = 2, .arch = 100};
  run_clean(body, pair);
  EXPECT_PRED2(mentions, first_fault(replaced(body, "%b, 9", "%b, 1"), pair), "the pair's other block");
}

TEST(Blackwell, AnInitBeforeARelaxedBarrierIsAWarning) {
  const std::string body = R"(
    setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%s], 64;
    barrier.cluster.arrive.relaxed; barrier.cluster.wait;
    mbarrier.arrive.shared.b64 _, [%s];)";
  EXPECT_EQ(run(body, {.threads = 64, .arch = 100}).findings(), "warning race 3 1");
  EXPECT_EQ(run(body, {.threads = 64, .arch = 90}).findings(), "race 3 1");
}

TEST(Blackwell, RefusesWhatItLacksByName) {
  for (const auto& [line, words] : std::vector<std::array<std::string, 2>>{
           {"tcgen05.shift.cta_group::1.down [%r1];", "tcgen05.shift"},
           {"tcgen05.mma.ws.cta_group::1.kind::f16 [%r1], %rd1, %rd2, %r2, %p1;", "tcgen05.mma.ws"},
           {"tcgen05.cp.cta_group::1.4x256b [%r1], %rd1;", ".4x256b"},
           {"cvt.rs.f16x2.f32 %r1, %f1, %f2, %r2;", "stochastic rounding"},
           {"wgmma.fence.sync.aligned;", "sm_90a"}}) {
    EXPECT_PRED2(mentions, first_fault(line, {.arch = 100}), words);
  }
  EXPECT_PRED2(mentions, first_fault("tcgen05.fence::after_thread_sync;", {.arch = 120}), "needs the target sm_100a");
}

// ---- Cluster launch control ----

// Each tile's word gets 1 + the block that did it.
const std::string stealing_loop = R"(
    mbarrier.init.shared.b64 [%s+16], 1; fence.proxy.async; mov.u32 %r3, %b; add.u32 %r5, %b, 1; mov.u32 %r6, 0;
    next: mad.wide.u32 %rd1, %r3, 4, %data; red.global.add.u32 [%rd1], %r5;
    mbarrier.arrive.expect_tx.shared.b64 _, [%s+16], 16;
    clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%s], [%s+16];
    again: mbarrier.try_wait.parity.shared.b64 %p2, [%s+16], %r6; @!%p2 bra again;
    .reg .b128 response; ld.shared.b128 response, [%s]; fence.proxy.async; xor.b32 %r6, %r6, 1;
    clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 %p1, response;
    clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %r3, response; @%p1 bra next;)";

TEST(LaunchControl, EachTileIsDoneOnceThoughSomeRequestsFailEarly) {
  const Rig grid{.threads = 1, .blocks = 11, .arch = 120};
  EXPECT_EQ(run_clean(stealing_loop, grid).first(12), (Words{1, 1, 1, 1, 5, 5, 5, 5, 9, 9, 9, 0}));
  EXPECT_PRED2(
      mentions,
      first_fault(replaced(stealing_loop, "mbarrier.try_wait.parity.shared.b64 %p2, [%s+16], %r6; @!%p2 bra again;"),
                  grid),
      "try_cancel response");
  EXPECT_PRED2(mentions, first_fault(replaced(stealing_loop, "@%p1 bra next;", "mov.u32 %r3, %b; bra next;"), grid),
               "has seen such a request fail");
}

// ---- Conversions, arithmetic and copies ----

TEST(Blackwell, ConvertsAndComputes) {
  const auto in_16_bits = [](const std::string& line) { return line + " cvt.u32.u16 %r1, %h1;"; };
  const std::string nan = "0f7FFFFFFF";
  for (const auto& [line, expected] : std::vector<std::pair<std::string, std::uint32_t>>{
           {in_16_bits("cvt.rn.satfinite.e2m1x2.f32 %h1, 2.5, -3.5;"), 0x4E},
           {in_16_bits("cvt.rn.satfinite.e2m1x2.f32 %h1, 0.25, 0.26;"), 0x01},
           {in_16_bits("cvt.rn.satfinite.e2m1x2.f32 %h1, -100.0, " + nan + ";"), 0xF7},
           {in_16_bits("cvt.rn.satfinite.relu.e2m3x2.f32 %h1, -1.0, 7.5;"), 0x001F},
           {in_16_bits("cvt.rn.satfinite.e3m2x2.f32 %h1, -28.0, 0.0625;"), 0x3F01},
           {in_16_bits("cvt.rz.ue8m0x2.f32 %h1, 3.0, 0.0;"), 0x8000},
           {in_16_bits("cvt.rp.satfinite.ue8m0x2.f32 %h1, 3.0, 0f7F7FFFFF;"), 0x81FE},
           {in_16_bits("cvt.rp.ue8m0x2.f32 %h1, 1.0, " + nan + ";"), 0x7FFF},
           {"cvt.rn.f16x2.e2m1x2 %r1, 0xF1;", 0xC6003800},
           {"cvt.rn.f16x2.e2m3x2 %r1, 0x1F21;", 0x4780B000},
           {"cvt.rn.bf16x2.ue8m0x2 %r1, 0x8000;", 0x40000040},
           {"mov.b64 %rd1, {0x40000000, 0x40400000}; fma.rn.f32x2 %rd2, %rd1, %rd1, %rd1; mov.b64 {%r2, %r3}, %rd2;"
            "sub.f32 %r1, %r3, %r2;",
            word_of(6)},
           {"max.abs.f32 %r1, 1.0, -5.0, 2.0;", word_of(5)},
           {"min.f32 %r1, 1.0, " + nan + ", -2.0;", word_of(-2)},
           {"cvt.rn.f32.u32 %f1, %t; neg.f32 %f1, %f1; redux.sync.max.abs.f32 %r1, %f1, -1;", word_of(31)},
           {"setp.eq.u32 %p0, %t, 0; @%p0 st.bulk.weak.shared::cta [%s], 128, 0; bar.sync 0; ld.shared.b32 %r1, "
            "[%smine];"
            "add.u32 %r1, %r1, 3;",
            3}}) {
    EXPECT_EQ(run_clean(line + " st.global.b32 [%mine], %r1;", {.arch = 100}).data[5], expected) << line;
  }
}

TEST(Blackwell, AThreadMoves32Bytes) {
  const std::string body = R"(
    mad.wide.u32 %rd1, %t, 32, %data; ld.global.v8.b32 {%r1, %r2, %r3, %r4, %r5, %r6, %r7, %r8}, [%rd1];
    st.global.v8.b32 [%rd1+1024], {%r8, %r7, %r6, %r5, %r4, %r3, %r2, %r1};)";
  Rig setup{.arch = 100};
  for (std::uint32_t index = 0; index < 256; ++index) setup.data.push_back(index);
  const Result result = run_clean(body, setup);
  for (std::uint32_t index = 0; index < 256; ++index) ASSERT_EQ(result.data[256 + index], index ^ 7);
  EXPECT_PRED2(mentions, first_fault(replaced(body, "+1024", "+1040"), setup), "misaligned");
  EXPECT_PRED2(mentions, first_fault(replaced(body, "+1024", "+32"), setup), "race");
  EXPECT_PRED2(mentions, first_fault(body, {}), "needs sm_100");
}

TEST(Blackwell, NarrowMmaSumsInHalves) {
  // Each byte holds 1.5 in e2m1, or 2 in e2m3.
  const Result result = run_clean(R"(
    mov.b32 %r3, 0x0C0C0C0C; mov.b32 %r4, 0x10101010; mov.b32 %r5, 0x40003C00;
    mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f16.e2m1.e2m3.f16 {%r1, %r2}, {%r3, %r3, %r3, %r3}, {%r4, %r4}, {%r5, %r5};
    st.global.b32 [%mine], %r2;)",
                                  {.arch = 120});
  EXPECT_EQ(result.first(32), Words(32, 0x56205610));
}

}  // namespace
}  // namespace heddle::emulator::test
