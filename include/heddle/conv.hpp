// Convolution and its gradients, channels last, as matrix products that never build their A. Link heddle::heddle.
//
//   conv({x, Type::bf16, {n, h, w, c}}, {filters, Type::bf16, {k, 3, 3, c}}, {y, Type::bf16, {n, h, w, k}},
//        {.padding = {1}});
#pragma once

#include <cstdint>
#include <vector>

#include "heddle/gemm.hpp"

namespace heddle {

/// Images or filters in device memory that someone else owns: their number, 1 to 3 spatial extents, and the channels.
template <class Void>
struct BasicImageView {
  Void* data = nullptr;
  Type type = Type::f32;
  std::vector<std::int64_t> shape = {};
  std::vector<std::int64_t> strides = {};  ///< In elements, of which the last must be 1. Without them it is dense.

  // Implicit, like T* to const T*.
  operator BasicImageView<const void>() const
    requires detail::same<Void, void>
  {
    return {data, type, shape, strides};
  }
};

/// Images that a convolution writes.
using ImageView = BasicImageView<void>;
/// Images or filters that a convolution reads.
using ConstImageView = BasicImageView<const void>;

/// For sparse data. The view's shape then describes a grid, and its pointer a table with a row of channels for each
/// pixel that exists. The stride of the view's last spatial axis is the table's, from row to row.
struct PixelIndices {
  /// In device memory: for each pixel of the grid, densely, its row. One that is negative or too large stands for none.
  const std::int32_t* data = nullptr;
  std::int64_t table_rows = 0;
};

/// The options of `conv` and of its gradients.
struct ConvOptions {
  // Each has one number for all spatial axes, or one for each.
  std::vector<int> stride = {1};
  std::vector<int> padding = {0};  ///< Zeros on both sides.
  std::vector<int> dilation = {1};

  std::optional<PixelIndices> gather = {};   ///< Of X. A pixel with no row is zeros.
  std::optional<PixelIndices> scatter = {};  ///< Of Y. A pixel with no row is not stored.
  Epilogue epilogue = {};                    ///< Its rows are Y's pixels, and its columns Y's channels.
  bool fast_fp8 = false;
  ShareK reduce = ShareK::automatic;
  SumOrder sum_order = SumOrder::repeatable;
  KernelFamily kernel = KernelFamily::automatic;
  std::optional<Workspace> workspace = {};
  Stream stream = nullptr;
  /// X's channels and the filters each divide into so many groups, and a filter has only the channels of its own.
  int groups = 1;
};

/// Queues the cross-correlation of X with the filters W, as deep learning has it, and returns without waiting. In 2D, X
/// is N x H x W x C, W is K x R x S x C / groups, and Y is N x P x Q x K. Throws heddle::Error, with nothing written,
/// if an argument is wrong.
///
/// The first use of a kernel does wait: it loads the kernel, and the driver then waits for the context's queued work.
void conv(const ConstImageView& x, const ConstImageView& w, const ImageView& y, const ConvOptions& options = {});

/// The shape that Y must have. Of X and W, only the shapes matter.
std::vector<std::int64_t> conv_output_shape(const ConstImageView& x, const ConstImageView& w,
                                            const ConvOptions& options = {});

/// The workspace that this call needs on the current GPU, often 0.
std::size_t conv_workspace_bytes(const ConstImageView& x, const ConstImageView& w, const ImageView& y,
                                 const ConvOptions& options = {});

/// Queues the gradient of `conv` for X, from that of Y. This is also the transposed convolution. The options are those
/// of the forward pass, with no indices, and an epilogue's rows are dX's pixels.
void conv_input_gradient(const ConstImageView& dy, const ConstImageView& w, const ImageView& dx,
                         const ConvOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t conv_input_gradient_workspace_bytes(const ConstImageView& dy, const ConstImageView& w, const ImageView& dx,
                                                const ConvOptions& options = {});

/// Queues the gradient of `conv` for W. The options are those of the forward pass, with no indices and no epilogue.
/// One stride must lead from each pixel of dY to the next, through all its images.
void conv_weight_gradient(const ConstImageView& x, const ConstImageView& dy, const ImageView& dw,
                          const ConvOptions& options = {});
/// The workspace that this call needs on the current GPU.
std::size_t conv_weight_gradient_workspace_bytes(const ConstImageView& x, const ConstImageView& dy, const ImageView& dw,
                                                 const ConvOptions& options = {});

}  // namespace heddle
