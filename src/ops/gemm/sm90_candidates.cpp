// Lists the Hopper plans that are worth ranking for a problem: some tiles, and the variants of each.
#include <algorithm>

#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

/// A quick search tries the variants of only so many tiles, those with the best rough estimates. After the first
/// few, it stops at a tile whose estimate is so many times that of the first legal one.
constexpr std::size_t least_tiles = 6;
constexpr std::size_t most_tiles_tried = 14;
constexpr double hopeless = 1.08;

/// With few filters, three consumers of 128 rows each make the most of a patch.
constexpr int tallest_tile = 384;

bool straddles_cache_lines(const Operand& operand) { return operand.alignment == 16 && operand.pitch_alignment < 64; }

/// A width that is no multiple of 16 must save a tile over the next smaller one.
bool worth_trying(int width, std::int64_t cols) {
  if (width <= 16) return true;
  return width < 2 * cols && (width % 16 == 0 || ceil_div(cols, width) < ceil_div(cols, width - 8));
}

std::vector<GemmChoice> tiles_for(const GemmProblem& problem) {
  std::vector<GemmChoice> tiles;
  tiles.reserve(256);
  // However few columns the product has, a tile takes so many: a whole block of a quantised result, or 64 packed rows.
  const int whole =
      (problem.quantized ? quantized_block : 64) * (problem.gated() && (problem.quantized || problem.packed) ? 2 : 1);
  for (const bool swapped : {false, true}) {
    const std::int64_t rows = problem.rows(swapped), cols = problem.cols(swapped);
    if (problem.packed ? !swapped : swapped && (problem.mapped() || problem.interleaved)) continue;
    // So few rows are better as a narrow tile's columns, with no zeros to fetch.
    if (rows <= 16 && cols > 64 && !problem.mapped() && !problem.gated() && !problem.packed) continue;
    // Small groups leave the tensor cores idle whatever the tile, and one that outgrows it reads its weights again.
    const bool has_small_groups = problem.groups.along_cols(swapped) && problem.batch > 1 && cols <= 32;
    const std::int64_t narrowest = has_small_groups ? 2 * cols : 0;
    for (const int tile_m : {128, 256, 192, 64}) {
      if (tile_m > round_up(std::max<std::int64_t>(rows, 1), swapped ? whole : 64)) continue;
      // Wider accumulators than these fit no consumer's registers.
      for (int tile_n = tile_m == 128  ? 320
                        : tile_m == 64 ? 256
                                       : 208;
           tile_n >= std::max<std::int64_t>(narrowest, 8); tile_n -= 8) {
        if (problem.quantized && !swapped ? tile_n % whole == 0 : worth_trying(tile_n, std::max(cols, narrowest)))
          tiles.push_back({.tile_m = tile_m, .tile_n = tile_n, .swapped = swapped});
      }
    }
  }
  return tiles;
}

class Lister {
 public:
  Lister(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device)
      : ranking_(ranking), problem_(problem), even_(as_even_batch(problem)), device_(device) {}

  /// False if the tile is illegal in every variant.
  bool add_tile(const GemmChoice& shape) {
    const Sm90Choice tile{shape};
    const auto add_with = [&](auto change) {
      Sm90Choice variant = tile;
      change(variant);
      return add_ways_to_split_k(variant);
    };
    bool is_legal = add_ways_to_split_k(tile);
    if (im2col_pads_taps(problem_)) is_legal |= add_with([](Sm90Choice& choice) { choice.im2col = false; });
    if (allows_tma_epilogue(problem_) && allows(problem_, ShareK::none) && !tile.swapped) {
      for (const int cols : {64, 32}) is_legal |= add_tma_epilogue(tile, cols);
    }
    is_legal |= add_patches(tile);
    if (tile.tile_m == tallest_tile / 2 && tile.tile_n <= 64)
      add_patches({{.tile_m = tallest_tile, .tile_n = tile.tile_n}});
    // Interleaved rows may start on vectors, or on whole sectors.
    for (const int bytes : {16, 32}) {
      const int sets = problem_.unaligned_d && problem_.d_pitch_alignment > 0 ? bytes / problem_.d_pitch_alignment : 0;
      if (sets > 1 && problem_.rows(tile.swapped) >= sets * tile.tile_m * 3 / 4)
        is_legal |= add_with([&](Sm90Choice& choice) { choice.interleaved_sets = sets; });
    }
    // The rows of a copy start on cache lines, and are K-major.
    const bool is_large = tile.tile_m * tile.tile_n >= 128 * 128;
    const auto gains_by_copy = [&](const Operand& operand, bool as_a) {
      return (is_large && straddles_cache_lines(operand)) ||
             (as_a && operand.alignment == 16 && needs_transposing(operand));
    };
    const bool copy_a = gains_by_copy(problem_.a, !tile.swapped), copy_b = gains_by_copy(problem_.b, tile.swapped);
    if (copy_a) is_legal |= add_with([](Sm90Choice& choice) { choice.repack_a = true; });
    if (copy_b) is_legal |= add_with([](Sm90Choice& choice) { choice.repack_b = true; });
    if (copy_a && copy_b) is_legal |= add_with([](Sm90Choice& choice) { choice.repack_a = choice.repack_b = true; });
    return is_legal;
  }

