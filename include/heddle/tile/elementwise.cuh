// Work on each element of a fragment.
//
// The first fragment decides who holds the result. Any other may have its slots in another order, or be one column or
// one row that is repeated across the tile, as long as every thread already has the elements that it needs. A column
// with a row gives their whole tile.
#pragma once

#include "heddle/solve/explain_fragments.hpp"
#include "heddle/tile/fragment.cuh"
#include "heddle/tile/global.cuh"
#include "heddle/tile/pairs.cuh"
#include "heddle/tile/shared.cuh"

namespace heddle {
namespace detail {

template <class T>
concept ScalarOperand = !is_fragment<T> && !any_invalid<T>;

template <class Operand>
HEDDLE_HOST_DEVICE constexpr void refuse_memory() {
  static_assert(any_invalid<Operand>,
                "heddle: this works on a fragment, in registers; bring a tile there with load(tile, arrangement)");
}

/// The type that C++ computes with for a fragment's elements. Anything else is refused later, and gives float here.
template <class Operand>
struct WideElement {
  using type = float;
};
template <class T, class O>
struct WideElement<Fragment<T, O>> {
  using type = Widened<T>;
};

/// A zero of the type that holds both T and the other operands.
template <class T, class... More>
HEDDLE_HOST_DEVICE constexpr T common_type() {
  return {};
}
template <class T, class Next, class... More>
HEDDLE_HOST_DEVICE constexpr auto common_type(const Next* /*next*/, const More*... more) {
  using U = Either<is_fragment<Next>, typename WideElement<Next>::type, Next>;
  return common_type<Unpromoted<ResultType<'+', T, U, !is_fragment<Next>>>>(more...);
}

/// One function of an overloaded name such as `maximum`, from which no type can be deduced. It is the overload for the
/// type that holds all the operands, and its result is promoted as that of an operator would be.
template <class Lead, class... More>
struct Overload {
  using First = typename WideElement<Lead>::type;
  using Common = decltype(common_type<First>(static_cast<const More*>(nullptr)...));
  using Function = Common (*)(Common, Either<true, Common, More>...);

  Function function;

  HEDDLE_DEVICE Overload(Function chosen) : function(chosen) {}

