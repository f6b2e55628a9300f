// The ownership that results when a tile is cut into parts, reduced, or read as another type. No data moves between
// threads.
#pragma once

#include "heddle/solve/digits.hpp"

namespace heddle {
namespace detail {

/// A new ownership, and (its slot, part) -> the slot of the old one.
struct SlotMap {
  Ownership owners = {};
  Layout slots = {};
};

/// Cuts the tile into parts of rows x cols, numbered down and then across. Every thread must hold some of each.
HEDDLE_HOST_DEVICE constexpr SlotMap plan_parts(const Ownership& whole, int rows, int cols) {
  if (rows < 1 || cols < 1 || whole.rows % rows != 0 || whole.cols % cols != 0) {
    return {
        refused_ownership({"a {}x{} tile does not divide into parts of {}x{}", {whole.rows, whole.cols, rows, cols}})};
  }
  const i64 down = whole.rows / rows;
  const Layout cut = make_layout(Layout(rows, 1), Layout(down, huge_stride), Layout(cols, rows),
                                 Layout(whole.cols / cols, huge_stride * down));
  const TvSubmodes factored = factor_tv(whole.tv, cut);
  bool even = factored.separable;
  for (const Submode& submode : factored.threads) even &= submode.offset < huge_stride;
  Submodes within;
  Submodes parts;
  for (const Submode& submode : factored.values) {
    even &= submode.offset < huge_stride || submode.offset % huge_stride == 0;
    if (submode.offset < huge_stride) within.push(submode);
  }
  for (bool found = true; found;) {
    found = false;
    for (const Submode& submode : factored.values) {
      if (submode.offset != huge_stride * parts.size()) continue;
      parts.push(submode);
      found = true;
    }
  }
  if (!even || parts.size() != down * (whole.cols / cols)) {
    return {refused_ownership({"parts of {}x{} would not give every thread the same slots", {rows, cols}})};
  }
  return {{rows, cols, make_layout(factored.threads.layout(&Submode::offset), within.layout(&Submode::offset)),
           whole.terms},
          make_layout(within.layout(&Submode::weight), parts.layout(&Submode::weight))};
}

}  // namespace detail

/// What a reduction gives one result for, or a scan runs along.
enum class Each { row, col };

namespace detail {

/// The elements that a reduction gives one result for, and that a broadcast gives one value to. A row is a block too.
struct BlockShape {
  int rows = 1;
  int cols = 1;
};

HEDDLE_HOST_DEVICE constexpr Refusal check_blocks(const Ownership& owners, BlockShape block) {
  if (block.rows >= 1 && block.cols >= 1 && owners.rows % block.rows == 0 && owners.cols % block.cols == 0) return {};
  return {"a {}x{} tile does not divide into blocks of {}x{}", {owners.rows, owners.cols, block.rows, block.cols}};
}

/// Maps an element to the number of its block, plus `within` times its number within that block.
HEDDLE_HOST_DEVICE constexpr Layout projection(const Ownership& owners, BlockShape block, i64 within) {
  const int down = owners.rows / block.rows;
  LayoutBuilder out;
  out.merge(block.rows, within);
  out.merge(down, 1);
  out.merge(block.cols, within * block.rows);
  out.merge(owners.cols / block.cols, down);
  return out.flat();
}

/// The ownership of a tile with one element for each block.
HEDDLE_HOST_DEVICE constexpr Ownership block_ownership(const Ownership& owners, BlockShape block, const Layout& tv) {
  return {owners.rows / block.rows, owners.cols / block.cols, tv};
}

/// Plans the part of a reduction within each thread, which combines what it holds of a block into one partial result.
HEDDLE_HOST_DEVICE constexpr SlotMap plan_thread_reduction(const Ownership& owners, BlockShape block) {
  if (const Refusal why = check_blocks(owners, block)) return {refused_ownership(why)};
  TvSubmodes factored = factor_tv(owners.tv, projection(owners, block, huge_stride));
  Submodes kept;
  Submodes folded;
  bool apart = factored.separable;
  for (const Submode& submode : factored.values) {
    apart &= submode.offset < huge_stride || submode.offset % huge_stride == 0;
    if (submode.index != 0) (submode.offset < huge_stride ? kept : folded).push(submode);
  }
  LayoutBuilder threads;
  LayoutBuilder terms;
  i64 term = 1;
  for (const Submode& submode : factored.threads) {
    apart &= submode.offset < huge_stride || submode.offset % huge_stride == 0;
    threads.merge(submode.extent, submode.offset % huge_stride);
    terms.merge(submode.extent, submode.offset < huge_stride ? 0 : term);
    if (submode.offset >= huge_stride) term *= submode.extent;
  }
  if (!apart)
    return {refused_ownership({"one mode of the ownership runs both within the reduced elements and past them"})};
  Ownership result = block_ownership(owners, block, make_layout(threads.flat(), kept.layout(&Submode::offset)));
  if (term > 1) result.terms = terms.flat();
  return {result, make_layout(kept.layout(&Submode::weight), folded.layout(&Submode::weight))};
}

/// The ownership once two lanes that hold the same elements, and differ in `lane_bit`, have taken alternate slots.
HEDDLE_HOST_DEVICE constexpr Ownership alternate_slots(const Ownership& owners, int lane_bit) {
  const Layout threads = mode(owners.tv, 0), values = coalesce(mode(owners.tv, 1));
  if (values.begin()->extent % 2 != 0) return refused_ownership({"the slots do not come in pairs"});
  const Layout parted = make_layout(composition(threads, Layout(lane_bit, 1)), Layout(2, values(1)),
                                    composition(threads, Layout(owners.threads() / (2 * lane_bit), 2 * lane_bit)));
  return {owners.rows, owners.cols, make_layout(coalesce(parted), composition(values, Layout(owners.values() / 2, 2)))};
}

/// The ownership of a tile of one entry for each block, in which each slot has the entry for that slot's block.
HEDDLE_HOST_DEVICE constexpr Ownership project(const Ownership& owners, BlockShape block) {
  return block_ownership(owners, block, composition(projection(owners, block, 0), coalesce_modes(owners.tv)));
}

/// The ownership of the tile in which each thread has every pairing of its entries of a column and of a row.
HEDDLE_HOST_DEVICE constexpr Ownership outer_ownership(const Ownership& col, const Ownership& row) {
  const Refusal apart{
      "the threads that share an entry of the column must hold the whole row among them; load both "
      "with owners(f.owners, each_row) and owners(f.owners, each_col) of one fragment f"};
  if (col.threads() != row.threads()) return refused_ownership(apart);
  // Factoring one vector's threads against the other's gives submodes that have a stride in both.
  const TvSubmodes factored = factor_tv(make_layout(Layout(col.threads(), 1), Layout()), mode(col.tv, 0));
  LayoutBuilder threads;
  for (const Submode& in_col : factored.threads) {
    const Layout in_row = composition(mode(row.tv, 0), Layout(in_col.extent, in_col.weight));
    if (!in_row.ok()) return refused_ownership(apart);
    i64 down = in_col.offset;
    for (const Leaf& leaf : in_row) {
      threads.merge(leaf.extent, down + leaf.stride * col.rows);
      down *= leaf.extent;
    }
  }
  const Layout across = composition(Layout(row.cols, col.rows), mode(row.tv, 1));
  const Ownership result{col.rows, row.cols, make_layout(threads.flat(), make_layout(mode(col.tv, 1), across))};
  return size(right_inverse(result.tv)) == i64{col.rows} * row.cols ? result : refused_ownership(apart);
}

/// How the threads that hold the partial sums of an element reach one another: by shuffles within a warp, and then
/// through shared memory.
struct ReductionPlan {
  int lane_mask = 0;   ///< Terms that differ by these bits of the lane meet by shuffles.
  Layout first = {};   ///< thread -> the thread that holds the first of the remaining terms.
  Layout others = {};  ///< remaining term -> how many threads further its holder is.
};

HEDDLE_HOST_DEVICE constexpr ReductionPlan plan_group_reduction(const Ownership& owners) {
  ReductionPlan plan;
  LayoutBuilder first;
  LayoutBuilder others;
  i64 weight = 1;
  for (const Leaf& leaf : coalesce(owners.terms)) {
    i64 extent = leaf.extent;
    const bool in_whole_warps = owners.threads() % 32 == 0;
    for (; leaf.stride != 0 && in_whole_warps && extent % 2 == 0 && weight < 32 && is_power_of_two(weight);
         extent /= 2) {
      plan.lane_mask |= static_cast<int>(weight);
      first.merge(2, weight);
      weight *= 2;
    }
    first.merge(extent, leaf.stride == 0 ? weight : 0);
    if (leaf.stride != 0) others.merge(extent, weight);
    weight *= extent;
  }
  first.merge(owners.threads() / weight, weight);  // Whole values have no `terms` to number the threads.
  plan.first = first.flat();
  plan.others = others.flat();
  return plan;
}

/// Maps a thread to the one that holds the first terms of the same elements.
HEDDLE_HOST_DEVICE constexpr Layout holder_of_first_term(const Ownership& owners) {
  LayoutBuilder first;
  i64 weight = 1;
  for (const Leaf& leaf : coalesce(owners.terms)) {
    first.merge(leaf.extent, leaf.stride == 0 ? weight : 0);
    weight *= leaf.extent;
  }
  first.merge(owners.threads() / weight, weight);
  return first.flat();
}

/// How a reduce-scatter divides the slots among the warps that hold terms of the same elements.
struct ScatterPlan {
  int shares = 1;     ///< The slots are cut into this many runs.
  Layout share = {};  ///< thread -> the run that it adds up and keeps.
  Ownership owners = {};
};

/// Cuts the slots into as many equal runs as the holders can share. Holders that are left over get copies.
HEDDLE_HOST_DEVICE constexpr ScatterPlan plan_scatter(const Ownership& owners) {
  const Layout first = plan_group_reduction(owners).first;
  const i64 threads = owners.threads();
  for (i64 wanted = owners.values();; --wanted) {
    if (owners.values() % wanted != 0) continue;
    const i64 kept = owners.values() / wanted;
    LayoutBuilder share;
    LayoutBuilder source;
    i64 shares = 1;
    for (const Leaf& leaf : first) {
      const i64 taken = leaf.stride == 0 ? gcd(leaf.extent, wanted / shares) : 1;
      share.merge(taken, shares);
      share.merge(leaf.extent / taken, 0);
      source.merge(taken, threads * kept * shares);
      source.merge(leaf.extent / taken, leaf.stride);
      shares *= taken;
    }
    if (shares != wanted) continue;
    if (shares == 1) return {1, Layout(threads, 0), {owners.rows, owners.cols, owners.tv}};
    const Layout tv = composition(owners.tv, make_layout(source.flat(), Layout(kept, threads)));
    if (tv.ok()) return {static_cast<int>(shares), share.flat(), {owners.rows, owners.cols, tv}};
  }
}

}  // namespace detail

/// The ownership of the same bits as elements of another width. The dimension along which a thread's first slots run
/// grows or shrinks.
HEDDLE_HOST_DEVICE constexpr Ownership recast(const Ownership& owners, int from_bits, int to_bits) {
  if (from_bits == to_bits) return owners;
  if (const Refusal why = detail::check_width(from_bits)) return detail::refused_ownership(why);
  if (const Refusal why = detail::check_width(to_bits)) return detail::refused_ownership(why);
  const bool down = coalesce(mode(owners.tv, 1)).leaves[0].stride == 1 && owners.rows > 1;
  const Ownership along = down ? owners : transpose(owners);
  Ownership result = along;
  if (to_bits < from_bits) {
    const int factor = from_bits / to_bits;
    const Layout spread = composition(Layout(i64{along.rows} * along.cols, factor), along.tv);
    result.rows *= factor;
    result.tv = make_layout(mode(spread, 0), coalesce(make_layout(Layout(factor, 1), mode(spread, 1))));
  } else {
    const int factor = to_bits / from_bits;
    const Leaf first = coalesce(mode(along.tv, 1)).leaves[0];
    result.rows /= factor;
    result.tv = upcast(coalesce_modes(along.tv), factor);
    if (first.stride != 1 || first.extent % factor != 0 || along.rows % factor != 0 || !result.ok()) {
      return detail::refused_ownership(
          {"a wider element takes {} neighbours of the tile, and they must be in neighbouring slots", {factor}});
    }
  }
  return down ? result : transpose(result);
}

}  // namespace heddle
