// Questions about wgmma. All of shared memory is filled at random, so any descriptor names some matrix, and the exact
// questions assume nothing about which.
#include <fmt/core.h>

#include "matrix.hpp"

namespace hardware {
namespace {

constexpr unsigned a_bytes = 12 * 1024;
constexpr unsigned b_bytes = 34 * 1024;

struct Operand {
  unsigned swizzle = 0;  // in bytes
  bool transposed = false;
  unsigned start = 0;
  unsigned base_offset = 0;
  bool negated = false;

  // The two offsets differ and leave gaps, so that mistaking one for the other shows.
  [[nodiscard]] unsigned leading() const {
    if (swizzle == 0) return 144;
    return transposed ? 32 * swizzle : 16;
  }
  [[nodiscard]] unsigned stride() const { return swizzle == 0 ? 304 : 8 * swizzle; }

  [[nodiscard]] std::string descriptor(const char* name, unsigned offset) const {
    const std::uint64_t mode = swizzle == 0 ? 0 : (swizzle == 32 ? 3 : 128 / swizzle);
    const std::uint64_t fields = std::uint64_t{leading() / 16} << 16 | std::uint64_t{stride() / 16} << 32 |
                                 std::uint64_t{base_offset} << 49 | mode << 62;
    return fmt::format(
        ".reg .b64 {0};\nadd.u32 i, base, {1}; bfe.u32 i, i, 4, 14; cvt.u64.u32 {0}, i; or.b64 {0}, {0}, {2:#x};\n",
        name, offset + start, fields);
  }

  [[nodiscard]] std::string text() const {
    return fmt::format("{}{}-major/{}B+{}/{}", negated ? "-" : "", transposed ? "MN" : "K", swizzle, start,
                       base_offset);
  }
};

struct Wgmma {
  std::string name;
  std::optional<Operand> a{};  // in registers when empty
  Operand b{};
  bool accumulate = true;
  unsigned repeats = 1;
  Inputs inputs = Inputs::exact;

  [[nodiscard]] std::string text() const {
    return fmt::format("{} a={} b={} {}x{} {}", name, a ? a->text() : "registers", b.text(),
                       accumulate ? "add" : "overwrite", repeats, name_of(inputs));
  }
};

std::string instruction_text(const Wgmma& w, const MatrixInstruction& mma, unsigned d_words) {
  std::string text = fmt::format("wgmma.mma_async{}.sync.aligned.{} {}, {}, b_descriptor, {}q", mma.sparse ? ".sp" : "",
                                 w.name.substr(mma.sparse ? 3 : 0), register_list('d', d_words),
                                 w.a ? "a_descriptor" : register_list('a', 4),
                                 !mma.sparse                      ? ""
                                 : mma.types[1].bits == 16 && w.a ? "e0, 1, "
                                                                  : "e0, 0, ");
  if (mma.types[1].is_float()) text += fmt::format(", {}, {}", w.a && w.a->negated ? -1 : 1, w.b.negated ? -1 : 1);
  if (mma.types[1].bits == 16) {
    if (w.a) text += w.a->transposed ? ", 1" : ", 0";
    text += w.b.transposed ? ", 1" : ", 0";
  }
  return text + ";\n";
}

Question wgmma_question(const Wgmma& w) {
  const MatrixInstruction mma(w.name);
  const Format& d = mma.types[0];
  const unsigned d_words = mma.n / 2 * d.bits / 32;
  Question question{.threads = 128, .shared_bytes = a_bytes + b_bytes, .value_bytes = d.bits / 8};
  Random random(w.text());
  append_elements(question.input, a_bytes, mma.types[1], w.inputs, random);
  append_elements(question.input, b_bytes, mma.types[2], w.inputs, random);
  append_elements(question.input, std::size_t{128} * d_words * 4, d, w.inputs, random);
  question.output.resize(std::size_t{128} * d_words * 4);

  std::string body = fmt::format(R"(.reg .b32 w<4>;
mul.lo.u32 i, thread, 16;
fill: mad.wide.u32 at, i, 1, in; ld.global.v4.b32 {{w0, w1, w2, w3}}, [at];
add.u32 j, base, i; st.shared.v4.b32 [j], {{w0, w1, w2, w3}};
add.u32 i, i, 2048; setp.lt.u32 p, i, {}; @p bra fill;
fence.proxy.async;
bar.sync 0;
setp.ne.u32 q, {}, 0;
)",
                                 a_bytes + b_bytes, w.accumulate ? 1 : 0);
  body += w.a ? w.a->descriptor("a_descriptor", 0) : load_registers('a', 4, 0);
  body += w.b.descriptor("b_descriptor", a_bytes) + load_registers('d', d_words, a_bytes + b_bytes);
  if (mma.sparse) {
    body += load_registers('e', 1, question.input.size());
    append_metadata(question.input, 128, false, random);
  }
  body += "wgmma.fence.sync.aligned;\n";
  for (unsigned i = 0; i < w.repeats; ++i) body += instruction_text(w, mma, d_words);
  body += "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;\n";
  question.ptx = kernel_around(body + store_registers('d', d_words));
  question.describe = [each = mma.n / 2](std::size_t i) {
    return fmt::format("element {} of thread {}", i % each, i / each);
  };
  if (mma.sparse) question.normalise = [d](std::size_t, std::uint64_t value) { return d.without_payloads(value); };
  if (w.inputs == Inputs::exact || mma.sparse) return question;

