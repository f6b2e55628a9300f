// The host time of a cached heddle::gemm beside that of a bare launch, on a GPU. The target is under 5 µs more.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include "harness/matrix.hpp"
#include "runtime/driver.hpp"

using namespace heddle;

namespace {

// Bursts are short enough that the driver's queue never fills, so the GPU's own time is not counted.
template <class Call>
double median_microseconds(runtime::Device& gpu, Call call) {
  constexpr int burst = 128;
  std::array<double, 201> times = {};
  call(0);
  for (double& time : times) {
    gpu.synchronize();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < burst; ++i) call(i);
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / burst;
  }
  gpu.synchronize();
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

int main() try {
  namespace cuda = runtime::cuda;
  runtime::Device& gpu = runtime::current_gpu();
  Stream stream = nullptr;
  cuda::check(cuda::driver().cuStreamCreate(&stream, cuda::stream_non_blocking), "make a stream");

  const runtime::Kernel& empty = gpu.kernel({.text = "extern \"C\" __global__ void empty() {}", .entry = "empty"});
  const cuda::LaunchConfig config = {{1, 1, 1}, {32, 1, 1}, 0, stream, nullptr, 0};
  const auto launch = cuda::driver().cuLaunchKernelEx;
  const double bare = median_microseconds(gpu, [&](int) {
    cuda::check(launch(&config, static_cast<cuda::Function>(empty.handle), nullptr, nullptr), "launch a kernel");
  });
  std::printf("%s, host time of one call\n%6.2f µs  a bare launch of an empty kernel\n", gpu.info().name.c_str(), bare);

  constexpr int sets = 64;
  const harness::Operands shapes({Type::bf16, 256, 256, 256}, harness::Pitch::tight);
  const harness::DeviceMatrix a(gpu, shapes.a, sets);
  const harness::DeviceMatrix b(gpu, shapes.b, sets);
  const harness::DeviceMatrix d(gpu, shapes.d, sets);
  a.randomize(1);
  b.randomize(2);
  const auto report = [&](const char* what, int turns, int row_step) {
    std::vector<std::array<MatrixView, 3>> calls;
    for (int i = 0; i < turns; ++i) {
      auto& [left, right, result] = calls.emplace_back(std::array{a.view(i), b.view(i), d.view(i)});
      left.rows = result.rows = 256 - i * row_step;
      gemm(left, right, result, {.stream = stream});
    }
    const double time = median_microseconds(gpu, [&](int i) {
      const auto& [left, right, result] = calls[static_cast<std::size_t>(i % turns)];
      gemm(left, right, result, {.stream = stream});
    });
    std::printf("%6.2f µs  heddle::gemm, %s: %.2f µs more\n", time, what, time - bare);
  };
  report("the same arguments", 1, 0);
  report("other buffers each call", sets, 0);
  report("other buffers and another M each call", sets, 1);
} catch (const std::exception& error) {
  std::fprintf(stderr, "call_overhead: %s\n", error.what());
  return 2;
}
