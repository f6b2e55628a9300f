// Convolutions and gathered products against direct sums. Inputs are small integers in a sea of NaN, or of a large
// integer, so every sum is exact, and anything read or written out of place shows.
#include "ops/conv/conv.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "ops/gemm/gemm.hpp"
#include "ops/guarded_memory.hpp"
#include "ops/test_device.hpp"
#include "support.hpp"

namespace heddle {
namespace {

using test::device;
using test::Memory;
using test::on_gpu;
using test::random_indices;
using test::small_integer;
using test::throws;
using Shape = std::vector<std::int64_t>;

i64 product(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), i64{1}, std::multiplies<>()); }

/// Images whose rows of pixels may be padded, or the table of a sparse grid.
struct Pictures {
  Shape shape, strides;
  std::vector<int> indices;
  i64 table_rows;
  Memory memory, index_memory;

  Pictures(runtime::Device& on, Type type, const Shape& extents, int row_padding, bool sparse, std::mt19937& random)
      : shape(extents),
        strides(strides_of(extents, sparse ? 0 : row_padding)),
        table_rows(pixels() * 3 / 4),
        memory(on, type, shape[0] * strides[0]),
        index_memory(on, Type::s32, pixels()) {
    if (sparse) indices = random_indices(random, pixels(), table_rows);
    for (std::size_t i = 0; i < indices.size(); ++i) index_memory.set(static_cast<i64>(i), indices[i]);
    index_memory.upload();
  }

  static Shape strides_of(const Shape& extents, int row_padding) {
    Shape all(extents.size(), 1);
    for (std::size_t d = all.size() - 1; d-- > 0;)
      all[d] = all[d + 1] * extents[d + 1] + (d + 3 == all.size() ? row_padding : 0);
    return all;
  }

  [[nodiscard]] i64 pixels() const { return product({shape.begin(), shape.end() - 1}); }
  [[nodiscard]] std::optional<PixelIndices> sparse() const {
    if (indices.empty()) return std::nullopt;
    return PixelIndices{static_cast<const int*>(index_memory.data()), table_rows};
  }

  /// The offset of a pixel, given by its number, if it exists.
  [[nodiscard]] std::optional<i64> find(i64 pixel) const {
    if (!indices.empty()) {
      if (indices[pixel] < 0 || indices[pixel] >= table_rows) return std::nullopt;
      return indices[pixel] * shape.back();
    }
    i64 offset = 0;
    for (std::size_t d = shape.size() - 1; d-- > 0; pixel /= shape[d]) offset += pixel % shape[d] * strides[d];
    return offset;
  }

  /// Returns the values, densely, with zeros for the pixels that do not exist.
  std::vector<int> randomize(std::mt19937& random) {
    std::vector<int> values(product(shape));
    for (i64 i = 0; i < std::ssize(values); ++i) {
      if (const auto at = find(i / shape.back()))
        memory.set(*at + i % shape.back(), values[i] = static_cast<int>(small_integer(random)));
    }
    memory.upload();
    return values;
  }
};

struct Case {
  Shape x;
  Shape w;  ///< Without the channels.
  std::vector<int> stride = {1}, padding = {0}, dilation = {1};
  std::string plan = {};
  Type type = Type::bf16;
  int arch = 90;
  int x_padding = 0, y_padding = 0;
  bool gathers = false, scatters = false, relu_with_bias = false;
  ops::ConvPass pass = ops::ConvPass::forward;
  int groups = 1;
  bool residual = false;  ///< With `relu_with_bias`, whether a matrix is added too.
};

constexpr ops::ConvPass of_input = ops::ConvPass::input_gradient, of_weight = ops::ConvPass::weight_gradient;

/// The input pixel under a tap of an output pixel's window, unless that is in the padding.
std::optional<i64> pixel_under(const Case& test, const Shape& y, i64 pixel, i64 tap) {
  i64 number = 0, weight = 1;
  for (std::size_t d = y.size() - 2; d > 0; --d) {
    const auto of = [&](const std::vector<int>& numbers) { return numbers[std::min(d, numbers.size()) - 1]; };
    const i64 at = pixel % y[d] * of(test.stride) - of(test.padding) + tap % test.w[d] * of(test.dilation);
    if (at < 0 || at >= test.x[d]) return std::nullopt;
    number += at * weight;
    weight *= test.x[d];
    pixel /= y[d];
    tap /= test.w[d];
  }
  return number + pixel * weight;
}

