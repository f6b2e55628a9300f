// From a kernel for sm_100 to a plan: its text, its launches, and its stand-in.
#include <fmt/format.h>

#include "ops/core/plan_words.hpp"
#include "ops/gemm/sm100.hpp"

namespace heddle::ops {
namespace {

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
void exchange(PlanWords& words, Sm100Choice& choice) {
  bool blackwell = true;
  words.tile(choice.tile_m, choice.tile_n);
  words.marker("blackwell", blackwell);
  words.flag("swap", choice.swapped);
  words.flags("repack", {&choice.repack_a, &choice.repack_b});
  words.pair("cluster", choice.cluster_m, choice.cluster_n, 1);
  words.number("splits", choice.splits, 1);
  words.number("stages", choice.stages);
  words.number("band", choice.raster_rows);
  words.number("band_cols", choice.raster_cols);
  words.number("blocks", choice.clusters);
}

std::string summary_of(const Sm100Kernel& kernel) {
  const Sm100Choice& choice = kernel.choice;
  return fmt::format(
      "Blackwell kernel for sm_100, tile {}x{}x{}{}, {}\n{}, 2 accumulators, {} stages, {} KiB of shared memory\n{}",
      choice.tile_m, choice.tile_n, kernel.product.tile_k(), choice.swapped ? " of the transposed product" : "",
      choice.cluster_m == 2 ? "in pairs of blocks" : "each block alone", text(kernel.product.atom).c_str(),
      kernel.skeleton.stages, kernel.skeleton.shared_bytes(kernel.needs()) / 1024,
      describe_frame(kernel.frame, choice));
}

PartSource loader_source(const Sm100Loader& loader) {
  PartSource source = loader.ragged ? part_source(RaggedTmaLoaderConfig{loader.matrix}) : part_source(loader.matrix);
  if (loader.half) source = part_source(*loader.half) += source;
  if (loader.scales) source = part_source(*loader.scales) += source;
  return source;
}

/// Writes the arguments of one operand's loader. Its box does not depend on the call, and takes long to derive.
auto argument_writer(const Sm100Loader& loader, const GemmProblem& problem, bool is_callers_b) {
  return [box = loader.matrix.box(), ragged = loader.ragged, multiplies = problem.k > 0 && problem.batch > 0,
          gated = problem.gated() && is_callers_b](Parameters& parameters, const Queue& queue,
                                                   const LoadedOperand& operand) {
    const ConstMatrixView& view = operand.values;
    TmaLoaderArguments values;
    if (multiplies)
      values = {queue.encode(box, view, ragged), true, argument(view).batch_stride != 0,
                gated ? static_cast<int>(view.rows / 2) : 0};
    add_with_scales(parameters, values, operand, gated);
  };
}

ProductKernel product_kernel(const Sm100Kernel& kernel, const GemmProblem& problem) {
  const int threads = Sm100GemmConfig::threads(kernel.a.scales ? kernel.a.scales->scales.threads : 0);
  return {.entry = "heddle_sm100_gemm",
          .skeleton = part_source(kernel.skeleton),
          .load_a = loader_source(kernel.a),
          .load_b = loader_source(kernel.b),
          .mainloop = problem.microscaled
                          ? part_source(MicroscaledTcgen05MainloopConfig{kernel.product, kernel.scale_columns()})
                          : part_source(kernel.product),
          .tile_k = kernel.product.tile_k(),
          .threads = threads,
          .most_threads = threads,
          .shared_bytes = kernel.skeleton.shared_bytes(kernel.needs()),
          .add_loader_arguments = [add_a = argument_writer(kernel.a, problem, kernel.choice.swapped),
                                   add_b = argument_writer(kernel.b, problem, !kernel.choice.swapped)](
                                      Parameters& parameters, const Queue& queue, const GemmCall& /*call*/,
                                      const LoadedOperand& a, const LoadedOperand& b) {
            add_a(parameters, queue, a);
            add_b(parameters, queue, b);
          }};
}

/// Every tile has the same k-tiles, so the order of the sums depends only on how K is split.
std::optional<Sm100Kernel> sm100_stand_in(const Sm100Choice& choice, const GemmProblem& problem,
                                          const runtime::DeviceInfo& device) {
  // The halves of a gated, N-major B of bytes need the wider tile.
  for (const int cols : {128, 256}) {
    Sm100Kernel kernel;
    kernel.choice.tile_n = cols;
    kernel.choice.splits = choice.splits;
    if (!configure(kernel, for_any_size(problem), device)) return kernel;
  }
  return std::nullopt;
}

class Sm100Family final : public Family {
 public:
  Sm100Family(const GemmProblem& problem, const runtime::DeviceInfo& device) : problem_(problem), device_(device) {}

  void list(Ranking& ranking) const override {
    if (sm100_takes(problem_, device_)) return list_sm100(ranking, problem_, device_);
    if (problem_.family == KernelFamily::blackwell) ranking.refuse(check_sm100(problem_, device_), 2);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (!PlanWords::has_flag(text, "blackwell")) return std::nullopt;
    Sm100Kernel kernel;
    PlanWords words(text, "128x256,blackwell,cluster=2x1");
    exchange(words, kernel.choice);
    words.finish();
    if (const Refusal why = configure(kernel, problem_, device_)) refuse_plan("gemm", why);
    return plan_of(kernel, problem_, device_);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (problem_.empty() || !sm100_takes(problem_, device_)) return;
    // If K is too short to split, a forced split runs as one range, whose stand-in does not split K.
    for (Sm100Choice way; way.splits <= (allows(problem_, ShareK::split) ? 2 : 1); ++way.splits) {
      if (const auto kernel = sm100_stand_in(way, problem_, device_))
        plan_of(*kernel, for_any_size(problem_), device_).add_kernels_to(sources);
    }
  }

 private:
  GemmProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::string to_text(Sm100Choice choice) {
  PlanWords words;
  exchange(words, choice);
  return words.finish();
}

Plan plan_of(const Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated) {
  Plan plan{.text = to_text(kernel.choice),
            .predicted_us = problem.empty() ? 0 : predict_us(kernel, problem, device),
            .family = KernelFamily::blackwell,
            .summary = [kernel] { return summary_of(kernel); }};
  assemble(plan, kernel.frame, kernel.choice, problem, product_kernel(kernel, problem), imitated);
  set_stand_in(plan, kernel, problem, device, sm100_stand_in);
  return plan;
}

std::unique_ptr<Family> sm100_family(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<Sm100Family>(problem, device);
}

}  // namespace heddle::ops
