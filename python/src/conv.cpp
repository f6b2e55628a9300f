// conv and its gradients. Their kernels want channels side by side, so any other view is copied, by the array's own
// library.
#include "ops/conv/conv.hpp"

#include <algorithm>

#include "operands.hpp"

namespace heddle::python {
namespace {

std::vector<int> per_axis(const Keywords& keywords, const char* name, int otherwise) {
  if (!keywords[name].is_valid()) return {otherwise};
  std::vector<int> numbers;
  for (const nb::handle number : keywords[name]) {
    if (!nb::try_cast(number, numbers.emplace_back())) raise_value_error(name, " must have integers of 32 bits");
  }
  return numbers;
}

/// Whether the last `dense_axes` are packed, and each one before lies beyond the next.
bool is_channels_last(const Array& array, int dense_axes) {
  std::int64_t covered = 1;
  for (int back = 1; back <= array.rank; ++back) {
    const std::int64_t extent = array.extents[array.rank - back], stride = array.strides[array.rank - back];
    if (extent == 1) continue;
    if (back <= dense_axes ? stride != covered : stride < covered) return array.memory().empty();
    covered = stride * extent;
  }
  return true;
}

ImageView images_of(const Array& array) {
  ImageView view{array.data, array.type, {array.shape().begin(), array.shape().end()}};
  view.strides.assign(array.strides.begin(), array.strides.begin() + array.rank);
  // Libraries give an extent of 1, and an empty array, whatever stride they like.
  std::int64_t covered = 1;
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    if (view.shape[axis] == 1 || array.memory().empty()) view.strides[axis] = covered;
    covered = view.strides[axis] * view.shape[axis];
  }
  return view;
}

/// The array with a row for each pixel of the result, in the result's own order, if one stride can say so.
std::optional<MatrixView> pixel_rows(const Operand& operand, const Product& product) {
  MatrixView view = operand.matrix;
  std::int64_t pixels = product.m;
  for (int axis = product.batch_rank - 1; axis >= 0; --axis) {
    if (product.extents[axis] == 1) continue;
    if (pixels == 1) view.row_stride = operand.steps[axis];
    if (operand.steps[axis] != pixels * view.row_stride) return std::nullopt;
    pixels *= product.extents[axis];
  }
  view.rows = view.row_stride == 0 ? 1 : pixels;
  return view;
}

/// Dense stand-ins for arrays, which last until the call is queued.
class Copies {
 public:
  explicit Copies(Call& call) : call_(call) {}

  Array of_input(const char* name, nb::handle object, std::span<const std::int64_t> shape, Type type) {
    const nb::object& copy = kept_.emplace_back(call_.new_array(shape, type));
    copy[nb::ellipsis()] = object;
    return call_.input(name, copy);
  }

  Array of_output(const char* name, nb::handle object, const Array& array) {
    outputs_.emplace_back(object, call_.new_array(array.shape(), array.type));
    return call_.output(name, outputs_.back().second);
  }

  [[nodiscard]] bool has_outputs() const { return !outputs_.empty(); }

  [[nodiscard]] const nb::object& last_output() const { return outputs_.back().second; }

  void write_back() const {
    for (const auto& [object, copy] : outputs_) object[nb::ellipsis()] = copy;
  }

 private:
  Call& call_;
  std::vector<nb::object> kept_;
  std::vector<std::pair<nb::handle, nb::object>> outputs_;
};

void add_epilogue(Call& call, const Keywords& keywords, Epilogue& epilogue, const Product& product, Copies& copies) {
  const auto place = [&]<class View>(const char* name, nb::handle object, View& view) {
    constexpr bool is_output = std::is_same_v<View, MatrixView>;
    Array array = is_output ? call.output(name, object) : call.input(name, object);
    const Product whole = product.with_cols(array.rank > 0 ? array.shape().back() : 1);
    const auto rows = [&] {
      return pixel_rows(is_output ? further_output(name, array, product, epilogue) : broadcast(name, array, product),
                        product);
    };
    if (!rows())
      array =
          is_output ? copies.of_output(name, object, array) : copies.of_input(name, object, whole.shape(), array.type);
    if (!rows()) raise_value_error(name, " must be reduced over all of the result's pixels, or over none");
    view = *rows();
  };
  read_epilogue(keywords, epilogue, all_wanted, place);
}

ConvOptions conv_options(const Keywords& keywords) {
  ConvOptions options{.stride = per_axis(keywords, "stride", 1),
                      .padding = per_axis(keywords, "padding", 0),
                      .dilation = per_axis(keywords, "dilation", 1),
                      .epilogue = {keywords.words("epilogue")}};
  if (keywords["groups"].is_valid() && !nb::try_cast(keywords["groups"], options.groups))
    raise_value_error("groups must be an integer of 32 bits");
  keywords.read_plan_choices(options);
  return options;
}

using Shape = std::vector<std::int64_t>;

Shape shape_of(const Array& array) { return {array.shape().begin(), array.shape().end()}; }

/// The shape of a gradient, whose spatial extents are the keyword `size`.
Shape sized(std::int64_t count, const Keywords& keywords, const Array& dy, std::int64_t channels) {
  const std::vector<int> size = per_axis(keywords, "size", 1);
  if (std::ssize(size) != dy.rank - 2)
    raise_value_error("size has ", i64{std::ssize(size)}, " numbers, but dy has ", dy.rank - 2, " spatial axes");
  Shape shape = {count};
  for (const int extent : size) {
    if (extent < 0) raise_value_error("size has the negative extent ", extent);
    shape.push_back(extent);
  }
  shape.push_back(channels);
  return shape;
}

Product as_product(const Shape& shape) {
  Product product{.batch_rank = static_cast<int>(shape.size()) - 2, .m = shape.end()[-2], .n = shape.back()};
  std::ranges::copy(shape, product.extents.begin());
  return product;
}

/// What the three passes have in common.
class Convolution {
 public:
  Convolution(const Library& library, nb::handle first, const nb::dict& given)
      : keywords(given), options(conv_options(keywords)), call(library, first), copies(call) {}

