// Turns an instruction's form into a kernel and its operands.
#include "scalar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>

namespace hardware {
namespace {

constexpr unsigned block_threads = 128;
constexpr unsigned thread_count = 1024;
constexpr std::size_t kept_results = 160;
constexpr std::string_view result_names = "de";
constexpr std::string_view operand_names = "abcx";

using Formats = std::vector<Format>;

Formats formats_of(const std::string& name, std::string_view letters) {
  const std::size_t last = name.rfind('.');
  const std::size_t before = name.rfind('.', last - 1);
  const std::string type = name.substr(last + 1);
  Formats formats;
  for (const char letter : letters) {
    switch (letter) {
      case 'T': formats.push_back(format_named(type)); break;
      case 'D': formats.push_back(format_named(name.substr(before + 1, last - before - 1))); break;
      case 'W': formats.push_back(format_named(fmt::format("b{}", 2 * format_named(type).bits))); break;
      case 'p': formats.push_back(format_named("pred")); break;
      case 'n': formats.push_back(format_named("count")); break;
      case 'f': formats.push_back(format_named("f32")); break;
      default: formats.push_back(format_named("u32"));
    }
  }
  return formats;
}

// Operand k of thread t is at [k][t]. The first threads get every pair of the main edge values, or all edge values
// if there is one operand; the others get edges, random values, and values that nearly cancel.
std::vector<Values> draw_operands(const Formats& formats, Random& random) {
  constexpr std::size_t core = Format::core_edges;
  std::vector<Values> operands(formats.size(), Values(thread_count));
  for (std::size_t k = 0; k < formats.size(); ++k) {
    const Format& format = formats[k];
    const Values edges = format.edges();
    for (std::size_t t = 0; t < thread_count; ++t) {
      for (unsigned lane = 0; lane < format.lanes; ++lane) {
        std::uint64_t element = format.random_element(random);
        const unsigned choice = random.below(8);
        if (choice == 0 || (k >= 2 && t < core * core && choice < 5)) element = edges[random.below(edges.size())];
        if (choice == 1 && k == 1 && formats[0].name == format.name) {
          element = format.lane(operands[0][t], lane) + random.below(2);
          element ^= (random.next() & 1) << (format.bits - 1);
        }
        if (lane == 0 && formats.size() == 1 && t < edges.size()) element = edges[t];
        if (lane == 0 && formats.size() > 1 && k < 2 && t < core * core) element = edges[k == 0 ? t / core : t % core];
        operands[k][t] |= (element & format.mask()) << (lane * format.bits);
      }
    }
  }
  return operands;
}

unsigned register_bits(const Format& format) { return std::max(format.width(), 16U); }

std::string declare(const Format& format, char name) {
  return format.bits == 1 ? fmt::format(".reg .pred {};\n", name)
                          : fmt::format(".reg .b{} {};\n", register_bits(format), name);
}

std::string statements(const std::string& name, const Form& form, std::size_t results, std::size_t operands) {
  std::string text = form.text;
  if (text.empty()) {
    text = results == 1 ? "$ d" : "$ d|e";
    for (std::size_t k = 0; k < operands; ++k) text += fmt::format(", {}", operand_names[k]);
    text += ';';
  }
  for (std::size_t at = text.find('$'); at != std::string::npos; at = text.find('$')) text.replace(at, 1, name);
  return text;
}

std::string kernel_for(const std::string& text, const Formats& results, const Formats& operands, unsigned value_bytes) {
  std::string body = fmt::format(
      ".reg .b64 slot;\n.reg .b32 cell;\nmad.wide.u32 slot, index, 16, in;\nadd.u64 slot, slot, {};\n"
      "mad.lo.u32 cell, thread, 16, base;\nmad.wide.u32 at, index, 8, in;\n",
      operands.size() * thread_count * 8);
  for (std::size_t k = 0; k < operands.size(); ++k) {
    const char name = operand_names[k];
    const std::size_t offset = k * thread_count * 8;
    body += declare(operands[k], name);
    body += operands[k].bits == 1
                ? fmt::format("ld.global.u32 i, [at+{}];\nsetp.ne.u32 {}, i, 0;\n", offset, name)
                : fmt::format("ld.global.b{} {}, [at+{}];\n", register_bits(operands[k]), name, offset);
  }
  for (std::size_t k = 0; k < results.size(); ++k) body += declare(results[k], result_names[k]);
  body += fmt::format("{{\n{}\n}}\nmad.wide.u32 at, index, {}, out;\n", text, results.size() * value_bytes);
  for (std::size_t k = 0; k < results.size(); ++k) {
    const char name = result_names[k];
    body += results[k].bits == 1
                ? fmt::format("selp.u32 i, 1, 0, {};\nst.global.u8 [at+{}], i;\n", name, k * value_bytes)
                : fmt::format("st.global.b{} [at+{}], {};\n", register_bits(results[k]), k * value_bytes, name);
  }
  return kernel_around(body);
}

bool within(const Bound& bound, const Format& format, std::uint64_t value, std::uint64_t recorded) {
  const double least = std::ldexp(1, 1 - format.bias() - static_cast<int>(format.fraction_bits()));
  for (unsigned lane = 0; lane < format.lanes; ++lane) {
    const double x = format.decode(format.lane(value, lane));
    const double y = format.decode(format.lane(recorded, lane));
    if (format.lane(value, lane) == format.lane(recorded, lane)) continue;
    if (!std::isfinite(y) || !(std::abs(x - y) <= bound.relative * std::abs(y) + bound.absolute + least)) return false;
  }
  return true;
}

Question question_for(const std::string& name, const std::string& case_name, const Form& form) {
  const std::size_t equals = form.signature.find('=');
  const Formats results = formats_of(name, form.signature.substr(0, equals));
  const Formats formats = formats_of(name, form.signature.substr(equals + 1));
  Random random(case_name);
  const auto operands = std::make_shared<const std::vector<Values>>(draw_operands(formats, random));
  const auto operand = [operands, count = results.size()](std::size_t k, std::size_t i) {
    return k < operands->size() ? (*operands)[k][i / count] : 0;
  };

  Question question{
      .blocks = thread_count / block_threads, .threads = block_threads, .shared_bytes = block_threads * 16};
  question.value_bytes = 1;
  for (const Format& format : results) {
    if (format.bits != 1) question.value_bytes = std::max(question.value_bytes, register_bits(format) / 8);
  }
  question.kept = form.bound ? 2 * kept_results : kept_results;
  question.ptx =
      kernel_for(statements(name, form, results.size(), formats.size()), results, formats, question.value_bytes);
  question.output.resize(results.size() * thread_count * question.value_bytes);
  question.input.resize((formats.size() + 2) * thread_count * 8);
  for (std::size_t k = 0; k < formats.size(); ++k) {
    for (std::size_t t = 0; t < thread_count; ++t) put(question.input, k * thread_count + t, 8, (*operands)[k][t]);
  }
  question.describe = [=](std::size_t i) {
    std::string text = fmt::format("thread {}, {} of", i / results.size(), result_names[i % results.size()]);
    for (std::size_t k = 0; k < formats.size(); ++k) text += fmt::format(" {}={:#x}", operand_names[k], operand(k, i));
    return text;
  };
  question.normalise = [=](std::size_t i, std::uint64_t value) -> std::uint64_t {
    if (form.undefined != nullptr && form.undefined(operand(0, i), operand(1, i), operand(2, i))) return 0;
    return results[i % results.size()].without_payloads(value);
  };
  if (const Reference reference = reference_for(name); reference && form.text.empty()) {
    question.model = [=](std::size_t i) { return reference(operand(0, i), operand(1, i), operand(2, i)); };
  }
  if (form.bound) {
    question.close = [=, bound = *form.bound](std::size_t i, std::uint64_t value, std::uint64_t recorded) {
      for (std::size_t k = 0; bound.domain != 0 && k < formats.size(); ++k) {
        const double size = std::abs(formats[k].decode(operand(k, i)));
        if (std::isfinite(size) && size > bound.domain) return true;
      }
      return within(bound, results[0], value, recorded);
    };
  }
  return question;
}

}  // namespace

Cases scalar_cases(std::initializer_list<Form> forms) {
  Cases cases;
  for (const Form& form : forms) {
    for (const std::string& name : expand(form.names)) {
      std::string case_name = name;
      for (int n = 2; std::ranges::find(cases, case_name, &Case::name) != cases.end(); ++n) {
        case_name = fmt::format("{} #{}", name, n);
      }
      cases.push_back({case_name, [=] { return question_for(name, case_name, form); }});
    }
  }
  return cases;
}

}  // namespace hardware
