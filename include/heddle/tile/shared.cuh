// Tiles in shared memory: storage with a layout, and views of it.
#pragma once

#include "heddle/atom/hardware_layout.hpp"
#include "heddle/ptx/memory.cuh"
#include "heddle/tile/owners.cuh"
#include "heddle/tile/registers.cuh"

namespace heddle {

template <class T, class L, class Places = UnitLayout>
struct SharedView;

namespace detail {

template <class T, class L, class Places>
HEDDLE_DEVICE auto shared_view(u32 base, int origin, L /*layout*/, Places /*places*/) {
  if constexpr (any_invalid<L, Places>) {
    return Invalid{};
  } else {
    // Whole periods of the swizzle are added to the base address, since the XOR never touches those bits.
    constexpr int within = static_cast<int>(greater<i64>(L::swizzle().period(), 2)) - 1;
    return SharedView<T, L, Places>{base + static_cast<u32>(origin & ~within) * bits_of<T> / 8, origin & within};
  }
}

/// Divides a layout into (the layout of one part, the offsets of the parts).
HEDDLE_HOST_DEVICE constexpr Layout cut_into_parts(const Layout& layout, int rows, int cols) {
  const i64 whole_rows = size_of_mode(layout, 0);
  const i64 whole_cols = size_of_mode(layout, 1);
  if (whole_rows % rows != 0 || whole_cols % cols != 0) {
    return Refusal{"a {}x{} tile does not divide into parts of {}x{}", {whole_rows, whole_cols, rows, cols}};
  }
  return composition(
      layout, make_layout(make_layout(Layout(rows, 1), Layout(cols, whole_rows)),
                          make_layout(Layout(whole_rows / rows, rows), Layout(whole_cols / cols, cols * whole_rows))));
}

/// Drops the starting offsets that are multiples of 1024 bytes, since no instruction needs more alignment than that.
HEDDLE_HOST_DEVICE constexpr Layout significant_places(const Layout& places, int element_bits) {
  LayoutBuilder out;
  for (const Leaf& leaf : places) {
    if (leaf.stride * element_bits % 8192 != 0) out.merge(leaf.extent, leaf.stride);
  }
  return out.flat();
}

template <class L, int Rows, int Cols>
struct SharedParts {
  static constexpr Layout cut = cut_into_parts(L::value(), Rows, Cols);
};

}  // namespace detail

/// All or part of a shared tile. `L` maps (row, col) to an offset. `Places` holds the offsets at which the view may
/// start in its tile, which decides the alignment that instructions can count on.
template <class T, class L, class Places>
struct SharedView {
  using Element = T;
  using View = SharedView;
  static constexpr L layout = {};
  static constexpr Places places = {};
  static constexpr int rows = static_cast<int>(detail::size_of_mode(L::value(), 0));
  static constexpr int cols = static_cast<int>(L::size / rows);

  u32 base;    ///< The shared address of a point where the swizzle's pattern starts.
  int origin;  ///< Elements from there to the view's first, before the swizzle.

  HEDDLE_DEVICE SharedView view() const { return *this; }

  /// The layout to give `plan_copy`. Its origin is the gcd of the possible starting offsets, and so has their common
  /// alignment.
  HEDDLE_HOST_DEVICE static constexpr Layout placed_layout() {
    Layout placed = L::value();
    for (const Leaf& leaf : Places::value()) placed.origin = detail::gcd(placed.origin, leaf.stride);
    return placed;
  }

  /// The shared address of the offset `varying + fixed`, which is swizzled here. Pass a constant as `fixed`, and most
  /// of it becomes the instruction's immediate offset.
  HEDDLE_DEVICE u32 address(int varying, int fixed = 0) const {
    constexpr Swizzle swizzle = L::swizzle();
    constexpr int within = static_cast<int>(swizzle.period()) - 1;
    constexpr u32 mask = ((1U << swizzle.bits) - 1) << swizzle.base;
    const u32 offset = origin + varying + (fixed & within);
    const u32 mixed = offset ^ (swizzle.shift >= 0 ? offset >> detail::magnitude(swizzle.shift) & mask
                                                   : (offset & mask) << detail::magnitude(swizzle.shift));
    if constexpr (bits_of<T> < 8) return base + (mixed + (fixed & ~within)) / 2;
    return base + mixed * (bits_of<T> / 8) + (fixed & ~within) * (bits_of<T> / 8);
  }

