// Grouped products against direct sums. Inputs are small integers, and whatever belongs to no group is NaN.
#include "ops/grouped/grouped.hpp"

#include <limits>

#include "ops/guarded_memory.hpp"
#include "ops/test_device.hpp"
#include "runtime/environment.hpp"
#include "support.hpp"

namespace heddle::test {
namespace {

using Offsets = std::vector<std::int64_t>;

enum class Finish : std::uint8_t {
  none,
  bias,        ///< A bias and a scale for each group, and a scale for each row.
  accumulate,  ///< C is the old D.
  residual,    ///< An expression with a matrix as its input, and a further output.
  gated,
  interleaved,
};

struct Case {
  GroupsOf axis = GroupsOf::m;
  std::string plan = {};  ///< Without one, the planner chooses.
  int arch = 90;
  Type type = Type::bf16;
  Type output = Type::f32;
  const char* orders = "rcr";  ///< Of A, B and D, in each of which a capital also skews that matrix.
  Finish finish = Finish::none;
  bool gathers = false;
  bool scatters = false;
  bool zero_rest = true;
  i64 extent = 300;  ///< Along the groups' axis. The other extents are 72 and 104.
};

struct Range {
  i64 first, end;

  [[nodiscard]] bool has(i64 index) const { return index >= first && index < end; }
};

/// The groups as the manual defines them, whatever the offsets are.
std::vector<Range> ranges_of(const Case& test, const Offsets& offsets) {
  std::vector<Range> ranges;
  i64 reached = 0;
  for (const i64 offset : offsets) {
    const i64 first = test.axis == GroupsOf::masked_m ? 0 : reached;
    ranges.push_back({first, reached = std::clamp(offset, first, test.extent)});
  }
  return ranges;
}

class Trial {
 public:
  Trial(const Case& test, const Offsets& offsets)
      : test_(test),
        on_(device(test.arch)),
        offsets_(offsets),
        ranges_(ranges_of(test, offsets)),
        count_(std::ssize(offsets)),
        m_(is(GroupsOf::m) || is(GroupsOf::masked_m) ? test.extent : 72),
        n_(is(GroupsOf::n)   ? test.extent
           : is(GroupsOf::k) ? 104
                             : 72),
        k_(is(GroupsOf::k) ? test.extent : 104),
        wide_(test.finish >= Finish::gated ? 2 * n_ : n_),
        a_(matrix(test.type, m_, k_, 0, GroupsOf::n)),
        b_(matrix(test.type, k_, wide_, 1, GroupsOf::m)),
        d_(matrix(test.output, m_, n_, 2, GroupsOf::k)),
        c_(matrix(test.output, m_, n_, 2, GroupsOf::k)),
        further_(matrix(test.output, m_, wide_, 2, GroupsOf::k)),
        bias_(on_, Type::f32, 1, wide_, Order::row, count_),
        row_scale_(on_, Type::f32, m_, 1),
        group_scale_(on_, Type::f32, 1, 1, Order::row, count_),
        sources_(test.gathers ? random_indices(random_, m_, m_) : std::vector<int>{}),
        targets_(test.scatters ? random_indices(random_, m_, m_) : std::vector<int>{}) {
    a_.fill([&](i64 matrix, i64 row, i64 k) { return input(test.gathers || is_used(matrix, row, 0, k, GroupsOf::n)); });
    b_.fill([&](i64 matrix, i64 k, i64 col) {
      return input(is(GroupsOf::masked_m) || is_used(matrix, 0, col, k, GroupsOf::m));
    });
    for (GuardedMatrix* const other : {&c_, &bias_, &row_scale_, &group_scale_}) other->randomize(random_);
    if (test.finish == Finish::accumulate) d_.randomize(random_);
  }

