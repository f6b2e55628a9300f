// What `heddle conv` convolves: the arrays that its arguments name, read and checked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/command.hpp"
#include "cli/placement.hpp"
#include "ops/conv/call.hpp"

namespace heddle::cli {

using Extents = std::vector<std::int64_t>;

/// Images or filters. The matrix has a row for each pixel or, with indices, for each that exists.
struct ConvArray {
  Extents shape;
  InputMatrix pixels;
  std::optional<InputMatrix> indices = {};

  /// The row of the matrix that holds a pixel, or -1.
  [[nodiscard]] std::int64_t row_of(std::int64_t pixel) const;
};

struct ConvInputs {
  ConvArray x, w, y;    ///< The one that the pass computes is as it would be with no epilogue.
  ConvOptions options;  ///< Only those that need no address. The windows have a number for each axis.
  ops::ConvPass pass = ops::ConvPass::forward;

  /// The two arrays that the pass reads, in the order of its function's arguments, and the one that it writes.
  [[nodiscard]] const ConvArray& first() const { return pass == ops::ConvPass::input_gradient ? y : x; }
  [[nodiscard]] const ConvArray& second() const { return pass == ops::ConvPass::weight_gradient ? y : w; }
  [[nodiscard]] const ConvArray& result() const {
    return pass == ops::ConvPass::forward ? y : pass == ops::ConvPass::input_gradient ? x : w;
  }

  /// It has a row for each pixel of the result, or each tap of each filter, and its K counts the terms of one sum.
  [[nodiscard]] harness::Problem product() const;
  /// The forward pass as a product. Every pass has as many multiplications that count.
  [[nodiscard]] harness::Problem forward_product() const;
};

/// The shape must have been checked, or this could overflow.
std::int64_t pixels_of(const Extents& shape);

struct ConvInputOptions {
  std::vector<std::string> operands;
  std::string type, out_type, gather, scatter, gradient, dy;
  std::string stride = "1", padding = "0", dilation = "1";
  int groups = 1;
  std::optional<std::int64_t> output_rows;

  void declare(Arguments& arguments);
  /// The windows are added to `choices`. Errors name the file or the option.
  [[nodiscard]] ConvInputs read(const ConvOptions& choices) const;
};

}  // namespace heddle::cli
