#include "emulator/check/shadow.hpp"

#include <algorithm>
#include <bitset>

#include "emulator/core/host.hpp"

namespace heddle::emulator::detail {
namespace {

Mask lanes_below(const Row& offsets, U32 base, U32 limit) {
  return lanes_where([&](U32 lane) { return base + offsets[lane] < limit; });
}

Mask lanes_unlike(const Row& offsets, const Row& others, U32 base) {
  return lanes_where([&](U32 lane) { return base + offsets[lane] != others[lane]; });
}

}  // namespace

std::string_view name_of(Touch touch) {
  constexpr std::array names{"read",
                             "non-coherent read",
                             "read of a tensor map",
                             "write",
                             "write by tcgen05.alloc",
                             "atomic or volatile read",
                             "atomic or volatile write",
                             "atomic update",
                             "atomic update",
                             "cp.async read",
                             "cp.async write",
                             "st.async write",
                             "red.async update",
                             "TMA read",
                             "TMA write",
                             "TMA reduction",
                             "wgmma read",
                             "tcgen05 read",
                             "try_cancel response"};
  return names.at(static_cast<std::size_t>(touch));
}

void Histories::discard_record(U32 index) {
  if (const U32 shape = records_[index].shape; shape != 0) shapes.release(shapes[shape]);
  records_.remove(index);
}

void Histories::discard(U32 history) {
  do {
    release_record(histories_[history].record);
    histories_.remove(history);
    history = histories_[history].older;
  } while (history != 0 && --histories_[history].references == 0);
}

// Keeps the weak write and, newest first, one record of each kind for each warp. Forgetting can hide a race, never
// invent one.
U32 Histories::shorten(U32 history, U32 keep) {
  std::array<U32, 256> kept;
  std::bitset<1021> seen;
  U32 count = 0;
  bool lost_observer = false;
  const History& whole = histories_[history];
  for (U32 at = history; at != 0 && histories_[at].record != whole.weak_write; at = histories_[at].older) {
    const Record& record = records_[histories_[at].record];
    const U32 key = (record.cluster * 67 + record.warp + static_cast<U32>(record.touch) * 73) % seen.size();
    const bool excused = lost_observer && class_of(record.touch) == touch_class::strong_write;
    if (count < keep && !seen[key] && !excused) {
      seen[key] = true;
      kept[count++] = histories_[at].record;
    } else {
      lost_observer |= observes(record.touch);
    }
  }
  U32 shortened = whole.weak_write != 0 ? push(0, whole.weak_write) : 0;
  while (count > 0) shortened = push(shortened, kept[--count]);
  return shortened;
}

U32 Histories::extend_shortened(U32 history, U32 record, U32 limit) {
  const U32 extended = push(shorten(history, limit / 2), record);
  histories_[extended].classes |= histories_[history].classes & touch_class::writes;  // still initialised
  return extended;
}

Mask Histories::lanes_at(const Record& record, U32 address, U32 size) const {
  if (record.size == 0) return record.lanes;
  // A lane's last byte must lie in the range, or less than its size beyond it.
  const U32 last_byte = record.base + record.size - 1 - address;
  return record.lanes & widest<lanes_below>()(shapes[record.shape].offsets, last_byte, size + record.size - 1);
}

bool Histories::same_owners(const Record& a, const Record& b) const {
  if (a.size != b.size || a.size == 0) return false;
  const Mask common = a.lanes & b.lanes;
  const Shape &one = shapes[a.shape], &other = shapes[b.shape];
  const Mask unlike = widest<lanes_unlike>()(one.offsets, other.offsets, a.base - b.base);
  if ((unlike & common) != 0) return false;
  // Lanes that share an address are not told apart here; increasing addresses rule that out.
  return (common == b.lanes && one.ascends) || (common == a.lanes && other.ascends);
}

void Shadow::refine(Page& page, U32 shift, Histories& histories) {
  std::vector<U32> cells(page_bytes >> shift);
  page.for_each_run(0, page_bytes, [&](U32 begin, U32 end, U32 history) {
    if (history == 0) return;
    std::fill_n(&cells[begin >> shift], (end - begin) >> shift, history);
    histories.retain(history, ((end - begin) >> shift) - ((end - begin) >> page.shift));
  });
  page.fine_cells = std::move(cells);
  page.cells = page.fine_cells.data();
  page.shift = shift;
}

void Shadow::add_read(U64 begin, U64 end, U32 record, Histories& histories) {
  detail::for_each_page(begin, end, [&](U64 number, U32 from, U32 to) {
    Page& own = page(number);
    if (const U32 alignment = std::countr_zero(from | to); alignment < own.shift) refine(own, alignment, histories);
    own.note_touch(from, to);
    own.replace(from, to, histories, [&](U32 history) {
      return histories[history].record == record ? history : histories.extend(history, record, shared_history_limit);
    });
  });
}

void Shadow::clear(Histories& histories) {
  for (auto& entry : pages_) {
    Page& page = entry.second;
    if (!page.used) continue;
    page.replace(0, page_bytes, histories, [](U32) { return 0U; });
    page.holes.reset();
    page.used = false;
    page.touched_begin = page_bytes;
    page.touched_end = 0;
  }
}

void Shadow::drain(const std::function<void(U64, const Page&)>& visit) {
  std::vector<U64> numbers;
  numbers.reserve(pages_.size());
  for (const auto& [number, page] : pages_) numbers.push_back(number);
  std::ranges::sort(numbers);
  recent_ = {};
  for (const U64 number : numbers) visit(number, pages_.extract(number).mapped());
}

}  // namespace heddle::emulator::detail
