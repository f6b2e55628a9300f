// CUTLASS's GEMMs for sm_100 in pairs, of the kinds that its other programs here run only in one block.
#include "cutlass_gemm.cuh"

int main() {
  using namespace peer;
  using Mxfp4 = cutlass::mx_float4_t<cutlass::float_e2m1_t>;
  using Mxfp8 = cutlass::mx_float8_t<cutlass::float_e4m3_t>;
  skip_without_device();
  Blackwell<Sm100, OpClassTensorOp, Input<float, RowMajor, 4>, Input<float, ColumnMajor, 4>, Shape<256, 64, 32>,
            Shape<2, 1, 1>>::test("tf32 in pairs", 300, 136, 104);
  Blackwell<Sm100, OpClassBlockScaledTensorOp, Input<Mxfp8, RowMajor, 16>, Input<Mxfp8, ColumnMajor, 16>,
            Shape<256, 128, 128>, Shape<2, 1, 1>>::test("MXFP8 in pairs", 300, 200, 384);
  Blackwell<Sm100, OpClassBlockScaledTensorOp, Input<Mxfp4, RowMajor, 32>, Input<Mxfp4, ColumnMajor, 32>,
            Shape<256, 128, 256>, Shape<2, 1, 1>>::test("MXFP4 in pairs", 300, 200, 768);
  return failures;
}
