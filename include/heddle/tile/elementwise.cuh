// Work on each element of a fragment.
//
// The first fragment decides who holds the result. Any other may have its slots in another order, or be one column or
// one row that is repeated across the tile, as long as every thread already has the elements that it needs.
#pragma once

#include "heddle/solve/sentences.hpp"
#include "heddle/tile/fragment.cuh"

namespace heddle {
namespace detail {

/// slot of `lead` -> slot of `other` with the matching element.
HEDDLE_HOST_DEVICE constexpr Layout matching_slots(const Ownership& lead, const Ownership& other) {
  Ownership wanted = lead;
  if (other.cols == 1 && lead.cols > 1) wanted = project(lead, Each::row);
  if (other.rows == 1 && lead.rows > 1) wanted = project(wanted, Each::col);
  const ConvertPlan plan = plan_convert(other, wanted, 32);
  if (plan.refusal) return plan.refusal;
  if (plan.route != ConvertRoute::rename)
    return Refusal{"other threads hold the matching elements: convert() it first"};
  return plan.unpack;
}

template <class Lead, class Other>
struct Matching {
  static constexpr Layout slots =
      same<Lead, Other> ? Layout(Lead::values, 1) : matching_slots(Lead::value(), Other::value());
  static constexpr bool possible = !slots.refusal.sentence;
};

template <class Lead, class T, class O>
HEDDLE_DEVICE T matching(const Fragment<T, O>& other, int slot) {
  if constexpr (Matching<Lead, O>::possible) {
    return other[lift([] { return Matching<Lead, O>::slots; })(slot)];
  } else {
    HEDDLE_FAIL("heddle: the fragments do not line up", "an operand ", O::value(), " cannot join ", Lead::value(), ": ",
                Matching<Lead, O>::slots.refusal);
    return {};
  }
}

template <class Lead, class Scalar>
HEDDLE_DEVICE Scalar matching(const Scalar& scalar, int /*slot*/) {
  return scalar;
}

template <class T>
inline constexpr bool is_partial = false;
template <class T, class O>
inline constexpr bool is_partial<Fragment<T, O>> = O::partial;

/// `map` without the rule about partial sums.
template <class Function, class T, class O, class... More>
HEDDLE_DEVICE auto each_slot(Function function, const Fragment<T, O>& lead, const More&... more) {
  Fragment<Mutable<decltype(function(lead[0], matching<O>(more, 0)...))>, O> result{};
#pragma unroll
  for (int slot = 0; slot < O::values; ++slot) result.set(slot, function(lead[slot], matching<O>(more, slot)...));
  return result;
}

template <class First, class... More>
HEDDLE_HOST_DEVICE constexpr bool all_whole() {
  if constexpr (is_partial<First>) {
    HEDDLE_FAIL("heddle: this operation would be wrong on partial sums", explain_partial(First::Holders::value()));
    return false;
  } else if constexpr (sizeof...(More) > 0) {
    return all_whole<More...>();
  } else {
    return true;
  }
}

template <bool Linear, class Left, class Right>
HEDDLE_HOST_DEVICE constexpr bool may_combine() {
  if constexpr (Linear) {
    return true;
  } else {
    return all_whole<Left, Right>();
  }
}

}  // namespace detail

/// The fragment of `function(element, more...)`, whose type is the function's. `more` are fragments or scalars.
template <class Function, class Lead, class... More>
  requires detail::is_fragment<Lead> || detail::any_invalid<Lead>
HEDDLE_DEVICE auto map(Function function, const Lead& lead, const More&... more) {
  if constexpr (detail::any_invalid<Lead, More...>) {
    return Invalid{};
  } else if constexpr (!detail::all_whole<Lead, More...>()) {
    return Invalid{};
  } else {
    return detail::each_slot(function, lead, more...);
  }
}

/// The fragment of `function(element, row, col)`.
template <class Function, class Lead>
HEDDLE_DEVICE auto map_with_coordinates(Function function, const Lead& lead) {
  if constexpr (detail::any_invalid<Lead>) {
    return Invalid{};
  } else {
    int slot = 0;
    return map(
        [&](typename Lead::Element value) {
          const auto [row, col] = Lead::coordinate(slot++);
          return function(value, row, col);
        },
        lead);
  }
}

/// Gives every element the value. Of partial sums, the first term takes it and the others become zero.
template <class T, class O, class U>
HEDDLE_DEVICE void fill(Fragment<T, O>& to, U value) {
  T term = number_cast<T>(value);
  if constexpr (O::partial) {
    if (lift([] { return O::value().terms; })(thread_in_group<O::threads>() % O::threads) != 0) term = T{};
  }
#pragma unroll
  for (int slot = 0; slot < O::values; ++slot) to.set(slot, term);
}

template <class U>
HEDDLE_DEVICE void fill(Invalid /*to*/, U /*value*/) {}

/// Converts every element as `number_cast` does, two at a time where the hardware can. Partial sums may be rounded to
/// a float of 16 bits or more, but not to a type that saturates.
template <class U, class T, class O>
HEDDLE_DEVICE auto cast(const Fragment<T, O>& from) {
  if constexpr (detail::same<T, U>) {
    return from;
  } else if constexpr (O::partial && (bits_of<U> < 16 || detail::same<U, int> || detail::same<U, u32>)) {
    detail::all_whole<Fragment<T, O>>();
    return Invalid{};
  } else if constexpr ((detail::same<U, s8> || detail::same<U, u8>) && O::values % 4 == 0 &&
                       (detail::same<T, float> || detail::same<T, int>)) {
    const auto whole = [&](int slot) {
      if constexpr (detail::same<T, float>) {
        return __float2int_rn(from[slot]);  // Which saturates, and gives 0 for NaN.
      } else {
        return from[slot];
      }
    };
    Fragment<U, O> to;
#pragma unroll
    for (int slot = 0; slot < O::values; slot += 4) {
      const u32 upper = ptx::pack_bytes<detail::same<U, s8>>(whole(slot + 2), whole(slot + 3), 0);
      to.words[slot / 4] = ptx::pack_bytes<detail::same<U, s8>>(whole(slot), whole(slot + 1), upper);
    }
    return to;
  } else {
    Fragment<U, O> to{};
    constexpr bool in_pairs = [] {
      if constexpr (detail::HasFormat<U> && detail::same<T, float>) {
        return !is_integer(type_of<U>) && (bits_of<U> == 16 || (bits_of<U> == 8 && ptx::arch >= 89));
      }
      return false;
    }();
    constexpr int paired = in_pairs ? O::values / 2 * 2 : 0;
    if constexpr (in_pairs) {
#pragma unroll
      for (int slot = 0; slot < paired; slot += 2) {
        u32 pair = 0;
        if constexpr (type_of<U> == Type::f16) pair = ptx::pack_f16(from[slot], from[slot + 1]);
        if constexpr (type_of<U> == Type::bf16) pair = ptx::pack_bf16(from[slot], from[slot + 1]);
        if constexpr (type_of<U> == Type::e4m3) pair = ptx::pack_e4m3(from[slot], from[slot + 1]);
        if constexpr (type_of<U> == Type::e5m2) pair = ptx::pack_e5m2(from[slot], from[slot + 1]);
        detail::write_field<2 * bits_of<U>>(to.words, slot / 2, pair);
      }
    }
#pragma unroll
    for (int slot = paired; slot < O::values; ++slot) to.set(slot, from[slot]);
    return to;
  }
}

template <class U>
HEDDLE_DEVICE Invalid cast(Invalid /*from*/) {
  return {};
}

// Arithmetic keeps the left side's type. It is allowed on partial sums only where it commutes with the sum: scaling
// them, and adding two that are split alike.
// clang-format off
#define HEDDLE_OPERATOR(op, linear)                                                                  \
  template <class T, class O, class Right>                                                           \
  HEDDLE_DEVICE auto operator op(const Fragment<T, O>& left, const Right& right) {         \
    if constexpr (detail::any_invalid<Right>) {                                                      \
      return Invalid{};                                                                              \
    } else if constexpr (!detail::may_combine<(linear), Fragment<T, O>, Right>()) {                  \
      return Invalid{};                                                                              \
    } else {                                                                                         \
      using Operand = decltype(detail::matching<O>(right, 0));                                       \
      const auto apply = [](T a, Operand b) { return number_cast<T>(detail::widened(a) op detail::widened(b)); }; \
      return detail::each_slot(apply, left, right);                                                  \
    }                                                                                                \
  }                                                                                                  \
  template <class T, class O, class Right>                                                           \
  HEDDLE_DEVICE Fragment<T, O>& operator op##=(Fragment<T, O>& left, const Right& right) {        \
    if constexpr (!detail::any_invalid<decltype(left op right)>) left = left op right;               \
    return left;                                                                                     \
  }                                                                                                  \
  template <class Right>                                                                             \
  HEDDLE_DEVICE Invalid operator op(Invalid /*left*/, const Right& /*right*/) {                      \
    return {};                                                                                       \
  }                                                                                                  \
  template <class Right>                                                                             \
  HEDDLE_DEVICE Invalid operator op##=(Invalid /*left*/, const Right& /*right*/) {                 \
    return {};                                                                                       \
  }
HEDDLE_OPERATOR(+, (detail::same<Fragment<T, O>, Right>))
HEDDLE_OPERATOR(-, (detail::same<Fragment<T, O>, Right>))
HEDDLE_OPERATOR(*, !detail::is_partial<Right>)
HEDDLE_OPERATOR(/, !detail::is_partial<Right>)
// clang-format on
#undef HEDDLE_OPERATOR

}  // namespace heddle
