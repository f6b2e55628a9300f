#include "emulator/isa/tensor_core.hpp"

#include <algorithm>
#include <limits>

#include "emulator/core/host.hpp"
#include "emulator/isa/numeric.hpp"

namespace heddle::emulator::detail {
namespace {

// One lane for each row of a core matrix, or for each column of a block of accumulators.
using Floats = float __attribute__((vector_size(32)));
using Ints = I32 __attribute__((vector_size(32)));
using Words = U32 __attribute__((vector_size(32)));
using Shorts = std::int16_t __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(32)));
using Longs = I64 __attribute__((vector_size(32)));

using Block = std::array<Words, 8>;  // of accumulators, by rows

constexpr U32 max_depth = 64;
constexpr I32 no_exponent = -1000;  // of a zero
// Within these exponents, every step of the vectorised sum is exact in single precision.
constexpr I32 tame_operand = 40, tame_sum = 100;

// Eight products are below 2^30 units, so with no more than this in the other half a sum fits 32 bits.
constexpr I32 largest_low = 3 << 28;

// Eight rows of an operand, by K.
struct Panel {
  std::array<Words, max_depth> values;         // floats or integers
  std::array<Words, max_depth / 4> exponents;  // in 16 bits, two values of K to a word
  bool tame;
  [[nodiscard]] I32 exponent(U32 k, U32 row) const {
    return static_cast<std::int16_t>(exponents[k / 2][row] >> (k % 2 * 16));
  }
};

template <class To, class From>
To cast(const From& from) {
  return __builtin_bit_cast(To, from);
}
template <class Vector>
Vector larger(const Vector& a, const Vector& b) {
  return a > b ? a : b;
}
Floats power_of_two(const Ints& exponent) { return cast<Floats>((exponent + 127) << 23); }
bool any(const Ints& truths) {
  const auto words = cast<std::array<U64, 4>>(truths);
  return (words[0] | words[1] | words[2] | words[3]) != 0;
}

// Word w of each of the 8 rows, for w from 0 to 3.
std::array<Words, 4> columns_of(const Row& core) {
  const auto [a, b, c, d] = load_bytes<std::array<Words, 4>>(&core);
  const auto even = [](const Words& x, const Words& y) {
    return __builtin_shufflevector(x, y, 0, 2, 4, 6, 8, 10, 12, 14);
  };
  const auto odd = [](const Words& x, const Words& y) {
    return __builtin_shufflevector(x, y, 1, 3, 5, 7, 9, 11, 13, 15);
  };
  return {even(even(a, b), even(c, d)), even(odd(a, b), odd(c, d)), odd(even(a, b), even(c, d)),
          odd(odd(a, b), odd(c, d))};
}

// `bits` has the element at the top of each word.
template <Type type>
Words widen(const Words& bits, Ints& exponent) {
  constexpr Format format = format_of(type);
  constexpr U32 kept = 0x7FFFFFFF & ~low_bits(31 - format.exponent_bits - format.fraction_bits);
  constexpr I32 top_field = 2 * format.bias() + 1;
  const Words magnitude = bits & kept;
  const Ints field = cast<Ints>(magnitude >> (31 - format.exponent_bits));
  exponent = magnitude == 0 ? Ints{} + no_exponent : larger(field, Ints{} + 1) - format.bias();
  Words value = magnitude;
  if constexpr (format.exponent_bits < 8) {
    const Words shifted = magnitude >> (8 - format.exponent_bits);
    const Ints special = format.has_infinity ? field == top_field : magnitude == kept;
    value = cast<Words>(cast<Floats>(shifted) * power_of_two(Ints{} + (127 - format.bias())));
    value = special ? shifted | 0x7F800000 : value;
    exponent = special ? Ints{} + 128 : exponent;
  }
  return value | (bits & 0x80000000);
}

