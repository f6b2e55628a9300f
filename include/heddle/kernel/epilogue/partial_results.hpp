// How an epilogue's reductions are divided between the product's kernel and the one that finishes them.
//
// A column is reduced in blocks of 16 rows, and a row in blocks of 32 columns, in the order that costs a tensor core's
// accumulator least: each lane combines its own elements, and then the lanes combine theirs as a tree. A kernel that
// holds its subtiles in another way leaves every element, and the finishing kernel follows that order for it. So the
// bits of a reduction do not depend on the plan.
#pragma once

#include "heddle/kernel/part.hpp"

namespace heddle::detail {

inline constexpr int rows_per_partial_result = 16;
inline constexpr int cols_per_partial_result = 32;

}  // namespace heddle::detail
