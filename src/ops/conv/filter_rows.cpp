// The family for the gradient of 3 x 3 filters on Hopper. A plan is such as "576x64,filter_rows,splits=8".
//
// As a product, that gradient fetches each pixel of X once for every tap, and L2 cannot keep up if a tile has only
// 64 filters. Here the Hopper skeleton has a tile of all nine taps, which share one patch.
#include <fmt/format.h>

#include <algorithm>

#include "heddle/kernel/store/filter_rows.hpp"
#include "ops/conv/families.hpp"
#include "ops/conv/parts.hpp"
#include "ops/core/plan_words.hpp"

namespace heddle::ops {
namespace {

using Patches = StagedPatchLoaderConfig;
constexpr WgmmaTile nine_taps = FilterRowsMainloopConfig{}.tile();

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
std::string exchange_splits(PlanWords words, std::optional<int>& splits) {
  int rows = nine_taps.tile_m, cols = nine_taps.tile_n;
  bool marked = true;
  words.tile(rows, cols);
  words.marker("filter_rows", marked);
  words.number("splits", splits);
  if (rows != nine_taps.tile_m || cols != nine_taps.tile_n)
    refuse_plan("conv_weight_gradient", {"the tile of filter_rows is {}x{}", {nine_taps.tile_m, nine_taps.tile_n}});
  return words.finish();
}

/// How the gradient divides into tiles, and its pixels into k-tiles.
struct FilterTiles {
  explicit FilterTiles(const ConvShape& shape)
      : groups{Divisor(static_cast<u32>(shape.filters / shape.groups)),
               static_cast<int>(shape.channels / shape.groups)},
        across(static_cast<int>(ceil_div(shape.filters, nine_taps.tile_n))),
        k_tiles(
            static_cast<int>(ceil_div(shape.images * shape.axes[0].outputs * shape.axes[1].outputs, Patches::tile_k))) {
    for (int first = 0; first < shape.filters; first += nine_taps.tile_n) {
      const int last = std::min(first + nine_taps.tile_n, static_cast<int>(shape.filters)) - 1;
      const int channels = groups.first_channel(last) + groups.channels - groups.first_fetched(first);
      down = std::max(down, ceil_div(channels, Patches::channels));
    }
  }

  [[nodiscard]] int count() const { return down * across; }

  FilterGroups groups;
  int down = 0;
  int across;
  int k_tiles;
};

StagedPatchLoaderArguments patch_arguments(const ConvShape& shape, const FilterGroups& groups) {
  const auto& [across, down, deep] = shape.axes;
  const int apart = across.extent * down.dilation;
  StagedPatchLoaderArguments arguments{{}, window_axis(across), window_axis(down), groups};
  arguments.row_step = std::min(apart, Patches::segment_rows);
  arguments.segment_step = std::max(apart, Patches::segment_rows);
  arguments.boxes =
      ceil_div(2 * arguments.row_step + static_cast<int>(across.reach()) + Patches::tile_k, Patches::box_rows);
  return arguments;
}

TmaLoaderConfig gradient_loader(Type type) { return {{type, Order::col, nine_taps.tile_n, Patches::tile_k}}; }

Launch filter_rows_launch(Type type, int blocks) {
  constexpr int consumers = FilterRowsMainloopConfig::consumers, threads = 128 * (consumers + 1);
  const FilterRowsMainloopConfig mainloop{type};
  const Needs needs = Patches::needs() + gradient_loader(type).needs() + mainloop.needs();
  Sm90GemmConfig skeleton{.stages = 3};
  divide_registers(skeleton, consumers, needs, true);
  return {kernel_source({.entry = "heddle_filter_rows",
                         .skeleton = part_source(skeleton),
                         .parts = {part_source(SplitKScheduleConfig{{Patches::channels, nine_taps.tile_n}}),
                                   part_source(Patches{type}),
                                   part_source(gradient_loader(type)),
                                   part_source(mainloop),
                                   {"#include \"heddle/kernel/store/filter_rows.cuh\"\n", "FilterRowsStore"}},
                         .epilogues = {{"", "NoEpilogue"}},
                         .most_threads = threads,
                         .shared_bytes = skeleton.shared_bytes(needs)}),
          {static_cast<u32>(blocks)},
          threads};
}

class FilterRowsFamily final : public Family {
 public:
  FilterRowsFamily(ConvProblem problem, const runtime::DeviceInfo& device)
      : problem_(std::move(problem)), device_(device) {}

  void list(Ranking& ranking) const override {
    if (ranking.exhaustive() ? !can_run() : !prefers_filter_rows(problem_, device_)) return;
    const FilterTiles tiles(problem_.shape);
    // These fill the device a whole number of times, or for a small problem only in part.
    std::optional<int> splits;
    for (const int quarters : {1, 2, 4, 8, 12, 16, 24}) {
      const int fitting = std::clamp(quarters * device_.sm_count / 4 / tiles.count(), 1, tiles.k_tiles);
      if (std::exchange(splits, fitting) != fitting)
        ranking.offer(predict_us(tiles, fitting), [&] { return exchange_splits({}, splits); });
    }
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (!PlanWords::has_flag(text, "filter_rows")) return std::nullopt;
    const char* const operation = name_of(problem_.shape.pass);
    if (!can_run())
      refuse_plan(operation,
                  {"filter_rows is for Hopper, and the gradient of 3x3 filters whose output has the input's extents"});
    std::optional<int> splits;
    exchange_splits({text, "576x64,filter_rows,splits=8"}, splits);
    const FilterTiles tiles(problem_.shape);
    if (splits == 0 || splits > max_extent / tiles.count())
      refuse_plan(operation, {"the grid cannot have so many splits"});
    Plan plan = plan_with(tiles, std::clamp(splits.value_or(device_.sm_count / tiles.count()), 1, tiles.k_tiles));
    plan.stand_in = [same = plan] { return same; };  // Its kernels depend on no size.
    return plan;
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (prefers_filter_rows(problem_, device_)) plan_with(FilterTiles(problem_.shape), 1).add_kernels_to(sources);
  }

