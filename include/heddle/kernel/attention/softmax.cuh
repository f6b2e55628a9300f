// The arithmetic between attention's products: masks, changed logits, the online softmax and its gradient.
//
// Exponents are kept in base 2, so that scaling a logit and subtracting its row's maximum is one instruction.
#pragma once

#include "heddle/kernel/attention/scores.hpp"
#include "heddle/kernel/typed_matrix.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/math.cuh"
#include "heddle/tile/reduce.cuh"

namespace heddle::detail {

/// BandedScores with its soft cap, which changes nothing if it is 0.
struct CappedScores : BandedScores {
  /// The hardware's tanh is good only to 11 bits, which the cap would multiply, so this one comes from an exponential.
  HEDDLE_DEVICE ChangedLogit operator()(float logit, const LogitPlace& /*place*/) const {
    const float tanh = 2 * sigmoid(logit * __fdividef(2, soft_cap)) - 1;
    return soft_cap > 0 ? ChangedLogit{soft_cap * tanh, 1 - tanh * tanh} : ChangedLogit{logit};
  }
};

inline constexpr float log2_e = 1.44269504F;
/// The maximum of a row with no keys yet. It is finite, so that subtracting it from a masked logit gives no NaN.
inline constexpr float least_maximum = -1e30F;

template <class Scores>
concept ChangesLogits = requires(const Scores& scores) { scores(0.0F, LogitPlace{}); };

/// What turns the values that `change_logits` leaves into exponents.
template <class Scores>
HEDDLE_DEVICE float exponent_factor(float scale) {
  return ChangesLogits<Scores> ? log2_e : scale * log2_e;
}

/// `place_of(row, col)` says where an element lies. Each of `gradients` is multiplied by the slopes.
template <class Scores, class PlaceOf, class Tile, class... Gradients>
HEDDLE_DEVICE void change_logits(const Scores& scores, float scale, PlaceOf place_of, Tile& products,
                                 Gradients&... gradients) {
  if constexpr (ChangesLogits<Scores>) {
#pragma unroll
    for (int slot = 0; slot < Tile::size; ++slot) {
      const auto [row, col] = Tile::coordinate(slot);
      const ChangedLogit logit = scores(products[slot] * scale, place_of(row, col));
      products.set(slot, logit.value);
      (gradients.set(slot, gradients[slot] * logit.slope), ...);
    }
  }
}

/// Which ends of their rows' intervals some columns cross.
struct MaskedEnds {
  bool begins;
  bool ends;

  /// Every row sees the columns in `unmasked`.
  HEDDLE_DEVICE MaskedEnds(Interval unmasked, int first, int count)
      : begins(first < unmasked.begin), ends(first + count > unmasked.end) {}
};

/// Hides the columns outside `seen_by(row)`, where the tile's first column counts as `first`. Few tiles cross both ends
/// of the intervals, so each end has a pass of its own.
template <class Tile, class SeenBy>
HEDDLE_DEVICE void mask(Tile& logits, MaskedEnds crossed, int first, SeenBy seen_by) {
  const auto hide = [&](auto limit_of, auto is_hidden) {
    // The limits are moved to the thread's own first column, so that each test is against a constant.
    const int own = Tile::coordinate(0).col;
    const auto limits =
        map_with_coordinates([&](int /*zero*/, int row, int /*col*/) { return limit_of(seen_by(row)) - first - own; },
                             fragment<int, Tile::rows, 1>(owners(Tile::owners, each_row)));
    const auto cols = map_with_coordinates([&](float /*logit*/, int /*row*/, int col) { return col - own; }, logits);
    logits = map([&](float logit, int col, int limit) { return is_hidden(col, limit) ? minus_infinity : logit; },
                 logits, cols, limits);
  };
  if (crossed.begins) hide([](Interval seen) { return seen.begin; }, [](int col, int begin) { return col < begin; });
  if (crossed.ends) hide([](Interval seen) { return seen.end; }, [](int col, int end) { return col >= end; });
}

/// The places in a tile whose rows are the queries of one head, and whose first element lies at `corner`.
HEDDLE_DEVICE auto queries_by_keys(const LogitPlace& corner) {
  return
      [=](int row, int col) { return LogitPlace{corner.sequence, corner.head, corner.query + row, corner.key + col}; };
}

/// Masks such a tile.
template <class Tile, class Scores>
HEDDLE_DEVICE void mask_keys(Tile& logits, MaskedEnds crossed, const Scores& scores, const LogitPlace& corner) {
  mask(logits, crossed, corner.key, [&](int row) { return scores.keys_of(corner.sequence, corner.query + row); });
}

/// FlashAttention's running maximum and sum of each row.
template <class Logits>
struct OnlineSoftmax {
  using Column = decltype(reduce(Logits{}, each_row, Maximum{}));

