// cvt, between all integer and floating-point types.
#include <algorithm>
#include <limits>

#include "emulator/isa/lanewise.hpp"
#include "emulator/isa/numeric.hpp"

namespace heddle::emulator::detail {
namespace {

enum Flag : U32 { flush = 1, saturating = 2, relu = 4, finite = 8, to_whole = 16 };

U64 largest(Type type) { return low_bits(bits_of(type) - (is_signed(type) ? 1 : 0)); }
I64 smallest(Type type) { return is_signed(type) ? ~static_cast<I64>(largest(type)) : 0; }

// Sign- or zero-extends, or truncates; a register wider than the type is filled likewise.
void resize_integers(Warp& warp, const Instruction& in) {
  const auto fit = [](Row& row, Type type) {
    const U32 spare = 32 - std::min(bits_of(type), 32U);
    if (spare == 0) return;
    if (is_signed(type)) {
      for (U32& value : row) value = static_cast<I32>(value << spare) >> spare;
    } else {
      for (U32& value : row) value = value << spare >> spare;
    }
  };
  Row low;
  copy_row(low, warp.row(in.operands[1]));
  fit(low, in.source_type);
  fit(low, in.type);
  if (in.operands[0].rows == 2) {
    const bool from_64 = bits_of(in.source_type) == 64, to_64 = bits_of(in.type) == 64;
    Row high;
    fill_row(high, 0);
    if (from_64 && to_64) {
      copy_row(high, warp.row(in.operands[1], 1));
    } else if (is_signed(to_64 ? in.source_type : in.type)) {
      for (U32 lane = 0; lane < warp_size; ++lane) high[lane] = static_cast<I32>(low[lane]) >> 31;
    }
    warp.write_row(in.operands[0], high, 1);
  }
  warp.write_row(in.operands[0], low);
}

U64 clamp_integer(const Instruction& in, U64 a, U64 /*b*/, U64 /*c*/, U64 /*d*/) {
  a = extend(a, in.source_type);
  const bool negative = is_signed(in.source_type) && static_cast<I64>(a) < 0;
  return negative ? std::max(static_cast<I64>(a), smallest(in.type)) : std::min(a, largest(in.type));
}

U64 pack_integers(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const U32 width = bits_of(in.type);
  const auto narrow = [&](U64 value) { return clamp_integer(in, value, 0, 0, 0) & low_bits(width); };
  return (c << width | narrow(a)) << width | narrow(b);
}

double read_float(const Instruction& in, U64 bits) {
  const Type type = element_of(in.source_type);
  // On an H100, .ftz does nothing on the way to f16, and .rna cuts a NaN's payload short, even down to an infinity.
  if (in.has(flush) && type == Type::f32 && in.type != Type::f16) bits = flush_subnormal(bits, type);
  if (in.rounding == Rounding::nearest_away && std::isnan(as_float(bits))) bits &= ~U64{0x1FFF};
  const double value = to_double(bits, type);
  if (!in.has(to_whole)) return value;
  switch (in.rounding) {
    case Rounding::zero: return std::trunc(value);
    case Rounding::down: return std::floor(value);
    case Rounding::up: return std::ceil(value);
    default: return std::nearbyint(value);
  }
}

U64 write_float(const Instruction& in, double value) {
  const Type type = element_of(in.type);
  if (in.has(saturating)) value = saturate(value);
  if (in.has(relu) && value <= 0) value = 0;
  const U64 bits = from_double(value, type, in.rounding, in.has(finite));
  return in.has(flush) && type == Type::f32 ? flush_subnormal(bits, type) : bits;
}

U64 float_to_integer(const Instruction& in, U64 a, U64 /*b*/, U64 /*c*/, U64 /*d*/) {
  const double value = read_float(in, a);
  if (std::isnan(value)) {
    const bool wide = in.source_type == Type::f64 || bits_of(in.type) == 64;
    return wide ? extend(U64{1} << (bits_of(in.type) - 1), in.type) : 0;
  }
  if (value >= static_cast<double>(largest(in.type))) return largest(in.type);
  if (value <= static_cast<double>(smallest(in.type))) return smallest(in.type);
  return value < 0 ? static_cast<I64>(value) : static_cast<U64>(value);
}

U64 integer_to_float(const Instruction& in, U64 a, U64 /*b*/, U64 /*c*/, U64 /*d*/) {
  a = extend(a, in.source_type);
  const U64 top = a >> 32;
  const double high =
      0x1p32 * static_cast<double>(is_signed(in.source_type) ? sign_extend(top, 32) : static_cast<I64>(top));
  const double low = static_cast<U32>(a);
  if (a == 0) return 0;
  // For an f64 result the host runs in the instruction's rounding mode.
  return write_float(in, in.type == Type::f64 ? high + low : sum_to_odd(high, low));
}

U64 float_to_float(const Instruction& in, U64 a, U64 b, U64 /*c*/, U64 /*d*/) {
  const auto convert = [&in](U64 bits) { return write_float(in, read_float(in, bits)); };
  if (!is_pair(in.type)) return convert(a);
  const U32 width = bits_of(in.type) / 2;
  if (is_pair(in.source_type)) return convert(a >> (bits_of(in.source_type) / 2)) << width | convert(a);
  return convert(a) << width | convert(b);
}

template <U32 (*narrow)(float)>
U32 to_pair(float high, float low) {
  return narrow(high) << 16 | narrow(low);
}

float widen_f16(U32 bits) { return canonical(from_f16(bits)); }

template <class To, class From>
To nearest(From value) {
  return canonical(static_cast<To>(value));
}

// The conversion saturates, and gives 0 for a NaN.
template <class Integer>
Integer truncated(float value) {
  constexpr Integer least = std::numeric_limits<Integer>::min(), most = std::numeric_limits<Integer>::max();
  return std::isnan(value) ? 0 : static_cast<Integer>(std::clamp<double>(value, least, most));
}

I32 rounded_to_s32(float value) { return truncated<I32>(std::nearbyint(value)); }
float rounded_to_whole(float value) { return canonical(std::nearbyint(value)); }

// The forms from f32 that have modifiers. Flushing a subnormal changes none of the conversions to whole numbers here.
Handler fast_modified_form(const Instruction& in) {
  const bool to_nearest = in.rounding == Rounding::nearest_even, to_zero = in.rounding == Rounding::zero;
  if (in.flags == saturating && in.type == Type::f32) return vectorised<saturate<float>>();
  if ((in.flags & ~flush) != to_whole) return nullptr;
  if (to_zero && in.type == Type::s32) return vectorised<truncated<I32>>();
  if (to_zero && in.type == Type::u32) return vectorised<truncated<U32>>();
  if (to_nearest && in.type == Type::s32) return vectorised<rounded_to_s32>();
  return to_nearest && in.type == Type::f32 ? vectorised<rounded_to_whole>() : nullptr;
}

Handler fast_form(Type to, Type from) {
  if (to == Type::f32 && from == Type::bf16) return vectorised<from_bf16>();
  if (to == Type::f32 && from == Type::f16) return vectorised<widen_f16>();
  if (to == Type::f32 && from == Type::s32) return vectorised<nearest<float, I32>>();
  if (to == Type::f32 && from == Type::u32) return vectorised<nearest<float, U32>>();
  if (to == Type::f32 && from == Type::f64) return vectorised<nearest<float, double>>();
  if (to == Type::f64 && from == Type::s32) return vectorised<nearest<double, I32>>();
  if (from != Type::f32) return nullptr;
  switch (to) {
    case Type::f64: return vectorised<nearest<double, float>>();
    case Type::f16: return vectorised<to_f16>();
    case Type::bf16: return vectorised<to_bf16>();
    case Type::f16x2: return vectorised<to_pair<to_f16>>();
    case Type::bf16x2: return vectorised<to_pair<to_bf16>>();
    default: return nullptr;
  }
}

void decode_pack(Decoder& d) {
  d.expect("sat");
  d->type = d.take_type({Type::u2, Type::s2, Type::u4, Type::s4, Type::u8, Type::s8, Type::u16, Type::s16});
  d->source_type = d.take_type({Type::s32});
  d.destination(Type::b32);
  d.sources(Type::b32, d.take("b32") ? 3 : 2);
  use(d, pack_integers);
}

void decode_convert(Decoder& d) {
  if (d.take("pack")) return decode_pack(d);
  if (d.take("rs")) d.fail("the emulator does not have stochastic rounding");
  if (decode_narrow_convert(d)) return;
  const Type to = d->type = d.take_type(), from = d->source_type = d.take_type();
  for (const Type type : {to, from}) {
    if (bits_of(type) < 8 || bits_of(type) > 64 || (is_pair(type) && !is_float(type)))
      d.fail("it cannot convert this type");
    if (type == Type::e4m3x2 || type == Type::e5m2x2) d.require(89);
  }
  if (const std::optional<U8> whole = d.take_any({"rni", "rzi", "rmi", "rpi"})) {
    d->rounding = static_cast<Rounding>(*whole);
    d->flags |= to_whole;
  } else if (!d.take_rounding() && d.take("rna")) {
    d->rounding = Rounding::nearest_away;
  }
  d.take_flag("ftz", flush);
  d.take_flag("sat", saturating);
  d.take_flag("relu", relu);
  d.take_flag("satfinite", finite);
  d.destination(to);
  d.sources(from, is_pair(to) && !is_pair(from) ? 2 : 1);
  if (is_float(from)) {
    if (!is_float(to) && !d->has(to_whole)) d.fail("it needs .rni, .rzi, .rmi or .rpi");
    use(d, is_float(to) ? float_to_float : float_to_integer);
  } else if (is_float(to)) {
    use(d, integer_to_float);
    if (to == Type::f64 && d->rounding != Rounding::nearest_away) d->run = on_each_lane_rounded;
  } else {
    use(d, clamp_integer);
    if (!d->has(saturating)) d->run = widest<resize_integers>();
  }
  if (d->operands[0].rows != (bits_of(to) + 31) / 32) return;
  const bool plain = d->flags == 0 && d->rounding == Rounding::nearest_even;
  if (const Handler fast = plain ? fast_form(to, from) : nullptr) d->run = fast;
  if (const Handler fast = from == Type::f32 ? fast_modified_form(*d) : nullptr) d->run = fast;
}

}  // namespace

Opcodes convert_opcodes() { return {{"cvt", decode_convert}}; }

}  // namespace heddle::emulator::detail
