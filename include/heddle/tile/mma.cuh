// Checks a product's operands against its tiled MMA, and multiplies fragments with mma.sync or plain FMAs.
#pragma once

#include "heddle/ptx/mma.cuh"
#include "heddle/tile/copy.cuh"

namespace heddle::detail {

template <class Mma, Operand Which, class Tile>
HEDDLE_HOST_DEVICE constexpr bool operand_fits() {
  constexpr MmaAtom atom = Mma::atom;
  if constexpr (!same_format<typename Tile::Element, ElementOf<atom.type(Which)>>()) {
    HEDDLE_FAIL("heddle: the operand has the wrong type", atom, " takes ", Which, " as ", atom.type(Which), ", not ",
                type_name<typename Tile::Element>(), "; convert it with cast<T>(), or keep its bits with recast<T>()");
    return false;
  } else if constexpr (Which == Operand::c && !is_fragment<Tile>) {
    HEDDLE_FAIL("heddle: the sum must be in registers", atom, " adds to a fragment; make one with accumulator<",
                Tile::rows, ", ", Tile::cols, ">()");
    return false;
  } else if constexpr (atom.is_wgmma() && GlobalOperand<Tile> && Which != Operand::e) {
    HEDDLE_FAIL("heddle: wgmma reads from shared memory", atom, " cannot read ", Which,
                " from global memory; copy it to a shared tile");
    return false;
  } else if constexpr (!is_fragment<Tile>) {
    return true;
  } else if constexpr (atom.is_wgmma() && Which == Operand::b) {
    HEDDLE_FAIL("heddle: wgmma reads B from shared memory", atom, " cannot take B in registers; pass the shared tile");
    return false;
  } else {
    using Wanted = decltype(owners<Tile::rows, Tile::cols>(Mma::template operand<Which>()));
    if constexpr (any_invalid<Wanted> || same<Wanted, typename Tile::Holders>) {
      return !any_invalid<Wanted>;
    } else if constexpr (!same_ownership(Tile::Holders::value(), Wanted::value())) {
      HEDDLE_FAIL("heddle: the operand has the wrong owners", atom, " needs ", Which, " held otherwise. ",
                  explain_mismatch(Tile::Holders::value(), Wanted::value(), bits_of<typename Tile::Element>));
      return false;
    } else {
      return true;
    }
  }
}

/// Whether A or B is a promoted fragment, which must be rounded back to the type that the instruction takes.
template <class Mma, class A, class B>
HEDDLE_HOST_DEVICE constexpr bool has_demotable_operand() {
  return requires { requires demotes_to<typename A::Element, ElementOf<Mma::atom.a>>; } ||
         requires { requires demotes_to<typename B::Element, ElementOf<Mma::atom.b>>; };
}

template <class A>
concept SparseOperand = requires(const A& a) { a.metadata; };

template <class Mma, class A>
HEDDLE_HOST_DEVICE constexpr bool sparsity_fits() {
  static_assert(SparseOperand<A> || any_invalid<A>,
                "heddle: a sparse atom takes its A as sparse(values, metadata), from heddle/tile/sparse.cuh");
  static_assert(Mma::atom.is_sparse() || !SparseOperand<A>,
                "heddle: a sparse A needs sparse_mma_atom or sparse_wgmma_atom");
  return Mma::atom.is_sparse() && SparseOperand<A>;
}

/// Checks the operands of a product against the tiled MMA, and reports the first thing that is wrong.
template <class Mma, class Acc, class A, class B>
HEDDLE_HOST_DEVICE constexpr bool operands_fit() {
  constexpr MmaAtom atom = Mma::atom;
  if constexpr (any_invalid<Acc, A, B> || is_tensor<A> || is_tensor<B>) {
    refuse_tensors<A, B>();
    return false;
  } else if constexpr (A::rows != Acc::rows || B::rows != Acc::cols ||
                       A::cols * (atom.is_sparse() ? 2 : 1) != B::cols) {
    HEDDLE_FAIL("heddle: the operands' sizes do not match", "a ", Acc::rows, 'x', Acc::cols, " sum needs A as ",
                Acc::rows, atom.is_sparse() ? "xK/2 and B as " : "xK and B as ", Acc::cols, "xK, but they are ",
                A::rows, 'x', A::cols, " and ", B::rows, 'x', B::cols,
                B::cols == Acc::cols && B::rows == A::cols ? "; pass B as .transposed()" : "");
    return false;
  } else if constexpr (!atom.is_wgmma() && first_arch(atom) > ptx::arch) {
    HEDDLE_FAIL("heddle: the architecture lacks this instruction", atom, " needs sm_", first_arch(atom), ", not sm_",
                ptx::arch);
    return false;
  } else if constexpr (!operand_fits<Mma, Operand::c, Acc>()) {
    return false;
  } else if constexpr (!operand_fits<Mma, Operand::a, A>()) {
    return false;
  } else {
    return operand_fits<Mma, Operand::b, B>();
  }
}

template <class Tile, class A>
HEDDLE_DEVICE auto as_fragment(const Tile& tile, A arrangement) {
  if constexpr (is_fragment<Tile>) {
    return tile;
  } else {
    return load(tile, arrangement);
  }
}

/// How often the grid of atoms repeats along M, N or K (0, 1 or 2) to cover an extent.
template <class Mma>
HEDDLE_HOST_DEVICE constexpr int repeats(int axis, int extent) {
  constexpr MmaAtom atom = Mma::atom;
  const int sides[3] = {atom.m, atom.n, atom.k};
  return extent / (sides[axis] * static_cast<int>(size_of_mode(Mma::value().grid, axis)));
}

template <MmaAtom Atom>
struct MmaName {
  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    constexpr MmaAtom atom = Atom;
    return text("mma.sync.aligned.m", atom.m, 'n', atom.n, 'k', atom.k, ".row.col.", atom.c, '.', atom.a, '.', atom.b,
                '.', atom.c);
  }
};

