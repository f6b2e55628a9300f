#include "emulator/core/access.hpp"

#include <algorithm>

#include "emulator/check/profile.hpp"
#include "emulator/core/host.hpp"

namespace heddle::emulator::detail {
namespace {

[[noreturn]] __attribute__((noinline)) void refuse(Warp& warp, const Instruction& at, U32 lane, Outcome outcome,
                                                   U64 bytes, const std::string& place, const std::string& problem) {
  stop(warp, at, outcome,
       text("the {} of {} bytes by {} at {} is at {}, {}", spelling_of(*at.statement), bytes,
            name_threads(warp, lane_bit(lane)), warp.launch->findings.where(warp.site(at)), place, problem));
}

// Stops the launch for whichever of the two is wrong.
[[noreturn]] void refuse(Warp& warp, const Instruction& at, U32 lane, bool inside, Extent extent,
                         const std::string& place) {
  if (!inside) refuse(warp, at, lane, Outcome::out_of_bounds, extent.bytes, place, "out of bounds");
  refuse(warp, at, lane, Outcome::misaligned, extent.bytes, place,
         text("which is not aligned to {} bytes", extent.alignment));
}

U8* locate_local(Warp& warp, const Instruction& at, U32 lane, U64 address, U32 size) {
  const U64 end = warp.frame->local_address + warp.frame->function->frame_bytes;
  const bool inside = address <= end && size <= end - address;
  if (!inside || (address & (size - 1)) != 0) {
    refuse(warp, at, lane, inside, {size, size},
           text("byte {} of local memory ({} bytes)", static_cast<I64>(address), end));
  }
  return warp.local(lane, address);
}

bool locate_local_together(Warp& warp, U64 window, Request& request) {
  const U64 last = warp.frame->local_address + warp.frame->function->frame_bytes - request.size;
  U64 low = 0, signs = 0;
  for (const U64 address : request.addresses) {
    low |= address;
    signs |= (address - window) | (last - (address - window));
  }
  if ((low & (request.size - 1)) != 0 || static_cast<I64>(signs) < 0) return false;
  for (U32 lane = 0; lane < warp_size; ++lane) request.data[lane] = warp.local(lane, request.addresses[lane] - window);
  return true;
}

AccessKind kind_of(const Request& request, bool shared) {
  const bool reads = (class_of(request.touch) & touch_class::writes) == 0;
  return {.size = static_cast<U8>(request.size), .shared = shared, .may_pair = shared && reads && !request.is_matrix};
}

// Returns whether the offsets fit with room to spare, so that their differences do too.
bool find_offsets(const PerLane<U64>& addresses, U64 origin, Row& offsets) {
  U64 biased = 0;
  for (U32 lane = 0; lane < warp_size; ++lane) {
    offsets[lane] = static_cast<U32>(addresses[lane] - origin);
    biased |= addresses[lane] - origin + (U64{1} << 30);
  }
  return biased >> 31 == 0;
}

// The usual case: all lanes are aligned, and in one variable of the own block or in one allocation.
bool locate_together(Warp& warp, const Instruction& instruction, Space space, Request& request) {
  const U64 first = request.addresses[first_lane(request.lanes)];
  if (space == Space::local) return locate_local_together(warp, 0, request);
  if (space == Space::generic && (first & window_mask) == local_window)
    return locate_local_together(warp, local_window, request);
  const bool shared = space == Space::shared || space == Space::cluster ||
                      (space == Space::generic && (first & window_mask) == shared_window);
  const U64 window = shared ? (space == Space::generic ? shared_window : 0) | warp.block->address_bits : 0;
  U64 begin = 0, end = 0;
  Mask tracked = request.lanes;
  const Region* region = nullptr;
  if (shared) {
    const std::vector<Segment>& segments = warp.launch->segments;
    const U64 page = (first - window) / SharedLayout::gap;
    if (page >= segments.size()) return false;
    begin = window + segments[page].begin;
    end = window + segments[page].end;
  } else {
    region = space == Space::param ? nullptr : warp.launch->region_at(first);
    if (region == nullptr || (region->constant && class_of(request.touch) != touch_class::weak_read)) return false;
    if (region->constant) tracked = 0;
    begin = region->begin;
    end = region->end;
  }
  const AccessKind kind = kind_of(request, shared);
  const U64 origin = kind.origin_of(first);
  Row offsets;
  if (!find_offsets(request.addresses, origin, offsets)) return false;
  Shapes& shapes = warp.launch->histories.shapes;
  const Shape& shape = shapes.find(offsets, request.lanes, kind, instruction.rank);
  if (!lies_within(shape, origin, begin, end)) return false;
  const U64 host = shared ? address_of(warp.block->shared.data()) - window : 0;
  const U64 key = shared ? (U64{warp.block->rank} << rank_shift) - window : 0;
  for (U32 lane = 0; lane < warp_size; ++lane) {
    request.data[lane] = pointer_to(request.addresses[lane] + host);
    request.addresses[lane] += key;
  }
  (shared ? request.shared : request.global) = tracked;
  request.constant = request.lanes & ~tracked;
  request.region = region;
  request.shape = shapes.hold(shape);
  request.origin = origin + key;
  request.octets = shape.octets;
  return true;
}

__attribute__((noinline)) void locate_lane(Warp& warp, const Instruction& at, Space space, Request& request, U32 lane) {
  U64& address = request.addresses[lane];
  const Extent extent{request.size, request.size};
  const U64 window = space == Space::generic ? address & window_mask : 0;
  if (space == Space::shared || space == Space::cluster || window == shared_window) {
    const SharedPlace place = locate_shared(warp, at, lane, address, space, extent);
    request.data[lane] = place.data();
    request.shared |= lane_bit(lane);
    request.remote |= place.block != warp.block ? lane_bit(lane) : 0;
    address = place.key();
  } else if (space == Space::local || window == local_window) {
    request.data[lane] = locate_local(warp, at, lane, address - window, request.size);
  } else {
    if (space == Space::param) address += address_of(warp.launch->parameters);
    const bool writes = (class_of(request.touch) & touch_class::writes) != 0;
    (check_global(warp, at, lane, address, extent, writes).constant ? request.constant : request.global) |=
        lane_bit(lane);
    request.data[lane] = pointer_to(address);
  }
}

// In a batch, points the lanes at its draft of global memory. Outside one, notes what would have ended a batch.
void reach_global(Launch& launch, Request& request) {
  const U8 classes = class_of(request.touch);
  const bool writes = (classes & touch_class::writes) != 0;
  const auto is_drafted = [&](const Region& region) {
    const bool drafted = launch.is_drafted(region, writes);
    if ((classes & touch_class::strong) == 0) return drafted;
    if (region.last_writer == launch.number && !request.may_wait) launch.require_turn();
    return false;
  };
  if (request.region == nullptr) {
    for (const U32 lane : Lanes{request.global}) {
      const Region& region = *launch.region_at(request.addresses[lane]);
      if (is_drafted(region))
        request.data[lane] = global_data(launch, region, request.addresses[lane], request.size, writes);
    }
  } else if (is_drafted(*request.region)) {
    Draft& draft = *launch.draft;
    request.shape->for_each_run([&](U32 first, U32 last) {
      draft.open(request.addresses[first], request.addresses[last] + request.size, writes);
    });
    if (const U64 first = request.origin + request.shape->low; first % page_bytes + request.shape->span <= page_bytes) {
      const U64 shift = address_of(draft.at(first)) - first;
      for (U32 lane = 0; lane < warp_size; ++lane) request.data[lane] = pointer_to(request.addresses[lane] + shift);
    } else {
      for (const U32 lane : Lanes{request.lanes}) request.data[lane] = draft.at(request.addresses[lane]);
      request.octets = Pattern::scattered;
    }
  }
}

// Only a copy in another stream can race with a read of a constant variable, so once for each address is enough.
__attribute__((noinline)) void track_constants(Warp& warp, const Instruction& instruction, const Request& request) {
  Launch& launch = *warp.launch;
  for (const U32 lane : Lanes{request.shape && request.shape->pattern == Pattern::uniform ? 1 : request.constant}) {
    const U64 address = request.addresses[lane];
    if (launch.is_parameter(address)) continue;
    if (launch.constants_read.insert(address | U64{request.size} << 56).second)
      Tracker(warp, instruction, {.lanes = lane_bit(lane)}).touch(address, request.size);
  }
}

// Calls visit(lanes, flags, address) for each distinct location of a strong access.
template <class Visitor>
void for_each_location(Warp& warp, const Request& request, const Visitor& visit) {
  for (Mask rest = request.shared | request.global; rest != 0;) {
    const U32 first = first_lane(rest);
    Mask same = 0;
    for (const U32 lane : Lanes{rest}) same |= request.addresses[lane] == request.addresses[first] ? lane_bit(lane) : 0;
    const bool shared = (request.shared & lane_bit(first)) != 0;
    visit(same, shared ? warp.block->cluster->flags : warp.launch->flags, request.addresses[first]);
    rest &= ~same;
  }
}

}  // namespace

SharedPlace locate_shared(Warp& warp, const Instruction& instruction, U32 lane, U64 address, Space space,
                          Extent extent) {
  const Launch& launch = *warp.launch;
  Cluster& cluster = *warp.block->cluster;
  if (space == Space::generic && (address & window_mask) != shared_window) {
    refuse(warp, instruction, lane, Outcome::illegal, extent.bytes, launch.device.memory.describe(address),
           "which is not in shared memory");
  }
  const U32 rank = rank_at(warp, address);
  if (rank >= cluster.blocks.size()) {
    refuse(warp, instruction, lane, false, extent, text("shared address {:#x}", static_cast<U32>(address)));
  }
  const SharedPlace place{&cluster.blocks[rank], static_cast<U32>(address) & offset_mask};
  if (space == Space::shared && place.block != warp.block) {
    refuse(warp, instruction, lane, Outcome::illegal, extent.bytes, name_shared(launch, cluster.number, place.key()),
           "but this instruction reaches only its own block");
  }
  const bool inside = launch.holds_shared(place.address, extent.bytes);
  if (!inside || place.address % extent.alignment != 0) {
    refuse(warp, instruction, lane, inside, extent, name_shared(launch, cluster.number, place.key()));
  }
  return place;
}

const Region& locate_global(Warp& warp, const Instruction& instruction, U32 lane, U64 address, Extent extent,
                            bool writes) {
  Launch& launch = *warp.launch;
  const Region& region = check_global(warp, instruction, lane, address, extent, writes);
  launch.is_drafted(region, writes);
  if (region.last_writer == launch.number) launch.require_turn();
  return region;
}

U8* global_data(Launch& launch, const Region& region, U64 address, U32 bytes, bool writes) {
  if (!launch.is_drafted(region, writes)) return pointer_to(address);
  launch.draft->open(address, address + bytes, writes);
  return launch.draft->at(address);
}

const Region& check_global(Warp& warp, const Instruction& instruction, U32 lane, U64 address, Extent extent,
                           bool writes) {
  const Memory& memory = warp.launch->device.memory;
  const Region* region = warp.launch->region_at(address);
  const bool inside = region != nullptr && region->holds(address, extent.bytes);
  if (!inside || address % extent.alignment != 0)
    refuse(warp, instruction, lane, inside, extent, memory.describe(address));
  if (writes && region->constant) {
    refuse(warp, instruction, lane, Outcome::illegal, extent.bytes, memory.describe(address), "which is read-only");
  }
  return *region;
}

namespace {

void locate_addresses(Warp& warp, const Instruction& instruction, Space space, Request& request) {
  if (const Mask lanes = request.lanes; lanes != all_lanes) {
    const U64 first = request.addresses[first_lane(lanes)];
    for (U32 lane = 0; lane < warp_size; ++lane)
      request.addresses[lane] = first ^ ((request.addresses[lane] ^ first) & -U64{(lanes & lane_bits[lane]) != 0});
  }
  if (!locate_together(warp, instruction, space, request)) {
    for (const U32 lane : Lanes{request.lanes}) locate_lane(warp, instruction, space, request, lane);
  }
  if (request.global != 0) reach_global(*warp.launch, request);
}

void locate_operand(Warp& warp, const Instruction& instruction, const Operand& address, Space space, Request& request) {
  const U64 offset = address.value + (address.in_frame ? warp.frame->local_address : 0);
  const Row& low = warp.row(address);
  PerLane<U64>& addresses = request.addresses;
  if (address.rows == 1 && (space == Space::shared || space == Space::cluster)) {
    for (U32 lane = 0; lane < warp_size; ++lane) addresses[lane] = low[lane] + static_cast<U32>(offset);
  } else if (address.rows == 1) {
    for (U32 lane = 0; lane < warp_size; ++lane) addresses[lane] = low[lane] + offset;
  } else {
    const Row& high = warp.row(address, 1);
    for (U32 lane = 0; lane < warp_size; ++lane) addresses[lane] = (low[lane] | U64{high[lane]} << 32) + offset;
  }
  locate_addresses(warp, instruction, space, request);
}

__attribute__((noinline)) void note_visits(Warp& warp, const Instruction& instruction, const Request& request) {
  for (Mask rest = request.remote; rest != 0;) {
    const U64 key = request.addresses[first_lane(rest)];
    Mask same = 0;
    for (const U32 lane : Lanes{rest})
      same |= request.addresses[lane] >> rank_shift == key >> rank_shift ? lane_bit(lane) : 0;
    note_visit(warp, instruction, warp.block->cluster->blocks[key >> rank_shift],
               {.slot = warp.order.slot(Channel::executed),
                .time = warp.order.now(),
                .lanes = same,
                .what = "access",
                .address = static_cast<U32>(key & offset_mask)});
    rest &= ~same;
  }
}

// Whether each byte of a read-only access already has a record of its line, and needs no other check.
bool is_recorded(Launch& launch, const Request& request, U32 site) {
  bool recorded = true;
  request.shape->for_each_run([&](U32 first, U32 last) {
    const U64 begin = request.addresses[first], end = request.addresses[last] + request.size;
    for_each_page(begin, recorded ? end : begin, [&](U64 number, U32 from, U32 to) {
      const Shadow::Page& page = launch.shadow.page(number);
      recorded = recorded && !page.holes && (page.unordered_at_start & touch_class::writes) == 0;
      page.for_each_run(from, to, [&](U32, U32, U32 history) {
        recorded = recorded && launch.histories.has_line(history, site, request.touch);
      });
    });
  });
  return recorded;
}

// For the request's lanes in one of the two spaces, which have this shape.
void check_space(Warp& warp, const Instruction& instruction, const Request& request, bool shared, const Shape& shape,
                 U64 origin, bool read_only, Accounted& result) {
  Tracker tracker(warp, instruction,
                  {request.touch, shared, shape.lanes, &request.addresses, request.size, request.element, request.reach,
                   request.changed_memory, 0, 0, &shape, static_cast<U32>(origin), request.destinations, read_only});
  tracker.touch_lanes();
  result.overlapped |= tracker.overlapped();
  result.met_holes |= tracker.met_holes();
}

// For lanes that lie in several variables, blocks, regions or spaces.
__attribute__((noinline)) Accounted account_apart(Warp& warp, const Instruction& instruction, const Request& request) {
  Launch& launch = *warp.launch;
  if (launch.checks && request.remote != 0) note_visits(warp, instruction, request);
  Accounted result;
  for (const bool shared : {true, false}) {
    const Mask lanes = shared ? request.shared : request.global;
    if (lanes == 0) continue;
    PerLane<U64> addresses = request.addresses;
    for (const U32 lane : Lanes{~lanes}) addresses[lane] = addresses[first_lane(lanes)];
    AccessKind kind = kind_of(request, shared);
    const U64 origin = kind.origin_of(addresses[first_lane(lanes)]);
    Row offsets;
    kind.far = !find_offsets(addresses, origin, offsets);
    const Shape& shape = launch.histories.shapes.find(offsets, lanes, kind, instruction.rank);
    if (launch.profile && request.profiled) {
      (shared ? launch.findings.shared : launch.findings.global)[warp.site(instruction)].add(
          kind.far ? count_sectors(addresses, lanes, request.size) : Traffic{1, shape.actual, shape.ideal});
    }
    if (launch.checks) check_space(warp, instruction, request, shared, shape, origin, false, result);
  }
  return result;
}

}  // namespace

void locate(Warp& warp, const Instruction& instruction, const Operand& address, Space space, Request& request) {
  widest<locate_operand>()(warp, instruction, address, space, request);
}

void locate(Warp& warp, const Instruction& instruction, Space space, Request& request) {
  widest<locate_addresses>()(warp, instruction, space, request);
}

__attribute__((flatten)) Accounted account(Warp& warp, const Instruction& instruction, const Request& request) {
  Launch& launch = *warp.launch;
  if (launch.checks && request.constant != 0) track_constants(warp, instruction, request);
  if ((request.shared | request.global) == 0) return {};
  if (request.changed_memory) ++launch.progress;
  if (!request.shape) return account_apart(warp, instruction, request);

  const Shape& shape = *request.shape;
  const bool shared = request.shared != 0;
  const U32 site = warp.site(instruction);
  if (launch.profile && request.profiled)
    (shared ? launch.findings.shared : launch.findings.global)[site].add({1, shape.actual, shape.ideal});
  if (!launch.checks) return {};
  if (shared && request.touch == Touch::read && log_read(warp, instruction, static_cast<U32>(request.origin), shape))
    return {};
  const bool read_only = !shared && launch.draft && request.region->last_writer != launch.number;
  if (read_only && is_recorded(launch, request, site)) return {};
  Accounted result;
  check_space(warp, instruction, request, shared, shape, request.origin, read_only, result);
  return result;
}

void publish(Warp& warp, const Request& request, bool releases) {
  if (!warp.launch->checks || (!releases && !warp.order.follows_fence(request.lanes))) return;
  if (request.global != 0) warp.launch->require_turn();
  for_each_location(warp, request, [&](Mask lanes, auto& flags, U64 address) {
    warp.order.write_flag(lanes, request.reach, releases, flags[address]);
  });
}

void observe(Warp& warp, const Instruction& instruction, const Request& request, bool acquires) {
  Launch& launch = *warp.launch;
  const Mask visible = request.shared | request.global;
  if (visible == 0) return;
  if (launch.checks && (!launch.flags.empty() || !warp.block->cluster->flags.empty())) {
    for_each_location(warp, request, [&](Mask lanes, auto& flags, U64 address) {
      const auto flag = flags.find(address);
      if (flag != flags.end()) warp.order.read_flag(lanes, request.reach, acquires, flag->second);
    });
  }
  if (request.may_wait) return;  // no loop can spin on a result that it does not use
  const U32 first = first_lane(visible);
  const bool shared = (request.shared & lane_bit(first)) != 0;
  launch.strong_accesses += shared || request.touch == Touch::reduction ? 0 : 1;
  if (request.changed_memory) return;
  warp.poll(instruction, {.of = shared ? Poll::Of::shared : Poll::Of::global, .address = request.addresses[first]});
}

}  // namespace heddle::emulator::detail
