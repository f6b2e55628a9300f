// Every pass of attention against its definition. Padding and unused slots hold NaN, which must reach no result.
#include "ops/attention/attention.hpp"

#include <deque>

#include "harness/verify_attention.hpp"
#include "ops/guarded_memory.hpp"
#include "ops/test_device.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

struct Shape {
  i64 batch = 1, heads = 2, kv_heads = 1, queries = 150, keys = 300, size = 64;
  i64 value_size = size;
  Type type = Type::bf16;
  std::vector<int> query_lengths = {}, key_lengths = {}, query_offsets = {}, key_offsets = {};
  bool has_sinks = false;
  bool is_strided = false;  ///< Whether the elements of a row lie apart, so that TMA cannot reach them.
};

class AttentionTrial {
 public:
  explicit AttentionTrial(const Shape& shape, AttentionOptions given = {}) : options(std::move(given)), shape_(shape) {
    options.query_lengths = list(shape.query_lengths);
    options.key_lengths = list(shape.key_lengths);
    options.query_offsets = list(shape.query_offsets);
    options.key_offsets = list(shape.key_offsets);
    if (shape.has_sinks) options.sinks = numbers(Type::f32, shape.heads);
    q = input(shape.heads, shape.queries, shape.size, false);
    k = input(shape.kv_heads, shape.keys, shape.size, true);
    v = input(shape.kv_heads, shape.keys, shape.value_size, true);
    out = output(shape.type, shape.heads, shape.queries, shape.value_size);
    options.log_sum_exp = for_each_query(
        results_.emplace_back(device(), tight(Type::f32, shape.batch * shape.heads * shape.queries)).view());
  }

  void check_forward(const std::string& plan = "") { check({q, k, v, out, options}, plan, 0); }

  /// The forward pass must have run.
  void check_backward(const std::string& plan = "") {
    const std::size_t first = results_.size();
    gradients = {input(shape_.heads, shape_.queries, shape_.value_size, false),
                 output(shape_.type, shape_.heads, shape_.queries, shape_.size),
                 output(shape_.type, shape_.kv_heads, shape_.keys, shape_.size),
                 output(shape_.type, shape_.kv_heads, shape_.keys, shape_.value_size)};
    if (shape_.has_sinks) {
      gradients.of_sinks = results_.emplace_back(device(), tight(Type::f32, shape_.heads)).view();
      gradients.of_log_sum_exp = for_each_query(numbers(Type::f32, shape_.batch * shape_.heads * shape_.queries));
    }
    check({q, k, v, out, gradients, options}, plan, first);
  }

