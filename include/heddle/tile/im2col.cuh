// TMA's im2col mode: it loads one tap of the windows of consecutive output pixels as the rows of a tile, or
// stores those rows to consecutive pixels.
#pragma once

#include "heddle/tile/tma.cuh"

namespace heddle {

/// The coordinates of an im2col load from a channels-last tensor of 2 or 3 spatial axes. A tap is one position of the
/// filter. Width comes first.
template <int Axes>
struct WindowTap {
  const TensorMap* map;
  int channel;
  int corner[Axes];  ///< Of the first window, in the input. It is negative in the padding.
  int image;
  u16 tap[Axes];  ///< How far from each window's corner the tap lies.
};

namespace detail {

template <class Tile>
HEDDLE_DEVICE void require_im2col_tile() {
  constexpr int bits = bits_of<typename Tile::Element>;
  constexpr TmaBox box = BoxOf<ViewOf<Tile>, 1>::derived.box;
  static_assert(box.order == Order::row && box.inner == Tile::cols && Tile::rows <= 1024 &&
                    leading_run(unswizzled(mode(Tile::layout.value(), 0)), Tile::cols) == Tile::rows,
                "heddle: im2col moves a tile in row order, of up to 1024 rows of one line each");
  static_assert(!check_tiling(box, Tile::layout, bits, 1, ViewOf<Tile>::places),
                "heddle: im2col needs a tile that starts where the pattern of its swizzle does");
}

}  // namespace detail

/// Starts a load of as many windows as the tile has rows, which the map must have been encoded for.
template <int Axes, detail::SharedOperand To>
HEDDLE_DEVICE int copy_async(const WindowTap<Axes>& from, const To& to, Barrier& barrier, Multicast<1> /*none*/ = {}) {
  detail::require_im2col_tile<To>();
  ptx::load_windows<Axes>(to.view().address(0), from.map, from.channel, from.corner, from.image, from.tap,
                          barrier.address());
  return To::rows * To::cols * (bits_of<typename To::Element> / 8);
}

/// Starts a store of the tile's rows to consecutive pixels, as a group of its own. The map must have been encoded for
/// one line of each. A store has no tap, so that is ignored.
template <detail::SharedOperand From, int Axes>
HEDDLE_DEVICE void copy_async(const From& from, const WindowTap<Axes>& to) {
  constexpr int line = detail::BoxOf<detail::ViewOf<From>, 1>::derived.box.inner;
#pragma unroll
  for (int i = 0; i < From::cols / line; ++i) {
    const auto box = from.template tile<From::rows, line>(0, i);
    detail::require_im2col_tile<decltype(box)>();
    ptx::store_pixels<Axes>(to.map, to.channel + i * line, to.corner, to.image, box.address(0));
  }
  ptx::commit_bulk_copies();
}

}  // namespace heddle
