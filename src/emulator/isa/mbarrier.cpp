// mbarrier objects, and the asynchronous stores that complete on them.
#include "emulator/isa/mbarrier.hpp"

#include "emulator/isa/semantics.hpp"

namespace heddle::emulator::detail {
namespace {

constexpr I64 max_count = (1 << 20) - 1;
enum Flag : U32 { drops = ordering::first_free, expects = drops * 2, by_parity = drops * 4, no_increment = drops * 8 };

[[noreturn]] void refuse(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place,
                         const std::string& problem) {
  stop(
      warp, in, Outcome::illegal,
      text("{} at {}, on the mbarrier at {}: {}", name_threads(warp, lanes), warp.launch->findings.where(warp.site(in)),
           name_shared(*warp.launch, place.block->cluster->number, place.key()), problem));
}

void report_init(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place, bool warning,
                 std::string_view why) {
  Launch& launch = *warp.launch;
  const Mbarrier::Init& init = place.block->mbarriers[place.address].init;
  const U32 cluster = place.block->cluster->number, site = warp.site(in);
  const auto message = [&] {
    return text("the use by {} at {} of the mbarrier at {} races with its init by {} at {}; {}",
                name_threads(warp, lanes), launch.findings.where(site), name_shared(launch, cluster, place.key()),
                name_threads(launch, cluster, init.agent, init.lanes), launch.findings.where(init.site), why);
  };
  launch.findings.add({FaultKind::race, site, init.site, warning}, message, launch.instructions);
}

// Checks that the init comes first: by release and acquire, or by fence.mbarrier_init and any rendezvous.
Mbarrier& open(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place) {
  Mbarrier& barrier = place.block->mbarriers[place.address];
  if (!warp.launch->checks) return barrier;
  const Mbarrier::Init& init = barrier.init;
  const Mask others = init.agent == warp.agent ? lanes & ~init.lanes : lanes, author = lane_bit(first_lane(init.lanes));
  if (!warp.order.knows(others, slot_of(init.agent, Channel::ordered), author, init.time) &&
      (init.fence_time == 0 ||
       !warp.order.knows(others, slot_of(init.agent, Channel::executed), author, init.fence_time))) {
    // CUTLASS's GEMMs for Blackwell have only a relaxed barrier after one of their inits.
    const bool warning = warp.launch->device.limits.arch >= 100 &&
                         warp.order.knows(others, slot_of(init.agent, Channel::executed), author, init.time);
    report_init(warp, in, others, place, warning,
                "a barrier must lie between them, with fence.mbarrier_init before it if it is relaxed");
  }
  return barrier;
}

void settle(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place, Mbarrier& barrier) {
  if (barrier.pending < 0)
    refuse(warp, in, lanes, place, text("its phase gets more than the {} arrivals that it expects", barrier.expected));
  if (barrier.pending > max_count || std::abs(barrier.bytes) > max_count) {
    refuse(warp, in, lanes, place, text("a pending count leaves the range of {} either way", max_count));
  }
  ++warp.launch->progress;
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  ++barrier.phase;
  barrier.pending = barrier.expected;
  if (!warp.launch->checks) return;
  barrier.gathering.near.raise(barrier.slot, all_lanes, ++barrier.completions);
  barrier.released = barrier.gathering;
}

using Readiness = bool (*)(Warp&, const Instruction&, const SharedPlace&);

// Calls act(lanes, place) for each distinct mbarrier that the lanes name, once all of them are ready.
template <class Action>
void for_each_mbarrier(Warp& warp, const Instruction& in, const Operand& address, Readiness is_ready,
                       const Action& act) {
  PerLane<std::pair<Mask, SharedPlace>> groups;
  U32 count = 0;
  for (Mask rest = warp.mask; rest != 0; ++count) {
    const Row& low = warp.row(address);
    Mask same = 0;
    for (const U32 lane : Lanes{rest}) same |= low[lane] == low[first_lane(rest)] ? lane_bit(lane) : 0;
    groups[count] = {same, locate_mbarrier(warp, in, address, first_lane(same), in.space)};
    if (is_ready != nullptr && !is_ready(warp, in, groups[count].second)) return;
    rest &= ~same;
  }
  for (U32 index = 0; index < count; ++index) act(groups[index].first, groups[index].second);
}

void require_own(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place) {
  if (place.block != warp.block)
    refuse(warp, in, lanes, place, text("{} cannot reach another block", spelling_of(*in.statement)));
}

void note_remote(Warp& warp, const Instruction& in, Mask lanes, const SharedPlace& place) {
  if (place.block == warp.block || !warp.launch->checks) return;
  note_visit(warp, in, *place.block,
             {.slot = warp.order.slot(Channel::executed),
              .time = warp.order.now(),
              .lanes = lanes,
              .what = "remote arrival",
              .address = place.address});
}

void initialise(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[0], nullptr, [&](Mask lanes, const SharedPlace& place) {
    require_own(warp, in, lanes, place);
    const auto count = static_cast<U32>(warp.read(in.operands[1], first_lane(lanes)));
    if (count == 0 || count > max_count)
      refuse(warp, in, lanes, place, text("the count {} is not from 1 to {}", count, max_count));
    Mbarrier& barrier = place.block->mbarriers[place.address];
    if (barrier.slot == 0) barrier.slot = slot_of(place.block->cluster->agents++, Channel::ordered);
    barrier.valid = true;
    barrier.pending = barrier.expected = count;
    barrier.bytes = barrier.phase = 0;
    barrier.init = {.agent = warp.agent, .time = warp.order.now(), .site = warp.site(in), .lanes = lanes};
    ++warp.launch->progress;
  });
}

void invalidate(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[0], nullptr,
                    [](Mask, const SharedPlace& place) { place.block->mbarriers[place.address].valid = false; });
}

