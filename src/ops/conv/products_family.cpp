// Makes a convolution's plans from those of its products.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/conv/families.hpp"
#include "ops/conv/parts.hpp"
#include "ops/conv/phases.hpp"
#include "ops/core/refusals.hpp"
#include "ops/gemm/gemm.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

/// What a launch adds that only copies the filters.
constexpr double arranging_us = 2;

bool arranges_last(const ConvProblem& problem) { return problem.shape.pass == ConvPass::weight_gradient; }

void add_arranging_launch(Plan& plan, const ConvProblem& problem) {
  if (problem.layout.arranged_bytes == 0) return;
  const FilterMove move = arranges_last(problem)                    ? FilterMove::back
                          : problem.shape.pass == ConvPass::forward ? FilterMove::forward
                                                                    : FilterMove::transposed;
  constexpr int side = ArrangeFiltersConfig::side, threads = ArrangeFiltersConfig::threads;
  const std::int64_t blocks = ceil_div(problem.main_product().n, side) * arranged_taps(problem.shape, problem.layout) *
                              ceil_div(problem.layout.bands.channels, side);
  if (blocks > max_extent) refuse(name_of(problem.shape.pass), ": the filters are too large to arrange");
  plan.launches.push_back(
      {kernel_source({.entry = "heddle_arrange_filters",
                      .skeleton = part_source(ArrangeFiltersConfig{bytes_of(problem.filter_type, 1), move}),
                      .values = {{"", "ArrangeFiltersArguments"}},
                      .most_threads = threads}),
       {static_cast<u32>(blocks)},
       threads});
}

/// There is a plan for each of the problem's products, or one for all its phases.
void queue_products(Queue& queue, const ConvCall& call, const ConvProblem& problem, const std::vector<Plan>& products) {
  const ConvLayout& layout = problem.layout;
  const auto arrange = [&] {
    if (layout.arranged_bytes == 0) return;
    Parameters parameters;
    parameters.add(arrangement_of(call, layout, queue.workspace(0)));
    queue.launch(parameters);
  };
  ConstMatrixView pixels = stored_pixels(call.source(), call.gather), nothing;
  queue_repack(queue, layout.padded, pixels, {}, nothing);
  if (!arranges_last(problem)) arrange();
  auto next = products.begin();
  std::vector<GemmCall> phases;
  for_each_product(call, layout, queue.workspace(0), [&](const GemmCall& product) {
    products.size() < problem.products.size() ? phases.push_back(product)
                                              : queue.nested(*next++, layout.bytes(), &product);
  });
  if (!phases.empty()) queue.nested(*next, layout.bytes(), &std::as_const(phases));
  if (arranges_last(problem)) arrange();
}

std::string summary_around(const ConvProblem& problem, const Plan& main, std::size_t plans) {
  const ConvLayout& layout = problem.layout;
  std::string lines = main.summary();
  if (layout.padded) lines += "\nthe images are copied first, with zeros added to their channels";
  if (layout.arranged_bytes > 0)
    lines += arranges_last(problem) ? "\nthe gradient is copied out of its bands" : "\nthe filters are arranged first";
  if (plans < problem.products.size()) lines += "\na block takes all four phases of each of its tiles";
  if (plans > 1)
    lines += "\nthis is the longest of " + counted(std::ssize(problem.products), "product") + ", for the phases of dX";
  return lines;
}

/// The products share the rest of the workspace, since each has ended when the next first writes there.
Plan around(const ConvProblem& asked, const ConvProblem& problem, std::vector<Plan> made) {
  const auto products = std::make_shared<const std::vector<Plan>>(std::move(made));
  const auto main =
      products->size() == 1 ? 0 : static_cast<std::size_t>(&problem.main_product() - problem.products.data());
  Plan plan{.text = (*products)[main].text,
            .predicted_us = problem.layout.arranged_bytes > 0 ? arranging_us : 0,
            .family = (*products)[main].family,
            .share_k = (*products)[main].share_k,
            .problem = asked};
  add_repack_launch(plan, problem.layout.padded, {});
  if (!arranges_last(problem)) add_arranging_launch(plan, problem);
  for (const Plan& product : *products) {
    plan.predicted_us += product.predicted_us;
    plan.used_bytes = std::max(plan.used_bytes, problem.layout.bytes() + product.used_bytes);
    plan.launches.insert(plan.launches.end(), product.launches.begin(), product.launches.end());
  }
  if (arranges_last(problem)) add_arranging_launch(plan, problem);
  plan.queue = [problem, products](Queue& queue, const std::any& call) {
    queue_products(queue, *std::any_cast<const ConvCall*>(call), problem, *products);
  };
  plan.summary = [problem, products, main] { return summary_around(problem, (*products)[main], products->size()); };
  plan.stand_in = [asked, problem, products]() -> std::optional<Plan> {
    std::vector<Plan> stand_ins;
    for (const Plan& product : *products) {
      std::optional<Plan> stand_in = stand_in_for(product);
      if (!stand_in) return std::nullopt;
      stand_ins.push_back(std::move(*stand_in));
    }
    return around(asked, problem, std::move(stand_ins));
  };
  return plan;
}

