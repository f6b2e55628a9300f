// How blocks combine their results: by reading one another's shared memory in a cluster, or by atomic addition.
#pragma once

#include "heddle/tile/barrier.cuh"
#include "heddle/tile/partition.cuh"

namespace heddle {

/// Loads the twin of a shared tile in a block of the cluster, which may be this one. `sync_cluster` must stand between
/// the writes and this, and again between this and the other block's end.
template <detail::SharedOperand From, Arrangement A>
HEDDLE_DEVICE auto load_from_block(int rank, const From& from, A arrangement) {
  auto to = fragment<typename From::Element, From::rows, From::cols>(arrangement);
  if constexpr (!detail::any_invalid<decltype(to)>) {
    constexpr CopyDemand vectors{CopyDemand::Method::vector};
    auto there = from.view();
    there.base = ptx::in_block(there.base, rank);
    detail::load_from_shared<detail::Transfer<typename decltype(to)::Holders, decltype(there), false, vectors>, true>(
        there, to);
  }
  return to;
}

/// Adds each element to its place in a global tile. Of several threads with the same element, one adds it.
template <class T, class O, detail::GlobalOperand To>
  requires(detail::same<T, float> || detail::same<T, double> || detail::same<T, int> || detail::same<T, u32>)
HEDDLE_DEVICE void add_atomically(const Fragment<T, O>& from, const To& to) {
  if constexpr (O::partial) {
    HEDDLE_FAIL("heddle: partial sums cannot be stored", detail::explain_partial(O::value()));
  } else if constexpr (detail::tiles_match<Fragment<T, O>, To>()) {
    if (!detail::Transfer<O, To, true>::active()) return;
    const auto mine = partition(to, O{});
#pragma unroll
    for (int slot = 0; slot < O::values; ++slot) {
      if (mine.contains(slot)) atomicAdd(&mine[slot], from[slot]);
    }
  }
}

}  // namespace heddle
