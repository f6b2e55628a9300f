// The model of the Hopper kernel's time. A line here is 128 bytes, which is one row of a K-major k-tile.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/gemm/cost.hpp"
#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

/// The lines that wgmma reads from shared memory for one k-tile: every 64 rows read their A, and all of B.
double lines_read(double rows, int cols) { return rows / 64 * (64 * ceil_div(cols, 256) + cols); }

/// An N-major B whose width is no multiple of 64 comes in this many short boxes for each line.
double boxes_per_line(const Operand& b, int tile_n) { return b.order == Order::col ? 64.0 / std::gcd(tile_n, 64) : 1; }

/// What a block does for 128 bytes of K.
struct KTileWork {
  double a_lines;  ///< The lines that it loads of the kernel's A, which are fewer than its rows if they are packed.
  double reading;
  double multiplying;  ///< In cycles, with any unpacking that the tensor cores must wait for.
};

KTileWork work_of(const GemmProblem& problem, const GemmCosts& costs, int tile_m, int tile_n, bool is_lone) {
  const double rows = tile_m, products = rows * tile_n / 32;
  if (!problem.packed) return {rows, lines_read(rows, tile_n), std::max(products, lines_read(rows, tile_n))};
  const double a_lines = rows * bits_per_weight(*problem.packed) / bits(problem.b.type);
  const double reading = a_lines + rows / 64 * tile_n;
  if (problem.packed->sparse) return {a_lines, reading, longest({costs.sparse_factor * products / 2, reading})};
  // Each of an SM's four schedulers unpacks 32 weights at a time.
  const double instructions = rows * 64 * unpacking_instructions(problem) / 128;
  const double unpacking = costs.unpacking_cycles * instructions * (is_lone ? costs.lone_unpacking_factor : 1);
  return {a_lines, reading, longest({products + costs.unpacking_share * unpacking, reading, unpacking})};
}

/// By the number of consumers that multiply at once. These were read off the timings of `bench/conv.py --plans`.
constexpr std::array patch_factors = {1.3, 1.04, 1.0};

/// A patch is fetched once for all the k-tiles of its taps, and narrow boxes take as long as whole lines.
double lines_of_a(const Sm90Kernel& kernel, double usual) {
  if (const auto* const patches = std::get_if<PatchLoaderConfig>(&kernel.a.values))
    return 1.0 * patches->rows() / patches->taps_per_patch();
  const auto* const columns = std::get_if<Im2colColumnsLoaderConfig>(&kernel.a.values);
  return columns != nullptr ? usual * 64 / columns->box_channels : usual;
}

class Model : FrameCost {
 public:
  Model(const Sm90Kernel& kernel, const FrameCost& common)
      : FrameCost(common),
        kernel_(kernel),
        choice_(kernel.choice),
        schedule_(frame.schedule),
        load_(load_of(schedule_, schedule_.at_once)),
        work_(work_of(problem, costs, choice_.tile_m, choice_.tile_n, is_lone())),
        length_(1.0 * kernel.tile_k() / kernel.product.tile_k()),
        a_lines_(lines_of_a(kernel, length_ * work_.a_lines)),
        b_lines_(length_ * choice_.tile_n),
        k_tile_time_(costs.cycle_time * k_tile_cycles()) {}

  /// Where a launch's blocks start depends on what ran before it, so the time is a blend of both placements.
  [[nodiscard]] double microseconds() const {
    const StoreTimes stores = store_times();
    const double memory = memory_time();
    const auto time_with = [&](Placement placement) {
      const double lines = lines_from_l2(placement);
      const double sent = costs.l2_line_time * lines * load_.all_k_tiles * choice_.multicast_blocks();
      return longest({mainloop_time(lines) + stores.exposed, memory + costs.crowding_cost * sent});
    };
    const double time =
        choice_.cluster_blocks() > 1
            ? time_with(Placement::clusters) * (choice_.cluster_m > choice_.cluster_n ? costs.tall_pair_factor : 1)
            : std::lerp(time_with(Placement::scattered), time_with(Placement::adjacent), adjacent_share());
    return total_us(time + stores.last + launch_adjustment());
  }

 private:
  /// On an idle GPU, adjacent blocks fill one GPC. Behind a kernel that is still running, they start wherever it frees
  /// an SM. Clusters are always dealt out over the GPCs.
  enum class Placement : std::uint8_t { adjacent, scattered, clusters };
  enum class Edge : std::uint8_t { none, bottom, side };

