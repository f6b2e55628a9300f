#include "ops/conv/windows.hpp"

#include <algorithm>
#include <numeric>

namespace heddle::ops {
namespace {

/// A row for each of the windows, or without them, for each pixel. Pixels that lie evenly are a plain matrix.
Rows rows_of(Images images, const std::optional<PixelIndices>& indices, const ConvAxes* windows) {
  Rows rows{stored_pixels(images, indices)};
  if (windows == nullptr && !indices && images.even_pitch(true)) return rows;
  rows.config = {windows == nullptr && indices ? 0 : std::max(images.spatial_axes, 2), indices.has_value(),
                 images.alignment()};
  if (indices) {
    rows.config.alignment = std::gcd(alignment(rows.storage, Order::row),
                                     static_cast<int>(images.channels * element_bytes(rows.storage) % 16));
    rows.map.indices = indices->data;
    rows.map.index_count = images.pixels();
    rows.map.indexed_rows = indices->table_rows;
    images.set_pitch(1);
  }
  for (int axis = 0; axis < 3; ++axis) {
    const Images::Axis& pixels = images.axes[axis];
    WindowAxis& mapped = rows.map.axes[axis];
    mapped = windows != nullptr
                 ? window_axis((*windows)[axis])
                 : WindowAxis{.outputs = Divisor(static_cast<u32>(std::max<std::int64_t>(pixels.extent, 1)))};
    mapped.pitch = pixels.extent > 1 ? pixels.pitch : 0;
  }
  rows.map.image_pitch = images.count() > 1 ? images.axes[3].pitch : 0;
  return rows;
}

/// The images for TMA's im2col mode, or a spec of rank 0 if that cannot gather them.
TensorMapSpec im2col_spec(const Images& images, const RowMapConfig& map, const ConvAxes& windows) {
  const int bytes = bytes_of(images.type, 1), axes = map.axes;
  if (axes == 0 || map.indexed || map.alignment < 16) return {};
  TensorMapSpec spec{.data = images.data,
                     .element_bytes = bytes,
                     .rank = axes + 2,
                     .extents = {images.channels},
                     .box = {16, 64},
                     .im2col = true};
  std::int64_t covered = images.channels * bytes;
  for (int axis = 0; axis <= axes; ++axis) {
    const Images::Axis& pixels = images.axes[axis < axes ? axis : 3];
    spec.extents[axis + 1] = pixels.extent;
    spec.stride_bytes[axis + 1] = pixels.extent > 1 ? pixels.pitch * bytes : covered;
    if (spec.stride_bytes[axis + 1] < covered) return {};
    covered = spec.stride_bytes[axis + 1] * pixels.extent;
    if (axis == axes) break;
    const ConvAxis& window = windows[axis];
    if (window.reach() > (axes == 2 ? 255 : 31)) return {};
    spec.lower_corner[axis] = -window.padding;
    // Only under a stride of 1 can the two ends have different padding.
    spec.upper_corner[axis] = window.stride == 1 ? window.outputs - window.extent - window.padding
                                                 : window.padding - static_cast<int>(window.reach());
    spec.steps[axis + 1] = window.stride;
  }
  return check(spec) ? TensorMapSpec{} : spec;
}

/// Sets what the planner needs to take patches, if these windows allow them.
void describe_patches(Windows& windows, const Images& images, const ConvAxes& axes) {
  // The kernel does not test an axis of one tap, which leaves the image only in a phase that has padding.
  const auto suits = [](const ConvAxis& axis) { return axis.keeps_extent() && (axis.taps > 1 || axis.padding == 0); };
  if (!windows.suit_tma || !images.even_pitch(true) || !std::ranges::all_of(axes, suits)) return;
  // A patch is found by the number of its first pixel, which must not overflow even where that lies in the padding.
  const std::int64_t in_plane = axes[0].reach() + axes[1].reach() * axes[0].extent;
  const std::int64_t in_all = in_plane + axes[2].reach() * axes[0].extent * axes[1].extent;
  if (images.pixels() + 2 * in_all > max_extent / 2) return;
  windows.patch_taps = {axes[0].taps, axes[1].taps, axes[2].taps};
  windows.patch_reach = {static_cast<int>(axes[0].reach()),
                         static_cast<int>(std::min<std::int64_t>(in_plane, 1 << 16))};
}

}  // namespace

WindowAxis window_axis(const ConvAxis& axis) {
  return {Divisor(static_cast<u32>(axis.outputs)),
          Divisor(static_cast<u32>(axis.taps)),
          axis.extent,
          axis.stride,
          axis.padding,
          axis.dilation};
}

WindowMatrix::WindowMatrix(const Images& images, const std::optional<PixelIndices>& indices, const ConvAxes& axes,
                           const Bands& bands, Form form) {
  const auto is_one_pixel = [](const ConvAxis& axis) {
    return axis.keeps_extent() && axis.taps == 1 && axis.padding == 0;
  };
  const bool is_pointwise = form != Form::mapped_rows && bands.cols == 0 && (indices || images.even_pitch(true)) &&
                            std::ranges::all_of(axes, is_one_pixel);
  rows = rows_of(images, indices, is_pointwise ? nullptr : &axes);
  rows.map.channels = Divisor(static_cast<u32>(std::max<std::int64_t>(bands.channels, 1)));
  rows.map.bands = bands.within(images.channels);
  const std::int64_t count = images.count() * axes[0].outputs * axes[1].outputs * axes[2].outputs;
  const std::int64_t taps = taps_of(axes);
  view = matrix_view(images.data, images.type, count, taps * bands.channels, Order::row, rows.storage.row_stride);
  rows.im2col = im2col_spec(images, rows.config, axes);

  const auto share = [](std::int64_t part, std::int64_t whole) {
    return static_cast<double>(std::max<std::int64_t>(part, 1)) / static_cast<double>(std::max<std::int64_t>(whole, 1));
  };
  const double overlap = std::max(share(count, images.pixels()) * static_cast<double>(taps), 1.0);
  windows = {taps, rows.im2col.rank > 0, overlap * share(bands.channels, images.channels), bands.cols};
  if (form != Form::columns) {
    describe_patches(windows, images, axes);
    return;
  }
  view = view.transposed();
  if (is_pointwise) return;
  windows.taps = 1;  // K runs over the pixels, so no tap pads it.
  windows.column_channels = static_cast<int>(std::gcd(bands.channels, 64));
  // wgmma transposes only 16-bit operands, and narrower boxes than these are slower than the Ampere kernel's threads.
  windows.suit_tma &= bits(images.type) == 16 && windows.column_channels >= 16;
}

PixelMatrix::PixelMatrix(const Images& images, const std::optional<PixelIndices>& indices)
    : rows(rows_of(images, indices, nullptr)),
      view(matrix_view(const_cast<void*>(images.data), images.type, images.pixels(), images.channels, Order::row,
                       rows.storage.row_stride)) {
  ConvAxes every_pixel;
  for (int i = 0; i < 3; ++i) every_pixel[i].extent = every_pixel[i].outputs = static_cast<int>(images.axes[i].extent);
  rows.im2col = im2col_spec(images, rows.config, every_pixel);
}

}  // namespace heddle::ops
