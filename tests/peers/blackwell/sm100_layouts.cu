// CUTLASS's GEMMs for sm_100 with 64 rows in a block, whose accumulators have other layouts in tensor memory.
#include "cutlass_gemm.cuh"

int main() {
  using namespace peer;
  skip_without_device();
  Blackwell<Sm100, OpClassTensorOp, Input<float, ColumnMajor, 4>, Input<float, RowMajor, 4>, Shape<64, 64, 32>,
            Shape<1, 1, 1>>::test("tf32, 64 rows, A along M and B along N", 200, 136, 104);
  Blackwell<Sm100, OpClassTensorOp, Input<int8_t, RowMajor, 16>, Input<int8_t, RowMajor, 16>, Shape<128, 128, 128>,
            Shape<2, 1, 1>, cutlass::gemm::KernelTmaWarpSpecialized2SmSm100, int,
            cutlass::epilogue::TmaWarpSpecialized2Sm>::test("int8, 128 rows in a pair, B along N", 300, 208, 400);
  return failures;
}
