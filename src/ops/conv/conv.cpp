#include "ops/conv/conv.hpp"

#include "ops/conv/families.hpp"

namespace heddle {
namespace ops {
namespace {

/// An empty problem has a plan too, so that a command can explain and run it.
class NothingToConvolve final : public Family {
 public:
  explicit NothingToConvolve(ConvProblem problem) : problem_(std::move(problem)) {}

  void list(Ranking& ranking) const override {
    ranking.offer(0, [] { return "64x64"; });
  }
  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    return Plan{.text = std::string(text),
                .problem = problem_,
                .queue = [](Queue& /*queue*/, const std::any& /*call*/) {},
                .summary = [] { return "nothing to compute"; }};
  }
  void add_stand_ins(std::vector<runtime::KernelSource>& /*sources*/) const override {}

 private:
  ConvProblem problem_;
};

}  // namespace

// Which family a call takes depends on its layer and not on its sizes, so that only one needs stand-ins.
Planner planner_for(const ConvProblem& problem, const runtime::DeviceInfo& device) {
  Planner planner{"conv", device, [problem] { return tuning_key(problem); }};
  if (problem.empty()) {
    planner.families.push_back(std::make_unique<NothingToConvolve>(problem));
    return planner;
  }
  const bool has_own_kernel = problem.own_kernel == OwnKernel::depthwise || prefers_filter_rows(problem, device);
  planner.families.push_back(depthwise_family(problem, device));
  planner.families.push_back(filter_rows_family(problem, device));
  planner.families.push_back(products_family(problem, device, has_own_kernel));
  return planner;
}

}  // namespace ops

using ops::ConvCall;
using ops::ConvPass;

void conv(const ConstImageView& x, const ConstImageView& w, const ImageView& y, const ConvOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ConvCall(x, w, y, options));
}

std::size_t conv_workspace_bytes(const ConstImageView& x, const ConstImageView& w, const ImageView& y,
                                 const ConvOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream), ConvCall(x, w, y, options));
}

void conv_input_gradient(const ConstImageView& dy, const ConstImageView& w, const ImageView& dx,
                         const ConvOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ConvCall(ConvPass::input_gradient, dx, w, dy, options));
}

std::size_t conv_input_gradient_workspace_bytes(const ConstImageView& dy, const ConstImageView& w, const ImageView& dx,
                                                const ConvOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream),
                              ConvCall(ConvPass::input_gradient, dx, w, dy, options));
}

void conv_weight_gradient(const ConstImageView& x, const ConstImageView& dy, const ImageView& dw,
                          const ConvOptions& options) {
  ops::run(runtime::current_gpu(options.stream), ConvCall(ConvPass::weight_gradient, x, dw, dy, options));
}

std::size_t conv_weight_gradient_workspace_bytes(const ConstImageView& x, const ConstImageView& dy, const ImageView& dw,
                                                 const ConvOptions& options) {
  return ops::workspace_bytes(runtime::current_gpu(options.stream),
                              ConvCall(ConvPass::weight_gradient, x, dw, dy, options));
}

}  // namespace heddle