template <Type type>
void unpack_as(const Row* const* cores, U32 count, std::size_t stride, U32 sign, Panel& panel) {
  constexpr U32 width = bits_of(type);
  Ints wild{};
  for (U32 core = 0; core < count; ++core) {
    const std::array<Words, 4> words = columns_of(*cores[core * stride]);
    U32 k = core * 128 / width;
#pragma GCC unroll 4
    for (const Words& word : words) {
#pragma GCC unroll 4
      for (U32 top = width; top <= 32; top += width, ++k) {
        const Words bits = word << (32 - top);
        if constexpr (is_float(type)) {
          Ints exponent;
          panel.values[k] = widen<type>(bits, exponent) ^ sign;
          Words& pair = panel.exponents[k / 2];
          pair = k % 2 == 0 ? cast<Words>(exponent) & 0xFFFF : pair | cast<Words>(exponent) << 16;
          wild |= (exponent > tame_operand) | ((exponent < -tame_operand) & (exponent != no_exponent));
        } else {
          panel.values[k] = is_signed(type) ? cast<Words>(cast<Ints>(bits) >> (32 - width)) : bits >> (32 - width);
        }
      }
    }
  }
  panel.tame = !any(wild);
}

void unpack(Type type, const Row* const* cores, U32 count, std::size_t stride, U32 sign, Panel& panel) {
  switch (type) {
    case Type::f16: return unpack_as<Type::f16>(cores, count, stride, sign, panel);
    case Type::bf16: return unpack_as<Type::bf16>(cores, count, stride, sign, panel);
    case Type::tf32: return unpack_as<Type::tf32>(cores, count, stride, sign, panel);
    case Type::e4m3: return unpack_as<Type::e4m3>(cores, count, stride, sign, panel);
    case Type::e5m2: return unpack_as<Type::e5m2>(cores, count, stride, sign, panel);
    case Type::s8: return unpack_as<Type::s8>(cores, count, stride, sign, panel);
    case Type::u8: return unpack_as<Type::u8>(cores, count, stride, sign, panel);
    case Type::s4: return unpack_as<Type::s4>(cores, count, stride, sign, panel);
    case Type::u4: return unpack_as<Type::u4>(cores, count, stride, sign, panel);
    default: return unpack_as<Type::b32>(cores, count, stride, sign, panel);  // 32 single bits at a time
  }
}

// ---- Floating point ----

I32 least_exponent(const Product& product) { return product.c == Type::f16 ? -14 : -126; }

// The definition of the summation, for one accumulator and any values.
float sum_one(const Product& product, const Panel& a, U32 row, const Panel& b, U32 column, U32 first, U32 last,
              float c) {
  const auto term = [&](U32 k) { return double{as_float(a.values[k][row])} * as_float(b.values[k][column]); };
  double plain = c;
  I32 top = c == 0 ? no_exponent : std::max(std::ilogb(c), least_exponent(product));
  for (U32 k = first; k < last; ++k) {
    plain += term(k);
    top = std::max(top, a.exponent(k, row) + b.exponent(k, column));
  }
  if (!std::isfinite(plain)) return canonical(static_cast<float>(plain));
  const double scale = std::ldexp(1.0, static_cast<int>(product.summation.fraction_bits) - std::max(top, -300));
  auto units = static_cast<I64>(c * scale);
  for (U32 k = first; k < last; ++k) units += static_cast<I64>(term(k) * scale);
  const double sum = static_cast<double>(units) / scale;
  if (product.d == Type::f16) return static_cast<float>(to_double(from_double(sum, Type::f16), Type::f16));
  if (std::abs(sum) >= 0x1p128) return static_cast<float>(std::copysign(std::numeric_limits<double>::infinity(), sum));
  return as_float(from_double(sum, Type::f32, Rounding::zero) & ~low_bits(23 - product.summation.result_bits));
}

__attribute__((noinline)) void sum_slowly(const Product& product, const Panel& a, const Panel& b, U32 first, U32 last,
                                          Block& block) {
  for (U32 at = 0; at < 64; ++at) {
    const float sum = sum_one(product, a, at / 8, b, at % 8, first, last, as_float(block[at / 8][at % 8]));
    block[at / 8][at % 8] = std::bit_cast<U32>(sum);
  }
}

