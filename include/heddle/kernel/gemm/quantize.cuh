// Quantises a matrix: each block's scale comes from its largest magnitude, and its elements are divided by that.
#pragma once

#include "heddle/kernel/epilogue/quantize.cuh"
#include "heddle/kernel/gemm/quantize.hpp"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

/// Which part of which matrix this block of threads takes, once the kernel before has ended.
HEDDLE_DEVICE Place begin_quantizing(const QuantizeArguments& arguments) {
  let_later_kernels_start();
  const u32 row = blockIdx.x / arguments.across;
  const Place place{static_cast<int>(row % arguments.down), static_cast<int>(blockIdx.x % arguments.across),
                    static_cast<int>(row / arguments.down)};
  wait_for_earlier_kernels();
  return place;
}

/// Half a warp holds a row of a block in its registers, so x is read once and no thread waits for another.
template <QuantizeRowsConfig Config>
struct QuantizeRows {
  const QuantizeArguments& arguments;

  HEDDLE_DEVICE void run() const {
    using Value = ElementOf<Config.output.values>;
    constexpr int rows = Config.rows, cols = quantized_block;
    const auto [i, j, batch] = begin_quantizing(arguments);
    const auto x = matrix_of<const ElementOf<Config.input>, Order::row>(arguments.x, batch);
    const auto scales = matrix_of<ElementOf<Config.output.scales>, Order::any>(arguments.scales, batch);
    const auto tile = load(x.template tile<rows, cols>(i, j), Coalesced<Config.threads, Order::row, 8>{});
    copy(cast<Value>(quantize_rows<Config.output>(cast<float>(tile), cols, scales.template tile<rows, 1>(i, j))),
         matrix_of<Value, Order::row>(arguments.values, batch).template tile<rows, cols>(i, j));
  }
};

/// The threads read their block twice, and meet once in between to share its largest magnitude.
template <QuantizeBlocksConfig Config>
struct QuantizeBlocks {
  const QuantizeArguments& arguments;

  HEDDLE_DEVICE void run() const {
    using Value = ElementOf<Config.output.values>;
    __shared__ BlockScratch<1024> scratch;
    const Place block = begin_quantizing(arguments);
    const auto x = matrix_of<const ElementOf<Config.input>, Order::any>(arguments.x, block.batch);
    const auto values = matrix_of<Value, Order::any>(arguments.values, block.batch);

    auto mine = fragment<float, 1, Config.threads>(Coalesced<Config.threads, Order::row, 1>{});
    for_each_element(block,
                     [&](i64 row, i64 col) { mine.set(0, maximum(mine[0], fabsf(number_cast<float>(x(row, col))))); });
    const auto largest = reduce(mine, each_row, [](float a, float b) { return maximum(a, b); }, scratch);
    const auto scale = scale_for<Config.output>(largest[0]);
    if (threadIdx.x == 0)
      matrix_of<Mutable<decltype(scale)>, Order::any>(arguments.scales, block.batch)(block.row, block.col) = scale;
    const float reciprocal = 1 / number_cast<float>(scale);
    for_each_element(block, [&](i64 row, i64 col) {
      values(row, col) = number_cast<Value>(number_cast<float>(x(row, col)) * reciprocal);
    });
  }

 private:
  template <class Visit>
  HEDDLE_DEVICE void for_each_element(Place block, Visit visit) const {
    const i64 top = i64{block.row} * arguments.block_rows, left = i64{block.col} * arguments.block_cols;
    const auto rows = static_cast<u32>(min(i64{arguments.block_rows}, arguments.x.rows - top));
    const auto cols = static_cast<u32>(min(i64{arguments.block_cols}, arguments.x.cols - left));
    const u32 lanes = min(cols, static_cast<u32>(Config.threads)), rows_at_once = Config.threads / lanes;
    if (threadIdx.x >= lanes * rows_at_once) return;
    for (u32 row = threadIdx.x / lanes; row < rows; row += rows_at_once) {
#pragma unroll 4
      for (u32 col = threadIdx.x % lanes; col < cols; col += lanes) visit(top + row, left + col);
    }
  }
};

}  // namespace heddle::detail
