// heddle::gemm against exact answers. Inputs are small integers inside a sea of NaN, so every sum is exact, and
// anything read or written out of place shows.
#include "ops/gemm.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "harness/numbers.hpp"
#include "ops/test_device.hpp"
#include "support.hpp"

namespace heddle {
namespace {

using test::device;
using test::on_gpu;
using test::throws;

/// A matrix with padded lines and a margin on both sides, all of which is NaN.
class Matrix {
 public:
  Matrix(Type type, i64 rows, i64 cols, Order order, int skew = 0)
      : view_(matrix_view(static_cast<void*>(nullptr), type, rows, cols, order,
                          round_up(order == Order::row ? cols : rows, 8) + 8 + skew)),
        bytes_((2 * margin + rows * view_.row_stride * (order == Order::row) +
                cols * view_.col_stride * (order == Order::col)) *
                   width(),
               0xff),
        buffer_(device(), bytes_.size()),
        first_(margin + skew) {
    view_.data = static_cast<u8*>(buffer_.data()) + first_ * width();
  }

  [[nodiscard]] const MatrixView& view() const { return view_; }
  [[nodiscard]] const std::vector<u8>& expected() const { return bytes_; }

  void set(i64 row, i64 col, double value) {
    harness::store_bits(bits(view_.type), bytes_.data(), first_ + row * view_.row_stride + col * view_.col_stride,
                        harness::encode(view_.type, value));
  }

  /// Returns the values, by rows.
  std::vector<int> randomize(std::mt19937& random) {
    std::vector<int> values(view_.rows * view_.cols);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<int>(random() % 7) - 3;
      set(static_cast<i64>(i) / view_.cols, static_cast<i64>(i) % view_.cols, values[i]);
    }
    return values;
  }

  void upload() const { buffer_.upload(bytes_.data()); }

