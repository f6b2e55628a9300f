// Lists the choices that are worth ranking for a problem.
#include <algorithm>
#include <functional>
#include <limits>
#include <optional>

#include "ops/gemm_kernels.hpp"

namespace heddle::ops {
namespace {

class Candidates {
 public:
  Candidates(const GemmProblem& problem, const runtime::DeviceInfo& device, std::function<void(const GemmPlan&)> take)
      : problem_(problem), device_(device), take_(std::move(take)) {}

  /// Throws if none is legal.
  void list() {
    const Refusal no_hopper = check_hopper(problem_, device_);
    if (no_hopper && problem_.family == KernelFamily::hopper) throw Error(text("gemm: ", no_hopper));
    const bool hopper = !no_hopper && problem_.family != KernelFamily::ampere;
    if (hopper) list_hopper();
    // On Hopper, the older kernel's one advantage is that it reads anything where it lies.
    const bool rivals = problem_.family == KernelFamily::automatic && !invariant() && awkward(problem_.a, problem_.b);
    if (!hopper || rivals || (!found_ && problem_.family == KernelFamily::automatic)) list_ampere(!hopper);
    if (!found_) throw Error(text("gemm: no kernel fits: ", last_refusal_));
  }

 private:
  [[nodiscard]] bool invariant() const { return problem_.sum_order == SumOrder::batch_invariant; }
  [[nodiscard]] bool wanted(ShareK way) const {
    return problem_.reduce == way || (problem_.reduce == ShareK::automatic && (way == ShareK::none || !invariant()));
  }

  static bool shares_k(const GemmChoice& choice) { return choice.splits > 1 || choice.stream > 0; }
  static bool needs_transposing(const OperandForm& operand) {
    return operand.order == Order::col && bits(operand.type) != 16;
  }
  static bool straddles(const OperandForm& operand) { return operand.alignment == 16 && operand.pitch_alignment < 64; }
  static bool awkward(const OperandForm& a, const OperandForm& b) {
    return a.alignment < 16 || b.alignment < 16 || (needs_transposing(a) && needs_transposing(b));
  }

  std::optional<GemmPlan> completed(const GemmChoice& choice) {
    GemmPlan plan;
    plan.problem = problem_;
    plan.choice = choice;
    const Refusal why = complete(plan, device_);
    if (!why) return plan;
    // Why a good tile cannot share K says more than why some other tile is bad.
    if (shares_k(choice) || !refused_sharing_) last_refusal_ = why;
    refused_sharing_ |= shares_k(choice);
    return std::nullopt;
  }

  void add(const GemmPlan& plan) {
    found_ = true;
    take_(plan);
  }

  /// Adds the choice with some fields changed, if that is legal.
  void add(GemmChoice choice, std::initializer_list<std::pair<int GemmChoice::*, int>> changes) {
    for (const auto& [field, value] : changes) choice.*field = value;
    if (const auto plan = completed(choice)) add(*plan);
  }

  /// Splits that fill the device once, and half as many. They make sense only while each has a few steps.
  void add_splits(const GemmChoice& tile, const GemmPlan& whole) {
    const auto steps = static_cast<int>(whole.schedule.steps);
    const bool forced = problem_.reduce == ShareK::split;
    if (invariant()) return add(tile, {{&GemmChoice::splits, std::clamp(steps / 16, 2, 8)}});
    const int tiles = static_cast<int>(std::max(whole.schedule.whole_tiles, 1U));
    for (int cluster = 1; cluster <= (tile.ampere != 0 ? 1 : 8); ++cluster) {
      const int at_once =
          cluster == 1 ? whole.at_once : running_at_once(HopperGemm{.form = {}, .cluster_k = cluster}, device_);
      const int most = std::min(at_once / tiles, steps / (2 * cluster));
      const auto add_with = [&](int splits) {
        add(tile, {{&GemmChoice::cluster_k, cluster}, {&GemmChoice::splits, splits}});
      };
      if (cluster > 1 && (most >= 1 || (forced && cluster == 2))) add_with(1);
      if (cluster == 1 && forced && most < 2) add_with(2);
      if (!detail::is_power_of_two(cluster)) continue;
      if (most >= 2) add_with(most);
      if (most >= 4) add_with(most / 2);
    }
  }