/// Adds the product of two of the dense arrays to the third, which the pass computes, for every weight of every window.
void add_products(const Case& test, const Shape& y_shape, std::vector<int>& x, std::vector<int>& w,
                  std::vector<int>& y) {
  const i64 channels = test.x.back(), filters = test.w[0], taps = product(test.w) / filters;
  const i64 each = channels / test.groups;
  for (i64 window = 0; window < product(y_shape) / filters * taps; ++window) {
    const std::optional<i64> under = pixel_under(test, y_shape, window / taps, window % taps);
    for (i64 k = 0; under && k < filters; ++k) {
      int* const inputs = x.data() + *under * channels + k / (filters / test.groups) * each;
      int* const weights = w.data() + (k * taps + window % taps) * each;
      int& output = y[window / taps * filters + k];
      if (test.pass == ops::ConvPass::forward) output = std::inner_product(inputs, inputs + each, weights, output);
      for (i64 c = 0; test.pass == of_input && c < each; ++c) inputs[c] += output * weights[c];
      for (i64 c = 0; test.pass == of_weight && c < each; ++c) weights[c] += output * inputs[c];
    }
  }
}

/// With `sources`, it only adds the kernels that the case needs.
void check(const Case& test, std::vector<runtime::KernelSource>* sources = nullptr) {
  runtime::Device& on = test::device(test.arch);
  std::mt19937 random(static_cast<unsigned>(product(test.x)));
  Shape w_shape = test.w;
  w_shape.push_back(test.x.back() / test.groups);
  ConvOptions options{.stride = test.stride, .padding = test.padding, .dilation = test.dilation, .groups = test.groups};
  if (test.arch < 90 && on_gpu()) options.kernel = KernelFamily::ampere;
  const Shape y_shape = conv_output_shape({nullptr, test.type, test.x}, {nullptr, test.type, w_shape}, options);
  const Type output = is_integer(test.type) ? Type::s32 : bits(test.type) == 16 ? test.type : Type::f32;
  const auto type_of = [&](ops::ConvPass written_by) { return test.pass == written_by ? output : test.type; };
  Pictures x(on, type_of(of_input), test.x, test.x_padding, test.gathers, random);
  Pictures w(on, type_of(of_weight), w_shape, 0, false, random);
  Pictures y(on, type_of(ops::ConvPass::forward), y_shape, test.y_padding, test.scatters, random);
  Pictures& result = test.pass == of_input ? x : test.pass == of_weight ? w : y;
  const i64 rows = result.pixels(), cols = result.shape.back();
  Pictures bias(on, Type::f32, {1, 1, cols}, 0, false, random);
  Pictures residual(on, Type::bf16, {1, test.residual ? rows : 1, cols}, 0, false, random);
  options.gather = x.sparse();
  options.scatter = y.sparse();
  if (test.relu_with_bias)
    options.epilogue = {"relu(acc + b)", {{"b", matrix_view(bias.memory.data(), Type::f32, 1, cols)}}};
  if (test.residual) {
    options.epilogue.expression += " + r";
    options.epilogue.inputs.emplace_back("r", matrix_view(residual.memory.data(), Type::bf16, rows, cols));
  }
  const auto view_of = [&](const Pictures& pictures) {
    return ConstImageView{pictures.memory.data(), &pictures == &result ? output : test.type, pictures.shape,
                          pictures.strides};
  };
  const ops::ConvCall call(test.pass, view_of(x), view_of(w), view_of(y), options);
  const ops::Planner planner = ops::planner_for(describe(call), on.info());
  const ops::Plan plan = test.plan.empty() ? planner.best() : planner.complete(test.plan);
  if (sources != nullptr) return plan.add_kernels_to(*sources);

  SCOPED_TRACE(testing::PrintToString(test.x) + " by " + testing::PrintToString(test.w) + " " + name(test.type) + " " +
               tuning_key(describe(call)) + " " + plan.text);
  const auto values_of = [&](Pictures& pictures) {
    return &pictures == &result ? std::vector<int>(product(result.shape)) : pictures.randomize(random);
  };
  std::vector<int> xs = values_of(x), ws = values_of(w), ys = values_of(y);
  const std::vector<int> biases = values_of(bias), residuals = values_of(residual);
  result.memory.upload();
  test.plan.empty() ? ops::run(on, call) : ops::run(on, call, plan);
  test::finish(on);
  add_products(test, y_shape, xs, ws, ys);
  const std::vector<int>& sums = test.pass == of_input ? xs : test.pass == of_weight ? ws : ys;
  for (i64 i = 0; i < rows * cols; ++i) {
    const int value = test.relu_with_bias ? std::max(sums[i] + biases[i % cols], 0) : sums[i];
    if (const auto at = result.find(i / cols))
      result.memory.set(*at + i % cols, value + (test.residual ? residuals[i] : 0));
  }
  EXPECT_TRUE(result.memory.matches());
}

