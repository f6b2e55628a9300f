// Packing a weight and unpacking it, on any device. heddle/packed.hpp describes the calls.
#pragma once

#include "ops/core/single_kernel.hpp"
#include "ops/gemm/packed.hpp"

namespace heddle::ops {

/// What errors call a weight's tensors.
struct WeightNames {
  const char* values = "values";
  const char* scales = "scales";
  const char* zeros = "zeros";
  const char* group_indices = "group_indices";
  const char* factors = "factors";
};

PackedWeight packed_like(runtime::Device& device, const QuantizedWeight& weight, const WeightNames& names = {});
void pack(runtime::Device& device, const QuantizedWeight& weight, const PackedWeight& packed, Stream stream,
          const WeightNames& names = {});

void dequantize(runtime::Device& device, const PackedWeight& weight, const MatrixView& result, Stream stream);
/// The values as they are stored, a byte each in the order of K. A sparse weight gives its dense self, unscaled.
void unpack_values(runtime::Device& device, const PackedWeight& weight, const MatrixView& result, Stream stream);

/// The work of the kernels that do all that.
PackingWork packing_work(const PackedWeight& weight);

/// The last of the key's numbers is left for the kernel's other choices.
inline KernelKey key_of(const char* entry, const PackedFormat& format) {
  const auto& [values, sparse, group, scales, zeros, factors, permuted] = format;
  return {entry,
          {static_cast<int>(values), int{sparse}, group, static_cast<int>(scales), int{zeros}, int{factors},
           int{permuted}}};
}

}  // namespace heddle::ops