  /// Not of an operand that leaves much of its tile empty, since TMA is slow to multicast zeros.
  void add_multicasts(const GemmChoice& tile, bool several_waves) {
    const std::int64_t rows = problem_.rows(tile.swapped != 0) / tile.combs, cols = problem_.cols(tile.swapped != 0);
    const bool shares_a = 4 * rows > 3 * tile.tile_m, shares_b = 4 * cols > 3 * tile.tile_n;
    for (int ping_pong = 0; ping_pong <= (several_waves ? 1 : 0); ++ping_pong) {
      if (shares_b) add(tile, {{&GemmChoice::ping_pong, ping_pong}, {&GemmChoice::cluster_m, 2}});
      if (shares_a) add(tile, {{&GemmChoice::ping_pong, ping_pong}, {&GemmChoice::cluster_n, 2}});
    }
    // Each block then asks for only half of either operand's lines.
    if (shares_a && shares_b && (straddles(problem_.a) || straddles(problem_.b)))
      add(tile, {{&GemmChoice::cluster_m, 2}, {&GemmChoice::cluster_n, 2}});
  }

  /// Blocks that ask for the same lines while those are still on their way from memory slow one another down.
  void add_multicast_splits(const GemmChoice& tile, const GemmPlan& whole) {
    const TileOrder& tiles = whole.schedule.order;
    for (const auto& [down, across] : {std::pair{2, 1}, {1, 2}, {2, 2}}) {
      if (tiles.rows() % down != 0 || tiles.cols() % across != 0) continue;
      // A pair does better to multicast an operand that has far more lines than the other.
      if (down < across && 2 * tile.tile_n >= 3 * tile.tile_m && tiles.rows() % 2 == 0) continue;
      if (down > across && 2 * tile.tile_m >= 3 * tile.tile_n && tiles.cols() % 2 == 0) continue;
      const int at_once = running_at_once(HopperGemm{.form = {}, .cluster_m = down, .cluster_n = across}, device_);
      const int clusters = std::max(static_cast<int>(whole.schedule.whole_tiles) / (down * across), 1);
      const int splits = std::min(at_once / clusters, static_cast<int>(whole.schedule.steps) / 2);
      if (splits >= 2)
        add(tile, {{&GemmChoice::cluster_m, down}, {&GemmChoice::cluster_n, across}, {&GemmChoice::splits, splits}});
    }
  }

  void add_streams(const GemmChoice& tile, const GemmPlan& whole) {
    const auto tiles = static_cast<int>(whole.schedule.whole_tiles);
    const int left = tiles % whole.at_once;
    const bool useful =
        left != 0 && 2 * tiles > whole.at_once && tiles < 8 * whole.at_once && whole.schedule.steps >= 16;
    if (useful || problem_.reduce == ShareK::stream) add(tile, {{&GemmChoice::stream, whole.at_once}});
    for (const int each : {2, 4, 8}) {
      if (useful && each * left < whole.at_once) add(tile, {{&GemmChoice::stream, each * left}});
    }
  }

  /// A large operand that meets only a few lines of the other sets the time by its bytes, so it is not copied first.
  [[nodiscard]] bool rereads_what_streams(const GemmPlan& plan) const {
    const auto streams = [](const Repacking& copy, std::int64_t other) { return copy.bytes >= 8 << 20 && other <= 64; };
    const bool has_no_choice = problem_.family == KernelFamily::hopper || invariant();
    return !has_no_choice && (streams(plan.a, problem_.n) || streams(plan.b, problem_.m));
  }

  /// A tile, with each way to share K.
  void add_tile(const GemmChoice& tile) {
    const std::optional<GemmPlan> whole = completed(tile);
    if (!whole || rereads_what_streams(*whole)) return;
    const bool several_waves = static_cast<int>(whole->schedule.whole_tiles) > whole->at_once;
    if (wanted(ShareK::none)) {
      add(*whole);
      if (tile.ampere == 0 && several_waves) add(tile, {{&GemmChoice::ping_pong, 1}});
      // Gathered rows are nearly all of a tile's traffic, and they cannot be multicast.
      if (tile.ampere == 0 && problem_.a_map.plain()) add_multicasts(tile, several_waves);
    }
    if (tile.combs > 1) return;
    // Slices put more warps on a small tile. One warpgroup already keeps Hopper's tensor cores busy.
    const bool small = tile.ampere != 0 && !several_waves && tile.tile_m * tile.tile_n <= 64 * 64;
    if (wanted(ShareK::sliced) && (small || problem_.reduce == ShareK::sliced)) add(tile, {{&GemmChoice::slices, 2}});
    if (wanted(ShareK::split)) add_splits(tile, *whole);
    if (wanted(ShareK::split) && tile.ampere == 0 && !several_waves && !invariant()) add_multicast_splits(tile, *whole);
    if (wanted(ShareK::stream)) add_streams(tile, *whole);
  }