// The operands are the state, the address, and a count of arrivals or of bytes. A state is the phase, and above it the
// pending count.
void arrive(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[1], takes_arrivals, [&](Mask lanes, const SharedPlace& place) {
    Mbarrier& barrier = open(warp, in, lanes, place);
    note_remote(warp, in, lanes, place);
    if (warp.launch->checks) {
      in.has(ordering::releases) ? warp.order.release(lanes, barrier.gathering)
                                 : warp.order.release_relaxed(lanes, barrier.gathering);
    }
    for (const U32 lane : Lanes{lanes}) {
      const U32 amount = warp.row(in.operands[2])[lane], arrivals = in.has(expects) ? 1 : amount;
      warp.write(in.operands[0], lane, barrier.phase | static_cast<U64>(barrier.pending) << 32);
      barrier.bytes += in.has(expects) ? amount : 0;
      barrier.expected -= in.has(drops) ? arrivals : 0;
      barrier.pending -= arrivals;
      settle(warp, in, lane_bit(lane), place, barrier);
    }
  });
}

void count_bytes(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[0], is_initialised, [&](Mask lanes, const SharedPlace& place) {
    Mbarrier& barrier = open(warp, in, lanes, place);
    if (warp.launch->checks && !in.has(expects)) warp.order.release_relaxed(lanes, barrier.gathering);
    for (const U32 lane : Lanes{lanes}) {
      const I64 bytes = warp.row(in.operands[1])[lane];
      barrier.bytes += in.has(expects) ? bytes : -bytes;
      settle(warp, in, lane_bit(lane), place, barrier);
    }
  });
}

// The operands are the result, the address, and a parity or a state.
void test(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[1], is_initialised, [&](Mask lanes, const SharedPlace& place) {
    require_own(warp, in, lanes, place);
    const Mbarrier& barrier = open(warp, in, lanes, place);
    const Row& awaited = warp.row(in.operands[2]);
    Mask done = 0;
    for (const U32 lane : Lanes{lanes}) done |= ((awaited[lane] ^ barrier.phase) & 1) << lane;
    Mask& result = warp.predicates[in.operands[0].slot];
    result = (result & ~lanes) | done;
    if (done != lanes) {
      warp.poll(in, {.of = Poll::Of::mbarrier, .address = place.key(), .parity = barrier.phase & 1});
    } else {
      warp.last_poll.reset();
    }
    if (done == 0 || barrier.phase == 0 || !warp.launch->checks) return;
    in.has(ordering::acquires) ? warp.order.acquire(done, barrier.released)
                               : warp.order.acquire_relaxed(done, barrier.released);
  });
}

void read_pending_count(Warp& warp, const Instruction& in) {
  warp.write_row(in.operands[0], warp.row(in.operands[1], 1));
}

void arrive_after_copies(Warp& warp, const Instruction& in) {
  for_each_mbarrier(warp, in, in.operands[0], is_initialised, [&](Mask lanes, const SharedPlace& place) {
    Mbarrier& barrier = open(warp, in, lanes, place);
    if (warp.launch->checks) warp.order.release_copies(lanes, barrier.gathering);
    for (const U32 lane : Lanes{in.has(no_increment) ? lanes : 0}) {
      --barrier.pending;
      settle(warp, in, lane_bit(lane), place, barrier);
    }
  });
}

