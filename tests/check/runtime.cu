// The runtime calls that ordinary programs make. It can be linked with NVIDIA's runtime too, to compare the two.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <string_view>
#include <thread>
#include <vector>

namespace {

__constant__ int factors[2] = {3, 5};
__device__ int total = 7;
__managed__ int shared_count = 11;

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
__global__ void scale(int* values) { values[threadIdx.x] *= factors[1]; }
__global__ void use_symbols() { shared_count += total * factors[0]; }

struct Mixed {
  char tag;
  double real;
  short pair[2];
};

__global__ void unpack(char first, Mixed mixed, bool last, double* sum) {
  *sum = first + mixed.tag + mixed.real + mixed.pair[1] + (last ? 1000 : 0);
}

__global__ void __launch_bounds__(64) use_shared(int* values, int words) {
  __shared__ int fixed[64];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = dynamic[words - 1 - threadIdx.x] = static_cast<int>(threadIdx.x);
  __syncthreads();
  values[threadIdx.x] = fixed[63 - threadIdx.x] + dynamic[words - 1];
}

__global__ void note_cluster(int* values) { values[blockIdx.x] = static_cast<int>(__clusterRelativeBlockRank()); }

__global__ void use_heap(int* values) {
  auto* own = static_cast<volatile int*>(malloc(8 * sizeof(int)));
  for (int i = 0; i < 8; ++i) own[i] = i;
  values[threadIdx.x] = own[threadIdx.x % 8];
  free(const_cast<int*>(own));
}

class Runtime : public testing::Test {
 protected:
  void SetUp() override {
    std::iota(host.begin(), host.end(), 0);
    ASSERT_EQ(cudaMalloc(&device, sizeof host), cudaSuccess);
    ASSERT_EQ(cudaMemcpy(device, host.data(), sizeof host, cudaMemcpyHostToDevice), cudaSuccess);
  }
  void TearDown() override {
    EXPECT_EQ(cudaFree(device), cudaSuccess);
    EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  }
  int at(int index) {
    int value = -1;
    EXPECT_EQ(cudaMemcpy(&value, device + index, sizeof value, cudaMemcpyDefault), cudaSuccess);
    return value;
  }

  std::array<int, 64> host{};
  int* device = nullptr;
};

TEST_F(Runtime, PassesArgumentsOfEveryAlignment) {
  double* sum = nullptr;
  ASSERT_EQ(cudaMallocManaged(&sum, sizeof *sum), cudaSuccess);
  unpack<<<1, 1>>>(1, {20, 0.5, {0, 300}}, true, sum);
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_EQ(*sum, 1321.5);
  cudaFree(sum);
}

TEST_F(Runtime, CopiesAndFillsPitchedRows) {
  int* rows = nullptr;
  size_t pitch = 0;
  ASSERT_EQ(cudaMallocPitch(&rows, &pitch, 16, 3), cudaSuccess);
  cudaMemset2D(rows, pitch, 0xff, 16, 3);
  cudaMemcpy2D(rows, pitch, device, 32, 8, 3, cudaMemcpyDeviceToDevice);
  std::array<int, 12> dense{};
  cudaMemcpy2D(dense.data(), 16, rows, pitch, 16, 3, cudaMemcpyDeviceToHost);
  EXPECT_EQ(dense, (std::array{0, 1, -1, -1, 8, 9, -1, -1, 16, 17, -1, -1}));
  cudaFree(rows);
}

TEST_F(Runtime, CopiesAndFillsBoxes) {
  cudaPitchedPtr block{};
  ASSERT_EQ(cudaMalloc3D(&block, {8, 2, 2}), cudaSuccess);
  cudaMemset3D(block, 0xff, {8, 2, 2});
  const cudaMemcpy3DParms in{nullptr, {4, 1, 2}, {device, 16, 16, 4}, nullptr, {}, block, {4, 2, 2}, cudaMemcpyDefault};
  ASSERT_EQ(cudaMemcpy3D(&in), cudaSuccess);
  std::array<int, 8> dense{};
  cudaMemcpy2D(dense.data(), 8, block.ptr, block.pitch, 8, 4, cudaMemcpyDeviceToHost);
  EXPECT_EQ(dense, (std::array{37, -1, 41, -1, 53, -1, 57, -1}));
  cudaFree(block.ptr);
}

TEST_F(Runtime, ReachesVariablesByTheirSymbols) {
  const int factor = 100;
  int value = 0;
  cudaMemcpyFromSymbol(&value, factors, sizeof value, sizeof value);
  EXPECT_EQ(value, 5);
  cudaMemcpyToSymbol(factors, &factor, sizeof factor);
  shared_count += 1;
  use_symbols<<<1, 1>>>();
  cudaDeviceSynchronize();
  EXPECT_EQ(shared_count, 712);
  size_t size = 0;
  cudaGetSymbolSize(&size, factors);
  EXPECT_EQ(size, 8U);
  EXPECT_EQ(cudaGetSymbolSize(&size, value), cudaErrorInvalidSymbol);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidSymbol);
}

