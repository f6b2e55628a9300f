// Epilogues: every kind of operand in every kernel, their functions, and their errors.
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "harness/verify_epilogue.hpp"
#include "ops/fused_trial.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

double silu(double x) { return x / (1 + std::exp(-x)); }
double gelu(double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }

/// Every kind of input, and a second output.
Fused all_kinds(const std::string& m, const std::string& n, const std::string& storage) {
  const Reference pre = [](const Element& e) { return e.acc(false) * e[0] + e[1]; };
  return {"pre = acc * row_scale + bias; relu(pre) * s - residual * t",
          [=](const Element& e) { return std::max(pre(e), 0.0) * e[3] - e[2] * e[4]; },
          {{"row_scale", m + "x1", "f32,col"},
           {"bias", "1x" + n, storage + ",one"},
           {"residual", m + "x" + n, storage},
           {"s", "0.25"},
           {"t", "1x1", "s8"}},
          {{"pre", m + "x" + n, storage, pre}}};
}

Fused swiglu(const std::string& m, int n) {
  const std::string wide = std::to_string(n), half = std::to_string(n / 2);
  const auto pre = [](const Element& e, bool up) { return e.acc(up) / 16 + e.input(0, up); };
  return {"pre = acc / 16 + bias; swiglu(pre) * after",
          [=](const Element& e) { return silu(pre(e, false)) * pre(e, true) * e[1]; },
          {{"bias", "1x" + wide}, {"after", "1x" + half, "f32"}},
          {{"pre", m + "x" + wide, "f16", [=](const Element& e) { return pre(e, false); }}},
          0x1p-18};
}

TEST(Epilogue, EveryKindOfInputInEveryKernel) {
  check("150x200x72 plan=64x64,pingpong,blocks=2", all_kinds("150", "200", "bf16"));
  check("21x131x200 e4m3 batch=2 D=f16,col plan=64x16,swap,cluster_k=2", all_kinds("21", "131", "f16,offset:1,pad:0"));
  check("40x70x300 s8 arch=80 D=s8 plan=32x32,ampere,stream=5,blocks=4", all_kinds("40", "70", "s32,col,step:2"));
}

TEST(Epilogue, GatedPairsInEveryKernel) {
  check("130x400x72 plan=128x128,cluster=2x1", swiglu("130", 400));
  check("130x400x200 plan=128x128,cluster=2x2,splits=2", swiglu("130", 400));
  check("13x272x300 plan=128x16,swap,cluster_k=2", swiglu("13", 272));
  check("13x272x136 B=row plan=128x16,swap", swiglu("13", 272));
  check("13x74x600 B=row,pad:6 batch=2 plan=64x16,swap,splits=10", swiglu("13", 74));
  check("35x74x40 f64 arch=80 B=row alpha=0.25 beta=-2 C=f16,col a_scale= b_scale= plan=32x32,ampere",
        swiglu("35", 74));
  check("35x74x40 beta=1 C=same_rows", swiglu("35", 74));
}

/// Two matrices in and two out, beside one that only threads can move.
Fused many_matrices(const std::string& shape) {
  const Reference product = [](const Element& e) { return e.acc(false) * e[0]; };
  const Reference sum = [](const Element& e) { return e.acc(false) + e[2]; };
  return {"p = acc * x; s = acc + z; p - y",
          [=](const Element& e) { return product(e) - e[1]; },
          {{"x", shape, "bf16"}, {"y", shape, "f16,one"}, {"z", shape, "f32"}},
          {{"p", shape, "f16", product}, {"s", shape, "bf16", sum}}};
}

TEST(Epilogue, MatricesThatTmaMoves) {
  check("150x200x72 plan=64x96,pingpong,tma_epilogue,blocks=2", many_matrices("150x200"));
  check("300x520x8 batch=2 plan=128x256,tma_epilogue,cluster=2x1,blocks=1,strip=32,stages=3", many_matrices("300x520"));
  check("70x136x0 plan=64x128,tma_epilogue,blocks=1", many_matrices("70x136"));
  check("130x416x72 plan=128x128,tma_epilogue", swiglu("130", 416));
}

