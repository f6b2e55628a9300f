#include "ops/gemm.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace heddle::ops {
namespace {

/// Everything about a launch that does not depend on addresses or scalars.
struct Prepared {
  GemmPlan plan;
  const runtime::Kernel* kernel = nullptr;
  runtime::Launch launch;
  TmaBox a_box;
  TmaBox b_box;
  TmaBox d_box;
};

Prepared prepare(runtime::Device& device, const GemmPlan& plan) {
  const HopperGemm& config = plan.kernel;
  const auto blocks = static_cast<unsigned>(config.cluster_blocks());
  Prepared prepared{
      .plan = plan,
      .kernel = &device.kernel(kernel_source(plan)),
      .launch = {.block = {static_cast<unsigned>(config.threads())}, .cluster = {blocks}, .dependent = true},
      .a_box = tma_box(config.a_layout(), bits(config.input), config.cluster_n).box,
      .b_box = tma_box(config.b_layout(), bits(config.input), config.cluster_m).box,
      .d_box = tma_box(config.strip_layout(), bits(config.output)).box};
  // Any grid is correct, but clusters beyond those that run at once would start a wave late.
  const int at_once = std::max(device.max_active_clusters(*prepared.kernel, prepared.launch), 1);
  prepared.launch.grid = {blocks * static_cast<unsigned>(std::min(plan.clusters, at_once))};
  return prepared;
}

TensorMap encode(runtime::Device& device, const TmaBox& box, const ConstMatrixView& matrix) {
  return device.encode(
      tensor_map_spec(box, matrix.data, bits(matrix.type), matrix.rows, matrix.cols, pitch(matrix, box.order)));
}

void launch(runtime::Device& device, const Prepared& prepared, ConstMatrixView a, ConstMatrixView b, MatrixView d,
            const GemmOptions& options) {
  const GemmPlan& plan = prepared.plan;
  ConstMatrixView c = options.c.value_or(d);
  b = b.transposed();
  if (plan.swapped) {
    std::swap(a, b);
    c = c.transposed();
    d = d.transposed();
  }
  const int steps = static_cast<int>(ceil_div(plan.problem.k, plan.kernel.tile_k()));
  const auto reach = static_cast<int>(tma_reach(d, plan.kernel.d_order));
  const HopperGemmArguments arguments{.a = steps > 0 ? encode(device, prepared.a_box, a) : TensorMap{},
                                      .b = steps > 0 ? encode(device, prepared.b_box, b) : TensorMap{},
                                      .d = reach > 0 ? encode(device, prepared.d_box, d) : TensorMap{},
                                      .d_data = d.data,
                                      .d_pitch = pitch(d, plan.kernel.d_order),
                                      .tma_reach = reach,
                                      .c = c.data,
                                      .c_row_stride = c.row_stride,
                                      .c_col_stride = c.col_stride,
                                      .m = static_cast<int>(d.rows),
                                      .n = static_cast<int>(d.cols),
                                      .steps = steps,
                                      .alpha = steps > 0 ? static_cast<float>(options.alpha) : 1,
                                      .beta = static_cast<float>(options.beta),
                                      .order = plan.order,
                                      .strip_spacing = plan.strip_spacing};
  runtime::Launch config = prepared.launch;
  config.stream = options.stream;
  runtime::launch(device, *prepared.kernel, config, arguments);
}

struct Key {
  std::uint64_t device = 0;
  GemmProblem problem;

  bool operator==(const Key&) const = default;
};

struct HashKey {
  std::size_t operator()(const Key& key) const noexcept {
    std::uint64_t hash = key.device;
    for (const std::int64_t extent : {key.problem.m, key.problem.n, key.problem.k}) {
      hash = hash * 0x9e3779b97f4a7c15 + static_cast<std::uint64_t>(extent);
    }
    return hash;
  }
};

/// Each thread remembers its own plans, so a call takes no lock. Kernels are kept by the device, and outlive this.
const Prepared& remembered(runtime::Device& device, const GemmProblem& problem) {
  constexpr std::size_t capacity = 16384;
  thread_local std::unordered_map<Key, Prepared, HashKey> plans;
  const Key key{device.id(), problem};
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (plans.size() == capacity) plans.clear();
  return plans.emplace(key, prepare(device, plan_gemm(problem, device.info()).front())).first->second;
}

bool is_empty(const GemmProblem& problem) { return problem.m == 0 || problem.n == 0; }

}  // namespace

void gemm(runtime::Device& device, const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d,
          const GemmOptions& options) {
  const GemmProblem problem = describe_gemm(a, b, d, options);
  if (!is_empty(problem)) launch(device, remembered(device, problem), a, b, d, options);
}

void gemm(runtime::Device& device, const GemmPlan& plan, const ConstMatrixView& a, const ConstMatrixView& b,
          const MatrixView& d, const GemmOptions& options) {
  if (describe_gemm(a, b, d, options) != plan.problem) throw Error("gemm: the plan was made for another problem");
  if (!is_empty(plan.problem)) launch(device, prepare(device, plan), a, b, d, options);
}

}  // namespace heddle::ops

void heddle::gemm(const ConstMatrixView& a, const ConstMatrixView& b, const MatrixView& d, const GemmOptions& options) {
  ops::gemm(runtime::current_gpu(), a, b, d, options);
}
