// Fits the Ampere kernel to a choice, within the registers and the shared memory.
#include <algorithm>
#include <bit>

#include "ops/gemm_kernels.hpp"

namespace heddle::ops {
namespace {

constexpr int open = GemmChoice::open;

/// Whether f64 tensor cores are as fast as f32 FMAs. They then do f32 too: more exactly, and with fewer instructions.
bool has_fast_f64(const runtime::DeviceInfo& device) { return device.arch == 80 || device.arch == 90; }

MmaAtom choose_atom(const GemmForm& form, bool fma, bool fast_fp8, int arch) {
  constexpr auto mma = MmaAtom::Kind::mma;
  if (fma) return {};
  if (form.a == Type::f32 || form.a == Type::f64)
    return {mma, arch == 90 ? 16 : 8, 8, 4, Type::f64, Type::f64, Type::f64};
  // f16 holds every fp8 value, and its products are summed in full.
  if (detail::is_fp8(form.a) && (!fast_fp8 || arch < 89)) return {mma, 16, 8, 16, Type::f32, Type::f16, Type::f16};
  return {mma, 16, 8, 256 / bits(form.a), form.sum(), form.a, form.b};
}

/// No matrix load serves it, and its swizzled addresses take registers.
bool transposes_f64_b(const AmpereGemm& kernel) {
  return kernel.form.b == Type::f64 && kernel.form.b_order == Order::col;
}

/// Sums, two sets of operands, what a thread carries of a stage that cp.async cannot fetch (with addresses), and the
/// rows that it gathers.
int data_registers(const AmpereGemm& kernel) {
  const bool fma = kernel.atom.kind == MmaAtom::Kind::fma;
  const int lines = fma ? 4 * kernel.warp_rows() + 8 * kernel.warp_cols() : kernel.warp_rows() + kernel.warp_cols();
  const int operands = lines * kernel.chunk_k() * (bits(kernel.form.a) + bits(kernel.atom.a)) / 1024;
  const auto carried = [&](int alignment, int rows) {
    const int loads = rows * kernel.tile_k / kernel.threads() * bits(kernel.form.a) / 8 / alignment;
    return alignment == 16 ? 0 : alignment >= 4 ? loads : loads * (loads > 32 ? 6 : 5) / 2;
  };
  const RowMapForm& map = kernel.form.a_map;
  const int gathered_rows =
      map.plain() ? 0 : kernel.form.tile_m * kernel.tile_k * bits(kernel.form.a) / 8 / map.alignment / kernel.threads();
  return kernel.sum_registers() + operands + (transposes_f64_b(kernel) ? 56 : 0) + gathered_rows * (3 + map.axes) +
         carried(kernel.a_alignment, kernel.form.tile_m) + carried(kernel.b_alignment, kernel.form.tile_n);
}

/// Halves the longer side of a warp's tile until there are four warps and their sums fit.
void choose_warps(AmpereGemm& kernel, int least_rows) {
  kernel.warps_m = kernel.warps_n = 1;
  const int most = kernel.atom.kind == MmaAtom::Kind::fma || transposes_f64_b(kernel) ? 64 : 128;
  while (kernel.warps() < 4 || kernel.sum_registers() > most) {
    const bool down = kernel.warp_rows() > kernel.warp_cols() && kernel.warp_rows() > least_rows;
    if (!down && kernel.warp_cols() <= 16) break;
    (down ? kernel.warps_m : kernel.warps_n) *= 2;
  }
}

Refusal check_warps(const AmpereGemm& kernel, int least_rows) {
  for (const int count : {kernel.warps_m, kernel.warps_n, kernel.slices}) {
    if (!detail::is_power_of_two(count) || count > 8) return {"warps and slices come in 1, 2, 4 or 8, not {}", {count}};
  }
  if (kernel.warps() > 8) return {"a block has at most 8 warps, not {}", {kernel.warps()}};
  if (kernel.warp_rows() < least_rows || kernel.warp_cols() < 16) {
    return {"a warp takes at least {}x16, not {}x{}", {least_rows, kernel.warp_rows(), kernel.warp_cols()}};
  }
  if (kernel.tile_k < kernel.slices * kernel.chunk_k()) return {"a step is too short for {} slices", {kernel.slices}};
  const int room = kernel.form.sharing == Sharing::some ? 176 : 200;
  if (data_registers(kernel) > room) {
    return {"a thread would hold {} registers of data, and there is room for {}", {data_registers(kernel), room}};
  }
  return {};
}

}  // namespace

Refusal configure(AmpereGemm& kernel, GemmChoice& choice, const GemmProblem& problem,
                  const runtime::DeviceInfo& device) {
  const GemmForm& form = kernel.form;
  if (device.arch < 80) return {"the GPU is sm_{}, but tensor cores before sm_80 are not supported", {device.arch}};
  if (choice.swapped != 0 || choice.ping_pong != 0 || choice.cluster_m != 1 || choice.cluster_n != 1 ||
      choice.cluster_k != 1 || choice.combs != 1) {
    return {"the Ampere kernel has no swap, ping-pong, clusters or combs"};
  }
  for (const int side : {form.tile_m, form.tile_n}) {
    if (!detail::is_power_of_two(side) || side < 16 || side > 256) {
      return {"a side of the Ampere kernel's tile is a power of two from 16 to 256, not {}", {side}};
    }
  }
  if (form.d_cols() < 16) return {"a gated tile has at least 32 columns"};
  if (form.a == Type::f32 && choice.fma == open) choice.fma = has_fast_f64(device) ? 0 : 1;
  if (form.a != Type::f32 && choice.fma == 1) return {"only f32 is multiplied by plain FMAs"};
  kernel.atom = choose_atom(form, choice.fma == 1, problem.fast_fp8, device.arch);

  // Long steps need fewer barriers, but three of them should fit. Slices by the step must not depend on the tile.
  const int available = device.shared_bytes_per_block;
  const bool fixed = problem.sum_order == SumOrder::batch_invariant && problem.reduce != ShareK::automatic;
  const bool ragged = std::min(kernel.a_alignment, kernel.b_alignment) < 4;
  if (choice.step_bytes == open) {
    choice.step_bytes =
        fixed || (!ragged && choice.fma != 1 && 3 * 128 * (form.tile_m + form.tile_n) <= available) ? 128 : 64;
  }
  if (choice.step_bytes != 64 && choice.step_bytes != 128)
    return {"a step is 64 or 128 bytes, not {}", {choice.step_bytes}};
  kernel.tile_k = 8 * choice.step_bytes / bits(form.a);

  const int least_rows = choice.fma == 1 ? 32 : 16;
  kernel.slices = choice.slices;
  if (kernel.slices < 1 || kernel.slices > 8) return {"warps and slices come in 1, 2, 4 or 8, not {}", {kernel.slices}};
  choose_warps(kernel, least_rows);
  kernel.warps_m = choice.warps_m = choice.warps_m == open ? kernel.warps_m : choice.warps_m;
  kernel.warps_n = choice.warps_n = choice.warps_n == open ? kernel.warps_n : choice.warps_n;
  if (const Refusal why = check_warps(kernel, least_rows)) return why;

  // Four warps leave the tensor cores idle at every barrier, unless another block shares the SM.
  const int share = kernel.warps() <= 4 && 3 * kernel.stage_bytes() <= available / 2 ? available / 2 : available;
  if (choice.stages == open) choice.stages = std::clamp(share / kernel.stage_bytes(), 2, 4);
  if (choice.stages < 2 || choice.stages > 16) return {"there are 2 to 16 stages, not {}", {choice.stages}};
  kernel.stages = choice.stages;
  if (kernel.shared_bytes() > available) {
    return {"it needs {} bytes of shared memory, and there are {}", {kernel.shared_bytes(), available}};
  }

  // Bytes that ldmatrix transposes go through permutes, which take registers of their own.
  const bool permutes = bits(form.a) == 8 && (form.a_order == Order::col || form.b_order == Order::col);
  const int registers = std::min(round_up(data_registers(kernel) + (permutes ? 104 : 88), 8), 256);
  const int by_memory = (available + 1024) / (kernel.shared_bytes() + 1024);
  kernel.blocks_per_sm = std::clamp(std::min(by_memory, 65536 / (registers * kernel.threads())), 1, 8);

  // Straight from the registers, four lanes write 32 adjacent bytes of a row only if the elements are wide.
  if (choice.staged == open) choice.staged = bits(form.output) < 32 && choice.fma != 1 ? 1 : 0;
  kernel.staged = choice.staged != 0;
  return {};
}

int running_at_once(const AmpereGemm& kernel, const runtime::DeviceInfo& device) {
  return device.sm_count * kernel.blocks_per_sm;
}

}  // namespace heddle::ops
