#include "ops/conv/call.hpp"

#include "ops/core/refusals.hpp"
#include "ops/expression/epilogue.hpp"

namespace heddle::ops {
namespace {

ConvCall::Names names_in(ConvPass pass) {
  if (pass == ConvPass::forward) return {"X", "W", "Y"};
  return pass == ConvPass::input_gradient ? ConvCall::Names{"dX", "W", "dY"} : ConvCall::Names{"X", "dW", "dY"};
}

Images checked(ConvPass pass, const char* name, const ConstImageView& view) {
  return within(name_of(pass), [&] { return Images(name, view); });
}

/// An option's number for an axis, counted from the width.
int for_axis(const char* name, const std::vector<int>& numbers, int axis, int axes, int least) {
  const auto count = static_cast<int>(numbers.size());
  if (count != 1 && count != axes) refuse(name, " has ", count, " numbers, but X has ", axes, " spatial axes");
  const int number = numbers[count == 1 ? 0 : axes - 1 - axis];
  if (number < least) refuse(name, " is ", number, ", but must be at least ", least);
  return number;
}

ConvAxis axis_of(const Images& x, const Images& w, const ConvOptions& options, int index, ConvCall::Names names) {
  ConvAxis axis{.extent = static_cast<int>(x.axes[index].extent),
                .taps = static_cast<int>(w.axes[index].extent),
                .stride = for_axis("stride", options.stride, index, x.spatial_axes, 1),
                .padding = for_axis("padding", options.padding, index, x.spatial_axes, 0),
                .dilation = for_axis("dilation", options.dilation, index, x.spatial_axes, 1)};
  const i64 padded = axis.extent + 2 * i64{axis.padding}, covered = axis.reach() + 1;
  if (axis.taps == 0) refuse(names.w, " has a spatial extent of 0");
  if (padded > max_extent) refuse("padding makes ", names.x, " ", padded, " long, which is over ", i64{max_extent});
  if (covered > padded) {
    refuse(names.w, " reaches over ", covered, " pixels of an axis on which ", names.x, " has ", padded,
           " with its padding");
  }
  axis.outputs = static_cast<int>((padded - covered) / axis.stride + 1);
  return axis;
}

ConvShape shape_of(ConvPass pass, const Images& x, const Images& w, const ConvOptions& options) {
  const ConvCall::Names names = names_in(pass);
  const int groups = options.groups;
  if (w.spatial_axes != x.spatial_axes)
    refuse(names.x, " has ", x.spatial_axes, " spatial axes, but ", names.w, " has ", w.spatial_axes);
  if (groups < 1) refuse("groups is ", groups, ", but must be at least 1");
  if (w.count() % groups != 0)
    refuse(names.w, " has ", i64{w.count()}, " filters, which do not divide into ", groups, " groups");
  ConvShape shape{pass, {}, x.count(), w.channels * groups, w.count(), groups};
  // The epilogue of an input's gradient knows how wide its result is.
  if (x.channels != shape.channels && (pass != ConvPass::input_gradient || options.epilogue.empty())) {
    refuse(names.x, " has ", i64{x.channels}, " channels, but ", names.w, " has ", i64{w.channels},
           groups > 1 ? text(" for each of ", groups, " groups") : Text{});
  }
  for (int axis = 0; axis < x.spatial_axes; ++axis) shape.axes[axis] = axis_of(x, w, options, axis, names);
  return shape;
}

std::vector<std::int64_t> output_shape(const ConvShape& shape, int spatial_axes) {
  std::vector<std::int64_t> extents = {shape.images};
  for (int axis = spatial_axes - 1; axis >= 0; --axis) extents.push_back(shape.axes[axis].outputs);
  extents.push_back(shape.filters);
  return extents;
}

void check_table(const char* name, const std::optional<PixelIndices>& indices) {
  if (indices && (indices->table_rows < 0 || indices->table_rows > max_extent))
    refuse(name, "'s table has ", i64{indices->table_rows}, " rows, but extents go from 0 to ", i64{max_extent});
}

void check_arguments(const ConvCall& call, const std::vector<std::int64_t>& y_shape) {
  const ConvShape& shape = call.shape;
  const auto& [x, w, y] = call.names;
  const bool is_forward = shape.pass == ConvPass::forward, has_epilogue = !call.options.epilogue.empty();
  std::vector<std::int64_t> wanted = output_shape(shape, call.x.spatial_axes);
  if (is_forward && has_epilogue) wanted.back() = call.y.channels;  // The epilogue knows how wide its result is.
  if (y_shape != wanted) {
    refuse(y, " is ", spell_shape(y_shape).c_str(),
           is_forward ? ", but the result is " : ", but the convolution gives ", spell_shape(wanted).c_str());
  }
  const bool of_weights = shape.pass == ConvPass::weight_gradient;
  const Type left = call.source().type, right = of_weights ? call.y.type : call.w.type;
  if (!may_multiply(left, right)) {
    refuse(shape.pass == ConvPass::input_gradient ? y : x, " is ", left, " and ", of_weights ? y : w, " is ", right,
           ", which cannot be multiplied");
  }
  if (call.w.even_pitch(false) != call.w.channels) refuse("each filter of ", w, " must be dense");
  if (static_cast<double>(shape.taps()) * static_cast<double>(round_up(call.source().channels, 128)) > max_extent)
    refuse("a filter of ", w, " has too many elements");
  if (!call.scatter && !call.empty() && call.result().overlaps_itself())
    refuse(is_forward ? y : of_weights ? w : x, "'s strides make its ", of_weights ? "filters" : "pixels", " overlap");
  if (!is_forward && (call.gather || call.scatter)) refuse("a gradient neither gathers nor scatters");
  if (of_weights && has_epilogue) refuse("the weights' gradient takes no epilogue");
  if (of_weights && !call.y.even_pitch(true)) refuse(y, "'s pixels must lie evenly, through all its images");
  if (shape.groups > 1 && has_epilogue && is_gated(call.options.epilogue.expression))
    refuse("a gated epilogue goes with no groups");
  check_table(x, call.gather);
  check_table(y, call.scatter);
}

}  // namespace

const char* name_of(ConvPass pass) {
  return std::array{"conv", "conv_input_gradient", "conv_weight_gradient"}.at(static_cast<std::size_t>(pass));
}

ConstMatrixView stored_pixels(const Images& images, const std::optional<PixelIndices>& indices) {
  if (!indices) return images.storage();
  return matrix_view(images.data, images.type, indices->table_rows, images.channels, Order::row, images.axes[0].pitch);
}

ConvCall::ConvCall(ConvPass pass, const ConstImageView& x_view, const ConstImageView& w_view,
                   const ConstImageView& y_view, const ConvOptions& asked)
    : names(names_in(pass)),
      x(checked(pass, names.x, x_view)),
      w(checked(pass, names.w, w_view)),
      y(checked(pass, names.y, y_view)),
      shape(within(name_of(pass), [&] { return shape_of(pass, x, w, asked); })),
      gather(asked.gather),
      scatter(asked.scatter),
      options{.fast_fp8 = asked.fast_fp8,
              .reduce = asked.reduce,
              .sum_order = asked.sum_order,
              .kernel = asked.kernel,
              .workspace = asked.workspace,
              .epilogue = asked.epilogue,
              .stream = asked.stream} {
  within(name_of(pass), [&] { check_arguments(*this, y_view.shape); });
}

void ConvCall::for_each_array(const Visit& of_input, const Visit& of_result) const {
  const auto visit = [&](const char* name, const Images& images, const std::optional<PixelIndices>& indices) {
    const ConstMatrixView view = stored_pixels(images, indices);
    if (!is_empty(view)) (&images == &result() ? of_result : of_input)(name, view);
  };
  visit(names.x, x, gather);
  visit(names.w, w, {});
  visit(names.y, y, scatter);
}

void ConvCall::check_addresses() const {
  const Visit nothing = [](const char* /*name*/, const ConstMatrixView& /*view*/) {};
  within(name_of(shape.pass), [&] {
    const Visit check = [](const char* name, const ConstMatrixView& view) { check_memory(name, view); };
    for_each_array(check, check);
    for_each_array(nothing, [&](const char* written, const ConstMatrixView& output) {
      const auto keep_clear = [&](const char* name, const ConstMatrixView& input) {
        if (overlap(output, input)) refuse(written, " overlaps ", name);
        check_clear_of_outputs(options.epilogue, name, input);
      };
      for_each_array(keep_clear, nothing);
    });
  });
}

void ConvCall::check_workspace(std::size_t bytes) const {
  if (bytes == 0 || !options.workspace) return;
  within(name_of(shape.pass), [&] {
    const Visit keep_clear = check_room(*options.workspace, bytes);
    for_each_array(keep_clear, keep_clear);
    for_each_view(options.epilogue, keep_clear);
    if (gather) keep_clear("the indices that gather", matrix_view(gather->data, Type::s32, 1, x.pixels()));
    if (scatter) keep_clear("the indices that scatter", matrix_view(scatter->data, Type::s32, 1, y.pixels()));
  });
}

}  // namespace heddle::ops

std::vector<std::int64_t> heddle::conv_output_shape(const ConstImageView& x, const ConstImageView& w,
                                                    const ConvOptions& options) {
  return ops::within("conv", [&] {
    const ops::Images images("X", x), filters("W", w);
    std::vector<std::int64_t> shape =
        ops::output_shape(ops::shape_of(ops::ConvPass::forward, images, filters, options), images.spatial_axes);
    if (is_gated(options.epilogue.expression)) shape.back() /= 2;
    return shape;
  });
}