  /// Whether no other consumer multiplies while one waits.
  [[nodiscard]] bool is_lone() const { return kernel_.product.consumers == 1 || choice_.ping_pong; }

  /// The longest of the tensor cores', shared memory's and the producer's.
  [[nodiscard]] double k_tile_cycles() const {
    const WgmmaTile& product = kernel_.product;
    const double rows = product.tile_m, reading = length_ * work_.reading;
    double multiplying = length_ * work_.multiplying;
    const bool waits_to_promote = kernel_.promotes() && choice_.in_flight == 0;
    if (kernel_.promotes() && !waits_to_promote) multiplying *= costs.overlapped_promotion_factor;
    if (waits_to_promote && product.consumers < 3) multiplying *= costs.promotion_factor;
    if (product.a_from_registers()) multiplying *= costs.register_a_factor;
    // A consumer waits for its loads from a patch, and only the others' wgmmas fill that gap.
    if (kernel_.a.has<PatchLoaderConfig>()) multiplying *= patch_factors.at(is_lone() ? 0 : product.consumers - 1);
    if (problem.packed) multiplying += costs.packed_k_tile_cycles;
    if (kernel_.b.scales)
      multiplying *= kernel_.b.scales->span == 1 ? costs.column_scale_factor : costs.block_scale_factor;
    if (is_lone()) {
      if (waits_to_promote) multiplying += product.accumulator_registers() + costs.lone_wait_cycles * rows / 64;
      if (product.a_from_registers()) multiplying += costs.lone_wait_cycles;
    }
    const double loading = costs.line_cycles * (a_lines_ + b_lines_ * boxes_per_line(frame.b, choice_.tile_n));
    const double gathering =
        kernel_.threads_gather()
            ? costs.gathered_vector_cycles * (choice_.swapped ? b_lines_ : rows) * 128 / problem.a_map.alignment
            : 0;
    const double least =
        waits_to_promote ? costs.least_promoting_cycles * product.rows() / 64 : costs.least_k_tile_cycles;
    return std::max({multiplying, loading, gathering, least}) + costs.shared_read_share * reading;
  }

  /// Neighbours drift apart from one tile to the next, unless a cluster's barriers hold them together.
  [[nodiscard]] double adjacent_share() const {
    const double at_start = frame.repacks() ? costs.adjacent_share_after_repack : costs.adjacent_share;
    return at_start / (1 + costs.drift * std::log(std::max(load_.whole_jobs, 1.0)));
  }

  /// What L2 sends for one k-tile of a block. The 16 or so SMs of a GPC ask only once for the lines that they share.
  [[nodiscard]] double lines_from_l2(Placement placement) const {
    // In a weight gradient, the tiles of different taps ask for nearly the same pixels at nearly the same time. A
    // cluster that splits K keeps them from sharing a GPC.
    const double of_taps =
        problem.windows.are_columns() && choice_.cluster_k == 1 ? std::sqrt(std::max(problem.windows.overlap, 1.0)) : 1;
    const auto lines = [&](double sharing_a, double sharing_b) {
      return a_lines_ / (of_taps * sharing_a * choice_.cluster_n) + b_lines_ / (sharing_b * choice_.cluster_m);
    };
    const double in_gpc = 16.0 / choice_.cluster_blocks(), running = std::max(load_.running, 1.0);
    // These are the rows and columns of tiles that run at once.
    const double across = std::clamp(running / schedule_.raster_rows, 1.0, static_cast<double>(schedule_.tiles_across));
    const double down = std::clamp(running / across, 1.0, static_cast<double>(schedule_.tiles_down));
    if (placement == Placement::adjacent) {
      const double patch_down = std::clamp(in_gpc / schedule_.raster_cols, 1.0, down);
      return lines(std::min(in_gpc / patch_down, across), patch_down);
    }
    const double merged = placement == Placement::clusters ? costs.cluster_merge_share : costs.scattered_merge_share;
    const auto by_chance = [&](double tiles) { return 1 + merged * (in_gpc - 1) * (tiles - 1) / running; };
    return (choice_.multicast_blocks() > 1 ? costs.multicast_line_factor : 1) *
           lines(by_chance(across), by_chance(down));
  }

  /// What TMA takes over a block's share of one k-tile of an operand, of whose rows `outside` are past the matrix.
  [[nodiscard]] double tma_time(const Operand& operand, double rows, int multicast, double outside) const {
    const double each = operand.pitch_alignment == 128  ? costs.aligned_line_time
                        : operand.pitch_alignment >= 32 ? costs.straddling_line_time
                                                        : costs.split_sector_line_time;
    const double share = rows / multicast;
    const double empty = operand.order == Order::row ? std::min(outside, share) : outside / multicast;
    return each * share + costs.empty_line_time * empty;
  }

