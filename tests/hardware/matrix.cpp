// Operands and register lists for tensor-core questions, and the questions about ldmatrix and stmatrix.
#include "matrix.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <sstream>

namespace hardware {
namespace {

std::uint64_t float_element(const Format& format, Inputs inputs, Random& random) {
  if (inputs == Inputs::exact) return format.encode(random.between(-4, 4));
  if (inputs == Inputs::special && random.below(48) == 0) return format.edges()[random.below(Format::core_edges)];
  if (inputs == Inputs::wide && random.below(8) == 0) return 0;
  const int centre = inputs != Inputs::tiny ? format.bias() : (format.name == "f32" ? 0 : format.bias() / 2 - 1);
  const int spread = inputs == Inputs::wide ? 18 : 2;
  const auto exponent = static_cast<std::uint64_t>(std::max(centre + random.between(-spread, spread / 4 + 1), 0));
  const std::uint64_t bits = random.next() & format.mask();
  const std::uint64_t exponent_field = ((std::uint64_t{1} << format.exponent_bits) - 1) << format.fraction_bits();
  return (bits & ~exponent_field) | exponent << format.fraction_bits();
}

Question matrix_move(const std::string& name) {
  constexpr unsigned threads = 64;
  constexpr unsigned rows = 96;
  const unsigned count = name[name.find(".x") + 2] - '0';
  const bool generic = name.find("shared") == std::string::npos;
  Random random(name);
  Question question{.threads = threads, .shared_bytes = rows * 16, .input = random.bytes(rows * 16 + threads * 16)};
  std::string body = fmt::format(R"(.reg .b32 w<4>;
.reg .b64 row;
mov.u32 i, thread;
fill: mad.wide.u32 at, i, 16, in; ld.global.v4.b32 {{w0, w1, w2, w3}}, [at];
mad.lo.u32 j, i, 16, base; st.shared.v4.b32 [j], {{w0, w1, w2, w3}};
add.u32 i, i, {0}; setp.lt.u32 p, i, {1}; @p bra fill;
bar.sync 0;
mad.lo.u32 i, thread, 37, 5; rem.u32 i, i, {1}; mad.lo.u32 j, i, 16, base;
cvt.u64.u32 row, j; cvta.shared.u64 row, row;
)",
                                 threads, rows);
  body += load_registers('d', count, std::size_t{rows} * 16);
  const char* address = generic ? "row" : "j";
  if (name.starts_with("ld")) {
    body += fmt::format("{} {}, [{}];\n{}", name, register_list('d', count), address, store_registers('d', count));
    question.output.resize(std::size_t{threads} * count * 4);
  } else {
    body += fmt::format(R"({} [{}], {};
bar.sync 0;
mov.u32 i, thread;
drain: mad.lo.u32 j, i, 16, base; ld.shared.v4.b32 {{w0, w1, w2, w3}}, [j];
mad.wide.u32 at, i, 16, out; st.global.v4.b32 [at], {{w0, w1, w2, w3}};
add.u32 i, i, {}; setp.lt.u32 p, i, {}; @p bra drain;
)",
                        name, address, register_list('d', count), threads, rows);
    question.output.resize(std::size_t{rows} * 16);
  }
  question.ptx = kernel_around(body);
  return question;
}

}  // namespace

MatrixInstruction::MatrixInstruction(const std::string& name) : sparse(name.find("sp") != std::string::npos) {
  std::istringstream parts(name);
  for (std::string part; std::getline(parts, part, '.');) {
    if (part.size() < 2 || part.find_first_of("0123456789") == std::string::npos) continue;
    char letter = 0;
    if (part[0] == 'm') {
      std::istringstream(part) >> letter >> m >> letter >> n >> letter >> k;
    } else {
      types.push_back(format_named(part));
    }
  }
}

std::string_view name_of(Inputs inputs) {
  switch (inputs) {
    case Inputs::exact: return "exact";
    case Inputs::narrow: return "narrow";
    case Inputs::wide: return "wide";
    case Inputs::tiny: return "tiny";
    default: return "special";
  }
}

