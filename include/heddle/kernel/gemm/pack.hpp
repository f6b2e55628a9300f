// The arguments of the kernels that pack a weight and unpack it.
#pragma once

#include "heddle/kernel/packed_format.hpp"
#include "heddle/kernel/typed_matrix.hpp"

namespace heddle::detail {

/// Where the parts of a packed weight lie.
struct PackedArgument {
  MatrixArgument planes[3];
  MatrixArgument factors;  ///< One row, of f32.
  MatrixArgument order;    ///< One row, of int: the element of K that each stored column holds.
  int n = 0;
  int k = 0;
};

/// Numbers of `bits` bits, of which each element of the matrix has 2^`row_shift` along N or 2^`col_shift` along K.
struct CodeMatrix {
  TypedMatrix words;
  int bits = 4;
  int row_shift = 0;
  int col_shift = 0;
  bool awq_order = false;
  int offset = 0;
};

enum class PackingFault { value, zero, not_finite, not_sparse };

/// A warp takes one line of the values for 16 rows, in both kernels.
struct PackingWork {
  static constexpr int warps = 8;

  u32 row_groups = 0;
  u32 lines = 0;
  u64 count = 0;
};

struct PackConfig {
  PackedFormat format;
};

struct PackArguments {
  PackingWork work;
  PackedArgument to;
  CodeMatrix values;
  CodeMatrix zeros;
  TypedMatrix scales;
  int scale_rows = 1;  ///< The rows and the columns of the weight that share one of the given scales.
  int scale_cols = 1;
  TypedMatrix factors;
  bool factors_divide = false;
  /// The complement of 4 * (index of the element) + the PackingFault, for the first that is wrong. It starts as 0.
  unsigned long long* fault = nullptr;
};

struct UnpackConfig {
  PackedFormat format;
  Type result = Type::bf16;
  bool codes = false;  ///< Whether to write the values as they are stored, with no zero, scale or factor.
};

struct UnpackArguments {
  PackingWork work;
  PackedArgument from;
  MatrixArgument to;
};

}  // namespace heddle::detail
