// The rows that a bulk copy moves, from a tensor map and coordinates.
#pragma once

#include <span>
#include <vector>

#include "emulator/core/tensor_map.hpp"

namespace heddle::emulator::detail {

// A run that is contiguous in global memory. Only the bytes from `begin` to `end`, as shared memory counts them,
// lie inside the tensor.
struct BoxRow {
  U64 address = 0;  // of byte 0
  U32 begin = 0, end = 0;
};

// The rows follow each other in shared memory, `pitch` apart before the swizzle.
struct Box {
  std::vector<BoxRow> rows;
  U32 row_bytes = 0, pitch = 0;
  U32 swizzle_bytes = 16, atom_bytes = 16;
  U32 packed_bytes = 16;  // what 16 bytes of a row take up in global memory; fewer for a padded type

  [[nodiscard]] U64 bytes() const { return rows.size() * row_bytes; }
  [[nodiscard]] U64 packed(U64 shared_bytes) const { return shared_bytes * packed_bytes / 16; }
  [[nodiscard]] U64 footprint() const { return rows.size() * pitch; }
};

// A swizzle of 32, 64 or 128 bytes XORs the bits from 7 of a shared address into those from 4; 16 is none. Wider atoms
// leave the lowest of those bits alone.
constexpr U32 swizzled(U32 address, U32 swizzle_bytes, U32 first_row = 0, U32 atom_bytes = 16) {
  return address ^ (((address >> 7) - first_row) * atom_bytes & (swizzle_bytes - 1));
}

Box tiled_box(const TensorFields& map, std::span<const I64> start);
// For gather4 and scatter4, whose coordinates are a column and then four rows.
Box four_row_box(const TensorFields& map, std::span<const I64> coordinates);
// `start` places the filter's base; `offsets` pick its tap, one for each spatial dimension.
Box im2col_box(const TensorFields& map, std::span<const I64> start, std::span<const I64> offsets);

}  // namespace heddle::emulator::detail
