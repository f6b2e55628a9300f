// A model of a plan's time. It only has to rank plans. Its constants were fitted to timings on an H100; for other GPUs
// it scales by their number of SMs, their memory bandwidth and the published rates of their instructions.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ops/cost.hpp"
#include "ops/gemm_kernels.hpp"

namespace heddle::ops {
namespace {

// Times are in nanoseconds.
constexpr double launch_time = 1310;
constexpr double cluster_launch_time = 160;
constexpr double full_device_time = 368;  ///< The next kernel then finds no idle SM to start on.
constexpr double teamwork_time = 85;      ///< A block that takes all of an SM's registers starts later.
constexpr double early_start_time = 252;  ///< Saved by a block that starts beside the sum of runs before it.
constexpr double handover_time = 948;     ///< The same, beside a product.
constexpr double second_kernel_time = 1080;
constexpr double sum_bytes_per_ns = 2650;  ///< Of partial sums, written and read again.
constexpr double repack_time = 2000;
constexpr double repack_efficiency = 0.92;
constexpr double scattered_blocks_factor = 1.117;  ///< After a repacking, only clusters keep neighbours together.

constexpr double memory_efficiency = 0.9107;
constexpr double memory_latency = 1500;
constexpr double refetch_cost = 0.136;  ///< Of a line that several SMs ask for while it is still on its way.
constexpr double refetch_cost_of_many = 0.283;
constexpr double reread_cost = 0.000572;  ///< Of each read from L2, beside one from memory.
constexpr double idle_sm_cost = 0.292;    ///< Memory reaches its peak only with every SM asking.
constexpr double uneven_cost = 0.252;
constexpr double short_read_cost = 0.302;
constexpr double partial_write_share = 0.54;        ///< Of partial sums, what L2 writes back to memory.
constexpr double crowding_cost = 0.0299;            ///< Of the time that L2 takes to send, what holds memory up.
constexpr double paired_streaming_factor = 0.9851;  ///< A thin product streams better through pairs of SMs.

constexpr double l2_line_time = 0.0126;           ///< Of a line that L2 sends to any SM.
constexpr double merged_share = 0.502;            ///< Of the requests that neighbouring SMs have in common.
constexpr double scattered_merged_share = 0.408;  ///< After a repacking, blocks start wherever an SM comes free.
constexpr double paired_line_factor = 1.43;       ///< Multicast between two blocks saves less than half.
constexpr double square_cluster_factor = 0.9397;

constexpr double cycle_time = 0.4631;
constexpr double line_energy = 0.172;  ///< Power limits the clock, so every line that any SM loads costs time.
constexpr double least_step_cycles = 260;
constexpr double least_promoting_cycles = 455;
constexpr double lone_wait_cycles = 355;  ///< When a warpgroup waits for each step and no other fills the gap.
constexpr double line_cycles = 1.72;
constexpr double gathered_vector_cycles = 0.201;
constexpr double shared_read_share = 0.302;  ///< How much of wgmma's reading of shared memory is not hidden.
constexpr double promotion_factor = 1.145;
constexpr double overlapped_promotion_factor = 1.144;
constexpr double loaded_a_factor = 1.048;
constexpr double stream_factor = 2.24;  ///< Runs that start at different steps share less in L2.

// What TMA takes over each line that a block asks for.
constexpr double aligned_line_time = 0.9816;
constexpr double straddling_line_time = 1.56;    ///< It lies across two lines of the cache.
constexpr double split_sector_line_time = 2.82;  ///< It starts within a sector too.
constexpr double empty_line_time = 4.7;          ///< More for one outside the matrix, which it fills with zeros.
constexpr double edge_of_wave = 0.0944;          ///< How much a tile at the edge holds up its whole wave.

constexpr double strip_time = 109;
constexpr double margin_line_time = 0.0289;
constexpr double output_byte_time = 0.000414;
constexpr double rounding_time = 0.0343;      ///< Of one element, which no deferring hides.
constexpr double instruction_time = 0.00568;  ///< Of an epilogue, for one element.
constexpr double epilogue_bit_time = 0.00123;
constexpr double short_store_factor = 5.21;
// What nothing hides of each byte's store: by threads, in short lines by threads, and to sectors that two tiles share.
constexpr double plain_byte_time = 0.02;
constexpr double short_plain_byte_time = 0.062;
constexpr double split_sector_byte_time = 0.0415;
constexpr double last_plain_byte_time = 0.0335;  ///< More, for the last tile.
constexpr double comb_edge_time = 1340;          ///< Of a strip that threads store element by element.
constexpr double comb_split_sector_byte_time = 0.00547;
constexpr double gather_time = 987;
constexpr double gather_block_time = 9.42;
constexpr double gather_byte_time = 0.0676;
constexpr double partial_byte_time = 0.022;

constexpr double ampere_cycle_time = 0.473;
constexpr double ampere_step_cycles = 266;
constexpr double ampere_tile_time = 710;
constexpr double ampere_load_latency = 1200;
constexpr double ampere_output_byte_time = 0.00986;
constexpr double narrow_load_bytes = 7.66;  ///< In a cycle, for each byte of alignment.
constexpr double narrow_load_time = 1.84;
constexpr double narrow_load_latency = 137;
constexpr double narrow_memory_factor = 1.46;
constexpr double f64_rate_on_hopper = 119;

/// What the schedule asks of the workers.
struct Load {
  double running = 0;        ///< Workers at once.
  double whole_tiles = 0;    ///< Those that one place on the device goes through in turn.
  double runs = 0;           ///< The same for runs of shared tiles.
  double longest_steps = 0;  ///< And the steps of both.
  double all_steps = 0;
};

Load load_of(const GemmPlan& plan, int places) {
  const Schedule& schedule = plan.schedule;
  const double rounds = ceil_div(plan.workers, places);
  Load load{.running = static_cast<double>(std::min(plan.workers, places))};
  load.whole_tiles = rounds * ceil_div(schedule.whole_tiles, plan.workers);
  load.runs = ceil_div(schedule.runs(), places);
  load.longest_steps = load.whole_tiles * schedule.steps + load.runs * schedule.run.value;
  load.all_steps = (static_cast<double>(schedule.whole_tiles) + schedule.shared_tiles) * schedule.steps;
  return load;
}

/// What a tile gives of D.
double output_bytes(const GemmForm& form) { return form.d_rows() * form.d_cols() * bits(form.output) / 8.0; }

bool splits_sectors(const GemmForm& form) {
  return form.tile_order() == Order::row && form.d_cols() * bits(form.output) % 256 != 0 &&
         form.sharing != Sharing::all;
}

/// Reading the operands from memory and writing D, with no more than `in_flight` bytes on their way at a time.
double streaming_time(const GemmPlan& plan, const runtime::DeviceInfo& device, double in_flight) {
  const GemmProblem& problem = plan.problem;
  const auto batch = static_cast<double>(problem.batch);
  const auto m = static_cast<double>(problem.m), n = static_cast<double>(problem.n);
  const double line = static_cast<double>(problem.k) * bits(problem.a.type) / 8;
  const double a = line * m * (problem.a.batched ? batch : 1) / problem.windows.overlap;
  const double b = line * n * (problem.b.batched ? batch : 1);
  const auto [down, across] = plan.form().swapped ? std::pair{plan.schedule.order.cols(), plan.schedule.order.rows()}
                                                  : std::pair{plan.schedule.order.rows(), plan.schedule.order.cols()};
  const auto refetched = [](double readers) {
    return 1 + (readers > 1 ? refetch_cost + refetch_cost_of_many * (1 - 2 / readers) : 0);
  };
  const double written = m * n * batch * (bits(problem.output) + epilogue_bits(problem)) / (problem.gated() ? 16 : 8);
  const double moved = a * (refetched(across) + reread_cost * across) + b * (refetched(down) + reread_cost * down) +
                       written + partial_write_share * static_cast<double>(plan.partial_sum_bytes);
  return longest({moved / (memory_efficiency * device.memory_bytes_per_ns), (a + b) / in_flight * memory_latency});
}

/// What an epilogue's expression takes for one tile.
double formula_time(const GemmPlan& plan) {
  const expression::Formula* const formula = plan.problem.formula;
  if (formula == nullptr) return 0;
  return plan.form().d_rows() * plan.form().d_cols() *
         (instruction_time * formula->cost + epilogue_bit_time * formula->matrix_bits);
}

/// What TMA takes over a block's share of one step's lines of an operand, of which `outside` are not in the matrix.
double asking_time(const OperandForm& operand, const Repacking& copy, int lines, int sharers, double outside) {
  const bool copied = copy.bytes > 0;
  const auto alignment = copied ? std::gcd(copy.pitch * copy.config.element_bytes, 128) : operand.pitch_alignment;
  const double each = alignment == 128  ? aligned_line_time
                      : alignment >= 32 ? straddling_line_time
                                        : split_sector_line_time;
  const double share = 1.0 * lines / sharers;
  const double empty =
      (copied ? copy.config.to : operand.order) == Order::row ? std::min(outside, share) : outside / sharers;
  return each * share + empty_line_time * empty;
}

enum class Edge : std::uint8_t { none, bottom, side };

/// The same for both operands of a tile.
double asking_time(const GemmPlan& plan, Edge edge) {
  const auto of = [&](bool is_a, int lines, int in_cluster, int sharers, bool is_last) {
    if (is_a && !plan.problem.a_map.plain() && plan.choice.im2col != 1) return 0.0;  // Threads gather it.
    const std::int64_t extent =
        (is_a ? plan.problem.m : plan.problem.n) / (is_a == (plan.choice.swapped == 0) ? plan.choice.combs : 1);
    const auto outside = is_last ? std::min<std::int64_t>(round_up(extent, lines * in_cluster) - extent, lines) : 0;
    return asking_time(is_a ? plan.problem.a : plan.problem.b, is_a ? plan.a : plan.b, lines, sharers,
                       static_cast<double>(outside));
  };
  const GemmChoice& choice = plan.choice;
  return of(choice.swapped == 0, choice.tile_m, choice.cluster_m, choice.cluster_n, edge == Edge::bottom) +
         of(choice.swapped != 0, choice.tile_n, choice.cluster_n, choice.cluster_m, edge == Edge::side);
}

/// TMA works line by line, and an N-contiguous B whose width is no multiple of 64 has this many short ones for each.
double parts_of_line(const GemmForm& form) { return form.b_order == Order::col ? 64.0 / std::gcd(form.tile_n, 64) : 1; }

/// The cycles of one step: the longest of the tensor cores', shared memory's and TMA's.
double step_cycles(const HopperGemm& kernel) {
  const GemmForm& form = kernel.form;
  const double rows = form.tile_m, cols = form.tile_n;
  const double reading = rows / 64 * (64 * ceil_div(form.tile_n, 256) + cols);
  double multiplying = std::max(rows * cols / 32, reading);
  const bool waits_to_promote = kernel.promotes && kernel.lag == 0;
  if (kernel.promotes)
    multiplying *= kernel.lag > 0 ? overlapped_promotion_factor : kernel.consumers == 3 ? 1 : promotion_factor;
  if (kernel.loads_a()) multiplying *= loaded_a_factor;
  const bool alone = kernel.consumers == 1 || kernel.teamwork == Teamwork::tiles;
  if (alone && waits_to_promote) multiplying += kernel.sum_registers() + lone_wait_cycles * rows / 64;
  if (alone && kernel.loads_a()) multiplying += lone_wait_cycles;
  const double loading = line_cycles * (rows + cols * parts_of_line(form));
  const double gathering = kernel.copies_a() ? gathered_vector_cycles * rows * 128 / form.a_map.alignment : 0;
  const double least = waits_to_promote ? least_promoting_cycles * kernel.consumer_rows() / 64 : least_step_cycles;
  return std::max({multiplying, loading, gathering, least}) + shared_read_share * reading;
}

/// The lines that L2 sends for one step of a block. Eight SMs in a row ask only once for much of what they share.
double lines_from_l2(const GemmPlan& plan, const HopperGemm& kernel) {
  const double neighbours = kernel.cluster_k > 1 ? 1 : 8 / kernel.cluster_blocks();
  const double down = std::min<double>({neighbours, 1.0 * plan.choice.band, 1.0 * plan.schedule.order.rows()});
  const double across = std::min<double>(neighbours / down, plan.schedule.order.cols());
  const double merged = plan.repacks() ? scattered_merged_share : merged_share;
  const auto lines = [&](int all, int multicast, double sharers) {
    return multicast > 1 ? (kernel.cluster_blocks() == 2 ? paired_line_factor : 1) * all / multicast
                         : all * (1 - merged + merged / sharers);
  };
  return lines(kernel.form.tile_m, kernel.cluster_n, across) + lines(kernel.form.tile_n, kernel.cluster_m, down);
}

/// All the steps of the busiest block.
double mainloop_time(const GemmPlan& plan, const HopperGemm& kernel, const Load& load, double step, int sm_count) {
  const GemmForm& form = kernel.form;
  const Schedule& schedule = plan.schedule;
  const double steps =
      load.whole_tiles * ceil_div(schedule.steps, kernel.cluster_k) +
      load.runs * ceil_div(schedule.run.value, kernel.cluster_k) * (form.sharing == Sharing::some ? stream_factor : 1);
  const double lines = load.all_steps * kernel.cluster_m * kernel.cluster_n * (form.tile_m + form.tile_n);
  const double sending = l2_line_time * lines_from_l2(plan, kernel) * load.running * kernel.cluster_blocks();
  const double inner =
      longest({std::max(steps * step + line_energy * lines / sm_count, steps * asking_time(plan, Edge::none)),
               steps * sending});
  const auto delay = [&](Edge edge, double tiles) {
    const double share = std::min(1 / tiles + edge_of_wave / std::max(load.whole_tiles + load.runs, 1.0), 1.0);
    return share * std::max(steps * asking_time(plan, edge) - inner, 0.0);
  };
  return inner + std::max(delay(Edge::bottom, 1.0 * schedule.order.rows() / kernel.combs),
                          delay(Edge::side, schedule.order.cols()));
}

/// The least that memory takes over what this kernel moves.
double memory_time(const GemmPlan& plan, const HopperGemm& kernel, const Load& load,
                   const runtime::DeviceInfo& device) {
  const GemmForm& form = kernel.form;
  const GemmProblem& problem = plan.problem;
  const auto filled = [](std::int64_t extent, int tile) {
    return static_cast<double>(std::min<std::int64_t>(extent, tile));
  };
  const double stage =
      128 * (filled(problem.rows(form.swapped), form.tile_m) + filled(problem.cols(form.swapped), form.tile_n));
  const double blocks = load.running * kernel.cluster_blocks();
  const double uneven = std::max(load.longest_steps * load.running / std::max(load.all_steps, 1.0) - 1, 0.0);
  return streaming_time(plan, device, blocks * kernel.stages * stage) *
         (1 + idle_sm_cost * (1 - blocks / device.sm_count)) * (1 + uneven_cost * uneven) *
         (1 + short_read_cost * (parts_of_line(form) - 1)) *
         (kernel.cluster_n > 1 && form.tile_n <= 32 ? paired_streaming_factor : 1);
}

/// Sending all of a tile's strips.
double store_time(const HopperGemm& kernel) {
  const GemmForm& form = kernel.form;
  const bool by_rows = form.tile_order() == Order::row;
  const double factor = by_rows && kernel.strip_cols() * bits(form.output) < 1024 ? short_store_factor : 1;
  const int margin = by_rows ? kernel.margin_cols() : 0;
  const int margin_lines = form.d_rows() * margin / std::gcd(margin, kernel.widest_strip());
  return strip_time * kernel.pushes() + margin_line_time * margin_lines +
         output_byte_time * factor * output_bytes(form);
}

double unhidden_store_time(const HopperGemm& kernel, const GemmProblem& problem) {
  const GemmForm& form = kernel.form;
  const bool is_short = form.tile_order() == Order::row && form.d_cols() % kernel.widest_strip() != 0;
  const double each = realigns(kernel)       ? (is_short ? short_plain_byte_time : plain_byte_time)
                      : splits_sectors(form) ? split_sector_byte_time
                                             : 0;
  const bool combs_split_sectors = kernel.combs > 1 && kernel.combs * problem.d_pitch_alignment < 32;
  return (each + (combs_split_sectors ? comb_split_sector_byte_time : 0)) * output_bytes(form);
}

double product_time(const GemmPlan& plan, const HopperGemm& kernel, const runtime::DeviceInfo& device) {
  const GemmForm& form = kernel.form;
  const Load load = load_of(plan, plan.at_once);
  const double step = cycle_time * step_cycles(kernel);
  double computing = mainloop_time(plan, kernel, load, step, device.sm_count);

  // The last tile's way out is never hidden. That of the others is, behind deferred strips or the other consumer.
  double last = load.runs > 0 ? partial_byte_time * form.sum_bytes() / kernel.cluster_k : 0;
  if (kernel.gathers()) {
    last += gather_time + gather_block_time * kernel.cluster_k + gather_byte_time * form.sum_bytes() * kernel.slices();
    last += formula_time(plan) / kernel.cluster_k;
    computing += (load.whole_tiles + load.runs - 1) * (last + memory_latency);
  } else if (load.whole_tiles > 0) {
    const double store = store_time(kernel);
    const double tile = plan.schedule.steps * step;
    const double deferred = std::min(
        store * kernel.deferred_strips * kernel.strip_cols() / (kernel.strips_down() * form.d_cols()), tile / 2);
    const double busy = store + formula_time(plan) + rounding_time * form.tile_m * form.tile_n;
    const double exposed = std::max(busy - (kernel.teamwork == Teamwork::tiles ? tile : deferred), 0.0);
    computing += unhidden_store_time(kernel, plan.problem) * load.whole_tiles +
                 exposed * (load.whole_tiles - (load.runs > 0 ? 0 : 1));
    if (load.runs == 0) last = busy + (realigns(kernel) ? last_plain_byte_time * output_bytes(form) : 0);
  }
  if (kernel.combs > 1) {
    last += comb_edge_time * kernel.strips_down() * (1 + 2 * (load.whole_tiles - 1) / plan.schedule.order.cols());
  }
  if (load.runs > 0 && plan.schedule.span.value % plan.schedule.run.value != 0) computing += last;
  if (kernel.cluster_m * kernel.cluster_n == 4) computing *= square_cluster_factor;
  if (plan.repacks() && kernel.cluster_blocks() == 1) computing *= scattered_blocks_factor;
  last -= plan.choice.handover > 0 ? handover_time : kernel.shares_sm() ? early_start_time : 0;
  last += load.runs == 0 && load.running * kernel.cluster_blocks() > device.sm_count - 4 ? full_device_time : 0;
  last += kernel.consumers > 1 ? teamwork_time : 0;
  last += kernel.cluster_blocks() > 1 ? cluster_launch_time : 0;
  const double sent = l2_line_time * lines_from_l2(plan, kernel) * load.all_steps * kernel.cluster_m * kernel.cluster_n;
  return longest({computing, memory_time(plan, kernel, load, device) + crowding_cost * sent}) + last;
}

/// Multiply-adds in one cycle of one SM.
double rate(const MmaAtom& atom, int arch) {
  if (atom.kind == MmaAtom::Kind::fma) return arch == 80 ? 55 : 100;
  if (atom.a == Type::f64) return arch == 80 ? 64 : arch == 90 ? f64_rate_on_hopper : 2;
  return mma_rate(arch) * 16 / bits(atom.a);
}

double product_time(const GemmPlan& plan, const AmpereGemm& kernel, const runtime::DeviceInfo& device) {
  const GemmForm& form = kernel.form;
  const Load load = load_of(plan, device.sm_count);
  const double resident = std::min(plan.workers, plan.at_once);
  const double together = std::ceil(resident / device.sm_count);
  const double line = kernel.tile_k * bits(form.a) / 8.0;
  const double multiplying = 1.0 * form.tile_m * form.tile_n * kernel.tile_k / rate(kernel.atom, device.arch) *
                             std::max(4 / (kernel.warps() * together), 1.0);
  const double reading = line * kernel.warps_m * kernel.warps_n * (kernel.warp_rows() + kernel.warp_cols()) / 128;
  const auto fetching = [&](int rows, int alignment) {
    return rows * line / std::min(64.0, narrow_load_bytes * alignment);
  };
  const double loading = fetching(form.tile_m, kernel.a_alignment) + fetching(form.tile_n, kernel.b_alignment);
  // Without cp.async, a block waits for each operand's loads as it makes them.
  const int waits = (kernel.a_alignment < 4 ? 1 : 0) + (kernel.b_alignment < 4 ? 1 : 0);
  const double latency =
      (waits > 0 ? waits * narrow_load_latency + loading * narrow_load_time : ampere_load_latency / kernel.stages) /
      together;
  const double step = std::max(
      ampere_cycle_time * (longest({multiplying, reading + loading}) + ampere_step_cycles / together), latency);

  const double ends = ampere_tile_time + (kernel.gathers() ? gather_byte_time * form.sum_bytes() * kernel.slices : 0);
  const double tiles = load.whole_tiles * (ends + ampere_output_byte_time * output_bytes(form) + formula_time(plan)) +
                       load.runs * (ends + partial_byte_time * form.sum_bytes());
  const double in_flight = resident * (kernel.stages - 1) * kernel.stage_bytes();
  return longest({load.longest_steps * step + tiles / together,
                  (waits > 0 ? narrow_memory_factor : 1) * streaming_time(plan, device, in_flight)});
}

}  // namespace

double predict_us(const GemmPlan& plan, const runtime::DeviceInfo& device) {
  double time =
      launch_time + std::visit([&](const auto& kernel) { return product_time(plan, kernel, device); }, plan.kernel);
  if (plan.repacks()) {
    const auto bytes = static_cast<double>(plan.a.bytes + plan.b.bytes);
    time += repack_time + 2 * bytes / (repack_efficiency * device.memory_bytes_per_ns);
  }
  if (plan.schedule.shared_tiles > 0) {
    const double terms = plan.schedule.runs() + (plan.form().sharing == Sharing::some ? plan.schedule.shared_tiles : 0);
    time += second_kernel_time * (plan.schedule.atomic ? 2 : 1) +
            terms * plan.sum_of_runs().form.sum_bytes() / sum_bytes_per_ns;
  }
  return time / 1000;
}

}  // namespace heddle::ops
