// Number formats, written from the manual and independently of the emulator's.
#include "numbers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace hardware {
namespace {

std::uint64_t ones(unsigned count) { return count == 0 ? 0 : ~std::uint64_t{0} >> (64 - count); }

// e4m3 has no infinity, and uses all but the last pattern of the top exponent for numbers.
bool is_e4m3(const Format& format) { return format.exponent_bits == 4; }

Values float_edges(const Format& f) {
  const std::uint64_t sign = std::uint64_t{1} << (f.bits - 1);
  const std::uint64_t infinity = ones(f.exponent_bits) << f.fraction_bits();
  const std::uint64_t normal = std::uint64_t{1} << f.fraction_bits();
  const std::uint64_t one = f.encode(1);
  Values edges{0, sign, one, sign | one, infinity, sign | infinity, sign - 1, infinity - 1, 1, sign | (normal - 1)};
  // A signalling NaN, the neighbours of 1 and of the least normal number, and half a unit in 1's last place.
  edges.insert(edges.end(), {sign | infinity | 1, one + 1, one - 1, normal, normal + 1,
                             f.encode(std::ldexp(1, -1 - static_cast<int>(f.fraction_bits())))});
  // Ties between integers, and the limits of the narrower types.
  for (const double value : {0.5,     1.5,     2.5,     127.5,   128.5,       255.5,      32767.5,  65535.5, 0x1p31,
                             0x1p32,  0x1p63,  0x1p64,  448.0,   464.0,       57344.0,    61440.0,  65504.0, 65520.0,
                             0x1p-10, 0x1p-17, 0x1p-25, 0x3p-25, 0x1.ffcp-15, 0x1.ffp127, 0x1p-127, 0x1p-150}) {
    edges.insert(edges.end(), {f.encode(value), f.encode(-value)});
  }
  return edges;
}

std::uint64_t random_float(const Format& f, Random& random) {
  std::uint64_t fraction = random.next() & ones(f.fraction_bits());
  if (random.below(2) == 0) {  // a short fraction that ends in a one is a tie at some precision
    const unsigned zeros = random.below(f.fraction_bits());
    fraction = (fraction >> zeros | 1) << zeros;
  }
  const int top = (1 << f.exponent_bits) - 1;
  int exponent = f.bias();
  switch (random.below(8)) {
    case 0: exponent = random.between(0, top); break;
    case 1: exponent = random.between(0, 2); break;
    case 2: exponent += random.between(-152, -120); break;
    case 3: exponent += random.between(-26, 17); break;
    case 4: exponent += random.between(0, 65); break;
    default: exponent += random.between(-3, 3);
  }
  if (exponent < 0 || exponent > top) exponent = random.between(0, top - 1);
  return (random.next() & 1) << (f.bits - 1) | static_cast<std::uint64_t>(exponent) << f.fraction_bits() | fraction;
}

}  // namespace

double Format::decode(std::uint64_t pattern) const {
  const double sign = (pattern >> (bits - 1) & 1) != 0 ? -1 : 1;
  const std::uint64_t exponent = pattern >> fraction_bits() & ones(exponent_bits);
  const std::uint64_t fraction = pattern & ones(fraction_bits());
  if (exponent == ones(exponent_bits) && (!is_e4m3(*this) || fraction == 7)) {
    return fraction != 0 ? std::numeric_limits<double>::quiet_NaN() : sign * std::numeric_limits<double>::infinity();
  }
  const std::uint64_t significand = exponent == 0 ? fraction : fraction | std::uint64_t{1} << fraction_bits();
  const int scale = std::max(static_cast<int>(exponent), 1) - bias() - static_cast<int>(fraction_bits());
  return sign * std::ldexp(static_cast<double>(significand), scale);
}

std::uint64_t Format::encode(double value) const {
  const std::uint64_t sign = std::signbit(value) ? std::uint64_t{1} << (bits - 1) : 0;
  if (std::isnan(value)) return ones(bits - 1);
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - bias());
  if (exponent > bias()) return sign | ones(exponent_bits) << fraction_bits();
  const auto significand =
      static_cast<std::uint64_t>(std::ldexp(std::abs(value), static_cast<int>(fraction_bits()) - exponent));
  return sign | ((static_cast<std::uint64_t>(exponent + bias() - 1) << fraction_bits()) + significand);
}

std::uint64_t Format::without_payloads(std::uint64_t packed) const {
  for (unsigned i = 0; is_float() && i < lanes; ++i) {
    if (std::isnan(decode(lane(packed, i)))) packed = (packed & ~(mask() << i * bits)) | ones(bits - 1) << i * bits;
  }
  return packed;
}

Values Format::edges() const {
  if (is_float()) return float_edges(*this);
  if (name == "count") return {0, 1, 8, 16, 31, 32, 33, 64, 256, 0xffffffff, 15, 17, 63, 65, 255, 257};
  const std::uint64_t sign = std::uint64_t{1} << (bits - 1);
  Values edges{0, 1, mask(), sign, sign - 1, 2, mask() - 1, sign + 1, 0x5555555555555555, 7};
  for (const unsigned power : {7, 8, 11, 15, 16, 23, 24, 31, 32, 53}) {
    const std::uint64_t value = std::uint64_t{1} << power;
    edges.insert(edges.end(), {value - 1, value, value + 1, ~value});
  }
  for (std::uint64_t& edge : edges) edge &= mask();
  return edges;
}

std::uint64_t Format::random_element(Random& random) const {
  if (is_float()) return random_float(*this, random);
  if (name == "count") return random.below(random.below(4) == 0 ? 70 : 32);
  std::uint64_t value = random.next() & mask();
  if (random.below(2) == 0) value >>= random.below(bits);
  if (random.below(4) == 0) value <<= random.below(bits);
  return (random.below(4) == 0 ? 0 - value : value) & mask();
}

const Format& format_named(std::string_view name) {
  static const std::vector<Format> formats{{"pred", 1},         {"count", 32},
                                           {"b1", 1},           {"u4", 4},
                                           {"s4", 4},           {"u8", 8},
                                           {"s8", 8},           {"b8", 8},
                                           {"u16", 16},         {"s16", 16},
                                           {"b16", 16},         {"u32", 32},
                                           {"s32", 32},         {"b32", 32},
                                           {"u64", 64},         {"s64", 64},
                                           {"b64", 64},         {"u16x2", 16, 0, 2},
                                           {"s16x2", 16, 0, 2}, {"f16", 16, 5},
                                           {"bf16", 16, 8},     {"f32", 32, 8},
                                           {"tf32", 32, 8},     {"f64", 64, 11},
                                           {"f16x2", 16, 5, 2}, {"bf16x2", 16, 8, 2},
                                           {"e4m3", 8, 4},      {"e5m2", 8, 5},
                                           {"e4m3x2", 8, 4, 2}, {"e5m2x2", 8, 5, 2}};
  const auto found = std::ranges::find(formats, name, &Format::name);
  if (found == formats.end()) throw std::invalid_argument("no format is named " + std::string(name));
  return *found;
}

}  // namespace hardware
