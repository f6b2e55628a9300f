#include "ops/attention/heads.hpp"

#include <algorithm>
#include <numeric>

namespace heddle::ops {
namespace {

struct Axis {
  std::int64_t extent = 1;
  std::int64_t stride = 0;

  [[nodiscard]] std::int64_t reach() const { return (extent - 1) * stride; }
};

/// The stride of an extent of 1 becomes 0, whatever the caller had for it. The columns come last.
std::array<Axis, 4> axes_of(const ConstHeadsView& view) {
  std::array<Axis, 4> axes{{{view.batch, view.batch_stride},
                            {view.heads, view.head_stride},
                            {view.length, view.row_stride},
                            {view.size, view.col_stride}}};
  for (Axis& axis : axes) axis.stride = axis.extent > 1 ? axis.stride : 0;
  return axes;
}

/// A batch of matrices that has all of the view's elements, and perhaps more. Of its axes in the order of their
/// strides, the one at `joined` and the next become one.
ConstMatrixView covering(const ConstHeadsView& view, std::size_t joined) {
  std::array<Axis, 4> axes = axes_of(view);
  const auto* data = static_cast<const std::byte*>(view.data);
  for (Axis& axis : axes) {
    data += bytes_of(view.type, 1) * std::min<std::int64_t>(axis.reach(), 0);
    axis.stride = std::abs(axis.stride);
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  const Axis one = axes.at(joined), other = axes.at(joined + 1);
  const std::int64_t step = std::gcd(one.stride, other.stride);
  axes.at(joined) = {step == 0 ? 1 : (one.reach() + other.reach()) / step + 1, step};
  axes.at(joined + 1) = axes[3];
  return {data,           view.type,      axes[1].extent, axes[0].extent,
          axes[1].stride, axes[0].stride, axes[2].extent, axes[2].stride};
}

}  // namespace

Text size_of(const ConstHeadsView& view) {
  return text(i64{view.batch}, 'x', i64{view.heads}, 'x', i64{view.length}, 'x', i64{view.size});
}

void check_memory(const char* name, const ConstHeadsView& view) {
  check_memory(name, ConstMatrixView{view.data, view.type, view.length, view.size, view.row_stride, view.col_stride,
                                     view.batch, view.batch_stride});
  check_memory(name, ConstMatrixView{view.data, view.type, view.heads, 1, view.head_stride});
}

bool overlaps_itself(const ConstHeadsView& view) {
  std::array<Axis, 4> axes = axes_of(view);
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.stride); });
  std::int64_t covered = 1;
  for (const Axis& axis : axes) {
    if (axis.extent > 1 && std::abs(axis.stride) < covered) return true;
    covered += std::abs(axis.reach());
  }
  return false;
}

bool overlap(const ConstHeadsView& one, const ConstHeadsView& other) {
  return overlap(covering(one, 0), covering(other, 0)) && overlap(covering(one, 2), covering(other, 2));
}

ConstHeadsView as_heads(const ConstMatrixView& view) {
  return {view.data, view.type,         view.batch, view.cols > 0 ? 1 : 0, view.rows,
          view.cols, view.batch_stride, 0,          view.row_stride,       view.col_stride};
}

int alignment(const ConstHeadsView& view) {
  const std::int64_t element = bytes_of(view.type, 1);
  if (view.col_stride != 1) return static_cast<int>(element);
  auto bytes = std::gcd<std::int64_t>(static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(view.data) % 16), 16);
  const auto [batch, heads, rows, cols] = axes_of(view);
  for (const std::int64_t elements : {batch.stride, heads.stride, rows.stride, cols.extent})
    bytes = std::gcd(bytes, elements * element);
  return static_cast<int>(bytes);
}

bool suits_tma(const ConstHeadsView& view) {
  const auto [batch, heads, rows, cols] = axes_of(view);
  const std::int64_t units = bytes_of(view.type, batch.reach() + heads.reach() + rows.reach() + rows.stride) / 16;
  return alignment(view) == 16 && std::min({batch.stride, heads.stride, rows.stride}) >= 0 && units < max_extent;
}

std::size_t dense_bytes(const ConstHeadsView& view) {
  return static_cast<std::size_t>(bytes_of(view.type, view.batch * view.heads * view.length * view.size));
}

HeadsArgument argument(const ConstHeadsView& view) {
  const auto [batch, heads, rows, cols] = axes_of(view);
  return {{const_cast<void*>(view.data), view.length, view.size, rows.stride, cols.stride, batch.stride}, heads.stride};
}

HeadsMap heads_map(const Queue& queue, const ConstHeadsView& view, int tile_rows) {
  const auto [batch, heads, rows, cols] = axes_of(view);
  const auto units = [&](const Axis& axis) { return static_cast<int>(bytes_of(view.type, axis.stride) / 16); };
  TensorMapSpec spec = with_ragged_lines(
      tensor_map_spec({Order::row, 64, tile_rows, 128}, view.data, view.type, 2, view.size, rows.stride));
  spec.extents[2] = max_extent;
  spec.stride_bytes[2] = 16;
  return {queue.encode(spec), units(batch), units(heads), units(rows)};
}

}  // namespace heddle::ops
