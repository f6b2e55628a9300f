// Declares a shared tile by what is done with it. The solver finds the layout, unless one is given.
//
//   __shared__ SharedTile<f16, 128, 32, global_order<Order::row>, read_as(mma.a)> a;
//   __shared__ SharedTile<f16, 128, 32, "(128,32):(40,1)"_layout> padded;
#pragma once

#include "heddle/solve/shared_layout.hpp"
#include "heddle/tile/shared.cuh"

namespace heddle {

/// The type of `read_as(arrangement)`.
template <class A>
struct ReadAs {
  HEDDLE_HOST_DEVICE static constexpr Use use(int rows, int cols) { return loaded_as(A::arrange(rows, cols)); }
};

/// The type of `written_as(arrangement)`.
template <class A>
struct WrittenAs {
  // The host must lay out a struct of tiles as the device does, so this may not depend on the architecture.
  HEDDLE_HOST_DEVICE static constexpr Use use(int rows, int cols) { return stored_from(A::arrange(rows, cols)); }
};

/// The type of `read_in_place(operand)`.
template <class A>
struct ReadInPlace {
  HEDDLE_HOST_DEVICE static constexpr Use use(int /*rows*/, int /*cols*/) {
    return read_by_wgmma(A::mma(), A::operand);
  }
};

/// The type of `global_order<Along>`.
template <Order Along>
struct GlobalOrder {
  HEDDLE_HOST_DEVICE static constexpr Use use(int /*rows*/, int /*cols*/) { return copied_with(Along); }
};

/// The type of `tma_order<Along>`.
template <Order Along>
struct TmaOrder {
  HEDDLE_HOST_DEVICE static constexpr Use use(int /*rows*/, int /*cols*/) { return moved_by_tma(Along); }
};

/// Threads load the tile into fragments of this arrangement.
template <Arrangement A>
HEDDLE_HOST_DEVICE constexpr ReadAs<A> read_as(A /*arrangement*/) {
  return {};
}

/// Threads store fragments of this arrangement to the tile.
template <Arrangement A>
HEDDLE_HOST_DEVICE constexpr WrittenAs<A> written_as(A /*arrangement*/) {
  return {};
}

/// wgmma or tcgen05.mma reads the tile where it lies, as `mma.a` or `mma.b`.
template <Arrangement A>
HEDDLE_HOST_DEVICE constexpr ReadInPlace<A> read_in_place(A /*operand*/) {
  return {};
}

// These take an arrangement that has already been refused, so that no second error follows.
HEDDLE_HOST_DEVICE constexpr Invalid read_as(Invalid /*arrangement*/) { return {}; }
HEDDLE_HOST_DEVICE constexpr Invalid written_as(Invalid /*arrangement*/) { return {}; }
HEDDLE_HOST_DEVICE constexpr Invalid read_in_place(Invalid /*operand*/) { return {}; }

/// Threads copy the tile from or to a global tensor of this order.
template <Order Along>
inline constexpr GlobalOrder<Along> global_order = {};

/// TMA copies the tile from or to a global tensor of this order.
template <Order Along>
inline constexpr TmaOrder<Along> tma_order = {};

namespace detail {

HEDDLE_HOST_DEVICE constexpr Layout checked_tile_layout(const Layout& layout, int rows, int cols) {
  if (rank(layout) != 2 || size_of_mode(layout, 0) != rows || size_of_mode(layout, 1) != cols) {
    return Refusal{"the layout of a {}x{} tile must have two modes of those sizes", {rows, cols}};
  }
  for (const Leaf& leaf : layout) {
    if (leaf.stride < 0 || layout.origin != 0)
      return Refusal{"a shared tile's layout has no origin and no negative stride"};
  }
  return layout;
}

/// Solves for a tile's layout. The first global order among the uses is the tile's own. In a copy of the other order, a
/// thread still takes 16 adjacent bytes of global memory, and gathers them from several rows of the tile.
HEDDLE_HOST_DEVICE constexpr Layout solve_tile(int rows, int cols, int element_bits, Use* uses, int count) {
  Order lines = Order::any;
  for (int i = 0; i < count; ++i) {
    const Use use = uses[i];
    if (use.kind != Use::Kind::copy && use.kind != Use::Kind::tma) continue;
    if (lines == Order::any) lines = use.order;
    if (use.kind == Use::Kind::copy && use.order != Order::any && use.order != lines && element_bits >= 8) {
      uses[i] = loaded_as(coalesced(use.threads, rows, cols, use.order, 128 / element_bits));
    }
  }
  return solve_layout(TileUses{rows, cols, element_bits, uses, count}).layout;
}

template <class T>
concept TileUse = requires { T::use(1, 1); };

template <class T, int Rows, int Cols, class... Uses>
struct TileLayout {
  HEDDLE_HOST_DEVICE constexpr Layout operator()() const {
    if constexpr (any_invalid<Uses...>) {
      return row_major(Rows, Cols);
    } else if constexpr (sizeof...(Uses) == 1 && (LayoutTag<Uses> && ...)) {
      return checked_tile_layout(Uses::value()..., Rows, Cols);
    } else if constexpr (!(TileUse<Uses> && ...)) {
      static_assert((TileUse<Uses> && ...),
                    "heddle: a shared tile takes one layout, or uses such as read_as(mma.a), written_as(mma.c), "
                    "read_in_place(mma.b), global_order<Order::row> and tma_order<Order::row>");
      return row_major(Rows, Cols);
    } else {
      Use uses[] = {Uses{}.use(Rows, Cols)..., Use{}};
      return solve_tile(Rows, Cols, bits_of<T>, uses, sizeof...(Uses));
    }
  }
};

/// Strips a reference, which GCC 12 can give as the `decltype` of a template argument.
template <class T>
HEDDLE_HOST_DEVICE T by_value(T tag);

template <class T, class L>
struct StorageOf {
  using type = Invalid;
};
// The layout's type is rebuilt from its parts. Otherwise nvcc would name it by its uses in the host code, where they
// cannot be named.
template <class T, class... Parts>
struct StorageOf<T, StaticLayout<Parts...>> {
  using type = SharedStorage<T, StaticLayout<Parts...>>;
};

}  // namespace detail

/// Storage for a tile in shared memory, whose layout and swizzle the solver finds from its uses (its access patterns).
/// Each of `Uses` is `read_as`, `written_as`, `read_in_place`, `global_order` or `tma_order`, or else the only one is a
/// layout. With none, the tile is unswizzled and row-major.
template <class T, int Rows, int Cols, auto... Uses>
using SharedTile =
    typename detail::StorageOf<T, decltype(lift(
                                      detail::TileLayout<T, Rows, Cols, decltype(detail::by_value(Uses))...>{}))>::type;

}  // namespace heddle
