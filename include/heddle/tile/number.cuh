// The C++ types of elements. NVRTC has no cuda_fp16.h, so the narrow ones are heddle's own; CUDA's work too.
#pragma once

#include "heddle/atom/element.hpp"
#include "heddle/ptx/arithmetic.cuh"
#include "heddle/ptx/target.cuh"

// NOLINTBEGIN(bugprone-reserved-identifier)
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
// NOLINTEND(bugprone-reserved-identifier)

namespace heddle {

template <Type Format>
struct Number;

using f16 = Number<Type::f16>;    ///< IEEE half precision. It has the bits of CUDA's `__half`.
using bf16 = Number<Type::bf16>;  ///< bfloat16. It has the bits of CUDA's `__nv_bfloat16`.
using tf32 = Number<Type::tf32>;  ///< A float of which the tensor cores read 10 bits of fraction.
using e4m3 = Number<Type::e4m3>;  ///< fp8 with 4 bits of exponent. It has no infinity, and reaches 448.
using e5m2 = Number<Type::e5m2>;  ///< fp8 with 5 bits of exponent. It reaches 57344.
using e2m1 = Number<Type::e2m1>;  ///< fp4, packed as `s4` is. It reaches 6, and has neither infinity nor NaN.
using e8m0 = Number<Type::e8m0>;  ///< A block scale: a power of two from 2^-127 to 2^127, or NaN. It rounds up.
using s4 = Number<Type::s4>;      ///< A signed 4-bit integer. In a tile two share a byte, the first in its low half.
using u4 = Number<Type::u4>;      ///< An unsigned 4-bit integer, packed as `s4` is.
using s8 = signed char;           ///< An 8-bit signed integer, by PTX's name.

namespace detail {

/// The result of arithmetic on Narrow elements, held as Wide. promotion.cuh says when that happens.
template <class Wide, class Narrow>
struct Promoted {
  Wide value;

