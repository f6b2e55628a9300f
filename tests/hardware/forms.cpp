// The forms of arithmetic, conversion, warp and atomic instructions that are compared with the hardware.
#include <cmath>
#include <numbers>

#include "scalar.hpp"

namespace hardware {
namespace {

bool divisor_is_zero(std::uint64_t /*a*/, std::uint64_t b, std::uint64_t /*c*/) { return b == 0; }

}  // namespace

Cases integer_cases() {
  return scalar_cases({
      {"<add|sub|min|max|mul.lo|mul.hi>.<s|u><16|32|64>", "T=TT"},
      {"<add|sub>.sat.s32", "T=TT"},
      {"<add|min|max>.<s|u>16x2", "T=TT"},
      {"<min|max>.relu.<s32|s16x2>", "T=TT"},
      {"mul.wide.<s|u><16|32>", "W=TT"},
      {"<mad.lo|mad.hi|sad>.<s|u><16|32|64>", "T=TTT"},
      {"mad.hi.sat.s32", "T=TTT"},
      {"mad.wide.<s|u><16|32>", "W=TTW"},
      {"mul24.<lo|hi>.<s|u>32", "T=TT"},
      {"mad24.<lo.s32|lo.u32|hi.s32|hi.u32|hi.sat.s32>", "T=TTT"},
      {.names = "<div|rem>.<s|u><16|32|64>", .signature = "T=TT", .undefined = divisor_is_zero},
      {"<abs|neg>.s<16|32|64>", "T=T"},
      {"<popc|clz>.b<32|64>", "u=T"},
      {"bfind<|.shiftamt>.<s|u><32|64>", "u=T"},
      {"brev.b<32|64>", "T=T"},
      {"fns.b32", "T=Tnn", "and.b32 b, b, 31; and.b32 c, c, 15; sub.s32 c, c, 7; $ d, a, b, c;"},
      {"bfe.<s|u><32|64>", "T=Tnn", "and.b32 b, b, 255; and.b32 c, c, 255; $ d, a, b, c;"},
      {"bfi.b<32|64>", "T=TTnn", "and.b32 c, c, 255; and.b32 x, x, 255; $ d, a, b, c, x;"},
      {"szext.<clamp|wrap>.<s|u>32", "T=Tn"},
      {"bmsk.<clamp|wrap>.b32", "T=nn"},
      {"<dp4a|dp2a.lo|dp2a.hi>.<s|u>32.<s|u>32", "u=uuu"},
      {"<add|sub>.cc.<u32|s32|u64>", "Tu=TT", "$ d, a, b; addc.u32 e, 0, 0;"},
      {"addc.cc.<u32|u64>", "Tu=TTT", "add.cc.u32 i, index, 0xfffffe00; $ d, a, b; addc.u32 e, 0, 0;"},
      {"subc.cc.<u32|u64>", "Tu=TT", "sub.cc.u32 i, index, 512; $ d, a, b; subc.u32 e, 0, 0;"},
      {"<mad|madc>.<lo|hi>.cc.<u32|s32|u64>", "Tu=TTT",
       "add.cc.u32 i, index, 0xfffffe00; $ d, a, b, c; addc.u32 e, 0, 0;"},
      {"<and|or|xor>.<pred|b16|b32|b64>", "T=TT"},
      {"not.<pred|b16|b32|b64>", "T=T"},
      {"cnot.b<16|32|64>", "T=T"},
      {"lop3.b32", "TT=TTT", "$ d, a, b, c, 0xe8; $ e, a, b, c, 0x1b;"},
      {"lop3.<or|and>.b32", "Tp=TTTp", "$ d|e, a, b, c, 0x80, x;"},
      {"shf.<l|r>.<clamp|wrap>.b32", "T=TTn"},
      {"<shl.b|shr.b|shr.u|shr.s><16|32|64>", "T=Tn"},
      {"prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16>", "u=uuu"},
      {"setp.<eq|ne|lt|le|gt|ge>.<s16|s32|u32|s64>", "p=TT"},
      {"setp.<lo|ls|hi|hs>.u<16|64>", "pp=TT"},
      {"setp.lt.<and|or|xor>.s32", "pp=TTp", "$ d|e, a, b, !c;"},
      {"set.<eq|lt>.<u32|f32>.<s32|u64>", "D=TT"},
      {"set.ge.xor.s32.s16", "D=TTp"},
      {"selp.b<16|32|64>", "T=TTp"},
      {"slct.<b16|b32|b64>.s32", "D=DDT"},
      {"mov.b64", "T=uu", "$ d, {a, b};"},
      {"mov.b64", "uu=T", "$ {d, e}, a;"},
      {"mov.b64", "T=T", ".reg .b16 h<4>; $ {h0, h1, h2, h3}, a; $ d, {h2, h0, h3, h1};"},
      {"mov.b32", "T=T", ".reg .b8 h<4>; $ {h0, h1, h2, h3}, a; $ d, {h2, h0, h3, h1};"},
      {"ld.global.<s8|u8|s16|u16|s32|u32>", "u=u", "st.global.u32 [slot], a; $ d, [slot];"},
      {"ld.shared.<s8|u8|s16|u16|s32|u32>", "u=u",
       ".reg .b64 w; st.shared.u32 [cell], a; $ w, [cell]; mov.b64 {i, j}, w; add.u32 d, i, j;"},
  });
}

Cases float_cases() {
  return scalar_cases({
      {"<add|sub|mul|div>.<rn|rz|rm|rp><.f32|.ftz.f32|.f64>", "T=TT"},
      {"<add|sub|mul><.f32|.sat.f32|.ftz.sat.f32|.f64>", "T=TT"},
      {"fma.<rn|rz|rm|rp><.f32|.ftz.f32|.sat.f32|.f64>", "T=TTT"},
      {"mad.rn.<f32|f64>", "T=TTT"},
      {"fma.<rn|rm>.f32", "T=TT", "mul.rn.f32 i, a, b; neg.f32 i, i; $ d, a, b, i;"},
      {"<sqrt|rcp>.<rn|rz|rm|rp><.f32|.ftz.f32|.f64>", "T=T"},
      {"<abs|neg><.f32|.ftz.f32|.f64>", "T=T"},
      {"copysign.<f32|f64>", "T=TT"},
      {"<min|max><|.ftz><|.NaN><|.xorsign.abs>.f32", "T=TT"},
      {"<min|max>.f64", "T=TT"},
      {"testp.<finite|infinite|number|notanumber|normal|subnormal>.<f32|f64>", "p=T"},
      {"setp.<eq|ne|lt|le|gt|ge|equ|neu|ltu|leu|gtu|geu|num|nan><.f32|.ftz.f32|.f64>", "p=TT"},
      {"setp.ltu.<and|or|xor>.f32", "pp=TTp"},
      {"set.<lt|neu>.<u32|f32>.<f32|f64>", "D=TT"},
      {"slct<|.ftz>.b32.f32", "D=DDT"},
  });
}

Cases half_cases() {
  return scalar_cases({
      {"<add|sub|mul><|.ftz><|.sat>.<f16|f16x2>", "T=TT"},
      {"<add|sub|mul>.rn.<bf16|bf16x2>", "T=TT"},
      {"fma.rn<|.ftz><|.sat|.relu>.<f16|f16x2>", "T=TTT"},
      {"fma.rn<|.relu>.<bf16|bf16x2>", "T=TTT"},
      {"<abs|neg>.<f16|f16x2|ftz.f16|ftz.f16x2|bf16|bf16x2>", "T=T"},
      {"<min|max><|.NaN><|.xorsign.abs>.<f16|f16x2|bf16|bf16x2>", "T=TT"},
      {"<min|max>.ftz.<f16|f16x2>", "T=TT"},
      {"setp.<eq|ne|lt|ge|equ|gtu|num|nan>.<f16|ftz.f16|bf16>", "p=TT"},
      {"setp.<le|neu>.<f16x2|bf16x2>", "pp=TT"},
      {"set.<lt|geu>.<f16.f16|f16.f32|bf16.f32|u16.f16|u32.f16|u32.bf16|f16x2.f16x2|u32.f16x2|bf16x2.bf16x2|u32."
       "bf16x2>",
       "D=TT"},
  });
}

Cases convert_cases() {
  return scalar_cases({
      {"cvt.<s|u><8|16|32|64>.<s8|u16|s32|u64>", "D=T"},
      {"cvt.sat.<s8|u8|s16|u16>.<s32|u32|s64>", "D=T"},
      {"cvt.sat.<u32.s32|s32.u32|s32.s64|u32.u64|u64.s64|s64.u64|u16.s8|u64.s16>", "D=T"},
      {"cvt.<rn|rz|rm|rp>.<f16|bf16|f32>.<s32|u32|s64|u64>", "D=T"},
      {"cvt.<rn|rz|rm|rp>.f64.<s64|u64>", "D=T"},
      {"cvt.rn.<f16|f32|f64>.<s8|u8|s16|u16>", "D=T"},
      {"cvt.rn.<f64.s32|f64.u32|bf16.s16|sat.f32.s32>", "D=T"},
      {"cvt.<rni|rzi|rmi|rpi>.<s32|u32|s64>.<f16|bf16|f32|f64>", "D=T"},
      {"cvt.<rni|rzi>.<s8|u8|s16|u16|u64>.<f16|f32|f64>", "D=T"},
      {"cvt.<rmi|rpi>.ftz.<s32|sat.s8>.f32", "D=T"},
      {"cvt.<rni|rzi|rmi|rpi>.<f16.f16|bf16.bf16|f32.f32|ftz.f32.f32|f64.f64>", "D=T"},
      {"cvt.<rn|rz|rm|rp>.<f16.f32|ftz.f16.f32|bf16.f32|f16.f64|bf16.f64|f32.f64|ftz.f32.f64|f16.bf16|bf16.f16>",
       "D=T"},
      {"cvt.<f32.f16|f32.bf16|ftz.f32.bf16|f64.f16|f64.bf16|f64.f32|ftz.f64.f32|ftz.f32.f32>", "D=T"},
      {"cvt.<sat.f32.f32|sat.f64.f64|sat.f32.f16|rn.sat.f16.f32|rn.sat.f32.f64>", "D=T"},
      {"cvt.<rn|rz><.relu|.satfinite|.relu.satfinite>.<f16|bf16>.f32", "D=T"},
      {"cvt.<rn|rz><|.relu><|.satfinite>.<f16x2|bf16x2>.f32", "D=TT"},
      {"cvt.<rna|rna.satfinite|rn|rz|rn.relu|rz.relu>.tf32.f32", "D=T"},
      {"cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32", "D=TT"},
      {"cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f16x2", "D=T"},
      {"cvt.rn<|.relu>.f16x2.<e4m3x2|e5m2x2>", "D=T"},
      {"cvt.pack.sat.<u16|s16>.s32", "u=uu"},
      {"cvt.pack.sat.<u8|s8|u4|s4|u2|s2>.s32.b32", "u=uuu"},
  });
}

// Each bound is the manual's, plus one unit in the last place for the emulator's own rounding.
Cases approximate_cases() {
  constexpr double ulp = 0x1p-23;
  return scalar_cases({
      {"rcp.approx<|.ftz>.f32", "T=T", "", Bound{2 * ulp}},
      {"sqrt.approx<|.ftz>.f32", "T=T", "", Bound{2 * ulp}},
      {"rsqrt.approx<|.ftz>.f32", "T=T", "", Bound{std::exp2(-22.9) + ulp}},
      {"div.approx<|.ftz>.f32", "T=TT", "", Bound{3 * ulp, 0, 0x1p126}},
      {"div.full<|.ftz>.f32", "T=TT", "", Bound{3 * ulp}},
      {"<sin|cos>.approx<|.ftz>.f32", "T=T", "", Bound{ulp, std::exp2(-20.5), 2 * std::numbers::pi}},
      {"lg2.approx<|.ftz>.f32", "T=T", "", Bound{3 * ulp, 2 * ulp}},
      {"ex2.approx<|.ftz>.f32", "T=T", "", Bound{3 * ulp}},
      {"tanh.approx.f32", "T=T", "", Bound{0x1p-11 + ulp}},
      {"<rcp|rsqrt>.approx.ftz.f64", "T=T", "", Bound{0x1p-19}},
      {"rsqrt.approx.f64", "T=T", "", Bound{0x1p-51}},
      {"ex2.approx.<f16|f16x2>", "T=T", "", Bound{std::exp2(-9.9) + 0x1p-10}},
      {"ex2.approx.ftz.<bf16|bf16x2>", "T=T", "", Bound{0x1p-6}},
      {"tanh.approx.<f16|f16x2>", "T=T", "", Bound{0x1p-10, std::exp2(-10.987)}},
      {"tanh.approx.<bf16|bf16x2>", "T=T", "", Bound{0x1p-7, 0x1p-8}},
  });
}

Cases warp_cases() {
  // Splits each warp into two groups that run the instruction apart, each under its own mask `j`.
  const std::string halves = "vote.sync.ballot.b32 j, c, -1; @!c not.b32 j, j; ";
  return scalar_cases({
      {"shfl.sync.<up|down|bfly|idx>.b32", "Tp=Tnu", "$ d|e, a, b, c, -1;"},
      {"shfl.sync.<down|bfly|idx>.b32", "TT=T", "$ d, a, 5, 31, -1; $ e, a, 3, 0x181f, -1;"},
      {"shfl.sync.up.b32", "TT=T", "$ d, a, 5, 0, -1; $ e, a, 3, 0x1800, -1;"},
      {"shfl.sync.bfly.b32", "T=T", "and.b32 i, thread, 16; shl.b32 j, 0xffff, i; $ d, a, 7, 31, j;"},
      {"vote.sync.<all|any|uni>.pred", "pp=uu", "setp.eq.u32 p, a, b; $ d, p, -1; $ e, !p, -1;"},
      {"vote.sync.ballot.b32", "TT=ppp", halves + "$ d, a, -1; @c $ e, !b, j; @!c $ e, b, j;"},
      {"match.any.sync.b<32|64>", "u=TTp", halves + "$ d, a, j;"},
      {"match.all.sync.b<32|64>", "up=T", "$ d|e, a, -1;"},
      {"match.all.sync.b32", "up=T", "shr.u32 i, index, 5; $ d|e, i, -1;"},
      {"redux.sync.<add|min|max>.<s|u>32", "TT=TTp", halves + "$ d, a, -1; $ e, b, j;"},
      {"redux.sync.<and|or|xor>.b32", "TT=TTp", halves + "$ d, a, -1; $ e, b, j;"},
      {"activemask.b32", "T=T", "$ d;"},
      {"elect.sync", "up=u", "$ d|e, -1;"},
      {"movmatrix.sync.aligned.m8n8.trans.b16", "u=u"},
      {"<bar|barrier.cta>.red.popc.u32", "TT=pp", "$ d, 0, a; $ e, 1, 128, !b;"},
      {"bar.red.<and|or>.pred", "pp=uu", "setp.eq.u32 p, a, b; $ d, 0, p; setp.lt.u32 p, index, 200; $ e, 0, p;"},
      {"mov.u32", "TT=T", "$ d, %laneid; $ e, %lanemask_eq;"},
      {"mov.u32", "TT=T", "$ d, %lanemask_lt; $ e, %lanemask_ge;"},
      {"mov.u32", "TT=T", "$ d, %lanemask_le; $ e, %lanemask_gt;"},
      {"mov.u32", "TT=T", "$ d, %dynamic_smem_size; $ e, WARP_SZ;"},
  });
}

// Result d is the old value, and e what memory holds afterwards.
Cases atomic_cases() {
  const auto on = [](const std::string& space, const std::string& address, const std::string& bits,
                     const std::string& instruction) {
    const std::string access = "." + space + ".b" + bits;
    return "st" + access + " [" + address + "], a; " + instruction + " ld" + access + " e, [" + address + "];";
  };
  const auto global = [&](const std::string& bits) { return on("global", "slot", bits, "$ d, [slot], b;"); };
  const auto shared = [&](const std::string& bits) { return on("shared", "cell", bits, "$ d, [cell], b;"); };
  const std::string words =
      ".<add.u32|min.s32|min.u32|max.s32|max.u32|inc.u32|dec.u32|and.b32|or.b32|xor.b32|exch.b32|"
      "add.f32|add.noftz.f16x2|add.noftz.bf16x2>";
  const std::string doubles = ".<add.u64|min.s64|max.u64|xor.b64|exch.b64|add.f64>";
  return scalar_cases({
      {"atom.global" + words, "TT=TT", global("32")},
      {"atom.shared" + words, "TT=TT", shared("32")},
      {"atom.acq_rel.gpu.global" + doubles, "TT=TT", global("64")},
      {"atom.shared" + doubles, "TT=TT", shared("64")},
      {"atom.global.add.noftz.<f16|bf16>", "TT=TT", global("16")},
      {"atom.global.cas.b16", "TT=TTT", on("global", "slot", "16", "$ d, [slot], b, c;")},
      {"atom.shared.cas.b32", "TT=TTT", on("shared", "cell", "32", "$ d, [cell], b, c;")},
      {"atom.cas.b64", "TT=TTT", on("global", "slot", "64", "cvta.global.u64 at, slot; $ d, [at], b, c;")},
      {"red.global.<add.s32|min.s32|inc.u32|or.b32|add.f32|add.noftz.f16x2>", "TT=TT",
       on("global", "slot", "32", "$ [slot], b; mov.b32 d, 0;")},
      {"red.shared.<add.u32|max.s32|add.f32>", "TT=TT", on("shared", "cell", "32", "$ [cell], b; mov.b32 d, 0;")},
      {"red.global.<add.v2.f32|add.noftz.v2.f16x2|min.noftz.v2.bf16x2|max.noftz.v2.f16x2>", "TT=TTTT",
       "st.global.v2.b32 [slot], {a, c}; $ [slot], {b, x}; ld.global.v2.b32 {d, e}, [slot];"},
      {"red.global.add.noftz.<f16|bf16>", "TT=TT", on("global", "slot", "16", "$ [slot], b; mov.b16 d, 0;")},
      {"red.global.add.noftz.bf16x2", "TT=TT", on("global", "slot", "32", "$ [slot], b; mov.b32 d, 0;")},
      {"red.global.add.f64", "TT=TT", on("global", "slot", "64", "$ [slot], b; mov.b64 d, 0;")},
      {"red.global.add.noftz.v2.bf16x2", "TT=TTTT",
       "st.global.v2.b32 [slot], {a, c}; $ [slot], {b, x}; ld.global.v2.b32 {d, e}, [slot];"},
      {"red.global.add.<v4.f32|noftz.v4.f16x2|noftz.v4.bf16x2>", "TT=TTTT",
       "st.global.v4.b32 [slot], {a, b, c, x}; $ [slot], {x, c, a, b}; ld.global.b32 d, [slot+4];"
       "ld.global.b32 e, [slot+12];"},
      {"atom.global.add.v4.f32", "TT=TTTT",
       ".reg .b32 r<4>; st.global.v4.b32 [slot], {a, b, c, x}; $ {r0, r1, d, r3}, [slot], {x, c, b, a};"
       "ld.global.b32 e, [slot+12];"},
  });
}

}  // namespace hardware