  template <class... Elements>
  HEDDLE_DEVICE auto operator()(Elements... elements) const {
    return number_cast<PromotedFrom<Common, First>>(function(number_cast<Common>(elements)...));
  }
};

/// slot of `lead` -> slot of `other` with the entry for that element's block.
HEDDLE_HOST_DEVICE constexpr Layout matching_slots(const Ownership& lead, const Ownership& other) {
  const bool same_size = lead.rows == other.rows && lead.cols == other.cols;
  const Ownership wanted = same_size ? lead : project(lead, {lead.rows / other.rows, lead.cols / other.cols});
  const ConvertPlan plan = plan_convert(other, wanted, 32);
  if (plan.refusal) return plan.refusal;
  if (plan.route != ConvertRoute::rename)
    return Refusal{"other threads hold the matching elements: convert() it first"};
  return plan.unpack;
}

/// The same for an operand that may be repeated without a `broadcast`: a row, a column or one element.
HEDDLE_HOST_DEVICE constexpr Layout repeated_slots(const Ownership& lead, const Ownership& other) {
  if ((other.rows == 1 || other.rows == lead.rows) && (other.cols == 1 || other.cols == lead.cols))
    return matching_slots(lead, other);
  if (other.rows >= lead.rows && other.cols >= lead.cols)
    return Refusal{"the first fragment sets the result's size, so put the larger one first"};
  return Refusal{
      "it must be of that size, or one row or column of it; cut both with .tile<rows, cols>(i, j), or give each "
      "element to a block with broadcast(operand, first.owners)"};
}

template <class Lead, class Other>
struct Matching {
  static constexpr Layout slots =
      same<Lead, Other> ? Layout(Lead::values, 1) : repeated_slots(Lead::value(), Other::value());
  static constexpr bool possible = !slots.refusal.sentence;
};

/// Whether an operand is a scalar, or a fragment whose threads hold the elements that match those of `Lead`. It reports
/// one that is neither.
template <class Lead, class Operand>
HEDDLE_HOST_DEVICE constexpr bool operand_matches() {
  if constexpr (is_fragment<Operand>) {
    using O = typename Operand::Holders;
    if constexpr (!Matching<Lead, O>::possible) {
      HEDDLE_FAIL("heddle: the fragments do not line up", "an operand ", O::value(), " cannot join ", Lead::value(),
                  ": ", Matching<Lead, O>::slots.refusal);
    }
    return Matching<Lead, O>::possible;
  } else if constexpr (GlobalOperand<Operand> || SharedOperand<Operand>) {
    refuse_memory<Operand>();
    return false;
  } else {
    return true;
  }
}

template <class Lead, class T, class O>
HEDDLE_DEVICE T matching(const Fragment<T, O>& other, int slot) {
  return other[lift([] { return Matching<Lead, O>::slots; })(slot)];
}

template <class Lead, class Scalar>
HEDDLE_DEVICE Scalar matching(const Scalar& scalar, int /*slot*/) {
  return scalar;
}

template <class T>
inline constexpr bool is_partial = false;
template <class T, class O>
inline constexpr bool is_partial<Fragment<T, O>> = O::partial;

/// Applies the function to each slot as `map` does, but also to partial sums.
template <class Function, class T, class O, class... More>
HEDDLE_DEVICE auto each_slot(Function function, const Fragment<T, O>& lead, const More&... more) {
  if constexpr ((operand_matches<O, More>() && ...)) {
    Fragment<Mutable<decltype(function(lead[0], matching<O>(more, 0)...))>, O> result{};
#pragma unroll
    for (int slot = 0; slot < O::values; ++slot) result.set(slot, function(lead[slot], matching<O>(more, slot)...));
    return result;
  } else {
    return Invalid{};
  }
}

template <class First, class... More>
HEDDLE_HOST_DEVICE constexpr bool none_partial() {
  if constexpr (is_partial<First>) {
    HEDDLE_FAIL("heddle: this operation would be wrong on partial sums", explain_partial(First::Holders::value()));
    return false;
  } else if constexpr (sizeof...(More) > 0) {
    return none_partial<More...>();
  } else {
    return true;
  }
}

template <char Op, class A, class B>
HEDDLE_DEVICE auto apply(A a, B b) {
  if constexpr (Op == '+') return a + b;
  if constexpr (Op == '-') return a - b;
  if constexpr (Op == '*') return a * b;
  if constexpr (Op == '/') return a / b;
}

/// `a Op b`, computed in Compute and rounded once to Result.
template <char Op, class Result, class Compute, class A, class B>
HEDDLE_DEVICE Result calculate(A a, B b) {
  if constexpr (Numeric<A> && Numeric<B>) {
    return number_cast<Result>(apply<Op>(static_cast<Compute>(widened(a)), static_cast<Compute>(widened(b))));
  } else {
    return number_cast<Result>(apply<Op>(widened(a), widened(b)));
  }
}

/// Whether `left Op right` on each term of a partial sum gives the terms of the true result. Scaling does, except for
/// a division that truncates, and so does adding two fragments that are split alike.
template <char Op, class T, class O, class Right>
HEDDLE_HOST_DEVICE constexpr bool is_linear() {
  if constexpr (!O::partial) {
    return false;
  } else if constexpr (Op == '+' || Op == '-') {
    return requires { requires same<O, typename Right::Holders>; };
  } else if constexpr (Op == '/' && !is_floating<T>) {
    return !is_partial<Right> &&
           (same<Right, float> || same<Right, double> || requires { requires is_floating<typename Right::Element>; });
  } else {
    return !is_partial<Right>;
  }
}

template <bool Linear, class Left, class Right>
HEDDLE_HOST_DEVICE constexpr bool may_combine() {
  if constexpr (Linear) {
    return true;
  } else {
    return none_partial<Left, Right>();
  }
}

/// Whether one fragment is a column and the other a row, so that together they make a whole tile.
template <class A, class B>
inline constexpr bool are_crossed = false;
template <class T, class A, class U, class B>
inline constexpr bool are_crossed<Fragment<T, A>, Fragment<U, B>> =
    A::rows != B::rows && A::cols != B::cols && ((A::cols == 1 && B::rows == 1) || (A::rows == 1 && B::cols == 1));

/// A column or a row, repeated over the tile that it makes with the other.
template <class T, class O, class Other>
HEDDLE_DEVICE auto repeated_across(const Fragment<T, O>& vector, const Other& /*other*/) {
  using Across = typename Other::Holders;
  const auto tile = zeros<T>(lift_owners([] {
    return O::cols == 1 ? outer_ownership(O::value(), Across::value()) : outer_ownership(Across::value(), O::value());
  }));
  if constexpr (any_invalid<decltype(tile)>) {
    return Invalid{};
  } else {
    return each_slot([](T /*zero*/, T entry) { return entry; }, tile, vector);
  }
}

template <class Lead, class Next, class... More>
HEDDLE_DEVICE const auto& first_crossing(const Next& next, const More&... more) {
  if constexpr (are_crossed<Lead, Next>) {
    return next;
  } else {
    return first_crossing<Lead>(more...);
  }
}

template <char Op, class Right>
HEDDLE_DEVICE Invalid arithmetic(Invalid /*left*/, const Right& /*right*/) {
  return {};
}

/// `left Op right`, in the type that promotion.cuh chooses.
template <char Op, class T, class O, class Right>
HEDDLE_DEVICE auto arithmetic(const Fragment<T, O>& left, const Right& right) {
  if constexpr (any_invalid<Right>) {
    return Invalid{};
  } else if constexpr (are_crossed<Fragment<T, O>, Right> && !O::partial) {
    return arithmetic<Op>(repeated_across(left, right), right);
  } else if constexpr (!may_combine<is_linear<Op, T, O, Right>(), Fragment<T, O>, Right>()) {
    return Invalid{};
  } else if constexpr (!operand_matches<O, Right>()) {
    return Invalid{};
  } else {
    using Operand = decltype(matching<O>(right, 0));
    if constexpr (Op != '/' && is_16_bit_float<T> && same<T, Operand> && O::values % 2 == 0) {
      auto result = each_slot([](T /*a*/, T b) { return b; }, left, right);
#pragma unroll
      for (int i = 0; i < O::values / 2; ++i) result.words[i] = calculate_pair<Op, T>(left.words[i], result.words[i]);
      return result;
    } else {
      using Result = ResultType<Op, T, Operand, !is_fragment<Right>>;
      return each_slot([](T a, Operand b) { return calculate<Op, Result, ComputeType<Op, T, Operand>>(a, b); }, left,
                       right);
    }
  }
}

/// Whether converting each term of a partial sum from T to U neither truncates it nor saturates it.
template <class T, class U>
inline constexpr bool keeps_partial_sums =
    is_floating<U> ? bits_of<U> >= 16 : !is_floating<T> && bits_of<U> > bits_of<T>;

/// `left Op right` for a scalar on the left.
template <char Op, class Scalar, class T, class O>
HEDDLE_DEVICE auto scalar_arithmetic(Scalar left, const Fragment<T, O>& right) {
  if constexpr (Op == '+' || Op == '*') {
    return arithmetic<Op>(right, left);
  } else if constexpr (!none_partial<Fragment<T, O>>() || !operand_matches<O, Scalar>()) {
    return Invalid{};
  } else {
    using Result = ResultType<Op, T, Scalar, true>;
    return each_slot([&](T b) { return calculate<Op, Result, ComputeType<Op, T, Scalar>>(left, b); }, right);
  }
}

}  // namespace detail

/// The fragment of `function(element, more...)`, whose type is the function's. `more` are fragments or scalars.
template <class Lead, class... More, class Function = detail::Overload<Lead, More...>>
HEDDLE_DEVICE auto map(Function function, const Lead& lead, const More&... more) {
  if constexpr (detail::any_invalid<Lead, More...>) {
    return Invalid{};
  } else if constexpr (!detail::is_fragment<Lead>) {
    detail::refuse_memory<Lead>();
    return Invalid{};
  } else if constexpr (!detail::none_partial<Lead, More...>()) {
    return Invalid{};
  } else if constexpr ((detail::are_crossed<Lead, More> || ...)) {
    return map(function, detail::repeated_across(lead, detail::first_crossing<Lead>(more...)), more...);
  } else {
    return detail::each_slot(function, lead, more...);
  }
}

/// The fragment of `function(element, row, col)`.
template <class Function, class Lead>
HEDDLE_DEVICE auto map_with_coordinates(Function function, const Lead& lead) {
  if constexpr (!detail::is_fragment<Lead>) {
    detail::refuse_memory<Lead>();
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
  } else if constexpr (detail::is_promoted<T>) {
    return cast<U>(from.template relabelled<detail::Unpromoted<T>>(O{}));
  } else if constexpr (O::partial && !detail::keeps_partial_sums<T, U>) {
    detail::none_partial<Fragment<T, O>>();
    return Invalid{};
  } else if constexpr ((detail::same<U, s8> || detail::same<U, u8>) && O::values % 4 == 0 &&
                       (detail::same<T, float> || detail::same<T, int>)) {
    const auto whole = [&](int slot) {
      if constexpr (detail::same<T, float>) {
        return __float2int_rn(from[slot]);  // This saturates, and gives 0 for NaN.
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
  } else if constexpr (detail::widens_in_pairs<T, U> && O::values % 2 == 0) {
    Fragment<U, O> to;
#pragma unroll
    for (int pair = 0; pair < O::values / 2; ++pair) to.words[pair] = detail::widened_pair<T, U>(from.words, pair);
    return to;
  } else if constexpr (detail::converts_fp8_pairs<T, U> && O::values % 2 == 0) {
    Fragment<U, O> to;
#pragma unroll
    for (int pair = 0; pair < O::values / 2; ++pair)
      to.words[pair] =
          ptx::widen_fp8_pair<type_of<T> == Type::e4m3>(static_cast<u16>(detail::read_field<16>(from.words, pair)));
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

template <class U, class Other>
HEDDLE_DEVICE Invalid cast(const Other& /*from*/) {
  detail::refuse_memory<Other>();
  return {};
}

#define HEDDLE_OPERATOR(op)                                                        \
  template <class T, class O, class Right>                                         \
  HEDDLE_DEVICE auto operator op(const Fragment<T, O>& left, const Right& right) { \
    return detail::arithmetic<#op[0]>(left, right);                                \
  }                                                                                \
  template <detail::ScalarOperand Scalar, class T, class O>                        \
  HEDDLE_DEVICE auto operator op(Scalar left, const Fragment<T, O>& right) {       \
    return detail::scalar_arithmetic<#op[0]>(left, right);                         \
  }                                                                                \
  template <class Right>                                                           \
  HEDDLE_DEVICE Invalid operator op(Invalid /*left*/, const Right& /*right*/) {    \
    return {};                                                                     \
  }                                                                                \
  template <detail::ScalarOperand Scalar>                                          \
  HEDDLE_DEVICE Invalid operator op(Scalar /*left*/, Invalid /*right*/) {          \
    return {};                                                                     \
  }
/// Adds a scalar or a fragment to each element. The result is promoted if the fragment's type cannot hold it.
HEDDLE_OPERATOR(+)
/// Subtracts element by element, with the same operands and result as `+`.
HEDDLE_OPERATOR(-)
/// Multiplies element by element, with the same operands and result as `+`.
HEDDLE_OPERATOR(*)
/// Divides element by element, with the same operands and result as `+`. A quotient of integers is truncated.
HEDDLE_OPERATOR(/)
#undef HEDDLE_OPERATOR

#define HEDDLE_ASSIGNMENT(op)                                                                 \
  template <class T, class O, class Right>                                                    \
  HEDDLE_DEVICE Fragment<T, O>& operator op## = (Fragment<T, O> & left, const Right& right) { \
    if constexpr (!detail::any_invalid<decltype(left op right)>) left = left op right;        \
    return left;                                                                              \
  }                                                                                           \
  template <class Right>                                                                      \
  HEDDLE_DEVICE Invalid operator op## = (Invalid /*left*/, const Right& /*right*/) {          \
    return {};                                                                                \
  }
/// Adds in place, rounding to the fragment's type. An integer fragment does not take a floating-point operand.
HEDDLE_ASSIGNMENT(+)
/// Subtracts in place, under the rules of `+=`.
HEDDLE_ASSIGNMENT(-)
/// Multiplies in place, under the rules of `+=`.
HEDDLE_ASSIGNMENT(*)
/// Divides in place, under the rules of `+=`.
HEDDLE_ASSIGNMENT(/)
#undef HEDDLE_ASSIGNMENT

/// Negates each element.
template <class F>
  requires detail::is_fragment<F> || detail::any_invalid<F>
HEDDLE_DEVICE auto operator-(const F& from) {
  return from * -1;
}

}  // namespace heddle
