// Finishes an epilogue's reductions: combines the partial results that the product's kernel left, in a fixed order.
//
// Roles
//   Each lane takes one column. The warps that share 32 columns take the partial results of a chunk in turns, and the
//   first of them then combines the others' results and stores.
//
// Barriers
//   The block synchronises once. It waits for the kernel before it (PDL) before it reads a term.
#pragma once

#include "heddle/kernel/epilogue/partial_results.cuh"
#include "heddle/kernel/gemm/finish_reduction.hpp"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

/// Launch a row of the grid for each step, with as many blocks as the largest step has.
template <class Real>
struct FinishReduction {
  static constexpr int warps = ReductionStep::warps;

  const FinishReductionArguments& all;
  const ReductionStep& arguments = all.steps[blockIdx.y];

  HEDDLE_DEVICE void run() const {
    __shared__ Real totals[warps][32];
    let_later_kernels_start();
    wait_for_earlier_kernels();
    if (blockIdx.x >= arguments.blocks) return;
    arguments.is_maximum ? reduce_chunk(totals, Largest{}) : reduce_chunk(totals, Total{});
  }

  template <class Combine>
  HEDDLE_DEVICE void reduce_chunk(Real (&totals)[warps][32], Combine combine) const {
    const int warp = group_index<32>(), lane = static_cast<int>(thread_in_group<32>()), ways = arguments.ways;
    const auto across = static_cast<u32>(arguments.blocks_per_chunk()),
               chunks = static_cast<u32>(arguments.results.rows);
    const int chunk = blockIdx.x / across % chunks, batch = blockIdx.x / across / chunks;
    const int col = (blockIdx.x % across * (warps / ways) + warp / ways) * 32 + lane;
    const auto terms = matrix_of<const Real, Order::row>(arguments.terms, batch);
    const i64 first = i64{chunk} * arguments.chunk;
    const i64 end =
        col < terms.cols() ? lesser(first + arguments.chunk, ceil_div(arguments.terms.rows, arguments.block)) : 0;

    Real total = Combine::identity();
    const auto term = [&](i64 row) { return row < arguments.terms.rows ? terms(row, col) : Real{Combine::identity()}; };
    const auto combine_all = [&](auto partial_result) {
      for (i64 index = first + warp % ways; index < end; index += ways) total = combine(total, partial_result(index));
    };
    if (arguments.block == rows_per_partial_result) {
      combine_all([&](i64 index) { return as_lanes_would<8, 2, 1>(combine, term, index); });
    } else if (arguments.block == cols_per_partial_result) {
      combine_all([&](i64 index) { return as_lanes_would<4, 8, 2>(combine, term, index); });
    } else {
      // The loads go out in batches, because nearly all of the time is their latency.
      constexpr int batch_size = 8;
      for (i64 index = first + warp % ways; index < end; index += batch_size * ways) {
        Real loaded[batch_size];
#pragma unroll
        for (int i = 0; i < batch_size; ++i)
          loaded[i] = index + i * ways < end ? terms(index + i * ways, col) : Real{Combine::identity()};
#pragma unroll
        for (int i = 0; i < batch_size; ++i) total = combine(total, loaded[i]);
      }
    }

    totals[warp][lane] = total;
    __syncthreads();
    if (warp % ways != 0 || col >= terms.cols()) return;
    for (int way = 1; way < ways; ++way) total = combine(total, totals[warp + way][lane]);
    store(total, batch, chunk, col);
  }

  /// One partial result, as an accumulator's `Lanes` lanes work it out. Each holds `Slots` of its terms, in runs of
  /// `Run`.
  template <int Lanes, int Slots, int Run, class Combine, class Term>
  HEDDLE_DEVICE static Real as_lanes_would(Combine combine, Term term, i64 index) {
    Real of_lane[Lanes];
#pragma unroll
    for (int lane = 0; lane < Lanes; ++lane) {
#pragma unroll
      for (int slot = 0; slot < Slots; ++slot) {
        const Real next = term(index * Lanes * Slots + (slot / Run * Lanes + lane) * Run + slot % Run);
        of_lane[lane] = slot == 0 ? next : combine(of_lane[lane], next);
      }
    }
#pragma unroll
    for (int bit = 1; bit < Lanes; bit *= 2) {
#pragma unroll
      for (int lane = 0; lane < Lanes; lane += 2 * bit) of_lane[lane] = combine(of_lane[lane], of_lane[lane + bit]);
    }
    return of_lane[0];
  }

  /// The type is chosen at run time, so that one kernel serves every step of every reduction.
  HEDDLE_DEVICE void store(Real result, int batch, int row, int col) const {
    const auto store_as = [&]<class T>(T /*type*/) {
      matrix_of<T, Order::any>(arguments.results, batch)(row, col) = number_cast<T>(result);
    };
    switch (arguments.result_type) {
      case Type::f16: return store_as(f16{});
      case Type::bf16: return store_as(bf16{});
      case Type::f32: return store_as(float{});
      default: return store_as(double{});
    }
  }
};

}  // namespace heddle::detail
