// The state of a device and of a running launch: its clusters, their blocks, and what they synchronise through.
#pragma once

#include <chrono>
#include <deque>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "emulator/check/findings.hpp"
#include "emulator/check/host_watch.hpp"
#include "emulator/check/overlap.hpp"
#include "emulator/check/read_log.hpp"
#include "emulator/check/replay.hpp"
#include "emulator/check/shadow.hpp"
#include "emulator/core/children.hpp"
#include "emulator/core/draft.hpp"
#include "emulator/core/memory.hpp"
#include "emulator/core/selection.hpp"
#include "emulator/core/tensor_memory.hpp"
#include "emulator/core/warp.hpp"

namespace heddle::emulator::detail {

struct Device {
  Options options;
  Limits limits;
  Memory memory;
  std::set<void*> allocations;  // the host's, unlike a module's variables
  std::map<U64, U64> heap;      // the sizes of what kernels have allocated
  U64 heap_bytes = 0;
  U64 heap_limit = U64{8} << 20;  // the driver's default
  Children children;
  std::vector<std::shared_ptr<const Texture>> textures;
  Ledger ledger;
  U64 time = 0;  // in made-up nanoseconds, at the start of a launch
  Selector selector;
  U64 launches_begun = 0;
  const Launch* running = nullptr;
  Timeline timeline;
  Footprints footprints;
  Unwritten unwritten;
  Replays replays;
  HostWatch host_watch{*this};
  std::vector<std::unique_ptr<Module>> modules;  // last, since they free their variables

  // As Memory's, but these also tell the checks.
  void* allocate(U64 bytes, Contents contents, std::string name = {});
  void free(const void* address);
  void detach(const void* address);
  void make_unwritten(const Region& region);

  // A second has passed since the progress function was last called.
  [[nodiscard]] bool progress_is_due() const;
  void report_progress(Progress progress);

 private:
  void forget(const Region& region);

  std::chrono::steady_clock::time_point progress_reported_at_ = std::chrono::steady_clock::now();
};

struct NamedBarrier {
  U32 arrived = 0;   // warps
  U32 expected = 0;  // 0: all that have not exited
  U32 voters = 0, votes = 0;
  Knowledge gathered;
};

struct Mbarrier {
  bool valid = false;
  U32 expected = 0;
  I64 pending = 0, bytes = 0;
  U32 phase = 0;  // how many have completed since init

  U32 slot = 0;         // its own place in the clocks; a copy that signals it is complete at the time of that phase
  U32 completions = 0;  // over all inits
  Knowledge gathering, released;
  struct Init {
    U32 agent = 0, time = 0, site = 0;
    Mask lanes = 0;
    U32 fence_time = 0;  // 0 until that thread runs fence.mbarrier_init
  } init;
};

// Four warps that issue wgmma together.
struct Warpgroup {
  static constexpr U32 warps = 4, remembered = 256;
  struct Member {
    U32 issued = 0;
    std::deque<U32> groups;               // how many had been issued at each commit
    std::array<U32, remembered> times{};  // the warp's own time at each issue
  };
  U32 agent = 0;
  std::array<Member, warps> members;
};

// Another block's access to this block's shared memory, or a bulk copy's. The block must outlive it.
struct Visit {
  U32 slot = 0, time = 0;
  Mask lanes = 0;
  U32 site = 0, warp = 0;
  const char* what = "";
  U32 address = 0;
};

struct Cluster;

struct Block {
  Cluster* cluster = nullptr;
  U32 rank = 0;
  U32 address_bits = 0;  // what its own shared addresses have from rank_shift up
  Dim3 index;
  std::vector<Warp> warps;
  U32 live_warps = 0;
  std::vector<U8> shared;
  std::array<NamedBarrier, 16> barriers;
  std::map<U32, Mbarrier> mbarriers;            // by address
  std::vector<Warpgroup> warpgroups;            // made at the first wgmma
  std::unique_ptr<TensorMemory> tensor_memory;  // made at the first tcgen05 instruction
  bool saw_failed_cancel = false;
  U32 spare_registers = 0;    // per thread of one warp, as setmaxnreg counts them
  Knowledge last_words;       // of the threads that have exited
  Clock shared_proxy_fences;  // what lies before some proxy fence that covers shared memory
  std::vector<Visit> visits;
  std::map<U64, U64> acquired_maps;  // by address, the version of each tensor map that a fence has made visible
  bool waited = false, triggered = false, triggered_before_wait = false;  // by any thread, with griddepcontrol
};

// A launch without clusters has clusters of one block. In checks, a shared address has the block's rank above it.
struct Cluster {
  U32 number = 0;
  std::vector<Block> blocks;
  U32 live_warps = 0;
  U32 agents = 0;

  U32 arrived = 0, phase = 0;
  Knowledge gathering, released;

