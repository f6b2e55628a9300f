// The configuration of the loader of B in a pair of blocks, whose arguments are those of the loader within it.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

struct HalfOfPairLoaderConfig {
  bool gated = false;  ///< Whether the first block takes the rows of the gate, and the second those of the up half.
};

}  // namespace heddle::detail
