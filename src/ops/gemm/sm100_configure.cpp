// Chooses the parts of the kernel for sm_100, and fits them within an SM's shared memory and tensor memory.
#include <algorithm>
#include <numeric>

#include "heddle/atom/tmem.hpp"
#include "ops/gemm/blackwell.hpp"
#include "ops/gemm/sm100.hpp"

namespace heddle::ops {
namespace {

/// TMA needs an aligned operand, and tcgen05.mma transposes only types of 8 and 16 bits.
bool can_stay(const Operand& operand) {
  return operand.alignment == 16 && (operand.order == Order::row || bits(operand.type) <= 16);
}

Refusal check_choice(const Sm100Choice& choice, const GemmProblem& problem) {
  if (choice.tile_m != tmem_lanes) return {"on sm_100 a block's tile has 128 rows, not {}", {choice.tile_m}};
  if ((choice.cluster_m != 1 && choice.cluster_m != 2) || choice.cluster_n != 1)
    return {"on sm_100 a cluster is one block, or a pair of 2x1"};
  if (choice.swapped && problem.gated()) return {"on sm_100 a gated product is not swapped"};
  if (choice.tile_n % (problem.gated() ? 32 : 16) != 0)
    return {"on sm_100 a tile gives a multiple of 16 columns of D, so it has not {}", {choice.tile_n}};
  return {};
}

Refusal choose_loaders(Sm100Kernel& kernel, const GemmProblem& problem) {
  const Sm100Choice& choice = kernel.choice;
  const GemmFrame& frame = kernel.frame;
  const int halves = frame.output.site.b_runs();
  const auto loader_of = [&](const Operand& operand, int rows, int runs, int blocks, bool is_callers_b) {
    const Type stored = stored_type(operand.type);
    Sm100Loader loader{{{stored, operand.order, rows / blocks, elements_in(stored, 128), blocks == 2 ? 1 : runs}},
                       problem.order_for_groups(is_callers_b) != Order::any};
    if (blocks == 2) loader.half = {runs == 2};
    if (problem.microscaled) loader.scales = {{operand.type, *problem.microscaled, rows, runs, 128}};
    return loader;
  };
  kernel.a = loader_of(frame.a, choice.tile_m, 1, 1, choice.swapped);
  kernel.b = loader_of(frame.b, choice.tile_n, halves, choice.cluster_m, !choice.swapped);
  if (frame.b.order == Order::col && bytes_of(frame.b.type, kernel.b.matrix.tile.rows) % 32 != 0)
    return {"a block's share of an N-major B must be a multiple of 32 bytes wide"};
  return kernel.b.matrix.check();
}

Refusal choose_stores(Sm100Kernel& kernel, const GemmProblem& problem) {
  GemmFrame& frame = kernel.frame;
  if (!frame.schedule.writes_d) return {};
  // 32 columns are 32 registers of a thread, which leaves room for any epilogue.
  const Subtiles subtiles{.tile = frame.output,
                          .consumers = 1,
                          .rows = tmem_lanes,
                          .cols = std::gcd(frame.output.d_cols(), 32),
                          .buffers = 2,
                          .height = tmem_lanes};
  frame.stores.to_d = problem.unaligned_d || !problem.d_map.plain() ? StoreToD(UnalignedStoreConfig{subtiles})
                      : problem.groups.divides_d()                  ? StoreToD(RaggedTmaStoreConfig{subtiles})
                                                                    : StoreToD(TmaStoreConfig{subtiles});
  reduce_in_accumulator(frame, subtiles.cols);
  return frame.stores.check();
}

Refusal fit_stages(Sm100Kernel& kernel, int shared_bytes) {
  const Needs needs = kernel.needs();
  int most = std::min((shared_bytes - Sm100GemmConfig{0}.shared_bytes(needs)) / needs.stage_bytes, 24);
  if (const int columns = kernel.scale_columns(); columns > 0) {
    const int spare = tmem_columns - Sm100GemmConfig::accumulators * kernel.choice.tile_n;
    if (spare < 2 * columns)
      return {"the accumulators leave {} columns of tensor memory, and two stages of scales take {}",
              {spare, 2 * columns}};
    most = std::min(most, spare / columns);
  }
  std::optional<int>& stages = kernel.choice.stages;
  if (!stages) stages = std::min(most, 8);
  if (*stages < 2 || *stages > most)
    return {"it needs at least 2 stages and has room for {}, so not {}", {most, *stages}};
  kernel.skeleton.stages = *stages;
  return {};
}

}  // namespace

Refusal check_sm100(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (!runtime::is_sm100(device.arch)) return {"tcgen05 needs sm_100 or sm_103, not sm_{}", {device.arch}};
  if (problem.a.type == Type::f32 || problem.a.type == Type::f64)
    return {"the kernel for sm_100 takes neither f32 nor f64"};
  if (is_integer(problem.a.type) && device.arch != 100) return {"on sm_{}, tcgen05 takes no integers", {device.arch}};
  if (!problem.a_map.plain()) return {"the kernel for sm_100 gathers no rows of A, and so runs no convolution or moe"};
  if (problem.packed || problem.block_scaled() || problem.quantized)
    return {"the kernel for sm_100 takes no packed weight and no scales for blocks of 128, and quantises no result"};
  if (problem.joined_every > 0) return {"the kernel for sm_100 takes no joined B"};
  if (problem.reduce == ShareK::sliced || problem.reduce == ShareK::stream)
    return {"the kernel for sm_100 has split-K, but neither sliced-K nor stream-K"};
  return {};
}

bool sm100_takes(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return !check_sm100(problem, device) && may_use_blackwell(problem, device);
}

Refusal configure(Sm100Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm100Choice& choice = kernel.choice;
  GemmFrame& frame = kernel.frame;
  if (const Refusal why = check_sm100(problem, device)) return why;
  if (const Refusal why = check_choice(choice, problem)) return why;
  choice.repack_a |= !can_stay(problem.a);
  choice.repack_b |= !can_stay(problem.b);
  if (const Refusal why = begin_frame(frame, choice, problem, true)) return why;
  kernel.product = {{MmaAtom::Kind::tcgen05, choice.tile_m * choice.cluster_m, choice.tile_n,
                     elements_in(frame.a.type, 32), frame.output.accumulator, frame.a.type, frame.b.type}};
  if (const Refusal why = kernel.product.check()) return why;
  if (const Refusal why = choose_loaders(kernel, problem)) return why;
  if (const Refusal why = choose_stores(kernel, problem)) return why;
  if (const Refusal why = fit_stages(kernel, device.shared_bytes_per_block)) return why;

  frame.schedule.k_tiles = static_cast<int>(ceil_div(mean_k(problem), kernel.product.tile_k()));
  frame.schedule.at_once = device.resident_clusters(choice.cluster_m);
  if (frame.schedule.at_once == 0) return {"this context runs no cluster of {}", {choice.cluster_m}};
  return finish_frame(frame, choice, problem);
}

}  // namespace heddle::ops
