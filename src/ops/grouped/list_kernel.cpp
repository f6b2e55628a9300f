// A list runs on the tile and the parts of a stand-in, which suit every size, so a new list never waits for the
// compiler. Each product's arguments travel in the kernel's parameters. They then need no workspace and no copy, and a
// captured graph keeps them.
#include "ops/grouped/list_kernel.hpp"

#include <algorithm>

#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

/// A kernel may have 32764 bytes of parameters, of which alignment can waste a few.
constexpr std::size_t parameter_bytes = 32000;
constexpr std::size_t most_products = 64;
/// Even the smallest tile then leaves a product fewer tiles than a schedule can count.
constexpr std::int64_t most_elements = std::int64_t{1} << 35;

struct ListKernel {
  GemmProblem layer;
  GemmChoice choice;
  GemmFrame frame;
  ProductKernel product;
  KernelFamily family;
  std::size_t capacity;
};

std::optional<ListKernel> kernel_for(const ListProblem& problem, const runtime::DeviceInfo& device) {
  GemmProblem layer = problem.layer;
  layer.m = layer.n = layer.k = 4096;  // The parts are to be those of a product with many tiles.
  const auto capacity = [&](std::size_t loader_bytes, std::size_t store_bytes) {
    const std::size_t epilogue_bytes = layer.formula != nullptr ? sizeof(FormulaArguments) : sizeof(LinearArguments);
    const std::size_t each = sizeof(DenseScheduleArguments) + 2 * loader_bytes + store_bytes + epilogue_bytes;
    return std::min(parameter_bytes / each, most_products);
  };
  if (layer.family != KernelFamily::ampere && !check_sm90(layer, device)) {
    if (const auto kernel = sm90_stand_in({}, layer, device); kernel && !kernel->frame.repacks()) {
      return ListKernel{layer,
                        kernel->choice,
                        kernel->frame,
                        product_kernel(*kernel, layer),
                        KernelFamily::hopper,
                        capacity(sizeof(TmaLoaderArguments), sizeof(UnalignedStoreArguments))};
    }
  }
  const auto kernel = layer.family == KernelFamily::hopper ? std::nullopt : sm80_stand_in({}, layer, device);
  if (!kernel || kernel->frame.repacks()) return std::nullopt;
  return ListKernel{layer,
                    kernel->choice,
                    kernel->frame,
                    product_kernel(*kernel, layer),
                    KernelFamily::ampere,
                    capacity(sizeof(CpAsyncLoaderArguments), sizeof(OutputArguments))};
}

Launch launch_of(const ListKernel& kernel) {
  const auto listed = [&](const char* name, const PartSource& part) {
    return PartSource{"#include \"heddle/kernel/gemm/listed.cuh\"\n", name, std::to_string(kernel.capacity)} += part;
  };
  const ProductKernel& product = kernel.product;
  return {kernel_source({.entry = "heddle_gemm_list",
                         .skeleton = product.skeleton,
                         .parts = {listed("ListedSchedule", part_source(kernel.frame.schedule.part)),
                                   listed("ListedLoader", product.load_a), listed("ListedLoader", product.load_b),
                                   product.mainloop, listed("ListedStore", part_source(kernel.frame.stores))},
                         .epilogues = {listed("Listed", epilogue_source(kernel.layer))},
                         .most_threads = product.most_threads,
                         .blocks_per_sm = product.blocks_per_sm,
                         .shared_bytes = product.shared_bytes}),
          {static_cast<u32>(kernel.frame.schedule.at_once)},
          product.threads};
}

/// Adds the parameters that the stock kernel would get for this product alone.
void add_arguments(Parameters& parameters, const Queue& queue, const ListKernel& kernel, const StoreArguments& stores,
                   const ListedProduct& listed) {
  const GemmCall& call = listed.call;
  const GemmProblem problem = for_any_size(listed.problem);
  ConstMatrixView a = call.a, b = call.b.transposed(), d = call.d;
  if (kernel.choice.swapped) {
    std::swap(a, b);
    d = d.transposed();
  }
  TileSchedule schedule = kernel.frame.schedule;
  GemmChoice choice = kernel.choice;
  choice.raster_rows = choice.raster_cols = std::nullopt;
  schedule.k_tiles = static_cast<int>(ceil_div(problem.k, kernel.product.tile_k));
  if (const Refusal why = lay_out_schedule(schedule, choice, problem)) refuse_plan("gemm_list", why);
  add_schedule_arguments(parameters, schedule, schedule.raster(), d);
  kernel.product.add_loader_arguments(parameters, queue, call, {a}, {b});
  parameters.add(char{});  // The mainloop has none.
  stores.add(parameters, queue, d, call.d_rows);
  add_epilogue_arguments(parameters, problem, call.d, call.options);
}

/// Each parameter of the list's kernel is an array of the products' own.
void queue_list(Queue& queue, const ListKernel& kernel, const StoreArguments& stores, const ListCall& call) {
  std::array<std::vector<std::byte>, 6> arrays;
  for (const ListedProduct* const product : call.products) {
    Parameters own;
    add_arguments(own, queue, kernel, stores, *product);
    for (std::size_t i = 0; i < arrays.size(); ++i) arrays[i].insert(arrays[i].end(), own[i].begin(), own[i].end());
  }
  std::array<void*, arrays.size()> pointers = {};
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    arrays[i].resize(arrays[i].size() / call.products.size() * kernel.capacity);
    pointers[i] = arrays[i].data();
  }
  queue.launch(pointers.data());
}

class ListFamily final : public Family {
 public:
  ListFamily(const ListProblem& problem, const runtime::DeviceInfo& device)
      : problem_(problem), kernel_(kernel_for(problem, device).value()) {}

  void list(Ranking& ranking) const override {
    ranking.offer(0, [] { return "list"; });
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    Plan plan{
        .text = std::string(text), .family = kernel_.family, .launches = {launch_of(kernel_)}, .problem = problem_};
    plan.queue = [kernel = kernel_, stores = StoreArguments(kernel_.frame.stores)](Queue& queue, const std::any& call) {
      queue_list(queue, kernel, stores, *std::any_cast<const ListCall*>(call));
    };
    return plan;
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& /*sources*/) const override {}

 private:
  ListProblem problem_;
  ListKernel kernel_;
};

}  // namespace

std::size_t capacity_for(const GemmProblem& problem, const runtime::Device& device) {
  const bool keeps_k_whole = problem.reduce == ShareK::automatic || problem.reduce == ShareK::none;
  if (!keeps_k_whole || problem.sum_order == SumOrder::batch_invariant || problem.batch != 1 || problem.k == 0 ||
      problem.mapped() || problem.gated() || problem.block_scaled() || problem.quantized || problem.has_reductions() ||
      problem.microscaled || problem.family == KernelFamily::blackwell || problem.m * problem.n > most_elements)
    return 0;
  const ListProblem list{without_sizes(problem)};
  return remembered<std::size_t>(device, list, [&] {
    const std::optional<ListKernel> kernel = kernel_for(list, device.info());
    return kernel ? kernel->capacity : 0;
  });
}

Planner planner_for(const ListProblem& problem, const runtime::DeviceInfo& device) {
  Planner planner{"gemm_list", device, [] { return std::string(); }};
  planner.families.push_back(std::make_unique<ListFamily>(problem, device));
  return planner;
}

}  // namespace heddle::ops
