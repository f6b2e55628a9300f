// Runs a product with an epilogue, against references that are written out in C++. A product and an operand's storage
// are named as in gemm_case.hpp. Inputs are small integers and fractions, so only activations are not exact.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <random>

#include "harness/verify_epilogue.hpp"
#include "ops/gemm/gemm.hpp"
#include "ops/gemm_trial.hpp"
#include "ops/test_device.hpp"

namespace heddle::test {

/// What a reference sees. `up` moves to the other half of the columns.
struct Element {
  std::function<double(bool up)> acc;
  std::function<double(int input, bool up)> input;

  [[nodiscard]] double operator[](int index) const { return input(index, false); }
};
using Reference = std::function<double(const Element&)>;

struct Named {
  std::string name;
  std::string shape;  ///< Such as "1x96", or a number.
  std::string storage = "bf16";
  Reference reference = {};  ///< An output's, or that of each term of a reduction.
  double (*combine)(double, double) = nullptr;
  bool of_half = false;  ///< Whether a reduction's terms are half as wide as the product.
};

struct Fused {
  std::string expression;
  Reference reference;
  std::vector<Named> inputs = {};
  std::vector<Named> outputs = {};
  double tolerance = 0;  ///< Relative, before the result is rounded.
};

class FusedTrial {
 public:
  FusedTrial(const std::string& line, const Fused& fused) : test_(line), fused_(fused), options_(test_.options) {
    if (is_gated(fused.expression)) test_.d.view.cols /= 2;
    const Matrix* const a = &add(test_.a, true);
    const Matrix* const b = &add(test_.b, true);
    add(test_.d, false);
    const auto optional = [&](const std::optional<Placement>& placed, std::optional<ConstMatrixView>& view) {
      const Matrix* const matrix = placed ? &add(*placed, true) : nullptr;
      if (placed) view = matrix->view();
      return [=](i64 l, i64 i, i64 j) { return matrix != nullptr ? matrix->get(l, i, j) : 1; };
    };
    acc_ = [=, this, c = optional(test_.c, options_.c), a_scale = optional(test_.a_scale, options_.a_scale),
            b_scale = optional(test_.b_scale, options_.b_scale)](i64 l, i64 i, i64 j) {
      double sum = 0;
      for (i64 k = 0; k < test_.k; ++k) sum += a->get(l, i, k) * b->get(l, k, j);
      return options_.alpha * a_scale(l, i, 0) * b_scale(l, 0, j) * sum + options_.beta * c(l, i, j);
    };
    options_.epilogue.expression = fused.expression;
    for (const Named& input : fused.inputs) add_input(input);
    for (const Named& output : fused.outputs) {
      options_.epilogue.outputs.push_back({output.name, add(placement(output), false).view()});
    }
  }

  void check() {
    const MatrixView a = matrices_[0].view(), b = matrices_[1].view(), d = matrices_[2].view();
    const runtime::DeviceInfo device = test_.planned_device();
    const ops::Planner planner = ops::planner_for(ops::describe_gemm(a, b, d, options_), device);
    const ops::Plan plan = test_.plan_text.empty() ? planner.best() : planner.complete(test_.plan_text);
    ops::gemm(test_.device(), plan, a, b, d, options_);
    test::finish(test_.device());
    check_output(2, {"", "", "", fused_.reference});
    for (std::size_t i = 0; i < fused_.outputs.size(); ++i) {
      check_output(matrices_.size() - fused_.outputs.size() + i, fused_.outputs[i]);
    }
  }

 private:
  [[nodiscard]] Placement placement(const Named& operand) const {
    return Case(operand.shape + "x0 batch=" + std::to_string(test_.batch) + " D=" + operand.storage).d;
  }

  Matrix& add(const Placement& placed, bool is_input) {
    placements_.push_back(placed);
    Matrix& matrix = matrices_.emplace_back(placed, margin);
    if (is_input) matrix.fill([&](i64, i64) { return static_cast<int>(random_() % 7) - 3; });
    matrix.upload(test_.device());
    return matrix;
  }

  void add_input(const Named& input) {
    if (input.shape.find('x') == std::string::npos) {
      options_.epilogue.inputs.emplace_back(input.name, std::stod(input.shape));
      inputs_.emplace_back([number = std::stod(input.shape)](i64, i64, i64) { return number; });
      return;
    }
    const Matrix* const matrix = &add(placement(input), true);
    options_.epilogue.inputs.emplace_back(input.name, matrix->view());
    inputs_.emplace_back([=](i64 l, i64 i, i64 j) { return matrix->get(l, i, j); });
  }

  /// A reduction has a term for each element along the axes that its view lacks.
  [[nodiscard]] double expected(const Named& output, const MatrixView& view, i64 l, i64 i, i64 j) const {
    const i64 width = output.of_half ? test_.n / 2 : test_.n;
    const i64 matrices = test_.batch / view.batch, rows = test_.m / view.rows,
              cols = output.combine != nullptr ? width / view.cols : 1;
    double total = 0;
    for (i64 at = 0; at < matrices * rows * cols; ++at) {
      const i64 matrix = l + at / cols / rows, row = i + at / cols % rows, col = j + at % cols;
      const auto column = [&](bool up) { return up ? col + test_.n / 2 : col; };
      const double term =
          output.reference({[&](bool up) { return acc_(matrix, row, column(up)); },
                            [&](int input, bool up) { return inputs_[input](matrix, row, column(up)); }});
      total = at == 0 ? term : output.combine(total, term);
    }
    return total;
  }

  void check_output(std::size_t index, const Named& named) {
    Matrix& output = matrices_[index];
    Matrix alone(placements_[index], margin);
    const MatrixView view = output.view();
    output.download();
    for (i64 at = 0; at < view.batch * view.rows * view.cols; ++at) {
      const i64 l = at / view.cols / view.rows, i = at / view.cols % view.rows, j = at % view.cols;
      const double exact = harness::saturated(view.type, expected(named, view, l, i, j)), found = output.found(l, i, j);
      const double bound = harness::with_rounding(view.type, exact, fused_.tolerance * (std::fabs(exact) + 1e-6));
      if (fused_.tolerance == 0 ? found != harness::decode(view.type, harness::encode(view.type, exact))
                                : !(std::fabs(found - exact) <= bound)) {
        FAIL() << "output " << index << " has " << found << " at (" << l << ", " << i << ", " << j << "), not "
               << exact;
      }
      alone.set(l, i, j, found);
    }
    alone.upload(test_.device());
    alone.download();
    EXPECT_TRUE(alone.found_bytes() == output.found_bytes()) << "memory around output " << index << " was written";
  }

  using Values = std::function<double(i64 matrix, i64 row, i64 col)>;
  static constexpr i64 margin = 512;

  Case test_;
  const Fused& fused_;
  GemmOptions options_;
  std::mt19937 random_{1};
  std::deque<Matrix> matrices_;
  std::vector<Placement> placements_;
  Values acc_;
  std::vector<Values> inputs_;
};

inline void check(const std::string& line, const Fused& fused) {
  SCOPED_TRACE(line + ": " + fused.expression);
  FusedTrial(line, fused).check();
}

}  // namespace heddle::test
