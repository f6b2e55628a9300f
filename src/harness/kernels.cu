// Inputs and their check on the GPU, where a large problem takes milliseconds. NVRTC compiles this file after
// numbers.hpp and reference.hpp.
#ifndef __CUDACC_RTC__
#include "harness/reference.hpp"
#endif

namespace heddle::harness {

extern "C" __global__ void heddle_randomize(Type type, void* data, i64 count, u64 seed) {
  const int width = bits(type);
  const i64 threads = i64{gridDim.x} * blockDim.x;
  for (i64 i = i64{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += threads) {
    store_bits(width, data, i, random_element(type, seed, i));
  }
}

extern "C" __global__ void heddle_verify(Product product, Sample* samples, float* errors) {
  const i64 patch = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (patch < product.patches()) errors[patch] = check_patch(product, patch, samples[patch]);
}

}  // namespace heddle::harness