  /// The offset of an element before the swizzle.
  HEDDLE_DEVICE static int offset(int row, int col) {
    return lift([] { return unswizzled(mode(L::value(), 0)); })(row) +
           lift([] { return unswizzled(mode(L::value(), 1)); })(col);
  }

  /// One element.
  HEDDLE_DEVICE T& operator()(int row, int col) const
    requires(bits_of<T> >= 8)
  {
    HEDDLE_REQUIRE(detail::in_range(row, rows) && detail::in_range(col, cols), "(row, col) lies inside the tile");
    return *static_cast<T*>(__cvta_shared_to_generic(address(offset(row, col))));
  }

  /// Part (i, j), when the view is cut into parts of Rows x Cols.
  template <int Rows, int Cols>
  HEDDLE_DEVICE auto tile(int i, int j) const {
    using Parts = detail::SharedParts<L, Rows, Cols>;
    HEDDLE_REQUIRE(detail::in_range(i, rows / Rows) && detail::in_range(j, cols / Cols),
                   "part (i, j) lies inside the shared tile; i and j count parts, not elements");
    constexpr auto part = lift([] { return coalesce_modes(mode(Parts::cut, 0)); });
    if constexpr (detail::any_invalid<decltype(part)>) {
      return Invalid{};
    } else {
      constexpr auto starts = lift([] {
        return detail::significant_places(make_layout(Places::value(), unswizzled(mode(Parts::cut, 1))), bits_of<T>);
      });
      constexpr auto down = lift([] { return unswizzled(mode(mode(Parts::cut, 1), 0)); });
      constexpr auto across = lift([] { return unswizzled(mode(mode(Parts::cut, 1), 1)); });
      constexpr bool on_period =
          detail::same<detail::Mutable<decltype(starts)>, UnitLayout> && L::swizzle().period() * bits_of<T> <= 8192;
      const int start = down(i) + across(j);
      if constexpr (on_period)
        return detail::shared_view<T>(base + static_cast<u32>(start) * bits_of<T> / 8, 0, part, starts);
      return detail::shared_view<T>(base, origin + start, part, starts);
    }
  }

  /// The same memory as the transposed tile.
  HEDDLE_DEVICE auto transposed() const {
    return detail::shared_view<T>(base, origin,
                                  lift([] { return make_layout(mode(L::value(), 1), mode(L::value(), 0)); }), Places{});
  }
};

/// The storage of a shared tile with a given layout. Declare it `__shared__`, or put it in a struct for
/// `dynamic_shared`. SharedTile names it by its uses instead.
template <class T, LayoutTag L>
struct SharedStorage {
  using Element = T;
  using View = SharedView<T, detail::Mutable<L>>;
  static constexpr L layout = {};
  static constexpr int rows = View::rows;
  static constexpr int cols = View::cols;
  static constexpr int bytes = static_cast<int>(ceil_div(cosize(L::value()) * bits_of<T>, 8));

  // The hardware swizzles addresses, not offsets, so the tile starts where the pattern does.
  alignas(detail::lesser<i64>(detail::greater<i64>(L::swizzle().period() * bits_of<T> / 8, 128),
                              1024)) u8 storage[bytes];

  HEDDLE_DEVICE View view() const { return {ptx::shared_address(storage), 0}; }
  HEDDLE_DEVICE T& operator()(int row, int col) const { return view()(row, col); }
  HEDDLE_DEVICE auto transposed() const { return view().transposed(); }

