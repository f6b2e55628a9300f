// Integer arithmetic.
#include <algorithm>
#include <limits>

#include "emulator/isa/lanewise.hpp"

namespace heddle::emulator::detail {
namespace {

__extension__ using Wide = __int128;

enum Flag : U32 { saturating = 1, relu = 2, carry_in = 4, carry_out = 8 };
enum Part : U8 { low_half, high_half, both_halves };

// clang-format off
template <class T> T add(T a, T b) { return a + b; }
template <class T> T subtract(T a, T b) { return a - b; }
template <class T> T multiply(T a, T b) { return a * b; }
template <class T> T multiply_add(T a, T b, T c) { return a * b + c; }
template <class T> T negate(T a) { return -a; }
template <class T> T minimum(T a, T b) { return a < b ? a : b; }
template <class T> T maximum(T a, T b) { return a < b ? b : a; }
template <class Result, class T> Result multiply_wide(T a, T b) { return Result{a} * b; }
template <class Result, class T> Result multiply_add_wide(T a, T b, Result c) { return static_cast<U64>(Result{a} * b) + c; }
template <class Result, class T> U32 multiply_high(T a, T b) { return static_cast<U32>(Result{a} * b >> 32); }
template <class T> T magnitude(T a) { return a >> (8 * sizeof(T) - 1) != 0 ? -a : a; }
// clang-format on

// The results for a zero divisor are the hardware's. A divisor of -1 would overflow on the host.
template <class T, bool gives_remainder>
T divide(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return gives_remainder ? 0 : static_cast<T>(-static_cast<U64>(a));
  return gives_remainder ? a % b : a / b;
}

Wide value_of(U64 bits, Type type) {
  return is_signed(type) ? Wide{static_cast<I64>(extend(bits, type))} : Wide{extend(bits, type)};
}

U64 finish(const Instruction& in, Wide value) {
  if (in.has(saturating))
    value = std::clamp<Wide>(value, std::numeric_limits<I32>::min(), std::numeric_limits<I32>::max());
  return static_cast<U64>(in.has(relu) && value < 0 ? 0 : value);
}

// Applies an operation on whole numbers to a value, or to both halves of a pair.
template <Wide (*operation)(Wide, Wide)>
U64 binary(const Instruction& in, U64 a, U64 b, U64 /*c*/, U64 /*d*/) {
  const Type type = element_of(in.type);
  const auto apply = [&](U32 shift) {
    return finish(in, operation(value_of(a >> shift, type), value_of(b >> shift, type)));
  };
  return is_pair(in.type) ? (apply(0) & 0xFFFF) | apply(16) << 16 : apply(0);
}

Wide absolute(Wide a, Wide /*unused*/) { return a < 0 ? -a : a; }
Wide negative(Wide a, Wide /*unused*/) { return -a; }

U64 product_part(const Instruction& in, U64 a, U64 b) {
  __extension__ using Unsigned = unsigned __int128;
  const Unsigned product = static_cast<Unsigned>(value_of(a, in.type)) * static_cast<Unsigned>(value_of(b, in.type));
  return static_cast<U64>(in.mode == high_half ? product >> bits_of(in.type) : product);
}

U64 product_sum(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const U64 product = product_part(in, a, b);
  return in.has(saturating) ? finish(in, value_of(product, in.type) + value_of(c, in.type)) : product + c;
}

U64 product_sum_24(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const auto narrow = [&](U64 bits) {
    return is_signed(in.type) ? sign_extend(bits, 24) : static_cast<I64>(bits & low_bits(24));
  };
  const I64 product = narrow(a) * narrow(b);
  return finish(in, value_of(in.mode == high_half ? product >> 16 : product, in.type) + value_of(c, in.type));
}

U64 absolute_difference(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  return c + static_cast<U64>(absolute(value_of(a, in.type) - value_of(b, in.type), 0));
}

// dp4a and dp2a: `count` products, with the bytes of b starting at `mode`.
U64 dot_product(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const U32 width = 32 / in.count;
  for (U32 i = 0; i < in.count; ++i) {
    const U64 left = is_signed(in.type) ? sign_extend(a >> (i * width), width) : a >> (i * width) & low_bits(width);
    c += left * extend(b >> (8 * (in.mode + i)), is_signed(in.source_type) ? Type::s8 : Type::u8);
  }
  return c;
}

// The extended-precision forms. A subtraction adds the complement, so its flag holds "no borrow".
template <bool subtracts>
void add_with_carry(Warp& warp, const Instruction& in) {
  const Operand flag{.slot = carry_predicate, .constant = false};
  const U64 width = low_bits(bits_of(in.type));
  const bool multiplies = in.operands.size() == 4;
  Mask carries = 0;
  for (const U32 lane : Lanes{warp.mask}) {
    U64 a = warp.read(in.operands[1], lane);
    if (multiplies) a = product_part(in, a, warp.read(in.operands[2], lane));
    const U64 b = warp.read(in.operands.back(), lane) ^ (subtracts ? width : 0);
    const U64 carry = in.has(carry_in) ? warp.predicate(flag) >> lane & 1 : U64{subtracts};
    const Wide sum = Wide{a & width} + (b & width) + carry;
    carries |= sum > width ? lane_bit(lane) : 0;
    warp.write(in.operands[0], lane, static_cast<U64>(sum));
  }
  if (in.has(carry_out)) warp.write_predicate(flag, carries);
}

void take_integer_type(Decoder& d) {
  d->type = d.take_type({Type::u16, Type::s16, Type::u32, Type::s32, Type::u64, Type::s64, Type::u16x2, Type::s16x2});
  if (is_pair(d->type)) d.require(90);
}

bool take_carry(Decoder& d) {
  d.take_flag("cc", carry_out);
  if (d.opcode().ends_with('c')) d->flags |= carry_in;
  return d->has(carry_in | carry_out);
}

void decode_add(Decoder& d) {
  take_integer_type(d);
  take_operands(d, 2);
  const bool subtracts = d.opcode().starts_with("sub");
  if (take_carry(d)) {
    d->run = subtracts ? add_with_carry<true> : add_with_carry<false>;
    return;
  }
  d.take_flag("sat", saturating);
  use(d, subtracts ? binary<subtract<Wide>> : binary<add<Wide>>);
  subtracts ? prefer_vectorised<subtract<U32>, subtract<U64>>(d) : prefer_vectorised<add<U32>, add<U64>>(d);
  // The upper half of a 16-bit register is never read.
  if (bits_of(d->type) == 16 && d->flags == 0)
    d->run = subtracts ? vectorised<subtract<U32>>() : vectorised<add<U32>>();
}

void decode_multiply(Decoder& d) {
  const bool adds = d.opcode().starts_with("mad");
  d->mode = d.take_one({"lo", "hi", "wide"});
  d->type = d.take_type({Type::u16, Type::s16, Type::u32, Type::s32, Type::u64, Type::s64});
  const Type result = d->mode == both_halves && bits_of(d->type) == 32 ? Type::b64 : d->type;
  d.destination(result);
  d.sources(d->type, 2);
  if (adds) d.source(result);
  if (adds && take_carry(d)) {
    d->run = add_with_carry<false>;
    return;
  }
  d.take_flag("sat", saturating);
  if (d.opcode().ends_with("24")) return use(d, product_sum_24);
  use(d, product_sum);
  if (d->flags != 0) return;
  const bool has_sign = is_signed(d->type);
  if (d->mode == low_half && bits_of(d->type) == 64) {
    d->run = adds ? vectorised<multiply_add<U64>>() : vectorised<multiply<U64>>();
  } else if (d->mode == low_half) {
    d->run = adds ? vectorised<multiply_add<U32>>() : vectorised<multiply<U32>>();
  } else if (result == Type::b64 && adds) {
    d->run = has_sign ? vectorised<multiply_add_wide<I64, I32>>() : vectorised<multiply_add_wide<U64, U32>>();
  } else if (result == Type::b64) {
    d->run = has_sign ? vectorised<multiply_wide<I64, I32>>() : vectorised<multiply_wide<U64, U32>>();
  } else if (bits_of(d->type) == 32 && !adds) {
    d->run = has_sign ? vectorised<multiply_high<I64, I32>>() : vectorised<multiply_high<U64, U32>>();
  }
}

void decode_extreme(Decoder& d) {
  take_integer_type(d);
  take_operands(d, 2);
  d.take_flag("relu", relu);
  const bool least = d.opcode() == "min";
  use(d, least ? binary<minimum<Wide>> : binary<maximum<Wide>>);
  if (is_signed(d->type)) {
    least ? prefer_vectorised<minimum<I32>, minimum<I64>>(d) : prefer_vectorised<maximum<I32>, maximum<I64>>(d);
  } else {
    least ? prefer_vectorised<minimum<U32>, minimum<U64>>(d) : prefer_vectorised<maximum<U32>, maximum<U64>>(d);
  }
}

template <LaneFunction function, int sources>
void decode_plain(Decoder& d) {
  take_integer_type(d);
  take_operands(d, sources);
  use(d, function);
}

void decode_negate(Decoder& d) {
  decode_plain<binary<negative>, 1>(d);
  prefer_vectorised<negate<U32>, negate<U64>>(d);
}

void decode_absolute(Decoder& d) {
  decode_plain<binary<absolute>, 1>(d);
  if (is_signed(d->type)) prefer_vectorised<magnitude<U32>, magnitude<U64>>(d);
}

template <bool gives_remainder>
void decode_divide(Decoder& d) {
  decode_plain<binary<divide<Wide, gives_remainder>>, 2>(d);
  is_signed(d->type) ? prefer_vectorised<divide<I32, gives_remainder>, divide<I64, gives_remainder>>(d)
                     : prefer_vectorised<divide<U32, gives_remainder>, divide<U64, gives_remainder>>(d);
}

void decode_dot_product(Decoder& d) {
  d->count = d.opcode() == "dp4a" ? 4 : 2;
  if (d->count == 2) d->mode = 2 * d.take_one({"lo", "hi"});
  d->type = d.take_type({Type::u32, Type::s32});
  d->source_type = d.take_type({Type::u32, Type::s32});
  take_operands(d, 3);
  use(d, dot_product);
}

template <DecodeFunction for_integers>
void by_type(Decoder& d) {
  d.has_float_type() || std::ranges::count(d->statement->modifiers, "f32x2") != 0 ? decode_float(d) : for_integers(d);
}

}  // namespace

Opcodes integer_opcodes() {
  return {{"add", by_type<decode_add>},
          {"sub", by_type<decode_add>},
          {"addc", decode_add},
          {"subc", decode_add},
          {"mul", by_type<decode_multiply>},
          {"mad", by_type<decode_multiply>},
          {"madc", decode_multiply},
          {"mul24", decode_multiply},
          {"mad24", decode_multiply},
          {"min", by_type<decode_extreme>},
          {"max", by_type<decode_extreme>},
          {"neg", by_type<decode_negate>},
          {"abs", by_type<decode_absolute>},
          {"div", by_type<decode_divide<false>>},
          {"rem", decode_divide<true>},
          {"sad", decode_plain<absolute_difference, 3>},
          {"dp4a", decode_dot_product},
          {"dp2a", decode_dot_product}};
}

}  // namespace heddle::emulator::detail
