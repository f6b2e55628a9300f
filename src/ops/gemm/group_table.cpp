#include "ops/gemm/group_table.hpp"

#include "heddle/kernel/gemm/group_table.hpp"

namespace heddle::ops {
namespace {

static_assert(2 + expression::max_matrices <= GroupTableArguments::most_outputs);

/// These few blocks can clear rows at a good part of the memory's rate, and cost little when there are none to clear.
constexpr u32 clearing_blocks = 64;

/// The view must have the groups along its rows. Whole, aligned vectors are cleared as single elements.
GroupedOutput grouped_output(const ConstMatrixView& view) {
  GroupedOutput output{argument(view), static_cast<int>(element_bytes(view))};
  if (view.col_stride == 1 && tma_reach(view, Order::row) == view.cols) {
    const int vector = 16 / std::exchange(output.element_bytes, 16);
    output.matrices.cols /= vector;
    output.matrices.row_stride /= vector;
    output.matrices.batch_stride /= vector;
  }
  return output;
}

}  // namespace

GroupTable::GroupTable(const TileSchedule& schedule, const GemmChoice& choice, const GemmProblem& problem, int tile_k,
                       std::size_t offset)
    : groups_(problem.groups),
      extent_(static_cast<int>(problem.grouped_extent())),
      tile_(!groups_.divides_d()                 ? tile_k
            : groups_.along_cols(choice.swapped) ? choice.tile_n * choice.cluster_n
                                                 : choice.tile_m * choice.cluster_m),
      band_tiles_(choice.raster_rows.value_or(1)),
      offset_(offset),
      k_tiles_(schedule.k_tiles),
      across_(static_cast<u32>(groups_.along_cols(choice.swapped) ? schedule.tiles_down : schedule.tiles_across)),
      batch_{schedule.raster(), static_cast<u32>(schedule.whole_tiles)} {}

// The number of the table's rows takes the place of one more row, at its start.
std::size_t GroupTable::bytes(const TileSchedule& schedule, const GemmProblem& problem) {
  if (!problem.groups) return 0;
  const std::size_t used =
      problem.groups.divides_d() ? (schedule.table_rows + 1) * sizeof(TileRow) : (problem.batch + 1) * sizeof(int);
  return round_up(used, workspace_alignment);
}

Launch GroupTable::launch() const {
  const KernelOfParts kernel{.entry = "heddle_group_table",
                             .skeleton = {"#include \"heddle/kernel/gemm/group_table.cuh\"\n", "GroupTableKernel"},
                             .values = {{"", "GroupTableArguments"}},
                             .most_threads = GroupTableArguments::threads};
  return {kernel_source(kernel), {1 + (groups_.zero_rest ? clearing_blocks : 0)}, GroupTableArguments::threads};
}

void GroupTable::queue(Queue& queue, const GemmCall& call) const {
  const IndexView& offsets = call.groups->offsets;
  GroupTableArguments arguments;
  arguments.offsets = argument(offsets);
  arguments.groups = static_cast<int>(offsets.rows);
  arguments.extent = extent_;
  arguments.masked = groups_.masked;
  if (groups_.divides_d()) {
    arguments.table_rows = reinterpret_cast<u32*>(queue.workspace(offset_));
    arguments.table = reinterpret_cast<TileRow*>(queue.workspace(offset_ + sizeof(TileRow)));
    arguments.tile_rows = tile_;
    arguments.band_tiles = band_tiles_;
  } else {
    arguments.limits = reinterpret_cast<int*>(queue.workspace(offset_));
  }
  const auto clear = [&](const ConstMatrixView& view) {
    arguments.outputs[arguments.output_count++] =
        grouped_output(groups_.axis == GroupAxis::n ? view.transposed() : view);
  };
  // The indices of rows that are in no group may be anything, so nothing is scattered by them.
  if (call.d_rows.config.plain()) clear(call.d);
  if (call.options.d_scale) clear(*call.options.d_scale);
  for (const EpilogueOutput& output : call.options.epilogue.outputs) clear(output.view);
  Parameters parameters;
  parameters.add(arguments);
  queue.launch(parameters);
}

void GroupTable::add_schedule_arguments(Parameters& parameters, const Queue& queue) const {
  const std::byte* const start = queue.workspace(offset_);
  if (groups_.divides_d()) {
    parameters.add(GroupedScheduleArguments{reinterpret_cast<const TileRow*>(start + sizeof(TileRow)),
                                            reinterpret_cast<const u32*>(start), across_, k_tiles_});
  } else {
    parameters.add(
        KGroupedScheduleArguments{batch_, reinterpret_cast<const int*>(start), Divisor(static_cast<u32>(tile_))});
  }
}

}  // namespace heddle::ops