// st.async and red.async: the address, the values and the mbarrier.
void store_async(Warp& warp, const Instruction& in) {
  const auto op = static_cast<Operator>(in.mode);
  const U32 element = bytes_of(in.type), size = element * in.count;
  for (const U32 lane : Lanes{warp.mask}) {
    if (!is_initialised(warp, in, locate_mbarrier(warp, in, in.operands.back(), lane, in.space))) return;
  }
  for (const U32 lane : Lanes{warp.mask}) {
    const SharedPlace to = locate_shared(warp, in, lane, warp.address(in.operands[0], lane), in.space, {size, size});
    const Completion completion(warp, in, lane, locate_mbarrier(warp, in, in.operands.back(), lane, in.space));
    for (std::size_t index = 0; index < in.count; ++index) {
      const auto value = std::bit_cast<std::array<U8, 8>>(warp.read(in.operands[1 + index], lane));
      reduce_into(to.data() + index * element, value.data(), element, op, in.type, false);
    }
    if (warp.launch->checks) {
      Tracker(warp, in, completion.access(op == Operator::exchange ? Touch::async_write : Touch::async_reduction, true))
          .touch(to.key(), size);
    }
    completion.finish(size, to);
  }
}

void decode_arrive(Decoder& d) {
  if (!take_ordering(d)) d->flags |= ordering::releases;
  d.take_flag("expect_tx", expects);
  d.take("noComplete");
  d.destination(Type::b64);
  d.address();
  d.has_operand() ? d.source(Type::u32) : d.constant(1);
  d->run = arrive;
}

void decode_test(Decoder& d) {
  if (!take_ordering(d)) d->flags |= ordering::acquires;
  d.take_flag("parity", by_parity);
  d.destination(Type::pred);
  d.address();
  d.source(d->has(by_parity) ? Type::u32 : Type::b64);
  if (d.has_operand()) d.next();  // how long try_wait may block
  d->run = test;
}

void decode_mbarrier(Decoder& d) {
  enum Operation : U8 {
    init,
    inval,
    arrive_only,
    arrive_drop,
    test_wait,
    try_wait,
    pending_count,
    expect_tx,
    complete_tx
  };
  const U8 operation = d.take_one(
      {"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count", "expect_tx", "complete_tx"});
  d.require(operation == try_wait || operation >= expect_tx ? 90 : 80);
  d->space = d.take_space();
  d.take_type({Type::b64});
  if (operation == arrive_drop) d->flags |= drops;
  if (operation == arrive_only || operation == arrive_drop) return decode_arrive(d);
  if (operation == test_wait || operation == try_wait) return decode_test(d);
  if (operation == pending_count) {
    d.destination(Type::u32);
    d.source(Type::b64);
    d->run = read_pending_count;
    return;
  }
  take_ordering(d);
  d.address();
  if (operation != inval) d.source(Type::u32);
  if (operation == expect_tx) d->flags |= expects;
  d->run = operation == init ? initialise : count_bytes;
  if (operation == inval) d->run = invalidate;
}

}  // namespace

SharedPlace locate_mbarrier(Warp& warp, const Instruction& instruction, const Operand& address, U32 lane, Space space) {
  return locate_shared(warp, instruction, lane, warp.address(address, lane), space, {8, 8});
}

bool is_initialised(Warp& warp, const Instruction& instruction, const SharedPlace& place) {
  if (place.block->mbarriers[place.address].valid) return true;
  Launch& launch = *warp.launch;
  const U32 site = warp.site(instruction);
  const auto message = [&] {
    return text("{} at {} uses {} as an mbarrier, which nothing has initialised", name_threads(warp, warp.mask),
                launch.findings.where(site), name_shared(launch, place.block->cluster->number, place.key()));
  };
  if (launch.checks) launch.findings.add_once({FaultKind::uninitialized, site}, message);
  warp.next = &instruction;
  warp.poll(instruction, {.of = Poll::Of::mbarrier, .address = place.key()});
  return false;
}