void check_all(const std::vector<Case>& cases) {
  std::vector<runtime::KernelSource> sources;
  for (const Case& test : cases) {
    if (on_gpu()) check(test, &sources);
  }
  device().prepare(sources);
  for (const Case& test : cases) check(test);
}

TEST(Conv, WindowsThatTmaGathers) {
  check_all({{{2, 11, 9, 64}, {40, 3, 3}, {1}, {1}, {1}, "128x48,cluster=2x1,blocks=1"},
             {{3, 13, 12, 72}, {24, 3, 2}, {2, 3}, {2, 0}, {2, 1}, "64x32,im2col=1,splits=3", Type::f16},
             {.x = {2, 5, 6, 7, 32},
              .w = {16, 2, 3, 3},
              .stride = {1, 2, 1},
              .padding = {1},
              .plan = "64x16,im2col=1,cluster_k=2",
              .type = Type::tf32,
              .x_padding = 8},
             {.x = {2, 70, 128}, .w = {32, 5}, .padding = {4}, .type = Type::s8, .relu_with_bias = true}});
}

TEST(Conv, WindowsThatThreadsGather) {
  check_all({{{2, 23, 20, 3}, {16, 7, 7}, {2}, {3}, {1}, "128x16,pingpong,blocks=1"},
             {{2, 9, 9, 24}, {48, 3, 3}, {1}, {1}, {1}, "128x48,im2col=0,stream=3,blocks=3,stages=3"},
             {{1, 4, 5, 6, 13}, {20, 3, 3, 3}, {1}, {1}, {1, 2, 1}, "", Type::s8},
             {.x = {1, 30, 30, 8}, .w = {8, 2, 2}, .stride = {9}, .type = Type::f16}});
}

TEST(Conv, TapsThatSharePatches) {
  check_all({{.x = {3, 11, 13, 136}, .w = {40, 3, 3}, .padding = {1}, .plan = "128x48,patch=2,cluster=2x1,blocks=1"},
             {.x = {2, 11, 13, 64},
              .w = {64, 3, 3},
              .padding = {1},
              .plan = "128x64,patch=2,tma_epilogue,blocks=1",
              .relu_with_bias = true,
              .pass = of_input,
              .residual = true},
             {.x = {2, 3, 9, 14, 32},
              .w = {16, 3, 3, 3},
              .padding = {1, 2, 1},
              .dilation = {1, 2, 1},
              .plan = "128x16,patch=1,pingpong,blocks=1",
              .type = Type::tf32}});
}

TEST(Conv, TheInputsGradient) {
  check_all(
      {{.x = {2, 9, 10, 24},
        .w = {72, 3, 3},
        .padding = {1},
        .relu_with_bias = true,
        .pass = of_input,
        .residual = true},
       {.x = {2, 9, 10, 16}, .w = {64, 3, 3}, .stride = {2}, .padding = {1}, .x_padding = 8, .pass = of_input},
       {.x = {2, 9, 8, 16}, .w = {32, 1, 1}, .stride = {2}, .relu_with_bias = true, .pass = of_input, .residual = true},
       {.x = {2, 23, 5}, .w = {3, 5}, .stride = {4}, .padding = {6}, .dilation = {2}, .arch = 80, .pass = of_input}});
}

