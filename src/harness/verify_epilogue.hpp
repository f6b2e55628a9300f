// Running a product that has an epilogue, and holding its results to the expression worked out on the host.
#pragma once

#include <functional>
#include <vector>

#include "harness/verify.hpp"

namespace heddle::harness {

/// For a product whose rows are not where a matrix would have them.
struct MovedRows {
  /// Writes the elements of a row of A, whose view then has only extents and a type.
  std::function<void(std::int64_t row, std::byte* elements)> gather = {};
  /// For each row of the product, its row of D, or -1. The other rows of D must stay as they were.
  std::optional<std::vector<std::int64_t>> scatter = {};
};

/// `results` holds D and then the epilogue's further outputs, each dense and in row order. Poisons them, calls `run`,
/// waits, and checks their first copies and guard zones: every element, or of a large product some thousands.
Verdict verify_epilogue(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                        const std::vector<const DeviceMatrix*>& results, const GemmOptions& options,
                        const std::function<void()>& run, const MovedRows& moved = {});

}  // namespace heddle::harness
