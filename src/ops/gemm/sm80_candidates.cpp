// Lists the Ampere plans that are worth ranking for a problem.
#include <algorithm>

#include "ops/gemm/sm100.hpp"
#include "ops/gemm/sm120.hpp"
#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

class Lister {
 public:
  Lister(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device)
      : ranking_(ranking), problem_(problem), device_(device) {}

  void add_tile(const Sm80Choice& tile) {
    Sm80Kernel whole{tile};
    if (!fits(whole)) return;
    const TileSchedule& schedule = whole.frame.schedule;
    if (allows(problem_, ShareK::none)) offer(whole);
    // Slices put more warps on a small tile.
    const bool is_small = schedule.tiles() <= schedule.at_once && tile.tile_m * tile.tile_n <= 64 * 64;
    Sm80Choice choice = tile;
    choice.slices = 2;
    if (allows(problem_, ShareK::sliced) && (is_small || problem_.reduce == ShareK::sliced)) add(choice);
    if (allows(problem_, ShareK::split)) add_splits(tile, schedule);
    if (allows(problem_, ShareK::stream) && ranking_.exhaustive()) add_streams(tile, schedule);
  }

  /// A quick search does stream-K with only this tile, so that its stand-in can have the same schedule.
  void add_stream_tile() {
    std::optional<Sm80Choice> tile = sm80_stream_tile(problem_, device_);
    if (!tile) return;
    tile->stream_shares = 0;
    Sm80Kernel whole{*tile};
    if (fits(whole)) add_streams(*tile, whole.frame.schedule);
  }

 private:
  bool fits(Sm80Kernel& kernel) {
    const Refusal why = configure(kernel, problem_, device_);
    // Why a good tile cannot split K says more than why some other tile is bad.
    if (why) ranking_.refuse(why, kernel.choice.splits > 1 || kernel.choice.stream_shares > 0 ? 1 : 0);
    return !why && !kernel.may_spill;
  }

  void offer(const Sm80Kernel& kernel) {
    ranking_.offer(problem_.empty() ? 0 : predict_us(kernel, problem_, device_),
                   [&] { return to_text(kernel.choice); });
  }

  void add(const Sm80Choice& choice) {
    Sm80Kernel kernel{choice};
    if (fits(kernel)) offer(kernel);
  }

  /// Tries the numbers of splits that fill the device, or half of it, as long as each block keeps a few k-tiles.
  void add_splits(Sm80Choice choice, const TileSchedule& whole) {
    const auto add_with = [&](int splits) {
      choice.splits = splits;
      add(choice);
    };
    if (problem_.sum_order == SumOrder::batch_invariant)
      return add_with(batch_invariant_splits(ceil_div(whole.k_tiles, whole.k_tiles_per_unit)));
    const int most =
        std::min(whole.at_once / static_cast<int>(std::max<std::int64_t>(whole.tiles(), 1)), whole.k_tiles / 2);
    if (most >= 2 || problem_.reduce == ShareK::split) add_with(std::max(most, 2));
    if (most >= 4) add_with(most / 2);
  }

  void add_streams(Sm80Choice choice, const TileSchedule& whole) {
    for (const int shares : useful_stream_shares(whole, problem_)) {
      choice.stream_shares = shares;
      add(choice);
    }
  }

  Ranking& ranking_;
  const GemmProblem& problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

bool sm80_competes(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (problem.family != KernelFamily::automatic) return problem.family == KernelFamily::ampere;
  if (sm100_takes(problem, device) || sm120_takes(problem, device)) return false;
  if (check_sm90(problem, device)) return true;
  // The two families add in different orders, so a batch-invariant call must not choose between them by its size.
  if (problem.sum_order == SumOrder::batch_invariant) return false;
  if (problem.needs_k_major()) return false;
  // On Hopper this kernel's advantages are that it reads anything where it lies, and that it has tiles for tiny
  // matrices.
  return problem.a.alignment < 16 || problem.b.alignment < 16 || (problem.batch > 1 && !problem.groups) ||
         (needs_transposing(problem.a) && needs_transposing(problem.b));
}

void list_sm80(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Lister lister(ranking, problem, device);
  // Where the Hopper kernel can run, it is the faster one on repacked operands, so this kernel takes them as they are.
  const bool may_repack = check_sm90(problem, device) || problem.family == KernelFamily::ampere;
  Sm80Choice repacked;
  repacked.repack_a = may_repack && problem.a.alignment < 16 && problem.a_map.plain();
  repacked.repack_b = may_repack && problem.b.alignment < 16;
  const GemmProblem even = as_even_batch(problem);
  const int least_cols = problem.quantized ? quantized_block * (problem.gated() ? 2 : 1) : 32;
  for (int tile_m = 256; tile_m >= 16; tile_m /= 2) {
    for (int tile_n = 256; tile_n >= 16; tile_n /= 2) {
      const bool is_tiny = even.m <= tile_m && even.n <= tile_n && even.batch > 1;
      if ((tile_m > 32 && tile_m >= 2 * even.m) || (tile_n > least_cols && tile_n >= 2 * even.n)) continue;
      if (tile_m * tile_n < 1024 && !is_tiny && problem.windows.band_cols == 0) continue;
      if (std::max(tile_m, tile_n) == 256 && std::min(tile_m, tile_n) < 128 && !problem.packed && !problem.quantized)
        continue;
      repacked.tile_m = tile_m;
      repacked.tile_n = tile_n;
      lister.add_tile({{.tile_m = tile_m, .tile_n = tile_n}});
      if (repacked.repack_a || repacked.repack_b) lister.add_tile(repacked);
    }
  }
  if (allows(problem, ShareK::stream) && !ranking.exhaustive()) lister.add_stream_tile();
}

}  // namespace heddle::ops