  template <int Rows, int Cols>
  HEDDLE_DEVICE auto tile(int i, int j) const {
    return view().template tile<Rows, Cols>(i, j);
  }
};

namespace detail {

template <int Rows, int Cols, int Bits, Order Along>
struct HardwareLayout {
  HEDDLE_HOST_DEVICE constexpr Layout operator()() const { return hardware_layout(Rows, Cols, Bits, Along); }
};

}  // namespace detail

/// A shared tile with the widest swizzle that TMA and wgmma know. Its layout follows from its size alone, so the host
/// can know it without compiling the kernel.
template <class T, int Rows, int Cols, Order Along>
using HardwareTile = SharedStorage<T, decltype(lift(detail::HardwareLayout<Rows, Cols, bits_of<T>, Along>{}))>;

/// Shared memory that an operation may lay out as it likes. Its contents do not outlast the operation. It serves one
/// group of threads, which meets at `sync<N>()`.
template <int Bytes, bool OfBlock = false>
struct Scratch {
  static constexpr int bytes = Bytes;

  alignas(128) u8 storage[Bytes];
};

/// Scratch for a group that is the whole block. It synchronises with `__syncthreads()`, which reserves one named
/// barrier and not 16, and so leaves room for more blocks on an SM.
template <int Bytes>
using BlockScratch = Scratch<Bytes, true>;

/// The block's dynamic shared memory as a struct of tiles. Launch the kernel with `sizeof(Struct)` bytes of it.
template <class Struct>
HEDDLE_DEVICE Struct& dynamic_shared() {
  extern __shared__ __align__(1024) u8 heddle_dynamic_shared[];
  return *reinterpret_cast<Struct*>(heddle_dynamic_shared);
}

/// The same, with its address held in a register. Whole warps must call it. A shared address contains the block's rank
/// in its cluster, and ptxas would rather read that rank again in every turn of a mainloop, which is slow, than spend a
/// register on it. It cannot recompute the result of a shuffle, so the address is passed through one.
template <class Struct>
HEDDLE_DEVICE Struct& dynamic_shared_in_register() {
  const u32 address = ptx::from_lane(ptx::shared_address(&dynamic_shared<Struct>()), 0);
  return *static_cast<Struct*>(__cvta_shared_to_generic(address & ~1023U));
}

/// The same pointer, which the compiler must now keep, where it would otherwise compute it again in each turn of a
/// loop.
template <class T>
HEDDLE_DEVICE T* in_register(T* pointer) {
  return ptx::opaque(pointer);
}

namespace detail {

template <class T>
concept SharedOperand = requires(const T& tile) { tile.view().base; };

template <SharedOperand S>
using ViewOf = typename S::View;

HEDDLE_HOST_DEVICE constexpr Layout recast_layout(const Layout& layout, int from_bits, int to_bits) {
  return from_bits < to_bits ? upcast(layout, to_bits / from_bits) : downcast(layout, from_bits / to_bits);
}

HEDDLE_HOST_DEVICE constexpr Layout recast_places(Layout places, int from_bits, int to_bits) {
  for (int i = 0; i < places.count; ++i) {
    i64& stride = places.leaves[i].stride;
    if (stride * from_bits % to_bits != 0)
      return Refusal{"the view may start {} bits into a wider element", {stride * from_bits % to_bits}};
    stride = stride * from_bits / to_bits;
  }
  return places;
}

}  // namespace detail

/// The same memory as elements of another type. The contiguous extent changes with the width.
template <class U, detail::SharedOperand S>
HEDDLE_DEVICE auto recast(const S& tile) {
  using View = detail::ViewOf<S>;
  constexpr int from = bits_of<typename S::Element>;
  const View view = tile.view();
  return detail::shared_view<U>(view.base, view.origin * from / bits_of<U>,
                                lift([] { return detail::recast_layout(View::layout, from, bits_of<U>); }),
                                lift([] { return detail::recast_places(View::places, from, bits_of<U>); }));
}

}  // namespace heddle