  /// The same for both operands of a tile.
  [[nodiscard]] double tma_time(Edge edge) const {
    const auto outside = [](std::int64_t extent, std::int64_t clusters, int rows, int in_cluster) {
      return static_cast<double>(std::clamp<std::int64_t>(clusters * rows * in_cluster - extent, 0, rows));
    };
    const int sets = choice_.interleaved_sets;
    const double below =
        edge != Edge::bottom
            ? 0
            : outside(problem.rows(choice_.swapped), schedule_.tiles_down, choice_.tile_m, choice_.cluster_m) / sets;
    const double beside = edge != Edge::side ? 0
                                             : outside(problem.cols(choice_.swapped), schedule_.tiles_across,
                                                       choice_.tile_n, choice_.cluster_n);
    const double of_a = tma_time(frame.a, a_lines_, choice_.cluster_n, below * a_lines_ / choice_.tile_m);
    const double of_b = tma_time(frame.b, b_lines_, choice_.cluster_m, beside * length_);
    return (kernel_.a.has<GatherLoaderConfig>() ? 0 : of_a) + (kernel_.b.has<GatherLoaderConfig>() ? 0 : of_b);
  }

  /// All the k-tiles of the busiest block.
  [[nodiscard]] double mainloop_time(double lines_from_l2) const {
    const double k_tiles = load_.whole_jobs * ceil_div(schedule_.k_tiles, choice_.cluster_k) +
                           load_.split_jobs * ceil_div(schedule_.k_tiles_per_share, choice_.cluster_k) *
                               (schedule_.streams() ? costs.stream_factor : 1);
    const double requests = a_lines_ / choice_.cluster_n + b_lines_ / choice_.cluster_m;
    const double energy = costs.line_energy * (a_lines_ + b_lines_) + costs.request_energy * requests;
    const double all_energy = load_.all_k_tiles * choice_.multicast_blocks() * energy;
    const double multiplying =
        k_tiles * k_tile_time_ + all_energy / device.sm_count + costs.job_time * load_.whole_jobs;
    const double sending = costs.l2_line_time * lines_from_l2 * load_.running * choice_.cluster_blocks();
    const double interior = longest({std::max(multiplying, k_tiles * tma_time(Edge::none)), k_tiles * sending});
    const auto delay = [&](Edge edge, std::int64_t tiles) {
      const double waves = std::max(load_.whole_jobs + load_.split_jobs, 1.0);
      const double share = std::min(1 / static_cast<double>(tiles) + costs.edge_of_wave / waves, 1.0);
      return share * std::max(k_tiles * tma_time(edge) - interior, 0.0);
    };
    return interior + std::max(delay(Edge::bottom, schedule_.tiles_down / choice_.interleaved_sets),
                               delay(Edge::side, schedule_.tiles_across));
  }

  /// The least that memory takes over what this kernel moves.
  [[nodiscard]] double memory_time() const {
    const auto filled = [](std::int64_t extent, int tile) {
      return static_cast<double>(std::min<std::int64_t>(extent, tile)) / tile;
    };
    const double stage_bytes = 128 * (a_lines_ * filled(problem.rows(choice_.swapped), choice_.tile_m) +
                                      b_lines_ * filled(problem.cols(choice_.swapped), choice_.tile_n));
    const double empty_share = 1 - stage_bytes / (128 * (a_lines_ + b_lines_));
    const double blocks = load_.running * choice_.cluster_blocks();
    const double uneven = std::max(load_.k_tiles * load_.running / std::max(load_.all_k_tiles, 1.0) - 1, 0.0);
    return streaming_time(blocks * kernel_.skeleton.stages * stage_bytes) *
           (1 + costs.idle_sm_cost * (1 - blocks / device.sm_count)) * (1 + costs.uneven_cost * uneven) *
           (1 + costs.short_read_cost * (boxes_per_line(frame.b, choice_.tile_n) - 1)) *
           (1 + costs.empty_stage_cost * empty_share);
  }

