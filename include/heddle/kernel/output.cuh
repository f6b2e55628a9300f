// The way from a finished sum to D, which all GEMM kernels share.
//
// An epilogue is an object that is passed to the kernel. `epilogue(sum, place)` gets any part of the product as a
// fragment, with the place of its first element, and returns a fragment with the same owners. It sees each element
// once, after all of K has been summed. Parts may overhang the matrix. If the form is gated the call is
// `epilogue(gate, up, place)`, with the place in D.
//
// It may also have `prefetch<Rows, Cols, Threads>(place)`, which a group of threads calls well before that part is due.
#pragma once

#include "heddle/kernel/row_map.cuh"
#include "heddle/tile/between_blocks.cuh"
#include "heddle/tile/elementwise.cuh"

namespace heddle::detail {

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

template <class Epilogue>
concept PrefetchingEpilogue = requires(const Epilogue& epilogue) { epilogue.template prefetch<64, 64, 128>(Place{}); };

/// Partial sums lie in bands 8 elements wide, so that a warp writes an accumulator's 8 x 8 block as whole cache lines.
template <int Lines, bool Down>
struct Bands {
  HEDDLE_DEVICE Location operator()(int row, int col) const {
    const u32 line = Down ? col : row, along = Down ? row : col;
    return {along / 8 * (8 * Lines) + line * 8 + along % 8, true};
  }
};

/// Part of a slot. A thread's place and its values' never carry from one band into the next, so their offsets add, and
/// the second is a constant in each instruction.
template <class T, int Rows, int Cols, class Locate, Order Along>
struct BandedTile : GatheredTile<T, Rows, Cols, Locate, Promise{16, true}, Along> {
  HEDDLE_DEVICE BandedTile shifted(int row, int col) const { return {{this->pointer(row, col), {}, 0, 0, Rows, Cols}}; }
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
    const Place place = output.schedule.order.at(tile);
    return {place.row * Form.d_rows(), place.col * Form.d_cols(), place.batch};
  }

  HEDDLE_DEVICE static bool is_shared(const Work& work) {
    return Form.sharing == Sharing::all || (Form.sharing == Sharing::some && work.slot != Work::whole);
  }

  /// When a tile is cut into pieces of Rows x Cols, the one in the given part that goes into piece (i, j) of D.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static Coordinate piece_in(int part, int i, int j) {
    return Form.swapped ? Coordinate{i + part * (Form.d_rows() / Rows), j}
                        : Coordinate{i, j + part * (Form.d_cols() / Cols)};
  }

  template <int Rows, int Cols, int Threads, class Epilogue>
  HEDDLE_DEVICE static void prefetch(const Epilogue& epilogue, Place at) {
    if constexpr (PrefetchingEpilogue<Epilogue>) {
      epilogue.template prefetch<Form.swapped ? Cols : Rows, Form.swapped ? Rows : Cols, Threads>(callers(at));
    }
  }

  /// A piece of D, from the piece of each part that goes into it.
  template <class Epilogue, class Sum>
  HEDDLE_DEVICE static auto finish(const Epilogue& epilogue, const Sum (&parts)[Form.parts()], Place at) {
    if constexpr (Form.gated) {
      return callers(cast<Output>(epilogue(callers(parts[0]), callers(parts[1]), callers(at))));
    } else {
      return callers(cast<Output>(epilogue(callers(parts[0]), callers(at))));
    }
  }

  template <int Rows, int Cols>
  HEDDLE_DEVICE static auto d_tile(const GemmOutput& output, Place at) {
    if constexpr (Form.d_map.plain()) {
      return matrix_of<Output, Form.d_order>(output.d, at.batch).template tile_at<Rows, Cols>(at.row, at.col);
    } else {
      return mapped_matrix_of<Output, Form.d_order, Form.d_map, false>(output.d, output.d_map, at.batch)
          .template tile<Rows, Cols>(at.row / Rows, at.col / Cols);
    }
  }

  /// Part (i, j) of a slot in the workspace.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static auto slot_tile(const GemmOutput& output, u32 slot, int i, int j) {
    constexpr bool down = Form.tile_order() == Order::col;

    using Locate = Bands<down ? Form.tile_n : Form.tile_m, down>;
    Term* const first = static_cast<Term*>(output.partial_sums) + i64{slot} * (Form.tile_m * Form.tile_n) +
                        Locate{}(i * Rows, j * Cols).offset;
    static_assert((down ? Rows : Cols) % 8 == 0);
    return BandedTile<Term, Rows, Cols, Locate, Form.tile_order()>{{first, {}, 0, 0, Rows, Cols}};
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
    constexpr int across = Form.d_cols() / piece.col;
    const Place corner = corner_of(output, work.tile);
    const int first = group_index<32>() * Blocks + (Blocks == 1 ? 0 : cluster_rank());
    const auto term = [&](int source, Coordinate which) {
      const auto tile = tiles[source % Slices].template tile<piece.row, piece.col>(which.row, which.col);
      if constexpr (Blocks == 1) {
        return load(tile, Lanes{});
      } else {
        return load_from_block(source / Slices, tile, Lanes{});
      }
    };
#pragma unroll 1
    for (int index = first; index < Form.pieces(size); index += Warps * Blocks) {
      const int i = index / across, j = index % across;
      decltype(term(0, {})) sums[Form.parts()];
#pragma unroll
      for (int part = 0; part < Form.parts(); ++part) {
        const Coordinate which = piece_in<piece.row, piece.col>(part, i, j);
        sums[part] = term(0, which);
#pragma unroll
        for (int source = 1; source < Slices * Blocks; ++source) sums[part] += term(source, which);
        if (is_shared(work)) store_partial(output, work.slot, sums[part], which.row, which.col);
      }
      const Place at{corner.row + i * piece.row, corner.col + j * piece.col, corner.batch};
      if (!is_shared(work)) copy(finish(epilogue, sums, at), d_tile<piece.row, piece.col>(output, at));
    }
  }

 private:
  /// From the kernel's orientation to the caller's, or back.
  HEDDLE_DEVICE static Place callers(Place at) { return Form.swapped ? Place{at.col, at.row, at.batch} : at; }
  template <class F>
  HEDDLE_DEVICE static auto callers(const F& fragment) {
    if constexpr (Form.swapped) {
      return fragment.transposed();
    } else {
      return fragment;
    }
  }
};

}  // namespace heddle::detail
