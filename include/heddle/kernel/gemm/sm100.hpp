// The configuration of the skeleton of the GEMM for sm_100.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

struct Sm100GemmConfig {
  static constexpr int accumulators = 2;

  int stages = 4;

  /// The barriers, before and after the store's buffers, each take one unit of the tiles' alignment.
  [[nodiscard]] HEDDLE_HOST_DEVICE constexpr int shared_bytes(const Needs& parts) const {
    return stages * parts.stage_bytes + parts.shared_bytes + 2048;
  }
  /// The epilogue's warpgroup, any threads that load scales, and a warp each to fetch and to multiply.
  HEDDLE_HOST_DEVICE static constexpr int threads(int scale_threads) { return 128 + scale_threads + 64; }
};

}  // namespace heddle::detail
