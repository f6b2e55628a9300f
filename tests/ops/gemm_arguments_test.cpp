// A wrong argument gets an error that names it, and nothing is written.
#include <bit>
#include <limits>

#include "ops/gemm/gemm.hpp"
#include "ops/gemm_tables.hpp"
#include "ops/test_device.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

struct Call {
  MatrixView a, b, d;
  GemmOptions options;
};

void* bytes_past(const void* data, i64 bytes) { return static_cast<u8*>(const_cast<void*>(data)) + bytes; }

bool has_word(const std::string& message, const std::string& word) {
  const auto in_word = [&](std::size_t at) {
    return at < message.size() && (std::isalnum(message[at]) != 0 || message[at] == '_');
  };
  for (std::size_t at = message.find(word); at != std::string::npos; at = message.find(word, at + 1)) {
    if (!in_word(at - 1) && !in_word(at + word.size())) return true;
  }
  return false;
}

class Arguments : public testing::Test {
 protected:
  void SetUp() override { trial.upload(); }

  void TearDown() override {
    EXPECT_EQ(trial.finish(), "");
    // A product of 0 leaves D as it was.
    trial.options.alpha = 0;
    trial.c.reset();
    EXPECT_EQ(trial.verdict(), "");
  }

  testing::AssertionResult refused(const std::function<void(Call&)>& spoil, std::initializer_list<std::string> words) {
    Call call = {trial.a.view(), trial.b.view(), trial.d.view(), trial.options};
    spoil(call);
    try {
      ops::gemm(trial.test.device(), call.a, call.b, call.d, call.options);
    } catch (const Error& error) {
      for (const std::string& word : words) {
        if (!has_word(error.what(), word)) return testing::AssertionFailure() << word << " is not in: " << error.what();
      }
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "nothing was thrown";
  }

  Trial trial = [] {
    Trial made("64x32x480 batch=2 beta=1 C= a_scale= b_scale=");
    made.d.fill([](i64 row, i64 col) { return static_cast<double>(row - col); });
    return made;
  }();
};

TEST_F(Arguments, Shapes) {
  EXPECT_TRUE(refused([](Call& call) { call.a.cols = 40; }, {"A", "64x40", "B", "480x32"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.rows = 63; }, {"D", "63x32"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.rows = -1; }, {"A"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.alpha = 1e39; }, {"alpha", "f32"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.cols = call.b.rows = i64{1} << 40; }, {"A"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c->cols = 31; }, {"C"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.a_scale->rows = 63; }, {"a_scale"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.b_scale = call.options.b_scale->transposed(); }, {"b_scale"}));
}

TEST_F(Arguments, Batches) {
  EXPECT_TRUE(refused([](Call& call) { call.a.batch = 3; }, {"A"}));
  EXPECT_TRUE(refused([](Call& call) { call.b.batch = 0; }, {"B"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.batch = 1; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.batch = -1; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c->batch = 3; }, {"C"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.b_scale->batch = 3; }, {"b_scale"}));
}

TEST_F(Arguments, Types) {
  EXPECT_TRUE(refused([](Call& call) { call.b.type = Type::f16; }, {"A", "bf16", "B", "f16"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.type = Type::s8, call.b.type = Type::e4m3; }, {"A", "B"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.type = Type::f32, call.b.type = Type::tf32; }, {"A", "B"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.type = call.b.type = Type::s4; }, {"A", "s4"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.type = call.b.type = Type::s32; }, {"A", "s32"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.type = std::bit_cast<Type>(99); }, {"A"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.type = Type::u4; }, {"D", "u4"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c->type = Type::s4; }, {"C", "s4"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.a_scale->type = Type::s32; }, {"a_scale", "f32"}));
}

TEST_F(Arguments, PointersAndStrides) {
  constexpr i64 huge = std::numeric_limits<i64>::max();
  EXPECT_TRUE(refused([](Call& call) { call.b.data = nullptr; }, {"B", "null"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.data = nullptr; }, {"D", "null"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c->data = nullptr; }, {"C", "null"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.a_scale->data = nullptr; }, {"a_scale", "null"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.data = bytes_past(call.a.data, 1); }, {"A"}));
  EXPECT_TRUE(
      refused([](Call& call) { call.options.b_scale->data = bytes_past(call.options.b_scale->data, 2); }, {"b_scale"}));
  EXPECT_TRUE(refused([](Call& call) { call.a.row_stride = huge; }, {"A"}));
  EXPECT_TRUE(refused([](Call& call) { call.b.col_stride = -huge - 1; }, {"B"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.batch_stride = huge; }, {"D"}));
}

TEST_F(Arguments, AnOutputThatOverlapsItself) {
  EXPECT_TRUE(refused([](Call& call) { call.d.row_stride = 31; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.row_stride = -31; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.col_stride = 0; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.col_stride = 2; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.batch_stride = 0; }, {"D"}));
  EXPECT_TRUE(refused([](Call& call) { call.d.batch_stride = 63 * call.d.row_stride + 31; }, {"D"}));
}

TEST_F(Arguments, AnOutputThatOverlapsAnInput) {
  EXPECT_TRUE(refused([](Call& call) { call.a.data = call.d.data; }, {"D", "A"}));
  EXPECT_TRUE(refused([](Call& call) { call.b.data = bytes_past(call.d.data, 2 * call.d.batch_stride); }, {"D", "B"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c->data = bytes_past(call.d.data, 2); }, {"D", "C"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.c = call.d.batched(1, 0); }, {"D", "C"}));
  EXPECT_TRUE(refused([](Call& call) { (call.options.c = call.d)->type = Type::f32; }, {"D", "C"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.a_scale->data = call.d.data; }, {"D", "a_scale"}));
  EXPECT_TRUE(refused([](Call& call) { call.options.b_scale->data = call.d.data; }, {"D", "b_scale"}));
}

TEST_F(Arguments, Options) {
  EXPECT_TRUE(refused(
      [](Call& call) { call.options.reduce = ShareK::stream, call.options.sum_order = SumOrder::batch_invariant; },
      {"stream"}));
  for (const char* line : {"8x8x8 f32 kernel=hopper", "8x8x8 f64 kernel=hopper"}) {
    EXPECT_THROW(static_cast<void>(Case(line).plan()), Error) << line;
  }
  EXPECT_TRUE(
      throws([] { return ops::planner_for(Case("8x8x8 kernel=hopper").problem(), runtime::nominal_device(89)).best(); },
             "sm_89"));
}

TEST_F(Arguments, Workspaces) {
  trial.options.reduce = ShareK::stream;
  const std::size_t needed = Case(trial.test.line + " reduce=stream").plan().workspace_bytes();
  ASSERT_GT(needed, 0U);
  const runtime::Buffer memory(trial.test.device(), needed);
  EXPECT_TRUE(refused([&](Call& call) { call.options.workspace = {memory.data(), needed - 1}; },
                      {"workspace", std::to_string(needed)}));
  EXPECT_TRUE(
      refused([&](Call& call) { call.options.workspace = Workspace{}; }, {"workspace", std::to_string(needed)}));
  EXPECT_TRUE(refused([&](Call& call) { call.options.workspace = {nullptr, needed}; }, {"workspace"}));
  EXPECT_TRUE(refused([&](Call& call) { call.options.workspace = {call.d.data, needed}; }, {"workspace", "D"}));
  EXPECT_TRUE(refused([&](Call& call) { call.options.workspace = {call.a.data, needed}; }, {"workspace"}));
  if (on_gpu()) {
    EXPECT_EQ(gemm_workspace_bytes(trial.a.view(), trial.b.view(), trial.d.view(), trial.options), needed);
  }
}

TEST(Overlap, WindowsSideBySideInOneBufferShareNothing) {
  const auto window = [](i64 first, i64 rows) {
    return matrix_view(bytes_past(std::bit_cast<void*>(std::uintptr_t{1} << 40), 2 * first), Type::f16, rows, 32,
                       Order::row, 64);
  };
  EXPECT_NO_THROW(ops::describe_gemm(window(0, 16), window(4096, 32), window(32, 16), {}));
  EXPECT_TRUE(throws([&] { ops::describe_gemm(window(0, 16), window(4096, 32), window(24, 16), {}); }, "D overlaps A"));
  EXPECT_NO_THROW(ops::describe_gemm(window(0, 32), window(0, 32), window(32, 32), {.beta = 1, .c = window(32, 32)}));
}

}  // namespace
}  // namespace heddle::test
