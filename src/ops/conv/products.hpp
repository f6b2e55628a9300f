// Turns each pass of a convolution into matrix products that never build their A.
//
//   forward           One product. A has a row for each window of X, and B a column for each filter.
//   input gradient    A convolution of dY with the filters flipped. Under a stride, each phase of dX meets only some of
//                     the taps, and is a product of its own with just those. So no product has inserted zeros.
//   weight gradient   One product. A has a column for each window of X, and B is dY.
#pragma once

#include "heddle/kernel/conv/arrange_filters.hpp"
#include "ops/conv/windows.hpp"
#include "ops/core/repack.hpp"

namespace heddle::ops {

/// What the products keep in the workspace, in this order.
struct ConvLayout {
  /// Where pixels are too narrow or too misaligned to be fetched in vectors, a copy with zeros added to their channels.
  Repacking padded = {};
  /// The filters or their gradient as arrange_filters.hpp has them, unless they are that already.
  std::size_t arranged_bytes = 0;
  /// The rows of a phase are not those of an epilogue's matrices. If it has any, the phases leave their sums here, and
  /// a last product with nothing to multiply runs the epilogue.
  std::size_t sums_bytes = 0;
  Bands bands = {};
  /// Whether two neighbouring pixels of the padded copy count as one, so that threads gather half as many vectors.
  bool pairs_pixels = false;
  /// Whether the products are the four phases of a stride of 2, all of one size and one kind, even those with no taps.
  bool has_four_phases = false;
  bool flips_in_place = false;  ///< For the input's gradient, whether the products read the filters where they lie.

  bool operator==(const ConvLayout&) const = default;

  [[nodiscard]] std::size_t bytes() const { return padded.bytes + arranged_bytes + sums_bytes; }
};

ConvLayout lay_out(const ConvCall& call);
/// The taps of an arranged filter, which has some of zeros if pixels are paired.
std::int64_t arranged_taps(const ConvShape& shape, const ConvLayout& layout);
/// Whether Hopper's TMA could read this call's filters flipped, so that they need not be arranged.
bool can_flip_in_place(const ConvCall& call, const ConvLayout& layout);

/// Visits the products in the order in which they must run.
void for_each_product(const ConvCall& call, const ConvLayout& layout, std::byte* workspace,
                      const std::function<void(const GemmCall&)>& visit);

/// The product with nothing to multiply that runs the epilogue over the whole result, which is a pass's images.
GemmCall epilogue_alone(const ConvCall& call, const GemmOptions& options);

ArrangeFiltersArguments arrangement_of(const ConvCall& call, const ConvLayout& layout, std::byte* workspace);

}  // namespace heddle::ops
