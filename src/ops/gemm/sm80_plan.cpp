// From an Ampere kernel to a plan: its text, its launches, and its stand-in.
#include <fmt/format.h>

#include "ops/core/plan_words.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
void exchange(PlanWords& words, Sm80Choice& choice, bool& ping_pong) {
  bool ampere = true;
  words.tile(choice.tile_m, choice.tile_n);
  words.marker("ampere", ampere);
  words.flag("swap", choice.swapped);
  words.flags("repack", {&choice.repack_a, &choice.repack_b});
  words.pair("cluster", choice.cluster_m, choice.cluster_n, 1);
  words.number("combs", choice.interleaved_sets, 1);
  words.flag("pingpong", ping_pong);
  words.number("slices", choice.slices, 1);
  words.number("cluster_k", choice.cluster_k, 1);
  words.number("splits", choice.splits, 1);
  words.number("stream", choice.stream_shares, 0);
  words.pair("warps", choice.warps_m, choice.warps_n);
  words.number("step", choice.k_tile_bytes);
  words.flag("fma", choice.fma);
  words.number("stages", choice.stages);
  words.flag("staged", choice.staged);
  words.number("band", choice.raster_rows);
  words.number("band_cols", choice.raster_cols);
  words.number("blocks", choice.clusters);
  words.ignore({"consumers", "lag", "strip", "defer", "spacing", "prefetch", "handover", "im2col", "patch", "tile_k",
                "evict_first"});
}

PartSource with_scales(const PartSource& loader, const std::optional<BlockScalesLoaderConfig>& scales) {
  if (!scales) return loader;
  PartSource both = part_source(*scales);
  both.name = "InOrderBlockScalesLoader";
  return both += loader;
}

std::string summary_of(const Sm80Kernel& kernel) {
  const MmaSyncMainloopConfig& mainloop = kernel.warps;
  return fmt::format(
      "Ampere kernel, tile {}x{}x{}, {}\n{}x{} warps, {} stages, {} KiB of shared memory, {} stores\n{}{}",
      mainloop.a.rows, mainloop.b.rows, mainloop.a.tile_k, text(mainloop.atom).c_str(), mainloop.warps_m,
      mainloop.warps_n, kernel.skeleton.stages, kernel.skeleton.shared_bytes(kernel.needs()) / 1024,
      kernel.choice.staged == true ? "staged" : "direct",
      std::holds_alternative<BlockGatherLoaderConfig>(kernel.load_a)     ? "threads gather the rows of A\n"
      : std::holds_alternative<GatherColumnsLoaderConfig>(kernel.load_a) ? "threads gather the columns of A\n"
                                                                         : "",
      describe_frame(kernel.frame, kernel.choice));
}

/// The first of a few tiles, largest first, that is legal for a stand-in of this problem.
std::optional<Sm80Kernel> with_fixed_tile(const Sm80Choice& choice, const GemmProblem& any_size,
                                          const runtime::DeviceInfo& device) {
  // The last three are for the narrowest bands of a grouped convolution, and for results that are quantised, which take
  // 128 of their columns at a time.
  for (const auto& [rows, cols] :
       {std::pair{128, 128}, {128, 64}, {64, 64}, {32, 32}, {16, 64}, {16, 32}, {64, 16}, {32, 128}, {32, 256}}) {
    Sm80Kernel kernel{choice};
    kernel.choice.tile_m = rows;
    kernel.choice.tile_n = cols;
    if (!configure(kernel, any_size, device)) return kernel;
  }
  return std::nullopt;
}

class Sm80Family final : public Family {
 public:
  Sm80Family(const GemmProblem& problem, const runtime::DeviceInfo& device) : problem_(problem), device_(device) {}

  void list(Ranking& ranking) const override {
    if (problem_.microscaled) {
      // This family is the last resort, so it says why there is nothing else.
      if (const Refusal why = check_microscaling(problem_, device_)) ranking.refuse(why, 3);
      return;
    }
    if (sm80_competes(problem_, device_) || (ranking.empty() && problem_.family == KernelFamily::automatic))
      list_sm80(ranking, problem_, device_);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (!PlanWords::has_flag(text, "ampere")) return std::nullopt;
    Sm80Kernel kernel{read_sm80_choice(text)};
    if (const Refusal why = configure(kernel, problem_, device_)) refuse_plan("gemm", why);
    return plan_of(kernel, problem_, device_);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (problem_.empty() || !(sm80_competes(problem_, device_) || is_last_resort())) return;
    std::vector<Sm80Choice> ways;
    // If K is too short to split, a forced split runs as one range, whose stand-in does not split K.
    if (allows(problem_, ShareK::none) || problem_.reduce == ShareK::split) ways.emplace_back();
    if (allows(problem_, ShareK::split)) ways.emplace_back().splits = 2;
    if (allows(problem_, ShareK::sliced)) ways.emplace_back().slices = 2;
    if (const auto stream = allows(problem_, ShareK::stream) ? sm80_stream_tile(problem_, device_) : std::nullopt)
      ways.push_back(*stream);
    for (const Sm80Choice& way : ways) {
      if (const auto kernel = sm80_stand_in(way, problem_, device_))
        plan_of(*kernel, for_any_size(problem_), device_).add_kernels_to(sources);
    }
  }

