// CUTLASS's warp-specialised GEMMs for Hopper: TMA, multicast, wgmma and a TMA epilogue, on ragged shapes.
#include <cutlass/cutlass.h>

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// This one has to come after the kernels.
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include "peer.cuh"

namespace {

using cute::Int;
using cute::Shape;
using cutlass::half_t;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <class Tile, class Cluster, class BLayout, class MainloopSchedule, class EpilogueSchedule, class Scheduler>
struct Hopper {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, half_t, RowMajor, 8, half_t, RowMajor, 8,
      EpilogueSchedule>::CollectiveOp;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, half_t, RowMajor, 8, half_t, BLayout, 8, float, Tile,
      Cluster, cutlass::gemm::collective::StageCount<3>, MainloopSchedule>::CollectiveOp;
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
      cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int>, Mainloop, Epilogue, Scheduler>>;

  // Told that there are only four SMs, each block takes several tiles.
  template <class Tune>
  static void test(const char* name, int k, Tune tune) {
    constexpr bool b_by_rows = std::is_same_v<BLayout, RowMajor>;
    const peer::Product<half_t, half_t> p{300, 200, k, b_by_rows};
    typename Gemm::GemmKernel::StrideB b_stride{};
    cute::get<b_by_rows ? 1 : 0>(b_stride) = b_by_rows ? p.n : p.k;
    typename Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                                       {p.m, p.n, p.k},
                                       {p.a.begin(), {p.k, {}, 0}, p.b.begin(), b_stride},
                                       {{1.0F, 2.0F}, p.c.begin(), {p.n, {}, 0}, p.d.begin(), {p.n, {}, 0}},
                                       {0, 4}};
    tune(arguments.scheduler);
    const peer::Array<char> workspace(static_cast<int>(Gemm::get_workspace_size(arguments)) + 1, -128, 127);
    peer::expect(name, Gemm().run(arguments, workspace.begin()) == cutlass::Status::kSuccess && p.is_right(2));
  }
};

using Cooperative = Hopper<Shape<Int<128>, Int<64>, Int<64>>, Shape<Int<2>, Int<1>, Int<1>>, ColumnMajor,
                           cutlass::gemm::KernelTmaWarpSpecializedCooperative,
                           cutlass::epilogue::TmaWarpSpecializedCooperative, cutlass::gemm::StreamKScheduler>;
using PingPong = Hopper<Shape<Int<64>, Int<64>, Int<64>>, Shape<Int<1>, Int<2>, Int<1>>, RowMajor,
                        cutlass::gemm::KernelTmaWarpSpecializedPingpong, cutlass::epilogue::TmaWarpSpecialized, void>;

}  // namespace

int main() {
  peer::skip_without_device();
  using Mode = cutlass::gemm::kernel::detail::DecompositionMode;
  Cooperative::test("cooperative", 328, [](auto& scheduler) { scheduler.decomposition_mode = Mode::DataParallel; });
  Cooperative::test("cooperative, stream-K", 1224,
                    [](auto& scheduler) { scheduler.decomposition_mode = Mode::StreamK; });
  Cooperative::test("cooperative, split-K", 520, [](auto& scheduler) {
    scheduler.decomposition_mode = Mode::SplitK;
    scheduler.splits = 2;
  });
  PingPong::test("ping-pong", 328, [](auto&) {});
  return peer::failures;
}
