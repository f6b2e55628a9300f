#include "ops/layer.hpp"

#include <algorithm>
#include <numeric>
#include <sstream>

#include "harness/quantized.hpp"
#include "ops/chain/chain.hpp"
#include "ops/conv/conv.hpp"
#include "ops/grouped/moe.hpp"

namespace heddle::test {
namespace {

template <class Enum>
const char* word(Enum value, std::initializer_list<const char*> words) {
  return words.begin()[static_cast<int>(value)];
}

}  // namespace

std::string to_string(const Layer& layer) {
  std::ostringstream words;
  words << word(layer.operation, {"gemm ", "chain ", "conv ", "grouped ", "moe "}) << layer.m << 'x' << layer.n << 'x'
        << layer.k << " batch=" << layer.batch << ' ' << name(layer.type) << " to " << name(layer.output) << ' ';
  for (const Order order : {layer.a_order, layer.b_order, layer.d_order}) words << word(order, {"r", "c"});
  if (layer.operation == Operation::chain || layer.operation == Operation::moe) words << " inner=" << layer.inner;
  if (layer.operation == Operation::grouped) words << " groups of " << word(layer.axis, {"m", "n", "k", "masked_m"});
  if (layer.operation == Operation::conv)
    words << " taps=" << layer.taps << " stride=" << layer.stride << " groups=" << layer.conv_groups << ' '
          << name_of(layer.pass);
  words << word(layer.pitch, {" tight", ""})
        << word(layer.finish, {"", " bias", " C", " scales", " activation", " gated", " heavy"})
        << (layer.gathers ? " gathers" : "") << (layer.scatters ? " scatters" : "")
        << (layer.fast_fp8 ? " fast_fp8" : "")
        << word(layer.reduce, {"", " reduce=none", " reduce=sliced", " reduce=split", " reduce=stream"})
        << word(layer.sum_order, {"", " invariant", " atomic"}) << " sm_" << layer.arch << ' ' << layer.weights;
  return words.str();
}

Layer random_layer(std::mt19937& random) {
  using enum Finish;
  using enum Operation;
  const auto one_in = [&](unsigned count) { return random() % count == 0; };
  const auto order = [&](Order usual) { return one_in(3) ? detail::opposite(usual) : usual; };
  Layer layer{.operation = any_of(random, {gemm, gemm, gemm, chain, conv}),
              .arch = any_of(random, {90, 90, 90, 90, 80, 89})};
  layer.type = layer.operation == chain ? any_of(random, {Type::bf16, Type::f16, Type::s8})
                                        : any_of(random, {Type::bf16, Type::bf16, Type::f16, Type::tf32, Type::f32,
                                                          Type::f64, Type::e4m3, Type::e5m2, Type::s8, Type::u8});
  const Type sum = detail::accumulator_type(layer.type);
  layer.output = sum == Type::f64 ? sum : any_of(random, {sum, Type::bf16, bits(layer.type) == 8 ? layer.type : sum});
  layer.finish = layer.operation == gemm ? any_of(random, {none, none, bias, c, scales, activation, gated, heavy})
                                         : any_of(random, {none, activation, gated, heavy});
  layer.pitch = one_in(4) ? harness::Pitch::tight : harness::Pitch::padded;
  if (layer.operation != conv) {
    layer.a_order = order(Order::row);
    layer.b_order = order(Order::col);
    layer.d_order = order(Order::row);
  }
  if (layer.operation == chain) return layer;
  layer.taps = any_of(random, {1, 3, 3});
  layer.gathers = one_in(6);
  layer.scatters = one_in(6);
  layer.fast_fp8 = detail::is_fp8(layer.type) && one_in(2);
  if (one_in(3)) layer.reduce = any_of(random, {ShareK::none, ShareK::sliced, ShareK::split, ShareK::stream});
  if (layer.reduce != ShareK::stream && one_in(6)) layer.sum_order = SumOrder::batch_invariant;
  return layer;
}

Layer random_layer_with_groups(std::mt19937& random) {
  using enum GroupsOf;
  Layer layer = random_layer(random);
  while (layer.operation != Operation::gemm) layer = random_layer(random);
  layer.reduce = ShareK::automatic;
  layer.batch = any_of(random, {2, 8, 128});
  layer.operation = random() % 5 == 0 ? Operation::moe : Operation::grouped;
  if (layer.operation == Operation::moe) {
    layer.type = layer.output = any_of(random, {Type::bf16, Type::bf16, Type::f16, Type::f32});
    layer.finish = any_of(random, {Finish::activation, Finish::gated});
    layer.gathers = true;
    layer.scatters = layer.fast_fp8 = false;
    return layer;
  }
  layer.axis = any_of(random, {m, m, m, n, k, masked_m});
  if (layer.axis != m) layer.gathers = layer.scatters = false;
  if (layer.finish == Finish::gated && (layer.axis == n || layer.axis == k)) layer.finish = Finish::none;
  return layer;
}

Layer random_quantized_layer(std::mt19937& random) {
  using enum Finish;
  Layer layer{.operation = any_of(random, {Operation::gemm, Operation::gemm, Operation::grouped}),
              .output = Type::bf16,
              .finish = any_of(random, {none, none, bias, activation, gated}),
              .arch = any_of(random, {90, 90, 89}),
              .weights = any_of(random, {"int4", "int8", "fp8", "mxfp4", "nvfp4", "sparse", "fp8-blocks"})};
  layer.type = layer.weights == "fp8-blocks" ? Type::e4m3 : any_of(random, {Type::bf16, Type::f16});
  if (layer.weights == "sparse") layer.type = any_of(random, {layer.type, Type::e4m3, Type::s8});
  if (layer.operation == Operation::grouped) layer.batch = 8;
  return layer;
}

LayerCall::LayerCall(const Layer& layer, runtime::Device* device) : layer_(layer), device_(device) {
  // A GPU of another architecture can still run the Ampere kernels.
  if (device != nullptr && device->info().arch == 90 && layer.arch != 90)
    gemm_.kernel = chain_.kernel = conv_.kernel = moe_.kernel = KernelFamily::ampere;
  if (layer.kernel != KernelFamily::automatic) gemm_.kernel = chain_.kernel = conv_.kernel = moe_.kernel = layer.kernel;
  gemm_.fast_fp8 = conv_.fast_fp8 = layer.fast_fp8;
  gemm_.reduce = conv_.reduce = layer.reduce;
  gemm_.sum_order = conv_.sum_order = moe_.sum_order = layer.sum_order;
  switch (layer.operation) {
    case Operation::gemm: set_up_gemm(); break;
    case Operation::chain: set_up_chain(); break;
    case Operation::conv: set_up_conv(); break;
    case Operation::grouped: set_up_groups(); break;
    case Operation::moe: set_up_moe(); break;
  }
}

MatrixView LayerCall::input(Type type, i64 rows, i64 cols, Order order, i64 batch) {
  const harness::MatrixShape shape{type, rows, cols, order, layer_.pitch, batch};
  if (device_ == nullptr) return shape.placeholder(slots_++);
  inputs_.emplace_back(*device_, shape).randomize(++slots_);
  return inputs_.back().view();
}

MatrixView LayerCall::output(Type type, i64 rows, i64 cols, Order order) {
  const harness::MatrixShape shape{type, rows, cols, order, layer_.pitch, layer_.batch};
  if (device_ == nullptr) return shape.placeholder(slots_++);
  outputs_.emplace_back(*device_, shape).poison();
  return outputs_.back().view();
}

const int* LayerCall::uploaded(const std::vector<int>& values) {
  if (device_ == nullptr) return static_cast<const int*>(input(Type::s32, 1, std::ssize(values)).data);
  indices_.emplace_back(*device_, sizeof(int) * values.size()).upload(values.data());
  return static_cast<const int*>(indices_.back().data());
}

const int* LayerCall::indices(i64 count) {
  std::vector<int> rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  if (device_ != nullptr) std::ranges::shuffle(rows, std::mt19937(++slots_));
  return uploaded(rows);
}

Epilogue LayerCall::epilogue(Finish finish, i64 rows, i64 cols) {
  switch (finish) {
    case Finish::activation: return {"gelu(acc * s + b)", {{"s", 0.03}, {"b", input(Type::bf16, 1, cols)}}};
    case Finish::gated: return {"swiglu(acc * s + b)", {{"s", 0.03}, {"b", input(Type::bf16, 1, cols)}}};
    case Finish::heavy:
      return {"pre = acc * r + b; silu(pre) * 0.3 + x",
              {{"r", input(Type::f32, rows, 1, Order::col)},
               {"b", input(Type::bf16, 1, cols)},
               {"x", input(Type::bf16, rows, cols, layer_.d_order)}},
              {{"pre", output(Type::bf16, rows, cols, layer_.d_order)}}};
    default: return {};
  }
}

void LayerCall::set_up_gemm() {
  const i64 m = layer_.m, n = layer_.n, wide = layer_.finish == Finish::gated ? 2 * n : n;
  const auto batch_for = [&](GroupsOf axis) {
    const bool is_divided = layer_.operation == Operation::grouped && layer_.axis != GroupsOf::masked_m;
    return is_divided && layer_.axis != axis ? 1 : layer_.batch;
  };
  a_ = input(layer_.type, m, layer_.k, layer_.a_order, batch_for(GroupsOf::n));
  b_ = input(layer_.type, layer_.k, wide, layer_.b_order, batch_for(GroupsOf::m));
  if (!layer_.weights.empty()) set_up_weights(wide, b_.batch);
  layer_.batch = batch_for(GroupsOf::k);
  d_ = output(layer_.output, m, n, layer_.d_order);
  gemm_.epilogue = epilogue(layer_.finish, m, wide);
  if (layer_.finish == Finish::bias) {
    gemm_.beta = 1;
    gemm_.c = input(layer_.output, 1, n);
    gemm_.c->rows = m;
    gemm_.c->row_stride = 0;
  } else if (layer_.finish == Finish::c) {
    gemm_.alpha = 0.3;
    gemm_.beta = 0.7;
    gemm_.c = input(layer_.output, m, n, layer_.d_order);
  } else if (layer_.finish == Finish::scales) {
    gemm_.a_scale = input(Type::f32, m, 1, Order::col);
    gemm_.b_scale = input(Type::f32, 1, n);
  }
  if (layer_.gathers) gemm_.a_rows = Indices{indices(m), m};
  if (layer_.scatters) gemm_.d_rows = Indices{indices(m), m};
}

void LayerCall::set_up_weights(i64 cols, i64 batch) {
  if (layer_.weights == "fp8-blocks") {
    gemm_.a_scale = input(Type::f32, layer_.m, ceil_div(layer_.k, 128));
    gemm_.b_scale = input(Type::f32, ceil_div(layer_.k, 128), ceil_div(cols, 128), Order::col, batch);
    return;
  }
  packed_ = {.format = harness::packed_format(layer_.weights, layer_.type), .n = cols, .k = layer_.k};
  const harness::MatrixShape words = harness::words_of(*packed_);
  const MatrixView all = input(words.type, words.rows, words.cols, words.order, batch);
  for (i64 i = 0; device_ != nullptr && i < batch; ++i) {
    device_->upload(static_cast<std::int32_t*>(all.data) + i * all.batch_stride,
                    harness::random_packed(*packed_, ++slots_).data(), words.bytes());
  }
  packed_->data = all.data;
  packed_->batch = batch;
}

void LayerCall::set_up_chain() {
  const i64 wide = layer_.finish == Finish::gated ? 2 * layer_.inner : layer_.inner;
  a_ = input(layer_.type, layer_.m, layer_.k, layer_.a_order, layer_.batch);
  b_ = input(layer_.type, layer_.k, wide, layer_.b_order);
  second_b_ = input(layer_.type, layer_.inner, layer_.n, layer_.b_order);
  d_ = output(layer_.output, layer_.m, layer_.n, layer_.d_order);
  chain_.first = epilogue(layer_.finish == Finish::heavy ? Finish::activation : layer_.finish, layer_.m, wide);
  chain_.second = epilogue(layer_.finish == Finish::gated ? Finish::none : layer_.finish, layer_.m, layer_.n);
}

void LayerCall::set_up_conv() {
  const i64 images = std::exchange(layer_.batch, 1), width = layer_.m, height = (width + 1) / 2, taps = layer_.taps;
  const i64 filters = layer_.finish == Finish::gated ? 2 * layer_.n : layer_.n;
  layer_.pitch = harness::Pitch::tight;
  const auto array = [&](ops::ConvPass written_by, i64 count, i64 down, i64 across, i64 channels) -> ImageView {
    const bool is_result = layer_.pass == written_by;
    const Type type = is_result ? layer_.output : layer_.type;
    const i64 rows = count * down * across;
    return {is_result ? output(type, rows, channels).data : const_cast<void*>(input(type, rows, channels).data),
            type,
            {count, down, across, channels}};
  };
  x_ = array(ops::ConvPass::input_gradient, images, height, width, layer_.k);
  w_ = array(ops::ConvPass::weight_gradient, filters, taps, taps, layer_.k / layer_.conv_groups);
  y_ = array(ops::ConvPass::forward, images, ceil_div(height, layer_.stride), ceil_div(width, layer_.stride), layer_.n);
  conv_.stride = {layer_.stride};
  conv_.padding = {layer_.taps / 2};
  conv_.groups = layer_.conv_groups;
  const bool is_forward = layer_.pass == ops::ConvPass::forward;
  const i64 pixels = images * (is_forward ? y_.shape[1] * y_.shape[2] : height * width);
  conv_.epilogue = epilogue(layer_.finish, pixels, is_forward ? filters : layer_.k);
  if (layer_.gathers) conv_.gather = PixelIndices{indices(pixels), pixels};
  if (layer_.scatters) conv_.scatter = PixelIndices{indices(pixels), pixels};
}

void LayerCall::set_up_groups() {
  const i64 extent = layer_.axis == GroupsOf::n ? layer_.n : layer_.axis == GroupsOf::k ? layer_.k : layer_.m;
  std::vector<int> offsets(layer_.batch);
  std::mt19937 random(++slots_);
  for (int& offset : offsets) offset = static_cast<int>(random() % (extent + 1));
  std::ranges::sort(offsets);
  groups_ = {layer_.axis, index_view(uploaded(offsets), layer_.batch)};
  set_up_gemm();
}

void LayerCall::set_up_moe() {
  constexpr i64 top = 2;
  const i64 experts = std::exchange(layer_.batch, 1), tokens = layer_.m;
  const i64 wide = layer_.finish == Finish::gated ? 2 * layer_.inner : layer_.inner;
  std::vector<int> chosen(tokens * top);
  std::mt19937 random(++slots_);
  for (int& expert : chosen) expert = static_cast<int>(random() % experts);
  experts_ = index_view(uploaded(chosen), tokens, top);
  weights_ = input(Type::f32, tokens, top);
  a_ = input(layer_.type, tokens, layer_.k, layer_.a_order);
  b_ = input(layer_.type, layer_.k, wide, layer_.b_order, experts);
  second_b_ = input(layer_.type, layer_.inner, layer_.n, layer_.b_order, experts);
  d_ = output(layer_.output, tokens, layer_.n, layer_.d_order);
  moe_.activation = epilogue(layer_.finish, tokens * top, wide);
}

template <class Visit>
auto LayerCall::with_call(Visit visit) const {
  const ops::RightFactor b = packed_ ? ops::RightFactor(*packed_) : ops::RightFactor(b_);
  if (layer_.operation == Operation::gemm) return visit(ops::gemm_call(a_, b, d_, gemm_));
  if (layer_.operation == Operation::chain) return visit(ops::ChainCall{a_, b_, second_b_, d_, chain_});
  if (layer_.operation == Operation::grouped) return visit(ops::grouped_call(a_, b, d_, groups_, gemm_));
  if (layer_.operation == Operation::moe) return visit(ops::MoeCall{a_, b_, second_b_, experts_, weights_, d_, moe_});
  return visit(ops::ConvCall(layer_.pass, x_, w_, y_, conv_));
}

ops::Planner LayerCall::planner(const runtime::DeviceInfo& device) const {
  return with_call([&](const auto& call) { return ops::planner_for(ops::describe(call), device); });
}

void LayerCall::run(const ops::Plan& plan) const {
  // A stand-in was made for a more general problem than the call's, which `ops::run` would refuse.
  ops::LoadedPlan loaded{plan};
  loaded.load(*device_);
  with_call([&](const auto& call) { loaded.run(*device_, &call, nullptr, std::nullopt); });
}

void LayerCall::call(Stream stream, std::optional<Workspace> workspace) {
  gemm_.stream = chain_.stream = conv_.stream = moe_.stream = stream;
  gemm_.workspace = chain_.workspace = conv_.workspace = moe_.workspace = workspace;
  switch (layer_.operation) {
    case Operation::gemm: return packed_ ? gemm(a_, *packed_, d_, gemm_) : gemm(a_, b_, d_, gemm_);
    case Operation::chain: return chain(a_, b_, second_b_, d_, chain_);
    case Operation::conv: return conv(x_, w_, y_, conv_);
    case Operation::grouped:
      return packed_ ? grouped_gemm(a_, *packed_, d_, groups_, gemm_) : grouped_gemm(a_, b_, d_, groups_, gemm_);
    case Operation::moe: return moe(a_, b_, second_b_, experts_, weights_, d_, moe_);
  }
}

std::vector<std::byte> LayerCall::take_results() const {
  device_->synchronize();
  std::vector<std::byte> all;
  for (const harness::DeviceMatrix& matrix : outputs_) {
    if (!matrix.guards_intact()) throw Error("memory around an output was written");
    std::ranges::copy(matrix.download().bytes, std::back_inserter(all));
    matrix.poison();
  }
  return all;
}

}  // namespace heddle::test
