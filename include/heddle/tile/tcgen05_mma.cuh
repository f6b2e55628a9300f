// tcgen05.mma, which one thread issues for a block or for a pair of blocks, and which adds to tensor memory.
//
//   constexpr auto mma = tiled_mma(tcgen05_atom<128, 256, float, bf16>);
//   mma.start(acc, a_shared, b_shared, /*accumulate*/ k > 0);
//   mma.commit(barrier);
//
// Its descriptors are derived from the atom and from the operands' layouts.
#pragma once

#include "heddle/atom/tcgen05_descriptor.hpp"
#include "heddle/tile/tiled_mma.cuh"
#include "heddle/tile/tmem_scales.cuh"

namespace heddle {

/// tcgen05.mma of shape M x N x 32 bytes. M is 128 for one block, or 256 for a pair.
template <int M, int N, class C, class A, class B = A>
inline constexpr StaticAtom<MmaAtom::Kind::tcgen05, M, N, 256 / bits_of<A>, type_of<C>, type_of<A>, type_of<B>>
    tcgen05_atom = {};

namespace detail {

/// Arrives at the barrier in each block, once this thread's tcgen05.mma and tcgen05.cp have ended.
template <int Blocks>
HEDDLE_DEVICE void commit_tcgen05(Barrier& barrier) {
  if constexpr (ptx::on_sm_100<Blocks>) ptx::tcgen05_commit<Blocks>(barrier.address(), 0b11);
}

/// Operand A in tensor memory, where each instruction takes 8 columns.
struct TmemSource {
  static constexpr bool possible = true;
  static constexpr bool transposed = false;

  u32 address;

  HEDDLE_DEVICE u32 at(int step) const { return address + 8 * step; }
};

template <class Mma, Operand Which, class T, int Cols>
struct SourceOf<Mma, Which, TmemTile<T, Cols>> {
  using type = TmemSource;
  HEDDLE_DEVICE static type from(TmemTile<T, Cols> tile) { return {tile.address}; }
};

/// Stands in for the scales of an operand that has none.
struct NoScales {
  using Element = e8m0;
  static constexpr int cols = 0;

