// From a chain kernel to a plan: its text, its launches, and its stand-in.
#include <fmt/format.h>

#include "ops/chain/fused.hpp"
#include "ops/chain/two_gemms.hpp"
#include "ops/core/plan_words.hpp"
#include "ops/gemm/sm80.hpp"
#include "ops/gemm/sm90.hpp"
#include "runtime/text.hpp"

namespace heddle::ops {
namespace {

/// Plans and tuning files of every release have these words, so none may go or change its meaning.
void exchange(PlanWords& words, ChainChoice& choice) {
  words.tile(choice.tile_m, choice.tile_n);
  words.number("chunk", choice.chunk);
  words.marker("ampere", choice.ampere);
  words.flag("shared", choice.through_shared);
  words.flags("keep", {&choice.resident_w0, &choice.resident_w1, &choice.resident_x});
  words.number("step", choice.k_tile_bytes);
  words.number("blocks", choice.blocks);
  words.number("cluster", choice.cluster, 1);
  words.flag("interleave", choice.interleaves);
  words.number("defer", choice.deferred);
  words.number("x", choice.x_stages);
  words.pair("w", choice.w0_stages, choice.w1_stages);
  words.number("stores", choice.store_buffers);
  words.pair("warps", choice.warps_m, choice.warps_n);
  words.number("lead", choice.lead);
}

using Loader = std::variant<TmaLoaderConfig, CpAsyncLoaderConfig>;

/// The loaders of X, W0 and W1, in that order.
std::array<Loader, 3> loaders_of(const ChainKernel& kernel) {
  const ChainTiling& tiling = kernel.tiling();
  if (const auto* const ampere = std::get_if<Sm80ChainConfig>(&kernel.skeleton)) {
    const auto loader = [&](const OperandTile& tile) { return CpAsyncLoaderConfig{tile, 16, ampere->threads()}; };
    return {loader(tiling.x), loader(tiling.w0), loader(tiling.w1)};
  }
  const int cluster = kernel.choice.cluster;
  // L2 fetches a k-tile's neighbour along with it, and must not drop that before its turn, so X may be evicted early
  // only if it has a single k-tile.
  return {TmaLoaderConfig{.tile = tiling.x, .evict_first = tiling.x_loads() == 1},
          TmaLoaderConfig{tiling.w0, cluster, 1, cluster}, TmaLoaderConfig{tiling.w1, cluster, 1, cluster}};
}

Launch launch_of(const ChainKernel& kernel, const ChainProblem& problem) {
  const auto epilogue = [](const GemmProblem& product, const char* name) {
    return product.formula != nullptr ? product.formula->source(name) : PartSource{"", "NoEpilogue"};
  };
  const auto [x, w0, w1] = loaders_of(kernel);
  const int threads = std::visit([](const auto& config) { return config.threads(); }, kernel.skeleton);
  return {kernel_source(
              {.entry = kernel.choice.ampere ? "heddle_ampere_chain" : "heddle_hopper_chain",
               .skeleton = part_source(kernel.skeleton),
               .values = {{"", "int"}},
               .parts = {part_source(x), part_source(w0), part_source(w1), part_source(kernel.stores)},
               .epilogues = {epilogue(problem.first, "FirstEpilogue"), epilogue(problem.second, "SecondEpilogue")},
               .most_threads = threads,
               .blocks_per_sm = kernel.blocks_per_sm,
               .shared_bytes = kernel.shared_bytes()}),
          {static_cast<u32>(kernel.blocks)},
          threads,
          kernel.choice.cluster};
}

/// Queues the launches of one plan for any call of its problem.
class Launcher {
 public:
  Launcher(const ChainKernel& kernel, const ChainProblem& problem)
      : kernel_(kernel), problem_(problem), stores_(kernel.stores) {
    if (kernel.choice.ampere) return;
    std::ranges::transform(loaders_of(kernel), boxes_.begin(),
                           [](const Loader& loader) { return std::get<TmaLoaderConfig>(loader).box(); });
  }

  void operator()(Queue& queue, const std::any& any_call) const {
    const ChainCall& call = *std::any_cast<const ChainCall*>(any_call);
    ConstMatrixView operands[] = {call.x, call.w0.transposed(), call.w1.transposed()}, unused;
    queue_repack(queue, kernel_.repack_x, operands[0], {}, unused);
    queue_repack(queue, kernel_.repack_w0, operands[1], kernel_.repack_w1, operands[2]);

    Parameters parameters;
    parameters.add(kernel_.tiles);
    for (std::size_t i = 0; i < boxes_.size(); ++i) {
      if (kernel_.choice.ampere) {
        parameters.add(CpAsyncLoaderArguments{argument(operands[i])});
      } else {
        parameters.add(TmaLoaderArguments{queue.encode(boxes_[i], operands[i]), true, false, kernel_.tiling().inner});
      }
    }
    stores_.add(parameters, queue, call.y, {call.y});
    // A kernel with no formula takes none of these bytes.
    add_epilogue_arguments(parameters, problem_.first, {}, {.epilogue = call.options.first});
    add_epilogue_arguments(parameters, problem_.second, {}, {.epilogue = call.options.second});
    queue.launch(parameters);
  }