TEST(Conv, FourPhasesInOneLaunch) {
  check_all({{.x = {3, 12, 14, 24},
              .w = {104, 3, 3},
              .stride = {2},
              .padding = {1},
              .plan = "64x24,pingpong,blocks=1",
              .relu_with_bias = true,
              .pass = of_input},
             {.x = {3, 12, 14, 128},
              .w = {128, 1, 2},
              .stride = {2},
              .plan = "64x64,pingpong,blocks=1",
              .pass = of_input,
              .groups = 16}});
}

// Its phases have one tap down, which lies in the padding for some of their pixels.
TEST(Conv, APhaseThatHasTheExtentsOfDYButIsShifted) {
  const Case test{.x = {2, 6, 9, 16},
                  .w = {64, 2, 3},
                  .stride = {2, 1},
                  .padding = {1},
                  .dilation = {3, 1},
                  .plan = "64x16,patch=1",
                  .pass = of_input};
  EXPECT_TRUE(throws([&] { check(test); }, "patches need"));
}

TEST(Conv, TheWeightsGradient) {
  check_all({{.x = {3, 13, 12, 64},
              .w = {24, 3, 2},
              .stride = {2},
              .padding = {1},
              .plan = "128x24,splits=2",
              .pass = of_weight},
             {.x = {2, 4, 5, 6, 48},
              .w = {16, 2, 3, 3},
              .padding = {1},
              .dilation = {1, 2, 1},
              .plan = "192x16",
              .pass = of_weight},
             {.x = {3, 14, 13, 72},
              .w = {80, 3, 3},
              .padding = {1},
              .plan = "576x64,filter_rows,splits=1",
              .pass = of_weight},
             {.x = {1, 5, 80, 8}, .w = {8, 3, 3}, .padding = {2, 3}, .dilation = {2, 3}, .pass = of_weight},
             {.x = {2, 23, 20, 3}, .w = {16, 7, 7}, .stride = {2}, .padding = {3}, .pass = of_weight}});
}

TEST(Conv, Groups) {
  std::vector<Case> cases;
  for (const ops::ConvPass pass : {ops::ConvPass::forward, of_input, of_weight}) {
    cases.push_back({.x = {2, 6, 7, 168}, .w = {168, 3, 3}, .padding = {1}, .pass = pass, .groups = 7});
    cases.push_back({.x = {2, 19, 76}, .w = {38, 2}, .type = Type::tf32, .arch = 80, .pass = pass, .groups = 19});
  }
  check_all(cases);
}

TEST(Conv, Depthwise) {
  check_all({{.x = {2, 9, 14, 126},
              .w = {126, 3, 3},
              .padding = {1},
              .x_padding = 2,
              .relu_with_bias = true,
              .groups = 126,
              .residual = true},
             {.x = {2, 9, 19, 35},
              .w = {35, 3, 5},
              .stride = {2},
              .padding = {1, 2},
              .arch = 80,
              .pass = of_input,
              .groups = 35},
             {.x = {5, 9, 19, 35},
              .w = {35, 3, 3},
              .stride = {1, 2},
              .padding = {2},
              .dilation = {2, 1},
              .plan = "2x4,depthwise,splits=2",
              .type = Type::f32,
              .pass = of_weight,
              .groups = 35}});
}

TEST(Conv, OnAmpere) {
  check_all({{.x = {2, 11, 9, 40}, .w = {40, 3, 3}, .padding = {1}, .arch = 80, .relu_with_bias = true},
             {.x = {2, 12, 10, 3}, .w = {9, 5, 3}, .stride = {2}, .padding = {2}, .type = Type::tf32, .arch = 86},
             {.x = {1, 4, 5, 6, 5}, .w = {20, 3, 3, 3}, .padding = {1}, .type = Type::s8, .arch = 86, .x_padding = 3}});
}

TEST(Conv, OneChannelIntoPaddedRowsLeavesThePaddingAlone) {
  check_all({{.x = {2, 9, 10, 1}, .w = {1, 3, 3}, .type = Type::f16, .y_padding = 5},
             {.x = {2, 9, 10, 16}, .w = {16, 1, 1}, .arch = 80, .x_padding = 8, .y_padding = 8}});
}