  /// An input with 3 to 5 dimensions.
  Array images(const char* name, nb::handle object) {
    const Array array = call.input(name, object);
    if (array.rank < 3 || array.rank > 5)
      raise_value_error(name, " has ", array.rank, " dimensions, but must have 3, 4 or 5");
    return array;
  }

  /// The view of an input or of its copy, whose last `dense_axes` are packed.
  ImageView readable(const char* name, nb::handle object, Array array, int dense_axes) {
    if (!is_channels_last(array, dense_axes)) array = copies.of_input(name, object, array.shape(), array.type);
    if (array.type == Type::f32 && keywords.flag("tf32")) array.type = Type::tf32;
    return images_of(array);
  }

  /// Makes `out` if it is None.
  Array result(nb::object& out, const Product& shape, Type factors) {
    const Array array = result_array(call, out, shape, keywords, usual_product_type(factors));
    written("out", array, shape);
    return array;
  }

  ImageView writable(nb::handle out, const Array& array, int dense_axes) {
    return images_of(is_channels_last(array, dense_axes) ? array : copies.of_output("out", out, array));
  }

  void run(ops::ConvPass pass, const ImageView& x, const ImageView& w, const ImageView& y) {
    // The kernel sees only the copies, so it cannot tell that one output would be written over another.
    if (copies.has_outputs()) call.require_outputs_apart();
    double flops = 2;
    for (const std::int64_t extent : y.shape) flops *= static_cast<double>(extent);
    for (const std::int64_t extent : std::span(w.shape).subspan(1)) flops *= static_cast<double>(extent);
    call.run(flops, [&](runtime::Device& device, Stream stream) {
      options.stream = stream;
      ops::ConvCall convolution(pass, x, w, y, options);
      call.lend(convolution.options.workspace, [&] { return ops::workspace_bytes(device, convolution); });
      ops::run(device, convolution);
    });
    if (ops::KernelCollector::of_this_thread() == nullptr) copies.write_back();  // A warm-up has computed nothing.
  }

