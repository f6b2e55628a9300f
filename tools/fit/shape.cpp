#include "shape.hpp"

#include <map>
#include <numeric>
#include <sstream>

#include "harness/quantized.hpp"
#include "harness/random_groups.hpp"
#include "ops/grouped/grouped.hpp"

namespace heddle::fit {
namespace {

constexpr harness::Pitch tight = harness::Pitch::tight;

/// An expression, and a letter for each of its operands: a row `v`, inputs `x` and `y` like the result, outputs `p` and
/// `q` like it, an output `w` as wide as the product, and a row of sums `s`.
struct NamedEpilogue {
  const char* expression;
  std::string_view operands;
};

const std::map<std::string, NamedEpilogue> epilogues = {
    {"bias", {"acc + v", "v"}},
    {"relu", {"relu(acc + v)", "v"}},
    {"gelu", {"gelu(acc + v)", "v"}},
    {"residual", {"acc + x", "x"}},
    {"relu_residual", {"relu(acc + v + x)", "vx"}},
    {"swiglu", {"silu(gate(acc)) * up(acc)", ""}},
    {"gelu_saving", {"p = acc + v; gelu(p)", "vp"}},
    {"swiglu_saving", {"w = acc; swiglu(w)", "w"}},
    {"gelu_backward", {"p = gelu(x); g = acc * dgelu(x); s = sum(g); g", "xps"}},
    {"swiglu_backward", {"a = silu(x); p = acc * a; q = a * y; acc * y * (a + sigmoid(x) * (1 - a))", "xypq"}}};

/// A convolution's extents are the images, their side, the channels in and out, the filter's side and the stride.
std::int64_t output_side(const std::vector<std::int64_t>& conv) { return (conv[1] - 1) / conv[5] + 1; }

}  // namespace

Shape::Shape(const std::string& words) {
  std::istringstream in(words);
  std::string type, extents;
  in >> operation_ >> type >> extents;
  std::istringstream numbers(extents);
  for (std::string number; std::getline(numbers, number, 'x');) extents_.push_back(std::stoll(number));

  std::vector<Order> orders;
  std::int64_t batch = 1;
  for (std::string word; in >> word;) {
    if (epilogues.contains(word)) {
      epilogue_ = word;
    } else if (word == "ampere") {
      family_ = KernelFamily::ampere;
    } else if (word.starts_with("weights=")) {
      weights_ = word.substr(word.find('=') + 1);
    } else if (word == "gather") {
      gathers_ = true;
    } else if (word.starts_with("groups=")) {
      groups_ = std::stoll(word.substr(word.find('=') + 1));
    } else if (word.starts_with("batch=")) {
      batch = std::stoll(word.substr(word.find('=') + 1));
    } else {
      orders.push_back(harness::parse_order(word));
    }
  }
  if (operation_ == "gemm" && extents_.size() == 3 && orders.size() == 2) {
    add_gemm_matrices(harness::parse_type(type), orders[0], orders[1], batch);
    if (!weights_.empty()) quantize_gemm_matrices();
    if (groups_ > 0) {
      matrices_[2].batch = groups_;
      matrices_.push_back({Type::s32, 1, groups_ + (gathers_ ? extents_[0] : 0), Order::row, tight});
    }
  } else if (operation_ == "chain" && extents_.size() == 4) {
    add_chain_matrices(harness::parse_type(type));
  } else if (operation_ == "conv" && extents_.size() == 6 && extents_[5] > 0) {
    add_conv_matrices(harness::parse_type(type));
  } else {
    throw Error("cannot read the shape '" + words + "'");
  }
}

void Shape::add_gemm_matrices(Type type, Order a, Order b, std::int64_t batch) {
  const std::int64_t m = extents_[0], n = extents_[1], k = extents_[2];
  const Type result = harness::result_type(type);
  matrices_ = {{result, m, epilogue_.starts_with("swiglu") && !epilogue_.ends_with("backward") ? n / 2 : n, Order::row,
                tight, batch},
               {type, m, k, a, tight, batch},
               {type, k, n, b, tight, batch}};
  add_epilogue_matrices(matrices_[0], n);
}

void Shape::add_epilogue_matrices(harness::MatrixShape result, std::int64_t cols) {
  if (epilogue_.empty()) return;
  for (const char letter : epilogues.at(epilogue_).operands) {
    const bool is_row = letter == 'v' || letter == 's';
    matrices_.push_back(
        {result.type, is_row ? 1 : result.rows, is_row || letter == 'w' ? cols : result.cols, Order::row, tight});
  }
}

void Shape::quantize_gemm_matrices() {
  const std::int64_t m = extents_[0], n = extents_[1], k = extents_[2];
  if (weights_ == "fp8-blocks") {
    matrices_.push_back({Type::f32, m, ceil_div(k, 128), Order::col, tight});
    matrices_.push_back({Type::f32, ceil_div(k, 128), ceil_div(n, 128), Order::col, tight});
  } else {
    packed_ = {.format = harness::packed_format(weights_, matrices_[1].type), .n = n, .k = k};
    matrices_[2] = harness::words_of(*packed_);
  }
}

void Shape::add_chain_matrices(Type type) {
  const std::int64_t m = extents_[0], k = extents_[1], inner = extents_[2], n = extents_[3];
  matrices_ = {{type, m, n, Order::row, tight},     {type, m, k, Order::row, tight},
               {type, k, inner, Order::col, tight}, {type, inner, n, Order::col, tight},
               {type, 1, inner, Order::row, tight}, {type, 1, n, Order::row, tight}};
}

void Shape::add_conv_matrices(Type type) {
  const std::int64_t images = extents_[0], side = extents_[1], in = extents_[2], out = extents_[3], taps = extents_[4];
  matrices_ = {{type, images * output_side(extents_) * output_side(extents_), out, Order::row, tight},
               {type, images * side * side, in, Order::row, tight},
               {type, out, taps * taps * in, Order::row, tight}};
  add_epilogue_matrices(matrices_[0], out);
}

std::vector<std::int32_t> Shape::indices() const {
  if (groups_ == 0) return {};
  std::vector<std::int32_t> all = harness::random_sizes(groups_, extents_[0], 1);
  std::partial_sum(all.begin(), all.end(), all.begin());
  // Each token is chosen by four experts.
  for (const std::int32_t token : harness::random_routing(gathers_ ? extents_[0] : 0, ceil_div(extents_[0], 4), 1, 1))
    all.push_back(token);
  return all;
}

Epilogue Shape::epilogue_with(const MatrixView* operands) const {
  if (epilogue_.empty()) return {};
  Epilogue epilogue{epilogues.at(epilogue_).expression};
  for (const char letter : epilogues.at(epilogue_).operands) {
    if (std::string_view("vxy").find(letter) != std::string_view::npos) {
      epilogue.inputs.emplace_back(std::string(1, letter), *operands++);
    } else {
      epilogue.outputs.push_back({std::string(1, letter), *operands++});
    }
  }
  return epilogue;
}

void Shape::with_call(const std::vector<MatrixView>& views, const std::optional<Workspace>& workspace, Stream stream,
                      const std::function<void(AnyCall)>& visit) const {
  if (operation_ == "gemm") {
    GemmOptions options{
        .kernel = family_, .workspace = workspace, .epilogue = epilogue_with(views.data() + 3), .stream = stream};
    if (weights_ == "fp8-blocks") {
      options.a_scale = views.end()[-2];
      options.b_scale = views.back();
    }
    std::optional<PackedWeight> weight = packed_;
    if (weight) weight->data = views[2].data;
    const ops::RightFactor b = weight ? ops::RightFactor(*weight) : ops::RightFactor(views[2]);
    const auto* const offsets = static_cast<const std::int32_t*>(views.back().data);
    const Groups groups{.offsets = index_view(offsets, groups_)};
    if (gathers_) options.a_rows = {offsets + groups_, extents_[0]};
    const ops::GemmCall call = groups_ > 0 ? ops::grouped_call(views[1], b, views[0], groups, options)
                                           : ops::gemm_call(views[1], b, views[0], options);
    visit(&call);
  } else if (operation_ == "chain") {
    const ChainOptions options{.first = epilogue_with(views.data() + 4),
                               .second = epilogue_with(views.data() + 5),
                               .kernel = family_,
                               .workspace = workspace,
                               .stream = stream};
    const ops::ChainCall call{views[1], views[2], views[3], views[0], options};
    visit(&call);
  } else {
    const std::int64_t images = extents_[0], side = extents_[1], in = extents_[2], out = extents_[3],
                       taps = extents_[4];
    const Type type = views[0].type;
    const ops::ConvCall call({views[1].data, type, {images, side, side, in}},
                             {views[2].data, type, {out, taps, taps, in}},
                             {views[0].data, type, {images, output_side(extents_), output_side(extents_), out}},
                             {.stride = {static_cast<int>(extents_[5])},
                              .padding = {static_cast<int>(taps / 2)},
                              .epilogue = epilogue_with(views.data() + 3),
                              .kernel = family_,
                              .workspace = workspace,
                              .stream = stream});
    visit(&call);
  }
}

void Shape::with_placeholder_call(const std::function<void(AnyCall)>& visit) const {
  std::vector<MatrixView> views;
  views.reserve(matrices_.size());
  for (const harness::MatrixShape& matrix : matrices_)
    views.push_back(matrix.placeholder(static_cast<unsigned>(views.size())));
  with_call(views, {}, nullptr, visit);
}

}  // namespace heddle::fit
