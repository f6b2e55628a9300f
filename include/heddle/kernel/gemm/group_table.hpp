// The arguments of the kernel that runs before a grouped product.
#pragma once

#include "heddle/kernel/schedule/grouped.hpp"

namespace heddle::detail {

/// An output whose rows are divided among the groups. Its elements may stand for several of the caller's.
struct GroupedOutput {
  MatrixArgument matrices;
  int element_bytes = 0;
};

struct GroupTableArguments {
  static constexpr int threads = 256;
  static constexpr int most_outputs = 22;

  IndexArgument offsets;  ///< Where each group ends or, if `masked`, how many rows it has.
  int groups = 0;
  int extent = 0;  ///< Of the axis that the groups divide, or if `masked`, of each group's own matrix.
  bool masked = false;

  int* limits = nullptr;  ///< For groups along K, in place of all the fields of the table.
  TileRow* table = nullptr;
  u32* table_rows = nullptr;
  int tile_rows = 1;
  int band_tiles = 1;  ///< The most rows of tiles in a band.

  GroupedOutput outputs[most_outputs];  ///< The rows of these that are in no group become zeros.
  int output_count = 0;
};

}  // namespace heddle::detail
