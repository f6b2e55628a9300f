// Barriers of a warp, a block and a cluster, and fences.
//
// For a block or a cluster, a warp's lanes first meet; then the warp arrives as one.
#include "emulator/check/tensor_races.hpp"
#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr U32 aligned = ordering::first_free;
enum Mode : U8 { sync, arrive, count_votes, all_votes, any_vote };

constexpr Row whole_warp = [] {
  Row members{};
  members.fill(all_lanes);
  return members;
}();

// ---- __syncwarp ----

void order_lanes(Warp& warp, const Instruction& /*in*/, Mask members) {
  if (warp.launch->checks) warp.order.synchronize(members);
}

void synchronize_warp(Warp& warp, const Instruction& in) {
  static constexpr Collective operation{order_lanes, do_nothing};
  warp.meet(in, warp.row(in.operands[0]), operation);
}

// ---- Named barriers. The operands are the number, the thread count (0 for all), a vote and its result. ----

void open_if_full(Block& block, U32 number) {
  NamedBarrier& barrier = block.barriers[number];
  if (barrier.arrived == 0 || barrier.arrived < (barrier.expected != 0 ? barrier.expected : block.live_warps)) return;
  // A thread's exit stands for its arrival.
  if (barrier.expected == 0 && block.live_warps != block.warps.size()) barrier.gathered.join(block.last_words);
  U32 waiters = 0;
  for (Warp& warp : block.warps) {
    if (warp.barrier != number) continue;
    ++waiters;
    warp.barrier.reset();
    warp.barrier_votes = barrier.votes;
    warp.barrier_voters = barrier.voters;
    if (warp.launch->checks) warp.order.acquire(warp.alive, barrier.gathered);
    warp.wake(Wait::barrier);
  }
  if (waiters == block.live_warps) block.cluster->read_log.pass_barrier(barrier.gathered.near);
  barrier.arrived = barrier.votes = barrier.voters = 0;
  barrier.gathered.clear();
}

void check_convergence(Warp& warp, const Instruction& in, Mask members) {
  if (!in.has(aligned) || (warp.meeting.present & members) == 0) return;
  for (const U32 lane : Lanes{members}) {
    const Instruction& other = *warp.meeting.at[lane];
    if (&other == &in) continue;
    Findings& findings = warp.launch->findings;
    const auto message = [&] {
      return text(
          "{} is at the barrier at {} while {} is at the one at {}; all threads of a warp must run the same one",
          name_threads(warp, lane_bit(first_lane(members))), findings.where(in.site),
          name_threads(warp, lane_bit(lane)), findings.where(other.site));
    };
    return findings.add({FaultKind::illegal, in.site, other.site}, message);
  }
}

void arrive_at_barrier(Warp& warp, const Instruction& in, Mask members) {
  Block& block = *warp.block;
  const U32 number = warp.meeting.argument[first_lane(members)];
  const U64 threads = warp.meeting.input[first_lane(members)] >> 1;
  const auto refuse = [&](const std::string& problem) {
    stop(
        warp, in, Outcome::illegal,
        text("{} arrives at barrier {} for {} threads, but {}", name_threads(warp, members), number, threads, problem));
  };
  if (number >= block.barriers.size()) refuse("the barriers are 0 to 15");
  if (threads % warp_size != 0) refuse("the count must be a multiple of 32");
  NamedBarrier& barrier = block.barriers[number];
  const auto expected = static_cast<U32>(threads / warp_size);
  const auto in_warps = [&block](U32 count) { return count != 0 ? count : block.warps.size(); };
  if (barrier.arrived != 0 && in_warps(barrier.expected) != in_warps(expected)) {
    refuse(text("others have arrived there for {}", in_warps(barrier.expected) * warp_size));
  }
  check_convergence(warp, in, members);
  barrier.expected = expected;
  ++barrier.arrived;
  if (in.mode >= count_votes) {
    barrier.voters += std::popcount(members);
    for (const U32 lane : Lanes{members}) barrier.votes += warp.meeting.input[lane] & 1;
  }
  if (warp.launch->checks) {
    warp.order.synchronize(members);
    warp.order.release(members, barrier.gathered);
  }
  if (in.mode != arrive) warp.barrier = number;
  open_if_full(block, number);
}

void await_barrier(Warp& warp, const Instruction& in) {
  if (in.mode == arrive) return;
  if (warp.barrier) return warp.suspend(in, Wait::barrier, await_barrier);
  if (in.mode == count_votes) {
    for (const U32 lane : Lanes{warp.mask}) warp.write(in.operands[3], lane, warp.barrier_votes);
  } else if (in.mode != sync) {
    const bool holds = in.mode == all_votes ? warp.barrier_votes == warp.barrier_voters : warp.barrier_votes != 0;
    warp.write_predicate(in.operands[3], holds ? all_lanes : 0);
  }
}

void named_barrier(Warp& warp, const Instruction& in) {
  static constexpr Collective operation{arrive_at_barrier, await_barrier};
  const Row &numbers = warp.row(in.operands[0]), &counts = warp.row(in.operands[1]);
  const Mask votes = warp.predicate(in.operands[2]);
  // Only the first member's number and count are read, and the others' inputs only for a vote.
  for (const U32 lane : Lanes{in.mode >= count_votes ? warp.mask : lane_bit(first_lane(warp.mask))}) {
    warp.meeting.argument[lane] = numbers[lane];
    warp.meeting.input[lane] = U64{counts[lane]} << 1 | (votes >> lane & 1);
  }
  warp.meet(in, whole_warp, operation);
}

// ---- The cluster barrier ----

