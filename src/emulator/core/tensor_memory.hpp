// A block's tensor memory on sm_100: its cells, its allocations, and what the checks remember of the accesses to it.
#pragma once

#include "emulator/check/clock.hpp"

namespace heddle::emulator::detail {

// One tcgen05 instruction's access.
struct TensorAccess {
  // A thread's multiplies and copies complete through tcgen05.commit, and a warp's loads and stores through
  // tcgen05.wait.
  enum class Kind : U8 { mma, copy, load, store, dealloc };
  Kind kind = Kind::mma;
  U32 warp = 0;  // in its cluster
  Mask threads = 0;
  U32 site = 0;
  U32 number = 0;       // among its warp's accesses, from 1; 0 stands for no access
  U32 issued_at = 0;    // the warp's time
  U64 accumulator = 0;  // of a multiply: its address and shape

  [[nodiscard]] bool needs_commit() const { return kind <= Kind::copy; }
};

// A warp's place in the order of tcgen05 instructions.
struct TensorWarp {
  // Each of these is an agent of its own, whose time is the number of the warp's latest access that it covers. A load
  // or store with no wait is `implied` once the warp has used a value that it loaded then or later.
  enum class Event : U8 { committed, loaded, stored, implied, fenced };
  static constexpr U32 events = 5;

  U32 first_agent = 0;  // 0 until the warp's first access
  U32 accesses = 0;
  PerLane<U32> last_commit{};
  Clock after_fence;  // what it knew at its latest tcgen05.fence::after_thread_sync
  U32 pair_call = 0;  // the number of the allocation or deallocation in which it waits for the peer

  // Any synchronisation passes on the channel `executed`, a relaxed one included, as the manual has it for tcgen05.
  [[nodiscard]] U32 slot(Event event) const {
    return slot_of(first_agent + static_cast<U32>(event), Channel::executed);
  }
};

struct TensorMemory {
  static constexpr U32 lanes = 128, columns = 512;
  // No instruction reaches fewer lanes than this, so the checks take them together.
  static constexpr U32 group_lanes = 16;

  struct Allocation {
    U32 column = 0, count = 0;
    U32 site = 0, warp = 0;
  };
  struct History {
    TensorAccess write;
    std::vector<TensorAccess> reads;  // since the write, the latest of each kind by each warp
  };

  std::array<std::array<U32, columns>, lanes> cells{};
  std::array<std::array<History, columns>, lanes / group_lanes> histories;
  std::vector<Allocation> allocations;
  std::vector<TensorWarp> warps;
  U32 cta_group = 0;  // 0 until an instruction names one
  U32 last_count = columns;
  U32 pair_calls = 0;
  bool relinquished = false;
};

// A rectangle of tensor memory. Its lanes are whole groups.
struct TensorTile {
  U32 lane = 0, lanes = 0;
  U32 column = 0, columns = 0;
};

}  // namespace heddle::emulator::detail