TEST(Epilogue, ThePlannersChoiceOverSeveralWaves) {
  if (!on_gpu()) GTEST_SKIP() << "it would take the emulator long";
  check("700x520x24 sms=4", all_kinds("700", "520", "bf16"));
  check("700x784x24 sms=4", swiglu("700", 784));
}

TEST(Epilogue, IntegersStayExactAndSaturate) {
  const Reference large = [](const Element& e) { return e.acc(false) + 100000001 * e[0]; };
  check("17x37x64 s8 plan=16x16,ampere",
        {"small = acc * 9; huge = acc * 1e8; acc + 100000001 * x",
         large,
         {{"x", "17x37", "s32"}},
         {{"small", "17x37", "s8", [](const Element& e) { return e.acc(false) * 9; }},
          {"huge", "17x37", "s32", [](const Element& e) { return e.acc(false) * 1e8; }}}});
}

TEST(Epilogue, PrecedenceIsPythons) {
  const auto reference = [](const Element& e) {
    const double acc = e.acc(false), x = e[0];
    return acc - x - 1 > 8.0 / 4 / 2 ? -(x * x) * 512 : x < 0 ? acc - x * 3 : x * x * x * 0.5 - acc;
  };
  check("16x16x8 D=f32 plan=16x16,ampere",
        {"\xef\xbb\xbf acc - x - 1 > 8 / 4 / 2\r\n? -x ** 2 * 2 ** 3 ** 2\t: x < 0 ? +acc - x*3.0f : x**3 * .5 - acc;",
         reference,
         {{"x", "16x16"}},
         {},
         0x1p-20});
}

TEST(Epilogue, FastGeluKeepsItsBoundInTheTail) {
  check("130x80x16 f16 plan=128x32,pingpong", {"gelu(acc * s + x / 64)",
                                               [](const Element& e) { return gelu(e.acc(false) * e[0] + e[1] / 64); },
                                               {{"s", "0.125"}, {"x", "1x80"}},
                                               {},
                                               0x1p-12});
}

TEST(Epilogue, FastGeluTakesHugeAndInfiniteArguments) {
  const auto reference = [](const Element& e) {
    return e[0] > 0 ? static_cast<float>(e[0] * 0x1p64) * static_cast<float>(e[1]) : 0;
  };
  for (const char* scale : {"1", "1e30"}) {
    check("16x16x8 plan=16x16,ampere",
          {"gelu(acc * 0 + x * 18446744073709551616.0 * s)", reference, {{"x", "16x16"}, {"s", scale}}});
  }
}

