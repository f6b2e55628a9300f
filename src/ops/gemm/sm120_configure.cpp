// Chooses the mainloop of a kernel for sm_120, and fits the Hopper kernel's other parts around it.
#include <algorithm>
#include <numeric>

#include "ops/gemm/blackwell.hpp"
#include "ops/gemm/sm120.hpp"

namespace heddle::ops {
namespace {

/// sm_90 has more, but is held to this so that it runs the same kernels.
constexpr int sm120_shared_bytes = 99 << 10;

/// Whether the epilogue needs each row of a subtile within one warp, as wgmma has it.
bool needs_whole_rows(const GemmProblem& problem) {
  return problem.quantized || problem.has_reductions() || problem.interleaved;
}

Refusal choose_sm120_mainloop(Sm120Kernel& kernel, const GemmProblem& problem) {
  Sm90Choice& choice = kernel.choice;
  const GemmFrame& frame = kernel.frame;
  if (!choice.consumers) choice.consumers = choice.ping_pong || choice.tile_m % 128 == 0 ? 2 : 1;
  kernel.product = {frame.a.type,      frame.b.type,
                    frame.a.order,     frame.b.order,
                    choice.tile_m,     choice.tile_n,
                    *choice.consumers, choice.ping_pong ? ConsumerMode::ping_pong : ConsumerMode::cooperative};
  // Only two whole k-tiles of a large tile would fit, and halves of them keep more of that memory in flight.
  const bool halves_k_tile = choice.tile_m > 192 - choice.tile_n && !problem.microscaled;
  if (!choice.tile_k) choice.tile_k = kernel.product.tile_k() / (halves_k_tile ? 2 : 1);
  const int warps_n = needs_whole_rows(problem) || frame.output.d_cols() % 16 != 0 ? 1 : 2;
  const ConsumerMmaSyncMainloopConfig warps{kernel.product, *choice.tile_k, warps_n};
  kernel.mainloop = warps;
  if (problem.microscaled) kernel.mainloop = MicroscaledMmaSyncMainloopConfig{warps, *problem.microscaled};
  return check_part(kernel.mainloop);
}

Refusal fit_sm120_registers(Sm120Kernel& kernel, const GemmProblem& problem) {
  const WgmmaTile& product = kernel.product;
  const Needs needs = needs_with_epilogue(kernel, problem);
  const bool single_thread = !kernel.threads_gather() && !problem.microscaled;
  const int room =
      registers_for_parts(product.consumers, least_producer_registers(product.consumers, needs, single_thread));
  const int wanted = needs.mainloop_registers + needs.store_registers;
  if (wanted > room) return {"a thread would hold {} registers of data, and there is room for {}", {wanted, room}};
  divide_registers(kernel.skeleton, product.consumers, needs, single_thread);
  return {};
}

}  // namespace

Refusal check_sm120(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (!runtime::is_sm120(device.arch) && (device.arch != 90 || problem.microscaled)) {
    return {"the Blackwell kernels need sm_100 or sm_120, or without microscales sm_90, not sm_{}", {device.arch}};
  }
  if (problem.a.type == Type::f32 || problem.a.type == Type::f64)
    return {"the kernel for sm_120 takes neither f32 nor f64"};
  if (problem.packed || problem.block_scaled())
    return {"the kernel for sm_120 takes neither packed weights nor scales for blocks of 128"};
  if (problem.a_map.axes > 0 || problem.d_map.axes > 0 || problem.windows.band_cols > 0)
    return {"the kernel for sm_120 takes no convolution but one that is a plain product"};
  if (!problem.a_map.plain() && problem.a_map.alignment < 4)
    return {"the kernel for sm_120 gathers at least 4 aligned bytes at a time, not {}", {problem.a_map.alignment}};
  if (problem.groups.axis == GroupAxis::k && bits(problem.a.type) != 16)
    return {"the kernel for sm_120 takes groups along K only of f16 and bf16"};
  if (problem.quantized && problem.gated()) return {"the kernel for sm_120 does not quantise a gated result"};
  if (problem.reduce == ShareK::sliced) return {"the kernel for sm_120 does not slice K"};
  return {};
}

bool sm120_takes(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  return !check_sm120(problem, device) && may_use_blackwell(problem, device);
}

Refusal configure(Sm120Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm90Choice& choice = kernel.choice;
  GemmFrame& frame = kernel.frame;
  if (const Refusal why = check_sm120(problem, device)) return why;
  if (choice.swapped && (problem.gated() || problem.quantized))
    return {"the kernel for sm_120 swaps neither a gated nor a quantised product"};
  // TMA needs an aligned operand, and ldmatrix transposes only 16-bit elements.
  const auto needs_copy = [](const Operand& operand) { return operand.alignment < 16 || needs_transposing(operand); };
  choice.repack_a |= problem.a_map.plain() && needs_copy(problem.a);
  choice.repack_b |= needs_copy(problem.b);
  if (const Refusal why = begin_frame(frame, choice, problem, true)) return why;
  if (const Refusal why = choose_sm120_mainloop(kernel, problem)) return why;
  if (const Refusal why = choose_loaders(kernel, problem)) return why;
  if (const Refusal why = choose_stores(kernel, problem)) return why;
  if (const Refusal why =
          fit_shared_memory(kernel, problem, std::min(device.shared_bytes_per_block, sm120_shared_bytes)))
    return why;
  if (const Refusal why = fit_sm120_registers(kernel, problem)) return why;
  if (const Subtiles* const subtiles = frame.stores.subtiles(); subtiles != nullptr && kernel.warps().warps_n == 1)
    reduce_in_accumulator(frame, std::gcd(subtiles->cols, frame.output.d_cols()));

  frame.schedule.k_tiles = static_cast<int>(ceil_div(mean_k(problem), kernel.tile_k()));
  frame.schedule.k_tiles_per_unit = kernel.product.tile_k() / kernel.tile_k();
  frame.schedule.at_once = device.sm_count;
  return finish_frame(frame, choice, problem);
}

}  // namespace heddle::ops