// (low + high) * 2^exponent, rounded for the accumulator. The two together may not fit 32 bits.
Floats round_sum(const Product& product, const Ints& low, const Ints& high, const Ints& exponent) {
  const Floats unit = power_of_two(exponent);
  const auto half = [&](const auto& pick) {
    Doubles sum = __builtin_convertvector(pick(low), Doubles) + __builtin_convertvector(pick(high), Doubles);
    if (product.d == Type::f16) {
      sum *= __builtin_convertvector(pick(unit), Doubles);
      // Adding this and taking it away rounds to 11 bits, or to the spacing of the subnormals.
      const Doubles leading = cast<Doubles>(cast<Longs>(sum) & (I64{0x7FF} << 52));
      const Doubles shifter = (leading > 0x1p-14 ? leading : Doubles{} + 0x1p-14) * 0x1.8p42;
      const Doubles rounded =
          cast<Doubles>(cast<Longs>((sum + shifter) - shifter) | (cast<Longs>(sum) & std::numeric_limits<I64>::min()));
      sum = (rounded > 65504.0) | (rounded < -65504.0) ? rounded * 0x1p200 : rounded;
    } else {
      sum = cast<Doubles>(cast<Longs>(sum) & ~static_cast<I64>(low_bits(52 - product.summation.result_bits)));
    }
    return __builtin_convertvector(sum, decltype(pick(unit)));
  };
  const Floats sum = __builtin_shufflevector(
      half([](const auto& v) { return __builtin_shufflevector(v, v, 0, 1, 2, 3); }),
      half([](const auto& v) { return __builtin_shufflevector(v, v, 4, 5, 6, 7); }), 0, 1, 2, 3, 4, 5, 6, 7);
  return product.d == Type::f16 ? sum : sum * unit;
}

// The same for f32, when the sum fits.
Words truncate_sum(const Product& product, const Ints& sum, const Ints& exponent) {
  const Ints magnitude = larger(sum, -sum);
  // Clearing the first bit that a float drops makes the conversion round down.
  const Floats value = __builtin_convertvector(magnitude & ~(magnitude >> 24), Floats) * power_of_two(exponent);
  return (cast<Words>(value) & ~static_cast<U32>(low_bits(23 - product.summation.result_bits))) |
         (cast<Words>(sum) & 0x80000000);
}

// The same as sum_one, eight columns at a time. The depth is a constant so that the loops unroll.
template <std::size_t depth>
void sum_floats(const Product& product, const Panel& a, const Panel& b, std::size_t first, Block& block) {
  const auto bits = static_cast<I32>(product.summation.fraction_bits);
  Ints wild{};
  std::array<Ints, 8> tops, lows, highs;
  std::array<Shorts, 8> pairs;
#pragma GCC unroll 8
  for (U32 row = 0; row < 8; ++row) {
    const Words magnitude = block[row] & 0x7FFFFFFF;
    const Ints exponent = cast<Ints>(magnitude >> 23) - 127;
    pairs[row] = Shorts{} + no_exponent;
    wild |= (exponent > tame_sum) | ((exponent < -tame_sum) & (magnitude != 0));
    tops[row] = magnitude == 0 ? Ints{} - tame_sum : larger(exponent, Ints{} + least_exponent(product));
  }
  if (!a.tame || !b.tame || any(wild)) return sum_slowly(product, a, b, first, first + depth, block);
  for (std::size_t k = first / 2; k < (first + depth) / 2; ++k) {
#pragma GCC unroll 8
    for (U32 row = 0; row < 8; ++row) {
      pairs[row] = larger(pairs[row], cast<Shorts>(b.exponents[k]) + cast<Shorts>(Words{} + a.exponents[k][row]));
    }
  }
  for (std::size_t row = 0; row < 8; ++row) {
    const Ints pair = cast<Ints>(pairs[row]);
    tops[row] = larger(tops[row], larger(pair >> 16, pair << 16 >> 16));
  }
  for (std::size_t row = 0; row < 8; ++row) {
    const Floats scale = power_of_two(bits - tops[row]);
    const auto units = [&](std::size_t k) {
      return __builtin_convertvector(cast<Floats>(b.values[first + k]) * as_float(a.values[first + k][row]) * scale,
                                     Ints);
    };
    Ints low = __builtin_convertvector(cast<Floats>(block[row]) * scale, Ints), high{};
#pragma GCC unroll 16
    for (std::size_t k = 0; k < depth; k += 2) {
      low += units(k);
      high += units(k + 1);
    }
    lows[row] = low;
    highs[row] = high;
    wild |= larger(low, -low) > largest_low;
  }
  if (product.d == Type::f16 || any(wild)) {
    for (U32 row = 0; row < 8; ++row)
      block[row] = cast<Words>(round_sum(product, lows[row], highs[row], tops[row] - bits));
  } else {
    for (U32 row = 0; row < 8; ++row) block[row] = truncate_sum(product, lows[row] + highs[row], tops[row] - bits);
  }
}

