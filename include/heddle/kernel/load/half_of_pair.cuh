// Loads one block's half of B. A pair's tcgen05.mma reads the other half from the other block's shared memory.
#pragma once

#include "heddle/kernel/load/half_of_pair.hpp"
#include "heddle/tile/barrier.cuh"

namespace heddle::detail {

template <HalfOfPairLoaderConfig Config, class Loader>
struct HalfOfPairLoader : Loader {
  HEDDLE_DEVICE auto rows_at(OperandRange range) const {
    range.row += cluster_rank() * (Config.gated ? this->half_offset : Loader::Stage::rows);
    return Loader::rows_at(range);
  }
};

}  // namespace heddle::detail
