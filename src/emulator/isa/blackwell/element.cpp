// The narrow types' values, and cvt to and from them.
#include "emulator/isa/blackwell/element.hpp"

#include <limits>

#include "emulator/isa/lanewise.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr int ue8m0_bias = 127;
constexpr U32 ue8m0_nan = 0xFF;

Format format_of(Element element) {
  switch (element) {
    case Element::e2m3: return {2, 3};
    case Element::e3m2: return {3, 2};
    case Element::e2m1: return {2, 1};
    case Element::e4m3: return format_of(Type::e4m3);
    case Element::e5m2:
    case Element::f16: return format_of(Type::f16);
    default: return format_of(Type::f32);
  }
}

// The types of 4 and 6 bits have no infinity and no NaN.
double narrow_value(U32 bits, const Format& format) {
  const U32 field = bits >> format.fraction_bits & low_bits(format.exponent_bits);
  const U32 significand = (bits & low_bits(format.fraction_bits)) | U32{field != 0} << format.fraction_bits;
  const double magnitude = static_cast<double>(significand << std::max(field, 1U)) /
                           static_cast<double>(1U << (format.bias() + format.fraction_bits));
  return (bits >> (format.exponent_bits + format.fraction_bits) & 1) != 0 ? -magnitude : magnitude;
}

// Rounds to nearest even and saturates. A NaN gives the largest positive number.
U32 to_narrow(double value, Element element) {
  const U32 sign = 1U << (bits_of(element) - 1);
  if (std::isnan(value)) return sign - 1;
  U32 bits = 0;
  for (; bits < sign - 1; ++bits) {
    const double middle = (value_of(bits, element) + value_of(bits + 1, element)) / 2;
    if (std::abs(value) < middle || (std::abs(value) == middle && bits % 2 == 0)) break;
  }
  return bits | (std::signbit(value) ? sign : 0);
}

// The type has no sign and no zero, so it takes the magnitude, and its least value stands for all below it.
U32 to_ue8m0(double value, Rounding rounding, bool saturates) {
  if (std::isnan(value)) return ue8m0_nan;
  const double magnitude = std::clamp(std::abs(value), 0x1p-127, 0x1p128);
  const int exponent = std::ilogb(magnitude);
  const bool rounds_up = rounding == Rounding::up && magnitude > std::ldexp(1.0, exponent);
  return std::min<U32>(exponent + ue8m0_bias + (rounds_up ? 1 : 0), saturates ? ue8m0_nan - 1 : ue8m0_nan);
}

enum ConversionFlag : U32 { clamps_negatives = 1, stays_finite = 2 };

// In a pair, an element of 6 bits takes a byte.
U32 pitch_in_pair(Element element) { return element == Element::e2m1 ? 4 : 8; }

// `mode` is the narrow type, and `type` the other one.
U64 narrow_pair(const Instruction& in, U64 a, U64 b, U64 /*c*/, U64 /*d*/) {
  const auto element = static_cast<Element>(in.mode);
  const auto convert = [&](U64 bits) -> U64 {
    const double value = to_double(bits, element_of(in.type));
    if (element == Element::ue8m0) return to_ue8m0(value, in.rounding, in.has(stays_finite));
    return to_narrow(in.has(clamps_negatives) && value <= 0 ? 0 : value, element);
  };
  const bool packed = is_pair(in.type);
  return convert(packed ? a >> 16 : a) << pitch_in_pair(element) | convert(packed ? a : b);
}

U64 widen_pair(const Instruction& in, U64 a, U64 /*b*/, U64 /*c*/, U64 /*d*/) {
  const auto element = static_cast<Element>(in.mode);
  const auto convert = [&](U64 bits) {
    const double value = value_of(static_cast<U32>(bits), element);
    return from_double(in.has(clamps_negatives) && value <= 0 ? 0 : value, element_of(in.type));
  };
  return convert(a >> pitch_in_pair(element)) << 16 | convert(a);
}

}  // namespace

double value_of(U32 bits, Element element) {
  switch (element) {
    case Element::e4m3: return to_double(bits, Type::e4m3);
    case Element::e5m2: return to_double(bits, Type::e5m2);
    case Element::ue4m3: return to_double(bits & 0x7F, Type::e4m3);
    case Element::ue8m0:
      return (bits & 0xFF) == ue8m0_nan ? std::numeric_limits<double>::quiet_NaN()
                                        : std::ldexp(1.0, static_cast<int>(bits & 0xFF) - ue8m0_bias);
    case Element::s8: return static_cast<double>(sign_extend(bits, 8));
    case Element::u8: return bits & 0xFF;
    case Element::f16: return from_f16(bits);
    case Element::bf16: return from_bf16(bits);
    case Element::tf32: return to_double(bits, Type::tf32);
    default: return narrow_value(bits, format_of(element));
  }
}

double leading_unit(double value, Element element) {
  if (value == 0 || !std::isfinite(value)) return 0;
  const double least = as_double(static_cast<U64>(1024 - format_of(element).bias()) << 52);
  return std::max(as_double(std::bit_cast<U64>(value) & U64{0x7FF} << 52), least);
}

bool decode_narrow_convert(Decoder& d) {
  const std::initializer_list<std::string_view> names{"e2m3x2", "e3m2x2", "e2m1x2", "ue8m0x2"};
  const std::vector<std::string_view>& modifiers = d->statement->modifiers;
  const std::optional<U8> found = d.take_any(names);
  if (!found) return false;
  d.require_family({100, 120});
  const auto element = static_cast<Element>(static_cast<U8>(Element::e2m3) + *found);
  const bool is_scale = element == Element::ue8m0;
  d->mode = static_cast<U8>(element);
  d->type = d.take_type({Type::f32, Type::f16x2, Type::bf16x2});
  // The destination's type is written first.
  const bool narrows = std::ranges::find_first_of(modifiers, names) <
                       std::ranges::find(modifiers, type_table[static_cast<U8>(d->type)].name);
  if (narrows ? is_scale && d->type == Type::f16x2 : d->type != (is_scale ? Type::bf16x2 : Type::f16x2))
    d.fail("it cannot convert between these types");
  if (narrows && is_scale) {
    d->rounding = d.take_one({"rz", "rp"}) == 0 ? Rounding::zero : Rounding::up;
    d.take_flag("satfinite", stays_finite);
  } else {
    d.expect("rn");
    if (narrows) d.expect("satfinite");
  }
  if (!is_scale) d.take_flag("relu", clamps_negatives);
  d.destination(narrows ? Type::b16 : d->type);
  d.sources(narrows ? d->type : Type::b16, d->type == Type::f32 ? 2 : 1);
  use(d, narrows ? narrow_pair : widen_pair);
  return true;
}

}  // namespace heddle::emulator::detail
