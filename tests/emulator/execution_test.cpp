// Control flow, calls, memory spaces, warp operations and waiting. The arithmetic is held to a GPU's in tests/hardware.
#include "rig.hpp"

namespace heddle::emulator::test {
namespace {

template <class Function>
Words for_threads(unsigned count, const Function& function) {
  Words words;
  for (unsigned thread = 0; thread < count; ++thread) words.push_back(function(thread));
  return words;
}

TEST(Execution, DivergentLoopsReconvergeAtTheirExit) {
  // The loop's body lies after the code that follows it, as a compiler places cold code.
  const Result result = run_clean(R"(
    mov.u32 %r1, 0; mov.u32 %r2, 0;
    head: setp.lt.u32 %p1, %r1, %t; @%p1 bra body;
    activemask.b32 %r3; popc.b32 %r3, %r3; mad.lo.u32 %r2, %r2, 100, %r3; st.global.u32 [%mine], %r2; ret;
    body: add.u32 %r1, %r1, 1; add.u32 %r2, %r2, %r1; bra head;)",
                                  {.threads = 40});
  EXPECT_EQ(result.first(40), for_threads(40, [](unsigned t) { return t * (t + 1) / 2 * 100 + (t < 32 ? 32 : 8); }));
}

TEST(Execution, RecursionKeepsEachCallsRegistersAndLocals) {
  const std::string fibonacci = R"(
    .func (.param .b32 result) fib(.param .b32 n) {
      .reg .b32 %x<4>; .reg .pred %q; .local .b32 kept;
      ld.param.b32 %x0, [n]; setp.lt.u32 %q, %x0, 2; @%q bra done;
      { .param .b32 in; .param .b32 out;
        sub.u32 %x1, %x0, 1; st.param.b32 [in], %x1; call (out), fib, (in); ld.param.b32 %x2, [out];
        st.local.b32 [kept], %x2;
        sub.u32 %x1, %x0, 2; st.param.b32 [in], %x1; call (out), fib, (in); ld.param.b32 %x3, [out]; }
      ld.local.b32 %x2, [kept]; add.u32 %x0, %x2, %x3;
      done: st.param.b32 [result], %x0; ret; })";
  const Result result =
      run_clean("call (%r1), fib, (%t); st.global.u32 [%mine], %r1;", {.threads = 12, .outside = fibonacci});
  EXPECT_EQ(result.first(12), (Words{0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89}));
}

TEST(Execution, EndlessRecursionOverflowsTheStack) {
  EXPECT_EQ(run("call f;", {.outside = ".func f() { call f; ret; }"}).outcome, Outcome::out_of_bounds);
}

TEST(Execution, LanesCallThroughDifferentPointersAndBranchThroughATable) {
  const Result result = run_clean(R"(
    and.b32 %r1, %t, 1; mov.u64 %rd1, table; mad.wide.u32 %rd1, %r1, 8, %rd1; ld.global.u64 %rd2, [%rd1];
    shape: .callprototype (.reg .b32 _) _ (.reg .b32 _); call (%r2), %rd2, (%t), shape;
    cases: .branchtargets low, high; shr.u32 %r3, %t, 1; brx.idx %r3, cases;
    high: add.u32 %r2, %r2, 1000;
    low: st.global.u32 [%mine], %r2;)",
                                  {.threads = 4, .outside = R"(
    .func (.reg .b32 y) twice(.reg .b32 x) { add.u32 y, x, x; ret; }
    .func (.reg .b32 y) square(.reg .b32 x) { mul.lo.u32 y, x, x; ret; }
    .global .u64 table[2] = {twice, square};)"});
  EXPECT_EQ(result.first(4), (Words{0, 1, 1004, 1009}));
}