// A phase that has all its arrivals and waits only for bytes cannot take another. That one was meant for the next
// phase, so it is a race; it is then held back, as a luckier schedule would have done.
bool takes_arrivals(Warp& warp, const Instruction& in, const SharedPlace& place) {
  if (!is_initialised(warp, in, place)) return false;
  const Mbarrier& barrier = place.block->mbarriers[place.address];
  if (barrier.pending != 0 || barrier.expected == 0) return true;
  Launch& launch = *warp.launch;
  const U32 site = warp.site(in);
  const auto message = [&] {
    return text(
        "the arrival by {} at {} races with the completion of phase {} of the mbarrier at {}, which has all its "
        "arrivals and waits for bytes; a wait is missing, or the counts are wrong",
        name_threads(warp, warp.mask), launch.findings.where(site), barrier.phase,
        name_shared(launch, place.block->cluster->number, place.key()));
  };
  launch.findings.add_once({FaultKind::race, site}, message);
  warp.next = &in;
  warp.poll(in, {.of = Poll::Of::mbarrier, .address = place.key(), .parity = barrier.phase & 1});
  return false;
}

void arrive_on_completion(Warp& warp, const Instruction& instruction, U32 lane, const SharedPlace& place, U32 slot,
                          U32 time) {
  const Mask lanes = lane_bit(lane);
  Mbarrier& barrier = open(warp, instruction, lanes, place);
  if (warp.launch->checks) {
    if (place.block != warp.block) {
      note_visit(warp, instruction, *place.block,
                 {.slot = slot, .time = time, .lanes = lanes, .what = "remote arrival", .address = place.address});
    }
    warp.order.release(lanes, barrier.gathering);
    barrier.gathering.near.raise(slot, lanes, time);
  }
  --barrier.pending;
  settle(warp, instruction, lanes, place, barrier);
}

Completion::Completion(Warp& warp, const Instruction& instruction, U32 lane, const SharedPlace& place)
    : warp_(warp),
      instruction_(instruction),
      lane_(lane),
      place_(place),
      barrier_(open(warp, instruction, lane_bit(lane), place)) {
  if (warp.launch->checks && barrier_.init.fence_time == 0 && instruction.statement->opcode == "cp") {
    // This is only a warning, because CuTe's examples, cuda::barrier and Triton all omit the fence.
    report_init(warp, instruction, lane_bit(lane), place, true,
                "the init has no fence.mbarrier_init or fence.proxy.async after it");
  }
}

Access Completion::access(Touch touch, bool shared) const {
  return {.touch = touch,
          .shared = shared,
          .lanes = lane_bit(lane_),
          .slot = barrier_.slot,
          .time = barrier_.completions + 1};
}

void Completion::finish(U64 bytes, const SharedPlace& destination, bool in_pairs) const {
  if ((destination.block->rank ^ place_.block->rank) > (in_pairs ? 1U : 0U)) {
    refuse(warp_, instruction_, lane_bit(lane_), place_,
           text("it is not in the block that receives the data{}", in_pairs ? ", nor in its peer" : ""));
  }
  if (warp_.launch->checks) {
    warp_.order.share_grid_wait(lane_bit(lane_), barrier_.gathering);
    note_visit(warp_, instruction_, *destination.block,
               {.slot = barrier_.slot,
                .time = barrier_.completions + 1,
                .lanes = lane_bit(lane_),
                .what = "asynchronous write",
                .address = destination.address});
  }
  barrier_.bytes -= static_cast<I64>(bytes);
  settle(warp_, instruction_, lane_bit(lane_), place_, barrier_);
}

void decode_copy_arrive(Decoder& d) {
  d.expect("arrive");
  d.take_flag("noinc", no_increment);
  d->space = d.take_space();
  d.take_type({Type::b64});
  d.address();
  d->run = arrive_after_copies;
}

void decode_async_store(Decoder& d) {
  d.require(90);
  d.take("weak");
  take_ordering(d);
  d->space = d.take_space();
  d.expect("mbarrier::complete_tx::bytes");
  d->mode = static_cast<U8>(d.opcode() == "red" ? take_operator(d) : Operator::exchange);
  d->count = d.take_vector_size();
  const Type type =
      d.take_type({Type::b32, Type::b64, Type::u32, Type::u64, Type::s32, Type::s64, Type::f32, Type::f64});
  d.address();
  d.source_vector(type, d->count);
  d.address();
  d->type = type;
  if (is_float(type)) d->type = type == Type::f32 ? Type::b32 : Type::b64;  // only stores take floats
  d->run = store_async;
}

Opcodes mbarrier_opcodes() { return {{"mbarrier", decode_mbarrier}}; }

}  // namespace heddle::emulator::detail
