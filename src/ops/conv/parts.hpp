// The lists of fields for the kernels and parts that only convolutions use. ops/core/parts.hpp explains them.
#pragma once

#include "heddle/kernel/conv/arrange_filters.hpp"
#include "heddle/kernel/conv/depthwise.hpp"
#include "heddle/kernel/conv/sum_of_splits.hpp"
#include "ops/core/parts.hpp"

namespace heddle::ops {

HEDDLE_ENUMERATORS(FilterMove, forward, transposed, back)

HEDDLE_FIELDS(DepthwiseAxis, taps, stride, padding, dilation, transposed, outputs)
HEDDLE_FIELDS(DepthwiseTile, type, result, across, down, lane_channels, input_pitch, output_pitch)

HEDDLE_PART(StagedPatchLoader, "load/patch.cuh", type)
HEDDLE_PART(FilterRowsMainloop, "mainloop/patch.cuh", type)

HEDDLE_PART(ArrangeFilters, "conv/arrange_filters.cuh", element_bytes, move)
HEDDLE_PART(Depthwise, "conv/depthwise.cuh", tile)
HEDDLE_PART(DepthwiseWeightGradient, "conv/depthwise.cuh", tile)
HEDDLE_PART(SumOfSplits, "conv/sum_of_splits.cuh", result)

}  // namespace heddle::ops
