// How an H100's tensor cores round one element of D = A * B + C. docs/emulator.md states the same rule in words.
#pragma once

#include "numbers.hpp"

namespace hardware {

// One row of A, one column of B and one element of C, as bit patterns.
struct DotProduct {
  Format a_format, b_format, c_format;
  Values a{}, b{};
  std::uint64_t c = 0;
  bool warpgroup = false;  // wgmma rather than mma.sync
};

// The hardware's result, bit for bit apart from NaN payloads.
std::uint64_t hardware_result(const DotProduct& dot);

}  // namespace hardware