 private:
  [[nodiscard]] bool can_run() const { return problem_.own_kernel == OwnKernel::filter_rows && device_.arch == 90; }

  [[nodiscard]] double predict_us(const FilterTiles& tiles, int splits) const {
    constexpr double k_tile_us = 2, block_us = 4;
    const auto waves = static_cast<double>(ceil_div(std::int64_t{tiles.count()} * splits, device_.sm_count));
    return waves * (block_us + k_tile_us * ceil_div(tiles.k_tiles, splits)) +
           PartialGradients(problem_, splits).sum_us();
  }

  [[nodiscard]] Plan plan_with(const FilterTiles& tiles, int splits) const {
    std::optional<int> chosen = splits;
    Plan plan{.text = exchange_splits({}, chosen),
              .predicted_us = predict_us(tiles, splits),
              .family = KernelFamily::hopper,
              .launches = {filter_rows_launch(problem_.type, tiles.count() * splits)},
              .problem = problem_};
    const PartialGradients partials(problem_, splits);
    partials.add_to(plan);
    const auto down = static_cast<u32>(tiles.down), across = static_cast<u32>(tiles.across);
    // A job's slot is its split, since the store finds the tile's place within that.
    const SplitKScheduleArguments schedule{.raster = {down, across, down, across},
                                           .tiles = Divisor(down * across),
                                           .k_tiles = tiles.k_tiles,
                                           .units_per_range = tiles.k_tiles / splits,
                                           .longer_ranges = tiles.k_tiles % splits,
                                           .slots_per_tile = 0};
    plan.queue = [=, x_box = Patches{problem_.type}.box(), y_box = gradient_loader(problem_.type).box()](
                     Queue& queue, const std::any& any_call) {
      const ConvCall& call = *std::any_cast<const ConvCall*>(any_call);
      constexpr char no_arguments = 0;
      StagedPatchLoaderArguments patches = patch_arguments(call.shape, tiles.groups);
      patches.map = queue.encode(x_box, call.x.storage());
      Parameters parameters;
      parameters.add(schedule);
      parameters.add(patches);
      parameters.add(TmaLoaderArguments{.map = queue.encode(y_box, call.y.storage().transposed()),
                                        .has_map = true,
                                        .prefetches = queue.starts_early()});
      parameters.add(no_arguments);
      parameters.add(FilterRowsStoreArguments{reinterpret_cast<float*>(queue.workspace(0)), partials.pitch(),
                                              tiles.groups, static_cast<int>(call.shape.filters)});
      parameters.add(no_arguments);
      queue.launch(parameters);
      partials.queue_sum(queue, call);
    };
    plan.summary = [=] {
      return fmt::format(
          "Hopper kernel, with a consumer for each row of the filters, whose taps share a patch of pixels\n"
          "tiles of 64 channels by 64 filters: {}, each split into {} through the workspace",
          tiles.count(), splits);
    };
    return plan;
  }

  ConvProblem problem_;
  const runtime::DeviceInfo& device_;
};

}  // namespace

bool suits_filter_rows(const ConvCall& call) {
  const ConvShape& shape = call.shape;
  if (shape.pass != ConvPass::weight_gradient || call.x.spatial_axes != 2 || bits(call.x.type) != 16) return false;
  const auto has_three_taps = [](const ConvAxis& axis) { return axis.taps == Patches::side && axis.keeps_extent(); };
  const auto suits_tma = [](const Images& images) {
    return images.even_pitch(true) && !is_empty(images.storage()) && alignment(images.storage(), Order::row) == 16;
  };
  const auto& [across, down, deep] = shape.axes;
  return has_three_taps(across) && has_three_taps(down) && across.reach() <= Patches::most_reach &&
         call.x.pixels() + down.reach() * across.extent < max_extent / 2 && suits_tma(call.x) && suits_tma(call.y) &&
         allows_hopper(call) && PartialGradients::suit(call);
}

bool prefers_filter_rows(const ConvProblem& problem, const runtime::DeviceInfo& device) {
  const std::int64_t widest_tile = problem.layout.bands.cols > 0 ? problem.layout.bands.cols : problem.shape.filters;
  return problem.own_kernel == OwnKernel::filter_rows && device.arch == 90 && widest_tile <= nine_taps.tile_n;
}

std::unique_ptr<Family> filter_rows_family(const ConvProblem& problem, const runtime::DeviceInfo& device) {
  return std::make_unique<FilterRowsFamily>(problem, device);
}

}  // namespace heddle::ops