  /// A width that is no multiple of 16 must save a tile over the next smaller one.
  static bool worth_trying(int width, std::int64_t cols) {
    if (width <= 16) return true;
    return width < 2 * cols && (width % 16 == 0 || ceil_div(cols, width) < ceil_div(cols, width - 8));
  }

  void list_hopper() {
    // TMA takes whole steps for each tap's channels, and threads do not.
    const std::int64_t tap_bits = problem_.k / problem_.windows.taps * bits(problem_.a.type);
    const bool wastes_steps = problem_.windows.suit_tma && tap_bits % 1024 != 0 && !invariant();
    for (const int swapped : {0, 1}) {
      const std::int64_t rows = problem_.rows(swapped != 0), cols = problem_.cols(swapped != 0);
      // So few rows are better as a narrow tile's columns, with no zeros to fetch.
      if (rows <= 16 && cols > 64 && !problem_.mapped() && !problem_.gated()) continue;
      const OperandForm& loaded = swapped != 0 ? problem_.b : problem_.a;
      for (const int tile_m : {128, 256, 192, 64}) {
        for (int tile_n = tile_m == 128 ? 320 : 256; tile_n >= 8; tile_n -= 8) {
          if (tile_m > round_up(std::max<std::int64_t>(rows, 1), 64) || !worth_trying(tile_n, cols)) continue;
          add_tile({.tile_m = tile_m, .tile_n = tile_n, .swapped = swapped});
          if (wastes_steps) add_tile({.tile_m = tile_m, .tile_n = tile_n, .swapped = swapped, .im2col = 0});
          // Combs whose lines start on vectors, or on sectors.
          for (const int bytes : {16, 32}) {
            const int combs = problem_.d_pitch_alignment > 0 ? bytes / problem_.d_pitch_alignment : 0;
            if (combs > 1 && problem_.plain_stores && rows >= combs * tile_m * 3 / 4)
              add_tile({.tile_m = tile_m, .tile_n = tile_n, .swapped = swapped, .combs = combs});
          }
          // A copy has whole cache lines.
          for (const int repack : {1, 2, 3}) {
            const bool helps =
                ((repack & 1) == 0 || straddles(problem_.a)) && ((repack & 2) == 0 || straddles(problem_.b));
            if (helps && tile_m * tile_n >= 128 * 128)
              add_tile({.tile_m = tile_m, .tile_n = tile_n, .repack = repack, .swapped = swapped});
          }
          if (needs_transposing(loaded) && loaded.alignment == 16) {
            add_tile({.tile_m = tile_m, .tile_n = tile_n, .repack = 1 + swapped, .swapped = swapped});
          }
        }
      }
    }
  }

  void list_ampere(bool may_repack) {
    const int misaligned =
        (problem_.a.alignment < 16 && problem_.a_map.plain() ? 1 : 0) | (problem_.b.alignment < 16 ? 2 : 0);
    for (int tile_m = 256; tile_m >= 16; tile_m /= 2) {
      for (int tile_n = 256; tile_n >= 16; tile_n /= 2) {
        if ((tile_m > 32 && tile_m >= 2 * problem_.m) || (tile_n > 32 && tile_n >= 2 * problem_.n)) continue;
        if (tile_m * tile_n < 1024 || (std::max(tile_m, tile_n) == 256 && std::min(tile_m, tile_n) < 128)) continue;
        add_tile({.tile_m = tile_m, .tile_n = tile_n, .ampere = 1});
        if (may_repack && misaligned != 0)
          add_tile({.tile_m = tile_m, .tile_n = tile_n, .ampere = 1, .repack = misaligned});
      }
    }
  }

  const GemmProblem& problem_;
  const runtime::DeviceInfo& device_;
  std::function<void(const GemmPlan&)> take_;
  bool found_ = false;
  bool refused_sharing_ = false;
  Refusal last_refusal_;
};

}  // namespace

std::vector<GemmPlan> plan_gemm(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  std::vector<GemmPlan> plans;
  Candidates(problem, device, [&](const GemmPlan& plan) { plans.push_back(plan); }).list();
  std::ranges::stable_sort(plans, {}, &GemmPlan::predicted_us);
  return plans;
}

GemmPlan best_plan(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  GemmPlan best;
  best.predicted_us = std::numeric_limits<double>::infinity();
  Candidates(problem, device, [&](const GemmPlan& plan) {
    if (plan.predicted_us < best.predicted_us) best = plan;
  }).list();
  return best;
}

}  // namespace heddle::ops
