// heddle attention: any pass of attention on random inputs, verified and timed.
#include "ops/attention/attention.hpp"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "cli/json.hpp"
#include "cli/operation.hpp"
#include "cli/plan_choices.hpp"
#include "harness/verify_attention.hpp"
#include "runtime/in_quotes.hpp"
#include "runtime/read_number.hpp"

namespace heddle::cli {
namespace {

struct AttentionShape {
  ops::AttentionPass pass = ops::AttentionPass::forward;
  Type type = Type::bf16, cache = Type::bf16;
  std::int64_t batch = 0, heads = 0, queries = 0, size = 0, kv_heads = 0, keys = 0, page_size = 0;
  bool has_sinks = false;
};

/// The arguments of a call of any pass. The call refers to them.
struct AttentionViews {
  ops::AttentionPass pass;
  ConstHeadsView q, k, v, given_out = {};
  HeadsView out = {};
  AttentionGradients gradients = {};
  PagedCache cache = {};
  AttentionOptions options = {};

  [[nodiscard]] ops::AttentionCall call() const {
    if (pass == ops::AttentionPass::backward) return {q, k, v, given_out, gradients, options};
    return pass == ops::AttentionPass::paged ? ops::AttentionCall(q, cache, out, options)
                                             : ops::AttentionCall(q, k, v, out, options);
  }
};

InputMatrix filled(std::int64_t rows, std::int64_t cols, std::int32_t word) {
  return {.shape = {Type::s32, rows, cols, Order::row, harness::Pitch::tight},
          .integers = [=](std::uint64_t /*seed*/) { return std::vector<std::int32_t>(rows * cols, word); }};
}

InputMatrix shuffled_pages(std::int64_t sequences, std::int64_t pages_each) {
  const auto shuffle = [=](std::uint64_t seed) {
    std::vector<std::int32_t> pages(sequences * pages_each);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, std::mt19937_64(seed));
    return pages;
  };
  return {.shape = {Type::s32, sequences, pages_each, Order::row, harness::Pitch::tight}, .integers = shuffle};
}

class AttentionOperation final : public Operation {
 public:
  AttentionOperation(const AttentionShape& shape, AttentionOptions options)
      : shape_(shape), options_(std::move(options)) {}

  [[nodiscard]] std::string label() const override {
    return fmt::format("{}x{}x{}x{} {}", shape_.batch, shape_.heads, shape_.queries, shape_.size, name(shape_.type));
  }
  [[nodiscard]] Items description() const override {
    return {{"problem", fmt::format("{} of {}, on {} keys in {} heads", ops::name_of(shape_.pass), label(), shape_.keys,
                                    shape_.kv_heads)}};
  }
  [[nodiscard]] Json fields() const override {
    return {{"pass", ops::name_of(shape_.pass)},
            {"type", name(shape_.type)},
            {"batch", shape_.batch},
            {"heads", shape_.heads},
            {"queries", shape_.queries},
            {"size", shape_.size},
            {"kv_heads", shape_.kv_heads},
            {"keys", shape_.keys}};
  }

  /// As is usual, masked pairs do not count, and the backward pass counts as five products against two.
  [[nodiscard]] double flops(int tile) const override {
    Addresses nowhere;
    const BandedScores scores = ops::describe(views_at(nowhere).call()).band();
    const AttentionSequence sequence{0, static_cast<int>(shape_.queries), static_cast<int>(shape_.keys)};
    double pairs = 0;
    for (int query = 0; query < sequence.queries; ++query)
      pairs += round_up(scores.keys_of(sequence, query).end - scores.keys_of(sequence, query).begin, tile);
    return (shape_.pass == ops::AttentionPass::backward ? 10 : 4) * pairs *
           static_cast<double>(shape_.batch * shape_.heads * shape_.size);
  }

  [[nodiscard]] Items kind_of(const ops::Plan& plan) const override { return {{"kernel", word_for(plan.family)}}; }
  void check_given_plan(const std::string& /*text*/, const ops::Plan& /*plan*/) const override {}

  [[nodiscard]] ops::Planner planner(const runtime::DeviceInfo& device) const override {
    Addresses nowhere;
    return ops::planner_for(ops::describe(views_at(nowhere).call()), device);
  }

