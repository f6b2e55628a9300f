#include "shape.hpp"

#include <map>
#include <sstream>

#include "harness/quantized.hpp"

namespace heddle::fit {
namespace {

constexpr harness::Pitch tight = harness::Pitch::tight;

const std::map<std::string, std::string> epilogues = {{"bias", "acc + v"},
                                                      {"relu", "relu(acc + v)"},
                                                      {"gelu", "gelu(acc + v)"},
                                                      {"residual", "acc + v"},
                                                      {"swiglu", "silu(gate(acc)) * up(acc)"}};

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
    } else if (word.starts_with("batch=")) {
      batch = std::stoll(word.substr(word.find('=') + 1));
    } else {
      orders.push_back(harness::parse_order(word));
    }
  }
  if (operation_ == "gemm" && extents_.size() == 3 && orders.size() == 2) {
    add_gemm_matrices(harness::parse_type(type), orders[0], orders[1], batch);
    if (!weights_.empty()) quantize_gemm_matrices();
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
  matrices_ = {{result, m, epilogue_ == "swiglu" ? n / 2 : n, Order::row, tight, batch},
               {type, m, k, a, tight, batch},
               {type, k, n, b, tight, batch},
               {result, epilogue_ == "residual" ? m : 1, n, Order::row, tight}};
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
               {type, out, taps * taps * in, Order::row, tight},
               {type, 1, out, Order::row, tight}};
}

Epilogue Shape::epilogue_with(const ConstMatrixView& input) const {
  if (epilogue_.empty()) return {};
  if (epilogue_ == "swiglu") return {epilogues.at(epilogue_)};
  return {epilogues.at(epilogue_), {{"v", input}}};
}

void Shape::with_call(const std::vector<MatrixView>& views, const std::optional<Workspace>& workspace, Stream stream,
                      const std::function<void(AnyCall)>& visit) const {
  if (operation_ == "gemm") {
    GemmOptions options{
        .kernel = family_, .workspace = workspace, .epilogue = epilogue_with(views[3]), .stream = stream};
    if (weights_ == "fp8-blocks") {
      options.a_scale = views[4];
      options.b_scale = views[5];
    }
    std::optional<PackedWeight> weight = packed_;
    if (weight) weight->data = views[2].data;
    const ops::GemmCall call =
        ops::gemm_call(views[1], weight ? ops::RightFactor(*weight) : ops::RightFactor(views[2]), views[0], options);
    visit(&call);
  } else if (operation_ == "chain") {
    const ChainOptions options{.first = epilogue_with(views[4]),
                               .second = epilogue_with(views[5]),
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
                              .epilogue = epilogue_with(views[3]),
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