  /// Pages are shuffled, and their unused slots hold NaN.
  PagedCache paged(const std::vector<int>& lengths, i64 page_size, Type type) {
    const i64 each = ceil_div(std::ranges::max(lengths), page_size), pages = each * shape_.batch;
    std::vector<int> table(pages), used(pages);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, random_);
    for (i64 i = 0; i < pages; ++i) {
      used[table[i]] = static_cast<int>(lengths[i / each] - i % each * page_size);
      if (used[table[i]] <= 0) table[i] = -1;
    }
    const auto pool = [&](i64 size) {
      return filled(type, pages, shape_.kv_heads, page_size, size, [&](i64 page, i64 row) { return row < used[page]; });
    };
    return {pool(shape_.size), pool(shape_.value_size),
            index_view(static_cast<const int*>(list(table)->data), shape_.batch, each), *list(lengths)};
  }

  void check(const ops::AttentionCall& call, const std::string& text, std::size_t first_result = 0) {
    const ops::Planner planner = ops::planner_for(ops::describe(call), device().info());
    const ops::Plan plan = text.empty() ? planner.best() : planner.complete(text);
    std::vector<const harness::DeviceMatrix*> written;
    for (std::size_t i = first_result; i < results_.size(); ++i) written.push_back(&results_[i]);
    const harness::Verdict verdict =
        harness::AttentionVerifier(device(), call).verify(written, [&] { ops::run(device(), call, plan); });
    finish();
    EXPECT_EQ(verdict.fault, "") << ops::name_of(call.pass) << ' ' << plan.text << ": " << verdict.wrong << " of "
                                 << verdict.checked;
  }

  [[nodiscard]] std::vector<std::byte> result_bytes() const { return results_.front().download().bytes; }

  MatrixView numbers(Type type, i64 count) {
    inputs_.emplace_back(device(), tight(type, count)).randomize(random_());
    return inputs_.back().view();
  }

  std::optional<IndexView> list(const std::vector<int>& values) {
    if (values.empty()) return std::nullopt;
    return index_view(static_cast<const int*>(lists_.emplace_back(uploaded(device(), values)).data()),
                      std::ssize(values));
  }

  ConstHeadsView q, k, v;
  HeadsView out;
  AttentionGradients gradients;
  AttentionOptions options;

 private:
  static harness::MatrixShape tight(Type type, i64 count) {
    return {type, std::max<i64>(count, 1), 1, Order::row, harness::Pitch::tight};
  }

  [[nodiscard]] MatrixView for_each_query(const MatrixView& all) const {
    return matrix_view(all.data, Type::f32, shape_.heads, shape_.queries)
        .batched(shape_.batch, shape_.heads * shape_.queries);
  }

  [[nodiscard]] HeadsView laid_out(void* data, Type type, i64 batch, i64 heads, i64 length, i64 size) const {
    if (!shape_.is_strided) return heads_view(data, type, batch, heads, length, size);
    return {data, type, batch, heads, length, size, heads * length * size, length * size, 1, length};
  }

  template <class IsReal>
  HeadsView filled(Type type, i64 batch, i64 heads, i64 length, i64 size, IsReal is_real) {
    Memory& memory = memories_.emplace_back(device(), type, batch * heads * length * size);
    const HeadsView view = laid_out(memory.data(), type, batch, heads, length, size);
    std::normal_distribution<double> normal;
    for (i64 i = 0; i < batch * heads * length * size; ++i) {
      const i64 col = i % size, row = i / size % length, head = i / size / length % heads,
                which = i / size / length / heads;
      // Later rows are larger, so that the maxima must be raised.
      const double value = normal(random_) * (1 + static_cast<double>(row % 400) / 130);
      if (is_real(which, row))
        memory.set(which * view.batch_stride + head * view.head_stride + row * view.row_stride + col * view.col_stride,
                   value);
    }
    memory.upload();
    return view;
  }

  HeadsView input(i64 heads, i64 length, i64 size, bool of_keys) {
    const std::vector<int>& lengths = of_keys ? shape_.key_lengths : shape_.query_lengths;
    const std::vector<int>& offsets = of_keys ? shape_.key_offsets : shape_.query_offsets;
    return filled(shape_.type, shape_.batch, heads, length, size, [&](i64 sequence, i64 row) {
      if (!offsets.empty()) {
        if (row < offsets.front() || row >= offsets.back()) return false;
        sequence = std::ranges::upper_bound(offsets, row) - offsets.begin() - 1;
        row -= offsets[sequence];
      }
      return lengths.empty() || row < lengths[sequence];
    });
  }

  HeadsView output(Type type, i64 heads, i64 length, i64 size) {
    return laid_out(results_.emplace_back(device(), tight(type, shape_.batch * heads * length * size)).view().data,
                    type, shape_.batch, heads, length, size);
  }

  Shape shape_;
  std::mt19937 random_{20};  // NOLINT(bugprone-random-generator-seed)
  std::deque<Memory> memories_;
  std::deque<runtime::Buffer> lists_;
  std::deque<harness::DeviceMatrix> inputs_, results_;
};

class Attention : public testing::Test {
 protected:
  void SetUp() override {
    if (device().info().arch != 90) GTEST_SKIP() << "attention needs a Hopper GPU";
  }
};

/// With one block, it takes every job in turn.
void check_all_passes(const Shape& shape, const AttentionOptions& options, const std::string& forward,
                      const std::string& backward) {
  AttentionTrial trial(shape, options);
  trial.check_forward(forward + ",blocks=2");
  trial.check_backward(backward + ",blocks=2");
  trial.check_backward(backward + ",two_passes,blocks=2");
}

// No kernel depends on a length or a mask, so all these cases share a few.
TEST_F(Attention, MasksPaddingAndPackedSequences) {
  const auto check = [](const Shape& shape, const AttentionOptions& options) {
    check_all_passes(shape, options, "192x128", "128x128");
  };
  check({.queries = 200, .keys = 140, .size = 40, .value_size = 24}, {});
  check({.heads = 1, .queries = 270, .keys = 130, .size = 16}, {.causal = Causal::bottom_right});
  check({.heads = 1, .queries = 130, .keys = 400, .size = 8},
        {.causal = Causal::top_left, .scale = 0.6, .window = {70}});
  check({.batch = 3,
         .heads = 1,
         .keys = 140,
         .size = 8,
         .query_lengths = {150, 0, 33},
         .key_lengths = {1, 140, 0},
         .has_sinks = true},
        {.window = {9, 30}});
  check({.queries = 300,
         .keys = 200,
         .size = 8,
         .key_lengths = {50, 1, 7},
         .query_offsets = {3, 140, 140, 290},
         .key_offsets = {0, 60, 61, 199}},
        {.causal = Causal::bottom_right});
  check({.queries = 20, .keys = 0, .size = 8}, {});
  check({.queries = 0, .keys = 20, .size = 8}, {});
}

