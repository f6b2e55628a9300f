// Copies heads between any strides, for tensors that TMA cannot reach, and adds up the shares of a gradient.
#pragma once

#include "heddle/kernel/attention/jobs.cuh"
#include "heddle/tile/elementwise.cuh"

namespace heddle::detail {

template <CopyHeadsConfig Config>
struct CopyHeads {
  using T = ElementOf<Config.type>;

  const CopyHeadsArguments& arguments;

  HEDDLE_DEVICE void run() const {
    let_later_kernels_start();
    u32 batch = blockIdx.x;
    const int j = arguments.across.take_from(batch), head = arguments.heads.take_from(batch),
              i = arguments.down.take_from(batch);
    const auto tile_of = [&](const HeadsArgument& tensor, int which) {
      return head_of<T, Order::any>(tensor, batch, which).template tile<Config.rows, Config.cols>(i, j);
    };
    wait_for_earlier_kernels();
    auto sum = fragment<float, Config.rows, Config.cols>(Coalesced<Config.threads, Order::row, 8>{});
#pragma unroll 1
    for (int term = 0; term < arguments.terms; ++term)
      sum += cast<float>(load(tile_of(arguments.from, head * arguments.terms + term), sum.owners));
    copy(cast<T>(sum), tile_of(arguments.to, head));
  }
};

}  // namespace heddle::detail
