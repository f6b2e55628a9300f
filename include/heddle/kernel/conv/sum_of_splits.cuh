// Adds up arrays of partial sums in a fixed order, and rounds the total.
//
// Roles
//   Each thread adds up every nth split for one vector. The first of a vector's threads then adds the others' sums.
//
// Barriers
//   The block synchronises once. It waits for the kernel before (PDL) at its start.
#pragma once

#include "heddle/kernel/conv/sum_of_splits.hpp"
#include "heddle/tile/barrier.cuh"
#include "heddle/tile/number.cuh"

namespace heddle::detail {

template <SumOfSplitsConfig Config>
struct SumOfSplits {
  static constexpr int width = SumOfSplitsConfig::width;
  static constexpr int threads = SumOfSplitsConfig::threads;

  struct alignas(16) Vector {
    float values[width];

    HEDDLE_DEVICE void add(const Vector& other) {
#pragma unroll
      for (int i = 0; i < width; ++i) values[i] += other.values[i];
    }
  };

  const SumOfSplitsArguments& arguments;

  HEDDLE_DEVICE void run() const {
    __shared__ Vector shares[threads];
    const int thread = thread_in_block(), lanes = arguments.lanes;
    const i64 first = (i64{blockIdx.x} * lanes + thread % lanes) * width;
    const int count = static_cast<int>(min(arguments.elements - first, i64{width}));
    let_later_kernels_start();
    wait_for_earlier_kernels();
    shares[thread] = sum_of_share(first, count, thread / lanes, threads / lanes);
    __syncthreads();
    if (thread >= lanes) return;
    Vector total = shares[thread];
    for (int other = thread + lanes; other < threads; other += lanes) total.add(shares[other]);
    using Result = ElementOf<Config.result>;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i < count) static_cast<Result*>(arguments.result)[first + i] = number_cast<Result>(total.values[i]);
    }
  }

  /// The loads go out in batches, because nearly all of the time is their latency.
  HEDDLE_DEVICE Vector sum_of_share(i64 first, int count, int share, int shares) const {
    constexpr int batch = 8;
    const auto of = [&](int split) { return arguments.partial_sums + split * arguments.split_pitch + first; };
    Vector sum = {};
    for (int split = share; count == width && split < arguments.splits; split += batch * shares) {
      Vector terms[batch] = {};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (split + i * shares < arguments.splits) terms[i] = *reinterpret_cast<const Vector*>(of(split + i * shares));
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) sum.add(terms[i]);
    }
    for (int split = share; count > 0 && count < width && split < arguments.splits; split += shares) {
#pragma unroll
      for (int i = 0; i < width; ++i) sum.values[i] += i < count ? of(split)[i] : 0;
    }
    return sum;
  }
};

}  // namespace heddle::detail
