// Issues the wgmmas of one product, with descriptors that are derived from the operands' layouts.
#pragma once

#include "heddle/atom/wgmma_descriptor.hpp"
#include "heddle/ptx/wgmma.cuh"
#include "heddle/tile/mma.cuh"

namespace heddle::detail {

template <class F>
HEDDLE_DEVICE void fence_registers(F& fragment) {
  if constexpr (!any_invalid<F>) {
#pragma unroll
    for (int i = 0; i < F::word_count; ++i) ptx::fence_register(fragment.words[i]);
  }
}

/// An operand in shared memory. `at` gives the descriptor of one instruction's part.
template <class Mma, Operand Which, class View>
struct WgmmaSource {
  static constexpr WgmmaOperand plan = wgmma_operand(Mma::value(), Which, View::layout, View::places);
  static constexpr bool possible = !plan.refusal.sentence;
  static constexpr bool transposed = plan.transposed;
  static constexpr int bits = bits_of<typename View::Element>;

  u32 low;

  HEDDLE_HOST_DEVICE static constexpr Text explanation() {
    constexpr Refusal why = plan.refusal;
    constexpr MmaAtom atom = Mma::atom;
    const Layout given = View::layout;
    const bool mn_major = (bits == 16 || (bits == 8 && atom.is_tcgen05())) && given(1) == 1;
    Text out = text(Which, " is ", given, ", but ", why);
    for (int line = 128; line >= 16; line /= 2) {
      const Layout better = hardware_layout(View::rows, View::cols, bits, mn_major ? Order::col : Order::row, line);
      if (better.ok() && !wgmma_operand(Mma::value(), Which, better).refusal)
        return out << "; " << atom << " can read " << better;
    }
    return out;
  }

  HEDDLE_DEVICE explicit WgmmaSource(const View& view) {
    constexpr auto warpgroups = lift([] { return plan.threads; });
    constexpr u32 fields = static_cast<u32>(plan.descriptor);
    int start = view.origin;
    if constexpr (cosize(warpgroups) > 1) start += warpgroups(group_index<128>() * 128 % Mma::threads);
    low = ((view.base + start * bits / 8) & 0x3ffff) / 16 | fields;
  }

  HEDDLE_DEVICE u64 at(int step) const {
    constexpr u64 high = plan.descriptor >> 32 << 32;
    return high | (low + lift([] { return plan.steps; })(step) * bits / 128);
  }
};

/// Operand A in registers. Each instruction takes four of them.
template <class F>
struct RegisterSource {
  static constexpr bool possible = true;
  static constexpr bool transposed = false;

  F fragment;

  // The registers must be computed before wgmma.fence, so the compiler may not sink that work below it.
  HEDDLE_DEVICE explicit RegisterSource(const F& from) : fragment(from) { fence_registers(fragment); }
  HEDDLE_DEVICE const u32* at(int step) const { return fragment.words + 4 * step; }
};

template <class Mma, Operand Which, class Tile>
struct SourceOf {
  using type = RegisterSource<Tile>;
  HEDDLE_DEVICE static type from(const Tile& tile) { return type(tile); }
};
template <class Mma, Operand Which, SharedOperand Tile>
struct SourceOf<Mma, Which, Tile> {
  using type = WgmmaSource<Mma, Which, ViewOf<Tile>>;
  HEDDLE_DEVICE static type from(const Tile& tile) { return type(tile.view()); }
};

template <MmaAtom Atom>
struct WgmmaName {
  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    constexpr MmaAtom atom = Atom;
    return text("wgmma.mma_async.sync.aligned.m64n", atom.n, 'k', atom.k, '.', atom.c, '.', atom.a, '.', atom.b);
  }
};

/// The immediate operands of a wgmma. Floats have a sign for A and for B, and 16-bit ones also have a transpose bit for
/// each operand that is in shared memory.
template <Type Input, bool SharedA, bool TransposeA, bool TransposeB>
struct WgmmaFlags {
  HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
    Text out = text(is_integer(Input) ? "" : ", 1, 1");
    if (bits(Input) == 16 && SharedA) out << (TransposeA ? ", 1" : ", 0");
    if (bits(Input) == 16) out << (TransposeB ? ", 1" : ", 0");
    return out;
  }
};

/// Reports why wgmma cannot read an operand, or is not there at all.
template <class Mma, class SourceA, class SourceB>
HEDDLE_HOST_DEVICE constexpr bool wgmma_can_read() {
  if constexpr (!SourceA::possible) {
    HEDDLE_FAIL("heddle: wgmma cannot read this layout", SourceA::explanation());
    return false;
  } else if constexpr (!SourceB::possible) {
    HEDDLE_FAIL("heddle: wgmma cannot read this layout", SourceB::explanation());
    return false;
  } else {
    return ptx::on_sm_90a<Mma::atom.n>;
  }
}

template <class Mma, class Acc, class A, class B>
HEDDLE_DEVICE void start_wgmmas(Acc& acc, const A& a_tile, const B& b_tile, bool accumulate) {
  using SourceA = typename SourceOf<Mma, Operand::a, A>::type;
  using SourceB = typename SourceOf<Mma, Operand::b, B>::type;
  constexpr MmaAtom atom = Mma::atom;
  if constexpr (wgmma_can_read<Mma, SourceA, SourceB>()) {
    using Name = typename ptx::Spelled<WgmmaName<atom>>::type;
    using Flags =
        typename ptx::Spelled<WgmmaFlags<atom.a, !is_fragment<A>, SourceA::transposed, SourceB::transposed>>::type;
    constexpr int along_m = repeats<Mma>(0, Acc::rows);
    constexpr int along_n = repeats<Mma>(1, Acc::cols);
    constexpr int along_k = repeats<Mma>(2, A::cols);
    constexpr int words = operand_words(atom, Operand::c);
    require_whole_group<Mma::threads>();
    const SourceA a = SourceOf<Mma, Operand::a, A>::from(a_tile);
    const SourceB b = SourceOf<Mma, Operand::b, B>::from(b_tile);
    fence_registers(acc);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < along_k; ++k) {
#pragma unroll
      for (int part = 0; part < along_m * along_n; ++part) {
        ptx::Wgmma<words>::template run<Name, Flags>(acc.words + part * words, a.at(part % along_m + along_m * k),
                                                     b.at(part / along_m + along_n * k), accumulate || k > 0);
      }
    }
    ptx::wgmma_commit();
  }
}

}  // namespace heddle::detail
