// From a Hopper kernel to a plan: its text, its launches, and its stand-in.
#include <fmt/format.h>

#include "ops/core/plan_words.hpp"
#include "ops/gemm/sm90.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
void exchange(PlanWords& words, Sm90Choice& choice) {
  bool ampere = false;
  words.tile(choice.tile_m, choice.tile_n);
  words.marker("ampere", ampere);
  words.flag("swap", choice.swapped);
  words.flags("repack", {&choice.repack_a, &choice.repack_b});
  words.pair("cluster", choice.cluster_m, choice.cluster_n, 1);
  words.number("combs", choice.interleaved_sets, 1);
  words.flag("pingpong", choice.ping_pong);
  words.flag("tma_epilogue", choice.tma_epilogue);
  words.number("slices", choice.slices, 1);
  words.number("cluster_k", choice.cluster_k, 1);
  words.number("splits", choice.splits, 1);
  words.number("stream", choice.stream_shares, 0);
  words.number("consumers", choice.consumers);
  words.number("stages", choice.stages);
  words.number("lag", choice.in_flight);
  words.number("band", choice.raster_rows);
  words.number("band_cols", choice.raster_cols);
  words.number("blocks", choice.clusters);
  words.number("strip", choice.subtile_cols);
  words.number("defer", choice.deferred);
  words.number("spacing", choice.subtile_spacing);
  words.number("prefetch", choice.prefetch);
  words.flag("im2col", choice.im2col);
  words.number("patch", choice.patch, 0);
  words.number("tile_k", choice.tile_k);
  words.flag("evict_first", choice.evict_first);
  words.ignore({"handover", "warps", "step", "fma", "staged"});
}

std::string summary_of(const Sm90Kernel& kernel) {
  const Sm90Choice& choice = kernel.choice;
  std::string lines = fmt::format(
      "Hopper kernel, tile {}x{}x{}{}, cluster {}x{}\n1 producer and {}{}, {} stages, {} KiB of shared memory\n",
      choice.tile_m, choice.tile_n, kernel.tile_k(), choice.swapped ? " of the transposed product" : "",
      choice.cluster_m, choice.cluster_n, counted(kernel.product.consumers, "consumer warpgroup"),
      choice.ping_pong ? " in ping-pong" : "", kernel.skeleton.stages,
      kernel.skeleton.shared_bytes(kernel.needs()) / 1024);
  if (kernel.product.a_from_registers())
    lines += fmt::format("{} is transposed on its way into registers\n", choice.swapped ? 'B' : 'A');
  if (kernel.promotes()) lines += "each k-tile's product is added to a full f32 accumulator\n";
  if (kernel.a.has<PackedTmaLoaderConfig>()) lines += "the packed weight is wgmma's A, from registers\n";
  if (kernel.a.scales || kernel.b.scales) lines += "threads copy the block scales into each stage\n";
  if (kernel.threads_gather()) lines += "threads gather the rows of A\n";
  if (kernel.a.has<Im2colLoaderConfig>()) lines += "TMA gathers the rows of A\n";
  if (kernel.a.has<Im2colColumnsLoaderConfig>()) lines += "TMA gathers the columns of A\n";
  if (const auto* const patches = std::get_if<PatchLoaderConfig>(&kernel.a.values))
    lines += fmt::format("A is picked from patches of {} pixels, each of which serves {} taps\n", patches->rows(),
                         patches->taps_per_patch());
  return lines + describe_frame(kernel.frame, choice);
}

/// The first of a few tiles, largest first, that is legal for a stand-in of this problem.
std::optional<Sm90Kernel> with_fixed_tile(Sm90Choice choice, const GemmProblem& any_size,
                                          const runtime::DeviceInfo& device) {
  choice.swapped =
      needs_transposing(any_size.b) && !needs_transposing(any_size.a) && !any_size.mapped() && !any_size.gated();
  choice.stages = 4;
  // The last three are for the narrowest bands of a grouped convolution, and for a gated result that is quantised,
  // which takes 256 columns of the product at a time.
  for (const auto& [rows, cols] :
       {std::pair{128, 128}, {128, 64}, {64, 64}, {64, 32}, {64, 16}, {64, 256}, {256, 32}}) {
    Sm90Kernel kernel{choice};
    kernel.choice.tile_m = rows;
    kernel.choice.tile_n = cols;
    kernel.choice.swapped |= rows == 256;
    if (!configure(kernel, any_size, device) && !kernel.may_spill) return kernel;
  }
  return std::nullopt;
}

class Sm90Family final : public Family {
 public:
  Sm90Family(const GemmProblem& problem, const runtime::DeviceInfo& device) : problem_(problem), device_(device) {}