  HEDDLE_HOST_DEVICE operator Wide() const { return value; }
};

/// The type that an element is held in, and the type that it came from. They differ only if it is promoted.
template <class T>
struct Promotion {
  using Wide = T;
  using Narrow = T;
};
template <class W, class N>
struct Promotion<Promoted<W, N>> {
  using Wide = W;
  using Narrow = N;
};

template <class T>
using Unpromoted = typename Promotion<T>::Wide;
template <class T>
using NarrowOf = typename Promotion<T>::Narrow;
template <class T>
inline constexpr bool is_promoted = !same<T, Unpromoted<T>>;

// clang-format off
template <class T> struct Format {};
template <Type F> struct Format<Number<F>> { static constexpr Type type = F; };
template <> struct Format<__half> : Format<f16> {};
template <> struct Format<__nv_bfloat16> : Format<bf16> {};
template <> struct Format<__nv_fp8_e4m3> : Format<e4m3> {};
template <> struct Format<__nv_fp8_e5m2> : Format<e5m2> {};
template <> struct Format<float> { static constexpr Type type = Type::f32; };
template <> struct Format<double> { static constexpr Type type = Type::f64; };
template <> struct Format<s8> { static constexpr Type type = Type::s8; };
template <> struct Format<u8> { static constexpr Type type = Type::u8; };
template <> struct Format<int> { static constexpr Type type = Type::s32; };
template <> struct Format<u32> { static constexpr Type type = Type::u32; };
template <class Wide, class Narrow> struct Format<Promoted<Wide, Narrow>> : Format<Wide> {};

template <Type F> struct Element { using type = Number<F>; };
template <> struct Element<Type::f32> { using type = float; };
template <> struct Element<Type::f64> { using type = double; };
template <> struct Element<Type::s8> { using type = s8; };
template <> struct Element<Type::u8> { using type = u8; };
template <> struct Element<Type::s32> { using type = int; };
template <> struct Element<Type::u32> { using type = u32; };

template <int Bytes> struct Unsigned { using type = u8; };
template <> struct Unsigned<2> { using type = u16; };
template <> struct Unsigned<4> { using type = u32; };
template <> struct Unsigned<8> { using type = u64; };
// clang-format on

template <class T>
concept HasFormat = requires { Format<Mutable<T>>::type; };

template <class To, class From>
HEDDLE_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

template <class T>
using Bits = typename Unsigned<sizeof(T)>::type;

HEDDLE_HOST_DEVICE constexpr int fraction_bits(Type type) { return type_table(type).fraction_bits; }

/// Converts a float to a narrow format in software, rounding to nearest even. As in hardware, fp8 and fp4 saturate,
/// and the others reach infinity.
HEDDLE_HOST_DEVICE inline u32 encode_float(float value, Type type) {
  const int fraction = fraction_bits(type);
  const int sign = bits(type) - 1;
  const int bias = (1 << (sign - fraction - 1)) - 1;
  const u32 all = (1U << sign) - 1;
  const u32 infinity = all >> fraction << fraction;
  const u32 most = type == Type::e2m1   ? all
                   : type == Type::e4m3 ? all - 1
                   : type == Type::e5m2 ? infinity - 1
                                        : infinity;
  const u32 raw = bit_cast<u32>(value);
  const u32 magnitude = raw & 0x7fffffff;
  if (magnitude > 0x7f800000) return all;
  const int exponent = greater(static_cast<int>(magnitude >> 23), 1) - 127 + bias;
  const u32 significand = (magnitude & 0x7fffff) | (magnitude >> 23 != 0 ? 0x800000 : 0);
  const int dropped = lesser(23 - fraction + greater(1 - exponent, 0), 26);
  const u32 rounded = (significand + (1U << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  return raw >> 31 << sign | lesser((static_cast<u32>(greater(exponent - 1, 0)) << fraction) + rounded, most);
}

/// Converts f16, fp8 or fp4 to a float in software. Every value of those formats is a normal float.
HEDDLE_HOST_DEVICE inline float decode_float(u32 raw, Type type) {
  const int fraction = fraction_bits(type);
  const int sign = bits(type) - 1;
  const int bias = (1 << (sign - fraction - 1)) - 1;
  const u32 all = (1U << sign) - 1;
  const u32 magnitude = raw & all;
  const u32 special = type == Type::e2m1 ? all + 1 : type == Type::e4m3 ? all : all >> fraction << fraction;
  const u32 shifted = raw >> sign << 31 | magnitude << (23 - fraction);
  if (magnitude >= special) return bit_cast<float>(shifted | 0x7f800000);
  if (magnitude >> fraction != 0) return bit_cast<float>(shifted + (static_cast<u32>(127 - bias) << 23));
  // No subnormal float takes part, since fast math would flush it to zero.
  const float step = bit_cast<float>(raw >> sign << 31 | static_cast<u32>(128 - bias - fraction) << 23);
  return static_cast<float>(magnitude) * step;
}

}  // namespace detail

/// The `Type` of a C++ element type.
template <class T>
inline constexpr Type type_of = detail::Format<detail::Mutable<T>>::type;

/// The C++ element type of a `Type`.
template <Type Format>
using ElementOf = typename detail::Element<Format>::type;

/// The bits that an element takes in a tile. Any plain type of 1, 2, 4 or 8 bytes can be an element.
template <class T>
inline constexpr int bits_of = 8 * sizeof(T);
template <detail::HasFormat T>
inline constexpr int bits_of<T> = bits(type_of<T>);

/// A number in a format that C++ lacks. It converts to a float, or to an int if it is an integer, and arithmetic is
/// done in that type.
template <Type Format>
struct Number {
  using Bits = typename detail::Unsigned<(heddle::bits(Format) + 7) / 8>::type;

  Bits bits;

  Number() = default;

  /// Rounds to nearest. Integers and fp8 saturate.
  HEDDLE_HOST_DEVICE explicit Number(float value) : bits(static_cast<Bits>(encode(value))) {}

  /// Rounds an element of a promoted fragment back to the type that it came from.
  template <class Wide>
  HEDDLE_HOST_DEVICE Number(detail::Promoted<Wide, Number> result) : Number(static_cast<float>(result.value)) {}

  template <detail::HasFormat Cuda>
    requires(type_of<Cuda> == Format && !detail::same<Cuda, Number>)
  HEDDLE_HOST_DEVICE Number(const Cuda& value) : bits(detail::bit_cast<Bits>(value)) {}

  template <detail::HasFormat Cuda>
    requires(type_of<Cuda> == Format && !detail::same<Cuda, Number>)
  HEDDLE_HOST_DEVICE operator Cuda() const {
    return detail::bit_cast<Cuda>(bits);
  }

  HEDDLE_HOST_DEVICE operator int() const
    requires(is_integer(Format))
  {
    return Format == Type::s4 ? (bits & 7) - (bits & 8) : bits & 15;
  }

  HEDDLE_HOST_DEVICE operator float() const
    requires(!is_integer(Format))
  {
    if constexpr (Format == Type::tf32) return detail::bit_cast<float>(bits & ~u32{0x1fff});
    if constexpr (Format == Type::bf16) return detail::bit_cast<float>(u32{bits} << 16);
    if constexpr (Format == Type::e8m0)
      return detail::bit_cast<float>(u32{bits} << 23 | (bits == 0 || bits == 255 ? 1U << 22 : 0));
#ifdef __CUDA_ARCH__
    if constexpr (Format == Type::f16) return ptx::widen_f16(bits);
    if constexpr (Format == Type::e5m2) return ptx::widen_f16(static_cast<u16>(bits << 8));
    if constexpr (Format == Type::e4m3 && ptx::arch >= 89) return ptx::widen_e4m3(bits);
#endif
    return detail::decode_float(Format == Type::e2m1 ? bits & 15 : bits, Format);
  }

 private:
  HEDDLE_HOST_DEVICE static u32 encode(float value) {
    if constexpr (is_integer(Format)) {
      const float least = Format == Type::s4 ? -8 : 0;
      return value != value ? 0
                            : static_cast<u32>(static_cast<int>(rintf(fminf(fmaxf(value, least), least + 15)))) & 15;
    } else if constexpr (Format == Type::e8m0) {
      const u32 magnitude = detail::bit_cast<u32>(value) & 0x7fffffff;
      return value != value ? 255 : magnitude <= 1U << 22 ? 0 : detail::lesser((magnitude + 0x7fffff) >> 23, 254U);
    } else if constexpr (Format == Type::tf32) {
      const u32 raw = detail::bit_cast<u32>(value);
      return value != value ? 0x7fffe000 : (raw + 0xfff + (raw >> 13 & 1)) & ~u32{0x1fff};
    } else {
#ifdef __CUDA_ARCH__
      if constexpr (Format == Type::f16) return ptx::pack_f16(value, 0);
      if constexpr (Format == Type::bf16) return ptx::pack_bf16(value, 0);
      if constexpr (Format == Type::e4m3 && ptx::arch >= 89) return ptx::pack_e4m3(value, 0);
      if constexpr (Format == Type::e5m2 && ptx::arch >= 89) return ptx::pack_e5m2(value, 0);
#endif
      return detail::encode_float(value, Format);
    }
  }
};

namespace detail {

/// Whether two element types have the same bits, as `f16` and CUDA's `__half` do.
template <class A, class B>
HEDDLE_HOST_DEVICE constexpr bool same_format() {
  if constexpr (HasFormat<A> && HasFormat<B>) return type_of<A> == type_of<B>;
  return same<Unpromoted<A>, Unpromoted<B>>;
}

/// Whether an element of type From must be rounded back to the type that it came from, to serve as a To.
template <class From, class To>
inline constexpr bool demotes_to = is_promoted<From> && !same_format<From, To>() && same_format<NarrowOf<From>, To>();

/// The value in a type that C++ can compute with.
template <class T>
HEDDLE_HOST_DEVICE inline auto widened(T value) {
  if constexpr (is_promoted<T>) {
    return value.value;
  } else if constexpr (!HasFormat<T>) {
    return value;
  } else if constexpr (bits_of<T> >= 32 && type_of<T> != Type::tf32) {
    return value;
  } else if constexpr (is_integer(type_of<T>)) {
    return static_cast<int>(value);
  } else {
    return static_cast<float>(bit_cast<Number<type_of<T>>>(value));
  }
}

}  // namespace detail

/// Converts between element types. It rounds to nearest even, and saturates where the result is an integer or fp8.
/// NaN gives the integer 0.
template <class To, class From>
HEDDLE_HOST_DEVICE inline To number_cast(From from) {
  const auto value = detail::widened(from);
  using Wide = detail::Mutable<decltype(value)>;
  if constexpr (detail::same<To, From>) {
    return from;
  } else if constexpr (detail::is_promoted<To>) {
    return To{number_cast<detail::Unpromoted<To>>(value)};
  } else if constexpr (!detail::HasFormat<To> || detail::same<To, float> || detail::same<To, double>) {
    return static_cast<To>(value);
  } else if constexpr (!is_integer(type_of<To>) || bits_of<To> == 4) {
    return detail::bit_cast<To>(Number<type_of<To>>(static_cast<float>(value)));
  } else {
    constexpr bool is_signed = type_of<To> == Type::s8 || type_of<To> == Type::s32;
    constexpr i64 least = is_signed ? -(i64{1} << (bits_of<To> - 1)) : 0;
    constexpr i64 most = least + (i64{1} << bits_of<To>)-1;
    if constexpr (detail::same<Wide, float> && bits_of<To> == 8) {
      return value != value ? To{} : static_cast<To>(rintf(fminf(fmaxf(value, least), most)));
    } else if constexpr (detail::same<Wide, float> || detail::same<Wide, double>) {
      return value != value ? To{} : static_cast<To>(rint(fmin(fmax(double{value}, double{least}), double{most})));
    } else if constexpr (detail::same<Wide, u64> || detail::same<Wide, unsigned long>) {
      return static_cast<To>(detail::lesser<u64>(value, most));
    } else {
      return static_cast<To>(detail::lesser(detail::greater(static_cast<i64>(value), least), most));
    }
  }
}

}  // namespace heddle
