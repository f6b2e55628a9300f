#include "ops/gemm/prepare.hpp"

#include <numeric>

#include "heddle/kernel/gemm/prepare_operands.hpp"
#include "ops/core/repack.hpp"
#include "ops/gemm/packed.hpp"

namespace heddle::ops {
namespace {

bool permutes(const GemmProblem& problem) { return problem.packed && problem.packed->permuted && problem.k > 0; }

/// The copy of A, at this address. Groups of rows share one matrix.
ConstMatrixView permuted_a(const GemmProblem& problem, const std::byte* data) {
  const std::int64_t pitch = aligned_pitch(problem.a.type, problem.k);
  return matrix_view(data, problem.a.type, problem.m, problem.k, Order::row, pitch)
      .batched(problem.a.batched ? problem.batch : 1, problem.m * pitch);
}

/// The copy of one operand's scales, at this address. It is empty if they are f32 already.
ConstMatrixView widened_scales(const GemmProblem& problem, bool of_b, const std::byte* data) {
  const BlockScales& scales = of_b ? problem.b_scales : problem.a_scales;
  if (!scales.narrow) return {};
  const std::int64_t rows = ceil_div(of_b ? problem.n : problem.m, scales.rows),
                     cols = ceil_div(problem.k, scale_block);
  return matrix_view(data, Type::f32, rows, cols, Order::col).batched(scales.batched ? problem.batch : 1, rows * cols);
}

std::int64_t elements_of(const ConstMatrixView& view) { return view.rows * view.cols * view.batch; }

std::int64_t widened_count(const GemmProblem& problem) {
  return elements_of(widened_scales(problem, false, nullptr)) + elements_of(widened_scales(problem, true, nullptr));
}

void queue_permutation(Queue& queue, const GemmProblem& problem, const ConstMatrixView& copy, const GemmCall& call) {
  const bool has_groups = problem.groups && !problem.groups.masked;
  Parameters parameters;
  parameters.add(PermuteColumnsArguments{.from = argument(call.a_rows.storage),
                                         .to = argument(copy),
                                         .order = argument(parts_of(*call.packed).order),
                                         .picked_rows = call.a_rows.map.indices,
                                         .offsets = has_groups ? argument(call.groups->offsets) : IndexArgument{},
                                         .groups = has_groups ? static_cast<int>(problem.batch) : 0});
  queue.launch(parameters);
}

}  // namespace

std::size_t preparation_bytes(const GemmProblem& problem) {
  if (!problem.needs_k_major()) return 0;
  const ConstMatrixView copy = permuted_a(problem, nullptr);
  const std::int64_t bytes = permutes(problem) ? 2 * copy.batch * copy.batch_stride : 4 * widened_count(problem);
  return round_up(static_cast<std::size_t>(bytes), workspace_alignment);
}

void add_preparation_launch(Plan& plan, const GemmProblem& problem) {
  if (preparation_bytes(problem) == 0) return;
  const std::string header = "#include \"heddle/kernel/gemm/prepare_operands.cuh\"\n";
  const PartSource scales{"", "WidenedScales"};
  KernelOfParts kernel{"heddle_widen_scales", {header, "WidenScalesKernel"}, {scales, scales}};
  std::int64_t blocks = ceil_div(widened_count(problem), preparing_threads);
  if (permutes(problem)) {
    kernel = {"heddle_permute_columns", {header, "PermuteColumnsKernel"}, {{"", "PermuteColumnsArguments"}}};
    blocks = problem.m * permuted_a(problem, nullptr).batch;
  }
  kernel.most_threads = preparing_threads;
  plan.launches.push_back({kernel_source(kernel), {static_cast<u32>(blocks)}, preparing_threads});
}

std::pair<LoadedOperand, LoadedOperand> queue_preparation(Queue& queue, const GemmProblem& problem, std::size_t offset,
                                                          const GemmCall& call) {
  LoadedOperand a{as_stored(call.a)}, b{as_stored(call.b.transposed())};
  if (problem.microscaled) {
    a.microscales = call.options.a_scale;
    b.microscales = call.options.b_scale->transposed();
  }
  if (problem.a_scales) a = {a.values, *call.options.a_scale, problem.a_scales.rows};
  if (problem.b_scales) b = {b.values, call.options.b_scale->transposed(), problem.b_scales.rows};
  if (permutes(problem) && problem.batch > 0) {
    a.values = permuted_a(problem, queue.workspace(offset));
    queue_permutation(queue, problem, a.values, call);
  } else if ((problem.a_scales.narrow || problem.b_scales.narrow) && widened_count(problem) > 0) {
    Parameters parameters;
    for (LoadedOperand* const operand : {&a, &b}) {
      const ConstMatrixView copy = widened_scales(problem, operand == &b, queue.workspace(offset));
      parameters.add(WidenedScales{typed_argument(operand->block_scales),
                                   reinterpret_cast<float*>(queue.workspace(offset)), elements_of(copy)});
      offset += 4 * elements_of(copy);
      if (!is_empty(copy)) operand->block_scales = copy;
    }
    queue.launch(parameters);
  }
  return {a, b};
}

std::optional<BlockScalesLoaderConfig> block_scales_loader(const GemmProblem& problem, bool of_b,
                                                           const OperandTile& tile, int product_rows, int threads) {
  const BlockScales& scales = of_b ? problem.b_scales : problem.a_scales;
  if (!scales) return std::nullopt;
  // The up half of gated weights may start anywhere in a block, and a stand-in serves every N.
  const std::int64_t up = tile.halves == 1 ? 0 : problem.for_stand_in ? 1 : problem.n / 2;
  const auto span = static_cast<int>(std::gcd(std::gcd(scales.rows, up), std::gcd(tile.half_rows(), product_rows)));
  return BlockScalesLoaderConfig{tile.rows, tile.halves, span < 16 ? 1 : span, threads};
}

}  // namespace heddle::ops
