// Quantises a matrix to 8 bits, with a scale for each block. See docs/quantized.md. Link heddle::heddle.
#pragma once

#include "heddle/gemm.hpp"

namespace heddle {

/// The options of `quantize`.
struct QuantizeOptions {
  std::int64_t block_rows = 1;
  std::int64_t block_cols = 128;
  Stream stream = nullptr;
};

/// Queues the rounding of x / scale to `values`, which is e4m3, e5m2 or s8. A block's scale is its largest magnitude,
/// or at least 1e-4, over the largest number of that type. `scales` has an element for each block, the ragged last ones
/// too, in f32, bf16 or e8m0. Throws heddle::Error, with nothing written, if an argument is wrong.
void quantize(const ConstMatrixView& x, const MatrixView& values, const MatrixView& scales,
              const QuantizeOptions& options = {});

}  // namespace heddle
