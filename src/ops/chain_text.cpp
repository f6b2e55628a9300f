// A chain's plan in words: for people, for `parse_plan`, and for NVRTC.
#include "ops/chain_plan.hpp"
#include "ops/plan_words.hpp"
#include "ops/source.hpp"

namespace heddle::ops {
namespace {

constexpr std::string_view two_gemms_word = "gemms";
constexpr PlanField<ChainChoice> fields[] = {{"chunk", &ChainChoice::chunk},
                                             {"ampere", &ChainChoice::ampere},
                                             {"shared", &ChainChoice::shared},
                                             {"keep", &ChainChoice::keep},
                                             {"step", &ChainChoice::step_bytes},
                                             {"blocks", &ChainChoice::blocks},
                                             {"cluster", &ChainChoice::cluster},
                                             {"interleave", &ChainChoice::interleave},
                                             {"defer", &ChainChoice::deferred},
                                             {"x", &ChainChoice::x_stages},
                                             {"w", &ChainChoice::w0_stages, &ChainChoice::w1_stages},
                                             {"stores", &ChainChoice::store_depth},
                                             {"warps", &ChainChoice::warps_m, &ChainChoice::warps_n},
                                             {"lead", &ChainChoice::lead}};

std::string describe(const ChainForm& form, const char* family, const std::string& threads, int shared_bytes) {
  const char* const weights[2][2] = {{"W0 and W1 stream through", "W0 streams through and W1 stays in"},
                                     {"W1 streams through and W0 stays in", "W0 and W1 stay in"}};
  return fmt::format(
      "one {} kernel, with the intermediate in {}\n"
      "tiles of {} rows, the inner width in {} of {}, and Y in {} of {}\n"
      "{} shared memory{}\n{}, {} KiB of shared memory",
      family, form.through_shared ? "shared memory" : "registers", form.first.tile_m, counted(form.chunks(), "chunk"),
      form.chunk(), counted(form.pieces, "piece"), form.second.tile_n, weights[form.keeps_w0][form.keeps_w1],
      form.chunks() > 1 && !form.keeps_x ? "; X is fetched again for each chunk" : "", threads, shared_bytes / 1024);
}

std::string spell(const ChainForm& form) {
  return fmt::format(
      "{{.first = {}, .second = {}, .tile_k = {}, .steps = {}, .inner = {}, .pieces = {}, .through_shared = {}, "
      ".reads_rows = {}, .keeps_x = {}, .keeps_w0 = {}, .keeps_w1 = {}, .x_stages = {}, .w0_stages = {}, "
      ".w1_stages = {}}}",
      ops::spell(form.first), ops::spell(form.second), form.tile_k, form.steps, form.inner, form.pieces,
      form.through_shared, form.reads_rows, form.keeps_x, form.keeps_w0, form.keeps_w1, form.x_stages, form.w0_stages,
      form.w1_stages);
}

std::string declare_epilogue(const GemmProblem& product, const char* name) {
  if (product.formula != nullptr) return product.formula->definition(name);
  return fmt::format("using {} = heddle::detail::NoEpilogue;\n", name);
}

/// `name` is that of the configuration, and starts those of the kernel's class and arguments.
template <class Config>
runtime::KernelSource source_of(const Config& kernel, const char* file, const char* name,
                                const std::string& more_fields, int blocks_per_sm, const ChainProblem& problem) {
  return {.text = fmt::format("#include \"heddle/kernel/{0}.cuh\"\n{1}{2}{8}"
                              "constexpr {3} config{{.form = {4}, {5}}};\n"
                              "extern \"C\" __global__ void __launch_bounds__({6}, {7})\n"
                              "heddle_{0}(const __grid_constant__ {3}Arguments arguments, const __grid_constant__ G g, "
                              "const __grid_constant__ F f) {{\n  {3}Kernel<config>::run(arguments, g, f);\n}}\n",
                              file, declare_epilogue(problem.first, "G"), declare_epilogue(problem.second, "F"), name,
                              spell(kernel.form), more_fields, kernel.threads(), blocks_per_sm, using_namespaces),
          .entry = std::string("heddle_") + file,
          .shared_bytes = kernel.shared_bytes()};
}

}  // namespace

std::string to_string(const ChainPlan& plan) {
  return plan.route() == ChainRoute::two_gemms ? std::string(two_gemms_word) : write_choice(plan.choice, fields);
}

ChainPlan parse_plan(std::string_view words, const ChainProblem& problem, const runtime::DeviceInfo& device) {
  if (words == two_gemms_word) return plan_two_gemms(problem, device);
  ChainPlan plan{problem, read_choice(words, fields, "'gemms', or as 128x64,chunk=128,keep=7")};
  if (const Refusal why = complete(plan, device)) throw Error(text("chain: the plan is illegal: ", why));
  return plan;
}

std::string summary(const ChainPlan& plan) {
  if (plan.problem.first.empty() && plan.problem.second.empty()) return "nothing to compute";
  std::string lines;
  if (const auto* const both = std::get_if<TwoGemms>(&plan.kernel)) {
    lines = fmt::format("two GEMMs, with the intermediate in the workspace\nfirst  {}\nsecond {}",
                        to_string(both->first), to_string(both->second));
  } else if (const auto* const hopper = std::get_if<HopperChain>(&plan.kernel)) {
    lines =
        describe(hopper->form, "Hopper", counted(hopper->consumers(), "consumer warpgroup"), hopper->shared_bytes());
  } else {
    const auto& ampere = std::get<AmpereChain>(plan.kernel);
    lines = describe(ampere.form, "Ampere", fmt::format("{}x{} warps", ampere.warps_m, ampere.warps_n),
                     ampere.shared_bytes());
  }
  if (plan.tiles > 0) lines += fmt::format("\n{} on {}", counted(plan.tiles, "tile"), counted(plan.blocks, "block"));
  if (plan.choice.cluster > 1) lines += ", in pairs that share their loads of the weights";
  for (const auto& [name, copy] : {std::pair{"X", &plan.x}, {"W0", &plan.w0}, {"W1", &plan.w1}}) {
    if (copy->bytes > 0) lines += fmt::format("\n{} is repacked first", name);
  }
  if (plan.workspace_bytes > 0) lines += fmt::format("\n{} KiB of workspace", ceil_div(plan.workspace_bytes, 1024));
  return lines;
}

std::vector<runtime::KernelSource> kernel_sources(const ChainPlan& plan) {
  std::vector<runtime::KernelSource> sources;
  if (plan.x.bytes > 0) sources.push_back(repack_source(plan.x, {}));
  if (plan.w0.bytes + plan.w1.bytes > 0) sources.push_back(repack_source(plan.w0, plan.w1));
  if (const auto* const both = std::get_if<TwoGemms>(&plan.kernel)) {
    sources = kernel_sources(both->first);
    for (runtime::KernelSource& source : kernel_sources(both->second)) sources.push_back(std::move(source));
  } else if (const auto* const hopper = std::get_if<HopperChain>(&plan.kernel)) {
    const std::string more = fmt::format(
        ".plain_stores = {}, .cluster = {}, .store_depth = {}, .interleaves = {}, .deferred_strips = {}",
        hopper->plain_stores, hopper->cluster, hopper->store_depth, hopper->interleaves, hopper->deferred_strips);
    sources.push_back(source_of(*hopper, "hopper_chain", "HopperChain", more, 1, plan.problem));
  } else {
    const auto& ampere = std::get<AmpereChain>(plan.kernel);
    const std::string more =
        fmt::format(".warps_m = {}, .warps_n = {}, .lead = {}", ampere.warps_m, ampere.warps_n, ampere.lead);
    sources.push_back(source_of(ampere, "ampere_chain", "AmpereChain", more, ampere.blocks_per_sm, plan.problem));
  }
  return sources;
}

}  // namespace heddle::ops