  void list(Ranking& ranking) const override {
    if (const Refusal why = check_sm90(problem_, device_)) return ranking.refuse(why);
    if (problem_.allows(KernelFamily::hopper)) list_sm90(ranking, problem_, device_);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (PlanWords::has_flag(text, "ampere") || PlanWords::has_flag(text, "blackwell")) return std::nullopt;
    Sm90Kernel kernel{read_sm90_choice(text)};
    if (const Refusal why = configure(kernel, problem_, device_)) refuse_plan("gemm", why);
    return plan_of(kernel, problem_, device_);
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (check_sm90(problem_, device_) || !problem_.allows(KernelFamily::hopper) || problem_.empty()) return;
    std::vector<Sm90Choice> ways;
    // If K is too short to split, a forced split runs as one range, whose stand-in does not split K.
    if (allows(problem_, ShareK::none) || problem_.reduce == ShareK::split) ways.emplace_back();
    if (allows(problem_, ShareK::split)) ways.emplace_back().splits = 2;
    if (problem_.reduce == ShareK::sliced) ways.emplace_back().slices = 2;
    if (const auto stream = problem_.reduce == ShareK::stream ? sm90_stream_tile(problem_, device_) : std::nullopt)
      ways.push_back(*stream);
    for (Sm90Choice& way : ways) {
      for (const bool by_threads : {false, true}) {
        if (by_threads && !im2col_pads_taps(problem_)) continue;
        if (by_threads) way.im2col = false;
        if (const auto kernel = sm90_stand_in(way, problem_, device_))
          plan_of(*kernel, for_any_size(problem_), device_).add_kernels_to(sources);
      }
    }
  }

 private:
  GemmProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

std::string to_text(Sm90Choice choice) {
  PlanWords words;
  exchange(words, choice);
  return words.finish();
}

Sm90Choice read_sm90_choice(std::string_view text) {
  Sm90Choice choice;
  PlanWords words(text, "128x256,cluster=2x1,stages=4");
  exchange(words, choice);
  words.finish();
  return choice;
}

std::optional<Sm90Choice> sm90_stream_tile(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm90Choice choice;
  choice.stream_shares = device.sm_count;
  const std::optional<Sm90Kernel> kernel = with_fixed_tile(choice, for_any_size(problem), device);
  if (!kernel) return std::nullopt;
  choice.tile_m = kernel->choice.tile_m;
  choice.tile_n = kernel->choice.tile_n;
  choice.swapped = kernel->choice.swapped;
  return choice;
}

std::optional<Sm90Kernel> sm90_stand_in(const Sm90Choice& choice, const GemmProblem& problem,
                                        const runtime::DeviceInfo& device) {
  // A cluster adds up the slices of all its blocks in one chain, which no order of slots gives.
  if (choice.slices > 1 && choice.cluster_k > 1) return std::nullopt;
  Sm90Choice like;
  like.slices = choice.slices;
  like.splits = choice.splits * choice.cluster_k;
  like.stream_shares = choice.stream_shares;
  like.im2col = choice.im2col;
  if (choice.stream_shares == 0) return with_fixed_tile(like, for_any_size(problem), device);

  like.clusters = choice.clusters;
  like.raster_rows = choice.raster_rows;
  like.raster_cols = choice.raster_cols;
  std::optional<Sm90Kernel> kernel = with_fixed_tile(like, for_any_size(problem), device);
  const bool has_same_tiles = kernel && kernel->choice.tile_m == choice.tile_m &&
                              kernel->choice.tile_n == choice.tile_n && kernel->choice.swapped == choice.swapped &&
                              choice.multicast_blocks() == 1;
  return has_same_tiles ? kernel : std::nullopt;
}

ProductKernel product_kernel(const Sm90Kernel& kernel, const GemmProblem& problem) {
  const WgmmaTile& product = kernel.product;
  const int threads = 128 * (product.consumers + 1);
  // A higher launch bound keeps ptxas from taking the registers that the kernel means to leave on the SM.
  const int most_threads = !kernel.shares_sm || product.consumers == 1                     ? threads
                           : product.rows() == 64 && product.accumulator_registers() <= 64 ? 640
                                                                                           : 512;
  return {.entry = "heddle_hopper_gemm",
          .skeleton = part_source(kernel.skeleton),
          .load_a = part_source(kernel.a),
          .load_b = part_source(kernel.b),
          .mainloop = std::holds_alternative<PackedWgmmaMainloopConfig>(kernel.mainloop)
                          ? with_weights(part_source(kernel.mainloop), *problem.packed)
                          : part_source(kernel.mainloop),
          .tile_k = kernel.tile_k(),
          .threads = threads,
          .most_threads = most_threads,
          .shared_bytes = kernel.skeleton.shared_bytes(kernel.needs()),
          .shares_sm = kernel.shares_sm,
          .subtile_spacing = kernel.choice.subtile_spacing.value_or(0),
          .add_loader_arguments = loader_arguments(kernel, problem)};
}

Plan plan_of(const Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
             std::optional<SlotGrouping> imitated) {
  Plan plan{.text = to_text(kernel.choice),
            .predicted_us = problem.empty() ? 0 : predict_us(kernel, problem, device),
            .family = KernelFamily::hopper,
            .summary = [kernel] { return summary_of(kernel); }};
  assemble(plan, kernel.frame, kernel.choice, problem, product_kernel(kernel, problem), imitated);
  set_stand_in(plan, kernel, problem, device, sm90_stand_in);
  return plan;
}

std::unique_ptr<Family> sm90_family(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<Sm90Family>(problem, device);
}

}  // namespace heddle::ops
