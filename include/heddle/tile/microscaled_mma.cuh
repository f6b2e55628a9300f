// The mma.sync of sm_120 that applies microscales itself, for MXFP8, MXFP4 and NVFP4. It has not run on such a GPU.
//
//   using Mma = MicroscaledMma<e2m1, e2m1, e4m3, 2, 2>;   // NVFP4, on 2 x 2 warps.
//   auto acc = Mma::accumulator<64, 128>();
//   Mma::multiply(acc, a, a_scales, b, b_scales);         // Tiles of 64 x 128 and 128 x 128 bytes, and 16 scales a
//   row.
#pragma once

#include "heddle/tile/tiled_mma.cuh"

namespace heddle {

/// A tiled MMA of `WarpsM` x `WarpsN` warps, whose operands have a scale for each block of a row. A and B are each e4m3
/// or e5m2 with e8m0 scales, or else both e2m1 with e8m0 or e4m3 scales. An e4m3 scale must not be negative.
template <class A, class B, class Scale, int WarpsM = 1, int WarpsN = 1>
class MicroscaledMma {
  static constexpr bool is_fp4 = type_of<A> == Type::e2m1;
  static_assert(is_fp4 ? type_of<B> == Type::e2m1 && (type_of<Scale> == Type::e8m0 || type_of<Scale> == Type::e4m3)
                       : detail::is_fp8(type_of<A>) && detail::is_fp8(type_of<B>) && type_of<Scale> == Type::e8m0,
                "heddle: microscaled operands are fp8 with e8m0 scales, or both e2m1 with e8m0 or e4m3 scales");

  // Every form takes 32 bytes of each row, which its threads hold as those of the plain instruction for fp8 do.
  using Bytes = decltype(tiled_mma(mma_atom<16, 8, 32, float, e4m3>, grid<WarpsM, WarpsN>));

 public:
  static constexpr int threads = Bytes::threads;
  static constexpr int block = type_of<Scale> == Type::e4m3 ? 16 : 32;  ///< The elements that share a scale.
  /// The arrangements of the operands' bytes, and of the accumulator.
  static constexpr auto a = Bytes::a;
  static constexpr auto b = Bytes::b;
  static constexpr auto c = Bytes::c;

  /// An accumulator of zeros.
  template <int Rows, int Cols>
  HEDDLE_DEVICE static constexpr auto accumulator() {
    return Bytes::template accumulator<Rows, Cols>();
  }

  /// acc += (a * a_scales) * (b * b_scales)^T, for tiles in shared or global memory. e2m1 comes as u8, with the first
  /// of each pair in the low half. The scales have a column for each block, and their number is a multiple of four.
  template <class Acc, class ATile, class AScales, class BTile, class BScales>
  HEDDLE_DEVICE static void multiply(Acc& acc, const ATile& a_tile, const AScales& a_scales, const BTile& b_tile,
                                     const BScales& b_scales) {
    static_assert(ptx::has_microscaled_mma || threads == 0,
                  "heddle: mma.sync with block scales needs the target sm_120a, as with -gencode "
                  "arch=compute_120a,code=sm_120a, and CUDA 12.9 or later");
    static_assert(detail::same<Acc, decltype(accumulator<ATile::rows, BTile::rows>())>,
                  "heddle: the sum must be this MMA's accumulator, with A's rows, and B's rows as its columns");
    static_assert(holds<ATile, A, AScales> && holds<BTile, B, BScales>,
                  "heddle: the tiles must have this MMA's types, with u8 for a pair of e2m1");
    static_assert(ATile::cols == BTile::cols && has_scales<ATile, AScales> && has_scales<BTile, BScales>,
                  "heddle: A and B need one K, and in each row a scale for each block, a multiple of four in all");
    detail::require_whole_group<threads>();
#pragma unroll
    for (int word = 0; word < AScales::cols / 4; ++word) {
      const auto of_a = load(a_scales.template tile<ATile::rows, 4>(0, word), FourScales<Operand::a>{});
      const auto of_b = load(b_scales.template tile<BTile::rows, 4>(0, word), FourScales<Operand::b>{});
#pragma unroll
      for (int step = 0; step < 4 / scales_per_step; ++step) {
        const int k_block = word * (4 / scales_per_step) + step;
        multiply_k_block(acc, load(a_tile.template tile<ATile::rows, 32>(0, k_block), Bytes::a), of_a,
                         load(b_tile.template tile<BTile::rows, 32>(0, k_block), Bytes::b), of_b,
                         8 * step * scales_per_step);
      }
    }
  }

 private:
  /// The scales that a row has in one instruction.
  static constexpr int scales_per_step = (is_fp4 ? 64 : 32) / block;

  template <class Tile, class T, class Scales>
  static constexpr bool holds = detail::same_format<typename Tile::Element, detail::Either<is_fp4, u8, T>>() &&
                                detail::same_format<typename Scales::Element, Scale>();
  template <class Tile, class Scales>
  static constexpr bool has_scales =
      Scales::rows == Tile::rows && Scales::cols % 4 == 0 && 32 * Scales::cols == Tile::cols * scales_per_step;

  /// A register has four scales of one row. Of each four lanes, the instruction reads A's from the first two, which
  /// have rows eight apart, and B's from the first. The other lanes hold the same.
  template <Operand Which>
  struct FourScales {
    HEDDLE_HOST_DEVICE static constexpr Ownership arrange(int rows, int cols) {
      constexpr bool of_a = Which == Operand::a;
      constexpr int step = of_a ? 16 * WarpsM : 8 * WarpsN;
      const Layout lanes = make_layout(Layout(2, of_a ? 8 : 0), Layout(2, 0), Layout(8, 1));
      const Layout group = make_layout(lanes, Layout(WarpsM, of_a ? 16 : 0), Layout(WarpsN, of_a ? 0 : 8));
      return {rows, cols, make_layout(coalesce(group), make_layout(Layout(cols, rows), Layout(rows / step, step)))};
    }
  };

  struct Name {
    HEDDLE_HOST_DEVICE static constexpr Text asm_text() {
      return text("mma.sync.aligned.m16n8k", is_fp4 ? "64.row.col.kind::mxf4nvf4" : "32.row.col.kind::mxf8f6f4",
                  ".block_scale.scale_vec::", int{scales_per_step}, "X.f32.", Type{type_of<A>}, '.', Type{type_of<B>},
                  ".f32.u", Type{type_of<Scale>});
    }
  };

  /// `shift` brings the scales of this k-block to the low end of their registers.
  template <class Acc, class AFragment, class AScales, class BFragment, class BScales>
  HEDDLE_DEVICE static void multiply_k_block(Acc& acc, const AFragment& a_values, const AScales& a_scales,
                                             const BFragment& b_values, const BScales& b_scales, int shift) {
    constexpr int along_m = AScales::word_count, along_n = BScales::word_count;
#pragma unroll
    for (int n = 0; n < along_n; ++n) {
#pragma unroll
      for (int m = 0; m < along_m; ++m) {
        ptx::microscaled_mma<typename ptx::Spelled<Name>::type>(acc.words + 4 * (m + along_m * n),
                                                                a_values.words + 4 * m, b_values.words + 2 * n,
                                                                a_scales.words[m] >> shift, b_scales.words[n] >> shift);
      }
    }
  }
};

}  // namespace heddle