  /// Sending all of a tile's subtiles by TMA.
  [[nodiscard]] double sending_time(const Subtiles& subtiles) const {
    const bool by_rows = frame.output.tile_order() == Order::row;
    const double factor = by_rows && bytes_of(problem.output, subtiles.cols) < 128 ? costs.short_store_factor : 1;
    const int remainder = by_rows ? subtiles.remainder_cols() : 0;
    const int remainder_lines = frame.output.d_rows() * remainder / std::gcd(remainder, subtiles.most_cols());
    return costs.subtile_time * subtiles.count() + costs.remainder_line_time * remainder_lines +
           costs.output_byte_time * factor * output_bytes();
  }

  /// What no overlap hides of one tile's store.
  [[nodiscard]] double unhidden_store_time(const Subtiles& subtiles) const {
    const bool by_rows = frame.output.tile_order() == Order::row;
    double each = 0;
    if (frame.stores.has<UnalignedStoreConfig>()) {
      const bool is_short = by_rows && frame.output.d_cols() % subtiles.most_cols() != 0;
      each = is_short ? costs.short_thread_store_byte_time : costs.thread_store_byte_time;
    } else if (by_rows && bytes_of(problem.output, frame.output.d_cols()) % 32 != 0) {
      each = costs.split_sector_byte_time;
    }
    if (choice_.interleaved_sets > 1 && choice_.interleaved_sets * problem.d_pitch_alignment < 32)
      each += costs.interleaved_split_sector_byte_time;
    return each * output_bytes();
  }

  /// One tile's epilogue and stores, where TMA moves the epilogue's matrices.
  [[nodiscard]] double fused_store_time(const FusedTmaStoreConfig& store) const {
    const int by_tma = store.inputs + store.outputs - 1;
    const double elements = frame.output.d_rows() * frame.output.d_cols();
    const double computing =
        elements * (costs.fused_element_time + costs.fused_instruction_time * (problem.formula->cost - 2 * by_tma) +
                    costs.epilogue_bit_time * (problem.formula->matrix_bits - 16 * by_tma)) +
        costs.fused_subtile_time * store.count() * (by_tma + 1);
    // A subtile that has no buffer of its own waits for an earlier one to be read, or to leave.
    const auto waits = [&](int buffers) { return std::max(1.0 * store.count() / buffers - 1, 0.0); };
    const double loading = store.inputs > 0 ? costs.fused_load_time * waits(store.input_buffers) : 0;
    const double storing =
        costs.fused_store_time * waits(store.output_buffers) +
        costs.fused_byte_time * (store.cols < 64 ? costs.fused_short_factor : 1) * output_bytes() * (by_tma + 1);
    return longest({computing, loading, storing});
  }

  struct StoreTimes {
    double exposed = 0;  ///< What the stores of a block's earlier tiles add to its mainloops.
    double last = 0;     ///< Its last store, which nothing hides.
  };

  [[nodiscard]] StoreTimes store_times() const {
    const double accumulator_bytes = frame.output.accumulator_bytes();
    StoreTimes times{.last = load_.split_jobs > 0 ? costs.slot_byte_time * accumulator_bytes / choice_.cluster_k : 0};
    if (frame.stores.on_chip) {
      times.last += costs.on_chip_time + costs.on_chip_block_time * choice_.cluster_k +
                    costs.on_chip_byte_time * accumulator_bytes * choice_.slices + formula_time() / choice_.cluster_k;
      times.exposed = (load_.whole_jobs + load_.split_jobs - 1) * (times.last + costs.memory_latency);
    } else if (const FusedTmaStoreConfig* const store = frame.stores.fused()) {
      times.last = fused_store_time(*store);
      // Beside the other consumer's wgmmas, a warp issues its instructions more slowly.
      const double mainloop = schedule_.k_tiles * k_tile_time_;
      const double exposed = choice_.ping_pong
                                 ? longest({costs.overlapped_epilogue_factor * times.last, mainloop}) - mainloop
                                 : times.last;
      times.exposed = exposed * (load_.whole_jobs - 1);
    } else if (load_.whole_jobs > 0) {
      const Subtiles& subtiles = *frame.stores.subtiles();
      const double sending = sending_time(subtiles), mainloop = schedule_.k_tiles * k_tile_time_;
      const double deferred_share = 1.0 * subtiles.deferred * subtiles.cols / (subtiles.down() * frame.output.d_cols());
      const double hidden = choice_.ping_pong ? mainloop : std::min(sending * deferred_share, mainloop / 2);
      const double formula = formula_time() * (choice_.ping_pong ? costs.overlapped_epilogue_factor : 1);
      const double busy = sending + formula + costs.rounding_time * choice_.tile_m * choice_.tile_n;
      times.exposed = unhidden_store_time(subtiles) * load_.whole_jobs +
                      std::max(busy - hidden, 0.0) * (load_.whole_jobs - (load_.split_jobs > 0 ? 0 : 1));
      if (load_.split_jobs == 0)
        times.last =
            busy + (frame.stores.has<UnalignedStoreConfig>() ? costs.last_thread_store_byte_time * output_bytes() : 0);
      if (choice_.interleaved_sets > 1) {
        const double edges = 1 + 2 * (load_.whole_jobs - 1) / static_cast<double>(schedule_.tiles_across);
        times.last += costs.interleaved_edge_time * subtiles.down() * edges;
      }
    }
    // A share that reaches into two tiles stores twice.
    if (schedule_.streams() && schedule_.k_tiles % schedule_.k_tiles_per_share != 0) times.exposed += times.last;
    return times;
  }

