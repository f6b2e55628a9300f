// Fits either chain kernel to a choice, within an SM's registers and shared memory.
#include <algorithm>

#include "ops/chain/fused.hpp"

namespace heddle::ops {
namespace {

constexpr std::int64_t most_weight_extent = 1 << 16;

int registers_of(const GemmProblem& product) { return product.formula != nullptr ? product.formula->registers : 0; }

/// Both kernels need aligned operands, and transpose only 16-bit ones.
Refusal plan_operands(ChainKernel& kernel, ChainTiling& tiling, const ChainProblem& problem) {
  const GemmProblem &first = problem.first, &second = problem.second;
  std::size_t bytes = 0;
  Refusal why;
  const auto tile_of = [&](Repacking& copy, Operand operand, std::int64_t rows, const GemmProblem& product) {
    if (!why && (operand.alignment < 16 || (operand.order != Order::row && bits(operand.type) != 16))) {
      why = plan_repacking(copy, operand, rows, product);
      copy.offset = bytes;
      bytes += copy.bytes;
    }
    return OperandTile{operand.type, operand.order};
  };
  tiling.x = tile_of(kernel.repack_x, first.a, first.m, first);
  tiling.w0 = tile_of(kernel.repack_w0, first.b, first.n, first);
  tiling.w1 = tile_of(kernel.repack_w1, second.b, second.n, second);
  tiling.g = {.result = first.output, .gated = first.gated()};
  tiling.w0.halves = tiling.g.halves();
  return why;
}

Refusal plan_tiling(ChainTiling& tiling, ChainChoice& choice, const ChainProblem& problem) {
  const Type type = tiling.x.type;
  const auto k = static_cast<int>(problem.first.k);
  const int chunk = *(choice.chunk = choice.chunk.value_or(64)), halves = tiling.w0.halves;
  if (chunk < 16 || bytes_of(type, chunk) % 32 != 0 || chunk * halves > 256)
    return {"a chunk is a multiple of {} columns, up to {}, not {}", {elements_in(type, 32), 256 / halves, chunk}};
  if (choice.tile_n < 16 || choice.tile_n > 256 || choice.tile_n % 16 != 0)
    return {"the tile's columns must be 16 to 256 by 16, not {}", {choice.tile_n}};
  if (!choice.k_tile_bytes) choice.k_tile_bytes = bytes_of(type, k) <= 32 ? 32 : bytes_of(type, k) <= 64 ? 64 : 128;
  if (choice.k_tile_bytes != 32 && choice.k_tile_bytes != 64 && choice.k_tile_bytes != 128)
    return {"step is 32, 64 or 128 bytes, not {}", {*choice.k_tile_bytes}};

  tiling.x.rows = choice.tile_m;
  tiling.w0.rows = chunk * halves;
  tiling.w1.rows = choice.tile_n;
  tiling.x.tile_k = tiling.w0.tile_k = elements_in(type, *choice.k_tile_bytes);
  tiling.w1.tile_k = static_cast<int>(gcd(chunk, elements_in(type, 128)));
  tiling.y = {accumulator_type(type), choice.tile_m, choice.tile_n, {problem.second.output}, problem.second.d_order};
  tiling.k_tiles = ceil_div(k, tiling.x.tile_k);
  tiling.inner = static_cast<int>(problem.second.k);
  tiling.y_tiles = static_cast<int>(ceil_div(problem.second.n, choice.tile_n));
  tiling.through_shared = choice.through_shared;
  tiling.reads_rows = problem.reads_rows;
  if (tiling.chunks() == 1) choice.resident_x = false;
  tiling.resident_x = choice.resident_x;
  tiling.resident_w0 = choice.resident_w0;
  tiling.resident_w1 = choice.resident_w1;
  if (!tiling.through_shared && tiling.chunks() > 1 && !tiling.streams_chunks())
    return {"registers hold one chunk, so either the intermediate or Y must be one tile wide"};
  // More than this could never fit, and is refused before sizes overflow.
  if (std::max({tiling.resident_x ? tiling.k_tiles : 0, tiling.resident_w0 ? tiling.w0_loads() : 0,
                tiling.resident_w1 ? tiling.w1_loads() : 0, tiling.held_k_tiles()}) > 64)
    return {"at most 64 k-tiles of an operand can be kept"};
  return {};
}

Refusal check_shared_memory(const ChainKernel& kernel, const runtime::DeviceInfo& device) {
  if (kernel.shared_bytes() <= device.shared_bytes_per_block) return {};
  return {"it needs {} bytes of shared memory, and there are {}",
          {kernel.shared_bytes(), device.shared_bytes_per_block}};
}

/// The most that a consumer holds at once of accumulators, the intermediate, subtiles of Y, and what the epilogues
/// read.
int data_registers(const Sm90ChainConfig& config, const Stores& stores, const ChainProblem& problem) {
  const ChainTiling& tiling = config.tiling;
  const int hidden = tiling.w0.rows / 2, y = tiling.y.tile_n / 2;
  const int held = tiling.through_shared ? 0 : tiling.chunk() * bits(tiling.g.result) / 64;
  const int storing = stores.has<UnalignedStoreConfig>() ? 24 : 0;
  const bool y_is_live_in_g = config.interleaves || (tiling.streams_chunks() && tiling.chunks() > 1);
  // A gated first epilogue (g) frees twice the registers that it fills. Any other needs a few more to round its result.
  const int rounding = tiling.g.gated ? 0 : bits(tiling.g.result) == 8 ? 16 : 8;
  const int in_g = hidden + (y_is_live_in_g ? y : 0) + registers_of(problem.first) + rounding;
  const int in_second = y + held + (tiling.streams_chunks() ? 24 : 0);
  const int in_f = y + (tiling.streams_chunks() ? 0 : held) + registers_of(problem.second) + storing;
  // ptxas keeps the registers of deferred subtiles throughout. These margins are what it was found to need.
  const int margin = config.consumers() > 2 ? 8 : tiling.streams_chunks() && !tiling.g.gated ? -16 : 0;
  const int deferred = stores.needs().mainloop_registers;
  return std::max({in_g, in_second, in_f}) + (deferred > 0 ? std::max(deferred + margin, 0) + storing : 0);
}

/// Starts every ring at the least depth that works, and deals out the rest so that each gets its share of spare bytes.
Refusal fit_rings(ChainKernel& kernel, Sm90ChainConfig& config, const runtime::DeviceInfo& device) {
  struct Ring {
    int& depth;
    std::optional<int>& chosen;
    int least;
    int most;
    int bytes;
    int share;
  };
  ChainTiling& tiling = config.tiling;
  ChainChoice& choice = kernel.choice;
  // A consumer releases a stage only after it has started on the next, so a ring that is refilled needs two stages.
  const auto weights = [&](int& depth, std::optional<int>& chosen, bool resident, int all, int bytes) {
    if (resident) chosen = all;
    return Ring{depth, chosen, resident ? all : 2, std::min(2 + (64 << 10) / bytes, 24), bytes, 2};
  };
  const int least_x = tiling.resident_x ? tiling.k_tiles : 2;
  Subtiles& subtiles = *kernel.stores.subtiles();
  const Ring rings[] = {
      {subtiles.buffers, choice.store_buffers, 1, std::min(subtiles.count() + 1, 4),
       subtiles.consumers * subtiles.bytes(), 2},
      {tiling.x_stages, choice.x_stages, least_x, std::min(least_x + (96 << 10) / tiling.x.bytes(), 24),
       tiling.x.bytes(), 3},
      weights(tiling.w0_stages, choice.w0_stages, tiling.resident_w0, tiling.w0_loads(), tiling.w0.bytes()),
      weights(tiling.w1_stages, choice.w1_stages, tiling.resident_w1, tiling.w1_loads(), tiling.w1.bytes())};
  for (const Ring& ring : rings) {
    ring.depth = ring.chosen.value_or(ring.least);
    if (ring.depth < ring.least || ring.depth > 64)
      return {"a ring needs {} to 64 stages, not {}", {ring.least, ring.depth}};
  }
  if (const Refusal why = check_shared_memory(kernel, device)) return why;
  for (;;) {
    const Ring* poorest = nullptr;
    const auto spare = [](const Ring& ring) { return (2 * (ring.depth - ring.least) + 1) * ring.bytes / ring.share; };
    for (const Ring& ring : rings) {
      if (!ring.chosen && (poorest == nullptr || spare(ring) < spare(*poorest))) poorest = &ring;
    }
    if (poorest == nullptr) return {};
    ++poorest->depth;
    if (poorest->depth > poorest->most || config.shared_bytes(subtiles.needs(0)) > device.shared_bytes_per_block)
      poorest->chosen = --poorest->depth;
  }
}

Refusal configure_sm90(ChainKernel& kernel, const ChainTiling& tiling, const ChainProblem& problem,
                       const runtime::DeviceInfo& device) {
  ChainChoice& choice = kernel.choice;
  auto& config = kernel.skeleton.emplace<Sm90ChainConfig>(Sm90ChainConfig{tiling, choice.cluster});
  const int consumers = config.consumers();
  if (device.arch != 90) return {"the Hopper kernel needs sm_90, not sm_{}", {device.arch}};
  if (choice.tile_m % 64 != 0 || consumers < 1 || consumers > 4)
    return {"the Hopper kernel's tile has 64, 128, 192 or 256 rows, not {}", {choice.tile_m}};
  if (choice.cluster != 1 && choice.cluster != 2) return {"a cluster has 1 or 2 blocks, not {}", {choice.cluster}};
  if (device.resident_clusters(choice.cluster) == 0) return {"this context runs no cluster of {}", {choice.cluster}};
  if (tiling.g.gated && tiling.w0.order == Order::col && tiling.chunk() % 64 != 0)
    return {"the halves of a gated W0 in row order need chunks of 64 or 128 columns"};
  // ptxas holds each wgmma to the registers that a thread starts with, whatever setmaxnreg adds.
  const int widest = std::min(256, 384 - 64 * consumers);
  if (std::max(tiling.w0.rows, tiling.w1.rows) > widest)
    return {"with {} rows a product is at most {} wide", {choice.tile_m, widest}};

  Subtiles wanted{.tile = tiling.y, .consumers = consumers};
  wanted.cols = wanted.dividing_cols();
  kernel.stores.to_d =
      problem.second.unaligned_d ? StoreToD(UnalignedStoreConfig{wanted}) : StoreToD(TmaStoreConfig{wanted});
  Subtiles& subtiles = *kernel.stores.subtiles();

  const int room = consumers <= 2 ? 208 : consumers == 3 ? 128 : 80;
  const auto fits = [&] { return data_registers(config, kernel.stores, problem) <= room; };
  config.interleaves = choice.interleaves != false && !tiling.through_shared && tiling.chunk_k_tiles() > 1;
  if (!choice.interleaves && !fits()) config.interleaves = false;
  subtiles.deferred = std::min(choice.deferred.value_or(subtiles.count()), subtiles.count());
  while (!choice.deferred && subtiles.deferred > 0 && !fits()) --subtiles.deferred;
  if (!fits()) {
    return {"a thread would hold {} registers of data, and there is room for {}",
            {data_registers(config, kernel.stores, problem), room}};
  }
  choice.interleaves = config.interleaves;
  choice.deferred = subtiles.deferred;
  return fit_rings(kernel, config, device);
}

/// Gives each ring a stage for each of its k-tiles that can lie between the one in use and the one being fetched.
void size_rings(Sm80ChainConfig& config) {
  ChainTiling& tiling = config.tiling;
  const auto among = [](int window, int loads, int period) {
    return window / period * loads + std::min(window % period, loads);
  };
  const int all = tiling.w0_loads() + tiling.w1_loads();
  const int passes = tiling.streams_chunks() ? tiling.chunks() : 1;
  const int first = among(config.lead + 1, tiling.w0_loads() / passes, all / passes);
  tiling.x_stages = tiling.resident_x ? tiling.k_tiles + among(config.lead, tiling.k_tiles, all) : first;
  tiling.w0_stages = tiling.resident_w0 ? tiling.w0_loads() : first;
  tiling.w1_stages =
      tiling.resident_w1 ? tiling.w1_loads() : among(config.lead + 1, tiling.w1_loads() / passes, all / passes);
}

int data_registers(const Sm80ChainConfig& config, const ChainProblem& problem) {
  const ChainTiling& tiling = config.tiling;
  const int rows = config.warp_rows();
  const int hidden = rows * tiling.w0.rows / config.warps_n / 32, y = rows * tiling.y.tile_n / config.warps_n / 32;
  const int held = tiling.through_shared ? 0 : rows * tiling.chunk() * bits(tiling.g.result) / 1024;
  // An epilogue's estimate of its registers assumes 32 elements for each thread.
  const int first = hidden + (tiling.streams_chunks() && tiling.chunks() > 1 ? y : 0) +
                    registers_of(problem.first) * ceil_div(hidden, 64);
  const int second = y + held + registers_of(problem.second) * ceil_div(16 * y / rows, 32);
  return std::max(first, second);
}

Refusal configure_sm80(ChainKernel& kernel, const ChainTiling& tiling, const ChainProblem& problem,
                       const runtime::DeviceInfo& device) {
  ChainChoice& choice = kernel.choice;
  if (device.arch < 80) return {"the GPU is sm_{}, but tensor cores before sm_80 are not supported", {device.arch}};
  if (choice.cluster != 1) return {"the Ampere kernel has no clusters"};
  auto& config = kernel.skeleton.emplace<Sm80ChainConfig>(
      Sm80ChainConfig{tiling, choice.warps_m.value_or(4), choice.warps_n.value_or(1), choice.lead.value_or(2)});
  choice.warps_m = config.warps_m;
  choice.warps_n = config.warps_n;
  choice.lead = config.lead;
  for (const int size : {choice.tile_m, choice.tile_n, tiling.chunk(), config.warps_m, config.warps_n}) {
    if (!is_power_of_two(size) || size > 256)
      return {"the Ampere kernel's sizes are powers of two up to 256, not {}", {size}};
  }
  if (config.warps() > 8) return {"a block has at most 8 warps, not {}", {config.warps()}};
  if (std::min({config.warp_rows(), tiling.chunk() / config.warps_n, choice.tile_n / config.warps_n}) < 16)
    return {"a warp takes at least 16 rows and 16 columns of each product"};
  if (config.warps_n > 1 && !choice.through_shared)
    return {"warps side by side need shared memory for the intermediate"};
  constexpr int room = 176;
  const int held = data_registers(config, problem);
  if (held > room) return {"a thread would hold {} registers of data, and there is room for {}", {held, room}};
  // An 8-bit intermediate gets the precise activations, and ptxas spills when it interleaves 64 of those.
  const int hidden = config.warp_rows() * tiling.w0.rows / config.warps_n / 32;
  const FusedEpilogue* const g = problem.first.formula;
  kernel.may_spill = hidden >= 64 && bits(tiling.g.result) == 8 && g != nullptr && g->cost > 20;
  if (config.lead < 1 || config.lead > 8) return {"the copies lead by 1 to 8 k-tiles, not {}", {config.lead}};

  kernel.stores.to_d = StagedStoreConfig{.tile = tiling.y, .warps = config.warps()};
  size_rings(config);
  if (const Refusal why = check_shared_memory(kernel, device)) return why;
  // Each block also takes 1 KiB that it cannot use, and each thread 96 registers for addresses and operands.
  const int by_memory = (device.shared_bytes_per_block + 1024) / (kernel.shared_bytes() + 1024);
  const int by_registers = 65536 / (std::min(round_up(held + 96, 8), 256) * config.threads());
  kernel.blocks_per_sm = std::clamp(std::min(by_memory, by_registers), 1, 4);
  return {};
}

}  // namespace

Refusal check_fusable(const ChainProblem& problem) {
  const GemmProblem &first = problem.first, &second = problem.second;
  const auto is_taken = [](Type type) {
    return type == Type::f16 || type == Type::bf16 || type == Type::s8 || type == Type::u8;
  };
  if (!is_taken(first.a.type) || !is_taken(second.a.type) || bits(first.a.type) != bits(second.a.type))
    return {"one kernel takes only 16-bit floats throughout, or 8-bit integers"};
  if (first.empty() || second.empty() || first.k == 0) return {"one kernel takes no extent of 0"};
  if (first.batch > 1) return {"one kernel takes no batch"};
  if (first.has_reductions() || second.has_reductions()) return {"one kernel takes no reduction in an epilogue"};
  if (second.gated()) return {"in one kernel only the first epilogue can be gated"};
  if (std::max({first.k, first.n, second.n}) > most_weight_extent)
    return {"in one kernel the weights have at most {} rows and columns", {most_weight_extent}};
  return {};
}

Refusal configure(ChainKernel& kernel, const ChainProblem& problem, const runtime::DeviceInfo& device) {
  ChainChoice& choice = kernel.choice;
  ChainTiling tiling;
  if (const Refusal why = check_fusable(problem)) return why;
  if (const Refusal why = plan_operands(kernel, tiling, problem)) return why;
  if (const Refusal why = plan_tiling(tiling, choice, problem)) return why;
  if (const Refusal why = (choice.ampere ? configure_sm80 : configure_sm90)(kernel, tiling, problem, device))
    return why;
  if (choice.blocks == 0) return {"there must be a block"};
  const int at_once = choice.ampere ? device.sm_count * kernel.blocks_per_sm : device.resident_clusters(choice.cluster);
  const int clusters = choice.blocks ? std::max(*choice.blocks / choice.cluster, 1) : at_once;
  kernel.tiles = round_up(static_cast<int>(ceil_div(problem.first.m, choice.tile_m)), choice.cluster);
  kernel.blocks = std::min(kernel.tiles, clusters * choice.cluster);
  return {};
}

}  // namespace heddle::ops
