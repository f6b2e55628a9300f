#include "emulator/check/tensor_races.hpp"

#include <algorithm>

namespace heddle::emulator::detail {
namespace {

using TensorKind = TensorAccess::Kind;
using TensorEvent = TensorWarp::Event;

std::string_view instruction_of(TensorKind kind) {
  constexpr std::array names{"tcgen05.mma", "tcgen05.cp", "tcgen05.ld", "tcgen05.st", "tcgen05.dealloc"};
  return names.at(static_cast<U8>(kind));
}

TensorEvent completion_of(const TensorAccess& access) {
  if (access.needs_commit()) return TensorEvent::committed;
  return access.kind == TensorKind::load ? TensorEvent::loaded : TensorEvent::stored;
}

// The pairs that the manual says run in the order of their issue.
bool is_pipelined(const TensorAccess& first, const TensorAccess& second) {
  return second.kind == TensorKind::mma && (first.kind == TensorKind::copy || first.accumulator == second.accumulator);
}

std::string_view missing_wait(const TensorAccess& earlier, const TensorWarp& issuer) {
  if (earlier.kind == TensorKind::load)
    return "the load may still be running: its warp must run tcgen05.wait::ld, and then synchronise with others";
  if (earlier.kind == TensorKind::store)
    return "the store may still be running: its warp must run tcgen05.wait::st, and then synchronise with others";
  return issuer.last_commit[first_lane(earlier.threads)] < earlier.number
             ? "that may still be running: the thread that issued it must run tcgen05.commit, and this one must wait "
               "for the mbarrier"
             : "that may still be running: nothing here waited for the mbarrier phase that its tcgen05.commit signals";
}

// The first column of the tile that no allocation holds.
std::optional<U32> first_unallocated(const TensorMemory& memory, const TensorTile& tile) {
  for (U32 column = tile.column; column < tile.column + tile.columns;) {
    const auto holder = std::ranges::find_if(
        memory.allocations, [column](const auto& allocation) { return column - allocation.column < allocation.count; });
    if (holder == memory.allocations.end()) return column;
    column = holder->column + holder->count;
  }
  return std::nullopt;
}

}  // namespace

TensorMemory& tensor_memory_of(Block& block) {
  if (!block.tensor_memory) {
    block.tensor_memory = std::make_unique<TensorMemory>();
    block.tensor_memory->warps.resize(block.warps.size());
  }
  return *block.tensor_memory;
}

TensorWarp& tensor_state_of(Warp& warp) {
  TensorWarp& state = tensor_memory_of(*warp.block).warps[warp.index];
  U32& agents = warp.block->cluster->agents;
  if (state.first_agent == 0) state.first_agent = std::exchange(agents, agents + TensorWarp::events);
  return state;
}

std::string name_tensor_cell(const Launch& launch, const Block& block, U32 lane, U32 column) {
  return text("lane {}, column {} of tensor memory in {}", lane, column, name_block(launch, block.index));
}

TensorTracker::TensorTracker(Warp& warp, const Instruction& instruction, TensorKind kind, Mask threads, U64 accumulator)
    : warp_(warp),
      instruction_(instruction),
      access_{.kind = kind,
              .warp = warp.agent,
              .threads = threads,
              .site = warp.site(instruction),
              .number = ++tensor_state_of(warp).accesses,
              .issued_at = warp.order.now(),
              .accumulator = accumulator} {}

void TensorTracker::read(Block& block, const TensorTile& tile, std::string_view role) {
  touch(block, tile, role, false);
}

void TensorTracker::write(Block& block, const TensorTile& tile, std::string_view role) {
  touch(block, tile, role, true);
}

Access TensorTracker::shared_read() const {
  return {.touch = Touch::tcgen05_read,
          .shared = true,
          .lanes = access_.threads,
          .slot = tensor_state_of(warp_).slot(TensorEvent::committed),
          .time = access_.number};
}

void TensorTracker::touch(Block& block, const TensorTile& tile, std::string_view role, bool writes) {
  TensorMemory& memory = tensor_memory_of(block);
  const std::optional<U32> outside = first_unallocated(memory, tile);
  if (outside || tile.lane + tile.lanes > TensorMemory::lanes) {
    stop(warp_, instruction_, Outcome::out_of_bounds,
         text("the {} of the {} by {} at {} reaches {}, which is not allocated", role, instruction_of(access_.kind),
              name_threads(warp_, access_.threads), warp_.launch->findings.where(access_.site),
              name_tensor_cell(*warp_.launch, block, outside ? tile.lane : tile.lane + tile.lanes - 1,
                               outside.value_or(tile.column))));
  }
  if (!warp_.launch->checks) return;
  for (U32 lane = tile.lane; lane < tile.lane + tile.lanes; lane += TensorMemory::group_lanes) {
    for (U32 column = tile.column; column < tile.column + tile.columns; ++column) {
      TensorMemory::History& history = memory.histories[lane / TensorMemory::group_lanes][column];
      check(history.write, block, lane, column);
      if (writes) {
        for (const TensorAccess& read : history.reads) check(read, block, lane, column);
        history.reads.clear();
        history.write = access_;
        continue;
      }
      const auto same = std::ranges::find_if(history.reads, [this](const TensorAccess& read) {
        return read.warp == access_.warp && read.threads == access_.threads && read.kind == access_.kind;
      });
      (same != history.reads.end() ? *same : history.reads.emplace_back()) = access_;
    }
  }
}

void TensorTracker::require_written(Block& block, const TensorTile& tile, std::string_view role,
                                    std::string_view advice) {
  read(block, tile, role);
  Launch& launch = *warp_.launch;
  for (U32 lane = tile.lane; launch.checks && lane < tile.lane + tile.lanes; lane += TensorMemory::group_lanes) {
    for (U32 column = tile.column; column < tile.column + tile.columns; ++column) {
      if (block.tensor_memory->histories[lane / TensorMemory::group_lanes][column].write.number != 0) continue;
      const auto message = [&] {
        return text("the {} by {} at {} reads its {} from {}, which nothing has written{}{}",
                    instruction_of(access_.kind), name_threads(warp_, access_.threads),
                    launch.findings.where(access_.site), role, name_tensor_cell(launch, block, lane, column),
                    advice.empty() ? "" : "; ", advice);
      };
      return launch.findings.add({FaultKind::uninitialized, access_.site}, message, launch.instructions);
    }
  }
}

bool TensorTracker::is_issued_after(const TensorAccess& earlier) const {
  return (earlier.warp == access_.warp && earlier.threads == access_.threads) ||
         warp_.order.knows(access_.threads, slot_of(earlier.warp, Channel::executed), earlier.threads,
                           earlier.issued_at);
}

void TensorTracker::check(const TensorAccess& earlier, const Block& block, U32 lane, U32 column) {
  const std::pair identity(earlier.warp, earlier.number);
  if (earlier.number == 0 || identity == std::pair(access_.warp, access_.number)) return;
  if (std::ranges::find(checked_, identity) != checked_.end()) return;
  checked_.push_back(identity);

  Launch& launch = *warp_.launch;
  const Cluster& cluster = *block.cluster;
  const TensorWarp& issuer =
      cluster.blocks[earlier.warp / launch.warps_per_block].tensor_memory->warps[earlier.warp % launch.warps_per_block];
  const auto knows = [&](TensorEvent event) {
    return warp_.order.knows(access_.threads, issuer.slot(event), earlier.threads, earlier.number);
  };
  const auto fenced_after = [&](U32 slot, U32 time) {
    return (earlier.threads & ~tensor_state_of(warp_).after_fence.known(slot, time)) == 0;
  };
  const auto report = [&](bool warning, std::string_view why) {
    const auto message = [&] {
      return text("the {} by {} at {} {} the {} by {} at {}, on {}; {}", instruction_of(access_.kind),
                  name_threads(warp_, access_.threads), launch.findings.where(access_.site),
                  warning ? "follows" : "races with", instruction_of(earlier.kind),
                  name_threads(launch, cluster.number, earlier.warp, earlier.threads),
                  launch.findings.where(earlier.site), name_tensor_cell(launch, block, lane, column), why);
    };
    launch.findings.add({FaultKind::race, access_.site, earlier.site, warning}, message, launch.instructions);
  };
  constexpr std::string_view lacks_before =
      "they are ordered, but PTX also asks for tcgen05.fence::before_thread_sync before the synchronisation, which "
      "CUTLASS omits";
  constexpr std::string_view lacks_after =
      "they are ordered, but PTX also asks for tcgen05.fence::after_thread_sync after the synchronisation, which "
      "CUTLASS omits";

  const bool own_warp = earlier.warp == access_.warp;
  const bool in_order = earlier.needs_commit() && access_.needs_commit() && is_issued_after(earlier);
  const bool pipelined = in_order && is_pipelined(earlier, access_);
  if (pipelined && own_warp) return;
  if (const TensorEvent completion = completion_of(earlier); knows(completion)) {
    if (access_.kind == TensorKind::dealloc || (own_warp && !earlier.needs_commit())) return;
    if (!earlier.needs_commit() && !knows(TensorEvent::fenced)) return report(true, lacks_before);
    if (!fenced_after(issuer.slot(completion), earlier.number)) report(true, lacks_after);
  } else if (pipelined) {
    if (!knows(TensorEvent::fenced)) return report(true, lacks_before);
    if (!fenced_after(issuer.slot(TensorEvent::fenced), earlier.number)) report(true, lacks_after);
  } else if (in_order) {
    report(true, "they are issued in order, which is enough for CUTLASS, but PTX does not say that they run in order");
  } else if (own_warp && !earlier.needs_commit() && !access_.needs_commit() && access_.kind != TensorKind::dealloc) {
    report(true, "one warp issues both, which is enough for CUTLASS's stream-K, but PTX asks for a tcgen05.wait");
    // Whoever follows this access then follows the earlier one too.
    use_tensor_load(warp_, earlier.number);
  } else if (!earlier.needs_commit() && knows(TensorEvent::implied)) {
    report(
        true,
        earlier.kind == TensorKind::load
            ? "the loaded values were used, which is enough for CuTe's tutorials, but PTX asks for tcgen05.wait::ld"
            : "its warp has loaded since, which is enough for CUTLASS's stream-K, but PTX asks for tcgen05.wait::st");
  } else {
    report(false, missing_wait(earlier, issuer));
  }
}

void use_tensor_load(Warp& warp, U32 number) {
  warp.order.learn(warp.alive, tensor_state_of(warp).slot(TensorEvent::implied), number);
}

void check_tensor_leaks(Launch& launch, const Block& block) {
  for (const TensorMemory::Allocation& allocation : block.tensor_memory->allocations) {
    const auto message = [&] {
      return text(
          "the {} columns of tensor memory that {} allocated at {} are leaked; tcgen05.dealloc must free them before "
          "the block exits",
          allocation.count, name_threads(launch, block.cluster->number, allocation.warp, all_lanes),
          launch.findings.where(allocation.site));
    };
    launch.findings.add({FaultKind::illegal, allocation.site}, message);
  }
}

}  // namespace heddle::emulator::detail