  void run() {
    const runtime::Buffer offsets = uploaded(on_, offsets_), sources = uploaded(on_, sources_),
                          targets = uploaded(on_, targets_);
    const Groups groups{test_.axis, index_view(static_cast<const std::int64_t*>(offsets.data()), count_),
                        test_.zero_rest};
    GemmOptions options = finishing();
    if (test_.arch != 90) options.kernel = test_.arch < 90 ? KernelFamily::ampere : KernelFamily::blackwell;
    if (test_.gathers) options.a_rows = Indices{static_cast<const int*>(sources.data()), m_};
    if (test_.scatters) options.d_rows = Indices{static_cast<const int*>(targets.data()), m_};
    ops::GemmCall call = ops::grouped_call(a_.view(), b_.view(), d_.view(), groups, options);
    call.interleaved = test_.finish == Finish::interleaved;
    const ops::Planner planner = ops::planner_for(ops::describe(call), on_.info());
    const ops::Plan plan = test_.plan.empty() ? planner.best() : planner.complete(test_.plan);
    SCOPED_TRACE(plan.text);
    ops::run(on_, call, plan);
    finish(on_);
    work_out_results();
    EXPECT_TRUE(d_.memory().matches());
    EXPECT_TRUE(further_.memory().matches());
  }

 private:
  [[nodiscard]] bool is(GroupsOf axis) const { return test_.axis == axis; }

  GuardedMatrix matrix(Type type, i64 rows, i64 cols, int which, GroupsOf batched_under) {
    const char letter = test_.orders[which];
    return {on_,
            type,
            rows,
            cols,
            std::tolower(letter) == 'r' ? Order::row : Order::col,
            is(batched_under) || is(GroupsOf::masked_m) ? count_ : 1,
            std::isupper(letter) != 0 ? 1 : 0};
  }

  /// Whether some group reads this element of an operand, unless the groups do not divide that operand at all.
  [[nodiscard]] bool is_used(i64 matrix, i64 row, i64 col, i64 k, GroupsOf undivided) const {
    if (is(GroupsOf::masked_m)) return ranges_[matrix].has(row);
    const i64 index = is(GroupsOf::m) ? row : is(GroupsOf::n) ? col : k;
    return is(undivided) || (count_ > 0 && index < ranges_.back().end);
  }

  double input(bool is_used) {
    return is_used ? small_integer(random_) : is_integer(test_.type) ? 99 : std::numeric_limits<double>::quiet_NaN();
  }

  GemmOptions finishing() {
    ConstMatrixView bias = bias_.view();
    bias.rows = m_;
    bias.row_stride = 0;
    switch (test_.finish) {
      case Finish::none: return {};
      case Finish::bias: return {.beta = 3, .c = bias, .a_scale = row_scale_.view(), .b_scale = group_scale_.view()};
      case Finish::accumulate: return {.alpha = 2, .beta = 1};
      case Finish::residual:
        return {.epilogue = {
                    "p = acc + b; relu(p) + r", {{"b", bias_.view()}, {"r", c_.view()}}, {{"p", further_.view()}}}};
      default: return {.beta = 1, .c = bias, .epilogue = {"p = acc; reglu(p)", {}, {{"p", further_.view()}}}};
    }
  }

  [[nodiscard]] double sum(i64 group, i64 row, i64 col) const {
    const i64 source = test_.gathers ? sources_[row] : row;
    const Range along = is(GroupsOf::k) ? ranges_[group] : Range{0, source >= 0 && source < m_ ? k_ : 0};
    double total = 0;
    for (i64 k = along.first; k < along.end; ++k) total += a_(group, source, k) * b_(group, k, col);
    return total;
  }

  /// It also sets the further output.
  double result(i64 group, i64 row, i64 col) {
    const auto biased = [&](i64 at) {
      const double value = sum(group, row, at) + bias_(group, 0, at);
      further_.set(group, row, at, value);
      return value;
    };
    switch (test_.finish) {
      case Finish::none: return sum(group, row, col);
      case Finish::bias:
        return sum(group, row, col) * row_scale_(0, row, 0) * group_scale_(group, 0, 0) + 3 * bias_(group, 0, col);
      case Finish::accumulate: return 2 * sum(group, row, col) + d_(group, row, col);
      case Finish::residual: return std::max(biased(col), 0.0) + c_(group, row, col);
      case Finish::gated: return std::max(biased(col), 0.0) * biased(n_ + col);
      default: return std::max(biased(2 * col), 0.0) * biased(2 * col + 1);
    }
  }