  Shadow shadow;
  ReadLog read_log;
  std::unordered_map<U64, Released> flags;
  struct SeenPoll {
    U64 key = 0, progress = ~U64{0};
  };
  std::vector<SeenPoll> polls;
};

// A run of valid shared addresses.
struct Segment {
  U32 begin = 0, end = 0;
};

// A running launch, or one batch of its clusters (see batches.hpp). A batch runs beside others, so it must call
// require_turn before it changes anything that the Device holds.
struct Launch {
  Launch(Device& owner, Entry& kernel, const LaunchConfig& shape, void* const* args);
  // A batch. It reads only those members of `whole` that never change.
  Launch(const Launch& whole, const Horizon& acquired);
  ~Launch();
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  U64 instructions = 0;
  U64 progress = 0;  // counts the events that can end a spin wait: changes to memory and mbarriers, and exits
  bool checks, profile;
  Device& device;
  const Entry& entry;
  LaunchConfig config;
  Dim3 cluster_shape;
  U32 warps_per_block;
  U8* parameters = nullptr;
  U64 parameter_bytes = 0;
  void* grid_workspace = nullptr;  // of a cooperative launch
  std::vector<void*> heap_freed;   // kept until the end, so that no address has two lives in one launch
  std::shared_ptr<const Frame> kernel_frame;
  std::vector<Segment> segments;  // the one that each KiB of shared addresses touches
  U32 entry_registers = 0;        // per thread; 0 if the PTX does not say
  U64 number = 0;                 // among the device's launches
  Sample sample;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();

  std::unique_ptr<Draft> draft;  // only a batch has one
  Horizon acquired_at_start;     // of a batch
  U64 turns_required = 0;
  U64 planned_clusters = 0, finished_clusters = 0;

  // Keeps a cluster that has not started from starting, and gives its number. A batch cannot call it.
  std::function<std::optional<U32>()> cancel_cluster;

  U64 flops = 0;
  U64 idle_polls = 0, busy_turns = 0, strong_accesses = 0;
  U64 skipped_time = 0;
  U64 clock_reads = 0;

  Histories histories;
  Shadow shadow;
  std::unordered_map<U64, Released> flags;
  std::unordered_set<U64> constants_read;  // addresses, with the size above them
  Overlap overlap;
  Findings findings;
  bool completed = false;

  // Call this before an operation that depends on the order of the clusters, such as printf. It ends a batch.
  void require_turn() {
    if (draft) throw NeedsTurn{};
    ++turns_required;
  }
  // Call this before an access to the region. Returns whether the access must go through the draft. A batch takes the
  // regions that the launch has not written so far to be read-only, and reads them in place.
  bool is_drafted(const Region& region, bool writes) {
    if (region.last_writer == number) return draft != nullptr;
    if (writes && draft) require_turn();
    if (writes) region.last_writer = number;
    return false;
  }
  // As Memory::find, but quick for the regions in recent use.
  const Region* region_at(U64 address) {
    for (const Region* region : recent_regions_) {
      if (region != nullptr && address - region->begin < region->end - region->begin) return region;
    }
    return recent_regions_[next_recent_++ % recent_regions_.size()] = device.memory.find(address);
  }
  void report_progress() const;

  [[nodiscard]] U64 time() const { return device.time + instructions / 16 + clock_reads + skipped_time; }
  [[nodiscard]] Dim3 block_index(U32 cluster, U32 rank) const;
  [[nodiscard]] bool is_parameter(U64 address) const { return address - address_of(parameters) < parameter_bytes; }
  [[nodiscard]] bool holds_shared(U32 address, U64 bytes) const {
    const U32 page = address / SharedLayout::gap;
    return page < segments.size() && address >= segments[page].begin && address + bytes <= segments[page].end;
  }

 private:
  std::array<const Region*, 8> recent_regions_{};
  U32 next_recent_ = 0;
};

// The rank of the block that a shared address lies in. It may be outside the cluster.
inline U32 rank_at(const Warp& warp, U64 address) {
  const U32 selector = static_cast<U32>(address) >> rank_shift;
  if (warp.launch->entry.has_ranks_in_addresses()) return selector;
  return selector == 0 ? warp.block->rank : selector - 1;
}

// Thrown to end a launch at a fault that a GPU would not survive either.
struct Stop {
  Outcome outcome;
  U32 site;
  std::string message;
  const Warp* warp;
};
[[noreturn]] void stop(const Warp& warp, const Instruction& at, Outcome outcome, std::string message);

// Runs the whole grid.
Outcome run(Launch& launch, U64 resident_clusters);

// Called when a warp's last thread exits: barriers no longer wait for it.
void retire(Warp& warp);

// ---- Words for messages ----
Dim3 unflatten(U64 index, const Dim3& extents);
std::string spelling_of(const Statement& statement);
std::string name_block(const Launch& launch, const Dim3& index);
std::string name_threads(const Launch& launch, U32 cluster, U32 agent, Mask lanes);
std::string name_threads(const Warp& warp, Mask lanes);
std::string name_shared(const Launch& launch, U32 cluster, U64 key);  // the rank is above the address

}  // namespace heddle::emulator::detail
