#include "ops/gemm/frame.hpp"

#include <fmt/format.h>

#include <utility>

#include "ops/gemm/group_table.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

constexpr double most_workspace = 0x1p44;

/// With many slots, several warps share each subtile, so that no warp waits for more than about 8 loads in turn.
int warps_per_subtile(int slots) { return slots <= 8 ? 1 : slots <= 16 ? 2 : slots <= 32 ? 4 : 8; }

SlotGrouping own_grouping(const TileSchedule& schedule) {
  const int slots = schedule.slots_per_tile();
  return {ceil_div(slots, warps_per_subtile(slots)), 1};
}

SplitKReductionConfig reduction_for(const GemmFrame& frame, const GemmProblem& problem) {
  if (problem.for_stand_in) return {frame.output};
  const int slots = frame.schedule.slots_per_tile();
  // With few slots, larger subtiles keep as many loads in flight, if the epilogue leaves registers for them.
  const bool has_registers =
      problem.formula == nullptr && !problem.quantized && !problem.linear.reads_memory() && !problem.linear.in_double;
  return {frame.output, !has_registers || slots > 5 ? 128 : slots > 2 ? 256 : 512, warps_per_subtile(slots)};
}

Launch product_launch(const GemmFrame& frame, const GemmChoice& choice, const PartSource& epilogue,
                      const ProductKernel& product) {
  // A kernel that only fills slots runs no epilogue, so it can serve them all.
  const PartSource none{"", "NoEpilogue"};
  PartSource load_b = product.load_b;
  if (frame.output.site.interleaved)
    load_b = PartSource{"#include \"heddle/kernel/load/paired.cuh\"\n", "PairedRows"} += load_b;
  const int clusters = std::max(frame.schedule.clusters, frame.schedule.most_clusters);
  Launch launch{kernel_source({.entry = product.entry,
                               .skeleton = product.skeleton,
                               .parts = {part_source(frame.schedule.part), product.load_a, load_b, product.mainloop,
                                         part_source(frame.stores)},
                               .epilogues = {frame.schedule.writes_d ? epilogue : none},
                               .most_threads = product.most_threads,
                               .blocks_per_sm = product.blocks_per_sm,
                               .shared_bytes = product.shared_bytes}),
                {static_cast<u32>(clusters * choice.cluster_blocks())},
                product.threads,
                choice.cluster_blocks()};
  launch.source.leaves_room = product.shares_sm;
  return launch;
}

Launch reduction_launch(const GemmFrame& frame, const GemmChoice& choice, const GemmProblem& problem,
                        const PartSource& epilogue, bool shares_sm) {
  const SplitKReductionConfig config = reduction_for(frame, problem);
  PartSource skeleton = part_source(config);
  skeleton += {"", problem.for_stand_in ? "NestedSum" : "GroupSum"};
  constexpr int threads = 32 * SplitKReductionConfig::warps;
  Launch launch{kernel_source({.entry = "heddle_split_k_reduction",
                               .skeleton = skeleton,
                               .values = {{"", "SplitKReductionArguments"}},
                               .epilogues = {epilogue},
                               .most_threads = threads,
                               .blocks_per_sm = problem.formula != nullptr || problem.for_stand_in ? 1 : 4}),
                {static_cast<u32>(frame.schedule.split_tiles * config.blocks_per_tile()),
                 static_cast<u32>(choice.cluster_m), static_cast<u32>(choice.cluster_n)},
                threads};
  launch.source.leaves_room = shares_sm;
  return launch;
}

/// Queues the launches of one plan for any call of its problem.
struct Launcher {
  GemmProblem problem;
  GemmFrame frame;
  int sets;
  Raster raster;
  StoreArguments stores;
  SplitKReductionArguments reduction;
  decltype(ProductKernel::add_loader_arguments) add_loader_arguments;
  std::optional<GroupTable> table;
  Reductions reductions;

