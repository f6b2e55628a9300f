// Corrects what some drivers encode for a small tensor, as CUTLASS and Triton do.
#pragma once

#include "heddle/atom/tma.hpp"

namespace heddle::detail {

/// Bit 85 of a map tells Blackwell's TMA that the tensor spans 128 KiB or more, and a small tensor can fault if it is
/// set. Drivers up to CUDA 13.1 set it wrongly, and no driver knows the true size behind a ragged map. Hopper works
/// with the driver's maps as they are, so call this only for a later GPU.
inline void allow_for_small_tensor(TensorMap& map, const TensorMapSpec& spec) {
  auto span = static_cast<double>(spec.extents[0] * spec.element_bytes);
  for (int d = 1; d < spec.rank; ++d)
    span += static_cast<double>(spec.extents[d] - 1) * static_cast<double>(spec.stride_bytes[d]);
  if (span < 128 << 10 || spec.extents[1] == ragged_lines) map.opaque[1] &= ~(u64{1} << (85 - 64));
}

}  // namespace heddle::detail
