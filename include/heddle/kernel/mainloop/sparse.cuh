// From a stage of a 2:4 sparse weight to the A of a sparse MMA. The mainloops of both architectures use it.
#pragma once

#include "heddle/kernel/packed_format.hpp"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/sparse.cuh"

namespace heddle::detail {

/// As NarrowWeights, for Rows x Depth weights of which half are stored.
template <PackedFormat Format, class Mma, int Rows, int Depth>
class SparseWeights {
  using Kept = ElementOf<Format.values>;

 public:
  template <class Stage>
  HEDDLE_DEVICE void load(const Stage& stage, int i, int j) {
    copy(stage.values.template by_rows<Kept>().template tile<Rows, Depth / 2>(i, j), values_);
    copy(stage.scales.template by_rows<u4>().template tile<Rows, Depth / 4>(i, j), metadata_);
#pragma unroll
    for (int word = 0; word < metadata_.word_count; ++word) metadata_.words[word] ^= flipped_metadata;
  }

  HEDDLE_DEVICE auto unpacked() const { return sparse(values_, metadata_); }

 private:
  decltype(fragment<Kept, Rows, Depth / 2>(Mma::a)) values_;
  decltype(fragment<u4, Rows, Depth / 4>(Mma::e)) metadata_;
};

}  // namespace heddle::detail
