// From a stage of a packed weight to the A of an MMA, in registers. The mainloops of both architectures use it.
#pragma once

#include "heddle/kernel/packed_format.hpp"
#include "heddle/tile/broadcast.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/unpack.cuh"

namespace heddle::detail {

/// A Rows x Depth block of narrow weights as it was loaded. Loading and unpacking are apart, so that a mainloop can put
/// other work between them.
template <PackedFormat Format, class Mma, int Rows, int Depth>
class NarrowWeights {
  using Wide = ElementOf<Mma::atom.a>;
  using Operand = decltype(fragment<Wide, Rows, Depth>(Mma::a));
  /// The operand's registers. Four columns of them have one register of each of a thread's rows, as a line has.
  using Pairs = decltype(recast<u32>(Operand{}));
  static constexpr int width = bits(Format.values), pairs_in_word = 16 / width, lines = Depth / (8 * pairs_in_word);
  static constexpr int groups = Format.group == 0 ? 1 : ceil_div(Depth, Format.group);
  using Words = decltype(Pairs{}.template tile<Rows, 4 * lines>(0, 0));
  template <class T>
  using ForEachGroup = decltype(fragment<T, Rows, groups>(owners(Operand::owners, each_block<1, Depth / groups>)));

 public:
  /// Block (i, j) of the stage.
  template <class Stage>
  HEDDLE_DEVICE void load(const Stage& stage, int i, int j) {
    copy(stage.values.template by_rows<u32>().template tile<Rows, 4 * lines>(i, j), words_);
    if constexpr (Format.group > 0) {
      const int first = Format.group > Depth ? j / ceil_div(Format.group, Depth) : j;
      copy(stage.scales.template by_rows<ElementOf<Format.scales>>().template tile<Rows, groups>(i, first), scales_);
      if constexpr (Format.zeros)
        copy(stage.zeros.template by_rows<u8>().template tile<Rows, groups>(i, first), zeros_);
    }
  }

  /// Each weight is exact until it is multiplied by its scale, which is first rounded to the operand's type.
  HEDDLE_DEVICE Operand unpacked() const {
    Pairs pairs;
#pragma unroll
    for (int j = 0; j < Depth / 8; ++j) {
      const auto unpack = [j](u32 word, u32 zero) {
        return unpack_pair<ElementOf<Format.values>, Wide>(word >> j % pairs_in_word * width, zero);
      };
      pairs.set_tile(
          0, j, map(unpack, words_.template tile<Rows, 4>(0, j / pairs_in_word), zeros_of(j * 8 * groups / Depth)));
    }
    auto weights = pairs.template relabelled<Wide>(Operand::owners);
    if constexpr (Format.group > 0) weights *= broadcast(cast<Wide>(scales_), weights.owners);
    return weights;
  }

 private:
  HEDDLE_DEVICE auto zeros_of(int group) const {
    if constexpr (Format.zeros) {
      return cast<u32>(zeros_).template tile<Rows, 1>(0, group);
    } else {
      return u32{1} << (width - 1);
    }
  }

  Words words_;
  ForEachGroup<ElementOf<Format.scales>> scales_;
  ForEachGroup<u8> zeros_;
};

}  // namespace heddle::detail
