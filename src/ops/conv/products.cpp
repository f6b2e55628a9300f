#include "ops/conv/products.hpp"

#include <algorithm>
#include <numeric>

#include "ops/core/refusals.hpp"

namespace heddle::ops {
namespace {

/// Each phase takes a launch, and a plan of its own.
constexpr std::int64_t most_phases = 4096;

/// The channels of the result, or for the weights' gradient the filters: the columns of every product.
std::int64_t product_cols(const ConvShape& shape) {
  return shape.pass == ConvPass::input_gradient ? shape.channels : shape.filters;
}

Names names_of(const ConvCall& call) {
  const auto& [x, w, y] = call.names;
  const char* const operation = name_of(call.shape.pass);
  if (call.shape.pass == ConvPass::forward) return {operation, x, w, y};
  return call.shape.pass == ConvPass::input_gradient ? Names{operation, y, w, x} : Names{operation, x, y, w};
}

/// Padding changes the order of the sums, and one image may allow it where two with a gap between them do not. So a
/// batch-invariant call is never padded, unless its pixels are gathered.
Repacking padding_of(const ConvCall& call) {
  const Images& source = call.source();
  const ConstMatrixView pixels = stored_pixels(source, call.gather);
  const bool can_pad = call.gather || (call.options.sum_order != SumOrder::batch_invariant && source.even_pitch(true));
  const auto has_windows = [](const ConvAxis& axis) { return axis.taps > 1 || axis.stride > 1 || axis.padding > 0; };
  const int aligned = call.gather ? PixelMatrix(source, call.gather).rows.config.alignment : source.alignment();
  if (aligned >= 8 || !can_pad || is_empty(pixels) || std::ranges::none_of(call.shape.axes, has_windows)) return {};

  const std::int64_t channel_bytes = bytes_of(pixels.type, pixels.cols);
  const std::int64_t padded_bytes = channel_bytes <= 8 ? 8 : round_up(channel_bytes, 16);
  const int line_bytes = padded_bytes <= 16 ? static_cast<int>(padded_bytes) : 256;
  Repacking copy{{bytes_of(pixels.type, 1), Order::row, Order::row, line_bytes},
                 elements_in(pixels.type, padded_bytes)};
  if (const Refusal why = copy.measure(pixels.rows, pixels.cols, 1)) refuse(why);
  return copy;
}

/// A band has whole tiles of columns, starts on 16 bytes, and has as many groups as fill one k-tile with channels. Its
/// channels are then rounded up to whole k-tiles, so that none of those reaches into the next tap's weights.
Bands bands_of(const ConvCall& call, std::int64_t channels) {
  const std::int64_t groups = call.shape.groups, each = call.source().channels / groups;
  const std::int64_t cols = product_cols(call.shape) / groups;
  const std::int64_t vector = elements_in(call.source().type, 16), k_tile = 8 * vector;
  if (groups == 1 || each == 0 || cols == 0) return {.channels = channels};
  std::int64_t joined = std::lcm(16 / std::gcd(cols, 16), vector / std::gcd(each, vector));
  while (2 * joined * each <= k_tile && 2 * joined * cols <= 256) joined *= 2;
  const std::int64_t taken = round_up(joined * each, k_tile);
  if (joined >= groups || taken >= channels) return {.channels = channels};
  return {static_cast<int>(joined * cols), static_cast<int>(joined * each), taken};
}

/// A stem has three channels and a stride of 2, and its padded pixels are only half a vector.
bool can_pair_pixels(const ConvCall& call, const Repacking& padded) {
  const ConvAxis& across = call.shape.axes[0];
  return call.shape.pass != ConvPass::input_gradient && call.shape.groups == 1 && !call.gather && padded &&
         bytes_of(call.x.type, padded.pitch) == 8 && across.stride == 2 && across.dilation == 1 && across.taps > 2 &&
         across.extent % 2 == 0;
}

/// The same windows over pairs of pixels. One that starts in the middle of a pair gets a tap of zeros in front.
ConvAxis over_pairs(const ConvAxis& axis) {
  return {axis.extent / 2, axis.outputs, ceil_div(axis.padding % 2 + axis.taps, 2), 1, ceil_div(axis.padding, 2)};
}

/// Whether the epilogue has anything that differs from row to row, or that it writes.
bool depends_on_rows(const Epilogue& epilogue) {
  const auto has_rows = [](const EpilogueInput& input) {
    const auto* const view = std::get_if<ConstMatrixView>(&input.value);
    return view != nullptr && view->rows != 1;
  };
  return !epilogue.outputs.empty() || std::ranges::any_of(epilogue.inputs, has_rows);
}

std::size_t bytes_in_workspace(Type type, std::int64_t rows, std::int64_t cols) {
  if (static_cast<double>(rows) * static_cast<double>(cols) > 0x1p40) refuse("the workspace would be too large");
  return round_up(static_cast<std::size_t>(bytes_of(type, rows * cols)), workspace_alignment);
}

TapPhases tap_phases(const ConvAxis& axis) { return {axis.taps, axis.stride / std::gcd(axis.stride, axis.dilation)}; }

/// The pixels of dX that meet one set of taps, and the convolution of dY that gives them.
struct Phase {
  ConvAxes windows;
  std::array<int, 3> first_pixel;
  int first_tap;  ///< In the arranged filters.
  int last_tap;   ///< In the filters as they lie. It is the first of the flipped ones.
};

/// Pixel i of dX meets tap t where i + padding - t * dilation is a multiple of the stride, and the quotient is the
/// pixel of dY. There is a phase for each first tap, unless the image ends before its first pixel.
std::vector<Phase> phases_of(const ConvAxes& axes) {
  const TapPhases taps[] = {tap_phases(axes[0]), tap_phases(axes[1]), tap_phases(axes[2])};
  const auto firsts = [&](int axis) { return std::min(taps[axis].period, taps[axis].taps); };
  const std::int64_t count = std::int64_t{firsts(0)} * firsts(1) * firsts(2);
  if (count > most_phases)
    refuse("the strides cut dX into ", i64{count}, " phases, but the limit is ", i64{most_phases});
  std::vector<Phase> phases;
  for (int number = 0; number < count; ++number) {
    Phase phase{};
    int tap = 0, taps_before = 1;
    for (int i = 0, rest = number; i < 3; rest /= firsts(i++)) {
      const ConvAxis& axis = axes[i];
      const int first = rest % firsts(i), kept = taps[i].count(first);
      const std::int64_t shift = std::int64_t{first} * axis.dilation - axis.padding;
      const auto pixel = static_cast<int>((shift % axis.stride + axis.stride) % axis.stride);
      const int dilation = axis.dilation / std::gcd(axis.stride, axis.dilation);
      const auto outputs = static_cast<int>(ceil_div(std::max<std::int64_t>(axis.extent - pixel, 0), axis.stride));
      const auto padding = static_cast<int>(std::int64_t{kept - 1} * dilation - (pixel - shift) / axis.stride);
      phase.windows[i] = {axis.outputs, outputs, kept, 1, padding, dilation};
      phase.first_pixel[i] = pixel;
      tap += (first + (kept - 1) * taps[i].period) * taps_before;
      taps_before *= axis.taps;
    }
    phase.last_tap = tap;
    phase.first_tap = SortedTap(taps, tap).phase_start;
    if (std::ranges::all_of(phase.windows, &ConvAxis::outputs)) phases.push_back(phase);
  }
  return phases;
}

Images pixels_of(Images images, const Phase& phase, const ConvAxes& axes) {
  for (int i = 0; i < 3; ++i) {
    Images::Axis& axis = images.axes[i];
    images.data = static_cast<const std::byte*>(images.data) + bytes_of(images.type, phase.first_pixel[i] * axis.pitch);
    axis.extent = phase.windows[i].outputs;
    if (axis.extent > 1) axis.pitch *= axes[i].stride;
  }
  return images;
}

/// These images, densely in the workspace.
Images copy_of(Images images, const std::byte* data, Type type, std::int64_t channels) {
  images.data = data;
  images.type = type;
  images.channels = channels;
  images.set_pitch(channels);
  return images;
}

GemmCall without_factors(const ConvCall& call, const PixelMatrix& d, const GemmOptions& options) {
  return {.a = matrix_view(call.source().data, call.source().type, d.view.rows, 0),
          .b = matrix_view(call.w.data, call.w.type, 0, product_cols(call.shape)),
          .d = d.view,
          .options = options,
          .d_rows = d.rows,
          .names = names_of(call)};
}

class Products {
 public:
  Products(const ConvCall& call, const ConvLayout& layout, std::byte* workspace,
           const std::function<void(const GemmCall&)>& visit)
      : call_(call),
        layout_(layout),
        visit_(visit),
        source_(layout.padded ? copy_of(call.source(), workspace, call.source().type, layout.padded.pitch)
                              : call.source()),
        arranged_(workspace + layout.padded.bytes),
        axes_(call.shape.axes),
        bands_(layout.bands) {
    if (!layout.pairs_pixels) return;
    axes_[0] = over_pairs(axes_[0]);
    source_.axes[0].extent /= 2;
    bands_.channels = source_.channels *= 2;
    source_.set_pitch(source_.channels);
  }