void open_if_full(Cluster& cluster) {
  if (cluster.arrived == 0 || cluster.arrived < cluster.live_warps) return;
  cluster.arrived = 0;
  ++cluster.phase;
  for (Block& block : cluster.blocks) {
    cluster.gathering.join(block.last_words);
    for (Warp& warp : block.warps) warp.wake(Wait::cluster);
  }
  cluster.released = cluster.gathering;
}

void arrive_at_cluster(Warp& warp, const Instruction& in, Mask members) {
  Cluster& cluster = *warp.block->cluster;
  if (warp.cluster_arrivals++ != warp.cluster_waits) {
    stop(warp, in, Outcome::illegal,
         text("{} arrives at the cluster barrier twice without waiting", name_threads(warp, members)));
  }
  if (warp.launch->checks) {
    in.has(ordering::releases) ? warp.order.release(members, cluster.gathering)
                               : warp.order.release_relaxed(members, cluster.gathering);
  }
  ++cluster.arrived;
  open_if_full(cluster);
}

void count_cluster_wait(Warp& warp, const Instruction& /*in*/, Mask /*members*/) { ++warp.cluster_waits; }

void await_cluster(Warp& warp, const Instruction& in) {
  const Cluster& cluster = *warp.block->cluster;
  if (cluster.phase < warp.cluster_waits) return warp.suspend(in, Wait::cluster, await_cluster);
  if (warp.launch->checks) warp.order.acquire(warp.mask, cluster.released);
}

void cluster_barrier(Warp& warp, const Instruction& in) {
  static constexpr Collective arriving{arrive_at_cluster, do_nothing}, waiting{count_cluster_wait, await_cluster};
  warp.meet(in, whole_warp, in.mode == arrive ? arriving : waiting);
}

void decode_cluster_barrier(Decoder& d) {
  d.require(90);
  d->mode = d.take_one({"wait", "arrive"});
  if (!take_ordering(d)) d->flags |= ordering::releases;
  d.take("aligned");
  d->run = cluster_barrier;
}

void decode_barrier(Decoder& d) {
  if (d.take("cluster")) return decode_cluster_barrier(d);
  if (d.take("warp")) {
    d.expect("sync");
    d.source(Type::b32);
    d->run = synchronize_warp;
    return;
  }
  d.take("cta");
  if (d.take("aligned") || d.opcode() == "bar") d->flags |= aligned;
  d->mode = d.take_one({"sync", "arrive", "red"});
  const bool votes = d->mode == count_votes;
  if (votes) d->mode += d.take_one({"popc", "and", "or"});
  const Term* result = votes ? &d.next() : nullptr;
  d.source(Type::u32);
  const bool counted = d.has_operand() && (!votes || d->statement->operands.size() == 4);
  counted ? d.source(Type::u32) : d.constant(0);
  votes ? d.source(Type::pred) : d.constant(0, Type::pred);
  if (votes) d.destination(*result, d.take_type({d->mode == count_votes ? Type::u32 : Type::pred}));
  d->run = named_barrier;
}

// ---- Fences ----

void fence(Warp& warp, const Instruction& in) {
  // A batch is merged as if it had released nothing.
  if (reach_of(in) == Reach::gpu && in.has(ordering::releases)) warp.launch->require_turn();
  if (warp.launch->checks)
    warp.order.fence(warp.mask, reach_of(in), in.has(ordering::acquires), in.has(ordering::releases));
}

void fence_mbarrier_init(Warp& warp, const Instruction& /*in*/) {
  for (auto& [address, barrier] : warp.block->mbarriers) {
    Mbarrier::Init& init = barrier.init;
    if (init.agent == warp.agent && (init.lanes & warp.mask) != 0 && init.fence_time == 0)
      init.fence_time = warp.order.now();
  }
}

void fence_proxy(Warp& warp, const Instruction& in) {
  if (!warp.launch->checks) return;
  const bool covers_shared = in.space != Space::global;
  if (covers_shared) fence_mbarrier_init(warp, in);
  warp.order.fence_proxy(warp.mask, covers_shared ? &warp.block->shared_proxy_fences : nullptr);
}

void decode_proxy_fence(Decoder& d) {
  const U8 kind = d.take_one({"async", "async::generic", "alias", "tensormap::generic"});
  if (kind != 2) d.require(90);
  d->space = d.take_space();
  take_ordering(d);
  d->run = kind < 2 ? fence_proxy : do_nothing;
  if (kind != 3 || !d->has(ordering::acquires)) return;
  d.address();
  d.immediate();
  d->run = acquire_tensor_map;
}

void decode_fence(Decoder& d) {
  d.take_any({"sync_restrict::shared::cta", "sync_restrict::shared::cluster"});
  if (d.take("proxy")) return decode_proxy_fence(d);
  d.take_any({"sc", "gl"});
  if (!take_ordering(d)) d->flags |= ordering::acquires | ordering::releases;
  d->run = d.take("mbarrier_init") ? fence_mbarrier_init : fence;
}

}  // namespace

void retire(Warp& warp) {
  Block& block = *warp.block;
  Cluster& cluster = *block.cluster;
  --block.live_warps;
  --cluster.live_warps;
  if (warp.cluster_arrivals > cluster.phase) --cluster.arrived;
  for (U32 number = 0; number < block.barriers.size(); ++number) {
    if (block.barriers[number].arrived != 0) open_if_full(block, number);
  }
  open_if_full(cluster);
  if (block.live_warps == 0 && block.tensor_memory) check_tensor_leaks(*warp.launch, block);
  if (block.live_warps != 0 || !warp.launch->checks) return;
  check_visits(*warp.launch, block);
  note_block_exit(*warp.launch, block);
}

Opcodes barrier_opcodes() {
  return {{"bar", decode_barrier}, {"barrier", decode_barrier}, {"fence", decode_fence}, {"membar", decode_fence}};
}

}  // namespace heddle::emulator::detail
