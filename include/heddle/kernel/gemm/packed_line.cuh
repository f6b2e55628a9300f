// What the kernels that pack and unpack have in common: which values a thread's words of one line hold.
#pragma once

#include "heddle/kernel/gemm/pack.hpp"
#include "heddle/kernel/typed_matrix.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/tiled_mma.cuh"

namespace heddle::detail {

/// One line of the values for 16 rows, which one warp takes. The order follows from the layout of the MMA's operand.
template <PackedFormat Format>
struct PackedLine {
  static constexpr int width = bits(Format.values), cols = 128 / width;
  /// A sparse weight's values are the operand itself. Narrow ones are widened to 16 bits.
  static constexpr bool in_bytes = Format.sparse && width == 8;
  static constexpr int fields = Format.sparse ? 1 : 16 / width;
  using Code = Either<in_bytes, u8, u16>;
  /// Every MMA spreads its A over a warp in this way, so the shortest instruction stands for all.
  using Mma = decltype(tiled_mma(
      Either<in_bytes, decltype(mma_atom<16, 8, 16, int, u8>), decltype(mma_atom<16, 8, 8, float, f16>)>{}));
  using Codes = decltype(fragment<Code, 16, cols>(Mma::a));

  int batch;
  int row;
  int line;
  bool exists;

  HEDDLE_DEVICE static PackedLine of_this_warp(const PackingWork& work) {
    const u64 index = u64{blockIdx.x} * PackingWork::warps + group_index<32>(), column = index / work.row_groups;
    return {static_cast<int>(column / work.lines), static_cast<int>(index % work.row_groups * 16),
            static_cast<int>(column % work.lines), index < work.count};
  }

  HEDDLE_DEVICE void store(const Codes& codes, const PackedArgument& weight) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 word = 0;
#pragma unroll
      for (int field = 0; field < fields; ++field) word |= codes.words[2 * field + half] << width * field;
      word_of(weight, half) = word;
    }
  }

  HEDDLE_DEVICE Codes load(const PackedArgument& weight) const {
    constexpr u32 mask = Format.sparse ? ~0U : ((1U << width) - 1) * 0x10001;
    Codes codes;
#pragma unroll
    for (int i = 0; i < 2 * fields; ++i) codes.words[i] = word_of(weight, i % 2) >> width * (i / 2) & mask;
    return codes;
  }

  /// The metadata of one row for the 16 elements of K that include `k`.
  HEDDLE_DEVICE static u16& metadata_at(const PackedArgument& weight, int batch, int row, int k) {
    constexpr auto layout = lift([] { return stored_metadata_layout(Format); });
    u64& first = element_at<u64>(weight.planes[1], batch, k / metadata_k_per_line, row - row % 16);
    return reinterpret_cast<u16*>(&first)[layout(row % 16 + 16 * (k % metadata_k_per_line / 4)) / 4];
  }

 private:
  /// This thread's word of its upper or its lower row.
  HEDDLE_DEVICE u32& word_of(const PackedArgument& weight, int half) const {
    const Coordinate at = Codes::coordinate(half * 32 / bits_of<Code>);
    return element_at<u32>(weight.planes[0], batch, line, i64{row + at.row} * 4 + at.col * bits_of<Code> / 32);
  }
};

}  // namespace heddle::detail
