#include "cli/conv_terms.hpp"

#include <cstring>

namespace heddle::cli {
namespace {

/// An index along each axis of an array but the channels', of which the first is the image or the filter.
using Position = std::array<std::int64_t, 4>;

Position position_in(const Extents& shape, std::int64_t number) {
  Position at = {};
  for (std::size_t d = shape.size() - 1; d-- > 0; number /= shape[d]) at[d] = number % shape[d];
  return at;
}

void advance(Position& at, const Extents& shape) {
  for (std::size_t d = shape.size() - 1; d-- > 0; at[d] = 0) {
    if (++at[d] < shape[d]) return;
  }
}

struct Terms {
  const ConvInputs& inputs;
  harness::HostMatrix first;
  harness::HostMatrix second;

  void operator()(std::int64_t row, std::int64_t col, std::byte* of_first, std::byte* of_second) const {
    const auto& [x, w, y, options, pass] = inputs;
    const std::int64_t taps = pixels_of({w.shape.begin() + 1, w.shape.end()});
    const std::int64_t channels = w.shape.back(), filters = w.shape.front() / options.groups;
    if (pass == ops::ConvPass::forward) {
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        append(of_first, first, input_under(position_in(y.shape, row), position_in(w.shape, tap)),
               col / filters * channels, channels);
        append(of_second, second, col * taps + tap, 0, channels);
      }
    } else if (pass == ops::ConvPass::input_gradient) {
      const std::int64_t first_filter = col / channels * filters;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
        append(of_first, first, output_over(position_in(x.shape, row), position_in(w.shape, tap)), first_filter,
               filters);
        for (std::int64_t k = 0; k < filters; ++k)
          append(of_second, second, (first_filter + k) * taps + tap, col % channels, 1);
      }
    } else {
      const Position tap = position_in(w.shape, row);
      Position output = {};
      for (std::int64_t pixel = 0; pixel < second.rows; ++pixel, advance(output, y.shape)) {
        append(of_first, first, input_under(output, tap), tap[0] / filters * channels + col, 1);
        append(of_second, second, pixel, tap[0], 1);
      }
    }
  }

  /// A row of -1 gives zeros.
  static void append(std::byte*& to, const harness::HostMatrix& from, std::int64_t row, std::int64_t col,
                     std::int64_t count) {
    const std::size_t size = bits(from.type) / 8;
    row < 0 ? std::memset(to, 0, count * size)
            : std::memcpy(to, from.bytes.data() + (row * from.cols + col) * size, count * size);
    to += count * size;
  }

  /// The row of X under a tap of an output's window, or -1.
  [[nodiscard]] std::int64_t input_under(const Position& output, const Position& tap) const {
    const auto& [x, w, y, options, pass] = inputs;
    std::int64_t pixel = output[0];
    for (std::size_t d = 1; d + 1 < x.shape.size(); ++d) {
      const std::int64_t at =
          output[d] * options.stride[d - 1] - options.padding[d - 1] + tap[d] * options.dilation[d - 1];
      if (at < 0 || at >= x.shape[d]) return -1;
      pixel = pixel * x.shape[d] + at;
    }
    return x.row_of(pixel);
  }

  /// The row of Y whose window has this tap over an input, or -1.
  [[nodiscard]] std::int64_t output_over(const Position& input, const Position& tap) const {
    const auto& [x, w, y, options, pass] = inputs;
    std::int64_t pixel = input[0];
    for (std::size_t d = 1; d + 1 < x.shape.size(); ++d) {
      const std::int64_t scaled = input[d] + options.padding[d - 1] - tap[d] * options.dilation[d - 1];
      const std::int64_t at = scaled / options.stride[d - 1];
      if (scaled < 0 || scaled % options.stride[d - 1] != 0 || at >= y.shape[d]) return -1;
      pixel = pixel * y.shape[d] + at;
    }
    return pixel;
  }
};

}  // namespace

decltype(harness::MovedRows::terms) conv_terms(const ConvInputs& inputs, harness::HostMatrix first,
                                               harness::HostMatrix second) {
  return Terms{inputs, std::move(first), std::move(second)};
}

}  // namespace heddle::cli
