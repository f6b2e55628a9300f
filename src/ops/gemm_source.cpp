// A plan as the few lines of source that NVRTC compiles.
#include <fmt/format.h>

#include "ops/source.hpp"

namespace heddle::ops {
namespace {

using ops::spell;

const char* spell(Scaling scaling) { return pick(scaling, {"Scaling::none", "Scaling::uniform", "Scaling::each"}); }

std::string spell(const RowMapForm& map) { return fmt::format("{{{}, {}, {}}}", map.axes, map.indexed, map.alignment); }

std::string spell(const Repack& repack) {
  return fmt::format("Repack{{{}, {}, {}, {}}}", repack.element_bytes, spell(repack.from), spell(repack.to),
                     repack.line_bytes);
}

/// Declares the type `Epilogue`.
std::string declare_epilogue(const GemmProblem& problem) {
  if (problem.formula != nullptr) return problem.formula->definition("Epilogue") + using_namespaces;
  const LinearForm& form = problem.linear;
  return fmt::format(
      "#include \"heddle/kernel/linear_epilogue.cuh\"\n{}"
      "using Epilogue = LinearEpilogue<LinearForm{{.output = {}, .in_double = {}, .reads_c = {}, .c = {}, "
      ".c_order = {}, .c_is_row = {}, .a_scale = {}, .b_scale = {}}}>;\n",
      using_namespaces, spell(form.output), form.in_double, form.reads_c, spell(form.c), spell(form.c_order),
      form.c_is_row, spell(form.a_scale), spell(form.b_scale));
}

/// A kernel class that takes its arguments and an epilogue.
struct KernelClass {
  const char* file;
  const char* name;  ///< Of its configuration. With "Kernel" it names the class.
  const char* arguments;
  std::string fields;
  int threads = 0;
  int shared_bytes = 0;
  int blocks_per_sm = 1;
};

runtime::KernelSource source_of(const KernelClass& kernel, const GemmProblem& problem) {
  return {.text = fmt::format(
              "#include \"heddle/kernel/{0}.cuh\"\n{1}constexpr {2} config{{{3}}};\n"
              "extern \"C\" __global__ void __launch_bounds__({4}, {6})\n"
              "heddle_{0}(const __grid_constant__ {5} arguments, const __grid_constant__ Epilogue epilogue) {{\n"
              "  {2}Kernel<config>::run(arguments, epilogue);\n}}\n",
              kernel.file, declare_epilogue(problem), kernel.name, kernel.fields, kernel.threads, kernel.arguments,
              kernel.blocks_per_sm),
          .entry = std::string("heddle_") + kernel.file,
          .shared_bytes = kernel.shared_bytes};
}

KernelClass class_of(const HopperGemm& kernel) {
  // A higher bound keeps ptxas from taking the registers that the kernel means to leave.
  const int bound = kernel.consumers != 2 || kernel.trades_registers()             ? kernel.threads()
                    : kernel.consumer_rows() == 64 && kernel.sum_registers() <= 64 ? 640
                                                                                   : 512;
  return {"hopper_gemm",
          "HopperGemm",
          "HopperGemmArguments",
          fmt::format(".form = {}, .promotes = {}, .plain_stores = {}, .combs = {}, .im2col = {}, .consumers = {}, "
                      ".teamwork = Teamwork::{}, "
                      ".cluster_m = {}, .cluster_n = {}, .cluster_k = {}, .stages = {}, .lag = {}, .strip_width = {}, "
                      ".store_depth = {}, .deferred_strips = {}, .epilogue_registers = {}",
                      spell(kernel.form), kernel.promotes, kernel.plain_stores, kernel.combs, kernel.im2col,
                      kernel.consumers, pick(kernel.teamwork, {"rows", "tiles", "slices"}), kernel.cluster_m,
                      kernel.cluster_n, kernel.cluster_k, kernel.stages, kernel.lag, kernel.strip_width,
                      kernel.store_depth, kernel.deferred_strips, kernel.epilogue_registers),
          bound,
          kernel.shared_bytes()};
}

KernelClass class_of(const AmpereGemm& kernel) {
  const MmaAtom& atom = kernel.atom;
  return {"ampere_gemm",
          "AmpereGemm",
          "AmpereGemmArguments",
          fmt::format(".form = {}, .atom = {{MmaAtom::Kind::{}, {}, {}, {}, {}, {}, {}}}, .a_alignment = {}, "
                      ".b_alignment = {}, .tile_k = {}, .warps_m = {}, .warps_n = {}, .slices = {}, .stages = {}, "
                      ".staged = {}",
                      spell(kernel.form), pick(atom.kind, {"fma", "mma"}), atom.m, atom.n, atom.k, spell(atom.c),
                      spell(atom.a), spell(atom.b), kernel.a_alignment, kernel.b_alignment, kernel.tile_k,
                      kernel.warps_m, kernel.warps_n, kernel.slices, kernel.stages, kernel.staged),
          kernel.threads(),
          kernel.shared_bytes(),
          kernel.blocks_per_sm};
}

KernelClass class_of(const SumOfRuns& kernel, bool has_formula) {
  return {"sum_of_runs",
          "SumOfRuns",
          "GemmOutput",
          fmt::format(".form = {}, .piece_size = {}, .ways = {}", spell(kernel.form), kernel.piece_size, kernel.ways),
          32 * SumOfRuns::warps,
          0,
          has_formula ? 1 : 4};
}

}  // namespace

std::string spell(const GemmForm& form) {
  return fmt::format(
      "{{.a = {}, .b = {}, .output = {}, .a_order = {}, .b_order = {}, .d_order = {}, .swapped = {}, .tile_m = {}, "
      ".tile_n = {}, .sharing = Sharing::{}, .atomic = {}, .gated = {}, .a_map = {}, .d_map = {}}}",
      spell(form.a), spell(form.b), spell(form.output), spell(form.a_order), spell(form.b_order), spell(form.d_order),
      form.swapped, form.tile_m, form.tile_n, pick(form.sharing, {"none", "some", "all"}), form.atomic, form.gated,
      spell(form.a_map), spell(form.d_map));
}

runtime::KernelSource repack_source(const Repacking& first, const Repacking& second) {
  // An operand that stays where it is gets no blocks, so any configuration will do for it.
  const Repack a = (first.bytes > 0 ? first : second).config;
  const Repack b = (second.bytes > 0 ? second : first).config;
  return {
      .text = fmt::format("#include \"heddle/kernel/repack.cuh\"\n{}"
                          "extern \"C\" __global__ void __launch_bounds__(Repack::threads)\n"
                          "heddle_repack(const __grid_constant__ RepackJob a, const __grid_constant__ RepackJob b) {{\n"
                          "  repack<{}, {}>(a, b);\n}}\n",
                          using_namespaces, spell(a), spell(b)),
      .entry = "heddle_repack"};
}

std::vector<runtime::KernelSource> kernel_sources(const GemmPlan& plan) {
  std::vector<runtime::KernelSource> sources;
  if (plan.problem.empty()) return sources;
  if (plan.repacks()) sources.push_back(repack_source(plan.a, plan.b));
  const auto* const hopper = std::get_if<HopperGemm>(&plan.kernel);
  const auto add = [&](const KernelClass& kernel) {
    sources.push_back(source_of(kernel, plan.problem));
    sources.back().leaves_room = hopper != nullptr && (hopper->shares_sm() || plan.choice.handover > 0);
  };
  add(std::visit([](const auto& kernel) { return class_of(kernel); }, plan.kernel));
  if (plan.schedule.shared_tiles > 0) add(class_of(plan.sum_of_runs(), plan.problem.formula != nullptr));
  return sources;
}

}  // namespace heddle::ops
