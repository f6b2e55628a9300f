// The kernels that a layer's first call compiles must serve it at every other size. None of this compiles a kernel.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "ops/layer.hpp"

namespace heddle::test {
namespace {

using Texts = std::set<std::string>;
using Extent = i64 Layer::*;

Texts texts_of(const std::vector<runtime::KernelSource>& sources) {
  Texts texts;
  for (const runtime::KernelSource& source : sources) texts.insert(source.text);
  return texts;
}

struct AtOneSize {
  std::string description;
  Texts compiled;  ///< By a first call of this size, whatever its own plan is.
  Texts needed;    ///< By the stand-in of a later call of this size.
};

AtOneSize plan_at(const Layer& layer) {
  const runtime::DeviceInfo device = runtime::nominal_device(layer.arch);
  const ops::Planner planner = LayerCall(layer).planner(device);
  const ops::Plan plan = planner.best();
  AtOneSize result{to_string(layer) + " plan=" + plan.text, texts_of(planner.stand_in_kernels()), {}};
  const std::optional<ops::Plan> stand_in = plan.stand_in();
  EXPECT_TRUE(stand_in) << result.description << " has no stand-in";
  if (stand_in) result.needed = texts_of(stand_in->kernels());
  return result;
}

testing::AssertionResult any_serves_all(Layer layer, Extent extent, const std::vector<i64>& sizes) {
  std::vector<AtOneSize> all;
  for (const i64 size : sizes) {
    layer.*extent = size;
    all.push_back(plan_at(layer));
  }
  // Where an operand is not aligned, both families compete on Hopper.
  const bool has_two_products = layer.operation == Operation::chain || layer.operation == Operation::moe;
  const int phases = layer.pass == ops::ConvPass::input_gradient ? layer.stride * layer.stride : 1;
  const int arranging = layer.operation == Operation::conv ? 1 : 0;
  const std::size_t most = (has_two_products ? 2 : phases) * (layer.arch == 90 ? 13 : 7) + arranging;
  for (const AtOneSize& first : all) {
    if (first.compiled.size() > most)
      return testing::AssertionFailure() << first.description << " has " << first.compiled.size() << " stand-ins";
    for (const AtOneSize& later : all) {
      if (!std::ranges::includes(first.compiled, later.needed))
        return testing::AssertionFailure() << "after " << first.description << "\n  waits " << later.description;
    }
  }
  return testing::AssertionSuccess();
}

/// Rows are padded to 16 bytes, so that no size changes whether an operand is aligned.
void expect_no_wait(Extent extent, unsigned seed, i64 least, bool (*applies)(const Layer&)) {
  std::mt19937 random(seed);
  for (int tried = 0; tried < 100;) {
    Layer layer = random_layer(random);
    layer.pitch = harness::Pitch::padded;
    const bool is_conv = layer.operation == Operation::conv;
    layer.m = is_conv ? any_of(random, {7, 56}) : any_of(random, {16, 300, 4096});
    layer.n = any_of(random, {16, 64, 1024, 4096});
    layer.k = is_conv ? any_of(random, {3, 24, 64, 256}) : any_of(random, {64, 256, 4096});
    if (is_conv && layer.taps == 1) layer.k = 64;  // Otherwise a single pixel would be aligned, and several not.
    layer.inner = any_of(random, {64, 256, 2048});
    if (!applies(layer)) continue;
    ++tried;
    std::vector<i64> sizes = {least, least + 1};
    const bool is_short = is_conv || extent == &Layer::batch;
    for (const unsigned range : {16, 64, 256, 1024, 4096, 32768}) {
      if (!is_short || range <= 256) sizes.push_back(least + static_cast<i64>(random() % range));
    }
    EXPECT_TRUE(any_serves_all(layer, extent, sizes));
  }
}

bool is_gemm(const Layer& layer) { return layer.operation == Operation::gemm; }

TEST(AnySize, EveryLayerHasAPlanWhoseStandInItsFirstCallCompiles) {
  std::mt19937 random(7);
  for (int round = 0; round < 3000; ++round) {
    Layer layer = random_layer(random);
    const bool is_conv = layer.operation == Operation::conv;
    layer.n = any_of(random, {1, 8, 101, 700, 5000});
    layer.k = is_conv ? any_of(random, {1, 3, 24, 100, 256}) : any_of(random, {1, 40, 1001, 4096, 30000});
    layer.batch = any_of(random, {1, 1, 1, 3, 200});
    layer.m = is_conv ? any_of(random, {1, 14, 56}) : any_of(random, {1, 8, 101, 700, 5000});
    EXPECT_NO_THROW(EXPECT_TRUE(any_serves_all(layer, &Layer::m, {layer.m}))) << to_string(layer);
  }
}

TEST(AnySize, OfTheBatchInEveryPassOfAConvolution) {
  std::mt19937 random(8);
  for (int round = 0; round < 150; ++round) {
    Layer layer{.operation = Operation::conv,
                .m = any_of(random, {7, 14, 56}),
                .taps = any_of(random, {1, 3, 3, 7}),
                .type = any_of(random, {Type::bf16, Type::bf16, Type::tf32}),
                .arch = any_of(random, {90, 90, 80}),
                .pass = static_cast<ops::ConvPass>(round % 3),
                .conv_groups = any_of(random, {1, 1, 6, 96}),
                .stride = any_of(random, {1, 1, 2})};
    const auto channels = [&] {
      return layer.conv_groups == 96 ? 96 : layer.conv_groups * any_of(random, {4, 24, 64, 256});
    };
    layer.k = channels();
    layer.n = channels();
    if (layer.pass != ops::ConvPass::weight_gradient)
      layer.finish = any_of(random, {Finish::none, Finish::activation, Finish::heavy});
    EXPECT_TRUE(any_serves_all(layer, &Layer::batch, {1, 2, 7, 128}));
  }
}

TEST(AnySize, OfMOrOfAnImage) {
  expect_no_wait(&Layer::m, 1, 1, [](const Layer&) { return true; });
}

// A single row has no pitch, and so is aligned where two rows are not.
TEST(AnySize, OfMWhereRowsAreNotAligned) {
  std::mt19937 random(6);
  for (int round = 0; round < 100; ++round) {
    Layer layer = random_layer(random);
    layer.pitch = harness::Pitch::tight;
    layer.a_order = layer.d_order = Order::row;
    layer.n = any_of(random, {64, 135, 1002});
    layer.k = any_of(random, {33, 100, 1001});
    const i64 large = layer.operation == Operation::conv ? 100 : 5000;
    EXPECT_TRUE(any_serves_all(layer, &Layer::m, {2, 3, 16, large / 7, large}));
  }
}

TEST(AnySize, OfKAsInAWeightGradient) { expect_no_wait(&Layer::k, 2, 1, is_gemm); }

TEST(AnySize, OfN) {
  // Where the second half of an N-major B starts, and so its alignment, depends on N.
  expect_no_wait(&Layer::n, 3, 1, [](const Layer& layer) {
    return is_gemm(layer) && (layer.finish != Finish::gated || layer.b_order == Order::col);
  });
}

TEST(AnySize, OfTheBatch) {
  expect_no_wait(&Layer::batch, 4, 2, [](const Layer&) { return true; });
}

// On Hopper the Ampere kernel competes for a batch but not for one matrix, so its stand-ins come with the first batch.
TEST(AnySize, OfTheBatchWithOneIncluded) {
  expect_no_wait(&Layer::batch, 5, 1,
                 [](const Layer& layer) { return layer.arch != 90 || layer.operation == Operation::conv; });
}

TEST(AnySize, OfWhatTheGroupsDivide) {
  std::mt19937 random(8);
  for (int round = 0; round < 400; ++round) {
    Layer layer = random_layer_with_groups(random);
    layer.pitch = harness::Pitch::padded;
    for (const Extent each : {&Layer::m, &Layer::n, &Layer::k, &Layer::inner})
      layer.*each = any_of(random, {16, 64, 1024, 4096});
    const Extent divided = layer.axis == GroupsOf::n ? &Layer::n : layer.axis == GroupsOf::k ? &Layer::k : &Layer::m;
    EXPECT_NO_THROW(EXPECT_TRUE(any_serves_all(layer, divided, {1, 2, 17, 300, 5000, 70000}))) << to_string(layer);
  }
}

TEST(AnySize, ALinearLayerOnHopperHasThreeStandIns) {
  for (const Finish finish : {Finish::none, Finish::bias, Finish::activation, Finish::gated})
    EXPECT_EQ(plan_at({.n = 4096, .k = 4096, .output = Type::bf16, .finish = finish}).compiled.size(), 3U);
}

}  // namespace
}  // namespace heddle::test
