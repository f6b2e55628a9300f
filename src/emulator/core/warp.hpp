// A warp: its registers, and the paths that its lanes have diverged into.
//
// One path runs at a time, an instruction for all its lanes at once. A path that waits or spins gives way to the
// others, so lanes may wait for each other as they may on the hardware.
#pragma once

#include <optional>

#include "emulator/check/order.hpp"
#include "emulator/check/registers.hpp"
#include "emulator/check/replicas.hpp"
#include "emulator/check/unused_loads.hpp"
#include "emulator/check/unwritten_reads.hpp"
#include "emulator/core/code.hpp"

namespace heddle::emulator::detail {

struct Launch;
struct Block;

// One call of a function. Registers, predicates and local memory are stacks; these are its places on them.
struct Frame {
  const Function* function = nullptr;
  std::shared_ptr<const Frame> caller{};
  const Instruction* call = nullptr;
  U32 first_row = 0, first_predicate = 0, depth = 0;
  U64 local_address = 0;
  std::optional<U32> user_site{};  // of the call, to stand for library code that was not inlined
};

enum class Wait : U8 { none, convergence, meeting, barrier, cluster, warpgroup, registers, tensor_memory };

struct Path {
  Mask lanes = 0;
  const Instruction* at = nullptr;
  std::shared_ptr<const Frame> frame;
  Wait wait = Wait::none;
  Handler resume = nullptr;  // finishes the instruction at which the path waited
  bool deferred = false;     // it spun, so the others go first
  U64 ran_at = ~U64{0};      // the launch's progress when it last ran
};

// A warp-wide operation, whose lanes may come from different paths. Each lane leaves its inputs; when all members are
// there, `combine` works out every member's result; then each path runs `deliver`.
struct Collective {
  void (*combine)(Warp&, const Instruction&, Mask members);
  Handler deliver;
};
struct Meeting {
  Mask present = 0;
  PerLane<Mask> members{};
  PerLane<const Instruction*> at{};
  PerLane<const Collective*> operation{};
  PerLane<U64> input{}, result{};
  Row argument{};
  Mask flags = 0;  // a predicate result
};

// A look at something that only another thread, or time, can change.
struct Poll {
  enum class Of : U8 { time, global, shared, mbarrier };
  Of of = Of::time;
  U64 address = 0;
  U32 parity = 0;
  U32 site = 0;
  Mask lanes = 0;
  U64 progress = ~U64{0};  // the launch's, at that moment
};

struct Warp {
  // The running path.
  Mask mask = 0;  // its lanes whose guard is true
  Mask lanes = 0;
  const Instruction* next = nullptr;
  Row* registers = nullptr;
  const Row* constants = nullptr;
  Mask* predicates = nullptr;
  bool leave = false;  // choose a path again
  std::shared_ptr<const Frame> frame;

  Launch* launch = nullptr;
  Block* block = nullptr;
  U32 index = 0;  // in the block
  U32 agent = 0;  // in the cluster
  Mask alive = 0;
  std::vector<Path> paths;  // the others

  std::vector<Row> row_stack;
  std::vector<Mask> predicate_stack;
  std::vector<U8> local_memory;  // lane after lane
  U64 local_stride = 0;

  Order order;
  RegisterWatch watch;
  UnwrittenValues unwritten;
  UnusedLoads unused_loads;
  Replicas replicas;
  Meeting meeting;
  std::optional<Poll> last_poll;
  std::optional<U32> barrier;  // the one it waits at
  U32 barrier_votes = 0, barrier_voters = 0;
  U32 cluster_arrivals = 0, cluster_waits = 0;
  U32 register_limit = 0;
  std::array<Row, 3> thread_index{};  // %tid

  // ---- Operands ----
  [[nodiscard]] const Row& row(const Operand& operand, U32 part = 0) const {
    return (operand.constant ? constants : registers)[operand.slot + part];
  }
  [[nodiscard]] U64 read(const Operand& operand, U32 lane) const {
    return row(operand)[lane] | (operand.rows > 1 ? U64{row(operand, 1)[lane]} << 32 : 0);
  }
  [[nodiscard]] U64 read_first(const Operand& operand) const { return read(operand, first_lane(mask)); }
  [[nodiscard]] Mask predicate(const Operand& operand) const {
    return (operand.constant ? 0 : predicates[operand.slot]) ^ (operand.negated ? all_lanes : 0);
  }
  [[nodiscard]] U64 address(const Operand& operand, U32 lane) const {
    return read(operand, lane) + operand.value + (operand.in_frame ? frame->local_address : 0);
  }
  void write(const Operand& operand, U32 lane, U64 value) const {
    registers[operand.slot][lane] = static_cast<U32>(value);
    if (operand.rows > 1) registers[operand.slot + 1][lane] = static_cast<U32>(value >> 32);
  }
  // These write the lanes in `mask`.
  void write_row(const Operand& operand, const Row& values, U32 part = 0) const {
    copy_lanes(registers[operand.slot + part], values, mask);
  }
  void write_uniform(const Operand& operand, U32 value, U32 part = 0) const {
    if (mask == all_lanes) return fill_row(registers[operand.slot + part], value);
    Row values;
    fill_row(values, value);
    write_row(operand, values, part);
  }
  void write_predicate(const Operand& operand, Mask values) const {
    predicates[operand.slot] = (predicates[operand.slot] & ~mask) | (values & mask);
  }
  [[nodiscard]] U8* local(U32 lane, U64 address) { return local_memory.data() + lane * local_stride + address; }
  [[nodiscard]] U32 site(const Instruction& instruction) const {
    return frame->user_site ? site_in_call(instruction) : instruction.site;
  }

  // ---- Control ----
  void start(const Function& kernel, Mask threads);
  // Makes room for a frame's registers and local memory.
  void reserve(const Frame& callee);
  void bind(std::shared_ptr<const Frame> to);
  // Takes these lanes out of the running path.
  void fork(Mask which, const Instruction* at, std::shared_ptr<const Frame> in, Wait wait = Wait::none,
            Handler resume = nullptr);
  // Makes the lanes in `mask` wait at this instruction; without `resume`, they then run it again.
  void suspend(const Instruction& at, Wait wait, Handler resume = nullptr) { fork(mask, &at, frame, wait, resume); }
  void wake(Wait wait);
  void exit(Mask which);

  // For .aligned instructions: true if the whole warp is here. Otherwise these lanes wait for the rest.
  bool converge(const Instruction& at);
  // The caller has filled in meeting.input and meeting.argument for its lanes.
  void meet(const Instruction& at, const Row& members, const Collective& operation);

  // Gives up the turn if this same poll was made before and nothing has changed since.
  void poll(const Instruction& at, Poll poll);
  void yield(U32 impatience);
  // At a backward branch: ends a long turn.
  void loop_back();

  [[nodiscard]] bool can_run() const;
  // Runs until every path waits, one spins, or the turn has been long.
  void take_turn();

 private:
  [[nodiscard]] U32 site_in_call(const Instruction& instruction) const;
  void add(Path path);
  Handler choose_path(U32& rank_limit);
  void hold_meetings();

  U64 turn_start_ = 0;
  U32 impatience_ = 0;
  bool yielded_ = false, polled_ = false, defer_ = false;
};

}  // namespace heddle::emulator::detail
