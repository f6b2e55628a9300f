// heddle quantized: a product by a random packed weight, or of fp8 with block scales, verified and timed.
#include <bit>
#include <random>

#include "cli/gemm_operation.hpp"
#include "cli/json.hpp"
#include "cli/plan_choices.hpp"
#include "harness/numbers.hpp"
#include "ops/gemm/pack.hpp"

namespace heddle::cli {
namespace {

using Words = std::vector<std::int32_t>;

/// Fills so many words with a run of `next()` that repeats, since drawing each of a large weight's would take seconds.
template <class Next>
void fill_words(std::int32_t* words, std::int64_t count, Next next) {
  constexpr std::int64_t period = 65521;
  std::generate_n(words, std::min(count, period), next);
  for (std::int64_t done = period; done < count; done += period)
    std::copy_n(words, std::min(period, count - done), words + done);
}

/// The bytes of a valid weight. Its values are from a normal distribution, or uniform if they are integers.
Words random_packed(const PackedWeight& weight, std::uint64_t seed) {
  const PackedFormat& format = weight.format;
  const ops::PackedParts parts = ops::parts_of(weight);
  std::mt19937_64 random(seed);
  Words words(parts.bytes_each / 4);
  const auto fill = [&](const ConstMatrixView& part, int width, auto field) {
    const auto word = [&] {
      std::uint64_t fields = 0;
      for (int shift = 0; shift < 32; shift += width) fields |= std::uint64_t{field()} << shift;
      return static_cast<std::int32_t>(fields);
    };
    const auto first = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(part.data));
    fill_words(words.data() + first / 4, detail::bytes_of(part.type, part.rows * part.cols) / 4, word);
  };
  const auto any_bits = [&](int width) { return random() >> (64 - width); };
  const int width = bits(format.values);
  fill(parts.planes[0], width, [&] {
    return width == 4 || is_integer(format.values) ? any_bits(width) : harness::encode(format.values, std::normal_distribution()(random));
  });
  if (format.sparse) {
    fill(parts.planes[1], 4, [&] { return std::array{4U, 8U, 9U, 12U, 13U, 14U}[random() % 6] ^ detail::flipped_metadata % 16; });
  } else if (format.scales == Type::e8m0) {
    fill(parts.planes[1], 8, [&] { return 124 + any_bits(2); });
  } else {
    const double unit = format.values == Type::u8 ? 1.0 / 64 : 0.25;
    fill(parts.planes[1], bits(format.scales), [&] { return harness::encode(format.scales, unit * std::uniform_real_distribution(0.5, 1.5)(random)); });
  }
  fill(parts.planes[2], 8, [&] { return any_bits(width); });
  fill(parts.factors, 32, [&] { return std::bit_cast<std::uint32_t>(any_bits(1) == 0 ? 1.0F : 2.0F); });
  return words;
}

/// Scales of 1 and 2 leave every fp8 value exact, so the product can be held to that of plain fp8 matrices.
InputMatrix random_block_scales(std::int64_t rows, std::int64_t cols) {
  const auto make = [count = rows * cols](std::uint64_t seed) {
    std::mt19937_64 random(seed);
    Words words(count);
    fill_words(words.data(), count, [&] { return std::bit_cast<std::int32_t>(random() % 2 == 0 ? 1.0F : 2.0F); });
    return words;
  };
  return {.shape = {Type::s32, rows, cols, Order::row, harness::Pitch::tight}, .integers = make};
}

class QuantizedOperation final : public GemmOperation {
 public:
  /// Without a weight, both operands are fp8 with block scales.
  QuantizedOperation(const GemmVariant& variant, GemmInputs inputs, const std::string& output, std::optional<PackedWeight> weight)
      : GemmOperation(variant, inputs, variant.read_epilogue(inputs, output)), weight_(weight) {}

  [[nodiscard]] std::string label() const override { return problem().shape() + " " + name(problem().type) + " " + weights(); }
  [[nodiscard]] Items description() const override {
    return {{"problem", product_in_words(problem())}, {"weights", weights()}};
  }
  [[nodiscard]] Json fields() const override {
    Json all = GemmOperation::fields();
    all["weights"] = weights();
    return all;
  }

  /// The reference multiplies plain matrices, which are first made of the quantised ones.
  [[nodiscard]] Verify verifier(Placement& placement) const override {
    runtime::Device& device = placement.device;
    Addresses addresses(placement);
    Call call = call_at(addresses);
    const auto buffers = std::make_shared<std::deque<runtime::Buffer>>();
    const auto plain = [&](const PackedWeight& weight) {
      void* const data = buffers->emplace_back(device, harness::bytes_of(problem().type, weight.n, weight.k)).data();
      const MatrixView matrix = matrix_view(data, problem().type, weight.n, weight.k);
      ops::dequantize(device, weight, matrix, nullptr);
      return matrix;
    };
    const auto scaled = [&](const ConstMatrixView& values, const ConstMatrixView& scales) {
      const QuantizedWeight source{values.rows, values.cols, values.type, {values}, scales, {}, 128};
      PackedWeight packed = ops::packed_like(device, source);
      packed.data = buffers->emplace_back(device, packed_bytes(packed)).data();
      ops::pack(device, source, packed, nullptr);
      return plain(packed);
    };
    if (!weight_) call.a = scaled(call.a, *call.options.a_scale);
    call.b = (weight_ ? plain(*call.packed) : scaled(call.b.transposed(), call.options.b_scale->transposed())).transposed();
    call.options.a_scale = call.options.b_scale = std::nullopt;
    return [buffers, verify = verifier_of(placement, call)](const ops::Plan& plan, const std::function<void()>& run) {
      return verify(plan, run);
    };
  }

