// CUTLASS's block-scaled GEMMs for sm_100.
#include "cutlass_gemm.cuh"

int main() {
  using namespace peer;
  using Nvfp4 = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
  using Mxfp4 = cutlass::mx_float4_t<cutlass::float_e2m1_t>;
  using Mxfp8 = cutlass::mx_float8_t<cutlass::float_e4m3_t>;
  skip_without_device();
  Blackwell<Sm100, OpClassBlockScaledTensorOp, Input<Nvfp4, RowMajor, 32>, Input<Nvfp4, ColumnMajor, 32>,
            Shape<256, 256, 256>, Shape<2, 1, 1>>::test("NVFP4 in pairs", 300, 328, 800);
  Blackwell<Sm100, OpClassBlockScaledTensorOp, Input<Mxfp8, RowMajor, 16>, Input<Mxfp4, ColumnMajor, 128>,
            Shape<128, 128, 128>, Shape<1, 1, 1>>::test("MXFP8 by MXFP4", 300, 200, 384);
  return failures;
}