TEST(Execution, OneGenericAccessReachesEverySpace) {
  const Result result = run_clean(R"(
    .local .b32 own; st.local.u32 [own], 11; st.shared.u32 [%smine], 22;
    cvta.local.u64 %rd0, own; cvt.u64.u32 %rd1, %smine; cvta.shared.u64 %rd1, %rd1; cvta.const.u64 %rd2, fixed;
    ld.global.u64 %rd3, [pointer];
    setp.eq.u32 %p1, %t, 1; @%p1 mov.u64 %rd0, %rd1; setp.eq.u32 %p1, %t, 2; @%p1 add.u64 %rd0, %rd2, 4;
    setp.eq.u32 %p1, %t, 3; @%p1 mov.u64 %rd0, %rd3;
    ld.u32 %r1, [%rd0]; isspacep.shared %p2, %rd0; @%p2 add.u32 %r1, %r1, 100; st.u32 [%mine], %r1;)",
                                  {.threads = 4,
                                   .outside = ".const .u32 fixed[] = {0, 33}; .global .u32 grid[2][2] = {{1}, {44, "
                                              "5}}; .global .u64 pointer = generic(grid) + 8;"});
  EXPECT_EQ(result.first(4), (Words{11, 122, 33, 44}));
}

TEST(Execution, NarrowLoadsFillAWideRegister) {
  const Result result = run_clean(R"(
    ld.global.s8 %rd1, [%data]; ld.global.u16 %rd2, [%data]; ld.global.v2.u8 {%h1, %h2}, [%data];
    st.global.v2.u64 [%data + 16], {%rd1, %rd2}; mov.b32 %r1, {%h2, %h1}; st.global.u32 [%data + 4], %r1;)",
                                  {.threads = 1, .data = {0x8180}});
  EXPECT_EQ(result.first(8), (Words{0x8180, 0x00800081, 0, 0, 0xFFFFFF80, 0xFFFFFFFF, 0x8180, 0}));
}

TEST(Execution, VideoInstructionsSelectSaturateAndMerge) {
  const Result result = run_clean(R"(
    mov.b32 %r1, 0x10F00580; mov.b32 %r2, 0x20200380; mov.b32 %r3, 0x11111111;
    vabsdiff4.u32.u32.u32.add %r4, %r1, %r2, 1; vadd4.s32.s32.s32.sat %r5.b310, %r1, %r2, %r3;
    vset2.u32.u32.lt %r6, %r1.h01, %r2, %r3; vshr.u32.u32.u32.clamp.add %r7, %r1, %r2.b1, 1;
    st.global.v4.u32 [%data], {%r4, %r5, %r6, %r7};)",
                                  {.threads = 1});
  EXPECT_EQ(result.first(4), (Words{0x10 + 0xD0 + 2 + 1, 0x30110880, 0x00010000, (0x10F00580 >> 3) + 1}));
}

TEST(Execution, ShufflesMeetAcrossBranches) {
  const Result result = run_clean(R"(
    setp.lt.u32 %p1, %t, 16; add.u32 %r2, %t, 100; @%p1 bra low;
    shfl.sync.bfly.b32 %r1, %r2, 16, 31, -1; bra done;
    low: shfl.sync.bfly.b32 %r1, %t, 16, 31, -1;
    done: st.global.u32 [%mine], %r1;)");
  EXPECT_EQ(result.first(32), for_threads(32, [](unsigned t) { return t < 16 ? t + 116 : t - 16; }));
}

TEST(Execution, TilesOfAWarpReduceSeparately) {
  const Result result = run_clean(R"(
    and.b32 %r1, %t, 24; shl.b32 %r2, 255, %r1; redux.sync.add.u32 %r3, %t, %r2; st.global.u32 [%mine], %r3;)");
  EXPECT_EQ(result.first(32), for_threads(32, [](unsigned t) { return 28 + 8 * (t & 24); }));
}

TEST(Execution, BarriersCountVotesAndDoNotWaitForTheExited) {
  const Result result = run_clean(R"(
    setp.ge.u32 %p1, %t, 70; @%p1 exit;
    setp.lt.u32 %p2, %t, 50; bar.red.popc.u32 %r1, 0, %p2; bar.red.and.pred %p3, 0, %p2; bar.red.or.pred %p4, 0, !%p2;
    @%p3 add.u32 %r1, %r1, 100; @%p4 add.u32 %r1, %r1, 1000; st.global.u32 [%mine], %r1;)",
                                  {.threads = 128});
  EXPECT_EQ(result.first(71), for_threads(71, [](unsigned t) { return t < 70 ? 1050 : 0; }));
}