  /// Whether the device holds what was set, margins included. The two zeros count as one.
  [[nodiscard]] testing::AssertionResult matches() const {
    std::vector<u8> found(bytes_.size());
    buffer_.download(found.data());
    for (i64 i = 0; i < std::ssize(found) / width() && found != bytes_; ++i) {
      const u64 got = harness::load_bits(bits(view_.type), found.data(), i);
      const u64 want = harness::load_bits(bits(view_.type), bytes_.data(), i);
      if (got == want || harness::decode(view_.type, got) == harness::decode(view_.type, want)) continue;
      return testing::AssertionFailure() << "offset " << i - first_ << " has " << harness::decode(view_.type, got)
                                         << ", not " << harness::decode(view_.type, want);
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr i64 margin = 512;
  [[nodiscard]] i64 width() const { return bits(view_.type) / 8; }

  MatrixView view_;
  std::vector<u8> bytes_;
  runtime::Buffer buffer_;
  i64 first_;
};

struct Case {
  i64 m = 0, n = 0, k = 0;
  std::string orders = "rcr";  ///< Of A, B and D, and of C if it is apart from D.
  std::string plan = {};
  double alpha = 1, beta = 0;
  Type input = Type::bf16;
  bool wide_output = false;
  int skew = 0;  ///< Added to the start and the pitch of C and D.

  [[nodiscard]] Order order(std::size_t i) const {
    return orders[std::min(i, orders.size() - 1)] == 'r' ? Order::row : Order::col;
  }
  [[nodiscard]] Type output() const { return wide_output ? Type::f32 : input; }
};

struct Operands {
  Matrix a, b, c, d;
  GemmOptions options;

  explicit Operands(const Case& test)
      : a(test.input, test.m, test.k, test.order(0)),
        b(test.input, test.k, test.n, test.order(1)),
        c(test.output(), test.m, test.n, test.order(3), test.skew),
        d(test.output(), test.m, test.n, test.order(2), test.skew),
        options{.alpha = test.alpha, .beta = test.beta} {
    if (test.orders.size() == 4) options.c = c.view();
  }

  [[nodiscard]] ops::GemmPlan plan(const std::string& words) const {
    const ops::GemmProblem problem = ops::describe_gemm(a.view(), b.view(), d.view(), options);
    return words.empty() ? ops::plan_gemm(problem, device().info()).front()
                         : ops::parse_plan(words, problem, device().info());
  }
};

void check(const Case& test) {
  SCOPED_TRACE(testing::Message() << test.m << 'x' << test.n << 'x' << test.k << ' ' << test.orders << ' '
                                  << name(test.input) << " alpha " << test.alpha << " beta " << test.beta << " plan "
                                  << test.plan);
  std::mt19937 random(static_cast<unsigned>(test.m + 3 * test.n + 7 * test.k));
  Operands operands(test);
  auto& [a, b, c, d, options] = operands;
  const std::vector<int> left = test.alpha == 0 ? std::vector<int>(test.m * test.k) : a.randomize(random);
  const std::vector<int> right = test.alpha == 0 ? std::vector<int>(test.k * test.n) : b.randomize(random);
  const std::vector<int> old =
      test.beta == 0 ? std::vector<int>(test.m * test.n) : (options.c ? c : d).randomize(random);
  for (const Matrix* matrix : {&a, &b, &c, &d}) matrix->upload();
  if (test.plan.empty()) {
    ops::gemm(device(), a.view(), b.view(), d.view(), options);
  } else {
    ops::gemm(device(), operands.plan(test.plan), a.view(), b.view(), d.view(), options);
  }
  test::finish();
  for (i64 i = 0; i < test.m; ++i) {
    std::vector<int> sums(test.n);
    int* const sum = sums.data();
    for (i64 k = 0; k < test.k; ++k) {
      const int factor = left[i * test.k + k];
      const int* const line = right.data() + k * test.n;
      for (i64 j = 0; j < test.n; ++j) sum[j] += factor * line[j];
    }
    for (i64 j = 0; j < test.n; ++j) d.set(i, j, test.alpha * sum[j] + test.beta * old[i * test.n + j]);
  }
  EXPECT_TRUE(d.matches());
}

/// Compiles the kernels together first, which uses every core.
void check_all(const std::vector<Case>& cases) {
  std::vector<runtime::KernelSource> sources;
  sources.reserve(cases.size());
  for (const Case& test : cases)
    std::ranges::copy(ops::kernel_sources(Operands(test).plan(test.plan)), std::back_inserter(sources));
  device().prepare(sources);
  for (const Case& test : cases) check(test);
}

TEST(Gemm, EveryOrderOnRaggedTiles) {
  std::vector<Case> cases;
  for (const char* orders : {"rcr", "rrr", "ccr", "crr", "rcc", "crc"}) {
    cases.push_back({.m = 300,
                     .n = 523,
                     .k = 133,
                     .orders = orders,
                     .plan = "128x256,cluster=2x1,blocks=2",
                     .input = cases.size() % 2 == 0 ? Type::bf16 : Type::f16});
  }
  check_all(cases);
}

TEST(Gemm, EveryKindOfPlanOverSeveralWaves) {
  check_all({{400, 456, 330, "rcr", "256x208,cluster=1x2,blocks=1"},
             {400, 456, 330, "crr", "192x176,cluster=2x1,blocks=2"},
             {400, 456, 330, "rrr", "128x128,cluster=2x2,blocks=1,swap=1"},
             {400, 456, 64, "rcr", "256x128,blocks=3"},
             {100, 90, 700, "ccr", "64x16,blocks=5,stages=2"},
             {400, 456, 70, "rcr", "128x256,blocks=2,defer=0"}});
}

TEST(Gemm, AlphaAndBeta) {
  check_all({{.m = 150, .n = 301, .k = 70, .alpha = -0.5},
             {.m = 150, .n = 304, .k = 70, .plan = "128x256,blocks=1", .alpha = 2, .beta = 3},
             {.m = 150, .n = 301, .k = 70, .orders = "rrrc", .alpha = 0.25, .beta = -1, .input = Type::f16},
             {.m = 150,
              .n = 301,
              .k = 70,
              .orders = "rcrr",
              .plan = "128x128,swap=1",
              .alpha = 1,
              .beta = 1,
              .wide_output = true},
             {.m = 150, .n = 301, .k = 70, .orders = "rcrr", .alpha = 2, .beta = 0}});
}

TEST(Gemm, EdgesThatUsersHaveMet) {
  std::vector<Case> cases;
  for (const i64 k : {1, 17, 33, 65}) cases.push_back({.m = 24, .n = 40, .k = k, .input = Type::f16});
  cases.push_back({1752, 24, 16});
  cases.push_back({1, 1, 1});
  cases.push_back({3, 1953, 40, "rrr"});
  check_all(cases);
}

TEST(Gemm, CAndDMayHaveAnyAlignment) {
  check_all({{.m = 70, .n = 136, .k = 40, .orders = "rcrr", .beta = 1, .skew = 1},
             {.m = 70, .n = 136, .k = 40, .orders = "rcrr", .beta = 1, .skew = 2},
             {.m = 70, .n = 136, .k = 40, .orders = "rcc", .wide_output = true, .skew = 3}});
}

TEST(Gemm, EmptyExtentsAndZeroAlphaReadNoOperand) {
  for (const Case& test : {Case{.m = 70, .n = 50, .k = 0}, Case{.m = 70, .n = 50, .k = 0, .beta = 2},
                           Case{.m = 70, .n = 50, .k = 9, .alpha = 0, .beta = 2}, Case{.m = 0, .n = 50, .k = 8},
                           Case{.m = 70, .n = 0, .k = 8}}) {
    check(test);
  }
}

TEST(Gemm, RandomProblems) {
  std::mt19937 random(1);
  const auto extent = [&](unsigned most) { return 1 + static_cast<i64>(random() % (random() % 3 == 0 ? 40 : most)); };
  std::vector<Case> cases(on_gpu() ? 80 : 5);
  for (Case& test : cases) {
    test = {extent(on_gpu() ? 2500 : 300), extent(on_gpu() ? 2500 : 300), extent(200), "rrr"};
    for (char& order : test.orders) order = random() % 2 == 0 ? 'r' : 'c';
    test.input = random() % 2 == 0 ? Type::f16 : Type::bf16;
    test.beta = random() % 4 == 0 ? -2 : 0;
    test.wide_output = random() % 6 == 0;
  }
  check_all(cases);
}

TEST(Gemm, RowsBeyondTwoToThe31Elements) {
  if (!on_gpu()) GTEST_SKIP() << "needs a GPU";
  constexpr i64 m = 32769, n = 65536, k = 16;
  std::mt19937 random(2);
  Matrix a(Type::f16, m, k, Order::row), b(Type::f16, k, n, Order::col);
  const std::vector<int> left = a.randomize(random), right = b.randomize(random);
  a.upload();
  b.upload();
  const runtime::Buffer d(device(), 2 * m * n);
  d.fill(0xff);
  gemm(a.view(), b.view(), matrix_view(d.data(), Type::f16, m, n));
  std::vector<u16> last(n);
  device().download(last.data(), static_cast<const u16*>(d.data()) + (m - 1) * n, 2 * n);
  for (i64 j = 0; j < n; ++j) {
    int sum = 0;
    for (i64 i = 0; i < k; ++i) sum += left[(m - 1) * k + i] * right[i * n + j];
    ASSERT_EQ(harness::decode(Type::f16, last[j]), sum) << "column " << j;
  }
}

// Each launch may start before the one that writes its input has ended.
TEST(Gemm, EachProductOfAChainSeesTheOneBefore) {
  const i64 side = on_gpu() ? 2048 : 96;
  const int links = on_gpu() ? 40 : 2;
  std::mt19937 random(3);
  Matrix x(Type::f16, side, side, Order::row), y(Type::f16, side, side, Order::row),
      shift(Type::f16, side, side, Order::row);
  const std::vector<int> start = x.randomize(random);
  for (i64 i = 0; i < side * side; ++i) shift.set(i / side, i % side, (i % side + 1) % side == i / side ? 1 : 0);
  for (const Matrix* matrix : {&x, &y, &shift}) matrix->upload();
  for (int link = 0; link < links; link += 2) {
    ops::gemm(device(), x.view(), shift.view(), y.view());
    ops::gemm(device(), y.view(), shift.view(), x.view());
  }
  test::finish();
  for (i64 i = 0; i < side * side; ++i) x.set(i / side, i % side, start[i / side * side + (i % side + links) % side]);
  EXPECT_TRUE(x.matches());
}

TEST(Gemm, AWrongArgumentIsNamedAndNothingIsWritten) {
  const Operands operands({.m = 64, .n = 32, .k = 48});
  operands.d.upload();
  const auto refused = [&](const auto& spoil, const char* words) {
    MatrixView a = operands.a.view(), b = operands.b.view(), d = operands.d.view();
    spoil(a, b, d);
    return throws([&] { ops::gemm(device(), a, b, d); }, words);
  };
  EXPECT_TRUE(refused([](auto& a, auto&, auto&) { a.cols = 40; }, "A is 64x40 and B is 48x32"));
  EXPECT_TRUE(refused([](auto&, auto&, auto& d) { d.rows = 63; }, "D is 63x32"));
  EXPECT_TRUE(refused([](auto& a, auto&, auto&) { a.rows = -1; }, "A is -1x48"));
  EXPECT_TRUE(refused([](auto&, auto& b, auto&) { b.type = Type::f16; }, "one type"));
  EXPECT_TRUE(refused([](auto&, auto& b, auto&) { b.data = nullptr; }, "B is 48x32 but its pointer is null"));
  EXPECT_TRUE(refused([](auto&, auto&, auto& d) { d.row_stride = 16; }, "rows overlap"));
  EXPECT_TRUE(refused([](auto& a, auto&, auto& d) { a.data = d.data; }, "D overlaps A"));
  test::finish();
  EXPECT_TRUE(operands.d.matches());
}

TEST(Gemm, WindowsSideBySideInOneBufferDoNotOverlap) {
  const Matrix wide(Type::f16, 16, 64, Order::row), b(Type::f16, 32, 32, Order::row);
  MatrixView a = wide.view();
  a.cols = 32;
  MatrixView d = a;
  d.data = static_cast<u16*>(a.data) + 32;
  EXPECT_NO_THROW(ops::describe_gemm(a, b.view(), d, {}));
  d.data = static_cast<u16*>(a.data) + 24;
  EXPECT_TRUE(throws([&] { ops::describe_gemm(a, b.view(), d, {}); }, "D overlaps A"));
}

}  // namespace
}  // namespace heddle
