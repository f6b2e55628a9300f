#include "emulator/isa/tensor_box.hpp"

#include <algorithm>

namespace heddle::emulator::detail {
namespace {

using Point = std::array<I64, TensorFields::max_rank>;

constexpr U64 max_footprint = U64{1} << 20;  // far more than fits, so a larger box can be cut short

Box empty_box(const TensorFields& map) {
  const U32 row_bytes = map.box[0] * map.shared_bits() / 8;
  // A row narrower than its swizzle is padded to it.
  return {.rows = {},
          .row_bytes = row_bytes,
          .pitch = std::max(row_bytes, map.swizzle_bytes()),
          .swizzle_bytes = map.swizzle_bytes(),
          .atom_bytes = std::array{16U, 32U, 32U, 64U}.at(map.atomicity),
          .packed_bytes = 16 * map.global_bits() / map.shared_bits()};
}

BoxRow row_at(const TensorFields& map, const Point& point) {
  const I64 bits = map.shared_bits(), width = map.box[0];
  U64 address = map.address + point[0] * map.global_bits() / 8;
  for (U32 dimension = 1; dimension < map.rank; ++dimension) {
    if (point[dimension] < 0 || point[dimension] >= map.extent(dimension)) return {};
    address += point[dimension] * map.strides[dimension - 1];
  }
  const auto bytes_before = [&](I64 index) {
    return static_cast<U32>(std::clamp<I64>(index - point[0], 0, width) * bits / 8);
  };
  return {address, bytes_before(0), bytes_before(map.extent(0))};
}

}  // namespace

Box tiled_box(const TensorFields& map, std::span<const I64> start) {
  Box box = empty_box(map);
  Point point{};
  std::ranges::copy(start, point.begin());
  for (U32 dimension = 0; dimension < map.rank && box.footprint() <= max_footprint;) {
    box.rows.push_back(row_at(map, point));
    for (dimension = 1; dimension < map.rank; ++dimension) {
      point[dimension] += map.steps[dimension];
      if (point[dimension] < start[dimension] + map.box[dimension]) break;
      point[dimension] = start[dimension];
    }
  }
  return box;
}

Box four_row_box(const TensorFields& map, std::span<const I64> coordinates) {
  Box box = empty_box(map);
  for (const I64 row : coordinates.subspan(1)) box.rows.push_back(row_at(map, {coordinates[0], row}));
  return box;
}

// The base walks the bounding box, W first, and then goes on to the next image.
Box im2col_box(const TensorFields& map, std::span<const I64> start, std::span<const I64> offsets) {
  Box box = empty_box(map);
  Point base{};
  std::ranges::copy(start, base.begin());
  const U32 image = map.rank - 1;
  while (box.rows.size() < map.box[1]) {
    Point tap = base;
    for (U32 axis = 0; axis < offsets.size(); ++axis) tap[axis + 1] += offsets[axis];
    box.rows.push_back(row_at(map, tap));
    U32 dimension = 1;
    for (; dimension < image; ++dimension) {
      base[dimension] += map.steps[dimension];
      if (base[dimension] < map.extent(dimension) + map.upper_corner[dimension - 1]) break;
      base[dimension] = map.lower_corner[dimension - 1];
    }
    if (dimension == image) base[image] += map.steps[image];
  }
  return box;
}

}  // namespace heddle::emulator::detail
