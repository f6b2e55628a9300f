// CUTLASS's dense GEMMs for sm_100, alone and in pairs. Both take their tiles by cluster launch control.
#include "cutlass_gemm.cuh"

int main() {
  using namespace peer;
  using cutlass::bfloat16_t;
  using cutlass::half_t;
  skip_without_device();
  Blackwell<Sm100, OpClassTensorOp, Input<half_t, RowMajor, 8>, Input<half_t, RowMajor, 8>, Shape<128, 128, 64>,
            Shape<1, 1, 1>>::test("f16, B along N", 300, 200, 328);
  Blackwell<Sm100, OpClassTensorOp, Input<bfloat16_t, ColumnMajor, 8>, Input<bfloat16_t, ColumnMajor, 8>,
            Shape<256, 64, 64>, Shape<2, 2, 1>>::test("bf16 in pairs, with multicast, A along M", 600, 200, 200);
  return failures;
}