/// Column i goes through function i. The command line's checker is the reference, and must also catch a wrong result.
TEST(Epilogue, EveryFunctionInBothPrecisions) {
  std::string all;
  int count = 0;
  for (const expression::Function& function : expression::functions()) {
    const std::string name(function.name);
    const char* const arguments[] = {"(x)", "(x, y)", "(x, y, 1)"};
    all += "which == " + std::to_string(count++) + " ? ";
    all += name == "-x"                 ? name
           : std::isalpha(name[0]) != 0 ? name + arguments[function.arity - 1]
                                        : "(x " + name + " y)";
    all += " : ";
  }
  const std::vector<double> special = {0, 1, -1, 0.5, 2.5, -2.5, 200, -200, 1e-20, 7e4, HUGE_VAL, -HUGE_VAL, NAN};
  for (const Type type : {Type::f32, Type::f64}) {
    const auto upload = [&](i64 rows, i64 cols, const std::function<double(i64)>& value) {
      harness::HostMatrix matrix{type, rows, cols, Order::row,
                                 std::vector<std::byte>(harness::bytes_of(type, rows, cols))};
      for (i64 i = 0; i < rows * cols; ++i)
        harness::store_bits(bits(type), matrix.bytes.data(), i, harness::encode(type, value(i)));
      return harness::DeviceMatrix::upload(device(), matrix);
    };
    const auto x = upload(200, 1, [&](i64 i) { return i < std::ssize(special) ? special[i] : (i - 100) * 0.117; });
    const auto y = upload(200, 1, [](i64 i) { return (i % 9 - 4) * 0.5; });
    const auto which = upload(1, count, [](i64 i) { return i; });
    const harness::DeviceMatrix d(device(), {type, 200, count});
    const MatrixView a{nullptr, Type::f16, 200, 0}, b{nullptr, Type::f16, 0, count};
    GemmOptions options = {.epilogue = {all + "acc", {{"x", x.view()}, {"y", y.view()}, {"which", which.view()}}}};
    const auto run = [&, options] {
      const ops::GemmProblem problem = ops::describe_gemm(a, b, d.view(), options);
      ops::gemm(device(), ops::planner_for(problem, device().info()).complete("16x16,ampere"), a, b, d.view(), options);
      finish();
    };
    const harness::Verdict verdict = harness::verify_epilogue(device(), a, b, {&d}, options, run);
    EXPECT_TRUE(verdict.correct() && verdict.checked == 200 * count) << to_string(verdict);
    options.epilogue.expression = "1.0001 * (" + all + "acc)";
    EXPECT_GT(harness::verify_epilogue(device(), a, b, {&d}, options, run).wrong, 100 * count);
  }
}

MatrixView somewhere(unsigned slot, i64 rows, i64 cols) {
  return harness::MatrixShape{Type::bf16, rows, cols}.placeholder(slot);
}

ops::GemmProblem describe(const Epilogue& epilogue, i64 d_cols = 128, i64 n = 128, i64 m = 40) {
  return ops::describe_gemm(somewhere(0, m, 64), somewhere(1, 64, n), somewhere(2, m, d_cols), {.epilogue = epilogue});
}

TEST(Epilogue, SourceHasNoNameValueOrExtent) {
  const expression::Formula& one =
      *describe({"secret = acc * s; relu(secret + mine)", {{"s", 2}, {"mine", somewhere(3, 1, 128)}}}).formula;
  const Epilogue other = {" y=acc*t ; relu(y+b)", {{"t", -0.125}, {"b", somewhere(4, 1, 96)}}};
  EXPECT_TRUE(one == static_cast<const expression::Formula&>(*describe(other, 96, 96, 7).formula));
  EXPECT_FALSE(contains(one.body, "secret") || contains(one.body, "mine"));
}

TEST(Epilogue, MistakesPointAtTheColumn) {
  const std::vector<EpilogueInput> inputs = {{"bias", somewhere(3, 1, 128)}};
  std::string many = "acc";
  for (int i = 0; i < 1100; ++i) many += "+1";
  for (const auto& [expression, words] : std::vector<std::pair<std::string, std::string>>{
           {"gelu(acc + bais)", "epilogue, column 12: there is no input 'bais'; did you mean 'bias'?"},
           {"GeLu(acc)", "column 1: there is no function 'GeLu'; did you mean 'gelu'?"},
           {"acc +", "column 6: expected a value, but found the end"},
           {"(acc + bias", "column 12: expected ')'"},
           {"acc bias", "column 5: expected an operator or the end, but found 'bias'"},
           {"acc ^ 2", "column 5: there is no '^'"},
           {"acc \xc3\x97 2", "column 5: expected an operator or the end, but found a character that is not"},
           {"acc; }\n#include <x>", "column 6: the result comes last"},
           {"y = acc;\r\n  min(y)", "line 2, column 3: min takes 2 arguments, not 1"},
           {"acc / sum(acc + bias)", "column 7: a reduction is complete only after the product"},
           {"max(acc + bias)", "column 1: a reduction is complete only after the product"},
           {"0 < acc < 1", "column 9: comparisons do not chain"},
           {"acc + bias * 1e39", "column 14: this number is too large for f32"},
           {"acc * 1e999", "column 7: this number is out of range"},
           {"y = acc + bias", "column 15: the result is missing"},
           {"y = acc; acc + bias", "column 1: 'y' is neither used nor an output"},
           {"acc = acc + 1; acc", "column 1: 'acc' already has a meaning"},
           {"relu(bias)", "does not use the product"},
           {"relu(acc)", "does not use the input 'bias'"},
           {"", "column 1: expected a value"},
           {"swiglu(acc) + bias", "column 13: '+' joins 64 columns with 128"},
           {"gate(up(acc + bias))", "column 1: the argument has been halved already"},
           {"silu(gate) * acc", "column 6: there is no input 'gate'; the function is called as gate(...)"},
           {"swiglu(acc + bias)", "gives 64 columns, half of the product's, but its result has 128"},
           {std::string(4000, '('), "column 66: the nesting is deeper than 64"},
           {std::string(4000, '-'), "the nesting is deeper than 64"},
           {many, "more than 1024 operations"},
           {std::string(16385, ' '), "at most 16384"}}) {
    const Epilogue epilogue = {expression, inputs};
    EXPECT_TRUE(throws([&] { describe(epilogue); }, words));
  }
  EXPECT_TRUE(throws([] { describe({"swiglu(acc)"}, 63, 127); }, "127 columns have no halves"));
}