// At such a scale a later key's logit is often vastly larger than any of the first tile's.
TEST_F(Attention, ProbabilitiesThatOverflowAreComputedAgain) {
  for (const std::optional<i64> left : {std::optional<i64>(), std::optional<i64>(330)}) {
    AttentionTrial({.heads = 1, .queries = 200, .keys = 700, .size = 8},
                   {.causal = Causal::bottom_right, .scale = 3, .window = {left}})
        .check_forward("192x128,blocks=1");
  }
}

TEST_F(Attention, HeadsOf128InAnyStrides) {
  AttentionTrial trial({.heads = 4, .kv_heads = 2, .queries = 100, .keys = 150, .size = 96, .is_strided = true},
                       {.causal = Causal::bottom_right});
  trial.check_forward("128x128,blocks=3");
  trial.check_backward("80x128,splits=2,blocks=3");
}

TEST_F(Attention, HeadsOf256WithASoftCap) {
  check_all_passes({.heads = 1, .queries = 70, .keys = 90, .size = 200, .type = Type::f16},
                   {.causal = Causal::top_left, .soft_cap = 5}, "128x64", "48x64");
}

TEST_F(Attention, AFunctorOfOnesOwn) {
  // A window that the functor makes for itself must give the bits of the option.
  AttentionTrial trial({.size = 8}, {.window = {40, 3}});
  trial.check_forward("128x128");
  const std::vector<std::byte> wanted = trial.result_bytes();
  const AttentionOptions own{.scores = {R"(
      struct Scores : BandedScores {
        __device__ Interval keys_of(const AttentionSequence& sequence, int query) const {
          return BandedScores{*static_cast<const int*>(data), 3}.keys_of(sequence, query);
        }
      };)",
                                        trial.list({40})->data}};
  ops::run(device(), ops::AttentionCall(trial.q, trial.k, trial.v, trial.out, own));
  finish();
  EXPECT_TRUE(trial.result_bytes() == wanted);
}

TEST_F(Attention, FewQueriesTakeTheDecodeKernel) {
  AttentionTrial trial(
      {.batch = 2, .heads = 6, .kv_heads = 2, .queries = 3, .keys = 700, .size = 72, .key_lengths = {700, 2}});
  trial.check_forward("16x32,decode,warps=4,shares=5");
}

TEST_F(Attention, PagesOfAnySizeAreSharedEvenly) {
  AttentionTrial trial(
      {.batch = 36, .heads = 7, .queries = 3, .keys = 1, .size = 72, .value_size = 8, .has_sinks = true},
      {.window = {500}});
  std::vector<int> lengths(36, 5);
  lengths[0] = 0;
  lengths[2] = 2;
  lengths[34] = 900;
  const PagedCache cache = trial.paged(lengths, 7, Type::bf16);
  trial.check({trial.q, cache, trial.out, trial.options}, "16x32,decode,warps=4,shares=9");
}

TEST_F(Attention, WholeTilesOfAlignedPagesAreCopiedInRuns) {
  AttentionTrial trial({.batch = 3, .queries = 2, .keys = 1, .size = 128}, {.window = {200}});
  const PagedCache cache = trial.paged({301, 64, 47}, 16, Type::bf16);
  trial.check({trial.q, cache, trial.out, trial.options}, "16x32,decode,warps=4,shares=2");
}

TEST_F(Attention, AnFp8CacheWithScales) {
  AttentionTrial trial({.batch = 2, .heads = 4, .kv_heads = 2, .queries = 1, .keys = 1, .size = 40, .type = Type::f16},
                       {.soft_cap = 8});
  PagedCache cache = trial.paged({130, 33}, 16, Type::e4m3);
  cache.k_scale = trial.numbers(Type::f32, 2);
  cache.v_scale = trial.numbers(Type::bf16, 1);
  trial.check({trial.q, cache, trial.out, trial.options}, "");
}

TEST_F(Attention, ABatchInvariantSequenceIgnoresTheOthers) {
  AttentionTrial trial({.batch = 3, .queries = 1, .keys = 1, .size = 72}, {.sum_order = SumOrder::batch_invariant});
  PagedCache cache = trial.paged({600, 90, 300}, 32, Type::bf16);
  trial.check({trial.q, cache, trial.out, trial.options}, "16x32,decode,warps=4,shares=4");
  const std::vector<std::byte> together = trial.result_bytes();
  trial.q.batch = trial.out.batch = cache.page_table.rows = cache.lengths.rows = 1;
  trial.options.log_sum_exp.reset();
  ops::run(device(), ops::AttentionCall(trial.q, cache, trial.out, trial.options));
  finish();
  EXPECT_TRUE(trial.result_bytes() == together);
}

