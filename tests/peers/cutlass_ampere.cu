// CUTLASS's multistage GEMM for Ampere, on ragged shapes, whole and split along K behind a semaphore.
#include <cutlass/gemm/device/gemm.h>

#include "peer.cuh"

namespace {

using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <class Input, class Output, class BLayout, int TileK, int InstructionK>
void test(const char* name, int splits) {
  constexpr int alignment = 16 / sizeof(Input);
  using Gemm = cutlass::gemm::device::Gemm<
      Input, RowMajor, Input, BLayout, Output, RowMajor, Output, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
      GemmShape<64, 64, TileK>, GemmShape<32, 32, TileK>, GemmShape<16, 8, InstructionK>,
      cutlass::epilogue::thread::LinearCombination<Output, 4, Output, Output>,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 3, alignment, alignment, true>;
  constexpr bool b_by_rows = std::is_same_v<BLayout, RowMajor>;
  const peer::Product<Input, Output> p{100, 136, 400, b_by_rows};
  const typename Gemm::Arguments arguments({p.m, p.n, p.k}, {p.a.begin(), p.k}, {p.b.begin(), b_by_rows ? p.n : p.k},
                                           {p.c.begin(), p.n}, {p.d.begin(), p.n}, {1, 2}, splits);
  const peer::Array<char> workspace(static_cast<int>(Gemm::get_workspace_size(arguments)) + 1, -128, 127);
  peer::expect(name, Gemm()(arguments, workspace.begin()) == cutlass::Status::kSuccess && p.is_right(2));
}

}  // namespace

int main() {
  peer::skip_without_device();
  test<cutlass::half_t, float, RowMajor, 32, 16>("f16", 1);
  test<cutlass::half_t, float, RowMajor, 32, 16>("f16 in three splits", 3);
  test<int8_t, int, ColumnMajor, 64, 32>("int8", 1);
  return peer::failures;
}