  void operator()(Queue& queue, const std::any& any_call) const {
    const GemmCall& call = *std::any_cast<const GemmCall*>(any_call);
    if (frame.schedule.atomic) queue.clear_workspace(0, frame.slot_bytes);
    if (!reductions.empty() && problem.groups.divides_d()) reductions.clear(queue);
    auto [a, b] = queue_preparation(queue, problem, frame.preparation_offset, call);
    ConstMatrixView d = call.d;
    queue_repack(queue, frame.repack_a, a.values, frame.repack_b, b.values);
    if (table) table->queue(queue, call);
    if (frame.output.site.swapped) {
      std::swap(a, b);
      d = d.transposed();
    }
    if (sets > 1) a.values = interleaved_sets(a.values, sets);
    queue_product(queue, call, a, b, d);
    if (frame.schedule.writes_slots) queue_reduction(queue, call, d);
    reductions.finish(queue, call.options.epilogue);
  }

  void add_epilogue(Parameters& parameters, const Queue& queue, const GemmCall& call) const {
    if (reductions.empty()) return add_epilogue_arguments(parameters, problem, call.d, call.options, call.packed);
    GemmOptions options = call.options;
    options.epilogue = reductions.with_partial_results(std::move(options.epilogue), queue);
    add_epilogue_arguments(parameters, problem, call.d, options, call.packed);
  }

  void queue_product(Queue& queue, const GemmCall& call, const LoadedOperand& a, const LoadedOperand& b,
                     const ConstMatrixView& d) const {
    constexpr char no_arguments = 0;
    Parameters parameters;
    table ? table->add_schedule_arguments(parameters, queue)
          : add_schedule_arguments(parameters, frame.schedule, raster, d);
    add_loader_arguments(parameters, queue, call, a, b);
    parameters.add(no_arguments);  // The mainloop has none.
    stores.add(
        parameters, queue, d, call.d_rows,
        frame.stores.has<FusedTmaStoreConfig>() ? matrices_for_tma(problem, call) : std::vector<ConstMatrixView>{});
    if (frame.schedule.writes_d) {
      add_epilogue(parameters, queue, call);
    } else {
      parameters.add(no_arguments);
    }
    queue.launch(parameters);
  }

  void queue_reduction(Queue& queue, const GemmCall& call, const ConstMatrixView& d) const {
    SplitKReductionArguments arguments = reduction;
    arguments.slots = queue.workspace(0);
    arguments.output = {mapped_argument(d, call.d_rows), call.d_rows.map};
    Parameters parameters;
    parameters.add(arguments);
    add_epilogue(parameters, queue, call);
    queue.launch(parameters);
  }
};

}  // namespace

Refusal plan_repacking(Repacking& copy, Operand& operand, std::int64_t rows, const GemmProblem& problem, Order needed) {
  // An N-major copy of gated weights could not have both of its halves aligned.
  const bool stays_mn_major =
      operand.order == Order::col && bits(operand.type) == 16 && !problem.gated() && !problem.needs_k_major();
  const Order to = needed != Order::any ? needed : stays_mn_major ? Order::col : Order::row;
  const Type type = stored_type(operand.type);
  const std::int64_t k = elements_in(type, bytes_of(operand.type, problem.k)), length = to == Order::row ? k : rows;
  const bool is_tiny = bytes_of(type, length) <= 16 && operand.order != opposite(to) && !problem.for_stand_in;
  copy.config = {bytes_of(type, 1), operand.order, to, is_tiny ? 16 : 256};
  copy.pitch = aligned_pitch(type, length);
  operand.order = to;
  operand.alignment = 16;
  operand.pitch_alignment = static_cast<int>(gcd(bytes_of(type, copy.pitch), 128));
  return copy.measure(rows, k, operand.batched ? problem.batch : 1);
}

