// The verifier passes what honest hardware gives, and catches small mistakes.
#include "harness/verify.hpp"

#include <limits>

#include "harness/numbers.hpp"
#include "runtime/emulated.hpp"
#include "support.hpp"

namespace heddle::harness {
namespace {

double get(const ConstMatrixView& view, i64 row, i64 col) {
  return decode(view.type, load_bits(bits(view.type), view.data, row * view.row_stride + col * view.col_stride));
}

void set(const MatrixView& view, i64 row, i64 col, double value) {
  store_bits(bits(view.type), view.data, row * view.row_stride + col * view.col_stride, encode(view.type, value));
}

struct Case {
  explicit Case(const Problem& given) : problem(given) {
    a.randomize(1);
    b.randomize(2);
  }

  // Rounds toward zero after each 16 terms, as tensor cores do.
  void multiply(i64 depth) const {
    const MatrixView left = a.view();
    const MatrixView right = b.view();
    const bool in_float = !is_integer(problem.type) && problem.type != Type::f64;
    for (i64 i = 0; i < problem.m * problem.n; ++i) {
      double sum = 0;
      for (i64 k = 0; k < depth; ++k) {
        sum += get(left, i / problem.n, k) * get(right, k, i % problem.n);
        if (in_float && k % 16 == 15) sum = same_bits<double>(same_bits<u64>(sum) >> 29 << 29);
      }
      set(d.view(), i / problem.n, i % problem.n, sum);
    }
  }

  Verdict verify(const std::function<void()>& run, const GemmOptions& options = {}) {
    return verify_gemm(device, a.view(), b.view(), d, options, run);
  }

  // The right result, and then a change to it.
  std::string fault_after(const std::function<void(const MatrixView&)>& change) {
    return verify([&] {
             multiply(problem.k);
             change(d.view());
           })
        .fault;
  }

