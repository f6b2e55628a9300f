// heddle conv: a convolution or one of its gradients, from files or random numbers, verified and timed.
#include "ops/conv/conv.hpp"

#include <algorithm>

#include "cli/conv_terms.hpp"
#include "cli/epilogue_options.hpp"
#include "cli/gemm_operation.hpp"
#include "cli/json.hpp"
#include "cli/plan_choices.hpp"
#include "harness/verify_epilogue.hpp"
#include "ops/conv/images.hpp"

namespace heddle::cli {
namespace {

using harness::MatrixShape;

/// For each output pixel, its row of a scattered Y.
std::vector<std::int64_t> scattered_rows(const ConvInputs& inputs) {
  std::vector<std::int64_t> rows(inputs.product().m);
  for (std::int64_t pixel = 0; pixel < std::ssize(rows); ++pixel) rows[pixel] = inputs.y.row_of(pixel);
  return rows;
}

void save_scattered(const std::string& path, const ConvInputs& inputs, const harness::HostMatrix& y) {
  // Rows that no index names still hold poison.
  harness::HostMatrix table = y;
  std::ranges::fill(table.bytes, std::byte{});
  const auto bytes = static_cast<std::int64_t>(harness::bytes_of(y.type, 1, y.cols));
  for (const std::int64_t row : scattered_rows(inputs)) {
    if (row >= 0) std::copy_n(y.bytes.begin() + row * bytes, bytes, table.bytes.begin() + row * bytes);
  }
  harness::write_npy(path, table);
}

class ConvOperation final : public Operation {
 public:
  ConvOperation(ConvInputs inputs, EpilogueFiles epilogue)
      : inputs_(std::move(inputs)), epilogue_(std::move(epilogue)) {}

  [[nodiscard]] std::string label() const override {
    return ops::spell_shape(inputs_.x.shape) + " " + ops::spell_shape(inputs_.w.shape) + " " +
           name(inputs_.product().type) + (is_forward() ? "" : " " + gradient() + " gradient");
  }

  [[nodiscard]] Items description() const override {
    std::string words;
    for (const auto& [key, numbers] : lists())
      words += (words.empty() ? key : ", " + key) + " " + ops::spell_shape(numbers);
    if (inputs_.options.groups > 1) words += ", groups " + std::to_string(inputs_.options.groups);
    if (!is_forward()) words += ", the " + gradient() + "'s gradient";
    return {{"problem", words}, {"product", product_in_words(inputs_.product())}};
  }

  [[nodiscard]] Json fields() const override {
    Json out = product_fields(inputs_.product());
    for (const auto& [key, numbers] : lists()) out[key] = numbers;
    out["groups"] = inputs_.options.groups;
    out["pass"] = is_forward() ? "forward" : gradient() + "_gradient";
    return out;
  }

  [[nodiscard]] double flops(int tile) const override { return product_flops(inputs_.forward_product(), tile); }

  void check_given_plan(const std::string& /*text*/, const ops::Plan& /*plan*/) const override {
    if (inputs_.options.reduce != ShareK::automatic || inputs_.options.kernel != KernelFamily::automatic)
      throw Error("--plan takes the place of --reduce and --kernel");
  }

  [[nodiscard]] ops::Planner planner(const runtime::DeviceInfo& device) const override {
    Addresses nowhere;
    const Call call = call_at(nowhere);
    return ops::planner_for(ops::describe(ops::ConvCall(inputs_.pass, call.x, call.w, call.y, call.options)), device);
  }

  void place(Addresses& addresses) const override { std::ignore = call_at(addresses); }

  void run(Placement& placement, int set, const ops::Plan& plan, Workspace workspace, Stream stream) const override {
    Addresses addresses(placement, set);
    Call call = call_at(addresses);
    call.options.workspace = workspace;
    call.options.stream = stream;
    ops::run(placement.device, ops::ConvCall(inputs_.pass, call.x, call.w, call.y, call.options), plan);
  }

  [[nodiscard]] Verify verifier(Placement& placement) const override {
    harness::MovedRows moved = {
        .terms = conv_terms(inputs_, placement.inputs[0].download(), placement.inputs[1].download())};
    if (inputs_.y.indices) moved.scatter = scattered_rows(inputs_);
    Addresses addresses(placement);
    return [&placement, product = inputs_.product(), call = call_at(addresses), moved = std::move(moved)](
               const ops::Plan&, const std::function<void()>& once) {
      return harness::verify_epilogue(placement.device, {nullptr, product.type, product.m, product.k},
                                      {nullptr, product.other_b_type.value_or(product.type), product.k, product.n},
                                      placement.results(), {.epilogue = call.options.epilogue}, once, moved);
    };
  }

  void save(const Placement& placement, const std::string& path) const override {
    auto written = placement.outputs.begin();
    if (!path.empty() && inputs_.y.indices) save_scattered(path, inputs_, written->download());
    if (!path.empty() && !inputs_.y.indices) harness::write_npy(path, written->download(), images_of(stored()));
    for (const EpilogueFiles::Output& further : epilogue_.outputs)
      harness::write_npy(further.path, (++written)->download(), images_of(further.shape));
  }