  Keywords keywords;
  ConvOptions options;
  Call call;
  Copies copies;
};

/// A table of pixels as the images whose grid is this.
ImageView as_grid(const ImageView& table, Shape grid) {
  Shape strides(grid.size(), table.strides.front());
  grid.push_back(table.shape.back());
  strides.push_back(1);
  return {table.data, table.type, std::move(grid), std::move(strides)};
}

/// The dense int32 array under this keyword, if there is one.
std::optional<Array> grid_of(Convolution& conv, const char* name) {
  if (!conv.keywords[name].is_valid()) return std::nullopt;
  const Array grid = conv.call.input(name, conv.keywords[name]);
  if (grid.type != Type::s32) raise_type_error(name, " is ", dtype_name(grid.type), ", but must be int32");
  if (grid.rank < 2 || grid.rank > 4)
    raise_value_error(name, " has ", grid.rank, " dimensions, but must have the batch and 1 to 3 spatial ones");
  return is_channels_last(grid, grid.rank) ? grid
                                           : conv.copies.of_input(name, conv.keywords[name], grid.shape(), grid.type);
}

/// The table that `scatter` gives rows of.
Product scattered_result(const Convolution& conv, const Array& scatter, const Product& pixels) {
  const auto grid = pixels.shape().first(pixels.shape().size() - 1);
  if (!std::ranges::equal(scatter.shape(), grid)) {
    raise_value_error("scatter has the shape ", shape_text(scatter.shape()).c_str(), ", but the result's grid has ",
                      shape_text(grid).c_str());
  }
  std::int64_t rows = 0;
  if (!conv.keywords["output_rows"].is_valid() || !nb::try_cast(conv.keywords["output_rows"], rows) || rows < 0)
    raise_value_error("scatter needs output_rows, the number of rows of the result");
  return as_product({rows, pixels.n});
}

nb::object conv(const Library& library, nb::handle x_object, nb::handle w_object, nb::object out,
                const nb::dict& given) {
  Convolution conv(library, x_object, given);
  const Array x = conv.call.input("x", x_object), w = conv.call.input("w", w_object);
  require_multipliable(x.type, w.type);
  const std::optional<Array> gather = grid_of(conv, "gather"), scatter = grid_of(conv, "scatter");
  if (gather && x.rank != 2) raise_value_error("with gather, x must be a table of rows by channels");
  Shape x_shape = shape_of(gather ? *gather : x);
  if (gather) x_shape.push_back(x.shape().back());
  Shape shape = conv_output_shape({nullptr, x.type, x_shape}, {nullptr, w.type, shape_of(w)}, conv.options);
  shape.back() = w.shape().front();  // The product's shape is wanted, before a gated epilogue halves it.
  const Product product = as_product(shape), pixels = product.after(conv.options.epilogue);
  const bool clears_copy = scatter && !out.is_none();
  const Array y = conv.result(out, scatter ? scattered_result(conv, *scatter, pixels) : pixels, x.type);
  if (y.memory().empty() && !scatter) return out;

  ImageView images = conv.readable("x", x_object, x, 1);
  const ImageView filters = conv.readable("w", w_object, w, w.rank - 1);
  // Rows that no index names are zeros. A given `out` is cleared in a copy, so that a refused call leaves it alone.
  ImageView results = clears_copy ? images_of(conv.copies.of_output("out", out, y)) : conv.writable(out, y, 1);
  const auto indices = [](const Array& grid, const Array& table) {
    return PixelIndices{static_cast<const std::int32_t*>(grid.data), table.shape().front()};
  };
  if (gather) {
    images = as_grid(images, shape_of(*gather));
    conv.options.gather = indices(*gather, x);
  }
  if (scatter) {
    results = as_grid(results, shape_of(*scatter));
    conv.options.scatter = indices(*scatter, y);
    (clears_copy ? conv.copies.last_output() : out)[nb::ellipsis()] = 0;
  }
  add_epilogue(conv.call, conv.keywords, conv.options.epilogue, product, conv.copies);
  conv.run(ops::ConvPass::forward, images, filters, results);
  return out;
}

nb::object conv_input_gradient(const Library& library, nb::handle dy_object, nb::handle w_object, nb::object out,
                               const nb::dict& given) {
  Convolution conv(library, dy_object, given);
  const Array dy = conv.images("dy", dy_object), w = conv.images("w", w_object);
  require_multipliable(dy.type, w.type);
  const std::int64_t channels = w.shape().back() * std::max(conv.options.groups, 1);
  const Product product = as_product(sized(dy.shape().front(), conv.keywords, dy, channels));
  const Array dx = conv.result(out, product.after(conv.options.epilogue), dy.type);
  const ImageView gradients = conv.readable("dy", dy_object, dy, 1),
                  filters = conv.readable("w", w_object, w, w.rank - 1);
  const ImageView results = conv.writable(out, dx, 1);
  add_epilogue(conv.call, conv.keywords, conv.options.epilogue, product, conv.copies);
  conv.run(ops::ConvPass::input_gradient, results, filters, gradients);
  return out;
}

nb::object conv_weight_gradient(const Library& library, nb::handle x_object, nb::handle dy_object, nb::object out,
                                const nb::dict& given) {
  Convolution conv(library, x_object, given);
  const Array x = conv.images("x", x_object), dy = conv.images("dy", dy_object);
  require_multipliable(x.type, dy.type);
  const int groups = conv.options.groups;
  if (groups < 1 || x.shape().back() % groups != 0)
    raise_value_error("x has ", i64{x.shape().back()}, " channels, which do not divide into ", groups, " groups");
  const Array dw =
      conv.result(out, as_product(sized(dy.shape().back(), conv.keywords, dy, x.shape().back() / groups)), x.type);
  const ImageView images = conv.readable("x", x_object, x, 1);
  const bool lies_evenly = is_channels_last(dy, 1) && ops::Images("dy", images_of(dy)).even_pitch(true);
  const ImageView gradients = conv.readable("dy", dy_object, dy, lies_evenly ? 1 : dy.rank);
  conv.run(ops::ConvPass::weight_gradient, images, conv.writable(out, dw, dw.rank - 1), gradients);
  return out;
}

}  // namespace

void bind_conv(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("conv", conv, any, any, any, any, any);
  module.def("conv_input_gradient", conv_input_gradient, any, any, any, any, any);
  module.def("conv_weight_gradient", conv_weight_gradient, any, any, any, any, any);
}

}  // namespace heddle::python