  HEDDLE_DEVICE static u32 word_of(int /*index*/) { return 0; }
};

template <class Mma, class A, class Scales>
struct Tcgen05Instruction {
  HEDDLE_HOST_DEVICE static constexpr Tcgen05Scales scales() {
    return {type_of<typename Scales::Element>, Scales::cols == 0 ? 0 : greater(A::cols / greater(Scales::cols, 1), 1)};
  }
  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    constexpr MmaAtom atom = Mma::atom;
    return text("tcgen05.mma.cta_group::", atom.blocks(), ".kind::", tcgen05_kind(atom, scales()));
  }
};

/// Checks where the operands lie and their sizes, and reports the first thing that is wrong.
template <class Mma, class Acc, class A, class B>
HEDDLE_HOST_DEVICE constexpr bool tcgen05_operands_fit() {
  constexpr MmaAtom atom = Mma::atom;
  if constexpr (any_invalid<Acc, A, B> || is_tensor<A> || is_tensor<B>) {
    refuse_tensors<A, B>();
    return false;
  } else if constexpr (!same<Acc, typename Mma::Accumulator>) {
    HEDDLE_FAIL("heddle: tcgen05.mma adds to a tile in tensor memory", atom, " adds to a TmemTile of ", atom.n,
                " columns of ", atom.c, "; get one with memory.at<decltype(mma)::Accumulator>(column)");
    return false;
  } else if constexpr (!SharedOperand<B> || !(SharedOperand<A> || is_tmem_tile<A>)) {
    HEDDLE_FAIL("heddle: tcgen05.mma reads from shared memory", atom,
                " takes B in a shared tile, and A in a shared tile or in tensor memory; copy ",
                SharedOperand<B> ? "A" : "B", " there first");
    return false;
  } else if constexpr (A::rows != 128 || B::rows * atom.blocks() != atom.n || A::cols != B::cols ||
                       A::cols % atom.k != 0) {
    HEDDLE_FAIL("heddle: the operands' sizes do not match", atom, " needs A as 128xK and B as ", atom.n / atom.blocks(),
                "xK in each block, with K a multiple of ", atom.k, ", but they are ", A::rows, 'x', A::cols, " and ",
                B::rows, 'x', B::cols, atom.blocks() == 2 ? "; each block of a pair holds half of B's rows" : "");
    return false;
  } else if constexpr (is_tmem_tile<A> && atom.blocks() == 2 && atom.n % 32 != 0) {
    // PTX allows steps of 16 here too, but CUTLASS does not, and no GPU has told the two apart.
    HEDDLE_FAIL("heddle: a pair with A in tensor memory needs an N in 32s", atom, " has N = ", atom.n);
    return false;
  } else if constexpr (!operand_fits<Mma, Operand::a, A>()) {
    return false;
  } else {
    return operand_fits<Mma, Operand::b, B>();
  }
}

template <class Mma, class A, class B, class AScales, class BScales>
HEDDLE_HOST_DEVICE constexpr bool tcgen05_can_read() {
  using SourceA = typename SourceOf<Mma, Operand::a, A>::type;
  using SourceB = typename SourceOf<Mma, Operand::b, B>::type;
  constexpr MmaAtom atom = Mma::atom;
  constexpr Refusal why = check_scales(atom, Tcgen05Instruction<Mma, A, AScales>::scales());
  if constexpr (!SourceA::possible) {
    HEDDLE_FAIL("heddle: tcgen05.mma, like wgmma, cannot read this layout", SourceA::explanation());
    return false;
  } else if constexpr (!SourceB::possible) {
    HEDDLE_FAIL("heddle: tcgen05.mma, like wgmma, cannot read this layout", SourceB::explanation());
    return false;
  } else if constexpr (AScales::cols != BScales::cols || !same<typename AScales::Element, typename BScales::Element>) {
    HEDDLE_FAIL("heddle: A and B must be scaled alike", "a row of A has ", AScales::cols, " scales and a row of B ",
                BScales::cols, "; give both the same number, of one type");
    return false;
  } else if constexpr (why.sentence != nullptr) {
    HEDDLE_FAIL("heddle: tcgen05.mma has no such scales", atom, ": ", why);
    return false;
  } else if constexpr (is_integer(atom.a) && ptx::arch > 100 && ptx::arch < 110) {
    HEDDLE_FAIL("heddle: the architecture lacks this instruction", atom, " needs sm_100a, not sm_", ptx::arch);
    return false;
  } else {
    return ptx::on_sm_100<atom.n>;
  }
}

template <class Mma, class Acc, class A, class B, class AScales, class BScales>
HEDDLE_DEVICE void start_tcgen05(Acc acc, const A& a_tile, const B& b_tile, bool accumulate, AScales a_scales,
                                 BScales b_scales) {
  if constexpr (tcgen05_operands_fit<Mma, Acc, A, B>()) {
    if constexpr (tcgen05_can_read<Mma, A, B, AScales, BScales>()) {
      using Instruction = Tcgen05Instruction<Mma, A, AScales>;
      constexpr MmaAtom atom = Mma::atom;
      constexpr Tcgen05Scales scales = Instruction::scales();
      constexpr int steps = A::cols / atom.k;
      const auto a = SourceOf<Mma, Operand::a, A>::from(a_tile);
      const auto b = SourceOf<Mma, Operand::b, B>::from(b_tile);
#pragma unroll
      for (int k = 0; k < steps; ++k) {
        const int scale = k * (AScales::cols / steps);
        ptx::tcgen05_mma<typename ptx::Spelled<Instruction>::type, (scales.block > 0)>(
            acc.address, a.at(k), b.at(k), instruction_descriptor(atom, a.transposed, b.transposed, scales, scale % 4),
            accumulate || k > 0, a_scales.word_of(scale), b_scales.word_of(scale));
      }
    }
  }
}

/// `mma.c`: the thread with a lane's number holds that lane's row.
struct RowPerThread {
  HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int rows, int cols) {
    if (rows != tmem_lanes) return refused_ownership({"a tile in tensor memory has 128 rows, not {}", {rows}});
    return {rows, cols, col_major(rows, cols)};
  }
};

}  // namespace detail

