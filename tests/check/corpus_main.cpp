// Runs the corpus: `corpus NAME [faulty]` one scenario, and `corpus` every correct form.
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <map>
#include <numeric>
#include <string>

#include "corpus.cuh"

namespace corpus {
namespace {

struct Scenario {
  const void* kernel;
  Shape shape;
};

std::map<std::string, Scenario>& scenarios() {
  static std::map<std::string, Scenario> instance;
  return instance;
}

using Array = std::array<int, elements>;

int* on_device(const Array& values) {
  void* address = nullptr;
  cudaMalloc(&address, sizeof values);
  cudaMemcpy(address, values.data(), sizeof values, cudaMemcpyHostToDevice);
  return static_cast<int*>(address);
}

CUtensorMap map_of(int* vector) {
  void* encode = nullptr;
  cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &encode, 12000, cudaEnableDefault, nullptr);
  const cuuint64_t extent = elements;
  const cuuint32_t box = 128;
  const cuuint32_t step = 1;
  CUtensorMap map{};
  reinterpret_cast<decltype(cuTensorMapEncodeTiled)*>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_INT32, 1, vector, &extent, &extent, &box, &step, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

bool run(const std::string& name, const Scenario& scenario, bool faulty) {
  Array values{};
  int* scratch = on_device(values);
  std::iota(values.begin(), values.end(), 0);
  int* in = on_device(values);
  values.fill(-1);
  int* out = on_device(values);
  Context context{map_of(in), map_of(out), in, out, scratch, 0, faulty};

  const Shape& shape = scenario.shape;
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {shape.cluster, 1, 1};
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes,
                                  nullptr,      &cluster,      shape.cluster > 1 ? 1U : 0U};
  void* argument = &context;
  cudaLaunchKernelExC(&config, scenario.kernel, &argument);
  cudaMemcpy(values.data(), out, sizeof values, cudaMemcpyDeviceToHost);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess) {
    std::printf("%s: %s\n", name.c_str(), cudaGetErrorName(error));
    return false;
  }
  for (int i = 0; i < elements; ++i) {
    if (values.at(i) == (i < shape.filled ? i : -1)) continue;
    std::printf("%s: out[%d] is %d\n", name.c_str(), i, values.at(i));
    return false;
  }
  return true;
}

}  // namespace

bool add_scenario(const char* name, const void* kernel, Shape shape) noexcept {
  return scenarios().emplace(name, Scenario{kernel, shape}).second;
}

}  // namespace corpus

int main(int count, char** arguments) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  if (count > 1 && *arguments[1] == '-') count = 1;  // options meant for the GoogleTest programs beside this one
  int ran = 0;
  int right = 0;
  for (const auto& [name, scenario] : corpus::scenarios()) {
    if (count > 1 && name != arguments[1]) continue;
    ++ran;
    right += static_cast<int>(corpus::run(name, scenario, count > 2));
  }
  std::printf("%d of %d right\n", right, ran);
  return ran > 0 && right == ran ? 0 : 1;
}
