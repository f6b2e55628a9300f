#include "emulator/check/races.hpp"

#include <algorithm>

namespace heddle::emulator::detail {
namespace {

bool is_load(Touch touch) {
  return touch == Touch::read || touch == Touch::noncoherent_read || touch == Touch::strong_read;
}

std::string_view missing_order(const Record& earlier, bool same_warp, bool same_cluster, bool on_mbarrier) {
  switch (earlier.touch) {
    case Touch::wgmma_read:
      return "the wgmma may still be running: it needs wgmma.wait_group, then a barrier or mbarrier";
    case Touch::tcgen05_read:
      return "the tcgen05.mma or tcgen05.cp may still be running: it needs tcgen05.commit by the same thread, and a "
             "wait for that mbarrier";
    case Touch::copy_read:
    case Touch::copy_write:
      return "the copy may still be running: its thread must wait for it, and then synchronise with others";
    case Touch::map_read:
      return "the copy may not have read the map yet: wait for its mbarrier phase, or commit it and run "
             "cp.async.bulk.wait_group, before the edit";
    default: break;
  }
  if (on_mbarrier) return "the copy may still be running: nothing here waited for the mbarrier phase that it signals";
  if (in_async_proxy(earlier.touch)) {
    return "the copy may still be running: its thread must commit it and run cp.async.bulk.wait_group, and then "
           "synchronise with others";
  }
  if (same_warp) return "nothing orders them: lanes of one warp need __syncwarp";
  return same_cluster ? "no barrier, and no release with its acquire, orders them"
                      : "no release with its acquire, both of gpu scope, orders them";
}

}  // namespace

void Tracker::touch_lanes() {
  const PerLane<U64>& addresses = *access_.addresses;
  overlapped_ = access_.shape->repeats;
  access_.shape->for_each_run(
      [&](U32 first, U32 last) { touch(addresses[first], addresses[last] + access_.size - addresses[first]); });
}

void Tracker::touch_cells(U64 address, U64 bytes) {
  const U8 classes = own_->classes();
  ReadLog& read_log = warp_.block->cluster->read_log;
  const bool tells_log = access_.shared && (classes & touch_class::writes) != 0 && read_log.is_active();
  if (tells_log && read_log.note_write(static_cast<U32>(address), static_cast<U32>(bytes))) {
    count_references();  // the log is about to change histories
    read_log.flush();
  }
  while (bytes != 0) {
    const U32 offset = address % page_bytes;
    const auto length = static_cast<U32>(std::min<U64>(bytes, page_bytes - offset));
    Shadow::Page& page = shadow_.page(address / page_bytes);
    const U32 alignment = std::countr_zero(offset | length);
    if (alignment < page.shift) Shadow::refine(page, alignment, histories_);
    if (!page.used) open(page, address / page_bytes);
    page.classes |= classes;
    page.may_be_written |= !access_.read_only;
    const bool meets_earlier = page.footprint != nullptr && may_meet_earlier(page);
    if (meets_earlier) check_earlier(*page.footprint, address, length);
    if (page.holes) meet_holes(page, address, length);
    const bool by_chunks = length == 16 && page.shift == 4 && !meets_earlier && !page.holes && !tells_log;
    by_chunks ? page.note_touch(0, page_bytes) : page.note_touch(offset, offset + length);
    chunks_address_ = by_chunks ? address - offset : no_page;
    chunks_ = page.cells;
    U32* cell = page.cells + (offset >> page.shift);
    for (U32* const end = cell + (length >> page.shift); cell != end;) {
      const U32 before = *cell;
      const auto count = static_cast<U32>(Shadow::Page::end_of_run(cell, end) - cell);
      if (before != last_.from) {
        count_references();
        last_ = {before, advance(before, address, count << page.shift)};
      }
      last_.cells += count;
      cell = std::fill_n(cell, count, last_.to);
      if (!histories_[before].settled) count_references();
      address += count << page.shift;
    }
    bytes -= length;
  }
}

inline U32 Tracker::advance(U32 history, U64 address, U32 bytes) {
  History& past = histories_[history];
  if (past.record == record_) {
    overlapped_ = past.settled = true;
    return history;
  }
  if (past.serial == serial_) {
    if (!past.settled) check(history, address, bytes);
    return past.successor;
  }
  past.serial = serial_;
  if (access_.read_only && histories_.has_line(history, own_->site, own_->touch)) {
    past.settled = true;
    return past.successor = history;
  }
  past.settled = (history == 0 && !access_.shared) || check(history, address, bytes);
  // The four warps of a wgmma read B as one agent, so the first one's record serves for all.
  const auto is_own = [this](const Record& newest) { return newest.slot == own_->slot && newest.time == own_->time; };
  const bool recorded = access_.touch == Touch::wgmma_read && is_own(histories_.record(past.record));
  return past.successor = recorded ? history : histories_.extend(history, record_, limit_);
}

// True if all is well at any address with this history.
bool Tracker::check(U32 history, U64 address, U32 bytes) {
  const History& whole = histories_[history];
  bool settled = true;
  if (access_.touch == Touch::noncoherent_read) {
    check_noncoherent(history, address);
    return true;
  }
  if (access_.shared && (whole.classes & touch_class::writes) == 0 && reads_value()) {
    check_unwritten(address, bytes);
    settled = false;
  }
  if ((whole.classes & conflicting_ & ~touch_class::weak_write) == 0) {
    return (whole.weak_write == 0 || check_against(histories_.record(whole.weak_write), address, bytes)) && settled;
  }
  bool observed = false;
  for (U32 at = history; at != 0; at = histories_[at].older) {
    const Record& earlier = histories_.record(histories_[at].record);
    if (observed && class_of(earlier.touch) == touch_class::strong_write && earlier.reach == Reach::gpu) continue;
    if (conflicts(earlier)) settled &= check_against(earlier, address, bytes);
    if (earlier.touch == Touch::noncoherent_read && conflicts(earlier)) report_noncoherent(earlier, address);
    if (!observed && observes(earlier.touch)) {
      const Mask theirs = histories_.lanes_at(earlier, static_cast<U32>(address), bytes);
      observed = (earlier.cluster == own_->cluster && earlier.warp == own_->warp) ||
                 std::ranges::any_of(warp_.order.views(), [&](const Order::View& view) {
                   return (view.lanes & access_.lanes) != 0 &&
                          (known_lanes(view.knowledge, earlier, earlier.slot) & theirs) != 0;
                 });
    }
  }
  return settled;
}

bool Tracker::conflicts(const Record& earlier) const {
  const U8 mine = class_of(access_.touch), theirs = class_of(earlier.touch);
  if (((mine | theirs) & touch_class::writes) == 0) return false;
  if ((mine & touch_class::strong) == 0 || (theirs & touch_class::strong) == 0) return true;
  const Reach reach = std::min(own_->reach, earlier.reach);
  if (reach == Reach::gpu) return false;
  const bool same_block = earlier.warp / launch_.warps_per_block == warp_.block->rank;
  return earlier.cluster != own_->cluster || (reach == Reach::block && !same_block);
}

Mask Tracker::known_lanes(const Knowledge& knowledge, const Record& earlier, U32 slot) const {
  const Clock* clock = earlier.cluster == own_->cluster ? &knowledge.near : knowledge.far.find(earlier.cluster);
  return clock != nullptr ? clock->known(slot, earlier.time) : 0;
}

bool Tracker::all_know(const Record& earlier, U32 slot) const {
  for (const Order::View& view : warp_.order.views()) {
    if ((view.lanes & access_.lanes) != 0 && (earlier.lanes & ~known_lanes(view.knowledge, earlier, slot)) != 0)
      return false;
  }
  return true;
}

// If a proxy fence must lie between the two accesses, the slot that tells of it; otherwise 0.
U32 Tracker::fence_slot(const Record& earlier) const {
  if (!in_async_proxy(access_.touch) || earlier.touch > Touch::copy_write) return 0;
  const bool writes = (class_of(earlier.touch) & touch_class::writes) != 0;
  if (!writes && !access_.shared) return 0;
  if (channel_of(earlier.slot) == Channel::copied) return slot_of(earlier.warp, Channel::copied_proxy);
  // Stores to shared memory wait in the writer's own queue, so only its own fence will do.
  const bool own_block =
      earlier.cluster == own_->cluster && earlier.warp / launch_.warps_per_block == warp_.block->rank;
  return slot_of(earlier.warp, writes && access_.shared && own_block ? Channel::own_proxy : Channel::proxy);
}

// Whether each of `lanes` follows a proxy fence for shared memory that some thread ran after it had learnt of the
// write.
bool Tracker::is_fenced_late(const Record& earlier, Mask lanes, Mask earlier_lanes) const {
  if (channel_of(fence_slot(earlier)) != Channel::own_proxy) return false;
  const U32 slot = slot_of(earlier.warp, Channel::proxy);
  return (earlier_lanes & ~warp_.block->shared_proxy_fences.known(slot, earlier.time)) == 0 &&
         warp_.order.knows(lanes, slot, earlier_lanes, earlier.time);
}

// NVIDIA's libraries guard an edit with a commit and a wait_group.read even where the copy is a load, which by the
// manual is in no bulk group.
bool Tracker::follows_bulk_wait(const Record& map_read) const {
  Record issue = map_read;
  issue.time = map_read.base;
  const bool own_warp = issue.cluster == own_->cluster && issue.warp == own_->warp;
  return all_know(issue, slot_of(issue.warp, Channel::bulk_read)) ||
         (own_warp && ((access_.lanes | issue.lanes) & ~warp_.order.knows_own(Channel::bulk_read, issue.time)) == 0);
}

bool Tracker::check_against(const Record& earlier, U64 address, U32 bytes) {
  if (earlier.lanes == 0) return true;
  if (earlier.touch == Touch::map_read && follows_bulk_wait(earlier)) return true;
  const U32 fence = fence_slot(earlier);
  if (all_know(earlier, earlier.slot) && (fence == 0 || all_know(earlier, fence))) return true;
  if (fence != 0 && all_know(earlier, earlier.slot) &&
      !(earlier.cluster == own_->cluster && earlier.warp == own_->warp) &&
      is_fenced_late(earlier, access_.lanes, earlier.lanes)) {
    report(earlier, Verdict::fenced_late, address, access_.lanes, earlier.lanes);
    return true;
  }
  const bool own_warp = earlier.cluster == own_->cluster && earlier.slot / channel_count == warp_.agent;
  const Mask own_past = own_warp ? warp_.order.knows_own(channel_of(earlier.slot), earlier.time) : 0;
  if (fence == 0 && own_warp && (earlier.lanes & ~own_past) == 0 && histories_.same_owners(earlier, *own_)) return true;

  // Lane by lane.
  const Mask own_fences = own_warp && fence == warp_.order.slot(Channel::own_proxy)
                              ? warp_.order.knows_own(Channel::own_proxy, earlier.time)
                              : 0;
  const Mask mine = histories_.lanes_at(*own_, static_cast<U32>(address), bytes);
  for (const Order::View& view : warp_.order.views()) {
    const Mask known = known_lanes(view.knowledge, earlier, earlier.slot);
    const Mask fenced = fence != 0 ? known_lanes(view.knowledge, earlier, fence) : all_lanes;
    for (const U32 lane : Lanes{view.lanes & mine}) {
      const U64 begin = access_.size == 0 ? address : std::max(address, (*access_.addresses)[lane]);
      const U64 end =
          access_.size == 0 ? address + bytes : std::min(address + bytes, (*access_.addresses)[lane] + access_.size);
      const Mask theirs = histories_.lanes_at(earlier, static_cast<U32>(begin), static_cast<U32>(end - begin));
      const Mask unordered = theirs & ~known & ~(own_past & lane_bit(lane));
      const Mask unfenced = theirs & ~fenced & ~(own_fences & lane_bit(lane));
      if (unordered == 0 && unfenced == 0) {
        if (access_.size == 0 && own_past == 0) break;  // the view's other lanes are no different
        continue;
      }
      const Mask culprits = unordered != 0 ? unordered : unfenced;
      const U32 into =
          earlier.size == 0 ? 0 : histories_.address_in(earlier, first_lane(culprits)) - static_cast<U32>(begin);
      Verdict verdict = unordered != 0 ? Verdict::unordered : Verdict::unfenced;
      if (unordered == 0 && is_fenced_late(earlier, lane_bit(lane), unfenced)) verdict = Verdict::fenced_late;
      if (!report(earlier, verdict, begin + (into < end - begin ? into : 0),
                  access_.size == 0 ? access_.lanes : lane_bit(lane), culprits))
        return false;
    }
  }
  return false;
}

std::string Tracker::place(U64 address) const {
  return access_.shared ? name_shared(launch_, own_->cluster, address) : launch_.device.memory.describe(address);
}

bool Tracker::report(const Record& earlier, Verdict verdict, U64 address, Mask lanes, Mask racing) {
  const Mask earlier_lanes = earlier.size == 0 ? earlier.lanes : lane_bit(first_lane(racing));
  const bool stale_read = verdict == Verdict::unfenced && (class_of(earlier.touch) & touch_class::writes) == 0;
  const bool same_value = !access_.changed_memory && access_.touch == Touch::write && earlier.touch == Touch::write &&
                          earlier.site == own_->site;
  const bool feeds_wgmma =
      verdict == Verdict::unfenced && earlier.touch == Touch::copy_write && access_.touch == Touch::wgmma_read;
  const bool with_tcgen05 = verdict == Verdict::unfenced &&
                            (access_.touch == Touch::tcgen05_read || earlier.touch == Touch::allocation_write);
  const auto message = [&] {
    if (verdict == Verdict::fenced_late) {
      return text(
          "the {} by {} at {} follows the {} by {} at {}, on {}, with a proxy fence only after the barrier; some "
          "libraries rely on that order, but the safe one is for each writer to run fence.proxy.async before it "
          "synchronises",
          name_of(access_.touch), name_threads(warp_, lanes), launch_.findings.where(own_->site),
          name_of(earlier.touch), name_threads(launch_, earlier.cluster, earlier.warp, earlier_lanes),
          launch_.findings.where(earlier.site), place(address));
    }
    const bool same_cluster = earlier.cluster == own_->cluster;
    std::string_view why = missing_order(earlier, same_cluster && earlier.warp == own_->warp, same_cluster,
                                         earlier.slot / channel_count != earlier.warp);
    if (same_value) why = "nothing orders them, but they store the same value";
    if (verdict == Verdict::unfenced) {
      why = stale_read ? "they are ordered, but no fence.proxy.async lies between them"
                       : "they are ordered, but each writer must run fence.proxy.async before it synchronises";
    }
    if (feeds_wgmma) why = "no fence.proxy.async lies between them, which PTX asks for and older Triton omits";
    if (with_tcgen05) why = "no fence.proxy.async lies between them, which PTX asks for and CuTe and Triton omit";
    return text("the {} by {} at {} races with the {} by {} at {}, on {}; {}", name_of(access_.touch),
                name_threads(warp_, lanes), launch_.findings.where(own_->site), name_of(earlier.touch),
                name_threads(launch_, earlier.cluster, earlier.warp, earlier_lanes),
                launch_.findings.where(earlier.site), place(address), why);
  };
  FindingKey key{FaultKind::race, own_->site, earlier.site,
                 stale_read || same_value || feeds_wgmma || with_tcgen05 || verdict == Verdict::fenced_late};
  // A load's value may go unused, but only the warps of the own cluster are still there to ask.
  const Record& read = is_load(own_->touch) ? *own_ : earlier;
  bool replicas = false;
  if (verdict == Verdict::unordered && is_load(read.touch) && read.cluster == own_->cluster) {
    Block& block = warp_.block->cluster->blocks[read.warp / launch_.warps_per_block];
    Warp& reader = block.warps[read.warp % launch_.warps_per_block];
    const Mask readers = &read == own_ ? lanes : racing;
    if (reader.unused_loads.is_unused(read.load, read.site)) {
      reader.unused_loads.defer(read.load, key, message());
      key.warning = key.unused = true;
    } else if (reader.replicas.are_idle(launch_.entry, read.site, readers)) {
      reader.replicas.defer(read.site, readers, key, message);
      key.warning = key.unused = replicas = true;
    }
  }
  launch_.findings.add(key, message, launch_.instructions);
  return replicas;
}

// The read-only cache is not kept coherent, so no order between a write and a non-coherent load is enough.
void Tracker::check_noncoherent(U32 history, U64 address) {
  if ((histories_[history].classes & touch_class::writes) == 0) return;
  for (U32 at = history; at != 0; at = histories_[at].older) {
    const Record& earlier = histories_.record(histories_[at].record);
    if (conflicts(earlier)) return report_noncoherent(earlier, address);
  }
}

// A write that follows the load is only a warning: the load has its value unless the compiler moves or repeats it.
void Tracker::report_noncoherent(const Record& earlier, U64 address) {
  const bool write_is_later = earlier.touch == Touch::noncoherent_read;
  const auto message = [&] {
    const auto one_of = [&](const Record& record) {
      return lane_bit(first_lane(histories_.lanes_at(record, static_cast<U32>(address), 1)));
    };
    return text(
        "the {} by {} at {} follows the {} by {} at {}, on {}; ld.global.nc (from __ldg or const __restrict__) "
        "is only for data that the launch never writes, whatever orders the two",
        name_of(access_.touch), name_threads(warp_, one_of(*own_)), launch_.findings.where(own_->site),
        name_of(earlier.touch), name_threads(launch_, earlier.cluster, earlier.warp, one_of(earlier)),
        launch_.findings.where(earlier.site), place(address));
  };
  launch_.findings.add({FaultKind::race, own_->site, earlier.site, write_is_later}, message, launch_.instructions);
}

}  // namespace heddle::emulator::detail
