// heddle quantized: a product by a random packed weight, or of fp8 with block scales, verified and timed.
#include "harness/quantized.hpp"
#include "cli/gemm_operation.hpp"
#include "cli/json.hpp"
#include "cli/plan_choices.hpp"
#include "ops/gemm/pack.hpp"

namespace heddle::cli {
namespace {

/// Scales of 1 and 2 leave every fp8 value exact, so the product can be held to that of plain fp8 matrices.
InputMatrix random_block_scales(std::int64_t rows, std::int64_t cols) {
  return {.shape = {Type::s32, rows, cols, Order::row, harness::Pitch::tight},
          .integers = std::bind_front(harness::random_ones_and_twos, rows * cols)};
}

class QuantizedOperation final : public GemmOperation {
 public:
  /// Without a weight, both operands are fp8 with block scales.
  QuantizedOperation(const GemmVariant& variant, const GemmInputs& inputs, const std::string& output,
                     std::optional<PackedWeight> weight)
      : GemmOperation(variant, inputs, variant.read_epilogue(inputs, output)), weight_(weight) {}

  [[nodiscard]] std::string label() const override {
    return problem().shape() + " " + name(problem().type) + " " + weights();
  }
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
    call.b =
        (weight_ ? plain(*call.packed) : scaled(call.b.transposed(), call.options.b_scale->transposed())).transposed();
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
    arguments.add("--type", type_, "The inputs' (default bf16, or e4m3 for fp8-blocks)")
        .choices({"f16", "bf16", "e4m3", "e5m2", "s8", "u8"});
    arguments.add("--group", group_, "Of integers or fp8: 16, 32, 64 or 128 (the default), or 0 for a row's own scale")
        .value("N");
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
      if (variant_.gather) throw Error("--gather does not go with --weights fp8-blocks");
      inputs.a_scale = random_block_scales(problem.m, ceil_div(problem.k, 128));
      inputs.b_scale = random_block_scales(ceil_div(problem.k, 128), ceil_div(problem.n, 128));
      return std::make_shared<const QuantizedOperation>(variant_, inputs, output, std::nullopt);
    }
    const PackedWeight weight{.format = harness::packed_format(weights_, problem.type, group_.value_or(128), zeros_),
                              .n = problem.n,
                              .k = problem.k};
    ops::as_factor("the weight", weight, "--type", problem.type);
    inputs.b = {.shape = harness::words_of(weight), .integers = std::bind_front(harness::random_packed, weight)};
    return std::make_shared<const QuantizedOperation>(variant_, inputs, output, weight);
  }

 private:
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