  void work_out_results() {
    for (i64 i = 0; i < d_.view().batch * m_ * n_; ++i) {
      const i64 matrix = i / n_ / m_, row = i / n_ % m_, col = i % n_;
      const auto holds_it = [&](const Range& range) { return range.has(is(GroupsOf::n) ? col : row); };
      const i64 group = is(GroupsOf::k)          ? matrix
                        : is(GroupsOf::masked_m) ? (holds_it(ranges_[matrix]) ? matrix : count_)
                                                 : std::ranges::find_if(ranges_, holds_it) - ranges_.begin();
      if (group < count_) {
        const double value = result(group, row, col);
        const i64 target = test_.scatters ? targets_[row] : row;
        if (target >= 0 && target < m_) d_.set(matrix, target, col, value);
      } else if (test_.zero_rest) {
        if (!test_.scatters) d_.set(matrix, row, col, 0);
        for (i64 at = col; test_.finish >= Finish::residual && at < wide_; at += n_) further_.set(matrix, row, at, 0);
      }
    }
  }

  Case test_;
  runtime::Device& on_;
  std::mt19937 random_{7};  // NOLINT(bugprone-random-generator-seed)
  Offsets offsets_;
  std::vector<Range> ranges_;
  i64 count_, m_, n_, k_, wide_;
  GuardedMatrix a_, b_, d_, c_, further_, bias_, row_scale_, group_scale_;
  std::vector<int> sources_, targets_;
};

void check(const Case& test, const Offsets& offsets) {
  SCOPED_TRACE(testing::PrintToString(offsets).substr(0, 100) + " " + test.orders + " on sm_" +
               std::to_string(test.arch));
  Trial(test, offsets).run();
}

/// The first offsets have groups of every kind of size and leave a rest. The second are as wrong as offsets can be.
void check(const Case& test) {
  check(test, {0, 1, 1, 150, 157, 285, 285});
  check(test, {-5, 70, 31, i64{1} << 40, 8, 299, -(i64{1} << 40)});
}

TEST(Grouped, AlongMOnHopper) {
  check({.plan = "128x64", .output = Type::bf16});
  check({.plan = "64x24,swap", .finish = Finish::bias});
  check({.plan = "128x48,cluster=2x2,blocks=1", .finish = Finish::residual});
  check({.plan = "64x64,pingpong,blocks=2,band=2", .orders = "crR", .finish = Finish::accumulate, .zero_rest = false});
  check({.plan = "128x32,swap", .type = Type::e4m3, .orders = "rcc", .finish = Finish::gated});
  check({.type = Type::s8, .output = Type::s32, .orders = "rrr"});
}

TEST(Grouped, AlongMOnAmpere) {
  check({.arch = 80, .output = Type::bf16, .finish = Finish::bias});
  check({.plan = "32x32,ampere", .arch = 80, .orders = "cRc", .finish = Finish::gated});
  check({.type = Type::f64, .output = Type::f64, .orders = "rrr", .finish = Finish::residual});
}

TEST(Grouped, GathersAndScattersRows) {
  check({.plan = "128x64", .finish = Finish::bias, .gathers = true, .scatters = true});
  check({.arch = 80, .finish = Finish::residual, .gathers = true, .scatters = true});
}

TEST(Grouped, TakesAGateThatIsInterleaved) {
  check({.plan = "128x80", .output = Type::bf16, .finish = Finish::interleaved, .gathers = true});
  check({.plan = "64x128", .orders = "rrr", .finish = Finish::interleaved});
  check({.arch = 80, .orders = "rrr", .finish = Finish::interleaved});
}

TEST(Grouped, AlongN) {
  check({.axis = GroupsOf::n, .plan = "64x48", .orders = "rrr", .finish = Finish::residual});
  check({.axis = GroupsOf::n, .plan = "128x72,swap", .orders = "rcc", .finish = Finish::bias});
  check({.axis = GroupsOf::n, .arch = 80, .orders = "rrr"});
}

TEST(Grouped, AlongK) {
  check({.axis = GroupsOf::k, .plan = "64x64,cluster=2x1,blocks=3", .orders = "crr"});
  check(
      {.axis = GroupsOf::k, .plan = "64x64,pingpong,blocks=4,stages=2", .orders = "rcc", .finish = Finish::accumulate});
  check({.axis = GroupsOf::k, .arch = 80, .orders = "rrr", .finish = Finish::bias});
  check({.axis = GroupsOf::k, .plan = "64x64,ampere,repack=3", .type = Type::s8, .output = Type::s32, .orders = "rcr"});
  check({.axis = GroupsOf::k, .type = Type::tf32, .orders = "crr"});
}

TEST(Grouped, Masked) {
  check({.axis = GroupsOf::masked_m, .plan = "128x64", .output = Type::bf16, .extent = 160});
  check({.axis = GroupsOf::masked_m, .orders = "rcR", .zero_rest = false, .extent = 160});
  check({.axis = GroupsOf::masked_m, .arch = 80, .output = Type::bf16, .finish = Finish::bias, .extent = 160});
}

TEST(Grouped, OnSm100) {
  if (device(100).info().arch != 100) GTEST_SKIP() << "the GPU is not sm_100";
  check({.plan = "128x64,blackwell,cluster=2x1,blocks=1", .arch = 100, .finish = Finish::interleaved});
  check({.axis = GroupsOf::k, .plan = "128x64,blackwell,blocks=2", .arch = 100, .orders = "crr"});
  if (runtime::environment("HEDDLE_LONG_TESTS").empty()) return;
  check({.plan = "128x32,blackwell,swap,cluster=2x1", .arch = 100, .output = Type::bf16, .finish = Finish::bias});
  check({.arch = 100, .finish = Finish::residual, .scatters = true});
  check({.axis = GroupsOf::n, .arch = 100, .orders = "rrr", .finish = Finish::residual});
  check({.axis = GroupsOf::k, .arch = 100, .type = Type::s8, .output = Type::s32, .orders = "rcr"});
  check({.axis = GroupsOf::masked_m, .arch = 100, .type = Type::e4m3, .finish = Finish::gated, .extent = 160});
}

TEST(Grouped, NoGroupOneGroupOrThousands) {
  const Case test{.plan = "128x64", .output = Type::bf16};
  check(test, {});
  check(test, {300});
  Offsets many(2000);
  for (std::size_t i = 0; i < many.size(); ++i) many[i] = static_cast<i64>(i / 97 * 13 + i % 97 / 96);
  check(test, many);
  many.resize(300);
  check({.axis = GroupsOf::k, .plan = "64x64,cluster=2x1,blocks=3", .orders = "crr"}, many);
}

TEST(Grouped, RefusesWhatCannotBeRight) {
  GuardedMatrix a(device(), Type::bf16, 8, 16), b(device(), Type::bf16, 16, 8, Order::col, 3),
      d(device(), Type::bf16, 8, 8);
  const runtime::Buffer memory = uploaded(device(), std::vector<int>(4));
  const auto* const ends = static_cast<const int*>(memory.data());
  const auto refuses = [&](const Groups& groups, const GemmOptions& options, const char* words) {
    return throws([&] { ops::run(device(), ops::grouped_call(a.view(), b.view(), d.view(), groups, options)); }, words);
  };
  const Groups three{.offsets = index_view(ends, 3)};
  EXPECT_TRUE(refuses({.offsets = index_view(ends, 4)}, {}, "grouped_gemm: B has 3 matrices and there are 4 offsets"));
  EXPECT_TRUE(refuses({GroupsOf::k, three.offsets}, {}, "B is a batch of 3, but must be one matrix"));
  EXPECT_TRUE(refuses({.offsets = {ends, 16, 3}}, {}, "offsets must have integers of 32 or 64 bits, not 16"));
  EXPECT_TRUE(refuses({.offsets = {nullptr, 32, 3}}, {}, "offsets is 3x1 but its pointer is null"));
  EXPECT_TRUE(refuses({.offsets = {d.view().data, 32, 3}}, {}, "D overlaps offsets"));
  EXPECT_TRUE(refuses(three, {.reduce = ShareK::split}, "K cannot be shared"));
  EXPECT_TRUE(d.memory().matches());
}

}  // namespace
}  // namespace heddle::test