  [[nodiscard]] double launch_adjustment() const {
    const bool fills_device = load_.split_jobs == 0 && load_.running * choice_.cluster_blocks() > device.sm_count - 4;
    return (fills_device ? costs.full_device_time : 0) - (kernel_.shares_sm ? costs.shared_sm_time : 0) +
           (kernel_.product.consumers > 1 ? costs.setmaxnreg_time : 0) +
           (choice_.cluster_blocks() > 1 ? costs.cluster_launch_time : 0);
  }

  const Sm90Kernel& kernel_;
  const Sm90Choice& choice_;
  const TileSchedule& schedule_;
  Load load_;
  KTileWork work_;
  double length_;   ///< A k-tile's, in units of 128 bytes.
  double a_lines_;  ///< Those of one k-tile.
  double b_lines_;
  double k_tile_time_;
};

}  // namespace

double predict_us(const Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device,
                  const GemmCosts& costs) {
  return Model(kernel, {kernel.frame, as_even_batch(problem), device, costs}).microseconds();
}

double estimate_us(const GemmChoice& tile, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  constexpr GemmCosts costs;
  const auto rows = static_cast<double>(problem.rows(tile.swapped)),
             cols = static_cast<double>(problem.cols(tile.swapped));
  const double tile_m = tile.tile_m, tile_n = tile.tile_n, sms = device.sm_count;
  const double down = tiles_to_cover(problem, tile.swapped, false, tile.tile_m),
               across = tiles_to_cover(problem, tile.swapped, true, tile.tile_n);
  const double tiles = std::max(down * across * static_cast<double>(problem.batch), 1.0);
  const double k_tiles = std::ceil(static_cast<double>(bytes_of(problem.a.type, problem.k)) / 128);

  const auto [a_lines, reading, multiplying] = work_of(problem, costs, tile.tile_m, tile.tile_n, tile.tile_m == 64);
  const double loading = a_lines + tile_n * boxes_per_line(tile.swapped ? problem.a : problem.b, tile.tile_n);
  const double cycles =
      std::max({multiplying, costs.line_cycles * loading, problem.packed ? 0 : costs.least_k_tile_cycles});
  const double empty_lines = (down * tile_m - rows) / down * a_lines / tile_m + (across * tile_n - cols) / across;
  const double k_tile =
      std::max(costs.cycle_time * (cycles + costs.shared_read_share * reading) + costs.line_energy * (a_lines + tile_n),
               costs.aligned_line_time * (a_lines + tile_n) + costs.empty_line_time * empty_lines);
  const double operand_bytes = 128 * k_tiles * (rows * a_lines / tile_m + cols) * static_cast<double>(problem.batch);
  const double streaming = operand_bytes / (costs.memory_efficiency * device.memory_bytes_per_ns);
  const auto time_with = [&](double splits) {
    const double jobs = tiles * splits, waves = std::ceil(jobs / sms);
    const double computing = waves * (std::ceil(k_tiles / splits) * k_tile + costs.rounding_time * tile_m * tile_n);
    return longest({computing, streaming * (1 + costs.idle_sm_cost * (1 - jobs / waves / sms))});
  };
  double time = allows(problem, ShareK::none) || problem.reduce == ShareK::sliced ? time_with(1) : HUGE_VAL;
  if (const double splits = std::min(std::floor(sms / tiles), k_tiles / 2);
      allows(problem, ShareK::split) && (splits >= 2 || problem.reduce == ShareK::split)) {
    const double slot_bytes = 4 * tile_m * tile_n, ways = std::max(splits, 2.0);
    time = std::min(time, time_with(ways) + costs.reduction_time + tiles * ways * slot_bytes / costs.slot_bytes_per_ns);
  }
  return time / 1000;
}

}  // namespace heddle::ops
