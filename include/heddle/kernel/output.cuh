// The way from a finished sum to D, which all GEMM kernels share.
//
// An epilogue is an object that is passed to the kernel. `epilogue(sum, place)` gets any part of the product as a
// fragment, with the place of its first element, and returns a fragment with the same owners. It sees each element
// once, after all of K has been summed. Parts may overhang the matrix.
#pragma once

#include "heddle/kernel/gemm_form.hpp"
#include "heddle/tile/between_blocks.cuh"
#include "heddle/tile/elementwise.cuh"

namespace heddle {

/// One matrix of a batch.
template <class T, Order Along>
HEDDLE_DEVICE GlobalTensor<T, Along> matrix_of(const MatrixArgument& matrices, int batch) {
  return {static_cast<T*>(matrices.data) + batch * matrices.batch_stride,
          {matrices.rows, matrices.cols},
          {matrices.row_stride, matrices.col_stride}};
}

/// The epilogue that only rounds.
struct NoEpilogue {
  template <class Sum>
  HEDDLE_DEVICE Sum operator()(const Sum& sum, Place /*place*/) const {
    return sum;
  }
};

template <GemmForm Form>
struct GemmOutputs {
  using Output = ElementOf<Form.output>;
  using Term = ElementOf<Form.sum()>;

  /// A whole tile of partial sums in shared memory.
  using SumTile = HardwareTile<Term, Form.tile_m, Form.tile_n, Form.tile_order()>;
  /// How a warp holds a piece.
  using Lanes = Coalesced<32, Form.tile_order(), 128 / bits_of<Term>>;

  HEDDLE_DEVICE static Place corner_of(const GemmOutput& output, u32 tile) {
    const Place place = output.schedule.place(tile);
    return {place.row * Form.tile_m, place.col * Form.tile_n, place.batch};
  }

  HEDDLE_DEVICE static bool is_shared(const Work& work) {
    return Form.sharing == Sharing::all || (Form.sharing == Sharing::some && work.slot != Work::whole);
  }

  /// A part of the sum after the epilogue, in D's type.
  template <class Epilogue, class Sum>
  HEDDLE_DEVICE static auto finish(const Epilogue& epilogue, const Sum& sum, Place at) {
    if constexpr (Form.swapped) {
      return cast<Output>(epilogue(sum.transposed(), Place{at.col, at.row, at.batch})).transposed();
    } else {
      return cast<Output>(epilogue(sum, at));
    }
  }

  template <int Rows, int Cols>
  HEDDLE_DEVICE static auto d_tile(const GemmOutput& output, Place at) {
    return matrix_of<Output, Form.d_order>(output.d, at.batch).template tile_at<Rows, Cols>(at.row, at.col);
  }

  /// Part (i, j) of a slot in the workspace.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static auto slot_tile(const GemmOutput& output, u32 slot, int i, int j) {
    Term* const first = static_cast<Term*>(output.partial_sums) + i64{slot} * (Form.tile_m * Form.tile_n);
    const auto dense = global_tensor<Form.tile_order()>(first, Form.tile_m, Form.tile_n).template aligned<16>();
    return dense.template tile<Rows, Cols>(i, j).whole();
  }

  template <class Sum>
  HEDDLE_DEVICE static void store_partial(const GemmOutput& output, u32 slot, const Sum& sum, int i, int j) {
    if constexpr (Form.atomic) {
      add_atomically(sum, slot_tile<Sum::rows, Sum::cols>(output, slot, i, j));
    } else {
      copy(sum, slot_tile<Sum::rows, Sum::cols>(output, slot, i, j));
    }
  }

  /// Adds up the tiles that `Slices` groups of threads have left in the shared memory of each of a cluster's `Blocks`,
  /// in a fixed order. Each of a block's `Warps` calls it.
  template <int Warps, int Slices, int Blocks, class Epilogue>
  HEDDLE_DEVICE static void gather(const GemmOutput& output, const Epilogue& epilogue, const Work& work,
                                   const SumTile (&tiles)[Slices]) {
    // Large pieces keep more loads in flight, as long as every warp gets one.
    constexpr int size = Form.pieces(512) >= Warps * Blocks && Slices * Blocks <= 4 ? 512 : 128;
    constexpr Coordinate piece = Form.piece(size);
    constexpr int across = Form.tile_n / piece.col;
    const Place corner = corner_of(output, work.tile);
    const int first = group_index<32>() * Blocks + (Blocks == 1 ? 0 : cluster_rank());
#pragma unroll 1
    for (int index = first; index < Form.pieces(size); index += Warps * Blocks) {
      const int i = index / across, j = index % across;
      const auto term = [&](int source) {
        const auto part = tiles[source % Slices].template tile<piece.row, piece.col>(i, j);
        if constexpr (Blocks == 1) {
          return load(part, Lanes{});
        } else {
          return load_from_block(source / Slices, part, Lanes{});
        }
      };
      auto sum = term(0);
#pragma unroll
      for (int source = 1; source < Slices * Blocks; ++source) sum += term(source);

      const Place at{corner.row + i * piece.row, corner.col + j * piece.col, corner.batch};
      if (is_shared(work)) {
        store_partial(output, work.slot, sum, i, j);
      } else {
        copy(finish(epilogue, sum, at), d_tile<piece.row, piece.col>(output, at));
      }
    }
  }
};

}  // namespace heddle
