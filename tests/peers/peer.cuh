// What the programs that drive other people's kernels share. Each program checks its results exactly, and the
// stand-in runtime makes it fail if the emulator reports anything.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

namespace peer {

inline int failures = 0;

inline void expect(const char* what, bool right) {
  const cudaError_t error = cudaGetLastError();
  std::printf("%s: %s\n", what, error != cudaSuccess ? cudaGetErrorString(error) : (right ? "right" : "WRONG"));
  failures += static_cast<int>(!right || error != cudaSuccess);
}

inline void skip_without_device() {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) std::exit(77);
}

// Managed memory, filled with seeded integers from `low` to `high`.
template <class T>
class Array {
 public:
  Array(int size, int low, int high) : size_(size) {
    static std::minstd_rand random(1);
    if (cudaMallocManaged(&data_, sizeof(T) * size) != cudaSuccess) std::abort();
    for (T& value : *this) value = T(low + static_cast<int>(random() % (high - low + 1)));
  }
  ~Array() { cudaFree(data_); }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;

  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](int index) const { return data_[index]; }
  std::vector<int> integers() const {
    std::vector<int> values;
    for (const T& value : *this) values.push_back(static_cast<int>(static_cast<float>(value)));
    return values;
  }

 private:
  T* data_ = nullptr;
  int size_;
};

// D = A * B + beta * C. A and B are contiguous along K and C and D along N, unless `b_by_rows`. Every sum is exact.
template <class Input, class Output>
struct Product {
  int m, n, k;
  bool b_by_rows = false;
  Array<Input> a{m * k, -2, 2};
  Array<Input> b{n * k, -2, 2};
  Array<Output> c{m * n, -9, 9};
  Array<Output> d{m * n, 99, 99};

  bool is_right(int beta) const {
    cudaDeviceSynchronize();
    const std::vector<int> left = a.integers();
    const std::vector<int> right = b.integers();
    for (int i = 0; i < m * n; ++i) {
      int sum = beta * static_cast<int>(c[i]);
      const int* row = &left[i / n * k];
      const int* column = &right[b_by_rows ? i % n : i % n * k];
      for (int step = 0; step < k; ++step) sum += row[step] * column[b_by_rows ? step * n : step];
      if (static_cast<float>(d[i]) != static_cast<float>(sum)) return false;
    }
    return true;
  }
};

}  // namespace peer