TEST(Epilogue, OperandsAreChecked) {
  const MatrixView d = somewhere(2, 40, 128), other = somewhere(3, 40, 128);
  MatrixView null = other, folded = other;
  null.data = nullptr;
  folded.row_stride = 64;
  const auto input = [](const ConstMatrixView& view) { return Epilogue{"acc + x", {{"x", view}}}; };
  const auto output = [&](const MatrixView& view) { return Epilogue{"y = acc; y + x", {{"x", other}}, {{"y", view}}}; };
  EXPECT_NE(describe(input(d)).formula, nullptr);
  for (const auto& [given, words] : std::vector<std::pair<Epilogue, std::string>>{
           {input(somewhere(3, 1, 40)), "column 7: 'x' is 1x40, but must be 40x128, a row of 1x128, a column of 40x1"},
           {input(other.batched(2, 8192)), "'x' has a batch of 2"},
           {input(null), "'x' is 40x128 but its pointer is null"},
           {input(somewhere(2, 1, 128)), "the result overlaps 'x'"},
           {output(d), "'y' overlaps the result"},
           {output(other), "'y' overlaps 'x'"},
           {output(somewhere(0, 40, 128)), "'y' overlaps A"},
           {output(somewhere(4, 40, 64)), "'y' is 40x128, but its output is 40x64"},
           {{"y = acc; y", {}, {{"y", folded}}}, "overlap itself"},
           {{"acc", {}, {{"y", other}}}, "the output 'y' is given no value"},
           {{"acc + x", {{"x", 1}, {"x", 2}}}, "'x' is given twice"},
           {{"acc", std::vector<EpilogueInput>(21, {"x", other})}, "at most 20"}}) {
    const Epilogue& epilogue = given;
    EXPECT_TRUE(throws([&] { describe(epilogue); }, words));
  }
}

TEST(Epilogue, DamagedExpressionsAreTakenOrRefused) {
  const std::string whole = "y = clamp(acc * 1.5e1 - s, -1, inf) ** 2; gate(y) > 0 ? swiglu(y) : up(y) / (s + 2)";
  const std::string pieces = "()+-*/?:;,=<>.e1ys \n";
  std::mt19937 random(1);
  int taken = 0;
  for (int round = 0; round < 3000; ++round) {
    std::string text = whole;
    text.replace(random() % text.size(), random() % 3, random() % 3, pieces[random() % pieces.size()]);
    try {
      taken += describe({text, {{"s", 1}}}, 64).formula->gated ? 1 : 0;
    } catch (const Error& error) {
      ASSERT_TRUE(contains(error.what(), "epilogue")) << text;
    }
  }
  EXPECT_TRUE(taken > 300 && taken < 2000) << taken;
}

}  // namespace
}  // namespace heddle::test
