// Puts a question to the CUDA runtime.
#include "question.hpp"

#include <cuda_runtime_api.h>

#include <array>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace hardware {
namespace {

void require(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

using Buffer = std::unique_ptr<void, cudaError_t (*)(void*)>;

Buffer upload(const Bytes& bytes) {
  void* address = nullptr;
  require(cudaMalloc(&address, bytes.empty() ? 16 : bytes.size()));
  Buffer buffer(address, cudaFree);
  if (!bytes.empty()) require(cudaMemcpy(address, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  return buffer;
}

template <class Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  require(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr));
  return reinterpret_cast<Function*>(function);
}

CUresult encode(CUtensorMap& result, const TensorMap& map, void* buffer) {
  const auto rank = static_cast<cuuint32_t>(map.extents.size());
  const auto steps = map.steps.empty() ? std::vector<cuuint32_t>(rank, 1) : map.steps;
  auto strides = map.strides;
  strides.push_back(0);  // the driver wants an array even at rank 1
  void* base = static_cast<char*>(buffer) + map.base_offset;
  const auto fill =
      map.fill_nan ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
  if (map.lower.empty()) {
    return driver_function<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled")(
        &result, map.type, rank, base, map.extents.data(), strides.data(), map.box.data(), steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, map.swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, fill);
  }
  return driver_function<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col")(
      &result, map.type, rank, base, map.extents.data(), strides.data(), map.lower.data(), map.upper.data(), map.box[0],
      map.box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, map.swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, fill);
}

void launch(const Question& question, const void* kernel, void** arguments) {
  cudaLaunchAttribute cluster{};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {question.cluster, 1, 1};
  const cudaLaunchConfig_t config{.gridDim = question.blocks,
                                  .blockDim = question.threads,
                                  .dynamicSmemBytes = question.shared_bytes,
                                  .stream = nullptr,
                                  .attrs = &cluster,
                                  .numAttrs = question.cluster > 1 ? 1U : 0U};
  require(cudaLaunchKernelExC(&config, kernel, arguments));
  require(cudaDeviceSynchronize());
}

}  // namespace

Values ask(const Question& question) {
  const Buffer input = upload(question.input);
  const Buffer output = upload(question.output);
  void* in = input.get();
  void* out = output.get();
  CUtensorMap map{};
  const CUresult encoded =
      question.map ? encode(map, *question.map, question.map_covers_output ? out : in) : CUDA_SUCCESS;
  if (question.ptx.empty() && question.kernel == nullptr) return {static_cast<std::uint64_t>(encoded)};
  if (encoded != CUDA_SUCCESS) throw std::runtime_error("the tensor map was refused");

  std::array<void*, 3> arguments{&in, &out, &map};
  if (question.kernel != nullptr) {
    launch(question, question.kernel, arguments.data());
  } else {
    cudaLibrary_t library = nullptr;
    require(cudaLibraryLoadData(&library, question.ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    const std::unique_ptr<CUlib_st, cudaError_t (*)(cudaLibrary_t)> owner(library, cudaLibraryUnload);
    cudaKernel_t kernel = nullptr;
    require(cudaLibraryGetKernel(&kernel, library, "ask"));
    launch(question, kernel, arguments.data());
  }

  Bytes bytes(question.output.size());
  require(cudaMemcpy(bytes.data(), out, bytes.size(), cudaMemcpyDeviceToHost));
  Values values(bytes.size() / question.value_bytes);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = get(bytes, i, question.value_bytes);
  return values;
}

std::string device_name() {
  cudaDeviceProp properties{};
  require(cudaGetDeviceProperties(&properties, 0));
  return properties.name;
}

std::string kernel_around(const std::string& body) {
  return R"(.version 8.7
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 dynamic[];
.visible .entry ask(.param .u64 in_param, .param .u64 out_param, .param .align 64 .b8 map_param[128]) {
.reg .b64 in, out, map, at;
.reg .b32 thread, index, base, i, j;
.reg .pred p, q;
ld.param.u64 in, [in_param];
ld.param.u64 out, [out_param];
cvta.to.global.u64 in, in;
cvta.to.global.u64 out, out;
mov.b64 map, map_param;
cvta.param.u64 map, map;
mov.u32 thread, %tid.x;
mov.u32 i, %ctaid.x;
mov.u32 j, %ntid.x;
mad.lo.u32 index, i, j, thread;
mov.u32 base, dynamic;
)" + body +
         "\nret;\n}\n";
}

std::vector<std::string> expand(const std::string& pattern) {
  const std::size_t open = pattern.find('<');
  if (open == std::string::npos) return {pattern};
  const std::size_t close = pattern.find('>', open);
  const std::vector<std::string> tails = expand(pattern.substr(close + 1));
  std::vector<std::string> result;
  for (std::size_t start = open + 1; start <= close;) {
    const std::size_t end = pattern.find_first_of("|>", start);
    for (const std::string& tail : tails) {
      result.push_back(pattern.substr(0, open).append(pattern, start, end - start).append(tail));
    }
    start = end + 1;
  }
  return result;
}

void put(Bytes& bytes, std::size_t index, unsigned width, std::uint64_t value) {
  std::memcpy(&bytes.at(index * width + width - 1) - (width - 1), &value, width);
}

std::uint64_t get(const Bytes& bytes, std::size_t index, unsigned width) {
  std::uint64_t value = 0;
  std::memcpy(&value, &bytes.at(index * width + width - 1) - (width - 1), width);
  return value;
}

std::uint64_t digest(const void* data, std::size_t size) {
  std::uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (std::size_t i = 0; i < size; ++i) hash = (hash ^ static_cast<const std::uint8_t*>(data)[i]) * 0x100000001b3;
  return hash;
}

}  // namespace hardware
