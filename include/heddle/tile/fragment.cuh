// A tile in registers. Its type says which thread holds which element.
#pragma once

#include "heddle/solve/explain_fragments.hpp"
#include "heddle/tile/owners.cuh"
#include "heddle/tile/registers.cuh"

namespace heddle {

template <class T, class O>
struct Fragment;

namespace detail {

template <class T>
inline constexpr bool is_fragment = false;
template <class T, class O>
inline constexpr bool is_fragment<Fragment<T, O>> = true;

/// A fragment of zeros, or Invalid if its owners are.
template <class T, class O>
HEDDLE_DEVICE constexpr auto zeros(O /*owners*/) {
  if constexpr (any_invalid<O>) {
    return Invalid{};
  } else {
    return Fragment<T, O>{};
  }
}

template <class O, int Rows, int Cols>
struct Parts {
  static constexpr Regrouping plan = plan_parts(O::value(), Rows, Cols);
};

}  // namespace detail

/// Slots and parts must be named by constants, such as the counter of an unrolled loop. A register has no address, so
/// any other index sends the whole fragment to local memory.
template <class T, class O>
struct Fragment {
  using Element = T;
  using Holders = O;
  static constexpr O owners = {};
  static constexpr int rows = O::rows;
  static constexpr int cols = O::cols;
  static constexpr int size = O::values;  ///< The slots of each thread.
  static constexpr int word_count = detail::words_for(size, bits_of<T>);

  // Walk these by index: the compiler does not always unroll a range-for, whatever the pragma says.
  u32 words[word_count];

  HEDDLE_DEVICE T operator[](int slot) const { return detail::read_element<T>(words, slot); }

  template <class U>
  HEDDLE_DEVICE void set(int slot, U value) {
    detail::write_element(words, slot, number_cast<T>(value));
  }

  HEDDLE_DEVICE static Coordinate coordinate(int slot) { return O::coordinate(slot); }

  /// A copy of part (i, j), when the tile is cut into parts of Rows x Cols.
  template <int Rows, int Cols>
  HEDDLE_DEVICE auto tile(int i, int j) const {
    using Parts = detail::Parts<O, Rows, Cols>;
    if constexpr (Parts::plan.owners.tv.refusal.sentence != nullptr) {
      HEDDLE_FAIL("heddle: the fragment cannot be cut into these parts", detail::explain_parts(O::value(), Rows, Cols));
      return Invalid{};
    } else {
      auto part = detail::zeros<T>(detail::lift_owners([] { return Parts::plan.owners; }));
      constexpr int count = decltype(part)::size;
      detail::gather<bits_of<T>, count>(part.words, words, lift([] { return Parts::plan.slots; }),
                                        (i + rows / Rows * j) * count);
      return part;
    }
  }

  /// Replaces part (i, j) with a fragment of the type that `tile` gives for it.
  template <class Part>
  HEDDLE_DEVICE void set_tile(int i, int j, const Part& part) {
    if constexpr (!detail::any_invalid<Part>) {
      static_assert(detail::same<Part, decltype(tile<Part::rows, Part::cols>(0, 0))> ||
                        same_ownership(Part::Holders::value(), detail::Parts<O, Part::rows, Part::cols>::plan.owners),
                    "heddle: the part must be held as .tile() holds it; convert() it first");
      constexpr auto slots = lift([] { return detail::Parts<O, Part::rows, Part::cols>::plan.slots; });
#pragma unroll
      for (int slot = 0; slot < Part::size; ++slot)
        set(slots((i + rows / Part::rows * j) * Part::size + slot), part[slot]);
    }
  }

  /// The same registers as the transposed tile.
  HEDDLE_DEVICE auto transposed() const {
    return relabelled<T>(detail::lift_owners([] { return transpose(O::value()); }));
  }

  /// The same registers under another type and ownership. Nothing checks that this makes sense.
  template <class U, class Other>
  HEDDLE_DEVICE auto relabelled(Other other) const {
    auto result = detail::zeros<U>(other);
    if constexpr (!detail::any_invalid<Other>) {
      static_assert(sizeof(result) == sizeof(words), "heddle: the new fragment must have as many registers as the old");
#pragma unroll
      for (int i = 0; i < word_count; ++i) result.words[i] = words[i];
    }
    return result;
  }
};

/// A Rows x Cols fragment of zeros.
template <class T, int Rows, int Cols, class A>
HEDDLE_DEVICE constexpr auto fragment(A arrangement) {
  return detail::zeros<T>(owners<Rows, Cols>(arrangement));
}

/// The same bits as elements of another type. If the width differs, so does the extent along which slots run.
template <class U, class T, class O>
HEDDLE_DEVICE auto recast(const Fragment<T, O>& from) {
  return from.template relabelled<U>(detail::lift_owners([] { return recast(O::value(), bits_of<T>, bits_of<U>); }));
}

template <class U>
HEDDLE_DEVICE Invalid recast(Invalid /*from*/) {
  return {};
}

}  // namespace heddle