  void forward() const { visit_(convolution(axes_, PixelMatrix(call_.y, call_.scatter), call_.options)); }

  void input_gradient() const {
    if (layout_.sums_bytes == 0) return fill_phases(call_.x, call_.options);
    const Images sums =
        copy_of(call_.x, arranged_ + layout_.arranged_bytes, accumulator_type(source_.type), call_.shape.channels);
    GemmOptions options = call_.options;
    options.epilogue = {};
    fill_phases(sums, options);
    const GemmOptions last{
        .beta = 1, .c = sums.storage(), .kernel = options.kernel, .epilogue = call_.options.epilogue};
    visit_(epilogue_alone(call_, last));
  }

  void weight_gradient() const {
    const WindowMatrix a(source_, {}, axes_, bands_, WindowMatrix::Form::columns);
    const ConstMatrixView gradient = filters();
    visit_({.a = a.view,
            .b = call_.y.storage(),
            .d = matrix_view(const_cast<void*>(gradient.data), gradient.type, gradient.rows, gradient.cols, Order::col,
                             gradient.col_stride),
            .options = call_.options,
            .a_rows = a.rows.config.plain() ? Rows{a.view} : a.rows,
            .windows = a.windows,
            .names = names_of(call_)});
  }

 private:
  /// A row for each channel of each tap, and a column for each of the product's.
  [[nodiscard]] ConstMatrixView filters() const {
    const Images& w = call_.w;
    const std::int64_t rows = taps_of(axes_) * bands_.channels, cols = product_cols(call_.shape);
    if (layout_.arranged_bytes > 0) return matrix_view(arranged_, w.type, rows, cols, Order::col);
    const Order order = call_.shape.pass == ConvPass::input_gradient ? Order::row : Order::col;
    return matrix_view(w.data, w.type, rows, cols, order, w.axes[3].pitch);
  }