  judge_by_rounding(question, d, [=](const Bytes& input, std::size_t i) {
    const std::size_t thread = i / (mma.n / 2);
    const std::size_t element = i % (mma.n / 2);
    const std::size_t column = element / 4 * 8 + thread % 4 * 2 + element % 2;
    const unsigned width = mma.types[2].bits / 8;
    DotProduct dot{.a_format = mma.types[1], .b_format = mma.types[2], .c_format = d, .warpgroup = true};
    dot.c = get(input, (a_bytes + b_bytes) / (d.bits / 8) + i, d.bits / 8);
    for (std::size_t k = 0; k < mma.k; ++k) {
      const std::size_t byte =
          column % 8 * 16 + column / 8 * w.b.stride() + k * width / 16 * w.b.leading() + k * width % 16;
      dot.a.push_back(a_element(input, 0, mma, thread / 32, thread % 32 / 4 + element % 4 / 2 * 8, k));
      dot.b.push_back(get(input, (a_bytes + byte) / width, width));
    }
    return dot;
  });
  return question;
}

void add(Cases& cases, const Wgmma& w) {
  cases.push_back({w.text(), [w] { return wgmma_question(w); }});
}

void add_descriptor_cases(Cases& cases) {
  for (const unsigned swizzle : {0, 32, 64, 128}) {
    for (const bool a_transposed : {false, true}) {
      for (const bool b_transposed : {false, true}) {
        add(cases, {"m64n128k16.f32.f16.f16", Operand{swizzle, a_transposed}, {swizzle, b_transposed}});
      }
      add(cases, {"m64n256k16.f32.bf16.bf16", std::nullopt, {swizzle, a_transposed}});
      add(cases, {"m64n24k16.f32.bf16.bf16", Operand{128, !a_transposed}, {swizzle, a_transposed}});
      // Starts inside the swizzle pattern: further along a row, further down, and with the base offset that says so.
      for (const auto& [start, base_offset] : {std::pair{32U, 0U}, {96U, 0U}, {384U, 0U}, {384U, 3U}}) {
        if (start >= swizzle && start < 128 && swizzle != 0) continue;
        const Operand shifted{swizzle, a_transposed, start, base_offset};
        if (swizzle != 0 || base_offset == 0) add(cases, {"m64n16k16.f32.f16.f16", shifted, shifted});
      }
    }
    for (const char* name : {"m64n48k8.f32.tf32.tf32", "m64n48k32.f32.e4m3.e5m2", "m64n48k32.s32.s8.u8"}) {
      add(cases, {name, Operand{swizzle}, {swizzle}});
    }
  }
}

}  // namespace

Cases wgmma_cases() {
  Cases cases;
  for (const char* pattern :
       {"m64n<8|32>k16.<f16.f16.f16|f32.f16.f16|f32.bf16.bf16>", "m64n32k8.f32.tf32.tf32",
        "m64n32k32.<f16|f32>.<e4m3|e5m2>.<e4m3|e5m2>", "m64n32k32<|.satfinite>.s32.<s8|u8>.<s8|u8>",
        "m64n32k256.s32.b1.b1.and.popc", "m64n<40|104|200|256>k16.f32.f16.f16", "m64n256k32.s32.s8.s8"}) {
    for (const std::string& name : expand(pattern)) {
      add(cases, {name, Operand{128}, {128}});
      add(cases, {name, std::nullopt, {64}});
    }
  }
  add_descriptor_cases(cases);
  for (const char* name : {"m64n16k16.f32.f16.f16", "m64n16k16.f16.f16.f16", "m64n16k32.f32.e4m3.e4m3"}) {
    add(cases, {.name = name, .a = Operand{.negated = true}, .repeats = 3});
    add(cases, {.name = name, .b = {.negated = true}, .accumulate = false});
  }
  add(cases, {.name = "m64n16k32.s32.s8.s8", .a = Operand{}, .accumulate = false, .repeats = 2});
  return cases;
}

Cases sparse_cases() {
  Cases cases = sparse_mma_cases();
  for (const std::string& name :
       expand("sp.m64n24k<32.f16.f16.f16|32.f32.f16.f16|32.f32.bf16.bf16|64.f32.e4m3.e5m2|64.s32.s8.u8>")) {
    add(cases, {name, Operand{128}, {128}});
    add(cases, {name, std::nullopt, {64}});
  }
  for (const unsigned swizzle : {0, 64, 128}) {
    for (const bool transposed : {false, true})
      add(cases, {"sp.m64n64k32.f32.bf16.bf16", Operand{swizzle, transposed}, {swizzle, transposed}});
  }
  add(cases, {"sp.m64n16k32.f32.f16.f16", std::nullopt, {.swizzle = 128, .start = 64}});
  for (const std::string& name : expand("sp.m64n32k<32.f32.f16.f16|32.f32.bf16.bf16|64.f32.e4m3.e4m3>")) {
    for (const Inputs inputs : {Inputs::narrow, Inputs::wide, Inputs::special})
      add(cases, {.name = name, .b = {64}, .inputs = inputs});
  }
  return cases;
}

Cases wgmma_rounding_cases() {
  Cases cases;
  for (const std::string& name : expand("m64n64k<16.f16.f16.f16|16.f32.f16.f16|16.f32.bf16.bf16|8.f32.tf32.tf32|"
                                        "32.f32.e4m3.e4m3|32.f32.e5m2.e4m3|32.f16.e4m3.e4m3>")) {
    for (const Inputs inputs : {Inputs::narrow, Inputs::wide, Inputs::tiny, Inputs::special})
      add(cases, {.name = name, .inputs = inputs});
  }
  return cases;
}

}  // namespace hardware
