// What follows from a view of heads: whether it is valid, what it overlaps, and how a kernel is told of it.
#pragma once

#include "heddle/attention.hpp"
#include "heddle/kernel/attention/arguments.hpp"
#include "ops/core/queue.hpp"
#include "ops/core/views.hpp"

namespace heddle::ops {

inline bool is_empty(const ConstHeadsView& view) { return view.batch == 0 || view.heads == 0 || view.length == 0; }
/// Such as "2x16x4096x128".
Text size_of(const ConstHeadsView& view);

/// Throws an Error that starts with the name, if the pointer or a stride is impossible.
void check_memory(const char* name, const ConstHeadsView& view);

/// As for matrices, these may say yes for views that interleave in unusual ways.
bool overlaps_itself(const ConstHeadsView& view);
bool overlap(const ConstHeadsView& one, const ConstHeadsView& other);
/// A matrix as heads, for those tests.
ConstHeadsView as_heads(const ConstMatrixView& view);

/// The bytes, up to 16, of the aligned runs in which its rows are contiguous.
int alignment(const ConstHeadsView& view);
/// Whether a HeadsMap can describe it.
bool suits_tma(const ConstHeadsView& view);
std::size_t dense_bytes(const ConstHeadsView& view);

HeadsArgument argument(const ConstHeadsView& view);
/// For tiles of so many rows.
HeadsMap heads_map(const Queue& queue, const ConstHeadsView& view, int tile_rows);

}  // namespace heddle::ops