/// One instruction, on the registers that start at `c`, `a` and `b`.
template <MmaAtom Atom, int CWords, int AWords, int BWords>
HEDDLE_DEVICE void run_atom(u32* c, const u32* a, const u32* b) {
  using T = ElementOf<Atom.c>;
  if constexpr (Atom.kind == MmaAtom::Kind::fma) {
    write_element<T>(c, 0, read_element<T>(a, 0) * read_element<T>(b, 0) + read_element<T>(c, 0));
  } else if constexpr (Atom.c == Type::f64) {
    double wide[(CWords + AWords + BWords) / 2];
    double* const wide_a = wide + CWords / 2;
    double* const wide_b = wide_a + AWords / 2;
#pragma unroll
    for (int i = 0; i < CWords / 2; ++i) wide[i] = read_element<double>(c, i);
#pragma unroll
    for (int i = 0; i < AWords / 2; ++i) wide_a[i] = read_element<double>(a, i);
#pragma unroll
    for (int i = 0; i < BWords / 2; ++i) wide_b[i] = read_element<double>(b, i);
    ptx::mma<typename ptx::Spelled<MmaName<Atom>>::type, CWords / 2, AWords / 2, BWords / 2>(wide, wide_a, wide_b);
#pragma unroll
    for (int i = 0; i < CWords / 2; ++i) write_element(c, i, wide[i]);
  } else {
    ptx::mma<typename ptx::Spelled<MmaName<Atom>>::type, CWords, AWords, BWords>(c, a, b);
  }
}

HEDDLE_HOST_DEVICE constexpr int operand_words(const MmaAtom& atom, Operand operand) {
  return words_for(atom.rows(operand) * atom.cols(operand) / atom.threads(), bits(atom.type(operand)));
}

template <class Mma, class Acc, class A, class B>
HEDDLE_DEVICE void multiply_fragments(Acc& acc, const A& a, const B& b) {
  if constexpr (!any_invalid<A, B>) {
    if constexpr (Mma::atom.kind != MmaAtom::Kind::fma) require_whole_group<Mma::threads>();
    constexpr MmaAtom atom = Mma::atom;
    constexpr int along_m = repeats<Mma>(0, Acc::rows);
    constexpr int along_n = repeats<Mma>(1, Acc::cols);
    constexpr int along_k = repeats<Mma>(2, A::cols);
    constexpr int c_words = operand_words(atom, Operand::c);
    constexpr int a_words = operand_words(atom, Operand::a);
    constexpr int b_words = operand_words(atom, Operand::b);
#pragma unroll
    for (int k = 0; k < along_k; ++k) {
#pragma unroll
      for (int m = 0; m < along_m; ++m) {
#pragma unroll
        for (int i = 0; i < along_n; ++i) {
          // N is walked in serpentine order, as CUTLASS does, so that consecutive instructions always share an operand.
          const int n = m % 2 == 0 ? i : along_n - 1 - i;
          run_atom<atom, c_words, a_words, b_words>(acc.words + (m + along_m * n) * c_words,
                                                    a.words + (m + along_m * k) * a_words,
                                                    b.words + (n + along_n * k) * b_words);
        }
      }
    }
  }
}

}  // namespace heddle::detail