TEST(Conv, ABatchInvariantCallSumsOverTheSameKForAnyCountOfImages) {
  const auto k_of = [](std::int64_t count, SumOrder order) {
    const auto at = [](std::uintptr_t slot) { return std::bit_cast<void*>(slot << 32); };
    // These are the upper 32 rows of images with 40, so two of them have a gap between them.
    const ImageView x{at(1), Type::f16, {count, 32, 32, 3}, {40 * 32 * 3, 32 * 3, 3, 1}};
    const ImageView w{at(2), Type::f16, {8, 3, 3, 3}}, y{at(3), Type::f16, {count, 30, 30, 8}};
    return describe(ops::ConvCall(x, w, y, {.sum_order = order})).main_product().k;
  };
  EXPECT_NE(k_of(1, SumOrder::repeatable), k_of(2, SumOrder::repeatable));
  EXPECT_EQ(k_of(1, SumOrder::batch_invariant), k_of(2, SumOrder::batch_invariant));
}

TEST(Conv, SparseVoxelsWithBadIndices) {
  check_all(
      {{.x = {2, 4, 5, 6, 32}, .w = {32, 3, 3, 3}, .padding = {1}, .plan = "128x32", .gathers = true, .scatters = true},
       {.x = {2, 4, 5, 6, 3}, .w = {10, 3, 3, 3}, .padding = {1}, .arch = 80, .gathers = true, .scatters = true},
       {.x = {1, 9, 9, 16}, .w = {8, 1, 1}, .gathers = true}});
}

TEST(Conv, RandomProblems) {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<Case> cases(on_gpu() ? 40 : 3);
  for (Case& test : cases) {
    const int axes = up_to(3);
    test = {{up_to(3)}, {up_to(on_gpu() ? 150 : 40)}, {}, {}, {}};
    for (int axis = 0; axis < axes; ++axis) {
      test.w.push_back(up_to(3));
      test.stride.push_back(up_to(3));
      test.padding.push_back(up_to(3) - 1);
      test.dilation.push_back(up_to(2));
      test.x.push_back(4 + up_to(on_gpu() ? 60 / axes : 8));
    }
    test.x.push_back(up_to(2) == 1 ? up_to(40) : 16 * up_to(8));
    test.type = std::array{Type::f16, Type::bf16, Type::tf32, Type::s8}[random() % 4];
    test.arch = up_to(3) == 1 ? 80 : 90;
    test.gathers = up_to(4) == 1;
    test.scatters = up_to(4) == 1;
    test.y_padding = up_to(4) == 1 ? up_to(9) : 0;
  }
  check_all(cases);
}

TEST(Conv, RandomPassesWithGroups) {
  std::mt19937 random(3);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<Case> cases(on_gpu() ? 90 : std::getenv("HEDDLE_LONG_TESTS") != nullptr ? 45 : 3);
  int count = 0;
  for (Case& test : cases) {
    const int axes = std::array{1, 2, 2, 2, 3}[random() % 5], kind = up_to(4);
    const bool keeps_extents = up_to(2) == 1;
    const int groups = kind <= 2 ? 1 : up_to(kind == 3 ? 12 : 140);
    const auto in_group = [&] {
      return kind == 4 ? 1 : up_to(4) == 1 ? up_to(20) : (kind == 3 ? 8 : 16) * up_to(kind == 3 ? 3 : 9);
    };
    test = {.x = {up_to(3)},
            .w = {groups * in_group()},
            .stride = {},
            .padding = {},
            .dilation = {},
            .pass = static_cast<ops::ConvPass>(count++ % 3),
            .groups = groups};
    for (int axis = 0; axis < axes; ++axis) {
      test.w.push_back(keeps_extents ? 3 : up_to(4));
      test.stride.push_back(keeps_extents ? 1 : up_to(axes == 3 ? 2 : 3));
      test.dilation.push_back(up_to(2));
      test.padding.push_back(keeps_extents ? test.dilation.back() : up_to(4) - 1);
      test.x.push_back(6 + up_to(axes == 3 ? 2 : (on_gpu() ? 48 : 12) / (axes * axes / 2 + 1)));
    }
    for (int axis = axes; test.pass == of_input && count % 2 == 0 && axis > std::max(axes - 2, 0); --axis) {
      test.stride[axis - 1] = 2;
      test.x[axis] += test.x[axis] % 2;
    }
    const bool is_stem = kind == 1 && !keeps_extents && up_to(2) == 1;
    test.x.push_back(is_stem ? up_to(3) : groups * in_group());
    if (is_stem) {
      test.stride.back() = 2;
      test.dilation.back() = 1;
      test.w.back() += 2;
    }
    test.type = std::array{Type::f16, Type::bf16, Type::bf16, Type::bf16, Type::tf32, Type::s8}[random() % 6];
    test.arch = up_to(5) == 1 ? 80 : 90;
    test.x_padding = up_to(5) == 1 ? up_to(8) : 0;
    test.relu_with_bias = test.pass != of_weight && up_to(3) == 1;
    test.residual = test.relu_with_bias && up_to(2) == 1;
  }
  check_all(cases);
}

