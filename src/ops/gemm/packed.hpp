// Where the parts of a packed weight lie in its memory, and whether such a weight is valid.
#pragma once

#include "heddle/kernel/gemm/pack.hpp"
#include "heddle/packed.hpp"
#include "ops/core/views.hpp"

namespace heddle::ops {

/// Each is a batch with a matrix for each weight, and is empty if the format lacks it.
struct PackedParts {
  std::array<ConstMatrixView, 3> planes;  ///< Their types are right only in width.
  ConstMatrixView factors;                ///< 1 x N, of f32.
  ConstMatrixView order;                  ///< 1 x K, of s32.
  std::int64_t bytes_each = 0;
};

PackedParts parts_of(const PackedWeight& weight);
PackedArgument argument(const PackedWeight& weight);

/// All of its bytes, for checks of overlap.
ConstMatrixView memory_of(const PackedWeight& weight);

/// Each throws an Error that starts with the name. The first does not look at the pointer.
void check_format(const char* name, const PackedWeight& weight);
void check_memory(const char* name, const PackedWeight& weight);

/// The K x N matrices that a product with these inputs multiplies by, of which only the type and extents mean anything.
/// Throws if the weight cannot meet such inputs.
ConstMatrixView as_factor(const char* name, const PackedWeight& weight, const char* inputs_name, Type inputs);

/// The format without what no product's kernel depends on.
PackedFormat for_kernel(PackedFormat format);
/// The bits that one weight takes, with its share of the scales and metadata.
double bits_per_weight(const PackedFormat& format);
/// Such as "u4,group:128,f16,zeros".
std::string to_text(const PackedFormat& format);

}  // namespace heddle::ops
