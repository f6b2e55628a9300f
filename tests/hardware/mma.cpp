// Questions about mma.sync. Registers are filled at random, so the exact ones assume nothing about layouts.
#include <fmt/core.h>

#include <algorithm>

#include "matrix.hpp"

namespace hardware {
namespace {

Question mma_question(const std::string& name, const std::string& case_name, Inputs inputs) {
  const MatrixInstruction mma(name);
  const Format& d = mma.types[0];
  const unsigned threads = inputs == Inputs::exact ? 64 : 1024;
  const unsigned word = d.bits == 64 ? 64 : 32;
  const unsigned sharing = mma.k == 4 && mma.types[1].bits == 16 ? 8 : 32;  // Volta's shape is four products a warp
  const auto words = [&](unsigned elements, const Format& format) { return elements * format.bits / sharing / word; };
  const unsigned d_words = words(mma.m * mma.n, d);

  Question question{.blocks = threads / 64, .threads = 64, .value_bytes = d.bits / 8};
  Random random(case_name);
  std::string body = fmt::format(".reg .b{} d<{}>;\n", word, d_words);
  std::string operands = register_list('d', d_words);
  const auto add_operand = [&](char letter, unsigned elements, const Format& format) {
    const std::size_t offset = question.input.size();
    const unsigned count = words(elements, format);
    body += load_registers(letter, count, offset, word);
    operands += ", " + register_list(letter, count);
    append_elements(question.input, std::size_t{threads} * count * word / 8, format, inputs, random);
    return offset;
  };
  add_operand('a', mma.m * mma.k / (mma.sparse ? 2 : 1), mma.types[1]);
  const std::size_t b_offset = add_operand('b', mma.n * mma.k, mma.types[2]);
  const std::size_t c_offset = add_operand('c', mma.m * mma.n, mma.types[3]);
  if (mma.sparse) {
    const bool ordered = name.find("ordered") != std::string::npos;
    body += load_registers('e', 1, question.input.size());
    operands += !ordered && mma.types[1].bits == 16 ? ", e0, 1" : ", e0, 0";
    append_metadata(question.input, threads, ordered, random);
  }
  question.ptx = kernel_around(fmt::format("{}{} {};\n{}", body, name, operands, store_registers('d', d_words, word)));
  question.output.resize(std::size_t{threads} * d_words * word / 8);
  question.describe = [each = mma.m * mma.n / sharing](std::size_t i) {
    return fmt::format("element {} of thread {}", i % each, i / each);
  };
  question.normalise = [d](std::size_t, std::uint64_t value) { return d.without_payloads(value); };
  if (inputs == Inputs::exact || sharing == 8 || mma.sparse) return question;

  judge_by_rounding(question, d, [=](const Bytes& input, std::size_t i) {
    const std::size_t warp = i / 128;
    const std::size_t lane = i / 4 % 32;
    const std::size_t column = lane % 4 * 2 + i % 2;
    const unsigned width = mma.types[2].bits / 8;
    const std::size_t packed = std::max(4 / width, 1U);
    DotProduct dot{mma.types[1], mma.types[2], d};
    dot.c = get(input, c_offset / (d.bits / 8) + i, d.bits / 8);
    for (std::size_t k = 0; k < mma.k; ++k) {
      const std::size_t holder = warp * 32 + column * 4 + k / packed % 4;
      dot.a.push_back(a_element(input, 0, mma, warp, lane / 4 + i % 4 / 2 * 8, k));
      dot.b.push_back(
          get(input, b_offset / width + holder * (mma.k / 4) + k / packed / 4 * packed + k % packed, width));
    }
    return dot;
  });
  return question;
}

Cases cases_of(std::initializer_list<const char*> patterns, std::initializer_list<Inputs> kinds,
               const std::string& opcode = "mma.sync.aligned.") {
  Cases cases;
  for (const char* pattern : patterns) {
    for (const std::string& name : expand(opcode + pattern)) {
      for (const Inputs inputs : kinds) {
        const std::string case_name = fmt::format("{} {}", name, name_of(inputs));
        cases.push_back({case_name, [=] { return mma_question(name, case_name, inputs); }});
      }
    }
  }
  return cases;
}

}  // namespace

Cases mma_cases() {
  return cases_of(
      {"m8n8k4.<row|col>.<row|col>.<f16.f16.f16.f16|f32.f16.f16.f32|f32.f16.f16.f16>",
       "m16n8k<8|16>.row.col.<f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32>",
       "m16n8k<4|8>.row.col.f32.tf32.tf32.f32", "m16n8k<16|32>.row.col.f32.<e4m3|e5m2>.<e4m3|e5m2>.f32",
       "m16n8k<16|32>.row.col.f16.e4m3.e5m2.f16", "<m8n8k4|m16n8k4|m16n8k8|m16n8k16>.row.col.f64.f64.f64.f64",
       "<m8n8k16|m16n8k16|m16n8k32>.row.col<|.satfinite>.s32.<s8|u8>.<s8|u8>.s32",
       "<m8n8k32|m16n8k32|m16n8k64>.row.col.s32.<s4|u4>.<s4|u4>.s32",
       "<m8n8k128|m16n8k128|m16n8k256>.row.col.s32.b1.b1.s32.<xor|and>.popc"},
      {Inputs::exact});
}

Cases sparse_mma_cases() {
  Cases cases = cases_of({"m16n8k32.row.col.<f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32>",
                          "m16n8k64.row.col.<f32.e4m3.e4m3.f32|f32.e5m2.e4m3.f32|s32.s8.s8.s32|s32.u8.s8.s32>"},
                         {Inputs::exact}, "mma.sp<|::ordered_metadata>.sync.aligned.");
  const Cases rounding =
      cases_of({"m16n8k32.row.col.<f32.f16.f16.f32|f32.bf16.bf16.f32>"},
               {Inputs::narrow, Inputs::wide, Inputs::special}, "mma.sp::ordered_metadata.sync.aligned.");
  cases.insert(cases.end(), rounding.begin(), rounding.end());
  return cases;
}

Cases mma_rounding_cases() {
  return cases_of({"m16n8k<8|16>.row.col.<f16.f16.f16.f16|f32.f16.f16.f32|f32.bf16.bf16.f32>",
                   "m16n8k<4|8>.row.col.f32.tf32.tf32.f32", "m16n8k32.row.col.f32.<e4m3.e4m3|e5m2.e4m3>.f32",
                   "m16n8k8.row.col.f64.f64.f64.f64", "m16n8k16.row.col.f32.e4m3.e5m2.f32",
                   "m16n8k32.row.col.f16.e4m3.e4m3.f16", "m8n8k4.row.col.<f32.f16.f16.f32|f16.f16.f16.f16>"},
                  {Inputs::narrow, Inputs::wide, Inputs::tiny, Inputs::special});
}

}  // namespace hardware
