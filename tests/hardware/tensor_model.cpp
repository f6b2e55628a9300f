// The tensor cores' arithmetic, in plain doubles. It gives every recorded answer.
#include "tensor_model.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace hardware {
namespace {

// A product's exponent is the sum of its factors', so its significand may reach 4.
struct Term {
  double value;
  int exponent;
};

Term term_of(const Format& format, std::uint64_t pattern) {
  const double value = format.decode(format.name == "tf32" ? pattern & ~std::uint64_t{0x1fff} : pattern);
  return {value, std::isnormal(value) ? std::max(std::ilogb(value), 1 - format.bias()) : 0};
}

Term product(const DotProduct& dot, std::size_t k) {
  const Term a = term_of(dot.a_format, dot.a[k]);
  const Term b = term_of(dot.b_format, dot.b[k]);
  return {a.value * b.value, a.exponent + b.exponent};
}

double truncated(double value, int last_bit) { return std::ldexp(std::trunc(std::ldexp(value, -last_bit)), last_bit); }

int kept_bits(const DotProduct& dot) { return dot.warpgroup && dot.a_format.bits == 8 ? 13 : 25; }

std::uint64_t nearest_half(double value) {
  const int exponent = std::isnormal(value) ? std::max(std::ilogb(value), -14) : 0;
  return format_named("f16").encode(std::ldexp(std::nearbyint(std::ldexp(value, 10 - exponent)), exponent - 10));
}

std::uint64_t fused_sum(const std::vector<Term>& terms, int bits, const Format& result) {
  int top = -1000;
  for (const Term& term : terms) {
    if (term.value != 0) top = std::max(top, term.exponent);
  }
  double sum = 0;  // exact: every addend is a multiple of the same power of two
  for (const Term& term : terms) sum += std::isfinite(term.value) ? truncated(term.value, top - bits) : term.value;
  if (!std::isnormal(sum)) return result.encode(sum);
  const int exponent = std::max(std::ilogb(sum), 1 - result.bias());
  if (result.bits == 32) return result.encode(truncated(sum, exponent - std::min(bits, 23)));
  return nearest_half(sum);
}

// sm_90 has no fp8 mma.sync. The assembler widens the operands to f16, multiplies the low pair of each register's
// bytes and then the high pair, starting from zero, and adds C in an ordinary addition.
std::uint64_t widened_result(const DotProduct& dot) {
  const Format& half = format_named("f16");
  DotProduct part{half, half, dot.c_format};
  for (const std::size_t pair : {0, 1}) {
    part.a.clear();
    part.b.clear();
    for (std::size_t k = 0; k < dot.a.size(); ++k) {
      if (k / 2 % 2 != pair) continue;
      part.a.push_back(half.encode(dot.a_format.decode(dot.a[k])));
      part.b.push_back(half.encode(dot.b_format.decode(dot.b[k])));
    }
    part.c = hardware_result(part);
  }
  const double sum = dot.c_format.decode(part.c) + dot.c_format.decode(dot.c);
  return dot.c_format.bits == 32 ? std::bit_cast<std::uint32_t>(static_cast<float>(sum)) : nearest_half(sum);
}

}  // namespace

std::uint64_t hardware_result(const DotProduct& dot) {
  if (dot.c_format.bits == 64) {
    auto sum = std::bit_cast<double>(dot.c);
    for (std::size_t k = 0; k < dot.a.size(); ++k) {
      sum = std::fma(std::bit_cast<double>(dot.a[k]), std::bit_cast<double>(dot.b[k]), sum);
    }
    return std::bit_cast<std::uint64_t>(sum);
  }
  if (dot.a_format.bits == 8 && !dot.warpgroup) return widened_result(dot);
  std::vector<Term> terms{term_of(dot.c_format, dot.c)};
  for (std::size_t k = 0; k < dot.a.size(); ++k) terms.push_back(product(dot, k));
  return fused_sum(terms, kept_bits(dot), dot.c_format);
}

}  // namespace hardware
