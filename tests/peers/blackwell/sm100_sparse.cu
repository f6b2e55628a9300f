// CUTLASS's sparse GEMMs for sm_100, with the metadata that its own compressor writes.
#include "cutlass_gemm.cuh"

// These have to come after the kernels.
#include <cutlass/transform/device/transform_universal_adapter.hpp>
#include <cutlass/transform/kernel/sparse_gemm_compressor.hpp>

namespace {

using namespace peer;

template <class Product>
void test_sparse(const char* name, int m, int n, int k) {
  using Kernel = typename Product::Kernel;
  using Element = typename Kernel::ElementA;
  using Config = typename Product::Mainloop::SparseConfig;
  using Problem = cute::Shape<int, int, int, int>;
  using Compressor = cutlass::transform::device::TransformUniversalAdapter<
      cutlass::transform::kernel::StructuredSparseCompressor<Problem, Element, RowMajor, Config, Sm100>>;
  const Problem problem{m, n, k, 1};
  Values<Element> a(m * k, small_integers);
  const Values<typename Kernel::ElementB> b(n * k, small_integers);
  std::minstd_rand random(3);
  for (int first = 0; first < m * k; first += 4) {
    const int zero = static_cast<int>(random() % 4), other = (zero + 1 + static_cast<int>(random() % 3)) % 4;
    a.set(first + zero, 0);
    a.set(first + other, 0);
  }
  // Both have room for the padding that CUTLASS adds.
  const Values<Element> kept((m + 256) * (k + 256), {0});
  const Array<uint8_t> metadata((m + 256) * (k + 256), 0, 0);
  const typename Compressor::Arguments arguments{
      problem, {a.data(), {k, {}, 0}, kept.data(), metadata.begin()}, {cutlass::KernelHardwareInfo{0, 4}}};
  const Array<char> workspace(static_cast<int>(Compressor::get_workspace_size(arguments)) + 1, 0, 0);
  if (Compressor().run(arguments, workspace.begin()) != cutlass::Status::kSuccess) return expect(name, false);
  cudaDeviceSynchronize();
  Product::run(
      name, m, n, k,
      {kept.data(),
       Config::fill_layoutA(problem),
       b.data(),
       {k, {}, 0},
       metadata.begin(),
       Config::fill_layoutE(problem)},
      [&](int row, int step) { return a.floats[row * k + step]; },
      [&](int row, int step) { return b.floats[row * k + step]; });
}

}  // namespace

int main() {
  using cutlass::float_e4m3_t;
  using cutlass::half_t;
  using cutlass::arch::OpClassSparseTensorOp;
  skip_without_device();
  test_sparse<Blackwell<Sm100, OpClassSparseTensorOp, Input<half_t, RowMajor, 16>, Input<half_t, ColumnMajor, 8>,
                        Shape<256, 128, 64>, Shape<2, 1, 1>, cutlass::gemm::KernelSparseTmaWarpSpecialized2SmSm100,
                        float, cutlass::epilogue::TmaWarpSpecialized2Sm>>("sparse f16 in pairs", 304, 200, 256);
  test_sparse<
      Blackwell<Sm100, OpClassSparseTensorOp, Input<float_e4m3_t, RowMajor, 32>, Input<float_e4m3_t, ColumnMajor, 16>,
                Shape<128, 128, 128>, Shape<1, 1, 1>, cutlass::gemm::KernelSparseTmaWarpSpecialized1SmSm100, float,
                cutlass::epilogue::TmaWarpSpecialized1Sm>>("sparse fp8", 304, 200, 384);
  return failures;
}