void flip_in_place(ConvProblem& problem) {
  problem.layout.arranged_bytes = 0;
  problem.layout.flips_in_place = true;
  for (GemmProblem& product : problem.products) {
    if (product.k == 0) continue;
    const auto pitch_bytes = bytes_of(problem.filter_type, problem.shape.channels);
    product.b = {problem.filter_type, Order::col, 16, false, static_cast<int>(std::gcd(pitch_bytes, 128))};
    product.windows.flips_filters = !product.a_map.plain();
    product.family = KernelFamily::hopper;
  }
}

/// The problem as this device runs it. A call is described before its device is known, so it asks for what any can do.
ConvProblem for_device(ConvProblem problem, const runtime::DeviceInfo& device) {
  if (problem.can_flip_in_place && device.arch == 90) flip_in_place(problem);
  if (!can_join_phases(problem, device)) return problem;
  // The phases one by one are then the stand-in, and so must add in the same order.
  for (GemmProblem& phase : problem.products) {
    phase.reduce = ShareK::none;
    phase.family = KernelFamily::hopper;
  }
  return problem;
}

class ProductsFamily final : public Family {
 public:
  ProductsFamily(const ConvProblem& problem, const runtime::DeviceInfo& device, bool is_second_choice)
      : asked_(problem),
        problem_(for_device(problem, device)),
        device_(device),
        joins_phases_(can_join_phases(problem_, device)),
        main_(planner_for(joins_phases_ ? mean_phase(problem_) : problem_.main_product(), device)),
        is_second_choice_(is_second_choice) {}

  void list(Ranking& ranking) const override {
    if (is_second_choice_ && !ranking.exhaustive()) return;
    for (const auto& family : main_.families) family->list(ranking);
  }

  /// The text is that of the main product, and any others get the model's choice.
  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (joins_phases_) return joined(text);
    std::vector<Plan> plans;
    for (auto product = problem_.products.begin(); product != problem_.products.end(); ++product) {
      const auto same = std::find(problem_.products.begin(), product, *product);
      plans.push_back(same != product                         ? Plan(plans[same - problem_.products.begin()])
                      : &*product == &problem_.main_product() ? main_.complete(text)
                                                              : planner_for(*product, device_).best());
    }
    return around(asked_, problem_, std::move(plans));
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (is_second_choice_) return;
    Plan copies;
    add_repack_launch(copies, problem_.layout.padded, {});
    add_arranging_launch(copies, problem_);
    copies.add_kernels_to(sources);
    for (auto product = problem_.products.begin(); product != problem_.products.end(); ++product) {
      if (std::find(problem_.products.begin(), product, *product) != product) continue;
      const Planner planner = planner_for(*product, device_);
      for (const auto& family : planner.families) family->add_stand_ins(sources);
    }
  }

 private:
  [[nodiscard]] Plan joined(std::string_view text) const {
    Plan plan = around(asked_, problem_, {plan_for_all_phases(problem_, text, device_)});
    plan.stand_in = [asked = asked_, problem = problem_, device = device_] {
      std::vector<Plan> apart;
      apart.reserve(problem.products.size());
      for (const GemmProblem& phase : problem.products) apart.push_back(planner_for(phase, device).best());
      return around(asked, problem, std::move(apart)).stand_in();
    };
    return plan;
  }

  ConvProblem asked_;
  ConvProblem problem_;
  const runtime::DeviceInfo& device_;
  bool joins_phases_;
  Planner main_;
  bool is_second_choice_;
};

}  // namespace

std::unique_ptr<Family> products_family(const ConvProblem& problem, const runtime::DeviceInfo& device,
                                        bool is_second_choice) {
  return std::make_unique<ProductsFamily>(problem, device, is_second_choice);
}

}  // namespace heddle::ops
