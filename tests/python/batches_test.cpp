// Folding a batch must pair the same rows of the same matrices as looping over all of it would.
#include "batches.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace heddle::python {
namespace {

using Shape = std::vector<std::int64_t>;

char memory[1];

/// Bytes, with rows of one element. `steps` has the batch's and then the rows'.
Operand operand(const Shape& steps, std::int64_t m, bool has_m = true) {
  Operand made{.matrix = {memory, Type::u8, steps.back() == 0 ? 1 : m, 1, steps.back()}, .has_m = has_m};
  std::copy(steps.begin(), steps.end() - 1, made.steps.begin());
  return made;
}

/// For each row of the result, where each operand's part starts.
std::vector<Shape> rows_of(const Batches& batches, const std::vector<Operand>& operands) {
  std::vector<Shape> rows;
  for (std::int64_t call = 0; call < batches.calls(); ++call) {
    const MatrixView d = batches.view(operands.back(), call);
    for (std::int64_t index = 0; index < d.batch * d.rows; ++index) {
      Shape& row = rows.emplace_back();
      for (const Operand& each : operands) {
        const MatrixView view = batches.view(each, call);
        EXPECT_TRUE(view.batch == 1 || view.batch == d.batch);
        EXPECT_TRUE(view.rows == 1 || view.rows == d.rows);
        row.push_back(static_cast<char*>(view.data) - memory + index / d.rows % view.batch * view.batch_stride +
                      index % d.rows % view.rows * view.row_stride);
      }
    }
  }
  std::ranges::sort(rows);
  return rows;
}

TEST(Batches, PairTheSameRowsAsALoop) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 2000; ++trial) {
    Shape extents(1 + random() % 5);
    for (std::int64_t& extent : extents) extent = 1 + static_cast<int>(random() % 3);
    std::vector<Shape> steps(3, Shape(extents.size()));  // B, A and D.
    for (std::size_t i = 0; i < steps.size(); ++i) {
      std::vector<std::size_t> order(extents.size());
      std::iota(order.rbegin(), order.rend(), 0);
      if (random() % 3 == 0) std::ranges::shuffle(order, random);
      std::int64_t step = random() % 8 == 0 ? -1 : 1;
      for (const std::size_t axis : order) {
        const bool repeats = i == 0 ? axis + 1 == extents.size() || random() % 2 == 0 : i == 1 && random() % 8 == 0;
        if (repeats || extents[axis] == 1) continue;
        steps[i][axis] = step;
        step = step * extents[axis] + static_cast<int>(random() % 8 == 0) * step;
      }
    }

    std::vector<Shape> expected(std::reduce(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies()),
                                Shape(3));
    for (std::size_t index = 0; index < expected.size(); ++index) {
      auto rest = static_cast<std::int64_t>(index);
      for (std::size_t axis = 0; axis < extents.size(); rest /= extents[axis++]) {
        for (std::size_t i = 0; i < 3; ++i) expected[index][i] += rest % extents[axis] * steps[i][axis];
      }
    }
    std::ranges::sort(expected);

    const std::int64_t m = extents.back();
    std::vector operands{operand(steps[0], m, false), operand(steps[1], m), operand(steps[2], m)};
    const Batches batches({extents.data(), extents.size() - 1}, m, operands);
    ASSERT_EQ(rows_of(batches, operands), expected) << "trial " << trial;
  }
}

TEST(Batches, TakeFewCalls) {
  const auto fold = [](const Shape& b, const Shape& a) {
    std::vector operands{operand(b, 5, false), operand(a, 5), operand({15, 5, 1}, 5)};
    const Batches batches(Shape{2, 3}, 5, operands);
    return Shape{batches.calls(), operands[2].matrix.batch, operands[2].matrix.rows};
  };
  EXPECT_EQ(fold({0, 0, 0}, {15, 5, 1}), (Shape{1, 1, 30}));  // A linear layer is one product.
  EXPECT_EQ(fold({3, 1, 0}, {15, 5, 1}), (Shape{1, 6, 5}));
  EXPECT_EQ(fold({1, 0, 0}, {15, 5, 1}), (Shape{1, 2, 15}));  // Grouped queries share their keys.
  EXPECT_EQ(fold({3, 1, 0}, {15, 1, 3}), (Shape{2, 3, 5}));   // Heads that lie within each token.
}

}  // namespace
}  // namespace heddle::python
