// Products whose A has 2:4 sparsity: of every four elements along K, at most two are not zero.
//
//   constexpr auto mma = tiled_mma(sparse_mma_atom<float, f16>, grid<2, 2>);
//   mma.multiply(acc, sparse(kept, positions), b);  // kept is M x K/2, positions M x K/4 of u4, and b N x K
#pragma once

#include "heddle/ptx/sparse.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle {
namespace detail {

template <MmaAtom Atom>
struct SparseName {
  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    constexpr MmaAtom atom = Atom;
    const Text shape = text(".sync.aligned.m", atom.m, 'n', atom.n, 'k', atom.k);
    const Text types = text('.', atom.c, '.', atom.a, '.', atom.b);
    return atom.is_wgmma() ? text("wgmma.mma_async.sp", shape, types)
                           : text("mma.sp::ordered_metadata", shape, ".row.col", types, '.', atom.c);
  }
};

}  // namespace detail

/// The A of a sparse MMA, which `sparse` makes. It refers to its parts, so pass it straight to `multiply` or `start`.
template <class Values, class Metadata>
class Sparse {
 public:
  const Values& values;
  const Metadata& metadata;

 private:
  template <class Atom, class Atoms, class PermuteM, class PermuteN, class PermuteK>
  friend struct StaticMma;

  template <class Mma, class Acc, class B>
  HEDDLE_HOST_DEVICE static constexpr bool fits() {
    if constexpr (detail::any_invalid<Metadata> || !detail::operands_fit<Mma, Acc, Values, B>()) {
      return false;
    } else if constexpr (Metadata::rows != Values::rows || 2 * Metadata::cols != Values::cols) {
      HEDDLE_FAIL("heddle: the metadata has the wrong size", "the kept values are ", Values::rows, 'x', Values::cols,
                  ", so their metadata is ", Values::rows, 'x', Values::cols / 2, ", not ", Metadata::rows, 'x',
                  Metadata::cols);
      return false;
    } else {
      return detail::operand_fits<Mma, Operand::e, Metadata>();
    }
  }

  /// Calls `run(accumulator's registers, step of A, step of B, whether it is the first along K)` for each instruction.
  template <class Mma, class Acc, class Run>
  HEDDLE_DEVICE static void for_each_instruction(Acc& acc, Run run) {
    constexpr int along_m = detail::repeats<Mma>(0, Acc::rows);
    constexpr int along_n = detail::repeats<Mma>(1, Acc::cols);
    constexpr int along_k = detail::repeats<Mma>(2, 2 * Values::cols);
    constexpr int words = detail::operand_words(MmaAtom(Mma::atom), Operand::c);
    detail::require_whole_group<Mma::threads>();
#pragma unroll
    for (int k = 0; k < along_k; ++k) {
#pragma unroll
      for (int part = 0; part < along_m * along_n; ++part)
        run(acc.words + part * words, part % along_m + along_m * k, part / along_m + along_n * k, k == 0);
    }
  }

  template <class Mma, class Acc, class B>
  HEDDLE_DEVICE void multiply(Acc& acc, const B& b_tile) const {
    if constexpr (fits<Mma, Acc, B>()) {
      constexpr MmaAtom atom = Mma::atom;
      constexpr int words = detail::operand_words(atom, Operand::c);
      using Name = typename ptx::Spelled<detail::SparseName<atom>>::type;
      const auto a = detail::as_fragment(values, Mma::template operand<Operand::a>());
      const auto e = detail::as_fragment(metadata, Mma::template operand<Operand::e>());
      const auto b = detail::as_fragment(b_tile, Mma::template operand<Operand::b>());
      for_each_instruction<Mma>(acc, [&](u32* sums, int of_a, int of_b, bool /*is_first*/) {
        ptx::sparse_mma<Name, words>(sums, a.words + 4 * of_a, b.words + 4 * of_b, e.words[of_a]);
      });
    }
  }

  template <class Mma, class Acc, class B>
  HEDDLE_DEVICE void start(Acc& acc, const B& b_tile, bool accumulate) const {
    if constexpr (fits<Mma, Acc, B>()) {
      using A = detail::SourceOf<Mma, Operand::a, Values>;
      using SourceB = typename detail::SourceOf<Mma, Operand::b, B>::type;
      if constexpr (detail::wgmma_can_read<Mma, typename A::type, SourceB>()) {
        constexpr MmaAtom atom = Mma::atom;
        constexpr int words = detail::operand_words(atom, Operand::c);
        using Name = typename ptx::Spelled<detail::SparseName<atom>>::type;
        using Flags = typename ptx::Spelled<
            detail::WgmmaFlags<atom.a, !detail::is_fragment<Values>, A::type::transposed, SourceB::transposed>>::type;
        const auto a = A::from(values);
        const SourceB b(b_tile.view());
        auto e = detail::as_fragment(metadata, Mma::template operand<Operand::e>());
        detail::fence_registers(e);
        detail::fence_registers(acc);
        ptx::wgmma_fence();
        for_each_instruction<Mma>(acc, [&](u32* sums, int of_a, int of_b, bool is_first) {
          ptx::SparseWgmma<words>::template run<Name, Flags>(sums, a.at(of_a), b.at(of_b), e.words[of_a],
                                                             accumulate || !is_first);
        });
        ptx::wgmma_commit();
      }
    }
  }
};

/// An M x K operand with 2:4 sparsity. `values` is the M x K/2 that are kept, as `mma.a` would be given. `metadata` is
/// an M x K/4 tile of u4, or a fragment of it as `mma.e`. Each element has two different positions from 0 to 3, and the
/// lower of them is in its low half.
template <class Values, class Metadata>
HEDDLE_DEVICE Sparse<Values, Metadata> sparse(const Values& values, const Metadata& metadata) {
  return {values, metadata};
}

}  // namespace heddle