  Problem problem;
  runtime::EmulatedDevice device;
  Operands shapes{problem, Pitch::padded};
  DeviceMatrix a{device, shapes.a}, b{device, shapes.b}, d{device, shapes.d};
};

TEST(Verify, PassesEachTypeAndCatchesOneMissingTerm) {
  for (const std::string& type : input_type_names()) {
    Case product({parse_type(type), 13, 11, 200, Order::col, Order::row});
    const Verdict verdict = product.verify([&] { product.multiply(200); });
    EXPECT_TRUE(verdict.correct()) << type << ": " << to_string(verdict);
    EXPECT_EQ(verdict.checked, 13 * 11);
    EXPECT_GT(product.verify([&] { product.multiply(199); }).wrong, 20) << type;
  }
}

TEST(Verify, StaysSharpWhenKIsDeep) {
  Case product({Type::bf16, 4, 4, 65536});
  EXPECT_TRUE(product.verify([&] { product.multiply(65536); }).correct());
  EXPECT_FALSE(product.verify([&] { product.multiply(65536 - 64); }).correct());
}

TEST(Verify, CatchesTwoUnitsInTheLastPlaceAndStrayWrites) {
  Case product({Type::f16, 5, 7, 32});
  EXPECT_TRUE(
      test::contains(product.fault_after([](auto d) { set(d, 4, 6, get(d, 4, 6) * (1 + 0x1p-9)); }), "D[4, 6] is"));
  EXPECT_TRUE(test::contains(product.fault_after([](auto d) { set(d, 2, 7, 0); }), "padding after row 2"));
  EXPECT_TRUE(test::contains(product.fault_after([](auto d) { set(d, 5, 0, 0); }), "outside D"));
  EXPECT_TRUE(test::contains(product.fault_after([](auto d) { set(d, 0, -1, 0); }), "outside D"));
}

TEST(Verify, SamplingStillFindsOneUnwrittenElement) {
  Case product({Type::bf16, 601, 600, 1});
  const Verdict verdict = product.verify([&] {
    product.multiply(1);
    store_bits(16, product.d.view().data, 600 * 600 + 123, 0xffff);
  });
  EXPECT_LT(verdict.checked, verdict.elements);
  EXPECT_TRUE(test::contains(verdict.fault, "D[600, 123]"));
}

TEST(Verify, FollowsScalesOverflowAndNan) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Case product({Type::f16, 1, 1, 1});
  const DeviceMatrix c(product.device, product.shapes.d);
  const auto accepts = [&](double a, double b, double d) {
    set(product.a.view(), 0, 0, a);
    set(product.b.view(), 0, 0, b);
    set(c.view(), 0, 0, 10);
    return product.verify([&] { set(product.d.view(), 0, 0, d); }, {.alpha = 2, .beta = -1, .c = c.view()}).correct();
  };
  EXPECT_TRUE(accepts(3, 4, 14));
  EXPECT_FALSE(accepts(3, 4, 24));
  EXPECT_FALSE(accepts(3, 4, infinity));
  EXPECT_TRUE(accepts(300, -400, -infinity));
  EXPECT_FALSE(accepts(300, -400, infinity));
  EXPECT_TRUE(accepts(infinity, 0, std::nan("")));
  EXPECT_FALSE(accepts(infinity, 0, 0));
}

TEST(Verify, IgnoresTheOperandsWhenAlphaIsZero) {
  Case product({Type::f16, 1, 1, 1});
  set(product.a.view(), 0, 0, std::nan(""));
  EXPECT_TRUE(product.verify([&] { set(product.d.view(), 0, 0, 0); }, {.alpha = 0}).correct());
  EXPECT_FALSE(product.verify([&] { set(product.d.view(), 0, 0, std::nan("")); }, {.alpha = 0}).correct());
}

bool accepts(Type input, Type output, double a, double b, double d, const GemmOptions& options = {}) {
  Case product({.type = input, .m = 1, .n = 1, .k = 1, .other_d_type = output});
  set(product.a.view(), 0, 0, a);
  set(product.b.view(), 0, 0, b);
  return product.verify([&] { set(product.d.view(), 0, 0, d); }, options).correct();
}

TEST(Verify, FollowsSaturationAndRoundingToIntegers) {
  EXPECT_TRUE(accepts(Type::s8, Type::s8, 20, 10, 127));
  EXPECT_FALSE(accepts(Type::s8, Type::s8, 20, 10, -56));
  EXPECT_TRUE(accepts(Type::s8, Type::u8, -20, 10, 0));
  EXPECT_FALSE(accepts(Type::s8, Type::s32, 127, 127, 16128));
  EXPECT_TRUE(accepts(Type::f16, Type::s8, 0.75, 1, 1));
  EXPECT_FALSE(accepts(Type::f16, Type::s8, 0.75, 1, 0));
  EXPECT_TRUE(accepts(Type::f16, Type::s8, std::nan(""), 1, 0));
  EXPECT_TRUE(accepts(Type::f16, Type::e4m3, -100, 100, -448));
  EXPECT_FALSE(accepts(Type::f16, Type::e4m3, 100, 100, std::nan("")));
  EXPECT_TRUE(accepts(Type::f16, Type::e5m2, 300, 300, 57344));
  EXPECT_FALSE(accepts(Type::f16, Type::e5m2, 300, 300, std::numeric_limits<double>::infinity()));
}

TEST(Verify, TellsF32FromTf32) {
  EXPECT_TRUE(accepts(Type::f32, Type::f32, 1 + 0x1p-14, 1, 1 + 0x1p-14));
  EXPECT_FALSE(accepts(Type::f32, Type::f32, 1 + 0x1p-14, 1, 1));
}

TEST(Verify, AllowsFp8SumsTheirLossOnlyInTheFastMode) {
  Case product({.type = Type::e4m3, .m = 1, .n = 1, .k = 65536, .other_d_type = Type::f32});
  for (i64 k = 0; k < 65536; ++k) {
    set(product.a.view(), 0, k, k == 0 ? 256 : 0.25);
    set(product.b.view(), k, 0, k == 0 ? 256 : 0.25);
  }
  const auto loses_the_small_terms = [&] { set(product.d.view(), 0, 0, 65536); };
  EXPECT_FALSE(product.verify(loses_the_small_terms).correct());
  EXPECT_TRUE(product.verify(loses_the_small_terms, {.fast_fp8 = true}).correct());
}

TEST(Verify, FollowsBatchesAndScalesAndJudgesEachRunAfresh) {
  Case product({.type = Type::f32, .m = 2, .n = 3, .k = 1, .batch = 2});
  const float row_scales[] = {2, 3};
  const float scale = 0.5F;
  const MatrixView a = product.a.view();
  const MatrixView one_b = product.b.view().batched(1, 99);
  const Verifier verifier(
      product.device, a, one_b, product.d,
      {.a_scale = matrix_view(row_scales, Type::f32, 2, 1), .b_scale = matrix_view(&scale, Type::f32, 1, 1)});
  const auto with_last_row_times = [&](double factor) {
    return verifier.verify([&] {
      for (i64 i = 0; i < 12; ++i) {
        const double scaled = get(a, i / 3, 0) * get(one_b, 0, i % 3) * (i / 3 % 2 == 0 ? 1 : 1.5);
        set(product.d.view(), i / 3, i % 3, i < 9 ? scaled : scaled * factor);
      }
    });
  };
  EXPECT_EQ(with_last_row_times(1).fault, "");
  EXPECT_TRUE(test::contains(with_last_row_times(1.001).fault, "D[1, 1, "));
  EXPECT_EQ(with_last_row_times(1).checked, 12);
  EXPECT_EQ(with_last_row_times(1).fault, "");
}

TEST(Matrix, ABatchSurvivesTheWayUpAndDown) {
  runtime::EmulatedDevice device;
  HostMatrix matrix = {Type::f16, 3, 5, Order::col, std::vector<std::byte>(60), 2};
  for (int i = 0; i < 30; ++i) store_bits(16, matrix.bytes.data(), i, encode(Type::f16, i));
  const DeviceMatrix uploaded = DeviceMatrix::upload(device, matrix);
  EXPECT_EQ(uploaded.view().col_stride, 3);
  EXPECT_EQ(uploaded.view().batch_stride, 15);
  EXPECT_EQ(get(uploaded.view(), 2, 4), 14);
  EXPECT_EQ(uploaded.download().bytes, matrix.bytes);
}

}  // namespace
}  // namespace heddle::harness
