// Multiplies two matrices with heddle::gemm and checks every element. The memory comes straight from the driver that
// $HEDDLE_DRIVER names, so that this needs no CUDA toolkit to build.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <heddle/gemm.hpp>
#include <heddle/layout.hpp>
#include <vector>

#if __has_include("runtime/device.hpp")
#error "heddle's private headers are on a consumer's path"
#endif

static_assert(heddle::row_major(4, 8)(1, 2) == 10);

namespace {

template <class... Parameters>
void driver(const char* name, Parameters... parameters) {
  static const char* const chosen = std::getenv("HEDDLE_DRIVER");
  static void* const library = dlopen(chosen != nullptr ? chosen : "libcuda.so.1", RTLD_NOW);
  if (library == nullptr || reinterpret_cast<int (*)(Parameters...)>(dlsym(library, name))(parameters...) != 0) {
    throw heddle::Error(name);
  }
}

template <class T>
void* on_gpu(const std::vector<T>& values) {
  void* data = nullptr;
  driver("cuMemAlloc_v2", &data, values.size() * sizeof(T));
  driver("cuMemcpyHtoD_v2", data, values.data(), values.size() * sizeof(T));
  return data;
}

}  // namespace

int main() try {
  using heddle::Type;
  void* context = nullptr;
  driver("cuInit", 0U);
  driver("cuDevicePrimaryCtxRetain", &context, 0);
  driver("cuCtxSetCurrent", context);

  constexpr std::size_t n = 64;
  constexpr std::uint16_t bf16_of[] = {0x0000, 0x3f80, 0x4000, 0x4040, 0x4080};
  std::vector<std::uint16_t> a(n * n), b(n * n);
  for (std::size_t i = 0; i < n * n; ++i) a[i] = bf16_of[i % 5], b[i] = bf16_of[i % 3];
  std::vector<float> d(n * n, -1);
  void* const result = on_gpu(d);
  heddle::gemm(heddle::matrix_view(on_gpu(a), Type::bf16, n, n), heddle::matrix_view(on_gpu(b), Type::bf16, n, n),
               heddle::matrix_view(result, Type::f32, n, n));
  driver("cuMemcpyDtoH_v2", d.data(), result, d.size() * sizeof(float));

  int wrong = 0;
  for (std::size_t i = 0; i < n * n; ++i) {
    std::size_t sum = 0;
    for (std::size_t k = 0; k < n; ++k) sum += (i / n * n + k) % 5 * ((k * n + i % n) % 3);
    wrong += static_cast<int>(d[i] != static_cast<float>(sum));
  }
  std::printf("%d wrong\n", wrong);
  return wrong == 0 ? 0 : 1;
} catch (const heddle::Error& error) {
  std::printf("error: %s\n", error.what());
  return 2;
}
