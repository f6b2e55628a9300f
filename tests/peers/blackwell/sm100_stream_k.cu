// CUTLASS's stream-K for sm_100, which adds other blocks' partial sums into tensor memory.
#include "cutlass_gemm.cuh"

int main() {
  using namespace peer;
  using cutlass::float_e5m2_t;
  skip_without_device();
  Blackwell<Sm100, OpClassTensorOp, Input<float_e5m2_t, RowMajor, 16>, Input<float_e5m2_t, ColumnMajor, 16>,
            Shape<256, 128, 128>, Shape<2, 1, 1>, cutlass::gemm::KernelTmaWarpSpecialized2SmSm100, float,
            cutlass::epilogue::TmaWarpSpecialized2Sm, cutlass::gemm::StreamKScheduler>::test("fp8 in pairs, stream-K",
                                                                                             300, 136, 3200);
  return failures;
}