 private:
  struct Call {
    ConstImageView x, w, y;
    ConvOptions options;
  };

  [[nodiscard]] Call call_at(Addresses& addresses) const {
    const auto& [x, w, y, options, pass] = inputs_;
    Call call = {.x = {}, .w = {}, .y = {}, .options = options};
    const auto view_of = [&](const ConvArray& array) -> ConstImageView& {
      return &array == &inputs_.x ? call.x : &array == &inputs_.w ? call.w : call.y;
    };
    for (const ConvArray* const input : {&inputs_.first(), &inputs_.second()})
      view_of(*input) = {addresses.input(input->pixels).data, input->pixels.shape.type, input->shape};
    view_of(inputs_.result()) = {addresses.output(stored()).data, stored().type, images_of(stored())};
    const auto indices = [&](const ConvArray& array) -> std::optional<PixelIndices> {
      if (!array.indices) return std::nullopt;
      return PixelIndices{static_cast<const std::int32_t*>(addresses.input(*array.indices).data),
                          array.pixels.shape.rows};
    };
    call.options.gather = indices(x);
    call.options.scatter = indices(y);
    call.options.epilogue = epilogue_.placed(addresses);
    return call;
  }

  [[nodiscard]] bool is_forward() const { return inputs_.pass == ops::ConvPass::forward; }
  [[nodiscard]] std::string gradient() const {
    return inputs_.pass == ops::ConvPass::input_gradient ? "input" : "weight";
  }

  /// The result's shape with the channels of this matrix.
  [[nodiscard]] Extents images_of(const MatrixShape& matrix) const {
    Extents shape = inputs_.result().shape;
    shape.back() = matrix.cols;
    return shape;
  }

  [[nodiscard]] MatrixShape stored() const {
    MatrixShape shape = inputs_.result().pixels.shape;
    shape.cols = epilogue_.result.cols;
    return shape;
  }

  [[nodiscard]] std::vector<std::pair<std::string, Extents>> lists() const {
    const auto list = [](const std::vector<int>& numbers) { return Extents(numbers.begin(), numbers.end()); };
    return {{"x", inputs_.x.shape},
            {"w", inputs_.w.shape},
            {"y", is_forward() ? images_of(stored()) : inputs_.y.shape},
            {"stride", list(inputs_.options.stride)},
            {"padding", list(inputs_.options.padding)},
            {"dilation", list(inputs_.options.dilation)}};
  }

  ConvInputs inputs_;
  EpilogueFiles epilogue_;
};

class Conv final : public OperationOptions {
 public:
  void declare(Arguments& arguments) override {
    arrays_.declare(arguments);
    epilogue_.declare(arguments);
    add_sum_choices(arguments, choices_);
    add_kernel_choice(arguments, choices_.kernel);
  }

  std::vector<std::string>& operands() override { return arrays_.operands; }

  [[nodiscard]] std::shared_ptr<const Operation> read(const std::string& output) const override {
    ConvInputs inputs = arrays_.read(choices_);
    MatrixShape every_pixel = inputs.result().pixels.shape;
    every_pixel.rows = inputs.product().m;
    return std::make_shared<const ConvOperation>(std::move(inputs), epilogue_.read(every_pixel, output));
  }

 private:
  ConvInputOptions arrays_;
  EpilogueOptions epilogue_ = {.expression = {}, .inputs = {}, .outputs = {}, .takes_images = true};
  ConvOptions choices_;
};

const Help conv_help = {
    .name = "conv",
    .summary = "Run a convolution or its gradient, channels last, and verify the result",
    .examples =
        "heddle conv X.npy W.npy --stride 2 --padding 1 -o Y.npy\n"
        "heddle conv 2x16x16x64 64x3x3x64 --padding 1 --epilogue 'relu(acc + b)' --input b=1x64\n"
        "heddle conv 1x8x8x8x16 32x3x3x3x16 --type s8 --dilation 1,2,2\n"
        "heddle conv 2x14x14x64 64x3x3x8 --groups 8 --padding 1 --gradient weight\n"
        "heddle conv voxels.npy W.npy --padding 1 --gather grid.npy --scatter grid.npy -o Y.npy\n"
        "heddle conv 128x224x224x3 64x7x7x3 --stride 2 --padding 3 --explain",
    .details =
        "X and W have 3, 4 or 5 dimensions, for 1D, 2D or 3D. Files may be in C or Fortran order, and a bf16 result\n"
        "is saved as float32. A wrong result or a fault gives status 1, and nothing is saved.",
};

const RegisterOperation<Conv> conv_commands(
    conv_help,
    {.name = "tune conv",
     .summary = "Tune the convolution that `heddle conv` would run with these options",
     .examples = "heddle tune conv 32x56x56x64 64x3x3x64 --padding 1 --epilogue 'relu(acc + b)' --input b=1xN"},
    {.name = "precompile conv",
     .summary = "Compile what `heddle conv` would run with these options; its first extent may be a range",
     .examples = "heddle precompile conv 1-32x56x56x64 64x3x3x64 --padding 1 --arch sm_90"});

}  // namespace
}  // namespace heddle::cli
