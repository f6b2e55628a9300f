// Who computes what, as a type: an atom, a grid of them over the threads, and a permutation of each axis.
//
//   constexpr auto mma = tiled_mma(mma_atom<16, 8, 16, float, f16>, grid<2, 2, 1>);
//   auto acc = mma.accumulator<128, 128>();
//   mma.multiply(acc, load(a_shared, mma.a), load(b_shared, mma.b));
#pragma once

#include "heddle/tile/mma.cuh"
#include "heddle/tile/wgmma.cuh"

namespace heddle {

/// An MmaAtom as a type. Its fields are separate parameters because nvcc's host pass mangles a struct in a kernel's
/// signature wrongly.
template <MmaAtom::Kind Kind, int M, int N, int K, Type C, Type A, Type B>
struct StaticAtom {
  static constexpr MmaAtom value{Kind, M, N, K, C, A, B};
};

/// mma.sync of shape M x N x K, with an accumulator of type C.
template <int M, int N, int K, class C, class A, class B = A>
inline constexpr StaticAtom<MmaAtom::Kind::mma, M, N, K, type_of<C>, type_of<A>, type_of<B>> mma_atom = {};

/// wgmma of shape 64 x N x 32 bytes.
template <int N, class C, class A, class B = A>
inline constexpr StaticAtom<MmaAtom::Kind::wgmma, 64, N, 256 / bits_of<A>, type_of<C>, type_of<A>, type_of<B>>
    wgmma_atom = {};

/// mma.sp of shape 16 x 8 x 64 bytes, whose A has 2:4 sparsity. Include heddle/tile/sparse.cuh to multiply with it.
template <class C, class A, class B = A>
inline constexpr StaticAtom<MmaAtom::Kind::sparse_mma, 16, 8, 512 / bits_of<A>, type_of<C>, type_of<A>, type_of<B>>
    sparse_mma_atom = {};

/// The same for wgmma, of shape 64 x N x 64 bytes.
template <int N, class C, class A, class B = A>
inline constexpr StaticAtom<MmaAtom::Kind::sparse_wgmma, 64, N, 512 / bits_of<A>, type_of<C>, type_of<A>, type_of<B>>
    sparse_wgmma_atom = {};

/// One thread's plain multiply-add.
template <class T>
inline constexpr StaticAtom<MmaAtom::Kind::fma, 1, 1, 1, type_of<T>, type_of<T>, type_of<T>> fma_atom = {};

/// The type of `grid<M, N, K>`.
template <int M, int N, int K>
using Grid = StaticLayout<Ints<M, N, K>, Ints<1, M, i64{M} * N>, Ints<100, 0, 1>>;

/// M x N x K atoms, numbered with M fastest. Any layout of rank 3 can stand in its place.
template <int M, int N, int K = 1>
inline constexpr Grid<M, N, K> grid = {};

/// The arrangement of one operand of a tiled MMA: the type of `mma.a`, `mma.b` and `mma.c`.
template <class Mma, Operand Which>
struct MmaOperand {
  static constexpr Operand operand = Which;

  HEDDLE_HOST_DEVICE static constexpr TiledMma mma() { return Mma::value(); }
  HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int rows, int cols) {
    return ownership(Mma::value(), Which, rows, cols);
  }
};

template <class Atom, class Atoms, class PermuteM = UnitLayout, class PermuteN = UnitLayout,
          class PermuteK = UnitLayout>
/// A tiled MMA as a type, which `tiled_mma` makes: an atom, a grid of them over the threads, and a permutation of each
/// axis.
struct StaticMma {
  static constexpr MmaAtom atom = Atom::value;
  static constexpr int threads = atom.threads() * static_cast<int>(Atoms::size);
  static constexpr MmaOperand<StaticMma, Operand::a> a = {};
  static constexpr MmaOperand<StaticMma, Operand::b> b = {};
  static constexpr MmaOperand<StaticMma, Operand::c> c = {};
  static constexpr MmaOperand<StaticMma, Operand::e> e = {};  ///< The metadata of a sparse A.

  /// The tiled MMA as a value.
  HEDDLE_HOST_DEVICE static constexpr TiledMma value() {
    constexpr MmaAtom instruction = atom;
    return {instruction, Atoms::value(), {PermuteM::value(), PermuteN::value(), PermuteK::value()}};
  }

  template <Operand Which>
  HEDDLE_HOST_DEVICE static constexpr MmaOperand<StaticMma, Which> operand() {
    return {};
  }

  /// Permutes M: position i of the axis, as the instructions see it, holds index P(i) of the data. The pattern repeats.
  template <LayoutTag P>
  HEDDLE_HOST_DEVICE static constexpr StaticMma<Atom, Atoms, P, PermuteN, PermuteK> permute_m(P /*p*/) {
    return {};
  }
  /// Permutes N, as `permute_m` does M.
  template <LayoutTag P>
  HEDDLE_HOST_DEVICE static constexpr StaticMma<Atom, Atoms, PermuteM, P, PermuteK> permute_n(P /*p*/) {
    return {};
  }
  /// Permutes K, as `permute_m` does M.
  template <LayoutTag P>
  HEDDLE_HOST_DEVICE static constexpr StaticMma<Atom, Atoms, PermuteM, PermuteN, P> permute_k(P /*p*/) {
    return {};
  }

