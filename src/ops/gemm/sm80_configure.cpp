// Chooses the Ampere kernel's parts for a choice, and fits them within an SM's registers and shared memory.
#include <algorithm>

#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm80.hpp"

namespace heddle::ops {
namespace {

/// Whether f64 tensor cores are as fast as f32 FMAs. They then do f32 too: more exactly, and with fewer instructions.
bool has_fast_f64(const runtime::DeviceInfo& device) { return device.arch == 80 || device.arch == 90; }

MmaAtom choose_atom(Type a, Type b, bool fma, bool fast_fp8, int arch) {
  constexpr auto mma = MmaAtom::Kind::mma;
  if (fma) return {};
  if (a == Type::f32 || a == Type::f64) return {mma, arch == 90 ? 16 : 8, 8, 4, Type::f64, Type::f64, Type::f64};
  // f16 holds every fp8 value, and its products are added up in full f32. sm_100's mma.sync has no fp8, and ptxas
  // would make it of f16 too, with a second accumulator for which a large tile has no registers.
  if (is_fp8(a) && (!fast_fp8 || arch < 89 || runtime::is_sm100(arch)))
    return {mma, 16, 8, 16, Type::f32, Type::f16, Type::f16};
  return {mma, 16, 8, elements_in(a, 32), accumulator_type(a), a, b};
}

/// Halves the longer side of a warp's tile until there are four warps and their accumulators fit.
void choose_warps(MmaSyncMainloopConfig& mainloop, const GemmProblem& problem) {
  mainloop.warps_m = mainloop.warps_n = 1;
  const int most_registers = mainloop.uses_fma() || mainloop.transposes_f64() || problem.needs_k_major() ? 64 : 128;
  // Warps one above another would each unpack the same weights.
  const int preference = problem.packed ? 2 : 1;
  while (mainloop.warps() < 4 || mainloop.accumulator_registers() > most_registers) {
    const bool down =
        (mainloop.warp_rows() > preference * mainloop.warp_cols() || (problem.packed && mainloop.warp_cols() <= 16)) &&
        mainloop.warp_rows() > mainloop.least_warp_rows();
    if (!down && mainloop.warp_cols() <= 16) break;
    (down ? mainloop.warps_m : mainloop.warps_n) *= 2;
  }
}

/// Long k-tiles need fewer barriers, but three of them should fit, and loads through registers should be few.
int choose_k_tile_bytes(const Sm80Kernel& kernel, const GemmProblem& problem, int available) {
  const Sm80Choice& choice = kernel.choice;
  if (problem.needs_k_major()) return 128;
  // Slices cut up each k-tile, so its size is then part of the order of the sums, and must not depend on the tile.
  const bool gathers_through_registers = !problem.a_map.plain() && problem.a_map.alignment < 4;
  if (choice.slices > 1) return choice.fma == true || gathers_through_registers ? 64 : 128;
  const bool has_cp_async = std::min(kernel.frame.a.alignment, kernel.frame.b.alignment) >= 4;
  return has_cp_async && choice.fma != true && 3 * 128 * (choice.tile_m + choice.tile_n) <= available ? 128 : 64;
}

Refusal choose_mainloop(Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm80Choice& choice = kernel.choice;
  const Operand &a = kernel.frame.a, &b = kernel.frame.b;
  if (a.type == Type::f32 && !choice.fma) choice.fma = !has_fast_f64(device);
  if (a.type != Type::f32 && choice.fma == true) return {"only f32 is multiplied by plain FMAs"};
  if (!choice.k_tile_bytes) choice.k_tile_bytes = choose_k_tile_bytes(kernel, problem, device.shared_bytes_per_block);
  if (choice.k_tile_bytes != 64 && choice.k_tile_bytes != 128)
    return {"step is 64 or 128 bytes, not {}", {*choice.k_tile_bytes}};
  // A k-tile takes whole lines of a sparse weight's metadata.
  if (problem.packed && problem.packed->sparse)
    choice.k_tile_bytes = std::max(*choice.k_tile_bytes, bytes_of(a.type, detail::metadata_k_per_line));
  if (choice.slices < 1 || choice.slices > 8) return {"warps and slices come in 1, 2, 4 or 8, not {}", {choice.slices}};
  for (const int side : {choice.tile_m, choice.tile_n}) {
    if (side > 256) return {"a side of the Ampere kernel's tile is a power of two from 16 to 256, not {}", {side}};
  }

  const int tile_k = elements_in(a.type, *choice.k_tile_bytes);
  MmaSyncMainloopConfig& mainloop = kernel.warps;
  mainloop = {.a = {a.type, a.order, choice.tile_m, tile_k},
              .b = {b.type, b.order, choice.tile_n, tile_k, kernel.frame.output.site.b_runs()},
              .atom = choose_atom(a.type, b.type, choice.fma == true, problem.fast_fp8, device.arch),
              .slices = choice.slices};
  if (problem.packed && problem.packed->sparse) {
    mainloop.atom = {MmaAtom::Kind::sparse_mma, 16,     8,     elements_in(a.type, 64),
                     accumulator_type(a.type),  b.type, a.type};
    if (is_fp8(a.type) && device.arch < 89) return {"a sparse fp8 weight needs sm_89, not sm_{}", {device.arch}};
  }
  choose_warps(mainloop, problem);
  choice.warps_m = mainloop.warps_m = choice.warps_m.value_or(mainloop.warps_m);
  choice.warps_n = mainloop.warps_n = choice.warps_n.value_or(mainloop.warps_n);
  kernel.mainloop = mainloop;
  if (problem.packed) kernel.mainloop = PackedMmaSyncMainloopConfig{mainloop, for_kernel(*problem.packed)};
  if (problem.block_scaled()) kernel.mainloop = BlockScaledMmaSyncMainloopConfig{mainloop};
  return check_part(kernel.mainloop);
}

void choose_loaders_and_stores(Sm80Kernel& kernel, const GemmProblem& problem) {
  Sm80Choice& choice = kernel.choice;
  GemmFrame& frame = kernel.frame;
  const MmaSyncMainloopConfig& mainloop = kernel.warps;
  const int threads = 32 * mainloop.warps();
  kernel.load_b = CpAsyncLoaderConfig{mainloop.b, frame.b.alignment, threads};
  if (problem.packed) {
    kernel.load_b = PackedCpAsyncLoaderConfig{
        {for_kernel(*problem.packed), mainloop.b.rows, mainloop.b.tile_k, mainloop.b.halves}, threads};
  }
  kernel.a_scales = block_scales_loader(problem, false, mainloop.a, mainloop.warp_rows(), threads);
  kernel.b_scales = block_scales_loader(problem, true, mainloop.b, mainloop.warp_cols(), threads);
  if (problem.a_map.plain()) {
    kernel.load_a = CpAsyncLoaderConfig{mainloop.a, frame.a.alignment, threads};
  } else if (problem.windows.are_columns()) {
    kernel.load_a = GatherColumnsLoaderConfig{mainloop.a, problem.a_map, threads};
  } else {
    kernel.load_a = BlockGatherLoaderConfig{mainloop.a, problem.a_map, threads};
  }

  if (!choice.staged) choice.staged = bits(problem.output) < 32 && !mainloop.uses_fma();
  if (choice.slices > 1 || problem.gated() || problem.quantized)
    frame.stores.on_chip = {frame.output, mainloop.warps(), choice.slices, 1, true};
  if (!frame.schedule.writes_d) return;
  if (*choice.staged && !frame.stores.on_chip) {
    frame.stores.to_d = StagedStoreConfig{frame.output, mainloop.least_warp_rows(), mainloop.warps()};
  } else {
    frame.stores.to_d = DirectStoreConfig{frame.output, mainloop.least_warp_rows()};
  }
}

Refusal fit_sm(Sm80Kernel& kernel, const GemmProblem& problem, int available) {
  Sm80Choice& choice = kernel.choice;
  const Needs needs = kernel.needs();
  // The slot's number is needed only after the mainloop here, and is cheap to work out again.
  const int registers = needs.mainloop_registers - (kernel.frame.stores.to_workspace ? 8 : 0);
  // Bytes that ldmatrix transposes also go through permutes.
  const bool permutes =
      bits(kernel.frame.a.type) == 8 && (kernel.frame.a.order == Order::col || kernel.frame.b.order == Order::col);
  // Those and narrow gathers make ptxas spill sooner under stream-K. Released plans must stay legal, so the lower
  // limits apply only to stand-ins. That is enough, because a call does stream-K only with its stand-in's tile.
  const bool gathers_narrowly = !problem.a_map.plain() && problem.a_map.alignment < 16;
  const int for_stand_in = permutes ? 104 : gathers_narrowly ? 128 : 176;
  const int room = !kernel.frame.schedule.streams()             ? 200
                   : problem.for_stand_in && choice.tile_m > 64 ? for_stand_in
                                                                : 176;
  if (registers > room)
    return {"a thread would hold {} registers of data, and there is room for {}", {registers, room}};
  // With 64 accumulators, FMAs and a narrow gather take every register, and leave none for the range of a split.
  const int accumulators = kernel.warps.accumulator_registers();
  kernel.may_spill = kernel.warps.uses_fma() && accumulators >= 64 && gathers_narrowly && choice.splits > 1;
  // Beside 128 accumulators, there is no room both to run an activation and to transpose the bytes of its results.
  kernel.may_spill |= accumulators >= 128 && problem.formula != nullptr && bits(problem.output) == 8 &&
                      problem.d_order == Order::col && !problem.for_stand_in;

  // Four warps leave the tensor cores idle at every barrier, unless another block shares the SM.
  const int warps = kernel.warps.warps();
  const int share = warps <= 4 && 3 * needs.stage_bytes <= available / 2 ? available / 2 : available;
  // A thin tile of a packed weight has small stages, so it takes more of them to keep memory busy.
  const int most_stages = problem.packed && needs.stage_bytes <= 8 << 10 ? 6 : 4;
  if (!choice.stages) choice.stages = warps == 1 ? 2 : std::clamp(share / needs.stage_bytes, 2, most_stages);
  kernel.skeleton.stages = *choice.stages;
  if (const Refusal why = kernel.skeleton.check()) return why;
  const int bytes = kernel.skeleton.shared_bytes(needs);
  if (bytes > available) return {"it needs {} bytes of shared memory, and there are {}", {bytes, available}};

  // Addresses, counters and the epilogue take 88 more.
  const int all_registers = std::min(round_up(registers + (permutes ? 104 : 88), 8), 256);
  // Each block also takes 1 KiB that it cannot use. Every GPU from sm_80 on runs at least 16 blocks on an SM.
  const int by_memory = (available + 1024) / (bytes + 1024);
  kernel.blocks_per_sm = std::clamp(std::min(by_memory, 65536 / (all_registers * 32 * warps)), 1, warps == 1 ? 16 : 8);
  return {};
}

}  // namespace

Refusal configure(Sm80Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm80Choice& choice = kernel.choice;
  if (device.arch < 80) return {"the GPU is sm_{}, but tensor cores before sm_80 are not supported", {device.arch}};
  if (problem.joined_every > 0) return {"the Ampere kernel takes no joined B"};
  if (problem.microscaled) return {"the Ampere kernel takes no microscaled operands"};
  // Blocks that have no producer to run ahead gain nothing from persisting.
  if (const Refusal why = begin_frame(kernel.frame, choice, problem, false)) return why;
  if (const Refusal why = choose_mainloop(kernel, problem, device)) return why;
  choose_loaders_and_stores(kernel, problem);
  if (const Refusal why = fit_sm(kernel, problem, device.shared_bytes_per_block)) return why;
  // These mainloops give their lanes other rows or columns than the instruction does.
  const auto is_permuted = [](const OperandTile& tile) {
    return tile.order == Order::col && bits(tile.type) != 16 && bits(tile.type) != 64;
  };
  if (!kernel.warps.uses_fma() && !problem.packed && !is_permuted(kernel.warps.a) && !is_permuted(kernel.warps.b))
    reduce_in_accumulator(kernel.frame, kernel.warps.warp_cols());
  TileSchedule& schedule = kernel.frame.schedule;
  schedule.k_tiles = static_cast<int>(ceil_div(mean_k(problem), kernel.warps.a.tile_k));
  schedule.k_tiles_per_unit = 128 / *choice.k_tile_bytes;
  schedule.at_once = device.sm_count * kernel.blocks_per_sm;
  return finish_frame(kernel.frame, choice, problem);
}

}  // namespace heddle::ops
