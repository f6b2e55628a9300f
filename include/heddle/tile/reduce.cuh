// Reductions along rows, along columns, over blocks, and across the threads that hold partial sums.
//
// Except in a reduce-scatter, every thread that held a part of a result gets the whole result, with the same bits.
// Threads of one warp combine their parts by shuffles. Several warps need a Scratch, one for each group of threads; a
// small one only takes more rounds.
#pragma once

#include "heddle/tile/combine.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/shared.cuh"

namespace heddle {

/// The type of `each_row` and `each_col`.
template <Each Kept>
struct Reduction {};
/// The type of `each_block`.
template <int Rows, int Cols>
struct BlockReduction {};
/// The type of `partial_sums`.
struct PartialSums {};

inline constexpr Reduction<Each::row> each_row = {};  ///< Reduces each row, which gives one column.
inline constexpr Reduction<Each::col> each_col = {};  ///< Reduces each column, which gives one row.
/// Reduces each block of Rows x Cols, which gives a tile with one element for each.
template <int Rows, int Cols>
inline constexpr BlockReduction<Rows, Cols> each_block = {};
inline constexpr PartialSums partial_sums = {};  ///< Adds the partial sums that several threads hold of each element.

namespace detail {

template <class O, int Rows, int Cols>
struct ThreadReduction {
  static constexpr SlotMap plan = plan_thread_reduction(O::value(), {Rows, Cols});
};

/// The rows or the columns of a tile, as blocks.
template <class Tile, Each Kept>
using LinesOf = BlockReduction<Kept == Each::row ? 1 : Tile::rows, Kept == Each::row ? Tile::cols : 1>;

template <class O>
struct GroupReduction {
  static constexpr ReductionPlan plan = plan_group_reduction(O::value());
};

/// Combines the elements that each thread holds of a block into one term.
template <class T, class O, int Rows, int Cols, class Combine>
HEDDLE_DEVICE auto reduce_in_thread(const Fragment<T, O>& from, BlockReduction<Rows, Cols> /*each*/, Combine combine) {
  using Plan = ThreadReduction<O, Rows, Cols>;
  using Wide = decltype(accumulator_type<T>(combine));
  if constexpr (!none_partial<Fragment<T, O>>()) {
    return Invalid{};
  } else {
    auto to = zeros<Wide>(lift_owners([] { return Plan::plan.owners; }));
    if constexpr (!any_invalid<decltype(to)>) {
      constexpr auto slots = lift([] { return Plan::plan.slots; });
#pragma unroll
      for (int i = 0; i < slots.size; ++i) {
        const int slot = i % to.size;
        const Wide next = number_cast<Wide>(from[slots(i)]);
        to.set(slot, i < to.size ? next : number_cast<Wide>(combine(to[slot], next)));
      }
    }
    return to;
  }
}

/// Reduces across warps. Each thread writes its terms to scratch memory, four registers at a time if it can. It then
/// reads back all the terms of its own share of the slots, in a fixed order, so that the bits never vary.
template <class Plan, class F, class Sum, class Combine, int Bytes, bool OfBlock>
HEDDLE_DEVICE void reduce_across_warps(const F& terms, Sum& sum, u32 share, Combine combine,
                                       Scratch<Bytes, OfBlock>& scratch) {
  using T = typename F::Element;
  constexpr int threads = round_up(F::Holders::threads, 32);
  constexpr int shares = F::size / Sum::size;
  constexpr int words = Sum::word_count;
  constexpr int row_bytes = 4 * threads * shares;
  constexpr int vector = static_cast<int>(gcd(words, Bytes >= 4 * row_bytes ? 4 : words_for(1, bits_of<T>)));
  constexpr int at_once = Bytes / (vector * row_bytes) * vector;
  if constexpr (at_once == 0) {
    HEDDLE_FAIL("heddle: the scratch memory is too small", "the reduction needs at least ", vector * row_bytes,
                " bytes, not ", Bytes);
  } else {
    constexpr auto others = lift([] { return Plan::plan.others; });
    const u32 thread = thread_in_group<threads>();
    const u32 first = lift([] { return Plan::plan.first; })(thread % F::Holders::threads);
    const auto address = [&](u32 holder, u32 of_share, int word) {
      return ptx::shared_address(scratch.storage) + word * row_bytes + 4 * vector * (of_share * threads + holder);
    };
#pragma unroll
    for (int start = 0; start < words; start += at_once) {
      const int count = lesser(at_once, words - start);
#pragma unroll
      for (int word = 0; word < count; word += vector) {
#pragma unroll
        for (int i = 0; i < shares; ++i)
          ptx::store_shared<4 * vector>(address(thread, i, word), terms.words + i * words + start + word);
      }
      sync_group_or_block<threads, OfBlock>();
#pragma unroll
      for (int word = 0; word < count; word += vector) {
        u32* const total = sum.words + start + word;
        ptx::load_shared<4 * vector>(total, address(first, share, word));
#pragma unroll
        for (int term = 1; term < others.size; ++term) {
          u32 next[vector];
          ptx::load_shared<4 * vector>(next, address(first + others(term), share, word));
#pragma unroll
          for (int i = 0; i < 32 * vector / bits_of<T>; ++i) {
            write_element(total, i, number_cast<T>(combine(read_element<T>(total, i), read_element<T>(next, i))));
          }
        }
      }
      sync_group_or_block<threads, OfBlock>();
    }
  }
}

template <class O>
struct Scattering {
  static constexpr ScatterPlan plan = plan_scatter(O::value());
};

/// With `Scatter`, the warps that hold terms of the same elements each keep a share of the results.
template <bool Scatter = false, class T, class O, class Combine, class... MaybeScratch>
HEDDLE_DEVICE auto reduce_across_threads(const Fragment<T, O>& terms, Combine combine, MaybeScratch&... scratch) {
  using Plan = GroupReduction<O>;
  require_whole_group<O::threads>();
  auto sum = terms.template relabelled<T>(lift_owners([] { return Ownership{O::rows, O::cols, O::value().tv}; }));
  constexpr int lane_mask = Plan::plan.lane_mask;
#pragma unroll
  for (int lane_bit = 1; lane_bit < 32; lane_bit *= 2) {
    if ((lane_mask & lane_bit) == 0) continue;
    auto other = sum;
#pragma unroll
    for (int i = 0; i < sum.word_count; ++i) other.words[i] = ptx::shuffle_xor(sum.words[i], lane_bit);
    sum = each_slot([&](T a, T b) { return number_cast<T>(combine(a, b)); }, sum, other);
  }
  constexpr i64 apart = decltype(lift([] { return Plan::plan.others; }))::size;
  if constexpr (apart == 1) {
    return sum;
  } else if constexpr (sizeof...(MaybeScratch) == 0) {
    HEDDLE_FAIL("heddle: this reduction needs shared memory", "each result has terms in ", apart,
                " warps, which shuffles cannot reach; pass a __shared__ Scratch<", i64{sizeof(sum.words)} * O::threads,
                "> as the last argument, or a smaller one for more rounds");
    return Invalid{};
  } else if constexpr (Scatter) {
    auto mine = zeros<T>(lift_owners([] { return Scattering<O>::plan.owners; }));
    const u32 share = lift([] { return Scattering<O>::plan.share; })(thread_in_group<O::threads>() % O::threads);
    reduce_across_warps<Plan>(sum, mine, share, combine, scratch...);
    return mine;
  } else {
    reduce_across_warps<Plan>(sum, sum, 0, combine, scratch...);
    return sum;
  }
}

template <class Combine, class... MaybeScratch>
HEDDLE_DEVICE Invalid reduce_across_threads(Invalid /*terms*/, Combine /*combine*/, MaybeScratch&... /*scratch*/) {
  return {};
}

/// Combines the terms of the lanes that differ in each bit of `LaneMask`, lowest bit first. While the slots pair up,
/// the lower lane of two keeps the even slots and the upper lane the odd ones, so each step moves half as much as the
/// last.
template <int LaneMask, class T, class O, class Combine>
HEDDLE_DEVICE auto scatter_among_lanes(const Fragment<T, O>& terms, Combine combine) {
  constexpr int lane_bit = LaneMask & -LaneMask;
  if constexpr (lane_bit == 0) {
    return terms;
  } else {
    constexpr bool halves = alternate_slots(O::value(), lane_bit).ok();
    auto kept = zeros<T>(lift_owners([] { return halves ? alternate_slots(O::value(), lane_bit) : O::value(); }));
    auto sent = kept;
    const bool is_upper = (thread_in_group<32>() & lane_bit) != 0;
#pragma unroll
    for (int slot = 0; slot < kept.size; ++slot) {
      const T even = terms[halves ? 2 * slot : slot], odd = terms[halves ? 2 * slot + 1 : slot];
      kept.set(slot, is_upper ? odd : even);
      sent.set(slot, is_upper ? even : odd);
    }
#pragma unroll
    for (int i = 0; i < sent.word_count; ++i) sent.words[i] = ptx::shuffle_xor(sent.words[i], lane_bit);
    return scatter_among_lanes<LaneMask - lane_bit>(
        each_slot([&](T a, T b) { return number_cast<T>(combine(a, b)); }, kept, sent), combine);
  }
}

template <bool Scatter, class F, class... MaybeScratch>
HEDDLE_DEVICE auto add_terms(const F& from, MaybeScratch&... scratch) {
  if constexpr (!is_fragment<F>) {
    refuse_memory<F>();
    return Invalid{};
  } else {
    using Wide = decltype(accumulator_type<typename F::Element>(Plus{}));
    return reduce_across_threads<Scatter>(Fragment<Wide, typename F::Holders>(from), Plus{}, scratch...);
  }
}

/// Whether `combine` is a function of two of the fragment's elements. It reports what is not.
template <class F, class Combine>
HEDDLE_HOST_DEVICE constexpr bool can_combine() {
  if constexpr (!is_fragment<F>) {
    refuse_memory<F>();
    return false;
  } else {
    constexpr bool is_function = requires(F from, Combine combine) { combine(from[0], from[0]); };
    static_assert(is_function,
                  "heddle: reduce takes Plus{}, Maximum{}, Minimum{} or a function of two elements, "
                  "before any scratch, and so does scan");
    return is_function;
  }
}

}  // namespace detail

/// Combines each row into one column, or each column into one row. `combine` must be commutative and associative. A sum
/// of narrow elements accumulates in float or int, and the result is promoted.
template <class F, Each Kept, class Combine = detail::Overload<F, F>, class... MaybeScratch>
HEDDLE_DEVICE auto reduce(const F& from, Reduction<Kept> /*each*/, Combine combine, MaybeScratch&... scratch) {
  if constexpr (detail::can_combine<F, Combine>()) {
    return detail::reduce_across_threads(detail::reduce_in_thread(from, detail::LinesOf<F, Kept>{}, combine), combine,
                                         scratch...);
  } else {
    return Invalid{};
  }
}

/// Combines each block into one element, as a quantiser finds the largest value of each block.
template <class F, int Rows, int Cols, class Combine = detail::Overload<F, F>, class... MaybeScratch>
HEDDLE_DEVICE auto reduce(const F& from, BlockReduction<Rows, Cols> each, Combine combine, MaybeScratch&... scratch) {
  if constexpr (detail::can_combine<F, Combine>()) {
    return detail::reduce_across_threads(detail::reduce_in_thread(from, each, combine), combine, scratch...);
  } else {
    return Invalid{};
  }
}

template <class F, Each Kept>
HEDDLE_DEVICE Invalid reduce(const F& from, Reduction<Kept> each) {
  return reduce(from, each, each);  // That overload reports the missing function.
}

/// Adds up the terms that several atoms along K, or `partial_sum`, have left in different threads.
template <class F, class... MaybeScratch>
HEDDLE_DEVICE auto reduce(const F& from, PartialSums /*terms*/, MaybeScratch&... scratch) {
  return detail::add_terms<false>(from, scratch...);
}

/// Adds up partial sums as `reduce` does, and to the same bits, but the warps that held terms of the same elements each
/// keep only a share of them. With G such warps, the result takes 1/G of the registers and of the reads.
template <class F, class... MaybeScratch>
HEDDLE_DEVICE auto reduce_scatter(const F& from, MaybeScratch&... scratch) {
  return detail::add_terms<true>(from, scratch...);
}

/// Combines each block as `reduce` does, and to the same bits, but the lanes that held parts of a block each keep only
/// a share of the results, which takes fewer shuffles. Each block must lie within one warp.
template <class T, class O, int Rows, int Cols, class Combine>
HEDDLE_DEVICE auto reduce_scatter(const Fragment<T, O>& from, BlockReduction<Rows, Cols> each, Combine combine) {
  const auto terms = detail::reduce_in_thread(from, each, combine);
  if constexpr (detail::any_invalid<decltype(terms)>) {
    return Invalid{};
  } else {
    using Terms = typename decltype(terms)::Holders;
    using Plan = detail::GroupReduction<Terms>;
    static_assert(
        size(Plan::plan.others) == 1,
        "heddle: a block has elements in several warps, which shuffles cannot reach; use reduce with a Scratch");
    detail::require_whole_group<O::threads>();
    constexpr auto whole = detail::lift_owners([] { return Ownership{Terms::rows, Terms::cols, Terms::value().tv}; });
    return detail::scatter_among_lanes<Plan::plan.lane_mask>(
        terms.template relabelled<typename decltype(terms)::Element>(whole), combine);
  }
}

/// Each thread's share of the sum of every row or column. Such partial sums can be scaled and added to one another, so
/// a loop need not shuffle until its end.
template <class T, class O, Each Kept>
HEDDLE_DEVICE auto partial_sum(const Fragment<T, O>& from, Reduction<Kept> /*each*/) {
  return detail::reduce_in_thread(from, detail::LinesOf<O, Kept>{}, Plus{});
}

/// The owners of a tile with one entry for each block, in which each thread has the entries for its own blocks: what
/// `reduce` gives, and how to load block scales.
template <int Rows, int Cols, class Tv, class Terms, int BlockRows, int BlockCols>
HEDDLE_HOST_DEVICE constexpr auto owners(Owners<Rows, Cols, Tv, Terms> /*tile*/,
                                         BlockReduction<BlockRows, BlockCols> /*each*/) {
  return detail::lift_owners([] {
    Ownership entries = detail::ThreadReduction<Owners<Rows, Cols, Tv, Terms>, BlockRows, BlockCols>::plan.owners;
    entries.terms = {};
    return entries;
  });
}

/// The owners of a column or row in which each thread has the entries for its own rows or columns: what `reduce` gives,
/// and how to load a bias or a scale.
template <int Rows, int Cols, class Tv, class Terms, Each Kept>
HEDDLE_HOST_DEVICE constexpr auto owners(Owners<Rows, Cols, Tv, Terms> tile, Reduction<Kept> /*each*/) {
  return owners(tile, detail::LinesOf<decltype(tile), Kept>{});
}

template <class Other, Each Kept>
HEDDLE_HOST_DEVICE constexpr Invalid owners(const Other& /*tile*/, Reduction<Kept> /*each*/) {
  static_assert(detail::any_invalid<Other>,
                "heddle: a row or a column is matched to a fragment f, as in owners(f.owners, each_row)");
  return {};
}

}  // namespace heddle
