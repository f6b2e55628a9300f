// The configuration and arguments of the kernel that finishes a weight gradient whose pixels were split among blocks.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

struct SumOfSplitsConfig {
  static constexpr int threads = 256;
  static constexpr int width = 4;  ///< The elements that a thread takes.

  Type result = Type::bf16;
};

struct SumOfSplitsArguments {
  const float* partial_sums = nullptr;  ///< Each split's are laid out as the result is, and start on 16 bytes.
  void* result = nullptr;
  i64 elements = 0;
  i64 split_pitch = 0;
  int splits = 0;
  int lanes = 0;  ///< A block takes so many vectors, which is a power of two. Its other threads share out the splits.
};

}  // namespace heddle::detail