  void add(const Sm90Choice& choice) {
    Sm90Kernel kernel{choice};
    if (fits(kernel)) offer(kernel);
  }

 private:
  [[nodiscard]] bool is_invariant() const { return problem_.sum_order == SumOrder::batch_invariant; }

  bool fits(Sm90Kernel& kernel) {
    const Refusal why = configure(kernel, problem_, device_);
    // Why a good tile cannot split K says more than why some other tile is bad.
    if (why) ranking_.refuse(why, kernel.choice.splits > 1 || kernel.choice.stream_shares > 0 ? 1 : 0);
    return !why && !kernel.may_spill;
  }

  void offer(const Sm90Kernel& kernel) {
    ranking_.offer(problem_.empty() ? 0 : predict_us(kernel, problem_, device_),
                   [&] { return to_text(kernel.choice); });
  }

  /// A large operand that meets only a few rows of the other sets the time by its bytes, so it is not copied first.
  [[nodiscard]] bool copies_what_streams(const GemmFrame& frame) const {
    const auto streams = [](const Repacking& copy, std::int64_t other) { return copy.bytes >= 8 << 20 && other <= 64; };
    const bool has_no_choice = problem_.family == KernelFamily::hopper || is_invariant() || problem_.needs_k_major();
    return !has_no_choice && (streams(frame.repack_a, even_.n) || streams(frame.repack_b, even_.m));
  }

  /// A patch for a plane of taps has the fewest pixels to fetch, unless the image is too wide for it to fit.
  bool add_patches(Sm90Choice tile) {
    if (problem_.windows.patch_taps[0] == 0 || !allows(problem_, ShareK::none)) return false;
    if (tile.tile_m == tallest_tile) tile.consumers = 3;
    bool is_legal = false;
    for (tile.patch = problem_.windows.patch_taps[1] > 1 ? 2 : 1; tile.patch > 0; --tile.patch) {
      Sm90Kernel whole{tile};
      if (configure(whole, problem_, device_) || whole.may_spill || whole.skeleton.stages < 4) continue;
      offer(whole);
      add_multicasts(tile, whole.frame.schedule.tiles() > whole.frame.schedule.at_once);
      is_legal = true;
    }
    return is_legal;
  }

  bool add_ways_to_split_k(const Sm90Choice& tile) {
    Sm90Kernel whole{tile};
    if (!fits(whole) || copies_what_streams(whole.frame)) return false;
    const TileSchedule& schedule = whole.frame.schedule;
    const bool several_waves = schedule.tiles() > schedule.at_once;
    if (allows(problem_, ShareK::none)) {
      offer(whole);
      add_multicasts(tile, several_waves);
    }
    if (tile.interleaved_sets > 1) return true;
    Sm90Choice choice = tile;
    choice.slices = 2;
    if (problem_.reduce == ShareK::sliced) add(choice);
    if (allows(problem_, ShareK::split)) add_splits(tile, schedule);
    if (allows(problem_, ShareK::split) && !several_waves && !is_invariant()) add_multicast_splits(tile, schedule);
    if (allows(problem_, ShareK::stream) && ranking_.exhaustive()) {
      for (const int shares : useful_stream_shares(schedule, problem_)) {
        choice = tile;
        choice.stream_shares = shares;
        add(choice);
      }
    }
    return true;
  }

  bool add_tma_epilogue(Sm90Choice tile, int subtile_cols) {
    tile.tma_epilogue = true;
    tile.subtile_cols = subtile_cols;
    add_patches(tile);
    Sm90Kernel whole{tile};
    if (!fits(whole) || copies_what_streams(whole.frame)) return false;
    offer(whole);
    add_multicasts(tile, whole.frame.schedule.tiles() > whole.frame.schedule.at_once);
    return true;
  }