  void place(Addresses& addresses) const override { std::ignore = views_at(addresses); }

  void run(Placement& placement, int set, const ops::Plan& plan, Workspace workspace, Stream stream) const override {
    Addresses addresses(placement, set);
    AttentionViews views = views_at(addresses);
    views.options.workspace = workspace;
    views.options.stream = stream;
    ops::run(placement.device, views.call(), plan);
  }

  [[nodiscard]] Verify verifier(Placement& placement) const override {
    Addresses addresses(placement);
    return [&placement, verifier = harness::AttentionVerifier(placement.device, views_at(addresses).call())](
               const ops::Plan& /*plan*/, const std::function<void()>& once) {
      return verifier.verify(placement.results(), once);
    };
  }

  void save(const Placement& /*placement*/, const std::string& /*path*/) const override {}

 private:
  [[nodiscard]] AttentionViews views_at(Addresses& addresses) const {
    const auto& [pass, type, cache, batch, heads, queries, size, kv_heads, keys, page_size, has_sinks] = shape_;
    const auto matrix = [&](Type of, std::int64_t rows, std::int64_t cols) {
      return harness::MatrixShape{of, rows, cols, Order::row, harness::Pitch::tight};
    };
    const auto input = [&](Type of, std::int64_t count, std::int64_t own_heads, std::int64_t length) {
      return heads_view(addresses.input({matrix(of, count * length, own_heads * shape_.size)}).data, of, count,
                        own_heads, length, shape_.size);
    };
    const auto output = [&](std::int64_t own_heads, std::int64_t length) {
      return heads_view(addresses.output(matrix(shape_.type, shape_.batch * length, own_heads * shape_.size)).data,
                        shape_.type, shape_.batch, own_heads, length, shape_.size);
    };
    const std::int64_t length = pass == ops::AttentionPass::paged ? page_size : keys,
                       pages_each = ceil_div(keys, length);
    AttentionViews views{pass, input(type, batch, heads, queries), input(cache, batch * pages_each, kv_heads, length),
                         input(cache, batch * pages_each, kv_heads, length)};
    views.options = options_;
    if (has_sinks) views.options.sinks = addresses.input({matrix(Type::f32, heads, 1)});
    if (pass == ops::AttentionPass::backward) {
      views.given_out = input(type, batch, heads, queries);
      views.gradients = {input(type, batch, heads, queries), output(heads, queries), output(kv_heads, keys),
                         output(kv_heads, keys)};
      if (has_sinks) views.gradients.of_sinks = addresses.output(matrix(Type::f32, heads, 1));
      // This is about what a forward pass would leave for such inputs.
      const auto total = std::bit_cast<std::int32_t>(std::log(static_cast<float>(keys)) + 0.5F);
      void* const totals = const_cast<void*>(addresses.input(filled(batch * heads, queries, total)).data);
      views.options.log_sum_exp = matrix_view(totals, Type::f32, heads, queries).batched(batch, heads * queries);
      return views;
    }
    views.out = output(heads, queries);
    if (pass == ops::AttentionPass::paged) {
      const auto integers = [&](const InputMatrix& given) {
        return index_view(static_cast<const std::int32_t*>(addresses.input(given).data), given.shape.rows,
                          given.shape.cols);
      };
      views.cache = {views.k, views.v, integers(shuffled_pages(batch, pages_each)),
                     integers(filled(batch, 1, static_cast<int>(keys)))};
    }
    return views;
  }

