// tcgen05's allocation of tensor memory, and its commit, waits and fences.
#include "emulator/isa/blackwell/tcgen05.hpp"

#include "emulator/isa/mbarrier.hpp"

namespace heddle::emulator::detail {
namespace {

// New columns hold a NaN of every floating-point type, so that a use of them shows even with the checks off.
constexpr U32 fresh_cell = 0x7FFF7FFF;
constexpr U32 least_columns = 32;

// ---- Allocation ----

void wake_allocators(std::span<Block> blocks) {
  for (Block& block : blocks) {
    for (Warp& warp : block.warps) warp.wake(Wait::tensor_memory);
  }
}

// The manual lets a pair's two warps wait for each other or not. So they wait here, but that orders nothing, and a
// kernel that needs either answer gets a report.
bool meet_peer(const Issuer& issuer) {
  Warp& warp = issuer.warp;
  if (warp.launch->checks) warp.order.rendezvous(all_lanes);
  const std::span<Block> blocks = issuer.blocks();
  U32& call = tensor_state_of(warp).pair_call;
  if (call == 0) {
    call = ++warp.block->tensor_memory->pair_calls;
    ++warp.launch->progress;
    wake_allocators(blocks);
  }
  const bool met =
      std::ranges::all_of(blocks, [call](Block& block) { return block.tensor_memory->pair_calls >= call; });
  if (!met) warp.suspend(issuer.in, Wait::tensor_memory);
  return met;
}

U32 column_count(const Issuer& issuer) {
  const auto count = static_cast<U32>(issuer.value(1));
  if (!std::has_single_bit(count) || count < least_columns || count > TensorMemory::columns)
    issuer.refuse(text("it names {} columns, and must name a power of two from 32 to 512", count));
  return count;
}

std::optional<U32> first_free_run(const TensorMemory& memory, U32 count) {
  for (U32 column = 0; column < TensorMemory::columns; column += count) {
    const auto overlaps = [&](const TensorMemory::Allocation& other) {
      return other.column < column + count && column < other.column + other.count;
    };
    if (std::ranges::none_of(memory.allocations, overlaps)) return column;
  }
  return std::nullopt;
}

// The operands are where the address goes, and the number of columns.
void allocate_columns(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  const Issuer issuer{warp, in, all_lanes};
  const U32 count = column_count(issuer);
  TensorMemory& memory = tensor_memory_of(*warp.block);
  if (memory.relinquished) issuer.refuse("its block has run tcgen05.relinquish_alloc_permit");
  if (count > memory.last_count)
    issuer.refuse(text("it asks for {} columns after {}, and no request may be larger", count, memory.last_count));
  if (!meet_peer(issuer)) return;
  const std::optional<U32> column = first_free_run(memory, count);
  if (!column) return warp.suspend(in, Wait::tensor_memory);
  tensor_state_of(warp).pair_call = 0;
  memory.last_count = count;
  memory.allocations.push_back({*column, count, warp.site(in), warp.agent});
  for (auto& lane : memory.cells) std::fill_n(&lane[*column], count, fresh_cell);
  for (auto& group : memory.histories) std::fill_n(&group[*column], count, TensorMemory::History{});

  const SharedPlace result = locate_shared(warp, in, 0, warp.address(in.operands[0], 0), in.space, {4, 4});
  std::memcpy(result.data(), &*column, 4);
  ++warp.launch->progress;
  if (!warp.launch->checks) return;
  Tracker(warp, in, {.touch = Touch::allocation_write, .shared = true, .lanes = all_lanes}).touch(result.key(), 4);
  warp.order.synchronize(all_lanes);
}

// The operands are the address and the number of columns.
void free_columns(Warp& warp, const Instruction& in) {
  if (!warp.converge(in)) return;
  const Issuer issuer{warp, in, all_lanes};
  const U32 address = static_cast<U32>(issuer.value(0)), count = column_count(issuer);
  if (!meet_peer(issuer)) return;
  tensor_state_of(warp).pair_call = 0;
  auto& allocations = warp.block->tensor_memory->allocations;
  const auto found = std::ranges::find(allocations, address, &TensorMemory::Allocation::column);
  if (found == allocations.end()) issuer.refuse(text("no allocation starts at the address {:#x}", address));
  if (found->count != count) issuer.refuse(text("it frees {} columns of an allocation of {}", count, found->count));
  TensorTracker(warp, in, TensorAccess::Kind::dealloc, all_lanes)
      .write(*warp.block, {0, TensorMemory::lanes, address, count}, "range");
  allocations.erase(found);
  ++warp.launch->progress;
  wake_allocators({warp.block, 1});
}

void relinquish(Warp& warp, const Instruction& in) {
  if (warp.converge(in)) tensor_memory_of(*warp.block).relinquished = true;
}

// ---- Order ----

// The operands are the mbarrier and any mask of the blocks that get the arrival.
std::vector<SharedPlace> commit_targets(const Issuer& issuer) {
  Warp& warp = issuer.warp;
  const Instruction& in = issuer.in;
  const SharedPlace named = locate_mbarrier(warp, in, in.operands[0], first_lane(issuer.threads), in.space);
  if (in.operands.size() == 1) return {named};
  std::vector<Block>& blocks = warp.block->cluster->blocks;
  const auto receivers = static_cast<Mask>(issuer.value(1) & 0xFFFF);
  if (receivers >> blocks.size() != 0)
    issuer.refuse(text("its multicast mask {:#x} names blocks outside a cluster of {}", receivers, blocks.size()));
  std::vector<SharedPlace> places;
  for (const U32 rank : Lanes{receivers}) places.push_back({&blocks[rank], named.address});
  return places;
}

void commit_operations(Warp& warp, const Instruction& in) {
  for (const U32 lane : Lanes{warp.mask}) {
    for (const SharedPlace& place : commit_targets({warp, in, lane_bit(lane)})) {
      if (!takes_arrivals(warp, in, place)) return;
    }
  }
  TensorWarp& state = tensor_state_of(warp);
  for (const U32 lane : Lanes{warp.mask}) {
    const Issuer issuer{warp, in, lane_bit(lane)};
    std::ignore = issuer.blocks();
    state.last_commit[lane] = ++state.accesses;
    for (const SharedPlace& place : commit_targets(issuer))
      arrive_on_completion(warp, in, lane, place, state.slot(TensorWarp::Event::committed), state.accesses);
  }
  // On a GPU the arrival comes much later. CuTe's tutorials need that time for all warps to see each phase.
  warp.yield(1);
}

template <TensorWarp::Event event>
void wait_for_transfers(Warp& warp, const Instruction& in) {
  if (!warp.converge(in) || !warp.launch->checks) return;
  const TensorWarp& state = tensor_state_of(warp);
  warp.order.learn(all_lanes, state.slot(event), state.accesses);
}

void fence_before_sync(Warp& warp, const Instruction& /*in*/) {
  if (!warp.launch->checks) return;
  const TensorWarp& state = tensor_state_of(warp);
  warp.order.learn(warp.mask, state.slot(TensorWarp::Event::fenced), state.accesses);
}

void fence_after_sync(Warp& warp, const Instruction& /*in*/) {
  for (const Order::View& view : warp.order.views()) {
    if (warp.launch->checks && (view.lanes & warp.mask) != 0)
      tensor_state_of(warp).after_fence.join(view.knowledge.near);
  }
}

void decode_commit(Decoder& d) {
  take_cta_group(d);
  d.expect("mbarrier::arrive::one");
  d.expect("b64");
  d->space = d.take_space();
  d.address();
  if (d.take("multicast::cluster")) d.source(Type::b16);
  d->run = commit_operations;
}

void decode_tcgen05(Decoder& d) {
  d.require_family({100});
  if (d.take("mma")) return decode_tensor_multiply(d);
  if (d.take("cp")) return decode_tensor_copy(d);
  if (d.take("shift")) d.fail("the emulator does not have tcgen05.shift, whose direction the manual leaves open");
  if (d.take("commit")) return decode_commit(d);
  if (const std::optional<U8> fence = d.take_any({"fence::before_thread_sync", "fence::after_thread_sync"})) {
    d->run = *fence == 0 ? fence_before_sync : fence_after_sync;
    return;
  }
  enum Operation : U8 { ld, st, wait_ld, wait_st, alloc, dealloc, relinquish_permit };
  const U8 operation = d.take_one({"ld", "st", "wait::ld", "wait::st", "alloc", "dealloc", "relinquish_alloc_permit"});
  d.expect("sync");
  d.expect("aligned");
  if (operation <= st) return decode_tensor_transfer(d, operation == ld);
  if (operation <= wait_st) {
    d->run = operation == wait_ld ? wait_for_transfers<TensorWarp::Event::loaded>
                                  : wait_for_transfers<TensorWarp::Event::stored>;
    return;
  }
  take_cta_group(d);
  d->run = relinquish;
  if (operation == relinquish_permit) return;
  d.expect("b32");
  if (operation == alloc) {
    d->space = d.take_space();
    d.address();
  } else {
    d.source(Type::b32);
  }
  d.source(Type::u32);
  d->run = operation == alloc ? allocate_columns : free_columns;
}

}  // namespace

U64 Issuer::value(std::size_t operand) const {
  const U64 first = warp.read(in.operands[operand], first_lane(threads));
  for (const U32 lane : Lanes{threads}) {
    if (const U64 other = warp.read(in.operands[operand], lane); other != first)
      refuse(text("its threads must agree on an operand, and give both {:#x} and {:#x}", first, other));
  }
  return first;
}

U32 Issuer::tensor_address(std::size_t operand) const {
  return static_cast<U32>(value(operand) + in.operands[operand].value);
}

// The manual gives no rule, but Triton's maintainers found that a GPU faults on a misaligned address here.
void Issuer::require_aligned(U32 address, std::string_view role) const {
  if (column_at(address) % 4 != 0)
    refuse(text("its {} starts in column {}, and must start in a multiple of 4", role, column_at(address)));
}

std::span<Block> Issuer::blocks() const {
  const U32 size = in.has(in_pairs) ? 2 : 1, first = warp.block->rank / size * size;
  std::vector<Block>& all = warp.block->cluster->blocks;
  if (all.size() % size != 0)
    refuse(text(".cta_group::2 needs a cluster of an even number of blocks, and this one has {}", all.size()));
  const std::span<Block> group = std::span(all).subspan(first, size);
  for (Block& block : group) {
    U32& used = tensor_memory_of(block).cta_group;
    if (used != 0 && used != size) refuse("a kernel cannot use both .cta_group::1 and .cta_group::2");
    used = size;
  }
  return group;
}

std::string Issuer::name() const {
  return text("the tcgen05.{} by {} at {}", in.statement->modifiers[0], name_threads(warp, threads),
              warp.launch->findings.where(warp.site(in)));
}

void Issuer::refuse(const std::string& problem) const {
  stop(warp, in, Outcome::illegal, text("{} cannot run: {}", name(), problem));
}

void Issuer::lack(std::string_view form) const {
  warp.launch->require_turn();
  throw Error(text("{}: the emulator does not have tcgen05.{} with {}", warp.launch->findings.where(warp.site(in)),
                   in.statement->modifiers[0], form));
}

void take_cta_group(Decoder& d) { d->flags |= d.take_one({"cta_group::1", "cta_group::2"}) == 1 ? in_pairs : 0; }

Opcodes tcgen05_opcodes() { return {{"tcgen05", decode_tcgen05}}; }

}  // namespace heddle::emulator::detail
