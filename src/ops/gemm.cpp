// Launches a plan's kernels, and remembers the plan of each problem.
#include "ops/gemm.hpp"

#include <algorithm>
#include <utility>

#include "ops/launch.hpp"
#include "ops/views.hpp"

namespace heddle::ops {
namespace {

/// Everything about a call that does not depend on addresses or scalars.
struct Prepared {
  GemmPlan plan;
  const runtime::Kernel* repack = nullptr;
  const runtime::Kernel* product = nullptr;
  const runtime::Kernel* sum_of_runs = nullptr;
  TmaBox a_box = {};
  TmaBox b_box = {};
  TmaBox d_box = {};
};

Prepared prepare(runtime::Device& device, const GemmPlan& plan) {
  Prepared prepared{plan};
  const std::vector<runtime::KernelSource> sources = kernel_sources(plan);
  if (sources.size() > 1) device.prepare(sources);
  if (plan.repacks()) prepared.repack = &device.kernel(sources.front());
  prepared.product = &device.kernel(sources[plan.repacks() ? 1 : 0]);
  if (plan.schedule.shared_tiles > 0) prepared.sum_of_runs = &device.kernel(sources.back());
  if (const auto* const kernel = std::get_if<HopperGemm>(&plan.kernel)) {
    prepared.a_box = tma_box(kernel->a_layout(), bits(kernel->form.a), kernel->cluster_n).box;
    prepared.b_box = tma_box(kernel->b_layout(), bits(kernel->form.b), kernel->cluster_m).box;
    prepared.d_box = tma_box(kernel->strip_layout(), bits(kernel->form.output)).box;
  }
  return prepared;
}

LinearArguments linear_arguments(const GemmProblem& problem, const ConstMatrixView& d, const GemmOptions& options) {
  const auto factor = [](double value) { return Factor{value, static_cast<float>(value)}; };
  const double alpha = problem.k > 0 ? options.alpha : 1;  // An empty sum is 0, even if alpha is not finite.
  return {.alpha = factor(alpha),
          .beta = factor(options.beta),
          .alpha_is_one = alpha == 1,
          .c = argument(options.c.value_or(d)),
          .a_scale = argument(options.a_scale.value_or(ConstMatrixView{})),
          .b_scale = argument(options.b_scale.value_or(ConstMatrixView{}))};
}

HopperGemmArguments hopper_arguments(runtime::Device& device, const Prepared& prepared, const ConstMatrixView& a,
                                     const ConstMatrixView& b, const ConstMatrixView& d, const GemmOutput& output) {
  const GemmPlan& plan = prepared.plan;
  const auto& kernel = std::get<HopperGemm>(plan.kernel);
  const bool multiplies = plan.problem.k > 0;
  const auto reach = static_cast<int>(kernel.sends_strips() ? tma_reach(d, kernel.form.d_order) : 0);
  return {.a = multiplies ? encode(device, prepared.a_box, a) : TensorMap{},
          .b = multiplies ? encode(device, prepared.b_box, b) : TensorMap{},
          .d = reach > 0 ? encode(device, prepared.d_box, d) : TensorMap{},
          .output = output,
          .a_is_batched = argument(a).batch_stride != 0,
          .b_is_batched = argument(b).batch_stride != 0,
          .a_is_read_once = (plan.choice.evict & 1) != 0,
          .b_is_read_once = (plan.choice.evict & 2) != 0,
          .tma_reach = reach,
          .strip_spacing = plan.choice.strip_spacing,
          .prefetch_steps = plan.choice.prefetch};
}

template <class EpilogueArguments>
void launch(runtime::Device& device, const Prepared& prepared, ConstMatrixView a, ConstMatrixView b, MatrixView d,
            const GemmOptions& options, const EpilogueArguments& epilogue) {
  const GemmPlan& plan = prepared.plan;
  check_workspace(plan.workspace_bytes, a, b, d, options);
  const WorkspaceInUse workspace(device, plan.workspace_bytes, options.workspace, options.stream);
  const auto start = [&](const runtime::Kernel* kernel, u32 blocks, int threads, int cluster,
                         const auto&... arguments) {
    const runtime::Launch config{.grid = {blocks * static_cast<u32>(cluster)},
                                 .block = {static_cast<u32>(threads)},
                                 .cluster = {static_cast<u32>(cluster)},
                                 .dependent = device.info().arch >= 90,
                                 .stream = options.stream};
    runtime::launch(device, *kernel, config, arguments...);
  };

  if (plan.schedule.atomic) device.clear_on(options.stream, workspace.at(0), plan.partial_sum_bytes);
  b = b.transposed();
  if (plan.repacks()) {
    const RepackJob first = repack_job(plan.a, a, plan.problem.a.batched, workspace);
    const RepackJob second = repack_job(plan.b, b, plan.problem.b.batched, workspace);
    start(prepared.repack, first.blocks + second.blocks, Repack::threads, 1, first, second);
  }

  if (plan.form().swapped) {
    std::swap(a, b);
    d = d.transposed();
  }
  const GemmOutput output{argument(d), plan.schedule, plan.partial_sum_bytes > 0 ? workspace.at(0) : nullptr};
  const auto workers = static_cast<u32>(plan.workers);
  if (const auto* const kernel = std::get_if<HopperGemm>(&plan.kernel)) {
    start(prepared.product, workers, kernel->threads(), kernel->cluster_blocks(),
          hopper_arguments(device, prepared, a, b, d, output), epilogue);
  } else {
    start(prepared.product, workers, std::get<AmpereGemm>(plan.kernel).threads(), 1,
          AmpereGemmArguments{argument(a), argument(b), output}, epilogue);
  }

  if (plan.schedule.shared_tiles > 0) {
    const u32 blocks = plan.schedule.shared_tiles * static_cast<u32>(plan.sum_of_runs().blocks_per_tile());
    start(prepared.sum_of_runs, blocks, 32 * SumOfRuns::warps, 1, output, epilogue);
  }
}

void launch(runtime::Device& device, const Prepared& prepared, const ConstMatrixView& a, const ConstMatrixView& b,
            const MatrixView& d, const GemmOptions& options) {
  const GemmProblem& problem = prepared.plan.problem;
  if (problem.formula != nullptr) {
    launch(device, prepared, a, b, d, options, formula_arguments(problem, d, options));
  } else {
    launch(device, prepared, a, b, d, options, linear_arguments(problem, d, options));
  }
}

/// Its kernels are null until the first launch.
Prepared& remembered(const runtime::Device& device, const GemmProblem& problem) {
  return remember(device, problem, hash_of(problem), [&] { return Prepared{best_plan(problem, device.info())}; });
}

}  // namespace

void gemm(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
          const GemmOptions& options) {
  const GemmProblem problem = describe_gemm(a, b, d, options);
  if (problem.empty()) return;
  Prepared& prepared = remembered(device, problem);
  if (prepared.product == nullptr) prepared = prepare(device, prepared.plan);
  launch(device, prepared, a, b, d, options);
}

void gemm(runtime::Device& device, const GemmPlan& plan, const ConstMatrixView& a, const ConstMatrixView& b,
          const MatrixView& d, const GemmOptions& options) {
  if (describe_gemm(a, b, d, options) != plan.problem) throw Error("gemm: the plan was made for another problem");
  if (!plan.problem.empty()) launch(device, prepare(device, plan), a, b, d, options);
}

std::size_t gemm_workspace_bytes(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b,
                                 const MatrixView& d, const GemmOptions& options) {
  const GemmProblem problem = describe_gemm(a, b, d, options);
  return problem.empty() ? 0 : remembered(device, problem).plan.workspace_bytes;
}

}  // namespace heddle::ops

void heddle::gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options) {
  ops::gemm(runtime::current_gpu(), a, b, d, options);
}

std::size_t heddle::gemm_workspace_bytes(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
                                         const GemmOptions& options) {
  return ops::gemm_workspace_bytes(runtime::current_gpu(), a, b, d, options);
}