  AttentionShape shape_;
  AttentionOptions options_;
};

class Attention final : public OperationOptions {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("SHAPE", shapes_, "That of q: BATCHxHEADSxLENGTHxSIZE").required();
    arguments.add("--kv-heads", kv_heads_, "The heads of k and v (default: those of q)").value("N");
    arguments.add("--keys", keys_, "The length of k and v (default: that of q)").value("N");
    arguments.add("--type", type_, "Of all the tensors (default bf16)").choices({"f16", "bf16"});
    arguments.add("--causal", causal_, "Where the diagonal lies").choices({"top-left", "bottom-right"});
    arguments.add("--left", options_.window.left, "The keys that a query sees before its own (default: all)")
        .value("N");
    arguments.add("--right", options_.window.right, "The same after it").value("N");
    arguments.add("--soft-cap", soft_cap_, "Limit the logits to about this size").value("C");
    arguments.add("--sinks", has_sinks_, "Give each head a sink");
    arguments.add("--backward", is_backward_, "Run the backward pass");
    arguments.add("--page-size", page_size_, "Keep k and v in shuffled pages of so many tokens").value("N");
    arguments.add("--cache-type", cache_type_, "Of those pages (default: --type)").choices({"e4m3", "e5m2"});
    add_sum_order_choice(arguments, options_.sum_order);
  }

  std::vector<std::string>& operands() override { return shapes_; }

  [[nodiscard]] std::shared_ptr<const Operation> read(const std::string& output) const override {
    if (!output.empty()) throw Error("attention runs on random inputs, and saves no result");
    if (is_backward_ && page_size_) throw Error("--backward does not go with --page-size");
    if (!cache_type_.empty() && !page_size_) throw Error("--cache-type goes with --page-size");
    const auto [batch, heads, queries, size] = extents();
    const Type type = harness::parse_type(type_);
    const AttentionShape shape{is_backward_ ? ops::AttentionPass::backward
                               : page_size_ ? ops::AttentionPass::paged
                                            : ops::AttentionPass::forward,
                               type,
                               cache_type_.empty() ? type : harness::parse_type(cache_type_),
                               batch,
                               heads,
                               queries,
                               size,
                               in_range("--kv-heads", kv_heads_.value_or(heads)),
                               in_range("--keys", keys_.value_or(queries)),
                               in_range("--page-size", page_size_.value_or(1)),
                               has_sinks_};
    AttentionOptions options = options_;
    if (!causal_.empty()) options.causal = causal_ == "top-left" ? Causal::top_left : Causal::bottom_right;
    if (soft_cap_ != 0) options.soft_cap = soft_cap_;
    return std::make_shared<const AttentionOperation>(shape, options);
  }

 private:
  static std::int64_t in_range(const char* what, std::int64_t extent) {
    if (extent < 1 || extent > 1 << 24) throw Error(fmt::format("{} must be 1 to {}, not {}", what, 1 << 24, extent));
    return extent;
  }

  [[nodiscard]] std::array<std::int64_t, 4> extents() const {
    if (shapes_.size() != 1 || std::ranges::count(shapes_[0], 'x') != 3)
      throw Error(
          fmt::format("cannot read {} as one BATCHxHEADSxLENGTHxSIZE, such as 2x16x1024x128", in_quotes(shapes_[0])));
    std::vector<std::int64_t> numbers;
    for (const auto word : std::views::split(shapes_[0], 'x'))
      numbers.push_back(in_range("an extent", read_number<std::int64_t>({word.begin(), word.end()})));
    return {numbers[0], numbers[1], numbers[2], numbers[3]};
  }

  std::vector<std::string> shapes_;
  std::optional<std::int64_t> kv_heads_, keys_, page_size_;
  std::string type_ = "bf16", cache_type_, causal_;
  double soft_cap_ = 0;
  bool has_sinks_ = false, is_backward_ = false;
  AttentionOptions options_;
};

const RegisterOperation<Attention> attention_commands(
    {.name = "attention",
     .summary = "Run attention forward, backward or over a paged cache, and verify the result",
     .examples = "heddle attention 1x4x200x64 --kv-heads 2 --causal top-left\n"
                 "heddle attention 2x8x1x128 --keys 300 --kv-heads 2 --page-size 16\n"
                 "heddle attention 4x16x4096x128 --backward --explain"},
    {.name = "tune attention",
     .summary = "Tune the pass that `heddle attention` would run with these options",
     .examples = "heddle tune attention 8x32x2048x64 --causal top-left"},
    {.name = "precompile attention",
     .summary = "Compile what `heddle attention` would run with these options, for every batch and length",
     .examples = "heddle precompile attention 1x32x1024x128 --kv-heads 8 --backward --arch sm_90"});

}  // namespace
}  // namespace heddle::cli