Refusal begin_frame(GemmFrame& frame, GemmChoice& choice, const GemmProblem& problem, bool can_persist) {
  const bool gathers_for_b = problem.packed && problem.d_map.plain();
  if (problem.mapped() && choice.swapped && !gathers_for_b)
    return {"a product whose rows are gathered or scattered is not swapped"};
  if (!problem.a_map.plain() && choice.repack_a) return {"an A that is gathered is not repacked"};
  if (problem.windows.band_cols % std::max(choice.tile_n, 1) != 0)
    return {"with these groups, a tile's columns must divide {}", {problem.windows.band_cols}};
  if (problem.interleaved && choice.swapped) return {"a product whose gate is interleaved is not swapped"};
  if (problem.packed && choice.repack_b) return {"a packed weight is not repacked"};
  if (problem.needs_k_major()) {
    choice.repack_a |= problem.a_map.plain() && problem.a.order != Order::row;
    choice.repack_b |= problem.b.order != Order::row;
  }
  if (problem.k == 0 || problem.batch == 0 || problem.empty()) choice.repack_a = choice.repack_b = false;
  frame.a = problem.a;
  frame.b = problem.b;
  if (const Refusal why =
          choice.repack_a ? plan_repacking(frame.repack_a, frame.a, problem.m, problem, problem.order_for_groups(false))
                          : Refusal{})
    return why;
  if (const Refusal why =
          choice.repack_b ? plan_repacking(frame.repack_b, frame.b, problem.n, problem, problem.order_for_groups(true))
                          : Refusal{})
    return why;
  if (choice.swapped) std::swap(frame.a, frame.b);
  frame.output = {
      .accumulator = accumulator_type(problem.a.type),
      .tile_m = choice.tile_m,
      .tile_n = choice.tile_n,
      .site = {problem.output, choice.swapped, problem.gated(), problem.interleaved, problem.quantized.has_value()},
      .order = choice.swapped ? opposite(problem.d_order) : problem.d_order,
      .map = problem.d_map};
  if (problem.quantized && (choice.swapped ? frame.output.d_rows() : frame.output.d_cols()) % quantized_block != 0)
    return {"a tile of a quantised result has a multiple of {} of its columns", {quantized_block}};
  if (const Refusal why = choose_schedule(frame.schedule, choice, problem, frame.output, can_persist)) return why;
  if (frame.schedule.writes_slots) frame.stores.to_workspace = {frame.output, frame.schedule.atomic};
  return {};
}

void reduce_in_accumulator(GemmFrame& frame, int width) {
  const EpilogueSite& site = frame.output.site;
  if (site.swapped || site.interleaved || frame.schedule.writes_slots || frame.stores.on_chip) return;
  frame.partial = {rows_per_partial_result, width % cols_per_partial_result == 0 ? cols_per_partial_result : 1};
}

Refusal finish_frame(GemmFrame& frame, GemmChoice& choice, const GemmProblem& problem) {
  if (problem.empty()) return {};
  if (const Refusal why = lay_out_schedule(frame.schedule, choice, problem)) return why;
  // The reduction kernel has up to one block for every 64 elements of a tile.
  if (frame.schedule.split_tiles * (choice.tile_m * choice.tile_n / 64) >= std::int64_t{1} << 31)
    return {"there would be too many split tiles"};
  frame.slot_bytes = static_cast<std::size_t>(frame.schedule.slots_per_rank() * choice.multicast_blocks() *
                                              frame.output.accumulator_bytes());
  frame.repack_a.offset = frame.slot_bytes;
  frame.repack_b.offset = frame.repack_a.offset + frame.repack_a.bytes;
  frame.preparation_offset = frame.repack_b.offset + frame.repack_b.bytes;
  frame.table_offset = frame.preparation_offset + preparation_bytes(problem);
  frame.reductions_offset = frame.table_offset + GroupTable::bytes(frame.schedule, problem);
  frame.workspace_bytes = frame.reductions_offset + Reductions(problem, frame.partial, 0).bytes();
  if (static_cast<double>(frame.workspace_bytes) > most_workspace) return {"the workspace would be over 16 TiB"};
  return {};
}

PartSource with_weights(PartSource mainloop, const PackedFormat& format) {
  return mainloop += format.sparse ? PartSource{"#include \"heddle/kernel/mainloop/sparse.cuh\"\n", "SparseWeights"}
                                   : PartSource{"#include \"heddle/kernel/mainloop/unpack.cuh\"\n", "NarrowWeights"};
}