void sum_floats(const Product& product, const Panel& a, const Panel& b, U32 depth, Block& block) {
  const U32 step = std::min(product.summation.depth, depth);
  for (U32 first = 0; first < depth; first += step) {
    if (step == 4) sum_floats<4>(product, a, b, first, block);
    if (step == 8) sum_floats<8>(product, a, b, first, block);
    if (step == 16) sum_floats<16>(product, a, b, first, block);
    if (step == 32) sum_floats<32>(product, a, b, first, block);
  }
}

// ---- Integers ----

void sum_integers(const Product& product, const Panel& a, const Panel& b, U32 depth, Block& block) {
  for (U32 row = 0; row < 8; ++row) {
    Words sum{};
    for (U32 k = 0; product.a != Type::b1 && k < depth; ++k) sum += b.values[k] * a.values[k][row];
    for (U32 k = 0; product.a == Type::b1 && k < depth; ++k) {
      const Words both = product.exclusive ? b.values[k] ^ a.values[k][row] : b.values[k] & a.values[k][row];
      for (U32 column = 0; column < 8; ++column) sum[column] += std::popcount(both[column]);
    }
    const Words total = block[row] + sum;
    const Ints overflowed = cast<Ints>((total ^ sum) & (total ^ block[row])) < 0;
    block[row] = product.saturate ? (overflowed ? (sum >> 31) + 0x7FFFFFFF : total) : total;
  }
}

// ---- Accumulators between registers and blocks ----

Block load_block(Type type, const Row* const* rows, U32 index) {
  Block block;
  for (std::size_t pair = 0; pair < 4; ++pair) {  // of rows
    Words even, odd;
    if (type == Type::f16) {
      Ints exponent;
      const auto halves = load_bytes<Words>(rows[index]->data() + 8 * pair);
      even = widen<Type::f16>(halves << 16, exponent);
      odd = widen<Type::f16>(halves, exponent);
    } else {
      even = load_bytes<Words>(rows[2 * std::size_t{index}]->data() + 8 * pair);
      odd = load_bytes<Words>(rows[2 * index + 1]->data() + 8 * pair);
    }
    block[2 * pair] = __builtin_shufflevector(even, odd, 0, 8, 1, 9, 2, 10, 3, 11);
    block[2 * pair + 1] = __builtin_shufflevector(even, odd, 4, 12, 5, 13, 6, 14, 7, 15);
  }
  return block;
}

// The values are f16 already, so this only moves bits.
Words narrow_to_f16(const Words& values) {
  const Words magnitude = values & 0x7FFFFFFF;
  const Words number = cast<Words>(cast<Floats>(magnitude) * 0x1p-112F) >> 13 & 0x7FFF;
  return magnitude > 0x7F800000 ? Words{} + 0x7FFF : number | (values >> 16 & 0x8000);
}

void store_block(Type type, const Block& block, Row* const* rows, U32 index) {
  for (std::size_t pair = 0; pair < 4; ++pair) {
    const Words even = __builtin_shufflevector(block[2 * pair], block[2 * pair + 1], 0, 2, 4, 6, 8, 10, 12, 14);
    const Words odd = __builtin_shufflevector(block[2 * pair], block[2 * pair + 1], 1, 3, 5, 7, 9, 11, 13, 15);
    if (type == Type::f16) {
      const Words halves = narrow_to_f16(even) | narrow_to_f16(odd) << 16;
      std::memcpy(rows[index]->data() + 8 * pair, &halves, sizeof halves);
    } else {
      std::memcpy(rows[2 * std::size_t{index}]->data() + 8 * pair, &even, sizeof even);
      std::memcpy(rows[2 * index + 1]->data() + 8 * pair, &odd, sizeof odd);
    }
  }
}