  void add_multicasts(Sm90Choice tile, bool several_waves) {
    const auto add_cluster = [&](int down, int across) {
      Sm90Choice choice = tile;
      choice.cluster_m = down;
      choice.cluster_n = across;
      add(choice);
    };
    // TMA is slow to multicast zeros, so an operand that leaves much of its tile empty is not multicast. Nor is
    // anything where A is gathered for each tap, because those rows are then nearly all of the traffic.
    const bool is_plain = problem_.a_map.plain();
    const bool shares_a = is_plain && 4 * (even_.rows(tile.swapped) / tile.interleaved_sets) > 3 * tile.tile_m;
    const bool shares_b = (is_plain || tile.patch > 0) && 4 * even_.cols(tile.swapped) > 3 * tile.tile_n;
    if (shares_b) add_cluster(2, 1);
    if (shares_a) add_cluster(1, 2);
    // TMA is slow over rows that straddle cache lines, and in a square cluster each block asks for only half of them.
    if (shares_a && shares_b && (straddles_cache_lines(problem_.a) || straddles_cache_lines(problem_.b)))
      add_cluster(2, 2);
    if (!several_waves) return;
    tile.ping_pong = true;
    add_cluster(1, 1);
    if (shares_b) add_cluster(2, 1);
    if (shares_a) add_cluster(1, 2);
  }

  /// These fill the device once, or half. A split makes sense only while each block has a few k-tiles.
  void add_splits(Sm90Choice choice, const TileSchedule& whole) {
    const auto add_with = [&](int splits) {
      choice.splits = splits;
      add(choice);
    };
    if (is_invariant()) return add_with(batch_invariant_splits(ceil_div(whole.k_tiles, whole.k_tiles_per_unit)));
    const bool is_forced = problem_.reduce == ShareK::split;
    const auto tiles = static_cast<int>(std::max<std::int64_t>(whole.tiles(), 1));
    for (choice.cluster_k = 1; choice.cluster_k <= 8; ++choice.cluster_k) {
      const int cluster = choice.cluster_k;
      const int most = std::min(device_.resident_clusters(cluster) / tiles,
                                whole.k_tiles / (std::max(whole.k_tiles_per_unit, 2) * cluster));
      if (most == 0 && !is_forced) break;
      if (cluster > 1 && (most >= 1 || cluster == 2)) add_with(1);
      if (cluster == 1 && is_forced && most < 2) add_with(2);
      if (!is_power_of_two(cluster)) continue;
      if (most >= 2) add_with(most);
      if (most >= 4) add_with(most / 2);
    }
  }

  /// Blocks that ask for the same cache lines while those are still on their way from memory slow one another down.
  void add_multicast_splits(Sm90Choice choice, const TileSchedule& whole) {
    for (const auto& [down, across] : {std::pair{2, 1}, {1, 2}, {2, 2}}) {
      if (whole.tiles_down % down != 0 || whole.tiles_across % across != 0) continue;
      // A pair does better to multicast an operand that has far more rows than the other.
      if (down < across && 2 * choice.tile_n >= 3 * choice.tile_m && whole.tiles_down % 2 == 0) continue;
      if (down > across && 2 * choice.tile_m >= 3 * choice.tile_n && whole.tiles_across % 2 == 0) continue;
      const int clusters = std::max(static_cast<int>(whole.tiles()) / (down * across), 1);
      choice.cluster_m = down;
      choice.cluster_n = across;
      choice.splits = std::min(device_.resident_clusters(down * across) / clusters, whole.k_tiles / 2);
      if (choice.splits >= 2) add(choice);
    }
  }

  Ranking& ranking_;
  const GemmProblem& problem_;
  GemmProblem even_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

void list_sm90(Ranking& ranking, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Lister lister(ranking, problem, device);
  if (problem.reduce == ShareK::stream && !ranking.exhaustive()) {
    if (const std::optional<Sm90Choice> choice = sm90_stream_tile(problem, device)) return lister.add(*choice);
  }
  const GemmProblem even = as_even_batch(problem);
  const std::vector<GemmChoice> tiles = tiles_for(even);
  if (ranking.exhaustive()) {
    for (const GemmChoice& tile : tiles) lister.add_tile(tile);
    return;
  }
  std::vector<std::pair<double, const GemmChoice*>> heap;
  heap.reserve(tiles.size());
  for (const GemmChoice& tile : tiles) heap.emplace_back(estimate_us(tile, even, device), &tile);
  std::ranges::make_heap(heap, std::greater{});
  // The estimate knows nothing of rows that straddle cache lines, so with those it is trusted less.
  const bool may_stop = !straddles_cache_lines(problem.a) && !straddles_cache_lines(problem.b);
  double best_estimate = 0;
  for (std::size_t tried = 0; !heap.empty() && (tried < most_tiles_tried || ranking.empty()); heap.pop_back()) {
    std::ranges::pop_heap(heap, std::greater{});
    if (tried == 0) best_estimate = heap.back().first;
    if (may_stop && tried >= least_tiles && !ranking.empty() && heap.back().first > hopeless * best_estimate) break;
    tried += lister.add_tile(*heap.back().second) ? 1 : 0;
  }
  // No other family takes a joined B, and narrow halves that are N-major fit only tiles that seemed too wide to try.
  if (ranking.empty() && problem.joined_every > 0) lister.add_tile({.tile_m = 64, .tile_n = 128});
}

}  // namespace heddle::ops
