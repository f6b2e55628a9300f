// Memory that both sides reach, and a way to see a fragment's registers without trusting any copy.
#pragma once

#include <gtest/gtest.h>

#include "heddle/tile.cuh"

namespace heddle::test {

/// Every byte starts as 0xff.
template <class T>
class Managed {
 public:
  explicit Managed(std::size_t count) {
    EXPECT_EQ(cudaMallocManaged(&data_, count * sizeof(T)), cudaSuccess);
    memset(static_cast<void*>(data_), 0xff, count * sizeof(T));
  }
  Managed(const Managed&) = delete;
  Managed& operator=(const Managed&) = delete;
  ~Managed() { cudaFree(data_); }

  T* data() const { return data_; }
  T& operator[](std::size_t i) const { return data_[i]; }

 private:
  T* data_ = nullptr;
};

inline void finish() {
  ASSERT_EQ(cudaGetLastError(), cudaSuccess);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
}

/// An integer that the type holds exactly, never 0, and different for any two elements that a fault would swap.
template <class T>
__host__ __device__ int pattern(int row, int col) {
  const unsigned mixed =
      (static_cast<unsigned>(row) * 2654435761U + static_cast<unsigned>(col) * 40503U) * 2246822519U >> 12;
  return 1 + static_cast<int>(mixed % (bits_of<T> == 4 ? 7 : bits_of<T> == 8 ? 126 : 250));
}

template <class F>
__device__ void fill_with_pattern(F& fragment) {
#pragma unroll
  for (int slot = 0; slot < F::size; ++slot) {
    const auto [row, col] = F::coordinate(slot);
    fragment.set(slot, pattern<typename F::Element>(row, col));
  }
}

/// Writes each thread's slots, one thread after another.
template <class F>
__device__ void dump(const F& fragment, float* out) {
#pragma unroll
  for (int slot = 0; slot < F::size; ++slot) out[threadIdx.x * F::size + slot] = number_cast<float>(fragment[slot]);
}

/// Whether each dumped slot has `expected(row, col)` for the element that the ownership puts there.
template <class Expected>
testing::AssertionResult holds(const float* dumped, const Ownership& owners, Expected expected) {
  const int values = owners.values();
  for (int i = 0; i < owners.threads() * values; ++i) {
    const auto [row, col] = owners.at(i / values, i % values);
    if (dumped[i] == static_cast<float>(expected(row, col))) continue;
    return testing::AssertionFailure() << "thread " << i / values << " has " << dumped[i] << " for (" << row << ','
                                       << col << "), not " << expected(row, col);
  }
  return testing::AssertionSuccess();
}

}  // namespace heddle::test
