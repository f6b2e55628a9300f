// Shadow memory: for every byte, the accesses that a later one could race with.
//
// One Record describes a whole instruction of a warp, or a whole tile of a TMA copy or a wgmma; which lane touched a
// byte is worked out from the addresses when it matters. A cell holds the index of a history, an immutable list of
// records that all cells with the same past share. So a tile is checked once per distinct past, not once per byte.
#pragma once

#include "emulator/check/order.hpp"
#include "emulator/check/page_table.hpp"
#include "emulator/check/shapes.hpp"
#include "emulator/check/unwritten.hpp"

namespace heddle::emulator::detail {

enum class Touch : U8 {
  read,
  noncoherent_read,  // ld.global.nc and ldu
  map_read,          // of a tensor map in global memory, by the copy that uses it
  write,
  allocation_write,  // tcgen05.alloc's result
  strong_read,       // volatile, relaxed or acquire
  strong_write,      // volatile, relaxed or release
  atomic,
  reduction,
  copy_read,  // cp.async
  copy_write,
  async_write,  // st.async
  async_reduction,
  bulk_read,  // from here on, the async proxy
  bulk_write,
  bulk_reduction,
  wgmma_read,
  tcgen05_read,
  response_write,  // by clusterlaunchcontrol.try_cancel
};

std::string_view name_of(Touch touch);

constexpr U8 class_of(Touch touch) {
  switch (touch) {
    case Touch::read:
    case Touch::noncoherent_read:
    case Touch::map_read:
    case Touch::copy_read:
    case Touch::bulk_read:
    case Touch::tcgen05_read:
    case Touch::wgmma_read: return touch_class::weak_read;
    case Touch::strong_read: return touch_class::strong_read;
    case Touch::write:
    case Touch::allocation_write:
    case Touch::copy_write:
    case Touch::async_write:
    case Touch::response_write:
    case Touch::bulk_write: return touch_class::weak_write;
    default: return touch_class::strong_write;
  }
}
constexpr bool in_async_proxy(Touch touch) { return touch >= Touch::bulk_read; }
// Whoever follows such an access also follows the strong writes that came before it.
constexpr bool observes(Touch touch) { return touch == Touch::strong_read || touch == Touch::atomic; }

struct Record {
  U32 cluster = 0;
  U32 slot = 0, time = 0;  // the access is complete for whoever knows this time in this slot
  U32 site = 0;
  Mask lanes = 0;
  // Lane l touches `size` bytes at base plus its offset in the shape, modulo 2^32.
  // A read of a tensor map has no use for `base`, and keeps there the warp's time when the copy was issued.
  U32 base = 0, shape = 0;
  U32 references = 0;
  U16 warp = 0;  // in its cluster
  U16 load = 0;  // for a load that may go unused, its number in its warp's UnusedLoads
  U8 size = 0;   // 0: the lanes touch all of it together
  Touch touch = Touch::read;
  Reach reach = Reach::gpu;
  bool unreleased = false;  // it comes from a batch, so its cluster has finished and released nothing

  [[nodiscard]] U8 classes() const { return class_of(touch) | (reach == Reach::gpu ? 0 : touch_class::narrow); }
};

// A list of records, newest first. Only the last can be a weak write, since one starts a new list.
struct History {
  U32 record = 0, older = 0;
  U32 weak_write = 0;  // its record, or 0
  U32 references = 0;
  U8 length = 0;
  U8 classes = 0;  // of all the records

  // What the access with this serial number made of the history, and whether its verdict held for any address.
  bool settled = false;
  U32 successor = 0;
  U64 serial = 0;
};

// How long a history of shared memory may grow. It keeps a reader from every warp of a block.
constexpr U32 shared_history_limit = 72;

// The records and histories of one launch, counted by reference.
class Histories {
 public:
  History& operator[](U32 history) { return histories_[history]; }
  const History& operator[](U32 history) const { return histories_[history]; }
  U64 next_serial() { return ++serial_; }
  [[nodiscard]] const Record& record(U32 index) const { return records_[index]; }
  [[nodiscard]] U32 record_count() const { return records_.size(); }
  // Global memory keeps a few records, and fewer once they are large, which bounds the memory of a launch.
  [[nodiscard]] U32 global_limit() const {
    return records_.bytes() + histories_.bytes() + shapes.bytes() > std::size_t{64} << 20 ? 2 : 12;
  }

  // The caller holds one reference to the record.
  U32 add_record(const Record& record) {
    const U32 index = records_.add();
    records_[index] = record;
    records_[index].references = 1;
    ++shapes[record.shape].references;
    return index;
  }
  void release_record(U32 index) {
    if (--records_[index].references == 0) discard_record(index);
  }
  // The history after one more access. A list that has reached `limit` first forgets its least useful records.
  U32 extend(U32 history, U32 record, U32 limit) {
    if (class_of(records_[record].touch) == touch_class::weak_write) return push(0, record);
    return histories_[history].length < limit ? push(history, record) : extend_shortened(history, record, limit);
  }
  // Whether the history has an access of this kind by this line.
  [[nodiscard]] bool has_line(U32 history, U32 site, Touch touch) const {
    for (U32 at = history; at != 0; at = histories_[at].older) {
      if (const Record& record = records_[histories_[at].record]; record.site == site && record.touch == touch)
        return true;
    }
    return false;
  }
  void retain(U32 history, U32 count) { histories_[history].references += count; }
  void release(U32 history, U32 count) {
    histories_[history].references -= count;
    if (histories_[history].references == 0 && history != 0) discard(history);
  }