 private:
  /// Whether the Hopper family, which would have the problem to itself, may list no plan for it.
  [[nodiscard]] bool is_last_resort() const {
    if (problem_.family != KernelFamily::automatic || device_.arch != 90) return false;
    // Hopper would have to transpose a copy of this B, which it declines to do for a small M.
    if (problem_.mapped() && needs_transposing(problem_.b)) return true;
    Ranking hoppers(Search::quick, 1);
    sm90_family(problem_, device_)->list(hoppers);
    return hoppers.empty();
  }

  GemmProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::string to_text(Sm80Choice choice) {
  PlanWords words;
  bool ping_pong = false;
  exchange(words, choice, ping_pong);
  return words.finish();
}

Sm80Choice read_sm80_choice(std::string_view text) {
  Sm80Choice choice;
  bool ping_pong = false;
  PlanWords words(text, "128x128,ampere,stages=4");
  exchange(words, choice, ping_pong);
  words.finish();
  if (choice.swapped || ping_pong || choice.cluster_m != 1 || choice.cluster_n != 1 || choice.cluster_k != 1 ||
      choice.interleaved_sets != 1)
    refuse_plan("gemm", {"the Ampere kernel has no swap, ping-pong, clusters or combs"});
  return choice;
}

std::optional<Sm80Choice> sm80_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm80Choice choice;
  choice.stream_shares = 1;
  const std::optional<Sm80Kernel> kernel = with_fixed_tile(choice, for_any_size(problem), device);
  if (!kernel) return std::nullopt;
  choice.tile_m = kernel->choice.tile_m;
  choice.tile_n = kernel->choice.tile_n;
  choice.k_tile_bytes = kernel->choice.k_tile_bytes;
  return choice;
}

std::optional<Sm80Kernel> sm80_stand_in(const Sm80Choice& choice, const GemmProblem& problem,
                                        const runtime::DeviceInfo& device) {
  Sm80Choice like;
  like.slices = choice.slices;
  like.splits = choice.splits;
  like.stream_shares = choice.stream_shares;
  like.fma = choice.fma;
  const bool streams = choice.stream_shares > 0;
  if (streams || choice.slices > 1) like.k_tile_bytes = choice.k_tile_bytes;
  if (streams) {
    like.clusters = choice.clusters;
    like.raster_rows = choice.raster_rows;
    like.raster_cols = choice.raster_cols;
  }
  std::optional<Sm80Kernel> kernel = with_fixed_tile(like, for_any_size(problem), device);
  const bool has_other_tiles =
      kernel && (kernel->choice.tile_m != choice.tile_m || kernel->choice.tile_n != choice.tile_n);
  return streams && has_other_tiles ? std::nullopt : kernel;
}

ProductKernel product_kernel(const Sm80Kernel& kernel, const GemmProblem& problem) {
  const auto add_loader_arguments = [gathers = !problem.a_map.plain(), by_columns = problem.windows.are_columns(),
                                     packed = problem.packed.has_value(), gated = kernel.warps.b.halves == 2](
                                        Parameters& parameters, const Queue& /*queue*/, const GemmCall& call,
                                        const LoadedOperand& a, const LoadedOperand& b) {
    if (gathers) {
      const MatrixArgument rows = mapped_argument(by_columns ? a.values.transposed() : a.values, call.a_rows);
      add_with_scales(parameters, GatherLoaderArguments{rows, call.a_rows.map}, a, false);
    } else {
      add_with_scales(parameters, CpAsyncLoaderArguments{argument(a.values)}, a, false);
    }
    if (!packed) return add_with_scales(parameters, CpAsyncLoaderArguments{argument(b.values)}, b, gated);
    const PackedArgument weight = argument(*call.packed);
    parameters.add(PackedCpAsyncLoaderArguments{{weight.planes[0], weight.planes[1], weight.planes[2]}, weight.n / 2});
  };
  const int threads = 32 * kernel.warps.warps();
  return {.entry = "heddle_ampere_gemm",
          .skeleton = part_source(kernel.skeleton),
          .load_a = with_scales(part_source(kernel.load_a), kernel.a_scales),
          .load_b = with_scales(part_source(kernel.load_b), kernel.b_scales),
          .mainloop = problem.packed ? with_weights(part_source(kernel.mainloop), *problem.packed)
                                     : part_source(kernel.mainloop),
          .tile_k = kernel.warps.a.tile_k,
          .threads = threads,
          .most_threads = threads,
          .blocks_per_sm = kernel.blocks_per_sm,
          .shared_bytes = kernel.skeleton.shared_bytes(kernel.needs()),
          .add_loader_arguments = add_loader_arguments};
}

Plan plan_of(const Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated) {
  Plan plan{.text = to_text(kernel.choice),
            .predicted_us = problem.empty() ? 0 : predict_us(kernel, problem, device),
            .family = KernelFamily::ampere,
            .summary = [kernel] { return summary_of(kernel); }};
  assemble(plan, kernel.frame, kernel.choice, problem, product_kernel(kernel, problem), imitated);
  set_stand_in(plan, kernel, problem, device, sm80_stand_in);
  return plan;
}

std::unique_ptr<Family> sm80_family(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<Sm80Family>(problem, device);
}

}  // namespace heddle::ops
