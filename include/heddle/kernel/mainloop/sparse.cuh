// From a stage of a 2:4 sparse weight to the A of a sparse MMA. The mainloops of both architectures use it.
#pragma once

#include "heddle/kernel/packed_format.hpp"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/sparse.cuh"

namespace heddle::detail {

/// The values that are kept of block (i, j) of a stage, where a block is Rows x Depth weights.
template <PackedFormat Format, int Rows, int Depth, class Stage>
HEDDLE_DEVICE auto kept_values(const Stage& stage, int i, int j) {
  return stage.values.template by_rows<ElementOf<Format.values>>().template tile<Rows, Depth / 2>(i, j);
}

/// The same block's metadata, as it is stored.
template <class Mma, int Rows, int Depth, class Stage>
HEDDLE_DEVICE auto load_metadata(const Stage& stage, int i, int j) {
  return load(stage.scales.as_metadata().template tile<Rows, Depth / 4>(i, j), Mma::e);
}

template <class Metadata>
HEDDLE_DEVICE Metadata unflipped(Metadata metadata) {
#pragma unroll
  for (int word = 0; word < Metadata::word_count; ++word) metadata.words[word] ^= flipped_metadata;
  return metadata;
}

/// As NarrowWeights, for Rows x Depth weights of which half are stored.
template <PackedFormat Format, class Mma, int Rows, int Depth>
class SparseWeights {
  using Kept = ElementOf<Format.values>;

 public:
  template <class Stage>
  HEDDLE_DEVICE void load(const Stage& stage, int i, int j) {
    copy(kept_values<Format, Rows, Depth>(stage, i, j), values_);
    metadata_ = unflipped(load_metadata<Mma, Rows, Depth>(stage, i, j));
  }

  HEDDLE_DEVICE auto unpacked() const { return sparse(values_, metadata_); }

 private:
  decltype(fragment<Kept, Rows, Depth / 2>(Mma::a)) values_;
  decltype(fragment<u4, Rows, Depth / 4>(Mma::e)) metadata_;
};

}  // namespace heddle::detail