  [[nodiscard]] U32 address_in(const Record& record, U32 lane) const {
    return record.base + shapes[record.shape].offsets[lane];
  }
  // The lanes of a record that touch any of these bytes.
  [[nodiscard]] Mask lanes_at(const Record& record, U32 address, U32 size) const;
  // Whether each lane touched bytes of its own, and the same ones both times.
  [[nodiscard]] bool same_owners(const Record& a, const Record& b) const;

  Shapes shapes;

 private:
  void discard(U32 history);
  void discard_record(U32 index);
  U32 push(U32 history, U32 record) {
    History& older = histories_[history];
    const U8 classes = records_[record].classes();
    ++older.references;
    ++records_[record].references;
    const U32 index = histories_.add();
    histories_[index] = {.record = record,
                         .older = history,
                         .weak_write = (classes & touch_class::weak_write) != 0 ? record : older.weak_write,
                         .length = static_cast<U8>(older.length + 1),
                         .classes = static_cast<U8>(older.classes | classes)};
    return index;
  }
  U32 extend_shortened(U32 history, U32 record, U32 limit);
  U32 shorten(U32 history, U32 keep);

  Pool<Record> records_;
  Pool<History> histories_;
  U64 serial_ = 0;
};

// A page starts with a cell for every 16 bytes, and is refined when an access needs it.
struct ShadowPage {
  ShadowPage() { cells = coarse_cells.data(); }
  ShadowPage(const ShadowPage&) = delete;
  ShadowPage& operator=(const ShadowPage&) = delete;

  U32 shift = 4;
  bool used = false;
  U8 classes = 0;                                   // of all accesses to it
  U32 touched_begin = page_bytes, touched_end = 0;  // around those; in shared memory, only since the last barrier
  U32* cells = nullptr;                             // one of the two kinds below
  bool may_be_written = false;  // in a batch: some access is to a region that is not known to be read-only
  std::unique_ptr<Holes> holes;
  // For global memory: what earlier operations did here, and the classes of those accesses that may be unfinished.
  const Footprint* footprint = nullptr;
  U8 unordered_at_start = 0, unordered_after_wait = 0;
  bool holes_changed = false;
  std::vector<U32> fine_cells;
  std::array<U32, page_bytes / 16> coarse_cells{};

  void note_touch(U32 begin, U32 end) {
    touched_begin = std::min(touched_begin, begin);
    touched_end = std::max(touched_end, end);
  }

  // The first cell from this one on that has another history, or `end`.
  static const U32* end_of_run(const U32* cell, const U32* end) {
    const U32 history = *cell;
    if (cell + 1 == end || cell[1] != history) return cell + 1;
    for (const U64 pair = history * 0x100000001; end - cell >= 8; cell += 8) {
      U64 differences = 0;
      for (U32 at = 0; at < 8; at += 2) differences |= load_bytes<U64>(cell + at) ^ pair;
      if (differences != 0) break;
    }
    while (cell != end && *cell == history) ++cell;
    return cell;
  }

  // Calls visit(begin, end, history) for each run of equal cells that holds some of these bytes.
  template <class Visitor>
  void for_each_run(U32 begin, U32 end, const Visitor& visit) const {
    if (begin >= end) return;
    const U32* const first = cells;
    for (const U32 *cell = first + (begin >> shift), *const last = first + ((end - 1) >> shift) + 1; cell != last;) {
      const U32* const run = std::exchange(cell, end_of_run(cell, last));
      visit(static_cast<U32>(run - first) << shift, static_cast<U32>(cell - first) << shift, *run);
    }
  }

  // Gives each of these whole cells the history change(its own).
  template <class Change>
  void replace(U32 from, U32 to, Histories& histories, const Change& change) {
    for_each_run(from, to, [&](U32 begin, U32 end, U32 before) {
      const U32 after = change(before), count = (end - begin) >> shift;
      if (after == before) return;
      std::fill_n(&cells[begin >> shift], count, after);
      histories.retain(after, count);
      histories.release(before, count);
    });
  }
};

// The cells of one address space.
class Shadow : public PageTable<ShadowPage> {
 public:
  using Page = ShadowPage;

  static void refine(Page& page, U32 shift, Histories& histories);
  // Records a read of shared memory that needs no check.
  void add_read(U64 begin, U64 end, U32 record, Histories& histories);
  template <class Visitor>
  void for_each_page(const Visitor& visit) {
    for (auto& entry : pages_) visit(entry.first, entry.second);
  }
  void clear(Histories& histories);
  // Calls visit(number, page) in ascending order, and frees each page behind it.
  void drain(const std::function<void(U64, const Page&)>& visit);
};

}  // namespace heddle::emulator::detail
