#include "emulator/check/deadlock.hpp"

#include <algorithm>
#include <span>

namespace heddle::emulator::detail {
namespace {

constexpr std::size_t max_waiters = 8;

template <class T>
U64 hash_of(const std::vector<T>& values) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
}

std::string polled_thing(const Launch& launch, const Warp& warp, const Poll& poll) {
  const Cluster& cluster = *warp.block->cluster;
  switch (poll.of) {
    case Poll::Of::time: return "spins on the clock";
    case Poll::Of::global: {
      const Region* region = launch.device.memory.find(poll.address);
      return text("spins on {}, which no running thread will change{}", launch.device.memory.describe(poll.address),
                  region != nullptr && region->shared_with_host
                      ? "; if the host was to, the limit is the emulator's, whose launches end before the host goes on"
                      : "");
    }
    case Poll::Of::shared:
      return text("spins on {}, which no running thread will change",
                  name_shared(launch, cluster.number, poll.address));
    case Poll::Of::mbarrier: break;
  }
  const Mbarrier& barrier = cluster.blocks[poll.address >> rank_shift].mbarriers.at(poll.address & offset_mask);
  if (!barrier.valid)
    return text("uses {} as an mbarrier, but nothing initialises it",
                name_shared(launch, cluster.number, poll.address));
  std::string lack = text("{} of its {} arrivals", barrier.pending, barrier.expected);
  if (barrier.bytes > 0) lack += text(" and {} expected bytes", barrier.bytes);
  if (barrier.bytes < 0) lack += text(", and has had {} bytes more than were expected", -barrier.bytes);
  return text("waits for parity {} of the mbarrier at {}, whose phase {} still lacks {}", poll.parity,
              name_shared(launch, cluster.number, poll.address), barrier.phase, lack);
}

std::string awaited_thing(const Warp& warp, const Path& path) {
  const std::string instruction = spelling_of(*path.at->statement);
  const Block& block = *warp.block;
  switch (path.wait) {
    case Wait::convergence: return text("waits at {} for the rest of its warp, which must run it too", instruction);
    case Wait::meeting:
      return text("waits at {} for lanes {:#010x} of its warp, which do not come with the same operation and mask",
                  instruction, warp.meeting.members[first_lane(path.lanes)] & warp.alive & ~path.lanes);
    case Wait::barrier: {
      const U32 number = warp.barrier.value_or(0);
      const NamedBarrier& barrier = block.barriers[number];
      return text("waits at barrier {}, which has {} of {} threads", number, barrier.arrived * warp_size,
                  (barrier.expected != 0 ? barrier.expected : block.live_warps) * warp_size);
    }
    case Wait::cluster:
      return text("waits at the cluster barrier, which has {} of {} warps", block.cluster->arrived,
                  block.cluster->live_warps);
    case Wait::warpgroup: return "waits for a wgmma that the other warps of its warpgroup have not issued";
    case Wait::registers:
      return text("waits at setmaxnreg for more registers than the block has given back ({} a thread of one warp)",
                  block.spare_registers);
    case Wait::tensor_memory: {
      const Block& peer =
          block.cluster->blocks[std::min<std::size_t>(block.rank ^ 1, block.cluster->blocks.size() - 1)];
      const bool waits_for_peer = block.tensor_memory->cta_group == 2 &&
                                  peer.tensor_memory->pair_calls < block.tensor_memory->warps[warp.index].pair_call;
      return text("waits at {} for {}", instruction,
                  waits_for_peer ? "a warp of the pair's other block to run it too"
                                 : "columns of tensor memory that its block has not freed");
    }
    case Wait::none: break;
  }
  return "is in a loop that nothing can end";
}

struct Group {
  U32 site = 0;
  int blame = 0;  // waits for a particular event tell more than the barriers behind them
  std::string first;
  U64 others = 0;
};

void add_waiters(const Launch& launch, const Warp& warp, std::vector<Group>& groups) {
  for (const Path& path : warp.paths) {
    const bool polls = path.wait == Wait::none && warp.last_poll && warp.last_poll->progress == launch.progress;
    const bool in_library = launch.entry.sites[path.at->site].in_library;
    const U32 own_site = in_library ? path.frame->user_site.value_or(path.at->site) : path.at->site;
    const U32 site = polls ? warp.last_poll->site : own_site;
    if (const auto group = std::ranges::find(groups, site, &Group::site); group != groups.end()) {
      group->others += std::popcount(path.lanes);
      continue;
    }
    const std::string what = polls ? polled_thing(launch, warp, *warp.last_poll) : awaited_thing(warp, path);
    const int blame = path.wait == Wait::barrier || path.wait == Wait::cluster ? 1 : 0;
    groups.push_back({site, blame, text("{} {}", name_threads(warp, path.lanes), what), 0});
  }
}

}  // namespace

std::optional<U64> fingerprint(const Launch& launch, const Residents& clusters) {
  U64 hash = launch.clock_reads;
  const auto mix = [&hash](U64 value) { hash = std::rotl(hash, 5) * 0x9E3779B97F4A7C15 + value; };
  for (const auto& cluster : clusters) {
    for (const Block& block : cluster->blocks) {
      for (const Warp& warp : block.warps) {
        if (warp.alive == 0) continue;
        U64 places = 0;  // in any order
        for (const Path& path : warp.paths) {
          if (path.wait == Wait::none && path.resume == nullptr && path.ran_at != launch.progress) return std::nullopt;
          places += (address_of(path.at) + static_cast<U64>(path.wait)) * (U64{path.lanes} * 2 + 1);
        }
        for (const U64 part :
             {places, hash_of(warp.row_stack), hash_of(warp.predicate_stack), hash_of(warp.local_memory)})
          mix(part);
      }
    }
  }
  return hash;
}

std::vector<Waiter> explain_deadlock(const Launch& launch, const Residents& clusters, U64 clusters_not_started) {
  std::vector<Group> groups;
  for (const auto& cluster : clusters) {
    for (const Block& block : cluster->blocks) {
      for (const Warp& warp : block.warps) add_waiters(launch, warp, groups);
    }
  }
  std::ranges::stable_sort(groups, {}, &Group::blame);
  groups.resize(std::min(groups.size(), max_waiters));
  std::vector<Waiter> waiters;
  for (const Group& group : groups) {
    std::string message = text("at {}, {}", describe(launch.entry.sites[group.site]), group.first);
    if (group.others != 0) message += text("; {} more threads wait at this line", group.others);
    waiters.push_back({group.site, std::move(message)});
  }
  if (waiters.empty()) return waiters;
  for (const Group& group : std::span(groups).subspan(1)) {
    waiters[0].message += text("; others wait at {}", describe(launch.entry.sites[group.site]));
  }
  if (clusters_not_started != 0) {
    waiters[0].message +=
        text("; the GPU is full, so {} more blocks cannot start", clusters_not_started * launch.cluster_shape.count());
  }
  return waiters;
}

}  // namespace heddle::emulator::detail