  [[nodiscard]] GemmCall convolution(const ConvAxes& windows, const PixelMatrix& d, const GemmOptions& options) const {
    using enum WindowMatrix::Form;
    const WindowMatrix a(source_, call_.gather, windows, bands_, layout_.has_four_phases ? mapped_rows : rows);
    return {.a = a.view,
            .b = filters(),
            .d = d.view,
            .options = options,
            .a_rows = a.rows,
            .d_rows = d.rows,
            .windows = a.windows,
            .names = names_of(call_)};
  }

  void fill_phases(const Images& result, const GemmOptions& options) const {
    const std::vector<Phase> phases = within(name_of(call_.shape.pass), [&] { return phases_of(call_.shape.axes); });
    std::int64_t covered = 0;
    for (const Phase& phase : phases) covered += pixels_of(result, phase, call_.shape.axes).pixels();
    // One launch over all the pixels is quicker than one for each phase that meets no tap.
    if (covered < result.pixels() && !layout_.has_four_phases)
      visit_(without_factors(call_, PixelMatrix(result), {.kernel = options.kernel, .epilogue = options.epilogue}));
    for (const Phase& phase : phases) {
      const PixelMatrix d(pixels_of(result, phase, call_.shape.axes));
      GemmCall product = convolution(phase.windows, d, options);
      layout_.flips_in_place ? flip_filters(product, phase) : narrow_filters(product, phase.first_tap);
      visit_(product);
    }
    for (int i = 0; layout_.has_four_phases && i < 4; ++i) {
      Phase empty = phases.front();
      empty.first_pixel = {i % 2, i / 2, 0};
      if (std::ranges::count(phases, empty.first_pixel, &Phase::first_pixel) == 0)
        visit_(without_factors(call_, PixelMatrix(pixels_of(result, empty, call_.shape.axes)), options));
    }
  }

  void narrow_filters(GemmCall& product, int first_tap) const {
    product.b.data =
        static_cast<const std::byte*>(product.b.data) + bytes_of(product.b.type, first_tap * layout_.bands.channels);
    product.b.rows = product.a.cols;
  }

  /// Beside an A that is a plain matrix, so are the filters of its one tap.
  void flip_filters(GemmCall& product, const Phase& phase) const {
    const Images& w = call_.w;
    const auto channels = static_cast<int>(w.channels);
    product.b = matrix_view(w.data, w.type, w.count(), call_.shape.taps() * channels, Order::row, w.axes[3].pitch);
    product.flipped_taps.first_row = phase.last_tap * channels;
    for (int i = 0, pitch = channels; i < 3; pitch *= call_.shape.axes[i++].taps) {
      if (phase.windows[i].taps > 1) product.flipped_taps.steps[i] = -tap_phases(call_.shape.axes[i]).period * pitch;
    }
    if (!product.a_rows.config.plain()) return;
    product.b.data = static_cast<const std::byte*>(w.data) + bytes_of(w.type, product.flipped_taps.first_row);
    product.b.cols = channels;
  }

