#include "ops/conv/phases.hpp"

#include <algorithm>

#include "heddle/kernel/conv/phases.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

Launch launch_for_all_phases(const Sm90Kernel& kernel, const ProductKernel& product, const GemmProblem& mean) {
  const auto wrapped = [](const char* name, const PartSource& part, std::string count = {}) {
    return PartSource{"#include \"heddle/kernel/conv/phases.cuh\"\n", name, std::move(count)} += part;
  };
  const int cluster = kernel.choice.cluster_blocks();
  return {kernel_source({.entry = "heddle_conv_phases",
                         .skeleton = product.skeleton,
                         .parts = {wrapped("PhasedSchedule", part_source(kernel.frame.schedule.part)),
                                   wrapped("ListedLoader", product.load_a, "joined_phases"),
                                   wrapped("ListedLoader", product.load_b, "joined_phases"), product.mainloop,
                                   wrapped("PhasedStore", part_source(kernel.frame.stores))},
                         .epilogues = {epilogue_source(mean)},
                         .most_threads = product.most_threads,
                         .shared_bytes = product.shared_bytes}),
          {static_cast<u32>(kernel.frame.schedule.clusters * cluster)},
          product.threads,
          cluster};
}

struct PhasesLauncher {
  GemmProblem mean;
  ProductKernel product;
  StoreArguments stores;
  PhasedScheduleArguments<> schedule;

  /// The loaders and the store each get an array of the phases' own arguments.
  void operator()(Queue& queue, const std::any& any_call) const {
    const auto& phases = *std::any_cast<const std::vector<GemmCall>*>(any_call);
    const GemmCall& longest = *std::ranges::max_element(phases, {}, [](const GemmCall& call) { return call.a.cols; });
    std::array<std::vector<std::byte>, 3> arrays;
    for (const GemmCall& phase : phases) {
      const GemmCall& loaded = phase.a.cols > 0 ? phase : longest;  // With no taps it loads nothing, so any will do.
      Parameters own;
      product.add_loader_arguments(own, queue, loaded, {loaded.a}, {loaded.b.transposed()});
      stores.add(own, queue, phase.d, phase.d_rows);
      for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i].insert(arrays[i].end(), own[i].begin(), own[i].end());
    }
    Parameters shared;
    shared.add(schedule);
    shared.add(char{});  // The mainloop has none.
    add_epilogue_arguments(shared, mean, longest.d, longest.options);
    void** const others = shared.pointers();
    std::array pointers = {others[0], static_cast<void*>(arrays[0].data()), static_cast<void*>(arrays[1].data()),
                           others[1], static_cast<void*>(arrays[2].data()), others[2]};
    queue.launch(pointers.data());
  }
};

}  // namespace

bool can_join_phases(const ConvProblem& problem, const runtime::DeviceInfo& device) {
  const auto suits = [](const GemmProblem& phase) {
    // Where threads might gather a phase's windows, its stand-in could add in another order.
    const bool loads = phase.k == 0 || (phase.windows.suit_tma && !im2col_pads_taps(phase) && phase.b.alignment == 16);
    return loads && phase.d_suits_im2col && phase.reduce <= ShareK::none && !phase.gated();
  };
  return problem.layout.has_four_phases && device.arch == 90 && std::ranges::all_of(problem.products, suits);
}

GemmProblem mean_phase(const ConvProblem& problem) {
  GemmProblem mean = problem.main_product();
  mean.windows.taps = std::max<std::int64_t>(problem.shape.taps() / joined_phases, 1);
  mean.k = mean.windows.taps * problem.layout.bands.channels;
  mean.windows.patch_taps = {};
  mean.windows.overlap *= joined_phases;
  return mean;
}

Plan plan_for_all_phases(const ConvProblem& problem, std::string_view text, const runtime::DeviceInfo& device) {
  const GemmProblem mean = mean_phase(problem);
  const char* const operation = name_of(problem.shape.pass);
  Sm90Kernel kernel{read_sm90_choice(text)};
  if (const Refusal why = configure(kernel, mean, device)) refuse_plan(operation, why);
  if (kernel.choice.share_k() != ShareK::none || kernel.threads_gather() || kernel.frame.repacks())
    refuse_plan(operation, {"phases that share a launch neither split K nor repack, and TMA gathers their windows"});
  const ProductKernel product = product_kernel(kernel, mean);
  const TileSchedule& tiles = kernel.frame.schedule;
  PhasedScheduleArguments<> schedule{{tiles.raster(), static_cast<u32>(tiles.whole_tiles)}};
  for (int i = 0; i < joined_phases; ++i) {
    const std::int64_t taps = problem.products[i].k / problem.layout.bands.channels;
    schedule.k_tiles[i] = static_cast<int>(taps * ceil_div(problem.layout.bands.channels, product.tile_k));
  }
  Plan plan = plan_of(kernel, mean, device);
  plan.predicted_us *= joined_phases;
  plan.launches = {launch_for_all_phases(kernel, product, mean)};
  plan.queue = PhasesLauncher{mean, product, StoreArguments(kernel.frame.stores, product.subtile_spacing), schedule};
  return plan;
}

}  // namespace heddle::ops
