// CUTLASS's block-scaled GEMMs for sm_120.
#include "cutlass_gemm.cuh"

namespace {

using namespace peer;

// nvcc and GCC 12 disagree on the signedness of a constant in these kernels' types, so CUTLASS's own launch finds no
// such function. This entry point has a plain name for its template argument instead.
template <class Product>
struct Parameters {
  typename Product::Kernel::Params values;
};

template <class Product>
__global__ void __launch_bounds__(Product::Kernel::MaxThreadsPerBlock, 1)
    entry(const __grid_constant__ Parameters<Product> parameters) {
  extern __shared__ __align__(1024) char shared[];
  typename Product::Kernel()(parameters.values, shared);
}

template <class Product>
struct ByName {
  static bool launch(const typename Product::Gemm::Arguments& arguments, void* workspace) {
    using Kernel = typename Product::Kernel;
    const Parameters<Product> parameters{Kernel::to_underlying_arguments(arguments, workspace)};
    cudaFuncSetAttribute(entry<Product>, cudaFuncAttributeMaxDynamicSharedMemorySize, Kernel::SharedStorageSize);
    entry<Product><<<Kernel::get_grid_shape(parameters.values), Kernel::get_block_shape(), Kernel::SharedStorageSize>>>(
        parameters);
    return cudaPeekAtLastError() == cudaSuccess;
  }
};

using Nvfp4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
using Mxfp4 = cutlass::mx_float4_t<cutlass::float_e2m1_t>;
using Mxfp6 = cutlass::mx_float6_t<cutlass::float_e3m2_t>;
struct Packed : Blackwell<Sm120, OpClassBlockScaledTensorOp, Input<Nvfp4, RowMajor, 32>, Input<Nvfp4, ColumnMajor, 32>,
                          Shape<128, 128, 128>, Shape<1, 1, 1>> {};
struct Padded : Blackwell<Sm120, OpClassBlockScaledTensorOp, Input<Mxfp6, RowMajor, 128>,
                          Input<Mxfp4, ColumnMajor, 128>, Shape<128, 128, 128>, Shape<1, 1, 1>> {};

}  // namespace

int main() {
  skip_without_device();
  Packed::test<ByName<Packed>>("NVFP4", 300, 200, 416);
  Padded::test<ByName<Padded>>("MXFP6 by MXFP4", 300, 200, 384);
  return failures;
}