TEST_F(Attention, AMissingPageGivesNanAndWrongOffsetsStayInBounds) {
  AttentionTrial trial({.batch = 3, .heads = 1, .queries = 1, .keys = 1, .size = 72});
  PagedCache cache = trial.paged({20, 20, 20}, 16, Type::bf16);
  cache.page_table.data = trial.list({0, 6, 1, -1, 2, 3})->data;
  cache.lengths = *trial.list({17, 1, 33});
  ops::run(device(), ops::AttentionCall(trial.q, cache, trial.out, trial.options));
  finish();
  const std::vector<std::byte> bytes = trial.result_bytes();
  for (const int sequence : {0, 2})
    EXPECT_TRUE(std::isnan(harness::decode(Type::bf16, harness::load_bits(16, bytes.data(), 72 * sequence))));

  AttentionTrial packed({.heads = 1, .queries = 50, .keys = 50, .size = 8});
  packed.options.query_offsets = packed.list({-7, 1 << 30, 1 << 30});
  packed.options.key_offsets = packed.list({40, 9, 900});
  const ops::AttentionCall call(packed.q, packed.k, packed.v, packed.out, packed.options);
  ops::run(device(), call, ops::planner_for(ops::describe(call), device().info()).complete("192x128"));
  finish();
}

TEST_F(Attention, RefusesWhatCannotBeRight) {
  const auto refuses = [](auto change, const char* words) {
    AttentionTrial trial({.queries = 4, .keys = 4});
    change(trial);
    return throws([&] { ops::describe(ops::AttentionCall(trial.q, trial.k, trial.v, trial.out, trial.options)); },
                  words);
  };
  EXPECT_TRUE(refuses([](AttentionTrial& trial) { trial.q.size = 60; }, "attention: the heads of q have a size of 60"));
  EXPECT_TRUE(
      refuses([](AttentionTrial& trial) { trial.v.type = Type::f16; }, "bf16, bf16 and f16, but must have one type"));
  EXPECT_TRUE(refuses([](AttentionTrial& trial) { trial.k.heads = trial.v.heads = 3; }, "a multiple of the 3 of k"));
  EXPECT_TRUE(refuses([](AttentionTrial& trial) { trial.out.length = 3; }, "out must be 1x2x4x64"));
  EXPECT_TRUE(refuses([](AttentionTrial& trial) { trial.q = trial.out; }, "out overlaps q"));
  EXPECT_TRUE(refuses([](AttentionTrial& trial) { trial.options.window.left = -1; }, "must not be negative"));
  EXPECT_TRUE(
      refuses([](AttentionTrial& trial) { trial.options.key_lengths = trial.list({1, 2}); }, "must be a list of 1"));
  const AttentionTrial trial({.queries = 4, .keys = 4});
  const ops::AttentionProblem problem =
      ops::describe(ops::AttentionCall(trial.q, trial.k, trial.v, trial.out, trial.options));
  EXPECT_TRUE(throws([&] { ops::planner_for(problem, runtime::nominal_device(89)); },
                     "need Hopper, sm_90, and this GPU is sm_89"));
}

TEST(AttentionPlans, TheUsualKernelsNeitherSpillNorSerialiseTheirWgmmas) {
  const runtime::DeviceInfo h100 = runtime::nominal_device();
  std::vector<runtime::KernelSource> sources;
  for (const ops::AttentionPass pass : {ops::AttentionPass::forward, ops::AttentionPass::backward})
    ops::planner_for({pass, Type::bf16, Type::bf16, 4, 16, 16, 8192, 8192, 128, 128}, h100)
        .best()
        .add_kernels_to(sources);
  for (const runtime::KernelSource& source : sources) {
    const runtime::Resources resources = runtime::compile(source, {90}).resources;
    EXPECT_TRUE(resources.clean()) << source.entry << ": " << to_string(resources);
  }
}

TEST(AttentionPlans, NoLengthNeedsAKernelThatTheFirstCallDidNotCompile) {
  const runtime::DeviceInfo h100 = runtime::nominal_device();
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (const ops::AttentionPass pass :
       {ops::AttentionPass::forward, ops::AttentionPass::backward, ops::AttentionPass::paged}) {
    ops::AttentionProblem problem{pass, Type::bf16, Type::bf16, 1, 8, 2, 100, 100, 64, 64};
    problem.right = 0;
    const std::vector<runtime::KernelSource> compiled = ops::planner_for(problem, h100).stand_in_kernels();
    for (int round = 0; round < 200; ++round) {
      const auto any_up_to = [&](int bits) { return 1 + static_cast<i64>(random() % (1U << random() % bits)); };
      problem.sequences = any_up_to(8);
      problem.queries = any_up_to(14);
      problem.keys = any_up_to(16);
      for (const runtime::KernelSource& source : ops::planner_for(problem, h100).best().kernels())
        ASSERT_EQ(std::ranges::count(compiled, source.text, &runtime::KernelSource::text) > 0, true)
            << tuning_key(problem);
    }
  }
}

}  // namespace
}  // namespace heddle::test
