// Chooses the Hopper kernel's parts for a choice, and fits them within an SM's registers and shared memory.
#include <algorithm>
#include <numeric>

#include "ops/gemm/packed.hpp"
#include "ops/gemm/sm90.hpp"

namespace heddle::ops {
namespace {

/// TMA needs an aligned operand. One that wgmma cannot transpose is taken only as A, which threads can load.
bool reads_in_place(const Operand& operand, bool as_a) {
  return operand.alignment == 16 && (as_a || !needs_transposing(operand));
}

/// A packed weight's ranges of K are multiples of this, so that they do not depend on the k-tile.
constexpr int longest_packed_k_tile = 256;

/// The rows of a transposed tile's subtiles lie in several warps, so its blocks are quantised from shared memory.
bool reduces_on_chip(const Sm90Choice& choice, const GemmProblem& problem) {
  return choice.slices * choice.cluster_k != 1 || (choice.swapped && problem.quantized && choice.splits == 1);
}

/// A longer k-tile takes fewer barriers and copies, if its stages stay small and its weights fit in registers.
int choose_packed_k_tile(const Sm90Kernel& kernel, const GemmProblem& problem) {
  const WgmmaTile& product = kernel.product;
  const int least = product.slices() * product.tile_k();
  // Slices cut up each k-tile, and promotion rounds after each, so its size is then part of the order of the sums.
  if (product.slices() > 1 || is_fp8(product.a)) return least;
  const auto suits = [&](int tile_k) {
    const int stage_bytes =
        PackedTile{*problem.packed, product.tile_m, tile_k}.bytes() + bytes_of(product.b, product.tile_n * tile_k);
    const int registers = PackedWgmmaMainloopConfig{product, *problem.packed, tile_k}.needs().mainloop_registers;
    return stage_bytes <= 44 << 10 && registers <= (product.consumers == 3 ? 112 : 152) &&
           (problem.a_map.plain() || product.tile_n * tile_k <= 8192);
  };
  int tile_k = longest_packed_k_tile;
  while (tile_k > least && !suits(tile_k)) tile_k /= 2;
  return tile_k;
}

Refusal choose_mainloop(Sm90Kernel& kernel, const GemmProblem& problem) {
  const bool promotes = is_fp8(kernel.product.a) && !problem.fast_fp8;
  if (kernel.choice.patch != 0) {
    if (problem.windows.patch_taps[0] == 0 || promotes || kernel.choice.tile_k)
      return {"patches need a convolution whose output has the extents of its input, and whose sums are not promoted"};
    kernel.mainloop = PatchMainloopConfig{kernel.product};
  } else if (problem.packed) {
    if (!kernel.choice.tile_k) kernel.choice.tile_k = choose_packed_k_tile(kernel, problem);
    const PackedWgmmaMainloopConfig packed{kernel.product, for_kernel(*problem.packed), *kernel.choice.tile_k};
    kernel.mainloop = packed;
    if (problem.packed->sparse) kernel.mainloop = SparseWgmmaMainloopConfig{packed};
    if (promotes) kernel.mainloop = PromotedSparseMainloopConfig{packed};
  } else if (kernel.choice.tile_k) {
    return {"only a packed weight has a choice of tile_k"};
  } else if (problem.block_scaled()) {
    kernel.mainloop = BlockScaledWgmmaMainloopConfig{kernel.product};
  } else if (promotes) {
    kernel.mainloop = PromotedMainloopConfig{kernel.product};
  } else {
    kernel.mainloop = WgmmaMainloopConfig{kernel.product};
  }
  return check_part(kernel.mainloop);
}

Refusal choose_product(Sm90Kernel& kernel, const GemmProblem& problem) {
  Sm90Choice& choice = kernel.choice;
  const GemmFrame& frame = kernel.frame;
  if (choice.slices != 1 && choice.slices != 2)
    return {"the Hopper kernel takes 1 or 2 slices, not {}", {choice.slices}};
  const ConsumerMode mode = choice.slices == 2 ? ConsumerMode::sliced_k
                            : choice.ping_pong ? ConsumerMode::ping_pong
                                               : ConsumerMode::cooperative;
  if (!choice.consumers) {
    const bool must_hold_both_halves =
        frame.output.site.a_halves() == 2 && !reduces_on_chip(choice, problem) && choice.splits == 1;
    choice.consumers = mode != ConsumerMode::cooperative ? 2
                       : must_hold_both_halves           ? 1
                       : choice.tile_m % 128 == 0        ? 2
                       : choice.tile_m % 192 == 0        ? 3
                                                         : 1;
  }
  kernel.product = {frame.a.type,  frame.b.type,  frame.a.order,     frame.b.order,
                    choice.tile_m, choice.tile_n, *choice.consumers, mode};
  if (choice.tile_n > 256 && frame.b.order == Order::col) return {"past 256 columns, a tile's B must be K-major"};
  return choose_mainloop(kernel, problem);
}

Refusal check_interleaving(const Sm90Kernel& kernel, const GemmProblem& problem) {
  const GemmFrame& frame = kernel.frame;
  const int sets = kernel.choice.interleaved_sets;
  if (!is_power_of_two(sets) || sets > most_interleaved_sets || problem.rows(kernel.choice.swapped) % sets != 0)
    return {"combs is a power of two up to {} that divides the rows, not {}", {most_interleaved_sets, sets}};
  // The epilogue would see the rows' places within their sets, and not within D.
  if (problem.formula != nullptr || problem.linear.reads_memory() || problem.mapped() || problem.needs_k_major() ||
      problem.quantized)
    return {"interleaved rows go with no epilogue but alpha, no row indices and no quantised operand"};
  if (frame.schedule.writes_slots || frame.stores.on_chip) return {"interleaved rows do not split K"};
  if (frame.a.order != Order::row || frame.b.order != Order::row || frame.output.order != Order::row)
    return {"interleaved rows need both operands K-major, and D contiguous along the tile's rows"};
  if (problem.d_pitch_alignment == 0) return {"interleaved rows take one D that starts on 16 bytes, and no batch"};
  if (sets * problem.d_pitch_alignment < 16) return {"{} sets of rows do not align this D", {sets}};
  return {};
}

FusedTmaStoreConfig fused_store(Sm90Kernel& kernel, const expression::Formula& formula) {
  const OutputTile& tile = kernel.frame.output;
  if (!kernel.choice.subtile_cols) kernel.choice.subtile_cols = tile.d_cols() % 64 == 0 ? 64 : 32;
  return {.tile = tile,
          .consumers = kernel.product.consumers,
          .rows = kernel.product.rows(),
          .cols = *kernel.choice.subtile_cols,
          .inputs = static_cast<int>(formula.tma_inputs.size()),
          .outputs = 1 + static_cast<int>(formula.tma_outputs.size())};
}

/// Each subtile costs a barrier and a TMA instruction. So if only narrow subtiles divide the tile, wider ones and a
/// remainder are better, as long as they cost no stage. With a deep pipeline, 32 columns are even worth one stage.
void widen_subtiles(Sm90Kernel& kernel, int stage_bytes, int available) {
  Subtiles* const subtiles = kernel.frame.stores.subtiles();
  Sm90Choice& choice = kernel.choice;
  if (subtiles == nullptr || choice.subtile_cols || 2 * subtiles->cols >= subtiles->most_cols()) return;
  const auto stages_with = [&](const Subtiles& trial) {
    const int left = available - Sm90GemmConfig{.stages = 0}.shared_bytes(trial.needs(0));
    return std::min(left / stage_bytes, std::max(choice.stages.value_or(0), 8));
  };
  const int stages = choice.stages.value_or(stages_with(*subtiles));
  for (const int cols : {16, 32, std::min(subtiles->most_cols(), subtiles->tile.d_cols())}) {
    Subtiles wider = *subtiles;
    wider.cols = cols;
    const int spared = !choice.stages && stages > 4 && subtiles->cols < 32 ? 1 : 0;
    if (cols > subtiles->cols && !wider.check() && stages_with(wider) >= stages - spared) *subtiles = wider;
  }
  choice.subtile_cols = subtiles->cols;
}

/// How many stages suit the kernel, of the `most` that fit.
int choose_stages(const Sm90Kernel& kernel, const GemmProblem& problem, int stage_bytes, int available, int most) {
  // Where an epilogue takes as long as the other consumer's mainloop, more buffers for its subtiles beat a fifth stage.
  const bool is_epilogue_bound = kernel.choice.ping_pong && problem.formula != nullptr &&
                                 80 * problem.formula->cost >= problem.k * kernel.frame.output.site.halves();
  if (is_epilogue_bound && most == 5) return 4;
  // The largest tiles with block scales have no registers to defer subtiles in, and four stages leave them one buffer.
  const bool is_store_bound = problem.block_scaled() && kernel.product.accumulator_registers() == 128 &&
                              kernel.frame.stores.subtiles() != nullptr && !kernel.threads_gather();
  if (is_store_bound && most == 4) return 3;
  // Nor can a short K use many stages, whose memory then lets the epilogue's matrices arrive and leave sooner.
  if (kernel.choice.tma_epilogue) return std::min(most, problem.k <= 1024 ? 4 : 5);
  // Blocks that left room for a second on their SM would at times be paired up there, while other SMs stood idle.
  const int over_half = available / 2 / stage_bytes + 1;
  // Multicast makes a stage wait for several blocks. A thin tile's deeper ring only lets some SMs starve the others.
  const int enough = kernel.choice.multicast_blocks() > 1 ? 10 : kernel.choice.tile_n <= 32 ? 4 : 8;
  return std::min(most, std::max(over_half, enough));
}

/// Inputs and outputs get further buffers in turns, while there is room and a job has subtiles to fill them.
void add_buffers(FusedTmaStoreConfig& store, int spare_bytes) {
  for (int buffers = 2; buffers <= std::min(store.count(), 8); ++buffers) {
    for (const auto& [count, matrices] :
         {std::pair{&store.input_buffers, store.inputs}, {&store.output_buffers, store.outputs}}) {
      const int bytes = matrices * store.buffer_bytes();
      if (bytes == 0 || bytes > spare_bytes) continue;
      spare_bytes -= bytes;
      ++*count;
    }
  }
}

/// A kernel that only leaves small partial accumulators needs no setmaxnreg, and does better to leave registers and
/// shared memory for the reduction kernel's blocks, which then start while it ends.
bool can_share_sm(const Sm90Kernel& kernel) {
  const WgmmaTile& product = kernel.product;
  if (kernel.frame.schedule.writes_d) return false;
  return product.consumers == 1 ||
         (product.consumers == 2 && !kernel.frame.stores.on_chip && !kernel.promotes() && !product.a_from_registers() &&
          !kernel.a.has<PackedTmaLoaderConfig>() && !kernel.threads_gather() &&
          product.accumulator_registers() <= (product.rows() == 64 ? 96 : 64));
}

/// Spends a consumer's spare registers: on a second product for promotion, and then on deferred subtiles.
Refusal fit_registers(Sm90Kernel& kernel, const GemmProblem& problem) {
  Sm90Choice& choice = kernel.choice;
  const WgmmaTile& product = kernel.product;
  Needs needs = needs_with_epilogue(kernel, problem);
  const bool single_thread = !kernel.threads_gather();
  const int room =
      registers_for_parts(product.consumers, least_producer_registers(product.consumers, needs, single_thread));
  // `room` is a cautious figure. A consumer with 232 registers may exceed it by 8 if a plan's text asks for that,
  // at the risk of a spill.
  const int slack = product.consumers == 2 && room == 200 && product.accumulator_registers() <= room ? 8 : 0;
  int spare = room - needs.mainloop_registers - needs.store_registers;
  if (spare + slack < 0) {
    return {"the accumulator would take {} registers a thread, and there is room for {}",
            {product.accumulator_registers(), product.accumulator_registers() + spare + slack}};
  }
  kernel.may_spill = spare < 0;

  // Leaving a group of wgmmas in flight keeps the tensor cores busy, but releases each stage later. On a large tile the
  // other consumers keep them busy anyway, unless slow unaligned stores hold those up.
  const bool has_gaps = product.consumers == 1 || choice.ping_pong || choice.tile_m * choice.tile_n <= 128 * 96 ||
                        (kernel.frame.stores.has<UnalignedStoreConfig>() && kernel.skeleton.stages >= 4);
  const int second_product = kernel.promotes() ? product.accumulator_registers() : 0;
  const auto* const scaled = std::get_if<BlockScaledWgmmaMainloopConfig>(&kernel.mainloop);
  const bool can_overlap = !product.a_from_registers() && !problem.packed &&
                           (scaled == nullptr || scaled->can_overlap()) &&
                           (!kernel.promotes() || (product.rows() == 64 && second_product <= spare));
  if (!choice.in_flight) choice.in_flight = has_gaps && can_overlap ? 1 : 0;
  if (*choice.in_flight > (can_overlap ? 1 : 0)) return {"this kernel can lag by at most {}", {can_overlap ? 1 : 0}};
  const auto set_in_flight = [&](auto& mainloop) {
    if constexpr (requires { mainloop.in_flight; }) mainloop.in_flight = *choice.in_flight;
  };
  std::visit(set_in_flight, kernel.mainloop);
  if (*choice.in_flight > 0 && kernel.promotes())
    spare -= needs_with_epilogue(kernel, problem).mainloop_registers - needs.mainloop_registers;

  // Under ping-pong the other consumer keeps the tensor cores busy, so there is nothing to gain by deferring.
  Subtiles* const subtiles = choice.ping_pong ? nullptr : kernel.frame.stores.subtiles();
  const auto deferrable = [&](int registers) {
    return subtiles == nullptr ? 0 : std::clamp(registers / subtiles->registers(), 0, subtiles->full_count());
  };
  // Deferring adds instructions to the mainloop, and those are what a narrow tile of a packed weight is bound by.
  // A sparse weight is bound by shared memory, which deferred subtiles would only take from it later.
  const bool gains_by_deferring = !problem.packed || (choice.tile_n > 64 && !problem.packed->sparse);
  if (!choice.deferred) choice.deferred = gains_by_deferring ? deferrable(spare) : 0;
  if (*choice.deferred > deferrable(spare + slack))
    return {"at most {} subtiles of this tile can be deferred", {deferrable(spare + slack)}};
  if (subtiles != nullptr) subtiles->deferred = *choice.deferred;

  if (!kernel.shares_sm) {
    needs.mainloop_registers =
        room - spare - needs.store_registers + (subtiles != nullptr ? subtiles->deferred * subtiles->registers() : 0);
    divide_registers(kernel.skeleton, product.consumers, needs, single_thread);
  }
  return {};
}

}  // namespace

Refusal choose_stores(Sm90Kernel& kernel, const GemmProblem& problem) {
  const Sm90Choice& choice = kernel.choice;
  GemmFrame& frame = kernel.frame;
  if (choice.tma_epilogue) {
    if (!allows_tma_epilogue(problem)) return {"TMA can move none of this epilogue's matrices"};
    if (choice.share_k() != ShareK::none) return {"TMA moves an epilogue's matrices only where K is not split"};
    frame.stores.to_d = fused_store(kernel, *problem.formula);
  } else if (reduces_on_chip(choice, problem)) {
    frame.stores.on_chip = {frame.output, 4 * kernel.product.consumers, choice.slices, choice.cluster_k};
    // The accumulators take the place of the stages, so a block has only one job.
    if (choice.multicast_blocks() > 1) return {"blocks that multicast can split K only through the workspace"};
    if (frame.schedule.streams()) return {"stream-K goes with neither slices nor cluster_k"};
    if (choice.ping_pong) return {"ping-pong goes with neither slices nor cluster_k"};
    if (frame.schedule.writes_d) frame.stores.to_d = DirectStoreConfig{frame.output};
  } else if (frame.schedule.writes_d) {
    Subtiles subtiles{
        .tile = frame.output, .consumers = kernel.product.consumers, .rows = kernel.product.rows(), .buffers = 1};
    subtiles.cols = choice.subtile_cols.value_or(subtiles.dividing_cols());
    frame.stores.to_d = choice.interleaved_sets > 1  ? StoreToD(InterleavedStoreConfig{subtiles})
                        : problem.d_suits_im2col     ? StoreToD(Im2colStoreConfig{subtiles})
                        : problem.unaligned_d        ? StoreToD(UnalignedStoreConfig{subtiles})
                        : problem.groups.divides_d() ? StoreToD(RaggedTmaStoreConfig{subtiles})
                                                     : StoreToD(TmaStoreConfig{subtiles});
  }
  if (frame.output.tile_order() == Order::row && frame.output.d_cols() * bits(problem.output) % 128 != 0)
    return {"a row of the tile must be a multiple of 16 bytes of D"};
  if (const Refusal why = frame.stores.check()) return why;
  return choice.interleaved_sets != 1 ? check_interleaving(kernel, problem) : Refusal{};
}

/// The stages come first, and what is left goes to buffers for subtiles.
Refusal fit_shared_memory(Sm90Kernel& kernel, const GemmProblem& problem, int available) {
  Sm90Choice& choice = kernel.choice;
  const int stage_bytes = kernel.stage_bytes();
  const auto* const patches = std::get_if<PatchLoaderConfig>(&kernel.a.values);
  available -= kernel.a.needs().shared_bytes;
  widen_subtiles(kernel, stage_bytes, available);
  const Needs stores = kernel.frame.stores.needs();
  const int for_stages = available - Sm90GemmConfig{.stages = 0}.shared_bytes(stores);
  const int most = std::min(for_stages / stage_bytes, patches != nullptr ? patches->most_stages() : 24);
  const int least = std::max(ceil_div(stores.reused_bytes, stage_bytes), 2);
  if (!choice.stages) {
    constexpr int for_reduction_kernel = 10 << 10;
    const int wanted = std::min(most, (for_stages - (kernel.shares_sm ? for_reduction_kernel : 0)) / stage_bytes);
    choice.stages = std::min(most, std::max(choose_stages(kernel, problem, stage_bytes, available, wanted), least));
  }
  if (*choice.stages < least || *choice.stages > most)
    return {"it needs at least {} stages and has room for {}, so not {}", {least, most, *choice.stages}};
  kernel.skeleton.stages = *choice.stages;
  if (Subtiles* const subtiles = kernel.frame.stores.subtiles()) {
    const int spare = (for_stages - *choice.stages * stage_bytes) / (subtiles->consumers * subtiles->bytes());
    subtiles->buffers = std::min({1 + spare, subtiles->count() + 1, 8});
  } else if (choice.tma_epilogue) {
    add_buffers(std::get<FusedTmaStoreConfig>(*kernel.frame.stores.to_d), for_stages - *choice.stages * stage_bytes);
  }
  return {};
}

/// The epilogue and the store use the same registers, one after the other.
Needs needs_with_epilogue(const Sm90Kernel& kernel, const GemmProblem& problem) {
  Needs needs = kernel.needs();
  if (kernel.frame.schedule.writes_d) {
    needs = needs + problem.linear.needs();
    // With A in registers, ptxas was found to need 8 more for a store that loads, or that realigns.
    if (needs.store_registers == 32 && kernel.product.a_from_registers()) needs.store_registers += 8;
    if (const FusedTmaStoreConfig* const store = kernel.frame.stores.fused()) {
      // The formula's estimate is for subtiles of 64 columns, and for threads that move every matrix.
      needs.store_registers += (problem.formula->registers - problem.formula->tma_registers) * store->cols / 64;
    } else if (problem.formula != nullptr) {
      needs = needs + Needs{.store_registers = std::min(problem.formula->registers, 96)};
    }
    if (problem.quantized) needs = needs + Needs{.store_registers = needs.store_registers + 32};
  }
  // Beside the producer's gathering, ptxas keeps the whole job in the consumers' registers too.
  if (kernel.threads_gather() && kernel.frame.schedule.writes_slots && !kernel.frame.schedule.streams())
    needs.mainloop_registers += 16;
  return needs;
}

Refusal check_sm90(const GemmProblem& problem, const runtime::DeviceInfo& device) {
  if (device.arch != 90) return {"the Hopper kernel needs sm_90, not sm_{}", {device.arch}};
  if (problem.a.type == Type::f32 || problem.a.type == Type::f64)
    return {"the Hopper kernel takes neither f32 nor f64"};
  if (problem.microscaled) return {"the Hopper kernel takes no microscaled operands"};
  // A packed weight must be wgmma's A, so the kernel computes the transposed product.
  if (problem.packed && (problem.interleaved || !problem.d_map.plain()))
    return {"with a packed weight, the Hopper kernel neither scatters rows nor pairs interleaved columns"};
  if (problem.windows.are_columns() && !problem.windows.suit_tma)
    return {"the Hopper kernel takes a weight gradient only of f16 and bf16, whose channels come in 16s and suit TMA"};
  // TMA can start a group anywhere only in an MN-major operand, and wgmma transposes only 16-bit elements.
  if (problem.groups.axis == GroupAxis::k && bits(problem.a.type) != 16)
    return {"the Hopper kernel takes groups along K only of f16 and bf16"};
  return {};
}

Refusal configure(Sm90Kernel& kernel, const GemmProblem& problem, const runtime::DeviceInfo& device) {
  Sm90Choice& choice = kernel.choice;
  GemmFrame& frame = kernel.frame;
  if (const Refusal why = check_sm90(problem, device)) return why;
  if (std::max({choice.cluster_m, choice.cluster_n, choice.cluster_k}) > 8 || choice.cluster_blocks() > 8 ||
      choice.cluster_blocks() < 1)
    return {"a cluster has 1 to 8 blocks"};
  choice.swapped |= problem.packed.has_value();
  choice.repack_a |= problem.a_map.plain() && !reads_in_place(problem.a, !choice.swapped);
  choice.repack_b |= !reads_in_place(problem.b, choice.swapped);
  if (const Refusal why = begin_frame(frame, choice, problem, !reduces_on_chip(choice, problem))) return why;
  if (const Refusal why = choose_product(kernel, problem)) return why;
  if (const Refusal why = choose_loaders(kernel, problem)) return why;
  if (const Refusal why = choose_stores(kernel, problem)) return why;
  kernel.shares_sm = can_share_sm(kernel);
  if (const Refusal why = fit_shared_memory(kernel, problem, device.shared_bytes_per_block)) return why;
  if (const Refusal why = fit_registers(kernel, problem)) return why;
  if (choice.tma_epilogue) reduce_in_accumulator(frame, *choice.subtile_cols);
  if (const Subtiles* const subtiles = frame.stores.subtiles())
    reduce_in_accumulator(frame, std::gcd(subtiles->cols, frame.output.d_cols()));

  // A block that shares its SM can start while the previous call's reduction kernel runs, so it has time to prefetch a
  // few k-tiles into L2. In any other block, prefetching more than one would only delay the real loads.
  if (!choice.prefetch) choice.prefetch = !kernel.shares_sm ? 1 : choice.tile_m + choice.tile_n <= 128 ? 4 : 2;
  kernel.skeleton.prefetch = *choice.prefetch;
  kernel.skeleton.multicast_blocks = choice.multicast_blocks();

  const std::int64_t taps = choice.im2col == true && !problem.a_map.plain() ? problem.windows.taps : 1;
  const std::int64_t k = mean_k(problem);
  const std::int64_t k_tiles = taps * ceil_div(taps == 1 ? k : k / taps, kernel.tile_k());
  if (problem.packed) frame.schedule.k_tiles_per_unit = longest_packed_k_tile / kernel.tile_k();
  frame.schedule.k_tiles = static_cast<int>(k_tiles);
  frame.schedule.at_once = device.resident_clusters(choice.cluster_blocks());
  if (frame.schedule.at_once == 0) return {"this context runs no cluster of {}", {choice.cluster_blocks()}};
  if (!choice.subtile_spacing && *choice.deferred > 0)
    choice.subtile_spacing = std::min(frame.schedule.k_tiles / *choice.deferred, 4);
  return finish_frame(frame, choice, problem);
}

}  // namespace heddle::ops
