#include "cli/conv_inputs.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "harness/npy.hpp"
#include "harness/numbers.hpp"
#include "ops/conv/images.hpp"

namespace heddle::cli {
namespace {

using harness::MatrixShape;
using harness::NpyMatrix;
using ops::spell_shape;

MatrixShape dense(Type type, std::int64_t rows, std::int64_t cols) {
  return {type, rows, cols, Order::row, harness::Pitch::tight};
}

/// Whole numbers with commas or x's between them, or nothing if the word is anything else.
std::optional<std::vector<int>> parse_numbers(const std::string& word) {
  std::vector<int> numbers;
  for (const char *at = word.data(), *const end = at + word.size();; ++at) {
    while (at != end && *at == ' ') ++at;
    const auto [next, error] = std::from_chars(at, end, numbers.emplace_back());
    if (error != std::errc{}) return std::nullopt;
    at = next;
    if (at == end) return numbers;
    if (*at != ',' && *at != 'x' && *at != 'X') return std::nullopt;
  }
}

std::vector<int> for_each_axis(const char* option, const std::string& word, std::size_t axes) {
  const std::optional<std::vector<int>> numbers = parse_numbers(word);
  if (!numbers) throw Error(std::string(option) + " takes a whole number, or one for each axis as in 2,1");
  return numbers->size() == 1 ? std::vector(axes, numbers->front()) : *numbers;
}

ConvArray read_array(const std::string& word, const std::string& type_name) {
  std::optional<Type> type;
  if (!type_name.empty()) type = harness::parse_type(type_name);
  if (const std::optional<std::vector<int>> numbers = parse_numbers(word)) {
    const Extents shape(numbers->begin(), numbers->end());
    const std::int64_t rows =
        shape.size() == 2 ? shape[0] : ops::Images(word.c_str(), {nullptr, Type::f32, shape}).pixels();
    if (std::min(rows, shape.back()) < 0) throw Error(word + " has a negative extent");
    return {shape, {dense(type.value_or(Type::bf16), rows, shape.back())}};
  }
  NpyMatrix file = harness::read_npy(word, harness::AlsoTake::any);
  if (!type) type = file.type();
  if (!type || type == Type::s32 || type == Type::u32) {
    throw Error(word + ": there is no convolution of " + file.dtype() + " arrays; pass --type to convert them");
  }
  Extents shape = file.shape;
  return {std::move(shape), converted(word, std::move(file), *type)};
}

/// The indices, and the shape of their grid.
std::pair<InputMatrix, Extents> read_indices(const std::string& path) {
  NpyMatrix file = harness::read_npy(path, harness::AlsoTake::any);
  if (file.kind != 'i' && file.kind != 'u') throw Error(path + " holds " + file.dtype() + ", but indices are integers");
  Extents grid = file.shape;
  return {converted(path, std::move(file), Type::s32), std::move(grid)};
}

std::int64_t index_at(const InputMatrix& indices, std::int64_t at) {
  return static_cast<std::int32_t>(harness::load_bits(32, indices.given->bytes.data(), at));
}

void gather_from(ConvArray& x, const std::string& path, const std::string& table) {
  if (x.shape.size() != 2) throw Error("with --gather, " + table + " must be a table of rows x channels");
  std::tie(x.indices, x.shape) = read_indices(path);
  if (x.shape.size() < 2 || x.shape.size() > 4)
    throw Error(path + " must have the batch and 1 to 3 spatial dimensions");
  x.shape.push_back(x.pixels.shape.cols);
}

void scatter_to(ConvArray& y, const std::string& path, std::optional<std::int64_t> rows) {
  Extents grid;
  std::tie(y.indices, grid) = read_indices(path);
  if (const Extents wanted(y.shape.begin(), y.shape.end() - 1); grid != wanted) {
    throw Error(path + " is " + spell_shape(grid) + ", but the output's grid is " + spell_shape(wanted));
  }
  std::vector<std::int64_t> named = {-1};
  for (std::int64_t pixel = 0; pixel < pixels_of(y.shape); ++pixel) {
    const std::int64_t row = index_at(*y.indices, pixel);
    if (row >= 0 && (!rows || row < *rows)) named.push_back(row);
  }
  std::ranges::sort(named);
  if (const auto twice = std::ranges::adjacent_find(named); twice != named.end()) {
    throw Error(path + " names row " + std::to_string(*twice) + " twice, which leaves open what is stored there");
  }
  y.pixels.shape.rows = rows.value_or(named.back() + 1);
}

void read_gradient(ConvArray& y, const std::string& path, const std::string& type_name) {
  const Extents wanted = y.shape;
  y = read_array(path, type_name);
  if (y.shape != wanted) throw Error(path + " is " + spell_shape(y.shape) + ", but Y is " + spell_shape(wanted));
}

}  // namespace

std::int64_t ConvArray::row_of(std::int64_t pixel) const {
  const std::int64_t row = indices ? index_at(*indices, pixel) : pixel;
  return row >= 0 && row < pixels.shape.rows ? row : -1;
}

std::int64_t pixels_of(const Extents& shape) {
  return std::accumulate(shape.begin(), shape.end() - 1, std::int64_t{1}, std::multiplies<>());
}

harness::Problem ConvInputs::forward_product() const {
  harness::Problem problem = {.type = first().pixels.shape.type, .m = pixels_of(y.shape), .n = w.shape[0]};
  problem.k = pixels_of({w.shape.begin() + 1, w.shape.end()}) * w.shape.back();
  problem.other_b_type = second().pixels.shape.type;
  problem.other_d_type = result().pixels.shape.type;
  return problem;
}

harness::Problem ConvInputs::product() const {
  harness::Problem problem = forward_product();
  if (pass == ops::ConvPass::forward) return problem;
  problem.k = pass == ops::ConvPass::weight_gradient ? problem.m : pixels_of(w.shape) / options.groups;
  problem.m = pixels_of(result().shape);
  problem.n = result().shape.back();
  return problem;
}

void ConvInputOptions::declare(Arguments& arguments) {
  arguments.add("INPUT", operands, "X.npy (NxHxWxC) and W.npy (KxRxSxC/groups), or their shapes for random ones")
      .required();
  arguments.add("--stride", stride, "One number, or one for each spatial axis (default 1)").value("N");
  arguments.add("--padding", padding, "Zeros on both sides, likewise (default 0)").value("N");
  arguments.add("--dilation", dilation, "Between a filter's taps, likewise (default 1)").value("N");
  arguments.add("--groups", groups, "Each filter has the channels of one of so many groups (default 1)").value("N");
  arguments.add("--gradient", gradient, "Compute the gradient for X or for W, of which only the shape then counts")
      .choices({"input", "weight"});
  arguments.add("--dy", dy, "The gradient of Y, from which it does that (default: random)").value("DY.npy");
  arguments.add("--type", type, "The inputs' type; converts files (default: theirs, or bf16)")
      .choices(harness::input_type_names());
  arguments.add("--out-type", out_type, "The result's (default: s32 for integers, bf16 for fp8, else the inputs')")
      .choices(harness::output_type_names());
  arguments.add("--gather", gather, "For each pixel of an NxHxW grid, its row of X, which is then rows x C; or -1")
      .value("I.npy");
  arguments.add("--scatter", scatter, "For each output pixel, its row of Y, which is then rows x K; or -1")
      .value("J.npy");
  arguments.add("--output-rows", output_rows, "How many rows that has (default: up to the greatest index)").value("N");
}

ConvInputs ConvInputOptions::read(const ConvOptions& choices) const {
  if (operands.size() != 2) throw Error("conv takes two files or shapes, X and W");
  if (output_rows && (scatter.empty() || *output_rows < 0))
    throw Error("--output-rows takes a count, and goes with --scatter");
  if (gradient.empty() && !dy.empty()) throw Error("--dy goes with --gradient");
  if (!gradient.empty() && !(gather.empty() && scatter.empty())) throw Error("--gradient goes with no indices");
  ConvInputs inputs = {read_array(operands[0], type), read_array(operands[1], type), {}, choices};
  auto& [x, w, y, options, pass] = inputs;
  if (!gradient.empty()) pass = gradient == "input" ? ops::ConvPass::input_gradient : ops::ConvPass::weight_gradient;
  if (!gather.empty()) gather_from(x, gather, operands[0]);
  const std::size_t axes = std::max<std::size_t>(x.shape.size(), 2) - 2;
  options.stride = for_each_axis("--stride", stride, axes);
  options.padding = for_each_axis("--padding", padding, axes);
  options.dilation = for_each_axis("--dilation", dilation, axes);
  options.groups = groups;
  y.shape =
      conv_output_shape({nullptr, x.pixels.shape.type, x.shape}, {nullptr, w.pixels.shape.type, w.shape}, options);
  const Type given = (pass == ops::ConvPass::input_gradient ? w : x).pixels.shape.type;
  y.pixels.shape = dense(given, ops::Images("Y", {nullptr, given, y.shape}).pixels(), y.shape.back());
  if (!dy.empty()) read_gradient(y, dy, type);

  const auto word_of = [&](const ConvArray& array) { return &array == &y ? dy : operands[&array == &x ? 0 : 1]; };
  const Type left = inputs.first().pixels.shape.type, right = inputs.second().pixels.shape.type;
  if (left != right && (bits(left) != 8 || bits(right) != 8)) {
    throw Error(word_of(inputs.first()) + " is " + name(left) + " but " + word_of(inputs.second()) + " is " +
                name(right) + "; pass --type to convert both");
  }
  (pass == ops::ConvPass::forward          ? y
   : pass == ops::ConvPass::input_gradient ? x
                                           : w)
      .pixels.shape.type = out_type.empty() ? harness::result_type(left) : harness::parse_output_type(out_type);
  if (!scatter.empty()) scatter_to(y, scatter, output_rows);
  return inputs;
}

}  // namespace heddle::cli