TEST_F(Runtime, KernelsUsePinnedAndRegisteredMemory) {
  int* pinned = nullptr;
  ASSERT_EQ(cudaMallocHost(&pinned, sizeof host), cudaSuccess);
  pinned[0] = 1;
  ASSERT_EQ(cudaHostRegister(host.data(), sizeof host, cudaHostRegisterMapped), cudaSuccess);
  int* mapped = nullptr;
  cudaHostGetDevicePointer(&mapped, host.data(), 0);
  add<<<1, 1>>>(pinned, 2);
  add<<<2, 32>>>(mapped, 4);
  cudaDeviceSynchronize();
  EXPECT_EQ(pinned[0], 3);
  EXPECT_EQ(host[63], 67);
  const auto type_of = [](const void* address) {
    cudaPointerAttributes attributes{};
    cudaPointerGetAttributes(&attributes, address);
    return attributes.type;
  };
  EXPECT_EQ(type_of(pinned + 1), cudaMemoryTypeHost);
  EXPECT_EQ(type_of(device + 1), cudaMemoryTypeDevice);
  EXPECT_EQ(type_of(&mapped), cudaMemoryTypeUnregistered);
  cudaHostUnregister(host.data());
  cudaFreeHost(pinned);
}

TEST_F(Runtime, AFailedCallSetsTheLastErrorOnce) {
  void* huge = nullptr;
  EXPECT_EQ(cudaMalloc(&huge, size_t{1} << 60), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaSetDevice(99), cudaErrorInvalidDevice);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_STREQ(cudaGetErrorName(cudaPeekAtLastError()), "cudaErrorInvalidDevice");
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
}

TEST_F(Runtime, LargeSharedMemoryNeedsItsAttribute) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, 0);
  const int room = static_cast<int>(properties.sharedMemPerBlockOptin) - 256;
  EXPECT_EQ(room, 232448 - 256);
  EXPECT_EQ(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, room + 1),
            cudaErrorInvalidValue);
  cudaGetLastError();
  ASSERT_EQ(cudaFuncSetAttribute(use_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, room), cudaSuccess);
  use_shared<<<1, 64, room>>>(device, room / 4);
  EXPECT_EQ(at(3), 60);

  cudaFuncAttributes attributes{};
  cudaFuncGetAttributes(&attributes, use_shared);
  EXPECT_EQ(attributes.sharedSizeBytes, 256U);
  EXPECT_EQ(attributes.maxThreadsPerBlock, 64);
  EXPECT_EQ(attributes.maxDynamicSharedSizeBytes, room);
  EXPECT_EQ(attributes.ptxVersion, 90);
  for (const auto& [bytes, expected] : {std::pair{0, 32}, {50000, 4}, {room, 1}}) {
    int blocks = 0;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, use_shared, 64, bytes);
    EXPECT_EQ(blocks, expected) << bytes;
  }
}

TEST_F(Runtime, LaunchesClustersByAttribute) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {4, 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{8, 1, 0, nullptr, attributes.data(), 2};
  ASSERT_EQ(cudaLaunchKernelEx(&config, note_cluster, device), cudaSuccess);
  EXPECT_EQ(at(6), 2);
  int clusters = 0;
  cudaOccupancyMaxActiveClusters(&clusters, note_cluster, &config);
  EXPECT_GT(clusters, 0);
}

