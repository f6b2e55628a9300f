// Images as an operand of a product: with a row for each window, or for each pixel.
#pragma once

#include "ops/conv/call.hpp"
#include "ops/gemm/problem.hpp"

namespace heddle::ops {

/// How a product's columns are cut into bands of whole groups. ChannelBands says why.
struct Bands {
  int cols = 0;  ///< 0 if there is only one band.
  int step = 0;
  std::int64_t channels = 0;  ///< Those that the windows of a band have.

  bool operator==(const Bands&) const = default;

  /// For images of so many channels.
  [[nodiscard]] ChannelBands within(std::int64_t all_channels) const {
    return {Divisor(static_cast<u32>(std::max(cols, 1))), step, static_cast<int>(all_channels - channels)};
  }
};

WindowAxis window_axis(const ConvAxis& axis);

/// The A of a convolution's product, which has a row for each window, and all that a planner needs to know of it.
struct WindowMatrix {
  enum class Form : std::uint8_t {
    rows,         ///< Windows of one pixel are then a plain matrix, if they lie evenly.
    mapped_rows,  ///< Even those are gathered.
    columns,      ///< The transpose of the first.
  };

  WindowMatrix(const Images& images, const std::optional<PixelIndices>& indices, const ConvAxes& axes,
               const Bands& bands, Form form);

  ConstMatrixView view;
  Rows rows;
  Windows windows;
};

/// The D of a product, which has a row for each pixel.
struct PixelMatrix {
  explicit PixelMatrix(const Images& images, const std::optional<PixelIndices>& indices = {});

  Rows rows;
  MatrixView view;
};

}  // namespace heddle::ops