TEST(Execution, ASpinLockIsFairToLanesWarpsAndBlocks) {
  const Result result = run_clean(R"(
    spin: atom.acquire.gpu.global.cas.b32 %r1, [%data], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra spin;
    ld.global.u32 %r2, [%data + 4]; add.u32 %r2, %r2, 1; st.global.u32 [%data + 4], %r2;
    st.release.gpu.global.u32 [%data], 0;)",
                                  {.threads = 64, .blocks = 3});
  EXPECT_EQ(result.first(2), (Words{0, 192}));
}

const std::string wait_for_next_block = R"(
    mad.wide.u32 %rd1, %b, 4, %data; mov.u32 %r1, %nctaid.x; sub.u32 %r1, %r1, 1; setp.eq.u32 %p1, %b, %r1; @%p1 bra last;
    spin: ld.acquire.gpu.global.u32 %r2, [%rd1 + 4]; setp.eq.u32 %p2, %r2, 0; @%p2 bra spin;
    last: add.u32 %r2, %r2, 1; st.release.gpu.global.u32 [%rd1], %r2;)";

TEST(Execution, BlocksMayWaitForLaterOnesThatFitTheGpu) {
  EXPECT_EQ(run_clean(wait_for_next_block, {.threads = 1, .blocks = 64, .sm_count = 2}).data[0], 64);
  const Result too_many = run(wait_for_next_block, {.threads = 1, .blocks = 65, .sm_count = 2});
  EXPECT_EQ(too_many.findings(), "deadlock 2");
  EXPECT_NE(to_text(too_many.report).find("1 more blocks cannot start"), std::string::npos);
}

TEST(Execution, ADelayLoopEnds) {
  const Result result = run_clean(R"(
    mov.u64 %rd1, %clock64; add.u64 %rd1, %rd1, 5000000000;
    spin: mov.u64 %rd2, %clock64; setp.lt.u64 %p1, %rd2, %rd1; @%p1 bra spin;
    red.global.add.u32 [%data], 1;)",
                                  {.blocks = 3});
  EXPECT_EQ(result.data[0], 96);
}

TEST(Execution, ALongLoopOrABoundedSpinIsNoDeadlock) {
  EXPECT_EQ(run_clean(R"(
    mov.u32 %r1, 0; loop: add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 200000; @%p1 bra loop;
    spin: ld.volatile.global.u32 %r2, [%data]; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 220000; @%p1 bra spin;
    st.global.u32 [%data], %r1;)",
                      {.threads = 1})
                .data[0],
            220000);
}

TEST(Execution, PrintfFormatsEachThreadsValues) {
  std::string format = "%d:%5.1f %llx %-3s|%%%c\n", bytes;
  for (const char c : format) bytes += std::to_string(c) + ",";
  const Result result = run_clean(R"(
    .local .align 8 .b8 values[40]; st.local.u32 [values], %t; st.local.f64 [values + 8], 2.5;
    st.local.u64 [values + 16], 0x123456789; cvta.global.u64 %rd1, word; st.local.u64 [values + 24], %rd1;
    st.local.u32 [values + 32], 33; cvta.local.u64 %rd2, values; cvta.global.u64 %rd3, format;
    call (%r1), vprintf, (%rd3, %rd2);)",
                                  {.threads = 2,
                                   .outside = ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);"
                                              ".global .b8 word[3] = {104, 105}; .global .b8 format[] = {" +
                                              bytes + "0};"});
  EXPECT_EQ(result.printed, "0:  2.5 123456789 hi |%!\n1:  2.5 123456789 hi |%!\n");
}

TEST(Execution, BlocksOfAClusterReadEachOther) {
  const Result result = run_clean(R"(
    mad.lo.u32 %r1, %b, 100, %t; st.shared.u32 [%smine], %r1; barrier.cluster.arrive; barrier.cluster.wait;
    mov.u32 %r2, %cluster_ctarank; xor.b32 %r2, %r2, 1; mapa.shared::cluster.u32 %r3, %smine, %r2;
    ld.shared::cluster.u32 %r4, [%r3]; mad.wide.u32 %rd1, %b, 8, %mine; st.global.u32 [%rd1], %r4;
    barrier.cluster.arrive.relaxed; barrier.cluster.wait;)",
                                  {.threads = 2, .blocks = 4, .cluster = 2});
  EXPECT_EQ(result.first(8), (Words{100, 101, 0, 1, 300, 301, 200, 201}));
}

}  // namespace
}  // namespace heddle::emulator::test