SlotGrouping grouping_for_stand_in(const GemmFrame& frame) {
  const TileSchedule& schedule = frame.schedule;
  if (schedule.atomic) return {};
  return {own_grouping(schedule).slots_per_group * schedule.cluster_k, schedule.cluster_k};
}

void assemble(Plan& plan, const GemmFrame& frame, const GemmChoice& choice, const GemmProblem& problem,
              ProductKernel product, std::optional<SlotGrouping> imitated) {
  plan.share_k = choice.share_k();
  plan.problem = problem;
  if (problem.empty()) {
    plan.queue = [](Queue& /*queue*/, const std::any& /*call*/) {};
    plan.summary = [] { return "nothing to compute"; };
    return;
  }
  plan.used_bytes = frame.workspace_bytes;
  const PartSource epilogue = epilogue_source(problem, frame.partial);
  add_preparation_launch(plan, problem);
  add_repack_launch(plan, frame.repack_a, frame.repack_b);
  std::optional<GroupTable> table;
  if (problem.groups)
    plan.launches.push_back(
        table.emplace(frame.schedule, choice, problem, product.tile_k, frame.table_offset).launch());
  plan.launches.push_back(product_launch(frame, choice, epilogue, product));

  SplitKReductionArguments reduction;
  if (frame.schedule.writes_slots) {
    plan.launches.push_back(reduction_launch(frame, choice, problem, epilogue, product.shares_sm));
    const SlotGrouping grouping = imitated && !frame.schedule.atomic ? *imitated : own_grouping(frame.schedule);
    reduction.table = frame.schedule.slot_table();
    reduction.slots_per_group = static_cast<u32>(grouping.slots_per_group);
    reduction.slots_per_cluster = static_cast<u32>(grouping.slots_per_cluster);
  }
  const Reductions reductions(problem, frame.partial, frame.reductions_offset);
  reductions.add_launches(plan.launches);
  plan.queue = Launcher{problem,
                        frame,
                        choice.interleaved_sets,
                        frame.schedule.raster(),
                        StoreArguments(frame.stores, product.subtile_spacing, choice.interleaved_sets),
                        reduction,
                        std::move(product.add_loader_arguments),
                        table,
                        reductions};
}

std::string describe_frame(const GemmFrame& frame, const GemmChoice& choice) {
  const TileSchedule& schedule = frame.schedule;
  std::string lines = fmt::format("{} on {}", counted(schedule.tiles() * choice.multicast_blocks(), "tile"),
                                  counted(std::int64_t{schedule.clusters} * choice.cluster_blocks(), "block"));
  if (schedule.most_clusters > 0) lines += ", if the groups are as uneven as a router's";
  if (frame.repacks())
    lines += fmt::format("\n{} repacked first", !frame.repack_b ? "A is" : !frame.repack_a ? "B is" : "A and B are");
  if (choice.interleaved_sets > 1)
    lines += fmt::format("\nD is taken as {} sets of interleaved rows, each of them aligned", choice.interleaved_sets);
  if (frame.stores.has<FusedTmaStoreConfig>()) lines += "\nTMA moves the epilogue's matrices";
  if (choice.slices > 1) lines += fmt::format("\nK is sliced {} ways within a block", choice.slices);
  if (choice.cluster_k > 1)
    lines += fmt::format("\nK is split {} ways through a cluster's shared memory", choice.cluster_k);
  if (schedule.streams()) {
    lines += fmt::format("\nstream-K: the last {} in {}", counted(schedule.split_tiles, "tile"),
                         counted(schedule.shares, "share"));
  } else if (schedule.writes_slots) {
    lines += fmt::format("\nK is split into {} through the workspace", counted(schedule.splits, "range"));
  }
  if (schedule.atomic) lines += ", added atomically";
  if (frame.workspace_bytes > 0)
    lines += fmt::format("\n{} KiB of workspace", ceil_div(frame.workspace_bytes + workspace_alignment, 1024));
  return lines;
}

}  // namespace heddle::ops