  /// An accumulator of zeros. With several atoms along K, each holds partial sums.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static constexpr auto accumulator() {
    return fragment<ElementOf<atom.c>, Rows, Cols>(operand<Operand::c>());
  }

  /// acc += a * b^T, for an M x K `a` and an N x K `b`. They are fragments, or tiles in memory that are loaded or read
  /// in place as the instruction requires.
  template <class Acc, class A, class B>
  HEDDLE_DEVICE static void multiply(Acc& acc, const A& a_tile, const B& b_tile) {
    if constexpr (atom.is_wgmma()) {
      start(acc, a_tile, b_tile);
      wait(acc);
    } else if constexpr (atom.is_sparse() || detail::SparseOperand<A>) {
      if constexpr (detail::sparsity_fits<StaticMma, A>()) a_tile.template multiply<StaticMma>(acc, b_tile);
    } else if constexpr (detail::has_demotable_operand<StaticMma, A, B>()) {
      multiply(acc, detail::demoted<ElementOf<atom.a>>(a_tile), detail::demoted<ElementOf<atom.b>>(b_tile));
    } else if constexpr (detail::operands_fit<StaticMma, Acc, A, B>()) {
      detail::multiply_fragments<StaticMma>(acc, detail::as_fragment(a_tile, operand<Operand::a>()),
                                            detail::as_fragment(b_tile, operand<Operand::b>()));
    }
  }

  template <class Acc, class A, class B>
  HEDDLE_DEVICE static void multiply(const Acc& /*acc*/, const A& /*a_tile*/, const B& /*b_tile*/) {
    static_assert(detail::any_invalid<Acc>,
                  "heddle: multiply(sum, a, b) adds to its first argument, which must be a variable that is not const");
  }

  /// Short for `multiply`. A call needs an object in device code, so one at namespace scope must be `__device__`.
  template <class Acc, class A, class B>
  HEDDLE_DEVICE void operator()(Acc& acc, const A& a_tile, const B& b_tile) const {
    multiply(acc, a_tile, b_tile);
  }

  /// Starts the product as one group of wgmmas. Leave `acc` and both operands alone until `wait` has covered it.
  /// Without `accumulate`, the product replaces the accumulator.
  template <class Acc, class A, class B>
  HEDDLE_DEVICE static void start(Acc& acc, const A& a_tile, const B& b_tile, bool accumulate = true) {
    if constexpr (!atom.is_wgmma()) {
      static_assert(detail::any_invalid<Acc>,
                    "heddle: only wgmma runs asynchronously; for mma.sync, call multiply in place of start and wait");
    } else if constexpr (atom.is_sparse() || detail::SparseOperand<A>) {
      if constexpr (detail::sparsity_fits<StaticMma, A>()) a_tile.template start<StaticMma>(acc, b_tile, accumulate);
    } else if constexpr (detail::has_demotable_operand<StaticMma, A, B>()) {
      start(acc, detail::demoted<ElementOf<atom.a>>(a_tile), detail::demoted<ElementOf<atom.b>>(b_tile), accumulate);
    } else if constexpr (detail::operands_fit<StaticMma, Acc, A, B>()) {
      detail::start_wgmmas<StaticMma>(acc, a_tile, b_tile, accumulate);
    }
  }

  /// Waits until at most `Pending` groups are running. Name every fragment that may be used again from here on.
  /// Other instructions than wgmma leave nothing to wait for.
  template <int Pending = 0, class... Fragments>
  HEDDLE_DEVICE static void wait(Fragments&... fragments) {
    if constexpr (atom.is_wgmma()) {
      if constexpr (ptx::on_sm_90a<Pending>) ptx::wgmma_wait<Pending>();
      (detail::fence_registers(fragments), ...);
    }
  }
};

namespace detail {

/// Stands in for a tiled MMA that has been refused, so that its uses say nothing more.
struct RefusedMma {
  static constexpr int threads = 32;
  static constexpr Invalid a = {};
  static constexpr Invalid b = {};
  static constexpr Invalid c = {};
  static constexpr Invalid e = {};

  // clang-format off
  template <class P> HEDDLE_HOST_DEVICE static constexpr RefusedMma permute_m(P /*p*/) { return {}; }
  template <class P> HEDDLE_HOST_DEVICE static constexpr RefusedMma permute_n(P /*p*/) { return {}; }
  template <class P> HEDDLE_HOST_DEVICE static constexpr RefusedMma permute_k(P /*p*/) { return {}; }
  template <int Rows, int Cols> HEDDLE_DEVICE static constexpr Invalid accumulator() { return {}; }
  template <class... Tiles> HEDDLE_DEVICE static void multiply(const Tiles&... /*tiles*/) {}
  template <class... Tiles> HEDDLE_DEVICE void operator()(const Tiles&... /*tiles*/) const {}
  template <class... Tiles> HEDDLE_DEVICE static void start(const Tiles&... /*tiles*/) {}
  template <int Pending = 0, class... Tiles> HEDDLE_DEVICE static void wait(const Tiles&... /*tiles*/) {}
  // clang-format on
};

}  // namespace detail

template <class Atom, LayoutTag Atoms = Grid<1, 1, 1>>
  requires requires { Atom::value.kind; }
/// Repeats an atom over a grid of warps or warpgroups, as CuTe's `make_tiled_mma` does.
HEDDLE_HOST_DEVICE constexpr auto tiled_mma(Atom /*atom*/, Atoms /*grid*/ = {}) {
  constexpr MmaAtom instruction = Atom::value;
  constexpr Refusal why = check(TiledMma{instruction, Atoms::value()});
  if constexpr (why.sentence != nullptr) {
    HEDDLE_FAIL("heddle: there is no such tiled MMA", instruction, ": ", why);
    return detail::RefusedMma{};
  } else {
    return StaticMma<Atom, Atoms>{};
  }
}

}  // namespace heddle