TEST(Conv, AnInputOfOverTwoToThe32Elements) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  const Shape shape = {1, 16, 1920, 1080, 256};
  const runtime::Buffer x(device(), product(shape)), w(device(), 27 * 256 * 16),
      y(device(), product(shape) / 256 * 16 * 4);
  x.fill(1);
  w.fill(1);
  device().fill(static_cast<u8*>(x.data()) + x.size() - 256, 3, 256);
  for (const KernelFamily kernel : {KernelFamily::hopper, KernelFamily::ampere}) {
    y.fill(0xff);
    conv({x.data(), Type::s8, shape}, {w.data(), Type::s8, {16, 3, 3, 3, 256}},
         {y.data(), Type::s32, {1, 16, 1920, 1080, 16}}, {.padding = {1}, .kernel = kernel});
    int last = 0;
    device().download(&last, static_cast<u8*>(y.data()) + y.size() - 4, 4);
    EXPECT_EQ(last, (7 + 3) * 256);
  }
}

TEST(Conv, AWrongArgumentIsNamedAndNothingIsWritten) {
  const Memory input(device(), Type::f16, 4096), result(device(), Type::f16, 4096);
  result.upload();
  const auto refused = [&](const auto& spoil, const char* words) {
    ImageView x{input.data(), Type::f16, {2, 8, 8, 3}}, w{input.data(), Type::f16, {4, 3, 3, 3}},
        y{result.data(), Type::f16, {2, 6, 6, 4}};
    ConvOptions options;
    spoil(x, w, y, options);
    return throws([&] { ops::run(device(), ops::ConvCall(x, w, y, options)); }, words);
  };
  EXPECT_TRUE(refused([](auto& x, auto&...) { x.shape = {8, 8}; }, "conv: X has 2 dimensions"));
  EXPECT_TRUE(refused([](auto& x, auto&...) { x.shape[3] = 4; }, "X has 4 channels, but W has 3"));
  EXPECT_TRUE(refused([](auto& x, auto&...) { x.strides = {192, 8, 1, 64}; }, "channels last"));
  EXPECT_TRUE(refused([](auto& x, auto&...) { x.data = nullptr; }, "conv: X is 128x3 but its pointer is null"));
  EXPECT_TRUE(refused([](auto& x, auto&...) { x.shape = {1 << 20, 1 << 20, 8, 3}; }, "its pixels and its channels"));
  EXPECT_TRUE(refused([](auto&, auto& w, auto&...) { w.type = Type::bf16; }, "X is f16 and W is bf16"));
  EXPECT_TRUE(refused([](auto&, auto& w, auto&...) { w.shape[1] = 9; }, "W reaches over 9 pixels"));
  EXPECT_TRUE(refused([](auto&, auto&, auto& y, auto&) { y.shape[1] = 8; }, "Y is 2x8x6x4, but the result is 2x6x6x4"));
  EXPECT_TRUE(refused([](auto&, auto&, auto& y, auto&) { y.strides = {144, 20, 4, 1}; }, "pixels overlap"));
  EXPECT_TRUE(refused([](auto& x, auto&, auto& y, auto&) { x.data = y.data; }, "Y overlaps X"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.stride = {0}; }, "stride is 0"));
  EXPECT_TRUE(
      refused([](auto&, auto&, auto&, auto& options) { options.padding = {0, 0, 0}; }, "padding has 3 numbers"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.gather = PixelIndices{nullptr, 5}; },
                      "the indices that gather"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.workspace = Workspace{}; },
                      "the workspace has 0 bytes"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.groups = 0; }, "groups is 0"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.groups = 3; }, "do not divide into 3 groups"));
  EXPECT_TRUE(refused([](auto&, auto&, auto&, auto& options) { options.groups = 2; }, "W has 3 for each of 2 groups"));

  const auto gradient_is_refused = [&](ops::ConvPass pass, const auto& spoil, const char* words) {
    ImageView x{(pass == of_input ? result : input).data(), Type::f16, {2, 8, 8, 3}};
    ImageView w{(pass == of_weight ? result : input).data(), Type::f16, {4, 3, 3, 3}},
        y{input.data(), Type::f16, {2, 6, 6, 4}};
    ConvOptions options;
    spoil(y, options);
    return throws([&] { ops::run(device(), ops::ConvCall(pass, x, w, y, options)); }, words);
  };
  for (const ops::ConvPass pass : {of_input, of_weight}) {
    EXPECT_TRUE(gradient_is_refused(pass, [](auto& y, auto&) { y.shape[2] = 5; }, "_gradient: dY is 2x6x5x4, but"));
    EXPECT_TRUE(gradient_is_refused(pass, [&](auto& y, auto&) { y.data = result.data(); }, "overlaps dY"));
    EXPECT_TRUE(gradient_is_refused(pass, [](auto& y, auto&) { y.data = nullptr; }, "its pointer is null"));
    EXPECT_TRUE(gradient_is_refused(pass, [](auto&, auto& options) { options.gather.emplace(); }, "neither gathers"));
  }
  EXPECT_TRUE(gradient_is_refused(of_weight, [](auto&, auto& options) { options.epilogue = {"acc"}; }, "no epilogue"));
  EXPECT_TRUE(gradient_is_refused(of_weight, [](auto& y, auto&) { y.strides = {180, 30, 4, 1}; }, "must lie evenly"));
  test::finish();
  EXPECT_TRUE(result.matches());
}

