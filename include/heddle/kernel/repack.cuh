// Copies operands that TMA or wgmma cannot read into the workspace, aligned and, if need be, transposed.
#pragma once

#include "heddle/kernel/output.cuh"
#include "heddle/kernel/repack.hpp"

namespace heddle::detail {

/// Each thread transposes a patch in its own registers. A warp reads 8 patches side by side and writes 4.
template <Repack Config>
struct Patches {
  HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int /*rows*/, int /*cols*/) {
    constexpr Repack config = Config;
    const Layout threads = make_layout(make_layout(Layout(8, 1), Layout(2, 128)), Layout(16, 8));
    const Ownership by_rows = tiled_copy(threads, row_major(config.patch_lines(), 16 / config.element_bytes));
    return config.to == Order::col ? transpose(by_rows) : by_rows;
  }
};

template <Repack Config>
HEDDLE_DEVICE void repack_tile(const RepackJob& job, u32 block) {
  using Bits = typename Unsigned<Config.element_bytes>::type;
  constexpr Coordinate size = Config.tile();
  const u32 tiles = job.tiles_down * job.tiles_across;
  const u32 batch = block / tiles, tile = block % tiles;
  // Neighbouring blocks read on along the same lines.
  const u32 i = Config.from == Order::col ? tile % job.tiles_down : tile / job.tiles_across;
  const u32 j = Config.from == Order::col ? tile / job.tiles_down : tile % job.tiles_across;
  const auto from = matrix_of<const Bits, Config.from>(job.from, batch).template tile<size.row, size.col>(i, j);
  const auto to = matrix_of<Bits, Config.to>(job.to, batch)
                      .template aligned<lesser(Config.line_bytes, 16)>()
                      .template tile<size.row, size.col>(i, j);
  wait_for_earlier_kernels();
  if constexpr (Config.transposes()) {
    copy(from, to, Patches<Config>{});
  } else {
    copy(from, to, by_threads<Repack::threads>);
  }
}

/// One launch serves both operands. Launch `a.blocks + b.blocks` blocks of `Repack::threads`.
template <Repack A, Repack B>
HEDDLE_DEVICE void repack(const RepackJob& a, const RepackJob& b) {
  let_later_kernels_start();
  if (blockIdx.x < a.blocks) {
    repack_tile<A>(a, blockIdx.x);
  } else {
    repack_tile<B>(b, blockIdx.x - a.blocks);
  }
}

}  // namespace heddle::detail