 private:
  ChainKernel kernel_;
  ChainProblem problem_;
  StoreArguments stores_;
  std::array<TmaBox, 3> boxes_ = {};
};

std::string summary_of(const ChainKernel& kernel, std::size_t workspace_bytes) {
  const ChainTiling& tiling = kernel.tiling();
  const char* const weights[2][2] = {{"W0 and W1 stream through", "W0 streams through and W1 stays in"},
                                     {"W1 streams through and W0 stays in", "W0 and W1 stay in"}};
  const ChainChoice& choice = kernel.choice;
  std::string lines = fmt::format(
      "one {} kernel, with the intermediate in {}\ntiles of {} rows, the inner width in {} of {}, and Y in {} of {}\n"
      "{} shared memory{}\n{}, {} KiB of shared memory\n{} on {}",
      choice.ampere ? "Ampere" : "Hopper", tiling.through_shared ? "shared memory" : "registers", choice.tile_m,
      counted(tiling.chunks(), "chunk"), tiling.chunk(), counted(tiling.y_tiles, "tile"), choice.tile_n,
      weights[tiling.resident_w0][tiling.resident_w1],
      tiling.chunks() > 1 && !tiling.resident_x ? "; X is fetched again for each chunk" : "",
      choice.ampere ? fmt::format("{}x{} warps", *choice.warps_m, *choice.warps_n)
                    : counted(choice.tile_m / 64, "consumer warpgroup"),
      kernel.shared_bytes() / 1024, counted(kernel.tiles, "tile"), counted(kernel.blocks, "block"));
  if (choice.cluster > 1) lines += ", in pairs that share their loads of the weights";
  for (const auto& [name, copy] :
       {std::pair{"X", &kernel.repack_x}, {"W0", &kernel.repack_w0}, {"W1", &kernel.repack_w1}}) {
    if (*copy) lines += fmt::format("\n{} is repacked first", name);
  }
  if (workspace_bytes > 0) lines += fmt::format("\n{} KiB of workspace", ceil_div(workspace_bytes, 1024));
  return lines;
}

/// A chain kernel adds up each product in the order of K, as does a GEMM of its family that does not split K.
std::optional<Plan> stand_in_for(const ChainProblem& problem, const runtime::DeviceInfo& device, bool ampere) {
  const auto unsplit = [&](const GemmProblem& product) -> std::optional<Plan> {
    const auto plan_if_any = [&](const auto& kernel) -> std::optional<Plan> {
      if (!kernel) return std::nullopt;
      return plan_of(*kernel, for_any_size(product), device);
    };
    return ampere ? plan_if_any(sm80_stand_in({}, product, device)) : plan_if_any(sm90_stand_in({}, product, device));
  };
  const std::optional<Plan> first = unsplit(problem.first), second = unsplit(problem.second);
  if (!first || !second) return std::nullopt;
  return two_gemms(problem, *first, *second);
}

class FusedFamily final : public Family {
 public:
  FusedFamily(const ChainProblem& problem, const runtime::DeviceInfo& device, bool ampere)
      : problem_(problem), device_(device), ampere_(ampere) {}

  void list(Ranking& ranking) const override {
    if (problem_.first.family == KernelFamily::blackwell)
      ranking.refuse({"Blackwell's kernels run a chain only as two GEMMs"});
    if (competes()) list_fused(ranking, problem_, device_, ampere_);
  }

  [[nodiscard]] std::optional<Plan> complete(std::string_view text) const override {
    if (PlanWords::has_flag(text, "ampere") != ampere_) return std::nullopt;
    ChainKernel kernel{read_chain_choice(text)};
    if (const Refusal why = configure(kernel, problem_, device_)) refuse_plan("chain", why);
    Plan plan{.text = to_text(kernel.choice),
              .predicted_us = predict_us(kernel, problem_, device_),
              .family = ampere_ ? KernelFamily::ampere : KernelFamily::hopper,
              .used_bytes = kernel.repack_x.bytes + kernel.repack_w0.bytes + kernel.repack_w1.bytes,
              .problem = problem_,
              .queue = Launcher(kernel, problem_)};
    add_repack_launch(plan, kernel.repack_x, {});
    add_repack_launch(plan, kernel.repack_w0, kernel.repack_w1);
    plan.launches.push_back(launch_of(kernel, problem_));
    plan.summary = [kernel, bytes = plan.workspace_bytes()] { return summary_of(kernel, bytes); };
    plan.stand_in = [problem = problem_, device = device_, ampere = ampere_] {
      return stand_in_for(problem, device, ampere);
    };
    return plan;
  }

  void add_stand_ins(std::vector<runtime::KernelSource>& sources) const override {
    if (!competes() || check_fusable(problem_)) return;
    if (const std::optional<Plan> plan = stand_in_for(problem_, device_, ampere_)) plan->add_kernels_to(sources);
  }

 private:
  [[nodiscard]] bool competes() const {
    const KernelFamily family = problem_.first.family;
    if (family == KernelFamily::blackwell) return false;
    const bool wants_ampere =
        family == KernelFamily::ampere || (family == KernelFamily::automatic && device_.arch != 90);
    return wants_ampere == ampere_ && problem_.route != ChainRoute::two_gemms && !problem_.empty();
  }

  ChainProblem problem_;
  const runtime::DeviceInfo& device_;
  bool ampere_;
};

}  // namespace

std::string to_text(ChainChoice choice) {
  PlanWords words;
  exchange(words, choice);
  return words.finish();
}

ChainChoice read_chain_choice(std::string_view text) {
  ChainChoice choice;
  PlanWords words(text, "'gemms', or as 128x64,chunk=128,keep=7");
  exchange(words, choice);
  words.finish();
  return choice;
}

std::unique_ptr<Family> fused_family(const ChainProblem& problem, const runtime::DeviceInfo& device, bool ampere) {
  return std::make_unique<FusedFamily>(problem, device, ampere);
}

}  // namespace heddle::ops
