// The functor that says which keys a query sees, and how its logits change. Every attention kernel takes one.
//
// One of your own derives from BandedScores, adds no data, and replaces or adds any of these:
//
//   keys_of(sequence, query)     The keys that the query may see. Neither end may fall as the query rises.
//   queries_of(sequence, key)    The same mask from the other side, for the backward pass.
//   operator()(logit, place)     The changed logit and its derivative. A value of `hidden` hides the key.
//
// A kernel skips the tiles that lie outside the intervals, and masks only those that cross their ends.
#pragma once

#include "heddle/layout/portable.hpp"

namespace heddle {
namespace detail {

inline constexpr float minus_infinity = __builtin_bit_cast(float, 0xff800000U);

}  // namespace detail

/// The numbers from `begin` up to but not including `end`.
struct Interval {
  int begin = 0;
  int end = 0;
};

/// One sequence of a call of attention. Its lengths leave out any padding.
struct AttentionSequence {
  int index = 0;
  int queries = 0;
  int keys = 0;
};

/// Where a logit lies. At the edge of a tile, the query or the key may be past its sequence's end.
struct LogitPlace {
  AttentionSequence sequence;
  int head = 0;
  int query = 0;
  int key = 0;
};

/// A logit after a change, and its derivative by the logit before.
struct ChangedLogit {
  float value = 0;
  float slope = 1;
};

/// Full, causal and windowed attention, in which a query sees a band of keys about the diagonal.
struct BandedScores {
  static constexpr int unbounded = 1 << 29;
  static constexpr float hidden = detail::minus_infinity;

  int left = unbounded;
  int right = unbounded;
  bool ends_at_bottom_right = true;  ///< Otherwise the diagonal starts at the top left.
  float soft_cap = 0;
  const void* data = nullptr;

  /// The key on the diagonal, less its query.
  [[nodiscard]] HEDDLE_HOST_DEVICE int diagonal(const AttentionSequence& sequence) const {
    return ends_at_bottom_right ? sequence.keys - sequence.queries : 0;
  }

  /// The keys that a query sees.
  [[nodiscard]] HEDDLE_HOST_DEVICE Interval keys_of(const AttentionSequence& sequence, int query) const {
    return around(query + diagonal(sequence), left, right, sequence.keys);
  }

  /// The queries that see a key.
  [[nodiscard]] HEDDLE_HOST_DEVICE Interval queries_of(const AttentionSequence& sequence, int key) const {
    return around(key - diagonal(sequence), right, left, sequence.queries);
  }

 private:
  HEDDLE_HOST_DEVICE static Interval around(int middle, int before, int after, int count) {
    const int end = detail::lesser(detail::greater(middle + after + 1, 0), count);
    return {detail::lesser(detail::greater(middle - before, 0), end), end};
  }
};

}  // namespace heddle
