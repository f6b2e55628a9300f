// Arithmetic on f32 and f64. The .approx forms use the host's functions, which lie within the documented error.
#include <algorithm>

#include "emulator/isa/lanewise.hpp"
#include "emulator/isa/numeric.hpp"

namespace heddle::emulator::detail {
namespace {

enum Flag : U32 { flush = 1, saturating = 2, propagate_nan = 4, xor_sign = 8, approximate = 16 };
enum FloatOperation : U8 {
  add,
  sub,
  mul,
  fma,
  mad,
  div,
  rcp,
  sqrt,
  rsqrt,
  sin,
  cos,
  lg2,
  ex2,
  tanh,
  abs,
  neg,
  min,
  max,
  copysign
};
constexpr std::array<std::string_view, 19> operation_names{"add",  "sub",   "mul", "fma", "mad",     "div", "rcp",
                                                           "sqrt", "rsqrt", "sin", "cos", "lg2",     "ex2", "tanh",
                                                           "abs",  "neg",   "min", "max", "copysign"};

// clang-format off
template <class T> T sum(T a, T b) { return canonical(a + b); }
template <class T> T difference(T a, T b) { return canonical(a - b); }
template <class T> T product(T a, T b) { return canonical(a * b); }
template <class T> T quotient(T a, T b) { return canonical(a / b); }
template <class T> T fused(T a, T b, T c) { return canonical(std::fma(a, b, c)); }
template <class T> T reciprocal(T a) { return canonical(1 / a); }
template <class T> T root(T a) { return canonical(std::sqrt(a)); }
template <class T> T magnitude_of(T a) { return canonical(std::abs(a)); }
template <class T> T negative(T a) { return canonical(-a); }
float reciprocal_root(float a) { return canonical(static_cast<float>(1 / std::sqrt(double{a}))); }
float power_of_two(float a) { return canonical(std::exp2(a)); }
float logarithm(float a) { return canonical(std::log2(a)); }
float sine(float a) { return canonical(std::sin(a)); }
float cosine(float a) { return canonical(std::cos(a)); }
// clang-format on

// div.approx multiplies by the reciprocal, which is 0 for the largest divisors. So it divides by infinity there.
float approximate_quotient(float a, float b) {
  const U32 bits = std::bit_cast<U32>(b), magnitude = bits & 0x7FFFFFFF;
  const bool huge = magnitude - std::bit_cast<U32>(0x1p126F) - 1 < 0x7F800000 - std::bit_cast<U32>(0x1p126F);
  return canonical(a / as_float(huge ? (bits & 0x80000000) | 0x7F800000 : bits));
}

// This is pick_extreme in a form that vectorises. The keys order floats as integers, with -0 below +0.
template <bool maximum>
float plain_extreme(float a, float b) {
  const auto key = [](float value) {
    const I32 bits = std::bit_cast<I32>(value), loser = maximum ? INT32_MIN : INT32_MAX;
    return (bits & INT32_MAX) > 0x7F800000 ? loser : bits ^ (bits >> 31 & INT32_MAX);
  };
  const I32 best = maximum ? std::max(key(a), key(b)) : std::min(key(a), key(b));
  return canonical(std::bit_cast<float>(best ^ (best >> 31 & INT32_MAX)));
}

template <auto operation, class... Floats>
float flushing(Floats... values) {
  return flush_float(operation(flush_float(values)...));
}

template <auto operation>
Handler in_rounding_mode(const Instruction& in) {
  return in.rounding == Rounding::nearest_even ? vectorised<operation>() : on_rows_rounded<operation>;
}

template <auto operation>
Handler float_handler(const Instruction& in) {
  const auto flushed = [&in]<class... Floats>(float (* /*signature*/)(Floats...)) {
    return in_rounding_mode<flushing<operation, Floats...>>(in);
  };
  return in.has(flush) ? flushed(operation) : in_rounding_mode<operation>(in);
}

// The vectorised handler of an instruction on f32, or null.
Handler fast_float_form(const Instruction& in) {
  if (in.has(saturating | propagate_nan | xor_sign)) return nullptr;
  switch (static_cast<FloatOperation>(in.mode)) {
    case add: return float_handler<sum<float>>(in);
    case sub: return float_handler<difference<float>>(in);
    case mul: return float_handler<product<float>>(in);
    case fma:
    case mad: return float_handler<fused<float>>(in);
    case div: return in.has(approximate) ? float_handler<approximate_quotient>(in) : float_handler<quotient<float>>(in);
    case rcp: return float_handler<reciprocal<float>>(in);
    case sqrt: return float_handler<root<float>>(in);
    case rsqrt: return float_handler<reciprocal_root>(in);
    case sin: return float_handler<sine>(in);
    case cos: return float_handler<cosine>(in);
    case lg2: return float_handler<logarithm>(in);
    case ex2: return float_handler<power_of_two>(in);
    case abs: return float_handler<magnitude_of<float>>(in);
    case neg: return float_handler<negative<float>>(in);
    case min: return float_handler<plain_extreme<false>>(in);
    case max: return float_handler<plain_extreme<true>>(in);
    default: return nullptr;
  }
}

Handler fast_double_form(const Instruction& in) {
  if (in.flags != 0) return nullptr;
  switch (static_cast<FloatOperation>(in.mode)) {
    case add: return in_rounding_mode<sum<double>>(in);
    case sub: return in_rounding_mode<difference<double>>(in);
    case mul: return in_rounding_mode<product<double>>(in);
    case fma:
    case mad: return in_rounding_mode<fused<double>>(in);
    case div: return in_rounding_mode<quotient<double>>(in);
    case rcp: return in_rounding_mode<reciprocal<double>>(in);
    case sqrt: return in_rounding_mode<root<double>>(in);
    case abs: return vectorised<magnitude_of<double>>();
    case neg: return vectorised<negative<double>>();
    default: return nullptr;
  }
}

template <class T>
T extreme(const Instruction& in, T a, T b) {
  if (!in.has(xor_sign)) return static_cast<T>(pick_extreme(a, b, in.mode == max, in.has(propagate_nan)));
  const auto magnitude = static_cast<T>(pick_extreme(std::abs(a), std::abs(b), in.mode == max, in.has(propagate_nan)));
  return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
}

template <class T>
T compute(const Instruction& in, T a, T b, T c) {
  switch (static_cast<FloatOperation>(in.mode)) {
    case add: return a + b;
    case sub: return a - b;
    case mul: return a * b;
    case fma:
    case mad: return std::fma(a, b, c);
    // div.approx multiplies by the reciprocal, which is 0 for the largest divisors.
    case div: return in.has(approximate) && std::abs(b) > 0x1p126 ? a * std::copysign(T{0}, b) : a / b;
    case rcp: return 1 / a;
    case sqrt: return std::sqrt(a);
    case rsqrt: return static_cast<T>(1 / std::sqrt(double{a}));
    case sin: return std::sin(a);
    case cos: return std::cos(a);
    case lg2: return std::log2(a);
    case ex2: return std::exp2(a);
    case tanh: return std::tanh(a);
    case abs: return std::abs(a);
    case neg: return -a;
    case min:
    case max: return extreme(in, a, b);
    case copysign: break;
  }
  return std::copysign(b, a);
}

U64 on_floats(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const auto flushed = [&in](U64 bits) { return in.has(flush) ? flush_subnormal(bits, Type::f32) : bits; };
  float result = compute(in, as_float(flushed(a)), as_float(flushed(b)), as_float(flushed(c)));
  if (in.has(saturating)) result = saturate(result);
  return flushed(std::bit_cast<U32>(in.mode == copysign ? result : canonical(result)));
}

U64 on_float_pairs(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  return on_floats(in, a >> 32, b >> 32, c >> 32, 0) << 32 | on_floats(in, a, b, c, 0);
}

// `count` is 1 if it compares magnitudes.
U64 extreme_of_three(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  const U64 kept = low_bits(32 - in.count);
  return on_floats(in, on_floats(in, a & kept, b & kept, 0, 0), c & kept, 0, 0);
}

U64 on_doubles(const Instruction& in, U64 a, U64 b, U64 c, U64 /*d*/) {
  if (!in.has(flush)) return std::bit_cast<U64>(compute(in, as_double(a), as_double(b), as_double(c)));
  // rcp.approx.ftz and rsqrt.approx.ftz see and make only the upper word.
  const double result = compute(in, as_double(flush_subnormal(a, Type::f64) & ~low_bits(32)), 0.0, 0.0);
  return std::isnan(result) ? 0x7FFFFFFF00000000
                            : flush_subnormal(std::bit_cast<U64>(result), Type::f64) & ~low_bits(32);
}

U64 classify(const Instruction& in, U64 a, U64 /*b*/, U64 /*c*/, U64 /*d*/) {
  const int kind = in.type == Type::f32 ? std::fpclassify(as_float(a)) : std::fpclassify(as_double(a));
  const std::array answers{kind != FP_INFINITE && kind != FP_NAN, kind == FP_INFINITE, kind != FP_NAN, kind == FP_NAN,
                           kind == FP_NORMAL || kind == FP_ZERO,  kind == FP_SUBNORMAL};
  return answers[in.mode] ? 1 : 0;
}

void decode_test(Decoder& d) {
  d->mode = d.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  d->type = d.take_type({Type::f32, Type::f64});
  d.destination(Type::pred);
  d.source(d->type);
  use(d, classify);
}

// The forms that sm_100 adds: pairs of floats, and min and max of three.
bool decode_wider_form(Decoder& d, U8 operation) {
  const bool of_three = (operation == min || operation == max) && d->statement->operands.size() == 4;
  if (!of_three && (operation > fma || !d.take("f32x2"))) return false;
  d.require(100);
  d->mode = operation;
  d.take_flag("ftz", flush);
  if (of_three) {
    d->type = d.take_type({Type::f32});
    d.take_flag("NaN", propagate_nan);
    d->count = d.take("abs") ? 1 : 0;
  } else {
    d->type = Type::b64;
    d.take_rounding();
  }
  take_operands(d, of_three || operation == fma ? 3 : 2);
  use(d, of_three ? extreme_of_three : on_float_pairs);
  if (d->rounding != Rounding::nearest_even) d->run = on_each_lane_rounded;
  return true;
}

}  // namespace

void decode_float(Decoder& d) {
  const auto operation = static_cast<U8>(std::ranges::find(operation_names, d.opcode()) - operation_names.begin());
  if (decode_wider_form(d, operation)) return;
  d->type = d.take_type({Type::f32, Type::f64, Type::f16, Type::f16x2, Type::bf16, Type::bf16x2});
  if (d->type != Type::f32 && d->type != Type::f64) return decode_half(d);
  d->mode = operation;
  if (operation <= sqrt) d.take_rounding();
  if (operation >= div && operation <= tanh) d.take_flag("approx", approximate);
  if (d->type == Type::f32 || d->has(approximate)) d.take_flag("ftz", flush);
  if (d->type == Type::f32 && operation <= mad) d.take_flag("sat", saturating);
  if (operation == div) d.take("full");
  if (operation == min || operation == max) {
    d.take_flag("NaN", propagate_nan);
    d.take_flag("xorsign", xor_sign);
    if (d->has(xor_sign)) d.expect("abs");
  }
  const int sources = operation == fma || operation == mad ? 3 : 2;
  take_operands(d, operation >= rcp && operation <= neg ? 1 : sources);
  use(d, d->type == Type::f32 ? on_floats : on_doubles);
  if (d->rounding != Rounding::nearest_even) d->run = on_each_lane_rounded;
  if (const Handler fast = d->type == Type::f32 ? fast_float_form(*d) : fast_double_form(*d)) d->run = fast;
}

// The opcodes that integers have too come here through their family.
Opcodes float_opcodes() {
  Opcodes opcodes{{"testp", decode_test}};
  for (const FloatOperation operation : {fma, rcp, sqrt, rsqrt, sin, cos, lg2, ex2, tanh, copysign}) {
    opcodes.push_back({operation_names[operation], decode_float});
  }
  return opcodes;
}

}  // namespace heddle::emulator::detail