void multiply_cores(const Product& product, const Row* const* a, const Row* const* b, const Row* const* c,
                    Row* const* d) {
  const U32 depth = product.k_cores * 128 / (product.a == Type::b1 ? 32 : bits_of(product.a));
  std::array<Panel, max_m_cores> left;
  Panel right;
  for (U32 m = 0; m < product.m_cores; ++m)
    unpack(product.a, a + m, product.k_cores, product.m_cores, product.negate ? 1U << 31 : 0, left[m]);
  for (U32 n = 0; n < product.n_cores; ++n) {
    unpack(product.b, b + std::size_t{n} * product.k_cores, product.k_cores, 1, 0, right);
    for (U32 m = 0; m < product.m_cores; ++m) {
      Block block = load_block(product.c, c, n * product.m_cores + m);
      if (is_float(product.a)) {
        sum_floats(product, left[m], right, depth, block);
      } else {
        sum_integers(product, left[m], right, depth, block);
      }
      store_block(product.d, block, d, n * product.m_cores + m);
    }
  }
}

HEDDLE_WIDE_VECTORS void multiply_cores_wide(const Product& product, const Row* const* a, const Row* const* b,
                                             const Row* const* c, Row* const* d) {
  multiply_cores(product, a, b, c, d);
}

}  // namespace

Summation summation_of(int arch, Type input, bool warpgroup) {
  const bool hopper = arch >= 90;
  if (input == Type::tf32) return hopper ? Summation{8, 25, 23} : Summation{4, 24, 23};
  if (bits_of(input) == 8 && warpgroup) return {32, 13, 13};
  if (bits_of(input) == 8 && !hopper) return {16, 13, 13};
  return hopper ? Summation{16, 25, 23} : Summation{8, 24, 23};
}

void multiply(const Product& product, const Row* const* a, const Row* const* b, const Row* const* c, Row* const* d) {
  static const bool wide = host_has_wide_vectors();
  (wide ? multiply_cores_wide : multiply_cores)(product, a, b, c, d);
}

// Each row of A meets other elements of B. So each is multiplied by its own selection, and only its sums are kept.
void multiply_sparse(const Product& product, const std::array<U64, 16>& positions, const Row* const* a,
                     const Row* const* b, const Row* const* c, Row* const* d) {
  const U32 depth = product.k_cores * 128 / bits_of(product.a);
  std::array<Panel, 2> left;
  Panel picked;
  for (U32 m = 0; m < 2; ++m) unpack(product.a, a + m, product.k_cores, 2, product.negate ? 1U << 31 : 0, left[m]);
  for (U32 n = 0; n < product.n_cores; ++n) {
    // A panel has room for the exponents of only one dense instruction's worth of K.
    std::array<Panel, 2> halves;
    for (std::size_t half = 0; half < 2; ++half)
      unpack(product.b, b + (std::size_t{2} * n + half) * product.k_cores, product.k_cores, 1, 0, halves[half]);
    picked.tame = halves[0].tame && halves[1].tame;
    for (U32 m = 0; m < 2; ++m) {
      const Block before = load_block(product.c, c, 2 * n + m);
      Block after;
      for (U32 row = 0; row < 8; ++row) {
        for (U32 k = 0; k < depth; ++k) {
          const auto at = static_cast<U32>(k / 2 * 4 + (positions[8 * m + row] >> 2 * k & 3));
          const Panel& from = halves[at / depth];
          picked.values[k] = from.values[at % depth];
          if (!is_float(product.a)) continue;
          const Words exponents = from.exponents[at % depth / 2] >> (at % 2 * 16) & 0xFFFF;
          picked.exponents[k / 2] = k % 2 == 0 ? exponents : picked.exponents[k / 2] | exponents << 16;
        }
        Block sums = before;
        is_float(product.a) ? sum_floats(product, left[m], picked, depth, sums)
                            : sum_integers(product, left[m], picked, depth, sums);
        after[row] = sums[row];
      }
      store_block(product.d, after, d, 2 * n + m);
    }
  }
}

Row transposed(const Row& matrix) {
  using Halves = U16 __attribute__((vector_size(16)));
  auto rows = cast<std::array<Halves, 8>>(matrix);
  for (U32 pass = 0; pass < 3; ++pass) {  // each perfect shuffle rotates the bits of an element's index by one
    const std::array<Halves, 8> before = rows;
    for (std::size_t row = 0; row < 4; ++row) {
      rows[2 * row] = __builtin_shufflevector(before[row], before[row + 4], 0, 8, 1, 9, 2, 10, 3, 11);
      rows[2 * row + 1] = __builtin_shufflevector(before[row], before[row + 4], 4, 12, 5, 13, 6, 14, 7, 15);
    }
  }
  return cast<Row>(rows);
}

}  // namespace heddle::emulator::detail
