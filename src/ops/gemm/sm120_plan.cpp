// From a kernel for sm_120 to a plan: its text, its launches, and its stand-in.
#include <fmt/format.h>

#include "ops/core/plan_words.hpp"
#include "ops/gemm/sm120.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
std::string exchange_sm120(PlanWords words, Sm90Choice& choice) {
  bool blackwell = true;
  words.tile(choice.tile_m, choice.tile_n);
  words.marker("blackwell", blackwell);
  words.flag("swap", choice.swapped);
  words.flags("repack", {&choice.repack_a, &choice.repack_b});
  words.flag("pingpong", choice.ping_pong);
  words.number("splits", choice.splits, 1);
  words.number("stream", choice.stream_shares, 0);
  words.number("consumers", choice.consumers);
  words.number("tile_k", choice.tile_k);
  words.number("stages", choice.stages);
  words.number("band", choice.raster_rows);
  words.number("band_cols", choice.raster_cols);
  words.number("blocks", choice.clusters);
  return words.finish();
}

std::string sm120_summary(const Sm120Kernel& kernel) {
  const Sm90Choice& choice = kernel.choice;
  return fmt::format(
      "Blackwell kernel for sm_120, tile {}x{}x{}{}, mma.sync\n"
      "1 producer and {} of {}x{} warps{}, {} stages, {} KiB of shared memory\n{}{}{}",
      choice.tile_m, choice.tile_n, kernel.tile_k(), choice.swapped ? " of the transposed product" : "",
      counted(kernel.product.consumers, "consumer"), kernel.warps().warps_m(), kernel.warps().warps_n,
      choice.ping_pong ? " in ping-pong" : "", kernel.skeleton.stages,
      kernel.skeleton.shared_bytes(kernel.needs()) / 1024,
      kernel.a.microscales ? "threads copy the microscales into each stage, and the tensor cores apply them\n" : "",
      kernel.threads_gather() ? "threads gather the rows of A\n" : "", describe_frame(kernel.frame, choice));
}

/// Every tile adds up a range of K in one order, so a stand-in only has to have the same ranges.
std::optional<Sm120Kernel> first_legal_stand_in(Sm90Choice like, const GemmProblem& problem,
                                                const runtime::DeviceInfo& device) {
  for (const auto& [rows, cols] : {std::pair{128, 128}, {128, 64}, {64, 128}, {64, 64}}) {
    like.tile_m = rows;
    like.tile_n = cols;
    if (Sm120Kernel kernel{{like}}; !configure(kernel, for_any_size(problem), device)) return kernel;
  }
  return std::nullopt;
}

std::optional<Sm120Kernel> sm120_stand_in(const Sm90Choice& choice, const GemmProblem& problem,
                                          const runtime::DeviceInfo& device) {
  Sm90Choice like;
  like.splits = choice.splits;
  if (choice.stream_shares == 0) return first_legal_stand_in(like, problem, device);
  // The ranges of stream-K depend on the tiles and on their order.
  like.stream_shares = choice.stream_shares;
  like.clusters = choice.clusters;
  like.raster_rows = choice.raster_rows;
  like.raster_cols = choice.raster_cols;
  std::optional<Sm120Kernel> kernel = first_legal_stand_in(like, problem, device);
  const auto tile_of = [](const Sm90Choice& of) { return std::tie(of.tile_m, of.tile_n, of.tile_k, of.swapped); };
  return kernel && tile_of(kernel->choice) == tile_of(choice) ? kernel : std::nullopt;
}

class Sm120Family final : public Family {
 public:
  Sm120Family(const GemmProblem& problem, const runtime::DeviceInfo& device) : problem_(problem), device_(device) {}

  void list(Ranking& ranking) const override {
    if (sm120_takes(problem_, device_)) return list_sm120(ranking, problem_, device_);
    if (problem_.family == KernelFamily::blackwell || problem_.microscaled)
      ranking.refuse(check_sm120(problem_, device_), 2);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (!PlanWords::has_flag(text, "blackwell")) return std::nullopt;
    Sm120Kernel kernel;
    exchange_sm120({text, "128x128,blackwell,pingpong"}, kernel.choice);
    if (const Refusal why = configure(kernel, problem_, device_)) refuse_plan("gemm", why);
    return plan_of(kernel, problem_, device_);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (problem_.empty() || !sm120_takes(problem_, device_)) return;
    const auto add = [&](const Sm90Choice& way) {
      if (const auto kernel = sm120_stand_in(way, problem_, device_))
        plan_of(*kernel, for_any_size(problem_), device_).add_kernels_to(sources);
    };
    // If K is too short to split, a forced split runs as one range, whose stand-in does not split K.
    add(problem_.reduce == ShareK::stream ? sm120_stream_tile(problem_, device_).value_or(Sm90Choice{}) : Sm90Choice{});
    if (allows(problem_, ShareK::split)) add({{.splits = 2}});
  }

 private:
  GemmProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::string to_text(const Sm120Kernel& kernel) {
  Sm90Choice choice = kernel.choice;
  return exchange_sm120({}, choice);
}

std::optional<Sm90Choice> sm120_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm90Choice choice{{.stream_shares = device.sm_count}};
  const std::optional<Sm120Kernel> kernel = first_legal_stand_in(choice, problem, device);
  if (!kernel) return std::nullopt;
  choice.tile_m = kernel->choice.tile_m;
  choice.tile_n = kernel->choice.tile_n;
  choice.tile_k = kernel->choice.tile_k;
  return choice;
}

Plan plan_of(const Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated) {
  Plan plan{.text = to_text(kernel),
            .predicted_us = problem.empty() ? 0 : predict_us(kernel, problem, device),
            .family = KernelFamily::blackwell,
            .summary = [kernel] { return sm120_summary(kernel); }};
  ProductKernel product = product_kernel(kernel, problem);
  product.entry = "heddle_sm120_gemm";
  assemble(plan, kernel.frame, kernel.choice, problem, std::move(product), imitated);
  set_stand_in(plan, kernel, problem, device, sm120_stand_in);
  return plan;
}

std::unique_ptr<Family> sm120_family(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<Sm120Family>(problem, device);
}

}  // namespace heddle::ops