/// What `tiled_mma` makes of a tcgen05 atom. In a pair, the first block's thread issues everything for both.
template <class Atom>
struct Tcgen05Mma {
  static constexpr MmaAtom atom = Atom::value;
  static constexpr int blocks = atom.blocks();
  static constexpr int threads = atom.threads();
  static constexpr MmaOperand<Tcgen05Mma, Operand::a> a = {};  ///< For `read_in_place`.
  static constexpr MmaOperand<Tcgen05Mma, Operand::b> b = {};
  /// The arrangement of a block's accumulator in registers, which also suits an A on its way to tensor memory.
  static constexpr detail::RowPerThread c = {};

  /// One block's rows of the product.
  using Accumulator = TmemTile<ElementOf<atom.c>, atom.n>;

  /// The tiled MMA as a value.
  HEDDLE_HOST_DEVICE static constexpr TiledMma value() {
    constexpr MmaAtom instruction = atom;
    return {instruction};
  }

  /// Starts acc += a * b^T, from one thread. Leave all three alone until a `commit` has covered it. Without
  /// `accumulate`, the product replaces the accumulator.
  template <class Acc, class A, class B>
  HEDDLE_DEVICE static void start(Acc acc, const A& a_tile, const B& b_tile, bool accumulate = true) {
    static_assert(
        !requires { a_tile.scales.word_of(0); } && !requires { b_tile.scales.word_of(0); },
        "heddle: if A or B has scales then both must");
    detail::start_tcgen05<Tcgen05Mma>(acc, a_tile, b_tile, accumulate, detail::NoScales{}, detail::NoScales{});
  }

  /// The same for operands from `scaled(tile, scales)`.
  template <class Acc, class A, class AScales, class B, class BScales>
  HEDDLE_DEVICE static void start(Acc acc, const Scaled<A, AScales>& a_tile, const Scaled<B, BScales>& b_tile,
                                  bool accumulate = true) {
    static_assert(AScales::rows == 128 && BScales::rows >= atom.n,
                  "heddle: a block holds the scales of its own 128 rows of A, and of all N rows of B");
    detail::start_tcgen05<Tcgen05Mma>(acc, a_tile.values, b_tile.values, accumulate, a_tile.scales, b_tile.scales);
  }

  /// Starts to copy scales to tensor memory, from the thread that then starts their product, which needs no wait.
  template <class From, class T, int Rows, int Count>
  HEDDLE_DEVICE static void copy_scales(const From& from, TmemScales<T, Rows, Count> to) {
    detail::copy_scales<blocks>(from, to);
  }

  /// Makes the barrier get one arrival, in both blocks of a pair, once all that this thread has started has ended.
  HEDDLE_DEVICE static void commit(Barrier& barrier) { detail::commit_tcgen05<blocks>(barrier); }
};

/// A tcgen05 atom is the whole of its tiled MMA, so it takes no grid.
template <int M, int N, int K, Type C, Type A, Type B>
HEDDLE_HOST_DEVICE constexpr auto tiled_mma(StaticAtom<MmaAtom::Kind::tcgen05, M, N, K, C, A, B> atom) {
  if constexpr (detail::same<decltype(tiled_mma(atom, Grid<1, 1, 1>{})), detail::RefusedMma>) {
    return detail::RefusedMma{};
  } else {
    return Tcgen05Mma<decltype(atom)>{};
  }
}

}  // namespace heddle
