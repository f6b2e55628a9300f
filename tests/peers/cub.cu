// CUB's warp, block and device-wide algorithms.
#include <algorithm>
#include <cub/block/block_discontinuity.cuh>
#include <cub/block/block_histogram.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <numeric>

#include "peer.cuh"

namespace {

using Values = std::vector<int>;
constexpr int items = 4;

// Each step turns a block's items, which the threads hold in order, into results, and says the same for the host.
template <int Threads, cub::BlockScanAlgorithm Algorithm>
struct Scan {
  using Collective = cub::BlockScan<int, Threads, Algorithm>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    Collective(storage).InclusiveSum(x, x);
  }
  static void expect(Values& x) { std::partial_sum(x.begin(), x.end(), x.begin()); }
};

template <int Threads, cub::BlockReduceAlgorithm Algorithm>
struct Reduce {
  using Collective = cub::BlockReduce<int, Threads, Algorithm>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    const int sum = Collective(storage).Sum(x);
    if (threadIdx.x == 0) x[0] = sum;
  }
  static void expect(Values& x) { x[0] = std::reduce(x.begin(), x.end()); }
};

struct Sorted {
  static void expect(Values& x) { std::sort(x.begin(), x.end()); }
};

template <int Threads>
struct RadixSort : Sorted {
  using Collective = cub::BlockRadixSort<int, Threads, items>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    Collective(storage).Sort(x);
  }
};

template <int Threads>
struct MergeSort : Sorted {
  using Collective = cub::BlockMergeSort<int, Threads, items>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    Collective(storage).Sort(x, cuda::std::less<>());
  }
};

template <int Threads>
struct Heads {
  using Collective = cub::BlockDiscontinuity<int, Threads>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    int flags[items];
    Collective(storage).FlagHeads(flags, x, cuda::std::less<>());
    for (int i = 0; i < items; ++i) x[i] = flags[i];
  }
  static void expect(Values& x) {
    std::adjacent_difference(x.begin(), x.end(), x.begin(), std::greater<>());
    x[0] = 1;
  }
};

template <int Threads, cub::BlockHistogramAlgorithm Algorithm>
struct Histogram {
  using Collective = cub::BlockHistogram<int, Threads, items, Threads, Algorithm>;
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    __shared__ int counts[Threads];
    for (int& value : x) value &= Threads - 1;
    Collective(storage).Histogram(x, counts);
    __syncthreads();
    for (int& value : x) value = counts[threadIdx.x];
  }
  static void expect(Values& x) {
    Values counts(Threads);
    for (const int value : x) ++counts[value & (Threads - 1)];
    for (int i = 0; i < Threads * items; ++i) x[i] = counts[i / items];
  }
};

// A width that is no power of two makes CUB go through shared memory, with only warp-level synchronisation.
template <int Width>
struct WarpScanAndReduce {
  struct Collective {
    struct TempStorage {
      typename cub::WarpScan<int, Width>::TempStorage scan;
      typename cub::WarpReduce<int, Width>::TempStorage reduce;
    };
  };
  __device__ static void run(typename Collective::TempStorage& storage, int (&x)[items]) {
    if (threadIdx.x >= Width) return;
    cub::WarpScan<int, Width>(storage.scan).InclusiveSum(x[0], x[0]);
    const int sum = cub::WarpReduce<int, Width>(storage.reduce).Sum(x[1]);
    if (threadIdx.x == 0) x[1] = sum;
  }
  static void expect(Values& x) {
    for (int i = items; i < Width * items; i += items) {
      x[i] += x[i - items];
      x[1] += x[i + 1];
    }
  }
};

template <int Threads, class Step>
__global__ void apply(int* values) {
  using Load = cub::BlockLoad<int, Threads, items,
                              Threads % 32 == 0 ? cub::BLOCK_LOAD_WARP_TRANSPOSE : cub::BLOCK_LOAD_VECTORIZE>;
  using Store = cub::BlockStore<int, Threads, items, cub::BLOCK_STORE_TRANSPOSE>;
  __shared__ union {
    typename Load::TempStorage load;
    typename Step::Collective::TempStorage step;
    typename Store::TempStorage store;
  } storage;
  int x[items];
  Load(storage.load).Load(values, x);
  __syncthreads();
  Step::run(storage.step, x);
  __syncthreads();
  Store(storage.store).Store(values, x);
}

template <int Threads, class Step>
void test_block(const char* name) {
  const peer::Array<int> values(Threads * items, -1000, 1000);
  Values expected = values.integers();
  Step::expect(expected);
  apply<Threads, Step><<<1, Threads>>>(values.begin());
  cudaDeviceSynchronize();
  peer::expect(name, values.integers() == expected);
}

// CUB asks first how much workspace it needs.
template <class Call, class Expect>
void test_device(const char* name, int size, Call call, Expect expect) {
  const peer::Array<int> in(size, -99, 99);
  const peer::Array<int> out(size, 0, 0);
  size_t bytes = 0;
  call(nullptr, bytes, in.begin(), out.begin(), size);
  const peer::Array<char> workspace(static_cast<int>(bytes), -128, 127);
  call(workspace.begin(), bytes, in.begin(), out.begin(), size);
  cudaDeviceSynchronize();
  Values expected = in.integers();
  expect(expected);
  peer::expect(name, std::equal(expected.begin(), expected.end(), out.begin()));
}

}  // namespace

int main() {
  peer::skip_without_device();
  test_block<128, Scan<128, cub::BLOCK_SCAN_RAKING>>("block scan, raking");
  test_block<100, Scan<100, cub::BLOCK_SCAN_RAKING_MEMOIZE>>("block scan, raking, partial warp");
  test_block<128, Scan<128, cub::BLOCK_SCAN_WARP_SCANS>>("block scan, by warps");
  test_block<100, Reduce<100, cub::BLOCK_REDUCE_RAKING>>("block reduce, raking");
  test_block<128, Reduce<128, cub::BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY>>("block reduce, commutative");
  test_block<100, Reduce<100, cub::BLOCK_REDUCE_WARP_REDUCTIONS>>("block reduce, by warps");
  test_block<128, RadixSort<128>>("block radix sort");
  test_block<128, MergeSort<128>>("block merge sort");
  test_block<128, Heads<128>>("block discontinuity");
  test_block<64, Histogram<64, cub::BLOCK_HISTO_SORT>>("block histogram, by sorting");
  test_block<64, Histogram<64, cub::BLOCK_HISTO_ATOMIC>>("block histogram, by atomics");
  test_block<32, WarpScanAndReduce<32>>("warp scan and reduce, by shuffles");
  test_block<32, WarpScanAndReduce<21>>("warp scan and reduce, through shared memory");
  test_device(
      "device scan", 50000,
      [](void* work, size_t& bytes, auto... rest) { cub::DeviceScan::InclusiveSum(work, bytes, rest...); },
      [](Values& x) { std::partial_sum(x.begin(), x.end(), x.begin()); });
  test_device(
      "device reduce", 50000,
      [](void* work, size_t& bytes, auto... rest) { cub::DeviceReduce::Sum(work, bytes, rest...); },
      [](Values& x) { x = {std::reduce(x.begin(), x.end())}; });
  test_device(
      "device radix sort", 20000,
      [](void* work, size_t& bytes, auto... rest) { cub::DeviceRadixSort::SortKeys(work, bytes, rest...); },
      Sorted::expect);
  return peer::failures;
}
