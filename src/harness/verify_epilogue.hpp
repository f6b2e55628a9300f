// Running a product that has an epilogue, and holding its results to the expression worked out on the host.
#pragma once

#include <functional>
#include <vector>

#include "harness/host_copies.hpp"

namespace heddle::harness {

/// For a product whose rows are not where a matrix would have them.
struct MovedRows {
  /// Writes the elements of a row of A, whose view then has only extents and a type.
  std::function<void(std::int64_t row, std::byte* elements)> gather = {};
  /// For each row of the product, its row of D, or -1. The other rows of D must stay as they were.
  std::optional<std::vector<std::int64_t>> scatter = {};
  /// Writes both lines of one element's dot product, where neither factor is a matrix. It takes the place of `gather`.
  std::function<void(std::int64_t row, std::int64_t col, std::byte* of_a, std::byte* of_b)> terms = {};
};

/// `results` holds D and then the epilogue's further outputs, each dense and in row order. Poisons them, calls `run`,
/// waits, and checks their first copies and guard zones: every element, or of a large product some thousands. Unless
/// `given` says otherwise, the rows move by the indices in the options.
Verdict verify_epilogue(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                        const std::vector<const DeviceMatrix*>& results, const GemmOptions& options,
                        const std::function<void()>& run, const std::optional<MovedRows>& given = {});

// These are its steps, for a product that is checked in parts. Their views and indices are on the host.

/// Every index that gathers must name a row.
MovedRows moved_by_indices(const ProductViews& views);
/// `share` is the part that this product gets of the samples that a whole one would.
void check_product(Verdict& verdict, const ProductViews& views, const MovedRows& moved, double share);
void check_rows_not_named(Verdict& verdict, const ConstMatrixView& d, const std::vector<std::int64_t>& named);

}  // namespace heddle::harness
