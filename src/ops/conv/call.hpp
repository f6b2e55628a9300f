// The arguments of any of a convolution's three passes, with their shapes checked.
#pragma once

#include <functional>

#include "heddle/conv.hpp"
#include "ops/conv/images.hpp"

namespace heddle::ops {

/// Which of Y, X and W is computed from the other two. For a gradient, it and Y stand for their gradients.
enum class ConvPass : std::uint8_t { forward, input_gradient, weight_gradient };

/// The public function's name.
const char* name_of(ConvPass pass);

/// One spatial axis. A phase of the input's gradient may have any padding, and any number of outputs.
struct ConvAxis {
  int extent = 1;
  int outputs = 1;
  int taps = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;

  bool operator==(const ConvAxis&) const = default;

  /// The pixels from the first tap to the last.
  [[nodiscard]] std::int64_t reach() const { return std::int64_t{taps - 1} * dilation; }
  [[nodiscard]] bool keeps_extent() const { return stride == 1 && outputs == extent; }
};

using ConvAxes = std::array<ConvAxis, 3>;  ///< Width first.

inline std::int64_t taps_of(const ConvAxes& axes) { return std::int64_t{axes[0].taps} * axes[1].taps * axes[2].taps; }

/// The forward convolution, whichever pass is computed.
struct ConvShape {
  ConvPass pass = ConvPass::forward;
  ConvAxes axes = {};
  std::int64_t images = 0;
  std::int64_t channels = 0;
  std::int64_t filters = 0;
  int groups = 1;

  bool operator==(const ConvShape&) const = default;

  [[nodiscard]] std::int64_t taps() const { return taps_of(axes); }
  [[nodiscard]] std::int64_t weights() const { return filters * taps() * (channels / groups); }
  [[nodiscard]] bool is_strided() const { return axes[0].stride > 1 || axes[1].stride > 1 || axes[2].stride > 1; }
};

class ConvCall {
 public:
  /// Throws an Error that names the argument, if one is wrong. It looks at no pointer.
  ConvCall(ConvPass pass, const ConstImageView& x_view, const ConstImageView& w_view, const ConstImageView& y_view,
           const ConvOptions& asked);
  ConvCall(const ConstImageView& x_view, const ConstImageView& w_view, const ImageView& y_view,
           const ConvOptions& asked)
      : ConvCall(ConvPass::forward, x_view, w_view, y_view, asked) {}

  /// What errors call the pass's arguments.
  struct Names {
    const char *x, *w, *y;
  };

  Names names;
  Images x;
  Images w;
  Images y;
  ConvShape shape;
  std::optional<PixelIndices> gather;
  std::optional<PixelIndices> scatter;
  GemmOptions options;  ///< Those of the product that finishes the result.

  /// The images whose windows are gathered.
  [[nodiscard]] const Images& source() const { return shape.pass == ConvPass::input_gradient ? y : x; }
  [[nodiscard]] const Images& result() const {
    return shape.pass == ConvPass::forward ? y : shape.pass == ConvPass::input_gradient ? x : w;
  }
  [[nodiscard]] bool empty() const { return result().pixels() == 0 || result().channels == 0; }

  /// Throws if an address is bad, or if something that is written overlaps something else.
  void check_addresses() const;
  /// Throws if the caller's workspace cannot serve a plan that needs this many bytes of it.
  void check_workspace(std::size_t bytes) const;

 private:
  using Visit = std::function<void(const char* name, const ConstMatrixView& view)>;
  /// X, W and Y, unless they are empty. `of_result` gets the one that is written.
  void for_each_array(const Visit& of_input, const Visit& of_result) const;
};

/// The pixels that exist: all of them, or the rows of a table.
ConstMatrixView stored_pixels(const Images& images, const std::optional<PixelIndices>& indices);

inline bool allows_hopper(const ConvCall& call) {
  return call.options.kernel == KernelFamily::automatic || call.options.kernel == KernelFamily::hopper;
}

}  // namespace heddle::ops