TEST_F(Runtime, AGraphRunsWhenLaunchedWithTheArgumentsItCaptured) {
  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  cudaEvent_t event = nullptr;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  ASSERT_EQ(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal), cudaSuccess);
  for (int amount = 1; amount <= 2; ++amount) add<<<1, 64, 0, first>>>(device, amount);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event);
  scale<<<1, 64, 0, second>>>(device);
  cudaMemsetAsync(device, 0, sizeof(int), second);
  cudaEventRecord(event, second);
  cudaStreamWaitEvent(first, event);
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(first, &graph), cudaSuccess);
  EXPECT_EQ(at(1), 1);

  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph), cudaSuccess);
  cudaGraphDestroy(graph);
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(executable, second);
  int calls = 0;
  cudaLaunchHostFunc(second, [](void* count) { ++*static_cast<int*>(count); }, &calls);
  cudaStreamSynchronize(second);
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(at(0), 0);
  EXPECT_EQ(at(1), ((1 + 3) * 5 + 3) * 5);
  cudaGraphExecDestroy(executable);
  cudaEventDestroy(event);
  cudaStreamDestroy(first);
  cudaStreamDestroy(second);
}

TEST_F(Runtime, HostThreadsShareTheDevice) {
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; ++i) {
    threads.emplace_back([this, i] {
      for (int round = 0; round < 20; ++round) add<<<1, 16, 0, cudaStreamPerThread>>>(device + 16 * i, i);
      cudaStreamSynchronize(cudaStreamPerThread);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; i < 4; ++i) EXPECT_EQ(at(16 * i), 36 * i);
}

TEST_F(Runtime, FindsDriverFunctionsByTheirNamesWithoutVersions) {
  void* copy = nullptr;
  ASSERT_EQ(cudaGetDriverEntryPointByVersion("cuMemcpyDtoH", &copy, 12000, cudaEnableDefault), cudaSuccess);
  ASSERT_NE(copy, nullptr);
  int value = 0;
  EXPECT_EQ(reinterpret_cast<int (*)(void*, const int*, size_t)>(copy)(&value, device + 9, sizeof value), 0);
  EXPECT_EQ(value, 9);
}

TEST_F(Runtime, RefusesNullPointersForItsAnswers) {
  void* address = nullptr;
  for (const cudaError_t status :
       {cudaStreamCreate(nullptr), cudaEventCreate(nullptr), cudaGraphCreate(nullptr, 0),
        cudaGetDeviceProperties(nullptr, 0), cudaDeviceGetLimit(nullptr, cudaLimitStackSize),
        cudaPointerGetAttributes(nullptr, device), cudaMallocPitch(&address, nullptr, 8, 8),
        cudaFuncGetAttributes(nullptr, add), cudaStreamIsCapturing(nullptr, nullptr), cudaMemcpy3D(nullptr)}) {
    EXPECT_EQ(status, cudaErrorInvalidValue);
  }
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidValue);
}

TEST_F(Runtime, RefusesALibraryThatIsUnloaded) {
  cudaDeviceProp properties{};
  cudaGetDeviceProperties(&properties, 0);
  if (!std::string_view(properties.name).starts_with("heddle"))
    GTEST_SKIP() << "NVIDIA's runtime leaves that undefined";
  cudaLibrary_t library = nullptr;
  const char* const ptx = ".version 8.0 .target sm_80 .entry k() {}";
  ASSERT_EQ(cudaLibraryLoadData(&library, ptx, nullptr, nullptr, 0, nullptr, nullptr, 0), cudaSuccess);
  EXPECT_EQ(cudaLibraryUnload(library), cudaSuccess);
  EXPECT_EQ(cudaLibraryUnload(library), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidResourceHandle);
}

TEST_F(Runtime, KernelsAllocateFromTheHeap) {
  use_heap<<<1, 64>>>(device);
  EXPECT_EQ(at(45), 5);
}

}  // namespace
