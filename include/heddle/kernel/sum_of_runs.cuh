// Finishes the tiles whose K was shared through the workspace: adds their partial sums in a fixed order, and runs the
// epilogue. As a kernel of its own it needs no flags, so nothing has to be cleared and no block waits for another.
#pragma once

#include "heddle/kernel/output.cuh"
#include "heddle/tile/shared_tile.cuh"

namespace heddle::detail {

/// How a warp holds a piece so that neighbouring lanes read whole cache lines of a band.
template <Order Along, int Width>
struct AlongBands {
  HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int rows, int cols) {
    const int lanes = 8 / Width, bands = (Along == Order::col ? rows : cols) / 8, lines = 32 / lanes / bands;
    const Layout threads =
        make_layout(Layout(lines, lanes), make_layout(Layout(lanes, 1), Layout(bands, lanes * lines)));
    const Ownership by_rows = tiled_copy(threads, row_major(1, Width));
    return repeat(Along == Order::col ? transpose(by_rows) : by_rows, rows, cols);
  }
};

template <SumOfRuns Config>
class SumOfRunsKernel {
  using Outputs = GemmOutputs<Config.form>;
  using Term = typename Outputs::Term;

  static constexpr int rows = Config.form.piece(Config.piece_size).row;
  static constexpr int cols = Config.form.piece(Config.piece_size).col;
  static constexpr int across = Config.form.d_cols() / cols;
  static constexpr int parts = Config.form.parts();
  static constexpr int ways = Config.ways;
  static constexpr AlongBands<Config.form.tile_order(), 128 / bits_of<Term>> lanes = {};

  /// Every `ways`th slot of a range. Loads go out in batches, since the time is all in their latency.
  HEDDLE_DEVICE static auto sum_slots(const GemmOutput& output, u32 first, u32 end, int i, int j) {
    constexpr int batch = greater(32768 / (Config.piece_size * bits_of<Term> * parts), 1);
    auto sum = fragment<Term, rows, cols>(lanes);
    for (u32 slot = first; slot < end; slot += batch * ways) {
      decltype(sum) terms[batch] = {};
#pragma unroll
      for (int t = 0; t < batch; ++t) {
        if (slot + t * ways < end)
          copy(Outputs::template slot_tile<rows, cols>(output, slot + t * ways, i, j), terms[t]);
      }
#pragma unroll
      for (int t = 0; t < batch; ++t) sum += terms[t];
    }
    return sum;
  }

 public:
  /// Launch `Config.blocks_per_tile()` blocks of `SumOfRuns::warps` warps for each shared tile.
  template <class Epilogue>
  HEDDLE_DEVICE static void run(const GemmOutput& output, const Epilogue& epilogue) {
    __shared__ SharedTile<Term, rows, cols, read_as(lanes)> handed_over[parts][SumOfRuns::warps];
    const int warp = group_index<32>();
    const u32 tile = blockIdx.x / Config.blocks_per_tile();
    const int piece = blockIdx.x % Config.blocks_per_tile() * (SumOfRuns::warps / ways) + warp / ways;
    const int i = piece / across, j = piece % across;
    const Place corner = Outputs::corner_of(output, output.schedule.whole_tiles + tile);
    const Place at{corner.row + i * rows, corner.col + j * cols, corner.batch};
    const bool wanted =
        piece < Config.form.pieces(Config.piece_size) && at.row < output.d.rows && at.col < output.d.cols;
    const u32 first = output.schedule.first_slot(tile) + warp % ways;
    const u32 end = wanted ? output.schedule.end_slot(tile) : 0;
    let_later_kernels_start();
    wait_for_earlier_kernels();

    decltype(fragment<Term, rows, cols>(lanes)) sums[parts];
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      const Coordinate which = Outputs::template piece_in<rows, cols>(part, i, j);
      sums[part] = sum_slots(output, first, end, which.row, which.col);
      if constexpr (ways > 1) copy(sums[part], handed_over[part][warp]);
    }
    if constexpr (ways > 1) {
      __syncthreads();
      if (warp % ways != 0) return;
#pragma unroll
      for (int term = parts; term < parts * ways; ++term)
        sums[term % parts] += load(handed_over[term % parts][warp + term / parts], lanes);
    }
    if (wanted) copy(Outputs::finish(epilogue, sums, at), Outputs::template d_tile<rows, cols>(output, at));
  }
};

}  // namespace heddle::detail