  const ConvCall& call_;
  const ConvLayout& layout_;
  const std::function<void(const GemmCall&)>& visit_;
  Images source_;
  std::byte* arranged_;
  ConvAxes axes_;  ///< These and the source are those of the pairs, if pixels are paired.
  Bands bands_;
};

}  // namespace

ConvLayout lay_out(const ConvCall& call) {
  const ConvShape& shape = call.shape;
  const bool of_inputs = shape.pass == ConvPass::input_gradient;
  ConvLayout layout{padding_of(call)};
  layout.bands = bands_of(call, layout.padded ? layout.padded.pitch : call.source().channels);
  layout.pairs_pixels = can_pair_pixels(call, layout.padded);
  const bool bands_are_groups = layout.bands.channels * shape.groups == call.source().channels &&
                                (shape.groups == 1 || layout.bands.step == layout.bands.channels);
  // A filter of one tap is its own flip, and a product can read its transpose where it lies.
  if (!bands_are_groups || (of_inputs && (shape.taps() > 1 || shape.groups > 1)))
    layout.arranged_bytes =
        bytes_in_workspace(call.w.type, product_cols(shape), arranged_taps(shape, layout) * layout.bands.channels);
  if (of_inputs && shape.is_strided() && depends_on_rows(call.options.epilogue))
    layout.sums_bytes = bytes_in_workspace(accumulator_type(call.y.type), call.x.pixels(), shape.channels);
  const auto is_halved = [](const ConvAxis& axis) { return axis.stride == 2 && axis.extent % 2 == 0; };
  layout.has_four_phases = of_inputs && is_halved(shape.axes[0]) && is_halved(shape.axes[1]) &&
                           shape.axes[2].stride == 1 && bits(call.y.type) == 16 && shape.filters > 0 &&
                           layout.sums_bytes == 0 && allows_hopper(call);
  return layout;
}

std::int64_t arranged_taps(const ConvShape& shape, const ConvLayout& layout) {
  const ConvAxis& across = shape.axes[0];
  return layout.pairs_pixels ? shape.taps() / across.taps * 2 * over_pairs(across).taps : shape.taps();
}

bool can_flip_in_place(const ConvCall& call, const ConvLayout& layout) {
  const ConvShape& shape = call.shape;
  const Images& w = call.w;
  // Where a tap's filters would leave much of a k-tile empty, threads gather the windows faster than TMA does.
  const bool fills_k_tiles = shape.filters % 64 == 0 || shape.filters >= 96;
  return shape.pass == ConvPass::input_gradient && shape.groups == 1 &&
         (layout.arranged_bytes > 0 || layout.has_four_phases) && !layout.padded && bits(w.type) == 16 &&
         w.alignment() == 16 && w.axes[3].pitch >= shape.taps() * w.channels &&
         shape.taps() * w.channels <= max_extent && fills_k_tiles && call.x.channels == shape.channels &&
         allows_hopper(call);
}

void for_each_product(const ConvCall& call, const ConvLayout& layout, std::byte* workspace,
                      const std::function<void(const GemmCall&)>& visit) {
  const Products products(call, layout, workspace, visit);
  switch (call.shape.pass) {
    case ConvPass::forward: return products.forward();
    case ConvPass::input_gradient: return products.input_gradient();
    case ConvPass::weight_gradient: return products.weight_gradient();
  }
}

GemmCall epilogue_alone(const ConvCall& call, const GemmOptions& options) {
  return without_factors(call, PixelMatrix(call.result(), call.scatter), options);
}

ArrangeFiltersArguments arrangement_of(const ConvCall& call, const ConvLayout& layout, std::byte* workspace) {
  const ConvShape& shape = call.shape;
  const std::int64_t rows = product_cols(shape), channels = layout.bands.channels;
  const std::int64_t taps = arranged_taps(shape, layout);
  return {.filters = const_cast<void*>(call.w.data),
          .arranged = workspace + layout.padded.bytes,
          .filter_pitch = call.w.axes[3].pitch,
          .axes = {tap_phases(shape.axes[0]), tap_phases(shape.axes[1]), tap_phases(shape.axes[2])},
          .bands = layout.bands.within(layout.padded ? layout.padded.pitch : call.source().channels),
          .rows = static_cast<int>(rows),
          .band_channels = static_cast<int>(channels),
          .group_rows = Divisor(static_cast<u32>(rows / shape.groups)),
          .group_channels = static_cast<int>(call.source().channels / shape.groups),
          .taps = Divisor(static_cast<u32>(taps)),
          .taps_across = Divisor(static_cast<u32>(taps / shape.axes[1].taps / shape.axes[2].taps)),
          .leading_taps = layout.pairs_pixels ? shape.axes[0].padding % 2 : 0,
          .blocks_across = Divisor(static_cast<u32>(ceil_div(channels, ArrangeFiltersConfig::side)))};
}

}  // namespace heddle::ops