  Column maxima = Column{} + least_maximum;
  decltype(partial_sum(Logits{}, each_row)) sums = {};

  /// Turns logits into probabilities relative to the new maxima, and gives what earlier ones must be multiplied by. As
  /// in FlashAttention-4, a maximum is raised only if it is exceeded by a factor of 2^8, so that is nearly always 1.
  HEDDLE_DEVICE Column add(Logits& logits, float factor) {
    const Column before = maxima;
    maxima = map([](float old, float most) { return most > old + 8 ? most : old; }, maxima,
                 reduce(logits, each_row, Maximum{}) * factor);
    exponentiate(logits, factor);
    const Column correction = map(fast_exp2, before - maxima);
    sums = sums * correction + partial_sum(logits, each_row);
    return correction;
  }

  /// As `add` for a warpgroup's rows, but it assumes that no maximum needs raising, and so does not look for them. If a
  /// probability comes near the end of bf16's range, it adds nothing and says so, and the logits are then lost.
  HEDDLE_DEVICE bool try_to_add(Logits& logits, float factor) {
    exponentiate(logits, factor);
    const auto more = partial_sum(logits, each_row);
    bool is_large = false;
#pragma unroll
    for (int slot = 0; slot < Column::size; ++slot) is_large |= more[slot] > 0x1p50F;
    if (sync_any<128>(is_large)) return false;
    sums += more;
    return true;
  }

  HEDDLE_DEVICE void exponentiate(Logits& logits, float factor) const {
    logits = map([&](float logit, float most) { return fast_exp2(fmaf(logit, factor, -most)); }, logits, maxima);
  }

  template <class Accumulator>
  HEDDLE_DEVICE static void correct(Accumulator& accumulator, const Column& correction) {
    bool has_risen = false;
#pragma unroll
    for (int slot = 0; slot < Column::size; ++slot) has_risen |= correction[slot] < 1;
    if (__any_sync(~0U, has_risen)) accumulator *= correction;
  }
};

/// A head's sink as an exponent.
HEDDLE_DEVICE float sink_of(const TypedMatrix& sinks, int head) {
  return sinks.matrix.data != nullptr ? number_at(sinks, 0, head, 0) * log2_e : minus_infinity;
}

struct FinishedRow {
  float factor;  ///< For its accumulator.
  float log_sum_exp;
};

HEDDLE_DEVICE FinishedRow finish_row(float maximum, float sum, float sink) {
  const float top = fmaxf(maximum, sink), kept = fast_exp2(maximum - top);
  const float total = sum * kept + fast_exp2(sink - top);
  return {total == 0 ? 0 : __fdividef(kept, total), (top + __log2f(total)) * (1 / log2_e)};
}

/// Waits for two running products, q * k^T and then the result's gradient * v^T, or their transposes. The first becomes
/// the probabilities, and the second the gradient of the logits. `statistics(0)` gives the log-sum-exps and
/// `statistics(1)` the deltas, as a row or a column.
template <class Mma, class Scores, class Tile, class Statistics, class PlaceOf, class Mask>
HEDDLE_DEVICE void softmax_gradient(const Scores& scores, float scale, Tile& products, Tile& gradients,
                                    Statistics statistics, PlaceOf place_of, Mask apply_mask) {
  if constexpr (ChangesLogits<Scores>) {
    Mma::wait(products, gradients);
    gradients -= statistics(1);
    change_logits(scores, scale, place_of, products, gradients);
  } else {
    Mma::template wait<1>(products);
  }
  apply_mask(products);
  const float factor = exponent_factor<Scores>(scale);
  products =
      map([&](float logit, float total) { return fast_exp2(fmaf(logit, factor, -total)); }, products, statistics(0));
  if constexpr (!ChangesLogits<Scores>) {
    Mma::wait(gradients);
    gradients -= statistics(1);
  }
  gradients *= products;
}

}  // namespace heddle::detail