TEST(Gemm, GathersAndScattersRows) {
  for (const auto& [arch, k, skew] : {std::array{90, 136, 0}, {90, 37, 1}, {80, 70, 0}}) {
    runtime::Device& on = test::device(arch);
    std::mt19937 random(k);
    constexpr i64 m = 150, n = 40, a_rows = 90, d_rows = 200;
    std::vector<int> from = random_indices(random, m, a_rows);
    const std::vector<int> to = random_indices(random, m, d_rows);
    from[7] = from[8] = 3;
    Memory a(on, Type::f16, a_rows * k, skew), b(on, Type::f16, k * n), d(on, Type::f32, d_rows * n),
        indices(on, Type::s32, 2 * m);
    for (i64 i = 0; i < a_rows * k; ++i) a.set(i, small_integer(random));
    for (i64 i = 0; i < k * n; ++i) b.set(i, small_integer(random));
    for (i64 i = 0; i < 2 * m; ++i) indices.set(i, i < m ? from[i] : to[i - m]);
    for (const Memory* memory : {&a, &b, &d, &indices}) memory->upload();
    const auto* const first = static_cast<const int*>(indices.data());
    ops::gemm(on, matrix_view(a.data(), Type::f16, a_rows, k), matrix_view(b.data(), Type::f16, k, n),
              matrix_view(d.data(), Type::f32, d_rows, n),
              {.alpha = 2, .a_rows = Indices{first, m}, .d_rows = Indices{first + m, m}});
    test::finish(on);
    for (i64 i = 0; i < m * n; ++i) {
      const int source = from[i / n], target = to[i / n];
      double sum = 0;
      for (i64 j = 0; source >= 0 && source < a_rows && j < k; ++j) sum += a.get(source * k + j) * b.get(j * n + i % n);
      if (target >= 0 && target < d_rows) d.set(target * n + i % n, 2 * sum);
    }
    EXPECT_TRUE(d.matches()) << arch << ' ' << k;
  }
}

TEST(Divisor, DividesEveryNumberBelowTwoToThe31) {
  std::mt19937 random(2);
  for (int round = 0; round < 100000; ++round) {
    const u32 divisor = 1 + (random() >> (1 + random() % 31)) % 0x7fffffff;
    const u32 number = round % 2 == 0 ? random() >> 1 : 0x7fffffff / divisor * divisor - round % 4 / 2;
    u32 quotient = number;
    ASSERT_EQ(detail::Divisor(divisor).take_from(quotient), number % divisor) << number << " / " << divisor;
    ASSERT_EQ(quotient, number / divisor);
  }
}

}  // namespace
}  // namespace heddle