void append_elements(Bytes& memory, std::size_t bytes, const Format& format, Inputs inputs, Random& random) {
  Bytes added = random.bytes(bytes);
  const unsigned width = format.bits / 8;
  for (std::size_t i = 0; width != 0 && i < bytes / width; ++i) {
    if (format.is_float()) {
      put(added, i, width, float_element(format, inputs, random));
    } else if (width == 4 && random.below(4) == 0) {  // an accumulator close to overflowing
      put(added, i, width, 0x80000000 + random.between(-999, 999));
    }
  }
  memory.insert(memory.end(), added.begin(), added.end());
}

void append_metadata(Bytes& memory, unsigned threads, bool ordered, Random& random) {
  const auto two_positions = [&] {
    const unsigned one = random.below(4), other = (one + 1 + random.below(3)) % 4;
    return ordered ? std::min(one, other) | std::max(one, other) << 2 : one | other << 2;
  };
  for (unsigned i = 0; i < 4 * threads; ++i) {
    const unsigned low = two_positions();
    memory.push_back(static_cast<std::uint8_t>(low | two_positions() << 4));
  }
}

std::string register_list(char name, unsigned count) {
  std::string list;
  for (unsigned i = 0; i < count; ++i) list += fmt::format("{}{}{}", i == 0 ? "{" : ", ", name, i);
  return list + "}";
}

std::string load_registers(char name, unsigned count, std::size_t offset, unsigned bits) {
  std::string text =
      fmt::format(".reg .b{} {}<{}>;\nmad.wide.u32 at, index, {}, in;\n", bits, name, count, count * bits / 8);
  for (unsigned i = 0; i < count; ++i) {
    text += fmt::format("ld.global.b{} {}{}, [at+{}];\n", bits, name, i, offset + i * bits / 8);
  }
  return text;
}

std::string store_registers(char name, unsigned count, unsigned bits) {
  std::string text = fmt::format("mad.wide.u32 at, index, {}, out;\n", count * bits / 8);
  for (unsigned i = 0; i < count; ++i)
    text += fmt::format("st.global.b{} [at+{}], {}{};\n", bits, i * bits / 8, name, i);
  return text;
}

std::uint64_t a_element(const Bytes& input, std::size_t offset, const MatrixInstruction& instruction, std::size_t warp,
                        std::size_t row, std::size_t k) {
  const unsigned width = instruction.types[1].bits / 8;
  const std::size_t packed = std::max(4 / width, 1U);
  const std::size_t lane = row % 8 * 4 + k / packed % 4;
  const std::size_t word = row / 8 + 2 * (k / packed / 4);
  return get(input, offset / width + (warp * 32 + lane) * (instruction.k / 2) + word * packed + k % packed, width);
}

void judge_by_rounding(Question& question, const Format& result, const DotProductOf& dot_product_of) {
  const auto dot = [input = std::make_shared<const Bytes>(question.input), dot_product_of](std::size_t i) {
    return dot_product_of(*input, i);
  };
  question.kept = 512;
  question.normalise = [result](std::size_t, std::uint64_t value) { return result.without_payloads(value); };
  question.model = [dot](std::size_t i) { return hardware_result(dot(i)); };
  question.describe = [dot](std::size_t i) {
    const DotProduct operands = dot(i);
    std::string text = fmt::format("value {}: {:#x}", i, operands.c);
    for (std::size_t k = 0; k < operands.a.size(); ++k)
      text += fmt::format(" + {:#x}*{:#x}", operands.a[k], operands.b[k]);
    return text;
  };
}

Cases matrix_move_cases() {
  Cases cases;
  for (const std::string& name : expand("<ld|st>matrix.sync.aligned.m8n8.x<1|2|4><|.trans><.shared|>.b16")) {
    cases.push_back({name, [name] { return matrix_move(name); }});
  }
  return cases;
}

Cases rounding_cases() {
  Cases cases = mma_rounding_cases();
  for (Case& added : wgmma_rounding_cases()) cases.push_back(std::move(added));
  return cases;
}

}  // namespace hardware
