// Everything that a kernel author needs. There is no library to link.
#pragma once

#include "heddle/tile/between_blocks.cuh"
#include "heddle/tile/convert.cuh"
#include "heddle/tile/copy.cuh"
#include "heddle/tile/elementwise.cuh"
#include "heddle/tile/make_tma.cuh"
#include "heddle/tile/math.cuh"
#include "heddle/tile/partition.cuh"
#include "heddle/tile/pipeline.cuh"
#include "heddle/tile/print.cuh"
#include "heddle/tile/reduce.cuh"
#include "heddle/tile/shared_tile.cuh"
#include "heddle/tile/staged_copy.cuh"
#include "heddle/tile/store_queue.cuh"
#include "heddle/tile/tiled_mma.cuh"
#include "heddle/tile/turns.cuh"
