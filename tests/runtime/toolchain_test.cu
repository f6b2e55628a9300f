// The smallest test written in CUDA. If it fails, the toolchain or the device is at fault, not a kernel.
#include <gtest/gtest.h>

namespace {

__global__ void square(int* numbers) { numbers[threadIdx.x] = static_cast<int>(threadIdx.x * threadIdx.x); }

TEST(Toolchain, RunsAKernel) {
  int host[32] = {};
  int* numbers = nullptr;
  ASSERT_EQ(cudaMalloc(&numbers, sizeof host), cudaSuccess);
  square<<<1, 32>>>(numbers);
  ASSERT_EQ(cudaMemcpy(host, numbers, sizeof host, cudaMemcpyDeviceToHost), cudaSuccess);
  EXPECT_EQ(cudaFree(numbers), cudaSuccess);
  for (int i = 0; i < 32; ++i) EXPECT_EQ(host[i], i * i);
}

}  // namespace