 private:
  [[nodiscard]] std::string weights() const { return weight_ ? ops::to_text(weight_->format) : "blocks"; }

  [[nodiscard]] Call call_at(Addresses& addresses) const override {
    Call call = GemmOperation::call_at(addresses);
    if (weight_) {
      call.packed = weight_;
      call.packed->data = const_cast<void*>(call.b.data);
    } else {
      call.options.a_scale->type = call.options.b_scale->type = Type::f32;
    }
    return call;
  }

  std::optional<PackedWeight> weight_;
};

class Quantized final : public OperationOptions {
 public:
  void declare(Arguments& arguments) override {
    arguments.add("SHAPE", shapes_, "MxNxK").required();
    arguments.add("--weights", weights_, "Their format (default int4); fp8-blocks has scales on both operands")
        .choices({"int4", "int8", "fp8", "mxfp4", "nvfp4", "sparse", "fp8-blocks"});
    arguments.add("--type", type_, "The inputs' (default bf16, or e4m3 for fp8-blocks)").choices({"f16", "bf16", "e4m3", "e5m2", "s8", "u8"});
    arguments.add("--group", group_, "Of integers or fp8: 16, 32, 64 or 128 (the default), or 0 for a row's own scale").value("N");
    arguments.add("--zeros", zeros_, "Give each group of integers a zero point");
    variant_.declare(arguments);
    add_kernel_choice(arguments, variant_.options.kernel);
  }

  std::vector<std::string>& operands() override { return shapes_; }

  [[nodiscard]] std::shared_ptr<const Operation> read(const std::string& output) const override {
    if (shapes_.size() != 1) throw Error("a quantised product takes one shape, MxNxK");
    const bool has_blocks = weights_ == "fp8-blocks", has_groups = weights_.starts_with("int") || weights_ == "fp8";
    if (!has_groups && (group_ || zeros_)) throw Error("--group and --zeros do not go with --weights " + weights_);
    harness::Problem problem = harness::parse_shape(shapes_[0]);
    problem.type = !type_.empty() ? harness::parse_type(type_) : has_blocks ? Type::e4m3 : Type::bf16;
    GemmInputs inputs = random_inputs(problem, 0);
    if (has_blocks) {
      if (!detail::is_fp8(problem.type)) throw Error("--weights fp8-blocks needs --type e4m3 or e5m2");
      inputs.a_scale = random_block_scales(problem.m, ceil_div(problem.k, 128));
      inputs.b_scale = random_block_scales(ceil_div(problem.k, 128), ceil_div(problem.n, 128));
      return std::make_shared<const QuantizedOperation>(variant_, inputs, output, std::nullopt);
    }
    const PackedWeight weight{.format = format(problem.type), .n = problem.n, .k = problem.k};
    ops::as_factor("the weight", weight, "--type", problem.type);
    const auto words = static_cast<std::int64_t>(packed_bytes(weight) / 4);
    inputs.b = {.shape = {Type::s32, words / 32, 32, Order::row, harness::Pitch::tight}, .integers = std::bind_front(random_packed, weight)};
    return std::make_shared<const QuantizedOperation>(variant_, inputs, output, weight);
  }

 private:
  [[nodiscard]] PackedFormat format(Type inputs) const {
    if (weights_ == "sparse") return {inputs, true};
    if (weights_ == "mxfp4") return {.values = Type::e2m1, .group = 32, .scales = Type::e8m0};
    if (weights_ == "nvfp4") return {.values = Type::e2m1, .group = 16, .scales = Type::e4m3, .factors = true};
    const int group = group_.value_or(128);
    return {.values = weights_ == "int4" ? Type::u4 : weights_ == "int8" ? Type::u8 : Type::e4m3,
            .group = group,
            .scales = group == 0 || bits(inputs) != 16 ? Type::f16 : inputs,
            .zeros = zeros_,
            .factors = group == 0};
  }

  std::vector<std::string> shapes_;
  std::string weights_ = "int4", type_;
  std::optional<int> group_;
  bool zeros_ = false;
  GemmVariant variant_;
};

const RegisterOperation<Quantized> quantized_commands(
    {.name = "quantized",
     .summary = "Multiply by random 4-bit, 8-bit, sparse or block-scaled weights, and verify the result",
     .examples = "heddle quantized 16x512x1024 --weights int4 --group 64 --zeros\n"
                 "heddle quantized 8x256x512 --weights mxfp4 --epilogue 'swiglu(acc)'\n"
                 "heddle quantized 4096x7168x2048 --weights fp8-blocks --explain"},
    {.name = "tune quantized",
     .summary = "Tune the product that `heddle quantized` would run with these options",
     .examples = "heddle tune quantized 16x4096x14336 --weights int4"},
    {.name = "precompile quantized",
     .summary = "Compile what `heddle quantized` would run with these options; its first extent may be a range",
     .examples = "heddle precompile quantized 1-64x4096x4096 --weights int4 --arch sm_90"});

}  // namespace
}  // namespace heddle::cli
