// Quantising a matrix, on any device. heddle/quantize.hpp describes the call.
#pragma once

#include "heddle/quantize.hpp"
#include "ops/core/views.hpp"
#include "runtime/device.hpp"

namespace heddle::ops {

void quantize(runtime::Device& device, const ConstMatrixView& x, const MatrixView& values, const MatrixView& scales,
              const QuantizeOptions& options = {});

/// Throws unless these can hold a matrix that is quantised in such blocks. It does not look at their addresses.
void check_quantized(const char* values_name, const ConstMatrixView& values, const char* scales_name,
                     const ConstMatrixView& scales, std::int64_t block_rows, std::int64_t block_cols);

}  // namespace heddle::ops
